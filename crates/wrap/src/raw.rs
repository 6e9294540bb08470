//! The untyped interface of the engine, for libgotcha. Not part of this crate's stable interface.
//!
//! Separately built copies of the crate call each other through these types. A change to their layout or meaning
//! needs a new `rendezvous::VERSION`.

use core::ffi::{c_char, c_int, c_void};
use core::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Acquire};

use crate::arch;
pub use crate::rendezvous::engine;

/// `gotcha_error_t`.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq)]
#[allow(missing_docs)]
pub enum Status {
    Success,
    FunctionNotFound,
    Internal,
    InvalidTool,
}

/// `gotcha_binding_t`.
#[repr(C)]
#[allow(missing_docs)]
pub struct Row {
    pub name: *const c_char,
    pub wrapper: usize,
    pub handle: *mut *const Handle,
}

/// Where a wrapper finds the next function inwards. It is never freed: a thread may still be in a removed wrapper.
#[repr(C)]
#[derive(Default)]
pub struct Handle {
    /// In the present order.
    pub(crate) wrappee: AtomicUsize,
    /// The engine's `calls::follow`, once the name has an entry stub, or 0.
    pub(crate) follow: AtomicUsize,
    /// The rest is the engine's own. This is the number of the name's entry stub, once `follow` is set.
    pub(crate) stub: AtomicUsize,
    /// The wrapper that runs under this handle, or 0.
    pub(crate) wrapper: AtomicUsize,
    /// What the innermost wrapper calls.
    pub(crate) bottom: AtomicUsize,
    /// The program may hold the wrapper's address, and so call it past the entry stub.
    pub(crate) exposed: AtomicBool,
    /// Scratch space.
    pub(crate) claimed: AtomicUsize,
}

impl Handle {
    /// The address of the next function, or 0 while nothing defines the name.
    #[inline]
    pub fn wrappee(&self) -> usize {
        // In this order, because the engine sets `follow` before it changes `wrappee`.
        match (self.wrappee.load(Acquire), self.follow.load(Acquire)) {
            (0, _) => self.wrappee_after_refresh(),
            (address, 0) => address,
            (_, follow) => self.wrappee_in_this_call(arch::entry::stack_pointer(), follow),
        }
    }

    #[cold]
    #[inline(never)]
    extern "C" fn wrappee_in_this_call(&self, stack: usize, follow: usize) -> usize {
        // SAFETY: this is the signature of `calls::follow`.
        unsafe { core::mem::transmute::<usize, extern "C" fn(&Self, usize) -> usize>(follow)(self, stack) }
    }

    /// The definition may have come with a library that does not call the loader hook.
    #[cold]
    #[inline(never)]
    extern "C" fn wrappee_after_refresh(&self) -> usize {
        (engine().refresh)();
        self.wrappee.load(Acquire)
    }
}

/// Which objects are patched.
#[repr(C)]
#[derive(Clone, Copy)]
#[allow(missing_docs)]
pub enum Filter {
    All,
    Last,
    PathHolds(*const c_char),
    Function(unsafe extern "C" fn(link_map: *mut c_void) -> c_int),
}

/// The entry points of the one engine in a process. Strings and tables must be valid, and are copied.
#[repr(C)]
#[allow(missing_docs)]
pub struct Engine {
    pub wrap: unsafe extern "C" fn(tool: *const c_char, rows: *const Row, count: usize) -> Status,
    /// Removes the wrapper in `row`, or all of the tool's.
    pub unwrap: unsafe extern "C" fn(tool: *const c_char, row: Option<&Row>) -> Status,
    pub set_priority: unsafe extern "C" fn(tool: *const c_char, priority: c_int) -> Status,
    pub priority: unsafe extern "C" fn(tool: *const c_char, priority: &mut c_int) -> Status,
    pub set_filter: unsafe extern "C" fn(Filter),
    /// Catches up with the objects that have been loaded and unloaded.
    pub refresh: extern "C" fn(),
    /// Takes hold of the call of `main`, so that the executable's constructors can still wrap it.
    pub intercept_start: extern "C" fn(),
}

/// Writes a line to standard error without the C library.
pub fn complain(message: core::fmt::Arguments) {
    crate::log::log!(0, "{message}");
}
