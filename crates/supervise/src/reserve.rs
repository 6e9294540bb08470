//! A few descriptors that are held back, so that informer can still look at a thread once its own table is full.
//!
//! Without them a low `ulimit -n` would make every file of `/proc` unreadable, and a live process look dead.

use std::cell::RefCell;
use std::io;
use std::os::fd::{AsFd, OwnedFd};

/// The most that the supervisor has open at once to mend a system call.
const RESERVED: usize = 3;

thread_local! {
    static RESERVE: RefCell<Vec<OwnedFd>> = const { RefCell::new(Vec::new()) };
}

pub(crate) fn fill() {
    RESERVE.with_borrow_mut(|reserve| {
        // What cannot be had now is tried again after the next use.
        reserve.extend((reserve.len()..RESERVED).map_while(|_| io::stderr().as_fd().try_clone_to_owned().ok()));
    });
}

/// Runs `work`, and again with the reserve if the table was full. It must close all that it opens.
pub(crate) fn with_room<T>(mut work: impl FnMut() -> io::Result<T>) -> io::Result<T> {
    match work() {
        Err(error) if error.raw_os_error() == Some(libc::EMFILE) => {
            RESERVE.with_borrow_mut(Vec::clear);
            let result = work();
            fill();
            result
        }
        result => result,
    }
}
