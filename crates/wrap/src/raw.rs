//! The untyped interface of the engine, for libgotcha. Not part of this crate's stable interface.

use core::sync::atomic::Ordering::Acquire;

use crate::arch;
pub use crate::interface::{Engine, Filter, Handle, Row, Status};
pub use crate::rendezvous::engine;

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

/// Writes a line to standard error without the C library.
pub fn complain(message: core::fmt::Arguments) {
    crate::log::log!(0, "{message}");
}
