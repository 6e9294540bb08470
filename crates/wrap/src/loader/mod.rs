//! What glibc's dynamic loader can tell, and its lock.

mod finder;
pub mod fork;
pub mod scope;

use core::ffi::{CStr, c_int, c_void};
use core::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

pub use self::finder::Finder;
use crate::elf::{Dynamic, Image, Key, Symbol, Version};

pub const RTLD_DEFAULT: usize = 0;
pub const RTLD_NEXT: usize = usize::MAX;
pub const RTLD_LAZY: usize = 1;
pub const RTLD_NOLOAD: usize = 4;
pub const RTLD_GLOBAL: usize = 0x100;
pub const RTLD_NODELETE: usize = 0x1000;

/// How many objects have ever been loaded and unloaded. Addresses are reused, so only this tells of a change.
#[repr(C)]
#[derive(Clone, Copy, PartialEq)]
pub struct Counts {
    pub loaded: u64,
    pub unloaded: u64,
}

/// The start of a `dl_phdr_info`.
#[repr(C)]
struct Report {
    image: Image,
    counts: Counts,
}

type Callback = unsafe extern "C" fn(&Report, usize, *mut c_void) -> c_int;

#[link(name = "c")]
unsafe extern "C" {
    fn dl_iterate_phdr(callback: Callback, data: *mut c_void) -> c_int;
    safe fn getauxval(kind: usize) -> usize;
}

/// `dl_iterate_phdr` as it was before any wrapping: this code may live in an object whose slots are rewritten.
static ITERATE: AtomicUsize = AtomicUsize::new(0);

fn iterate<T>(mut visit: impl FnMut(&Report) -> Option<T>) -> Option<T> {
    type Visit<'a> = &'a mut dyn FnMut(&Report) -> bool;
    unsafe extern "C" fn callback(report: &Report, _: usize, visit: *mut c_void) -> c_int {
        // SAFETY: `visit` is the pointer that is passed below.
        unsafe { (*visit.cast::<Visit>())(report).into() }
    }
    if ITERATE.load(Relaxed) == 0 {
        ITERATE.store(dl_iterate_phdr as *const () as usize, Relaxed);
    }
    let mut found = None;
    let mut step: Visit = &mut |report| {
        found = visit(report);
        found.is_some()
    };
    // SAFETY: the address is that of `dl_iterate_phdr`, and `step` outlives the call.
    unsafe {
        let iterate: unsafe extern "C" fn(Callback, *mut c_void) -> c_int = core::mem::transmute(ITERATE.load(Relaxed));
        iterate(callback, (&raw mut step).cast());
    }
    found
}

/// Visits the objects in load order, under the loader's lock, until one gives an answer.
pub fn find_image<T>(mut visit: impl FnMut(&Image) -> Option<T>) -> Option<T> {
    iterate(|report| if fork::is_ghost(&report.image) { None } else { visit(&report.image) })
}

/// Runs `work` under the loader's recursive lock on its list of objects. It must not call `dlopen`, `dlsym` or
/// `dladdr`, which take another lock that `dlopen` holds while it waits for this one.
pub fn locked<T>(work: impl FnOnce(Counts) -> T) -> Option<T> {
    let mut work = Some(work);
    iterate(|&Report { counts, .. }| {
        work.take().map(|work| work(Counts { unloaded: counts.unloaded.wrapping_add(fork::repairs()), ..counts }))
    })
}

/// Before glibc 2.32 nothing tells, so any process that has libpthread may have.
pub fn has_had_threads() -> bool {
    static FLAG: AtomicUsize = AtomicUsize::new(0);
    if FLAG.load(Relaxed) == 0 {
        let Some(flag) = first_definition(c"__libc_single_threaded") else {
            return function(c"pthread_create").is_some();
        };
        FLAG.store(flag.location(), Relaxed);
    }
    // SAFETY: the flag is a byte of libc's, or the executable's copy of it.
    !unsafe { &*(FLAG.load(Relaxed) as *const AtomicBool) }.load(Relaxed)
}

pub fn page_size() -> usize {
    const AT_PAGESZ: usize = 6;
    getauxval(AT_PAGESZ)
}

/// The vDSO is listed but is in nobody's scope, and its functions do not keep the C library's conventions.
pub fn is_vdso(image: &Image) -> bool {
    matches!(image.path().to_bytes(), b"linux-vdso.so.1")
}

/// The loader's global data, which only it defines.
const LOADER_DATA: &CStr = c"_rtld_global";

pub fn is_loader(dynamic: &Dynamic) -> bool {
    dynamic.symbols.definition(Key::new(LOADER_DATA), Version::Any).is_some()
}

pub fn holds_this_code(image: &Image) -> bool {
    image.contains(&raw const ITERATE as usize)
}

fn first_definition(name: &CStr) -> Option<Symbol> {
    find_image(|image| image.dynamic().symbols.definition(Key::new(name), Version::Any))
}

/// The address of a function that glibc 2.34 has moved from libdl or libpthread into libc. To import it would tie the
/// code that is built here to one side of that version.
pub fn function(name: &CStr) -> Option<usize> {
    first_definition(name).map(Symbol::address)
}

/// The address of a `struct link_map`, which is also the object's `dlopen` handle.
#[derive(Clone, Copy, PartialEq)]
pub struct LinkMap(pub usize);

impl LinkMap {
    /// The fields that <link.h> declares are `l_addr`, `l_name`, `l_ld`, `l_next` and `l_prev`.
    fn public_field(self, index: usize) -> usize {
        scope::word(self.0 + index * size_of::<usize>())
    }

    fn dynamic_section(self) -> usize {
        self.public_field(2)
    }

    /// This object and those that were loaded after it.
    fn onward(self) -> impl Iterator<Item = Self> {
        self.following(3)
    }

    fn backward(self) -> impl Iterator<Item = Self> {
        self.following(4)
    }

    fn following(self, link: usize) -> impl Iterator<Item = Self> {
        core::iter::successors(Some(self), move |map| Some(Self(map.public_field(link))).filter(|next| next.0 != 0))
    }
}
