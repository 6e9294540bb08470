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
//! A wrapper belongs to the newest call above it, so a call through the stub never gets an order older than its own.
//! Return addresses are never changed, so nothing sees a call end, and a note may outlive its call. What is on the stack
//! can show that a call has ended, but never that it has not: the words stay in any buffer that is not initialised. So an
//! old order goes only to the wrapper whose turn it is, and only if no call can reach that wrapper past the stub.
//!
//! This code runs inside any wrapped function and in signal handlers. It takes no lock, and has plain loops, because an
//! unoptimised build would move an iterator with `memcpy`, which may be the function that is wrapped.

use core::ptr;
use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::{Acquire, Relaxed};

use crate::arch::{self, SMALLEST_PAGE, entry};
use crate::call_ring::{Call, HASH_SHIFT, ORDERS, Order, PROBES, RING, SAME_STACK, SPREAD, Thread, Threads};
use crate::interface::Handle;
use crate::kernel;

/// The wrappee of the wrapper that has `handle` and whose stack pointer is `stack`.
pub extern "C" fn follow(handle: &Handle, stack: usize) -> usize {
    // SAFETY: the engine stores an order here before it has the handle follow calls, and orders are never freed.
    let present = unsafe { &*ORDERS[handle.stub.load(Relaxed)].load(Acquire) };
    let Some(thread) = present.threads.this_thread() else { return present.step(handle).wrappee };
    let (step, mut own) = (present.step(handle), None);
    for age in 0..RING {
        let call = thread.call(age);
        if call.stack.load(Relaxed) == 0 {
            break;
        }
        match call.order_if_above(stack, present) {
            Some(order) if !ptr::eq(order, present) => return thread.follow_old_orders(present, handle, stack),
            Some(_) if own.is_none() && call.expects(&step, stack) => own = Some(call),
            _ => {}
        }
    }
    if let Some(call) = own {
        call.advance(&step, call.depth_of(stack));
    }
    step.wrappee
}

/// From one wrapper to the next, in one order.
struct Step {
    /// The wrapper's position, unless the order lacks it.
    from: Option<usize>,
    to: usize,
    wrappee: usize,
}

impl Order {
    /// Leaves out the wrappers that have been removed since, as their code may be gone.
    #[inline]
    fn step(&self, handle: &Handle) -> Step {
        let (mut from, mut to) = (None, 0);
        while to < self.handles.len() {
            let wrapper = self.handles[to].wrapper.load(Acquire);
            if from.is_some() && wrapper != 0 {
                return Step { from, to, wrappee: wrapper };
            }
            if ptr::eq(self.handles[to], handle) {
                from = Some(to);
            }
            to += 1;
        }
        Step { from, to, wrappee: if from.is_some() { &handle.bottom } else { &handle.wrappee }.load(Acquire) }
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

    #[cold]
    #[inline(never)]
    fn follow_old_orders(&self, present: &Order, handle: &Handle, stack: usize) -> usize {
        let (mut wrappee, mut is_newest) = (None, true);
        for age in 0..RING {
            let call = self.call(age);
            if call.stack.load(Relaxed) == 0 {
                break;
            }
            let Some(order) = call.order_if_above(stack, present) else { continue };
            if !call.shares_stack_with(stack) {
                continue;
            }
            if call.has_ended(stack) {
                call.retire();
                continue;
            }
            let (step, is_old) = (order.step(handle), !ptr::eq(order, present));
            if is_newest && call.expects(&step, stack) && !(is_old && handle.exposed.load(Acquire)) {
                // A tool may also ask from outside any call. That must not earn it an old answer again and again.
                call.advance(&step, if is_old { 0 } else { call.depth_of(stack) });
                wrappee = Some(step.wrappee);
            } else if is_old && wrappee.is_none() {
                // This may be a new call, whose inner wrappers must not be taken for those of an old one.
                call.retire();
            }
            is_newest = false;
        }
        wrappee.unwrap_or_else(|| present.step(handle).wrappee)
    }
}

impl Call {
    /// Its order, if it began above `stack` and through the same stub as `present`.
    #[inline]
    fn order_if_above(&self, stack: usize, present: &Order) -> Option<&Order> {
        // SAFETY: orders are never freed.
        let order = unsafe { self.order.load(Relaxed).as_ref() }?;
        let entry = self.stack.load(Relaxed);
        if entry < stack && stack - entry < SAME_STACK {
            self.retire();
        }
        (entry >= stack && order.stub == present.stub).then_some(order)
    }

    #[inline]
    fn retire(&self) {
        self.order.store(ptr::null_mut(), Relaxed);
    }

    /// Never 0.
    #[inline]
    fn depth_of(&self, stack: usize) -> u32 {
        self.stack.load(Relaxed).wrapping_sub(stack) as u32 | 1
    }

    #[inline]
    fn expects(&self, step: &Step, stack: usize) -> bool {
        let (Some(from), turn) = (step.from, self.turn.load(Relaxed)) else { return false };
        let asked_here = |depth: &AtomicU32| depth.load(Relaxed) == self.depth_of(stack);
        from == turn || (from < turn && self.depths.get(from).is_some_and(asked_here))
    }

    #[inline]
    fn advance(&self, step: &Step, depth: u32) {
        // A wrapper that asks again keeps its depth.
        if step.from == Some(self.turn.load(Relaxed))
            && let Some(place) = self.depths.get(self.turn.load(Relaxed))
        {
            place.store(depth, Relaxed);
        }
        self.turn.store(step.to, Relaxed);
    }

    /// Another stack, such as a fiber's, lies beyond a guard page, or may be gone.
    fn shares_stack_with(&self, stack: usize) -> bool {
        const FARTHEST: usize = 8 << 20;
        let end = entry::return_address_places(self.stack.load(Relaxed), stack).end;
        if end.saturating_sub(stack) > FARTHEST {
            return false;
        }
        let mut page = (stack + 1).next_multiple_of(SMALLEST_PAGE);
        while page < end && kernel::is_writable(page) {
            page += SMALLEST_PAGE;
        }
        page >= end
    }

    /// Whether its return address is gone. It must share the stack.
    fn has_ended(&self, stack: usize) -> bool {
        let places = entry::return_address_places(self.stack.load(Relaxed), stack);
        let mut place = places.end;
        while place > places.start {
            place -= size_of::<usize>();
            // SAFETY: the word is aligned, as stack pointers are, and its page is mapped.
            let word = unsafe { (place as *const usize).read_volatile() };
            if (word ^ self.return_address.load(Relaxed)) & entry::ADDRESS_BITS == 0 {
                return false;
            }
        }
        true
    }
}
