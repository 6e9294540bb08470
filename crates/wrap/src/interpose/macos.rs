//! `DYLD_INSERT_LIBRARIES`: dyld reads pairs from `__DATA,__interpose` and rebinds every image but the one that
//! holds them, so the function's own name still means the next definition here.

use core::ffi::{c_int, c_ulong};
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

#[doc(hidden)]
#[macro_export]
macro_rules! __interpose_link {
    ($name:ident, $pointer:ty) => {
        const ORIGINAL: unsafe extern "C" fn() = {
            #[allow(clashing_extern_declarations)]
            unsafe extern "C" {
                fn $name();
            }
            $name
        };

        fn prepare() {}

        #[inline(always)]
        fn next() -> $pointer {
            // SAFETY: the macro's user vouches for the signature. `black_box` keeps the compiler from acting on the
            // one declared above.
            unsafe {
                ::core::mem::transmute::<unsafe extern "C" fn(), $pointer>(::core::hint::black_box(Self::ORIGINAL))
            }
        }
    };
}

#[doc(hidden)]
#[macro_export]
macro_rules! __interpose_register {
    ($set_up:ident, $tear_down:ident, $($name:ident)*) => {
        #[used]
        #[unsafe(link_section = "__DATA,__mod_init_func,mod_init_funcs")]
        static __CONSTRUCTOR: extern "C" fn() = $set_up;

        $(const _: () = {
            #[used]
            #[unsafe(link_section = "__DATA,__interpose")]
            static PAIR: $crate::interpose::Pair =
                $crate::interpose::Pair { replacement: $name::replacement as *const (), original: $name::ORIGINAL };
        };)*
    };
}

/// An entry of `__DATA,__interpose`.
#[repr(C)]
#[allow(missing_docs)]
pub struct Pair {
    pub replacement: *const (),
    pub original: unsafe extern "C" fn(),
}

// SAFETY: the pointer is the address of a function.
unsafe impl Sync for Pair {}

unsafe extern "C" {
    safe fn pthread_key_create(key: &mut c_ulong, destructor: Option<extern "C" fn(usize)>) -> c_int;
    safe fn pthread_getspecific(key: c_ulong) -> usize;
    safe fn pthread_setspecific(key: c_ulong, value: usize) -> c_int;
    safe fn atexit(function: extern "C" fn()) -> c_int;
}

/// A key, because a thread's first use of a thread-local variable calls `malloc` here.
static KEY: AtomicU64 = AtomicU64::new(NO_KEY);
const NO_KEY: c_ulong = c_ulong::MAX;

/// Without a key, every call counts as nested and passes through.
#[inline]
pub(super) fn replace_in_body(in_body: bool) -> bool {
    let key = KEY.load(Relaxed);
    key == NO_KEY || {
        let previous = pthread_getspecific(key);
        pthread_setspecific(key, in_body.into());
        previous != 0
    }
}

pub(super) fn prepare_library(tear_down: extern "C" fn()) {
    let mut key = NO_KEY;
    if KEY.load(Relaxed) == NO_KEY && pthread_key_create(&mut key, None) == 0 {
        KEY.store(key, Relaxed);
    }
    atexit(tear_down);
}
