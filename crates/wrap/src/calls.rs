//! Lets a call keep the order of wrappers that it began with.
//!
//! A wrapper asks for its wrappee with nothing but its handle. Once `a → b → f` has become `b → a → f`, the right
//! answer to `a` is `b` for a call that began before, and `f` for one that began after. So the PLT slots of a name with
//! several wrappers lead to an *entry stub*, which notes the order in a ring of its thread's:
//!
//! ```text
//!   stack, growing down        the thread's ring
//!   │ return address │ ◄────── stack, return address, order a → b
//!   │ a's frame      │
//!   │ return address │ ◄────── stack, return address, order b → a     a nested call
//!   │ b's frame      │
//! ```
//!
//! A wrapper belongs to the nearest call above it. Return addresses are never changed, so nothing sees a call end. A
//! note is dropped when the thread is found above it, and one with an old order counts only while its return address is
//! still on the stack.
//!
//! This code runs inside any wrapped function and in signal handlers. It takes no lock, and has plain loops, because an
//! unoptimised build would move an iterator with `memcpy`, which may be the function that is wrapped.

use core::ptr;
use core::sync::atomic::Ordering::{Acquire, Relaxed};
use core::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize};

use crate::arch::{self, entry};
use crate::kernel;
use crate::raw::Handle;

pub const STUBS: usize = 2048;
/// The present order behind each entry stub.
pub static ORDERS: [AtomicPtr<Order>; STUBS] = [const { AtomicPtr::new(ptr::null_mut()) }; _];

/// One order of a name's wrappers. It never changes, and is never freed.
#[repr(C)]
pub struct Order {
    pub outermost: usize,
    pub threads: &'static Threads,
    pub stub: usize,
    /// Outermost first.
    pub handles: &'static [&'static Handle],
}

/// Threads are found by a hash of their thread pointer. Thread-local storage would make libgotcha need the loader, or
/// room in the static block, for want of which `dlopen` fails. All zeros is an empty table.
#[repr(C)]
pub struct Threads {
    places: [Thread; (1 << (usize::BITS - HASH_SHIFT)) + PROBES],
    /// A thread has found no place.
    pub crowded: AtomicBool,
}

const _: () = assert!(core::mem::offset_of!(Threads, places) == 0, "the stubs take the table for its first place");

pub const SPREAD: usize = 0x61c8_8646_80b5_83eb;
pub const HASH_SHIFT: u32 = usize::BITS - 13;
pub const PROBES: usize = 64;
pub const RING: usize = 16;
/// A call that began further below the stack pointer than this may be under way on another stack, such as a fiber's.
pub const SAME_STACK: usize = 1 << 13;

#[repr(C, align(64))]
pub struct Thread {
    pub owner: AtomicUsize,
    /// An offset in `calls`, in bytes.
    pub newest: AtomicUsize,
    pub calls: [Call; RING],
}

#[repr(C, align(32))]
pub struct Call {
    /// The stack pointer at its entry, or 0 where the ring ends.
    pub stack: AtomicUsize,
    pub return_address: AtomicUsize,
    /// Null once the call is known to have ended.
    pub order: AtomicPtr<Order>,
}

/// The wrappee of the wrapper that has `handle` and whose stack pointer is `stack`.
pub extern "C" fn follow(handle: &Handle, stack: usize) -> usize {
    // SAFETY: the engine stores an order here before it has the handle follow calls, and orders are never freed.
    let present = unsafe { &*ORDERS[handle.stub.load(Relaxed)].load(Acquire) };
    let Some(thread) = present.threads.this_thread() else { return present.after(handle) };
    if thread.has_only_one_call_in(present) { present.after(handle) } else { search(thread, present, handle, stack) }
}

#[inline(never)]
fn search(thread: &Thread, present: &Order, handle: &Handle, stack: usize) -> usize {
    let (mut order, mixed) = thread.nearest(present, stack, false);
    if mixed {
        order = thread.nearest(present, stack, true).0;
    }
    order.unwrap_or(present).after(handle)
}

impl Order {
    /// Whether a call through this order's stub may be under way on this thread, on whichever stack.
    pub fn may_be_in_use_here(&self) -> bool {
        self.threads.this_thread().is_some_and(|thread| {
            thread.nearest(self, entry::stack_pointer(), true);
            thread
                .calls
                .iter()
                .any(|call| call.stack.load(Relaxed) != 0 && call.order().is_some_and(|order| order.stub == self.stub))
        })
    }

    /// Leaves out the wrappers that have been removed since, as their code may be gone.
    #[inline]
    fn after(&self, handle: &Handle) -> usize {
        let (mut rest, mut passed) = (self.handles, false);
        while let [next, others @ ..] = rest {
            let wrapper = next.wrapper.load(Acquire);
            if passed && wrapper != 0 {
                return wrapper;
            }
            passed |= ptr::eq(*next, handle);
            rest = others;
        }
        if passed { &handle.bottom } else { &handle.wrappee }.load(Acquire)
    }
}

impl Threads {
    #[inline]
    fn this_thread(&self) -> Option<&Thread> {
        let pointer = arch::thread_pointer();
        let first = pointer.wrapping_mul(SPREAD) >> HASH_SHIFT;
        for index in first..first + PROBES {
            match self.places[index].owner.load(Relaxed) {
                0 => break,
                owner if owner == pointer => return Some(&self.places[index]),
                _ => {}
            }
        }
        None
    }
}

impl Thread {
    #[inline]
    fn call(&self, age: usize) -> &Call {
        &self.calls[(self.newest.load(Relaxed) / size_of::<Call>()).wrapping_sub(age) % RING]
    }

    #[inline]
    fn has_only_one_call_in(&self, order: &Order) -> bool {
        ptr::eq(self.call(0).order.load(Relaxed), order) && self.call(1).stack.load(Relaxed) == 0
    }

    /// The order of the nearest call above `stack` that came through the same stub as `present`, and whether any such
    /// call has another order. Only then does it matter which of them have ended, which `check` finds out.
    #[inline(always)]
    fn nearest(&self, present: &Order, stack: usize, check: bool) -> (Option<&Order>, bool) {
        let newest = self.newest.load(Relaxed) / size_of::<Call>();
        let (mut nearest, mut nearest_entry, mut mixed) = (None, usize::MAX, false);
        for age in 0..RING {
            let call = &self.calls[newest.wrapping_sub(age) % RING];
            let entry = call.stack.load(Relaxed);
            if entry == 0 {
                break;
            }
            let Some(order) = call.order() else { continue };
            let (above, relevant) = (entry >= stack, order.stub == present.stub);
            let ended = if above { check && relevant && !call.is_under_way(stack) } else { stack - entry < SAME_STACK };
            if ended {
                call.order.store(ptr::null_mut(), Relaxed);
            } else if above && relevant {
                mixed |= !ptr::eq(order, present);
                if entry < nearest_entry {
                    (nearest, nearest_entry) = (Some(order), entry);
                }
            }
        }
        (nearest, mixed)
    }
}

impl Call {
    #[inline]
    fn order(&self) -> Option<&Order> {
        // SAFETY: orders are never freed.
        unsafe { self.order.load(Relaxed).as_ref() }
    }

    /// The call may have been on a stack that is gone, so the kernel is asked about each page but the present one.
    #[cold]
    fn is_under_way(&self, stack: usize) -> bool {
        const SMALLEST_PAGE: usize = 4096;
        let places = entry::return_address_places(self.stack.load(Relaxed), stack);
        let (mut place, mut checked_page) = (places.end, stack / SMALLEST_PAGE);
        while place > places.start {
            place -= size_of::<usize>();
            if place / SMALLEST_PAGE != checked_page && !kernel::is_writable(place) {
                return false;
            }
            checked_page = place / SMALLEST_PAGE;
            // SAFETY: the word is aligned, as stack pointers are, and its page is mapped.
            let word = unsafe { (place as *const usize).read_volatile() };
            if (word ^ self.return_address.load(Relaxed)) & entry::ADDRESS_BITS == 0 {
                return true;
            }
        }
        false
    }
}
