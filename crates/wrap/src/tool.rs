//! Typed wrappers that are chosen at run time.

use core::ffi::CStr;
use core::mem::ManuallyDrop;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Release};
use core::sync::atomic::{AtomicBool, AtomicPtr};
use core::{fmt, ptr};

use crate::Function;
use crate::log::warning;
use crate::raw::{Handle, Row, Status, engine};

/// Why a request failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Error {
    /// No loaded object defines the function. [`Tool::wrap_when_loaded`] waits for one.
    NotFound(&'static CStr),
    /// This wrapper already has a live [`Guard`].
    AlreadyWrapped(&'static CStr),
    /// The system refused memory or `mprotect`, or the dynamic loader is not that of glibc 2.28 or later.
    Refused,
}

impl fmt::Display for Error {
    fn fmt(&self, output: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::NotFound(name) => write!(output, "no loaded object defines {name:?}; wrap_when_loaded waits for one"),
            Self::AlreadyWrapped(name) => write!(output, "this wrapper of {name:?} is in use; drop its guard first"),
            Self::Refused => write!(output, "cannot rewrite this process's calls; set GOTCHA_DEBUG=1 to see why"),
        }
    }
}

impl core::error::Error for Error {}

/// A function that stands in for the C function of the same type and the given name.
///
/// ```
/// use std::ffi::c_int;
/// use wrap::{Tool, Wrapper};
///
/// static PARENT: Wrapper<extern "C" fn() -> c_int> = Wrapper::new(c"getppid", negated);
///
/// extern "C" fn negated() -> c_int {
///     -PARENT.next()()
/// }
///
/// #[inline(never)]
/// fn parent() -> c_int {
///     std::os::unix::process::parent_id() as c_int
/// }
///
/// let real = parent();
/// // SAFETY: `getppid` has this signature.
/// let guard = unsafe { Tool::new(c"example").wrap(&PARENT) }?;
/// assert_eq!(parent(), -real);
/// drop(guard);
/// assert_eq!(parent(), real);
/// # Ok::<(), wrap::Error>(())
/// ```
pub struct Wrapper<F> {
    name: &'static CStr,
    function: F,
    handle: AtomicPtr<Handle>,
    in_use: AtomicBool,
}

impl<F: Function> Wrapper<F> {
    /// Describes the wrapper. Nothing happens until a [`Tool`] wraps with it.
    pub const fn new(name: &'static CStr, function: F) -> Self {
        Self { name, function, handle: AtomicPtr::new(ptr::null_mut()), in_use: AtomicBool::new(false) }
    }

    /// The next wrapper inwards, or the real function. Ask on every call, since other tools come and go. It stays
    /// right for a call that is still under way when the guard is dropped.
    ///
    /// # Panics
    /// If this was never wrapped or nothing defines the name, which cannot be so in a call that was redirected.
    #[inline]
    pub fn next(&self) -> F {
        self.try_next().unwrap_or_else(|| panic!("{:?} is not wrapped, or not defined", self.name))
    }

    /// As [`next`](Self::next), with `None` in place of a panic.
    #[inline]
    pub fn try_next(&self) -> Option<F> {
        // SAFETY: handles are never freed.
        let address = unsafe { self.handle.load(Acquire).as_ref() }?.wrappee();
        // SAFETY: whoever wrapped with this vouched for the type.
        (address != 0).then(|| unsafe { F::from_address(address) })
    }
}

/// A named owner of wrappers. Its priority places them among those of other tools, in Rust or in C.
#[derive(Clone, Copy, Debug)]
pub struct Tool<'a> {
    name: &'a CStr,
}

impl<'a> Tool<'a> {
    /// Equal names mean the same tool, throughout the process.
    pub const fn new(name: &'a CStr) -> Self {
        Self { name }
    }

    /// Moves the tool's wrappers, present and future. Higher is further out; on a tie the first to wrap is. The
    /// default is -1, and `a/b` has the priority of `a` until it is given its own.
    pub fn set_priority(self, priority: i32) -> Result<(), Error> {
        // SAFETY: the name is a string.
        match unsafe { (engine().set_priority)(self.name.as_ptr(), priority) } {
            Status::Success => Ok(()),
            _ => Err(Error::Refused),
        }
    }

    /// `None` until the tool has wrapped something or been given a priority.
    pub fn priority(self) -> Option<i32> {
        let mut priority = 0;
        // SAFETY: the name is a string.
        (unsafe { (engine().priority)(self.name.as_ptr(), &mut priority) } == Status::Success).then_some(priority)
    }

    /// Sends the calls of every object, loaded now or later, through the wrapper until the guard is dropped.
    ///
    /// # Safety
    /// `F` is the C function's true type. The wrapper upholds what callers expect of that function, on any thread
    /// and in any context in which it may be called.
    pub unsafe fn wrap<F: Function>(self, wrapper: &'static Wrapper<F>) -> Result<Guard<'a>, Error> {
        match self.install(wrapper)? {
            (guard, true) => Ok(guard),
            (_, false) => Err(Error::NotFound(wrapper.name)),
        }
    }

    /// As [`wrap`](Self::wrap), but the function may be defined by a library that is opened later.
    ///
    /// # Safety
    /// As for [`wrap`](Self::wrap).
    pub unsafe fn wrap_when_loaded<F: Function>(self, wrapper: &'static Wrapper<F>) -> Result<Guard<'a>, Error> {
        self.install(wrapper).map(|(guard, _)| guard)
    }

    /// Also tells whether the name is defined.
    fn install<F: Function>(self, wrapper: &'static Wrapper<F>) -> Result<(Guard<'a>, bool), Error> {
        let Wrapper { name, function, handle, in_use } = wrapper;
        if in_use.swap(true, AcqRel) {
            return Err(Error::AlreadyWrapped(name));
        }
        let guard = Guard { tool: self, name, wrapper: function.address(), in_use };
        let row = Row { name: name.as_ptr(), wrapper: guard.wrapper, handle: handle.as_ptr().cast() };
        // SAFETY: the strings and the row are valid.
        match unsafe { (engine().wrap)(self.name.as_ptr(), &row, 1) } {
            status @ (Status::Success | Status::FunctionNotFound) => Ok((guard, status == Status::Success)),
            Status::Internal | Status::InvalidTool => {
                // What was done is undone as far as can be. The error stands for a failure of that too.
                ManuallyDrop::new(guard).remove();
                Err(Error::Refused)
            }
        }
    }
}

/// Keeps a wrapper in place. Dropping it unwraps, and [`core::mem::forget`] keeps the wrapper for good.
#[derive(Debug)]
#[must_use = "dropping the guard unwraps at once"]
pub struct Guard<'a> {
    tool: Tool<'a>,
    name: &'static CStr,
    wrapper: usize,
    in_use: &'static AtomicBool,
}

impl Drop for Guard<'_> {
    fn drop(&mut self) {
        if self.remove() != Status::Success {
            warning!("cannot remove a wrapper of {:?} from every object; set GOTCHA_DEBUG=1 to see why", self.name);
        }
    }
}

impl Guard<'_> {
    fn remove(&self) -> Status {
        let row = Row { name: self.name.as_ptr(), wrapper: self.wrapper, handle: ptr::null_mut() };
        // SAFETY: the strings are valid, and unwrapping does not use the handle.
        let status = unsafe { (engine().unwrap)(self.tool.name.as_ptr(), Some(&row)) };
        self.in_use.store(false, Release);
        status
    }
}
