//! One word for each thread. It is kept under a key, because a thread-local variable would make libgotcha need the
//! loader as well as libc.
//!
//! Before glibc 2.34 the keys are in libpthread. A process without that has one thread, and so one word.

use core::ffi::{c_int, c_uint};
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicU32, AtomicUsize};

use crate::loader;
use crate::log::warning;

type Create = extern "C" fn(&mut c_uint, Option<extern "C" fn(usize)>) -> c_int;
type Get = extern "C" fn(c_uint) -> usize;
type Set = extern "C" fn(c_uint, usize) -> c_int;

/// A key, or one of the three values below.
static KEY: AtomicU32 = AtomicU32::new(UNWANTED);
const UNWANTED: c_uint = c_uint::MAX;
const NONE_LEFT: c_uint = UNWANTED - 1;
const NO_THREADS: c_uint = UNWANTED - 2;

static GET: AtomicUsize = AtomicUsize::new(0);
static SET: AtomicUsize = AtomicUsize::new(0);
static ONLY_THREAD: AtomicUsize = AtomicUsize::new(0);

/// Until this is called, the word is always 0. The caller holds the loader's lock.
pub fn prepare() {
    if KEY.load(Relaxed) < NO_THREADS {
        return;
    }
    let functions = [c"pthread_key_create", c"pthread_getspecific", c"pthread_setspecific"].map(loader::function);
    let [Some(create), Some(get), Some(set)] = functions else { return KEY.store(NO_THREADS, Release) };
    GET.store(get, Relaxed);
    SET.store(set, Relaxed);
    let mut key = 0;
    // SAFETY: that is the function's signature.
    if unsafe { core::mem::transmute::<usize, Create>(create) }(&mut key, None) != 0 {
        warning!("a wrapped dlopen or dlsym will not see its real caller: no pthread key is left");
        key = NONE_LEFT;
    }
    KEY.store(key, Release);
}

/// For when objects have been loaded, since libpthread may be among them.
pub fn notice_threads() {
    if KEY.load(Relaxed) == NO_THREADS {
        prepare();
    }
}

pub fn get() -> usize {
    match KEY.load(Acquire) {
        UNWANTED | NONE_LEFT => 0,
        NO_THREADS => ONLY_THREAD.load(Relaxed),
        // SAFETY: the address of `pthread_getspecific` was stored before the key, and its library is never unloaded.
        key => unsafe { core::mem::transmute::<usize, Get>(GET.load(Relaxed))(key) },
    }
}

pub fn replace(word: usize) -> usize {
    let previous = get();
    match KEY.load(Acquire) {
        UNWANTED | NONE_LEFT => {}
        NO_THREADS => ONLY_THREAD.store(word, Relaxed),
        key => {
            // SAFETY: as in `get`.
            if unsafe { core::mem::transmute::<usize, Set>(SET.load(Relaxed)) }(key, word) != 0 {
                warning!("a wrapped dlopen or dlsym does not see its real caller: out of memory");
            }
        }
    }
    previous
}
