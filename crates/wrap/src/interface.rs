//! The types through which separately built copies of the crate call each other.

use core::ffi::{c_char, c_int, c_void};
use core::sync::atomic::{AtomicBool, AtomicUsize};

/// The type of the anchor's note. Copies with different versions do not see each other, so a change to the layout or
/// the meaning of anything here needs a new one.
pub const VERSION: u32 = 2;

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
