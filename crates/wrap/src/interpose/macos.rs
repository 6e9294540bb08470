//! `DYLD_INSERT_LIBRARIES`: dyld reads pairs from `__DATA,__interpose` and rebinds every image but the one that
//! holds them, so the function's own name still means the next definition here.

use core::ffi::{c_int, c_ulong};
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use crate::Function;

#[doc(hidden)]
#[macro_export]
macro_rules! __interpose_define {
    ($definition:ident, $name:ident, $replacement:ident) => {
        #[used]
        #[unsafe(link_section = "__DATA,__interpose")]
        static $definition: $crate::interpose::Definition = {
            #[allow(clashing_extern_declarations)]
            unsafe extern "C" {
                #[link_name = stringify!($name)]
                fn __original();
            }
            $crate::interpose::Definition::new($replacement as *const (), __original as *const ())
        };
    };
}

#[doc(hidden)]
#[macro_export]
macro_rules! __interpose_register {
    ($set_up:ident, $tear_down:ident) => {
        #[used]
        #[unsafe(link_section = "__DATA,__mod_init_func,mod_init_funcs")]
        static __CONSTRUCTOR: extern "C" fn() = $set_up;
    };
}

/// An entry of `__DATA,__interpose`.
#[repr(C)]
pub struct Definition {
    replacement: *const (),
    original: *const (),
}

// SAFETY: the pointers are the addresses of functions.
unsafe impl Sync for Definition {}

impl Definition {
    #[allow(missing_docs)]
    pub const fn new(replacement: *const (), original: *const ()) -> Self {
        Self { replacement, original }
    }

    /// dyld has found the definition already.
    pub fn prepare(&self) {}

    /// # Safety
    /// `F` is the function's type.
    #[inline]
    pub unsafe fn get<F: Function>(&self) -> F {
        // SAFETY: the caller's promise. The read is volatile so that the compiler does not act on the empty
        // signature under which the macro declares the original.
        unsafe { F::from_address((&raw const self.original).read_volatile() as usize) }
    }
}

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
