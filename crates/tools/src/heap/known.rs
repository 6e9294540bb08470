//! The functions of C libraries and allocators that are known by name, and how to read their calls.

use abi::heap::{Action, Shape};
use rustc_hash::FxHashMap;

pub(super) const fn blocks(released: u32, size: u32, count: u32) -> Shape {
    Shape::new(Action::Blocks, released, size, count)
}

const fn only(action: Action) -> Shape {
    Shape::new(action, 0, 0, 0)
}

const MALLOC: Shape = blocks(0, 1, 0);
const FREE: Shape = blocks(1, 0, 0);

/// Each shape with how many arguments `--log` shows, and its names. A name stands for itself with any of `PREFIXES`.
#[rustfmt::skip]
const FUNCTIONS: &[(Shape, usize, &str)] = &[
    (MALLOC, 1, "malloc valloc pvalloc __libc_malloc_impl"),
    (MALLOC, 1, "mi_zalloc mi_malloc_small mi_zalloc_small mi_new mi_new_nothrow"),
    (MALLOC, 1, "tc_new tc_newarray tc_new_nothrow tc_newarray_nothrow tc_malloc_skip_new_handler"),
    (MALLOC, 2, "mi_malloc_aligned mi_zalloc_aligned mi_new_aligned mi_new_aligned_nothrow"),
    (MALLOC, 2, "tc_new_aligned tc_newarray_aligned tc_new_aligned_nothrow tc_newarray_aligned_nothrow"),
    (MALLOC, 2, "__rust_alloc __rust_alloc_zeroed"),
    (MALLOC, 3, "mi_malloc_aligned_at mi_zalloc_aligned_at"),
    (MALLOC.in_arena(2), 2, "mallocx"),
    (blocks(0, 2, 0), 2, "aligned_alloc memalign"),
    (blocks(0, 2, 1), 2, "calloc mi_mallocn mi_new_n"),
    (blocks(0, 2, 1), 3, "mi_calloc_aligned mi_calloc_aligned_at"),
    (Shape::new(Action::Stores, 0, 3, 0), 3, "posix_memalign __posix_memalign"),
    (only(Action::Text), 1, "mi_strdup mi_strndup"),

    (FREE, 1, "free cfree tc_delete tc_deletearray tc_delete_nothrow tc_deletearray_nothrow"),
    (FREE, 2, "free_sized dallocx mi_free_size mi_free_aligned tc_delete_sized tc_deletearray_sized"),
    (FREE, 2, "tc_delete_aligned tc_deletearray_aligned tc_delete_aligned_nothrow tc_deletearray_aligned_nothrow"),
    (FREE, 3, "free_aligned_sized sdallocx mi_free_size_aligned __rust_dealloc"),
    (FREE, 3, "tc_delete_sized_aligned tc_deletearray_sized_aligned"),

    (blocks(1, 2, 0), 2, "realloc mi_rezalloc mi_new_realloc mi_expand mi__expand"),
    (blocks(1, 2, 0), 3, "mi_realloc_aligned mi_rezalloc_aligned mi_realloc_aligned_at mi_rezalloc_aligned_at"),
    (blocks(1, 2, 0).in_arena(3), 3, "rallocx"),
    (blocks(1, 3, 2), 3, "reallocarray mi_reallocn mi_recalloc mi_new_reallocn"),
    (blocks(1, 3, 2), 4, "mi_recalloc_aligned mi_recalloc_aligned_at mi_aligned_recalloc mi_aligned_offset_recalloc"),
    (blocks(1, 4, 0), 4, "__rust_realloc"),
    (Shape::new(Action::Surrenders, 1, 2, 0), 2, "mi_reallocf"),
    (Shape::new(Action::Resizes, 1, 2, 0), 4, "xallocx"),

    (blocks(0, 2, 0).in_arena(1), 2, "mi_heap_malloc mi_heap_zalloc mi_heap_malloc_small mi_heap_alloc_new"),
    (blocks(0, 2, 0).in_arena(1), 3, "mi_heap_malloc_aligned mi_heap_malloc_aligned_at"),
    (blocks(0, 2, 0).in_arena(1), 3, "mi_heap_zalloc_aligned mi_heap_zalloc_aligned_at"),
    (blocks(0, 3, 2).in_arena(1), 3, "mi_heap_calloc mi_heap_mallocn mi_heap_alloc_new_n"),
    (blocks(0, 3, 2).in_arena(1), 4, "mi_heap_calloc_aligned mi_heap_calloc_aligned_at"),
    (blocks(2, 3, 0).in_arena(1), 3, "mi_heap_realloc mi_heap_rezalloc"),
    (blocks(2, 3, 0).in_arena(1), 4, "mi_heap_realloc_aligned mi_heap_realloc_aligned_at"),
    (blocks(2, 3, 0).in_arena(1), 4, "mi_heap_rezalloc_aligned mi_heap_rezalloc_aligned_at"),
    (blocks(2, 4, 3).in_arena(1), 4, "mi_heap_reallocn mi_heap_recalloc"),
    (blocks(2, 4, 3).in_arena(1), 5, "mi_heap_recalloc_aligned mi_heap_recalloc_aligned_at"),
    (Shape::new(Action::Surrenders, 2, 3, 0).in_arena(1), 3, "mi_heap_reallocf"),
    (only(Action::Text).in_arena(1), 2, "mi_heap_strdup mi_heap_strndup"),
    (only(Action::Control), 0, "mallctl"),
    (only(Action::ControlLookUp), 0, "mallctlnametomib"),
    (only(Action::ControlByMib), 0, "mallctlbymib"),

    (only(Action::Map), 4, "mmap mmap64 __mmap"),
    (only(Action::Unmap), 2, "munmap __munmap"),
    (only(Action::Remap), 4, "mremap __mremap"),
    (only(Action::SystemCall), 4, "syscall"),
    (only(Action::Throw), 0, "__cxa_allocate_exception _Unwind_RaiseException"),
    (only(Action::Exit), 0, "exit"),
];
const PREFIXES: [&str; 5] = ["__libc_", "je_", "_rjem_", "mi_", "tc_"];

/// What a function that only tells informer something does.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Tells {
    /// It returns how much of a block may be used.
    UsableSize,
    MakesHeap,
    /// The heap's blocks go with it.
    DestroysHeap,
    /// The heap's blocks stay.
    DeletesHeap,
    /// The thread's plain calls take from that heap from now on.
    ChoosesHeap,
    /// The rest are LeakSanitizer's, and have no result.
    IgnoresBlock,
    StopsJudging,
    ResumesJudging,
    NamesRegion,
    GivesUpRegion,
}

const TELLS: Shape = only(Action::Tells);
const NOTES: Shape = Shape::new(Action::Exit, 0, 0, 1);
const TELLERS: [(Tells, Shape, &str); 11] = [
    (Tells::UsableSize, TELLS, "malloc_usable_size sallocx mi_usable_size mi_malloc_size tc_malloc_size"),
    // tcmalloc's functions end by a jump to this method.
    (Tells::UsableSize, Shape::new(Action::Tells, 0, 0, 2), "_ZN22TCMallocImplementation16GetAllocatedSizeEPKv"),
    (Tells::MakesHeap, TELLS, "mi_heap_new mi_heap_new_in_arena mi_heap_new_ex"),
    (Tells::DestroysHeap, TELLS, "mi_heap_destroy"),
    (Tells::DeletesHeap, TELLS, "mi_heap_delete"),
    (Tells::ChoosesHeap, TELLS, "mi_heap_set_default"),
    (Tells::IgnoresBlock, NOTES, "__lsan_ignore_object"),
    (Tells::StopsJudging, NOTES, "__lsan_disable"),
    (Tells::ResumesJudging, NOTES, "__lsan_enable"),
    (Tells::NamesRegion, NOTES, "__lsan_register_root_region"),
    (Tells::GivesUpRegion, NOTES, "__lsan_unregister_root_region"),
];

/// The global operators, by the start of their linked names, and the parameters that may follow. Others place objects.
const OPERATORS: [(&str, &str, Shape); 4] = [
    ("_Znwm", "operator new", MALLOC),
    ("_Znam", "operator new[]", MALLOC),
    ("_ZdlPv", "operator delete", FREE),
    ("_ZdaPv", "operator delete[]", FREE),
];
const OPERATOR_PARAMETERS: [&str; 4] = ["m", "St11align_val_t", "RKSt9nothrow_t", "12__hot_cold_t"];

#[derive(Clone, Copy)]
pub(super) struct Kind {
    pub shape: Shape,
    /// How many `--log` shows.
    pub arguments: usize,
    pub tells: Option<Tells>,
    /// Its blocks are an interpreter's objects.
    pub is_interpreters: bool,
}

impl Kind {
    pub fn new(shape: Shape, arguments: usize) -> Self {
        Self { shape, arguments, tells: None, is_interpreters: false }
    }
}

pub(super) struct Known(FxHashMap<&'static str, Kind>);

impl Known {
    pub fn new() -> Self {
        let functions = FUNCTIONS.iter().map(|&(shape, arguments, names)| (Kind::new(shape, arguments), names));
        let tellers = TELLERS.map(|(tells, shape, names)| (Kind { tells: Some(tells), ..Kind::new(shape, 0) }, names));
        Self(
            functions.chain(tellers).flat_map(|(kind, names)| names.split(' ').map(move |name| (name, kind))).collect(),
        )
    }

    /// With the name to show.
    pub fn find<'a>(&self, symbol: &'a str) -> Option<(&'a str, Kind)> {
        for (start, name, shape) in OPERATORS {
            if let Some(rest) = symbol.strip_prefix(start) {
                let rest =
                    OPERATOR_PARAMETERS.iter().fold(rest, |rest, known| rest.strip_prefix(known).unwrap_or(rest));
                return rest.is_empty().then_some((name, Kind::new(shape, 1)));
            }
        }
        // rustc mangles the names of its allocator's entry points into a crate of its own.
        let in_rustc = symbol.starts_with("_RNvC").then(|| symbol.rfind("__rust_")).flatten();
        let name = &symbol[in_rustc.filter(|_| symbol.contains("___rustc")).unwrap_or(0)..];
        let unprefixed = || PREFIXES.iter().find_map(|prefix| self.0.get(name.strip_prefix(prefix)?));
        let is_allocators = |kind: &&Kind| {
            use Action::*;
            !matches!(kind.shape.action(), Map | Unmap | Remap | SystemCall | Throw | Exit)
        };
        Some((name, *self.0.get(name).or_else(|| unprefixed().filter(is_allocators))?))
    }
}
