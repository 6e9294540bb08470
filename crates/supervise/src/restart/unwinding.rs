//! Tells whether a process might unwind the stack of a thread that waits in a system call.
//!
//! That takes a signal handler which throws, or `pthread_cancel`. Neither gets past a finisher that the C library has no
//! unwind information for, so such a process is left alone with one only if the port has another way.

use std::cell::RefCell;
use std::fs::File;

use object::read::elf::ElfFile64;
use object::{NativeEndian, Object, ObjectSymbol, ReadCache};
use rustc_hash::FxHashMap;

use crate::{FileIdentity, Mapping, Tracee, locate};

/// What the code of one file may do.
#[derive(Clone, Copy)]
struct Ways {
    throws: bool,
    cancels: bool,
}

const UNKNOWN: Ways = Ways { throws: true, cancels: true };

thread_local! {
    /// Each thread of a process asks in its turn.
    static KNOWN: RefCell<FxHashMap<FileIdentity, Ways>> = RefCell::default();
}

pub(super) fn may_unwind(thread: Tracee) -> bool {
    let (Ok(status), Ok(mappings)) = (thread.status(), thread.mappings()) else { return true };
    let (has_handlers, has_siblings) = (status.has_handlers(), status.threads() > 1);
    let is_risk = |mapping: &Mapping| {
        let look = || ways(thread, mapping).unwrap_or(UNKNOWN);
        let ways = KNOWN.with_borrow_mut(|known| *known.entry(mapping.file).or_insert_with(look));
        (has_handlers && ways.throws) || (has_siblings && ways.cancels)
    };
    let is_program_s = |it: &&Mapping| it.executable && it.file.inode != 0 && !it.is_shared_with_informer();
    (has_handlers || has_siblings) && mappings.iter().filter(is_program_s).any(is_risk)
}

fn ways(thread: Tracee, mapping: &Mapping) -> Option<Ways> {
    let cache = ReadCache::new(File::open(locate(thread, mapping)).ok()?);
    let file = ElfFile64::<NativeEndian, _>::parse(&cache).ok()?;
    // A weak reference only asks whether there are threads.
    let imported = || file.dynamic_symbols().filter(|it| it.is_undefined() && !it.is_weak()).flat_map(|it| it.name());
    let is_library = || file.dynamic_symbols().any(|it| it.is_definition());
    // A static program keeps all that to itself. Go has neither.
    if imported().next().is_none() && !is_library() && file.section_by_name(".go.buildinfo").is_none() {
        return None;
    }
    Some(Ways {
        throws: imported().any(|name| matches!(name, "__cxa_throw" | "_Unwind_RaiseException")),
        cancels: imported().any(|name| name == "pthread_cancel"),
    })
}
