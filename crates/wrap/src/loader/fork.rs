//! Keeps the loader's lock, and the state that it guards, usable in the child of a `fork`.
//!
//! `fork` waits until no other thread is in the engine. Every wait here is bounded, so that no order of other
//! people's locks and fork handlers can become a deadlock. glibc frees its other loader locks in the child but not
//! this one, which a thread in `dlopen` or `dl_iterate_phdr` may have held, so that is done here.

use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicU32, AtomicUsize};

use super::{LOADER_DATA, find_image, first_definition, locked, page_size};
use crate::elf::Image;
use crate::log::warning;
use crate::{arch, kernel};

/// The number of threads in the engine, with [`CLOSED`] added during a `fork`.
static INSIDE: AtomicUsize = AtomicUsize::new(0);
const CLOSED: usize = 1 << 32;
/// The number of threads that are waiting to fork.
static WAITING: AtomicUsize = AtomicUsize::new(0);
/// The thread that has closed the gate. Its other fork handlers may still enter.
static FORKER: AtomicUsize = AtomicUsize::new(0);
/// The address of the loader's mutex, if it was recognised.
static MUTEX: AtomicUsize = AtomicUsize::new(0);
/// The process's thread id before a `fork`, while the child has not yet been put in order.
static PARENT_THREAD: AtomicU32 = AtomicU32::new(0);
/// How often a child has had to free the mutex. The list may have been changed, and its counts not yet.
static REPAIRS: AtomicU32 = AtomicU32::new(0);
/// The path of an object that a `dlclose` had unmapped, but not yet unlisted, when the process forked.
static GHOST: AtomicUsize = AtomicUsize::new(0);

const PAUSE_NANOSECONDS: usize = 100_000;
/// In pauses: how long a thread stands back for one that wants to fork, and how long it waits at most.
const COURTESY: usize = 50;
const PATIENCE: usize = 10_000;

fn wait_until(pauses: usize, mut done: impl FnMut() -> bool) -> bool {
    (0..pauses).any(|_| {
        done() || {
            kernel::sleep(PAUSE_NANOSECONDS);
            false
        }
    })
}

/// Runs `work` at a time when no other thread forks.
pub fn apart<T>(work: impl FnOnce() -> T) -> T {
    if FORKER.load(Relaxed) == arch::thread_pointer() {
        // A child handler that was registered earlier runs before this module's.
        repair_in_child();
        return work();
    }
    wait_until(COURTESY, || WAITING.load(Relaxed) == 0);
    let enter = || INSIDE.fetch_update(SeqCst, SeqCst, |inside| (inside < CLOSED).then_some(inside + 1)).is_ok();
    if !wait_until(PATIENCE, enter) {
        INSIDE.fetch_add(1, SeqCst);
    }
    let result = work();
    // The count is 0 already if `work` itself forked and this is the child.
    let _zero = INSIDE.fetch_update(SeqCst, SeqCst, |inside| inside.checked_sub(1));
    result
}

extern "C" fn before_fork() {
    WAITING.fetch_add(1, Relaxed);
    if wait_until(PATIENCE, || INSIDE.compare_exchange(0, CLOSED, SeqCst, SeqCst).is_ok()) {
        FORKER.store(arch::thread_pointer(), Relaxed);
        PARENT_THREAD.store(kernel::thread_id(), Relaxed);
    }
    WAITING.fetch_sub(1, Relaxed);
}

extern "C" fn in_parent() {
    if FORKER.compare_exchange(arch::thread_pointer(), 0, Relaxed, Relaxed).is_ok() {
        INSIDE.fetch_sub(CLOSED, SeqCst);
    }
}

extern "C" fn in_child() {
    if FORKER.swap(0, Relaxed) == arch::thread_pointer() {
        repair_in_child();
    } else {
        repair_mutex(None);
    }
    WAITING.store(0, Relaxed);
    INSIDE.store(0, SeqCst);
}

/// The first words of a `pthread_mutex_t`.
#[repr(C)]
struct Mutex {
    state: AtomicU32,
    depth: AtomicU32,
    owner: AtomicU32,
}

fn mutex_at(address: usize) -> &'static Mutex {
    // SAFETY: the address is aligned and lies within the loader's global data.
    unsafe { &*(address as *const Mutex) }
}

fn repair_in_child() {
    let (parent, thread) = (PARENT_THREAD.load(Relaxed), kernel::thread_id());
    if parent == thread {
        return;
    }
    PARENT_THREAD.store(thread, Relaxed);
    WAITING.store(0, Relaxed);
    repair_mutex(Some(parent));
}

/// `forker` is the id that this thread had in the parent.
fn repair_mutex(forker: Option<u32>) {
    let mutex = match MUTEX.load(Relaxed) {
        0 => return,
        address => mutex_at(address),
    };
    if Some(mutex.owner.load(Relaxed)) == forker {
        // The fork was made from a `dl_iterate_phdr` callback, which goes on in the child.
        mutex.owner.store(kernel::thread_id(), Relaxed);
    } else if mutex.state.swap(0, Relaxed) != 0 {
        mutex.depth.store(0, Relaxed);
        mutex.owner.store(0, Relaxed);
        let unmapped = |image: &Image| !kernel::is_mapped(image.headers() & !(page_size() - 1));
        if let Some(path) = find_image(|image| unmapped(image).then(|| image.path_address())) {
            GHOST.store(path, Relaxed);
        }
        REPAIRS.fetch_add(1, Relaxed);
    }
}

/// Whether the object is listed but no longer mapped.
pub(super) fn is_ghost(image: &Image) -> bool {
    image.path_address() == GHOST.load(Relaxed)
}

pub(super) fn repairs() -> u64 {
    REPAIRS.load(Relaxed).into()
}

/// Finds the mutex in the loader's data that this thread owns and whose depth follows `dl_iterate_phdr`.
fn recognise_mutex() -> Option<usize> {
    let (data, thread) = (first_definition(LOADER_DATA)?, kernel::thread_id());
    let last = data.location() + data.size().checked_sub(size_of::<Mutex>())?;
    locked(|_| {
        (data.location()..last).step_by(align_of::<usize>()).find(|&address| {
            let mutex = mutex_at(address);
            let depth = || mutex.depth.load(Relaxed);
            mutex.owner.load(Relaxed) == thread && locked(|_| depth()) == depth().checked_add(1)
        })
    })?
}

/// Registers the fork handlers, for good: the engine's object is never unloaded.
pub fn prepare() {
    type Handler = extern "C" fn();
    unsafe extern "C" {
        safe fn __register_atfork(before: Handler, parent: Handler, child: Handler, object: usize) -> i32;
    }
    MUTEX.store(recognise_mutex().unwrap_or(0), Relaxed);
    if __register_atfork(before_fork, in_parent, in_child, 0) != 0 {
        warning!("cannot register fork handlers: a child may hang if another thread was wrapping or loading");
    }
}
