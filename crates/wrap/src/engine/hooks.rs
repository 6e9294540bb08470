//! The engine's own stand-ins for the loader's functions and for the start of the program.
//!
//! `dlopen` and `dlsym` search on behalf of their caller, whom they know by the return address. So a hook decides
//! first and then jumps. When a tool wraps one of them, an outer hook notes the real caller, and the inner hook,
//! which is the innermost wrappee, makes the call in that caller's name.

use core::ffi::{CStr, c_char};
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicUsize};

use super::search::{Answer, Query};
use super::{Occasion, refresh, thread_word, with_state_or_warn};
use crate::arch::{Arguments, Landing, stub};
use crate::loader::{LinkMap, RTLD_DEFAULT, RTLD_LAZY, RTLD_NOLOAD};

#[derive(Clone, Copy, PartialEq)]
pub enum Hook {
    Dlopen,
    Dlmopen,
    Dlsym,
    Dlvsym,
    Dlclose,
    Start,
    Main,
}

const HOOKS: [Hook; 7] =
    [Hook::Dlopen, Hook::Dlmopen, Hook::Dlsym, Hook::Dlvsym, Hook::Dlclose, Hook::Start, Hook::Main];

static DEFINITIONS: [AtomicUsize; HOOKS.len()] = [const { AtomicUsize::new(0) }; _];
static OUTERMOST: [AtomicUsize; HOOKS.len()] = [const { AtomicUsize::new(0) }; _];

/// The filter is off, and has left objects unpatched.
pub static SKIPS_TO_PATCH: AtomicBool = AtomicBool::new(false);
/// New libraries call somebody else's `__gmon_start__`, or none.
pub static LOADER_HOOK_DISPLACED: AtomicBool = AtomicBool::new(false);

impl Hook {
    pub fn name(self) -> &'static CStr {
        [c"dlopen", c"dlmopen", c"dlsym", c"dlvsym", c"dlclose", c"__libc_start_main", c"main"][self as usize]
    }

    pub fn named(name: &CStr) -> Option<Self> {
        HOOKS.into_iter().find(|hook| hook.name() == name)
    }

    /// What the innermost wrapper calls, and what slots hold while there is none.
    pub fn inner(self) -> usize {
        [inner_dlopen, inner_dlmopen, inner_dlsym, inner_dlvsym, inner_dlclose, inner_start, inner_main][self as usize]
            as usize
    }

    /// What slots hold in place of the outermost wrapper, for a function that looks at its caller.
    pub fn outer(self) -> Option<usize> {
        [outer_dlopen, outer_dlmopen, outer_dlsym, outer_dlvsym].get(self as usize).map(|&stub| stub as usize)
    }

    pub fn set_definition(self, address: usize) {
        // The start routine is told where `main` is, even when no symbol says so.
        if self != Self::Main {
            DEFINITIONS[self as usize].store(address, Release);
        }
    }

    pub fn set_outermost(self, wrapper: Option<usize>) {
        if wrapper.is_some() && self.outer().is_some() {
            thread_word::prepare();
        }
        OUTERMOST[self as usize].store(wrapper.unwrap_or(0), Release);
    }

    fn definition(self) -> usize {
        DEFINITIONS[self as usize].load(Acquire)
    }

    fn outermost(self) -> usize {
        Some(OUTERMOST[self as usize].load(Acquire)).filter(|&wrapper| wrapper != 0).unwrap_or(self.inner())
    }

    /// Calls the real function, as if from the object that holds `caller` where that is given and can be done.
    fn call(self, caller: Option<usize>, arguments: [usize; 3]) -> usize {
        let landing = caller.and_then(landing_in);
        let noted = thread_word::replace(0);
        // SAFETY: the arguments are the program's own or valid, and the caller's object is in use.
        let result = landing.and_then(|landing| unsafe { landing.call(self.definition(), arguments) });
        let result = result.unwrap_or_else(|| call(self.definition(), arguments));
        thread_word::replace(noted);
        result
    }
}

fn landing_in(caller: usize) -> Option<Landing> {
    with_state_or_warn("call the loader in its caller's name", |state| {
        Ok(state.objects.containing(caller).and_then(|object| object.image.landing()))
    })?
}

fn call(function: usize, [a, b, c]: [usize; 3]) -> usize {
    // SAFETY: each of the loader's functions, and so each wrapper of one, takes up to three words.
    unsafe { core::mem::transmute::<usize, extern "C" fn(usize, usize, usize) -> usize>(function)(a, b, c) }
}

/// Has a stub return `value` to its caller.
fn reply(arguments: &mut Arguments, value: usize) -> usize {
    extern "C" fn identity(value: usize) -> usize {
        value
    }
    arguments[0] = value;
    identity as *const () as usize
}

fn first_three(&[a, b, c, ..]: &Arguments) -> [usize; 3] {
    [a, b, c]
}

/// The hook and the caller of the call that this thread's wrappers are passing on, packed into the thread's word.
struct RelayedCall;

impl RelayedCall {
    fn pack(hook: Hook, caller: usize) -> usize {
        caller << 3 | hook as usize
    }

    fn caller(hook: Hook) -> Option<usize> {
        let packed = thread_word::get();
        (packed != 0 && packed & 7 == hook as usize).then_some(packed >> 3)
    }
}

stub!(outer_dlopen, relay::<{ Hook::Dlopen as usize }>);
stub!(outer_dlmopen, relay::<{ Hook::Dlmopen as usize }>);
stub!(outer_dlsym, relay::<{ Hook::Dlsym as usize }>);
stub!(outer_dlvsym, relay::<{ Hook::Dlvsym as usize }>);

extern "C" fn relay<const HOOK: usize>(arguments: &mut Arguments, caller: usize) -> usize {
    let noted = thread_word::replace(RelayedCall::pack(HOOKS[HOOK], caller));
    let result = call(HOOKS[HOOK].outermost(), first_three(arguments));
    thread_word::replace(noted);
    reply(arguments, result)
}

stub!(inner_dlopen, open::<{ Hook::Dlopen as usize }>);
stub!(inner_dlmopen, open::<{ Hook::Dlmopen as usize }>);

extern "C" fn open<const HOOK: usize>(arguments: &mut Arguments, return_address: usize) -> usize {
    let hook = HOOKS[HOOK];
    if SKIPS_TO_PATCH.load(Relaxed) {
        let occasion = Occasion { retry_skipped: true, ..Occasion::default() };
        with_state_or_warn("patch what the filter had skipped", |state| state.settle(occasion));
    }
    // Without the loader hook, the earliest moment to patch the library is when `dlopen` has returned.
    let displaced = LOADER_HOOK_DISPLACED.load(Relaxed);
    let can_return_here = || landing_in(return_address).is_some();
    let Some(caller) = RelayedCall::caller(hook).or_else(|| (displaced && can_return_here()).then_some(return_address))
    else {
        return hook.definition();
    };
    let handle = hook.call(Some(caller), first_three(arguments));
    refresh();
    reply(arguments, handle)
}

stub!(inner_dlsym, look_up::<{ Hook::Dlsym as usize }>);
stub!(inner_dlvsym, look_up::<{ Hook::Dlvsym as usize }>);

extern "C" fn look_up<const HOOK: usize>(arguments: &mut Arguments, return_address: usize) -> usize {
    let (hook, words @ [handle, name, version]) = (HOOKS[HOOK], first_three(arguments));
    // SAFETY: the program passes strings, as the real function requires.
    let text = |address: usize| (address != 0).then(|| unsafe { CStr::from_ptr(address as *const c_char) });
    let Some(name) = text(name) else { return hook.definition() };
    let (version, relayed) = (if hook == Hook::Dlvsym { text(version) } else { None }, RelayedCall::caller(hook));
    let caller = relayed.unwrap_or(return_address);
    let query = Query { handle, name, version, caller, relayed: relayed.is_some() };

    let answer = with_state_or_warn("look for a wrapper on behalf of dlsym", |state| Ok(state.answer(&query)));
    let result = match answer.unwrap_or(Answer::Real) {
        Answer::Real if relayed.is_none() => return hook.definition(),
        Answer::Real => hook.call(relayed, words),
        Answer::RealExcept { definition, replacement } => match hook.call(None, words) {
            found if found == definition => replacement,
            found => found,
        },
        Answer::Address(address) => {
            // The real call keeps the provider loaded for this caller. If it fails, one that succeeds clears `dlerror`.
            if hook.call(Some(caller), words) == 0 {
                Hook::Dlsym.call(None, [RTLD_DEFAULT, c"dlsym".as_ptr() as usize, 0]);
            }
            address
        }
    };
    reply(arguments, result)
}

stub!(inner_dlclose, close);

extern "C" fn close(arguments: &mut Arguments, _: usize) -> usize {
    while record_one_use(LinkMap(arguments[0])).is_some() {}
    let result = Hook::Dlclose.call(None, first_three(arguments));
    refresh();
    reply(arguments, result)
}

/// Looks a name up on behalf of an object that uses it, which makes the loader keep the provider for that object.
#[inline(never)]
fn record_one_use(closing: LinkMap) -> Option<()> {
    const PATH_MAX: usize = 4096;
    let mut path = [0; PATH_MAX + 1];
    let taken = with_state_or_warn("keep a wrapped function's library loaded for its users", |state| {
        Ok(state.take_unrecorded_use(closing).map(|(user, name)| {
            path[..PATH_MAX].iter_mut().zip(user.image.path().to_bytes()).for_each(|(to, from)| *to = *from);
            (user.image.dynamic_section(), name)
        }))
    });
    let (inside_user, name) = taken??;
    // Holding the object open keeps another thread from unloading it meanwhile. If it is gone, it needs nothing.
    let user = Hook::Dlopen.call(None, [path.as_ptr() as usize, RTLD_LAZY | RTLD_NOLOAD, 0]);
    if user != 0 {
        Hook::Dlsym.call(inside_user, [RTLD_DEFAULT, name.as_ptr() as usize, 0]);
        Hook::Dlclose.call(None, [user, 0, 0]);
    }
    Some(())
}

stub!(inner_start, start);
stub!(outer_main, enter_main);
stub!(inner_main, real_main);

extern "C" fn start(arguments: &mut Arguments, _: usize) -> usize {
    DEFINITIONS[Hook::Main as usize].store(arguments[0], Release);
    arguments[0] = outer_main as *const () as usize;
    Hook::Start.definition()
}

/// Runs after the executable's constructors, which may have wrapped `main` too.
extern "C" fn enter_main(_: &mut Arguments, _: usize) -> usize {
    Hook::Main.outermost()
}

extern "C" fn real_main(_: &mut Arguments, _: usize) -> usize {
    Hook::Main.definition()
}
