//! [`interpose!`](crate::interpose!) and what its expansion calls. Only [`Next`] is a stable interface.

#[cfg_attr(target_os = "linux", path = "linux.rs")]
#[cfg_attr(target_os = "macos", path = "macos.rs")]
mod platform;

use core::cell::Cell;
use core::ffi::c_int;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::{Acquire, Release};

use crate::function::for_each_arity;
use crate::{Function, errno};
pub use platform::*;

/// Writes a preload library: build it as a `cdylib`, and name it in `LD_PRELOAD` or `DYLD_INSERT_LIBRARIES`.
///
/// Each function replaces the C function of its name. Its body receives the [`Next`] definition. `setup` and
/// `teardown` are optional, and run when the library is loaded and when the process exits.
///
/// - A call goes straight to the next definition until `setup` has finished, once `teardown` has begun, and while
///   its thread is in a body. So a body may allocate and print, even that of `malloc`.
/// - The caller finds `errno` as the next definition left it, whatever else the body does.
/// - A panic aborts the process. C++ exceptions and thread cancellation pass through.
///
/// ```
/// use std::ffi::{CStr, c_char, c_int};
///
/// wrap::interpose! {
///     setup { eprintln!("watching") }
///
///     unsafe fn unlink(path: *const c_char) -> c_int => |next| {
///         let result = unsafe { next.call(path) };
///         eprintln!("unlink({:?}) = {result}", unsafe { CStr::from_ptr(path) });
///         result
///     }
/// }
/// ```
///
/// `unsafe` is the promise that the signature is the C function's own.
#[macro_export]
macro_rules! interpose {
    (
        $(setup $setup:block)?
        $(teardown $teardown:block)?
        $(
            unsafe fn $name:ident($($parameter:ident: $type:ty),* $(,)?) $(-> $result:ty)?
                => |$next:pat_param| $body:block
        )*
    ) => {
        const _: () = {
            static __LIBRARY: $crate::interpose::Library = $crate::interpose::Library::new();

            fn __abort_on_panic() {
                if ::std::thread::panicking() {
                    ::std::process::abort();
                }
            }

            extern "C" fn __set_up() {
                // Each function's items have a block to themselves, so that they need not bear its name.
                $({
                    type __Pointer = unsafe extern "C-unwind" fn($($type),*) $(-> $result)?;

                    #[cfg_attr(target_os = "linux", unsafe(export_name = stringify!($name)))]
                    unsafe extern "C-unwind" fn __replacement($($parameter: $type),*) $(-> $result)? {
                        // SAFETY: the macro's user vouches for the signature.
                        let next: __Pointer = unsafe { __DEFINITION.get() };
                        let Some(entered) = __LIBRARY.enter(__abort_on_panic) else {
                            // SAFETY: the call is passed on as it came.
                            return unsafe { next($($parameter),*) };
                        };
                        entered.run(next, |$next| $body)
                    }

                    $crate::__interpose_define!(__DEFINITION, $name, __replacement);
                    __DEFINITION.prepare();
                })*
                __LIBRARY.set_up(__tear_down, || { $($setup)? });
            }

            extern "C" fn __tear_down() {
                __LIBRARY.tear_down(|| { $($teardown)? });
            }

            $crate::__interpose_register!(__set_up, __tear_down);
        };
    };
}

/// The state of one [`interpose!`](crate::interpose!).
pub struct Library {
    active: AtomicBool,
}

impl Library {
    #[allow(missing_docs, clippy::new_without_default)]
    pub const fn new() -> Self {
        Self { active: AtomicBool::new(false) }
    }

    #[allow(missing_docs)]
    pub fn set_up(&self, tear_down: extern "C" fn(), setup: impl FnOnce()) {
        let saved = errno::get();
        prepare_library(tear_down);
        setup();
        errno::set(saved);
        self.active.store(true, Release);
    }

    #[allow(missing_docs)]
    pub fn tear_down(&self, teardown: impl FnOnce()) {
        self.active.store(false, Release);
        teardown();
    }

    /// `None` if the call is to pass through. `unwinding` runs if the body does not return.
    #[inline]
    pub fn enter(&self, unwinding: fn()) -> Option<Entered> {
        (self.active.load(Acquire) && !replace_in_body(true))
            .then(|| Entered { errno: Cell::new(errno::get()), unwinding: Some(unwinding) })
    }
}

/// This thread is in a body.
pub struct Entered {
    /// What the caller will find.
    errno: Cell<c_int>,
    unwinding: Option<fn()>,
}

impl Entered {
    #[allow(missing_docs)]
    #[inline]
    pub fn run<F: Function, R>(mut self, function: F, body: impl FnOnce(Next<F>) -> R) -> R {
        let result = body(Next { function, errno: &self.errno, guarded: true });
        self.unwinding = None;
        errno::set(self.errno.get());
        result
    }
}

impl Drop for Entered {
    #[inline]
    fn drop(&mut self) {
        if let Some(unwinding) = self.unwinding {
            unwinding();
        }
        replace_in_body(false);
    }
}

/// The next definition of a function that [`interpose!`](crate::interpose!) replaces. `call` takes its parameters.
#[derive(Clone, Copy)]
pub struct Next<'a, F> {
    function: F,
    errno: &'a Cell<c_int>,
    guarded: bool,
}

impl<F> Next<'_, F> {
    /// The same, but what the next definition calls is seen too. Use this for a function that runs the program's
    /// code, as `qsort` does, or that may not return, as `execve` after `vfork`. Hold no lock across it.
    pub fn unguarded(self) -> Self {
        Self { guarded: false, ..self }
    }

    /// The `errno` that the caller will find.
    pub fn errno(&self) -> c_int {
        self.errno.get()
    }

    /// Sets it, for a body that makes the call fail.
    pub fn set_errno(&self, code: c_int) {
        self.errno.set(code);
    }
}

macro_rules! calls {
    ($($name:ident $type:ident)*) => {
        impl<R, $($type),*> Next<'_, unsafe extern "C-unwind" fn($($type),*) -> R> {
            /// Calls the next definition.
            ///
            /// # Safety
            /// As for the C function.
            #[inline]
            #[allow(clippy::too_many_arguments)]
            pub unsafe fn call(&self, $($name: $type),*) -> R {
                replace_in_body(self.guarded);
                errno::set(self.errno.get());
                // SAFETY: the caller's promise.
                let result = unsafe { (self.function)($($name),*) };
                self.errno.set(errno::get());
                replace_in_body(true);
                result
            }
        }
    };
}
for_each_arity!(calls);
