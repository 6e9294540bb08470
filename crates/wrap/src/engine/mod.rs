//! The engine: one stack of wrappers for each name, kept in step with the slots of every loaded object.
//!
//! All state is touched under the loader's own lock, which also keeps the objects mapped. Code under it calls
//! neither `malloc` nor `dlopen`, `dlsym` or `dladdr`. Calling a wrapped function takes no lock.

mod code;
mod detours;
mod filter;
mod hooks;
mod names;
mod objects;
mod orders;
mod patching;
mod redirect;
mod requests;
mod search;
mod slots;
mod stack;
mod thread_word;
mod tools;
mod writer;

use core::cell::UnsafeCell;
use core::fmt;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicUsize};

use crate::list::OutOfMemory;
use crate::loader::{self, Counts, Finder, fork, scope::Layout};
use crate::log::warning;
use crate::{arch, errno};
pub use requests::ENGINE;

struct State {
    objects: objects::Objects,
    names: names::Names,
    tools: tools::Tools,
    stubs: orders::Stubs,
    filter: filter::Chosen,
    detours: detours::Detours,
    /// The number of bindings ever made, which orders those of equal priority.
    bindings_made: u64,
    /// Whether `dlsym` and its like have been hooked. That waits for the first wrapper.
    following_loader: bool,
}

#[derive(Clone, Copy, Default)]
struct Occasion {
    /// Objects that the filter has turned away are put to it again.
    retry_skipped: bool,
    /// Some names are `requested`.
    wrapping: bool,
    /// A caller is told if a slot of a name that has changed cannot be written. Otherwise that takes a warning.
    answered: bool,
}

impl Occasion {
    const REQUEST: Self = Self { retry_skipped: false, wrapping: false, answered: true };
}

#[derive(Debug)]
enum Failure {
    OutOfMemory,
    UnknownLoader,
    Reentered,
    UnwritableSlot,
}

impl fmt::Display for Failure {
    fn fmt(&self, output: &mut fmt::Formatter) -> fmt::Result {
        output.write_str(match self {
            Self::OutOfMemory => "mmap refused more memory",
            Self::UnknownLoader => "the dynamic loader is of an unknown kind: wrapping needs glibc 2.28 or later",
            Self::Reentered => "the call came from a filter, an IFUNC resolver or a signal handler within libgotcha",
            Self::UnwritableSlot => "a slot could not be made writable",
        })
    }
}

impl From<OutOfMemory> for Failure {
    fn from(_: OutOfMemory) -> Self {
        Self::OutOfMemory
    }
}

struct Shared {
    state: UnsafeCell<Option<State>>,
    /// The lock is recursive, and a filter, an IFUNC resolver or a signal handler may call back.
    busy: AtomicBool,
}

// SAFETY: `with_state` gives access to one caller at a time.
unsafe impl Sync for Shared {}

static SHARED: Shared = Shared { state: UnsafeCell::new(None), busy: AtomicBool::new(false) };

/// Runs `work` under the lock, on a state that has caught up with the loader.
fn with_state<T>(work: impl FnOnce(&mut State) -> Result<T, Failure>) -> Result<T, Failure> {
    let exclusive = |counts: Counts| {
        if SHARED.busy.swap(true, SeqCst) {
            return Err(Failure::Reentered);
        }
        // SAFETY: the lock keeps other threads out, and `busy` this one.
        let result = State::ready(unsafe { &mut *SHARED.state.get() }, counts).and_then(work);
        SHARED.busy.store(false, SeqCst);
        result
    };
    let saved = errno::get();
    let result = fork::apart(|| loader::locked(exclusive)).unwrap_or(Err(Failure::UnknownLoader));
    errno::set(saved);
    result
}

/// The same for work whose failure no caller can be told of. `purpose` completes "cannot".
fn with_state_or_warn<T>(purpose: &str, work: impl FnOnce(&mut State) -> Result<T, Failure>) -> Option<T> {
    match with_state(work) {
        Ok(result) => return Some(result),
        // Then nothing is wrapped, and each request says so.
        Err(Failure::UnknownLoader) => {}
        Err(failure) => warning!("cannot {purpose}: {failure}"),
    }
    None
}

extern "C" fn refresh() {
    with_state_or_warn("follow the libraries that were loaded or unloaded", |_| Ok(()));
}

impl State {
    fn ready(state: &mut Option<Self>, counts: Counts) -> Result<&mut Self, Failure> {
        let state = match state {
            Some(state) => state,
            None => state.insert(Self {
                objects: objects::Objects::new(Finder::new().ok_or(Failure::UnknownLoader)?),
                names: names::Names::new(),
                tools: tools::Tools::new(),
                stubs: orders::Stubs::default(),
                filter: filter::Chosen::All,
                detours: detours::Detours::new(),
                bindings_made: 0,
                following_loader: false,
            }),
        };
        state.catch_up(counts)?;
        Ok(state)
    }

    fn catch_up(&mut self, counts: Counts) -> Result<(), Failure> {
        let change = self.objects.update(counts)?;
        if change.loaded {
            thread_word::notice_threads();
        }
        if change.unloaded {
            self.filter.forget_if_unloaded(&self.objects);
            self.names.iter_mut().for_each(|name| name.forget_unloaded(&self.objects));
        }
        if change.loaded || change.unloaded || self.objects.iter().any(|object| object.slots.undecided) {
            self.settle(Occasion { retry_skipped: change.loaded, ..Default::default() })?;
        }
        if change.out_of_memory { Err(Failure::OutOfMemory) } else { Ok(()) }
    }

    /// Carries every change through: to definitions, then to handles, and last to the slots that lead to them.
    fn settle(&mut self, occasion: Occasion) -> Result<(), Failure> {
        let mut linked = Ok(());
        for name in self.names.iter_mut() {
            name.resolve(&self.objects);
            if name.changed {
                linked = linked.and(name.relink(&self.tools, &mut self.stubs));
            }
        }
        let result = patching::update(&mut self.objects, &mut self.detours, &self.names, &self.filter, occasion);
        self.names.iter_mut().for_each(|name| (name.changed, name.requested) = (false, false));
        hooks::SKIPS_TO_PATCH.store(self.filter.is_off() && self.objects.iter().any(|o| o.slots.skipped), Relaxed);
        result.and(linked.map_err(Failure::from))
    }
}

/// Makes this copy fit to be the engine: loaded for good, with its loader hook in the global scope, and ready for
/// `fork`. This cannot be done under the lock.
pub fn stand() {
    type Open = unsafe extern "C" fn(*const core::ffi::c_char, core::ffi::c_int) -> usize;
    static FIRST_THREAD: AtomicUsize = AtomicUsize::new(0);
    match FIRST_THREAD.compare_exchange(0, arch::thread_pointer(), Relaxed, Relaxed) {
        Ok(_) => fork::prepare(),
        // The `dlopen` below has reached an allocator that wraps something.
        Err(thread) if thread == arch::thread_pointer() => return,
        Err(_) => {}
    }
    let global_scope = |finder: Finder| {
        let executable = loader::find_image(|image| finder.relocated(image))?;
        Some(Layout::recognise(executable)?.group(executable))
    };
    let unsettled = loader::find_image(|image| {
        loader::holds_this_code(image).then(|| {
            let position = Finder::new().and_then(|finder| global_scope(finder)?.position(finder.relocated(image)?));
            let settled = image.path().is_empty() || (position.is_some() && image.dynamic().never_unloaded);
            (!settled).then(|| image.path().as_ptr())
        })
    });
    if let Some(Some(path)) = unsettled {
        let flags = loader::RTLD_LAZY | loader::RTLD_NOLOAD | loader::RTLD_GLOBAL | loader::RTLD_NODELETE;
        // SAFETY: that is the signature of `dlopen`, and the path belongs to the object whose code is running.
        let open = |dlopen| unsafe { core::mem::transmute::<usize, Open>(dlopen)(path, flags as _) };
        // A process without `dlopen` unloads nothing either.
        if loader::function(c"dlopen").map(open) == Some(0) {
            warning!("cannot keep this library loaded: do not close it while anything is wrapped");
        }
    }
}
