//! Gives an entry stub to each name that has had several wrappers at once, and keeps the order behind it up to date.

use core::ptr;
use core::sync::atomic::Ordering::{Relaxed, Release};

use crate::arch::entry;
use crate::call_ring::{ORDERS, Order, STUBS, Threads};
use crate::interface::Handle;
use crate::kernel;
use crate::list::{List, OutOfMemory, leak};
use crate::log::warning;

const CONSEQUENCE: &str = "a call that is under way while their order changes may miss a wrapper or meet it twice";

/// What all names share.
#[derive(Default)]
pub struct Stubs {
    threads: Option<&'static Threads>,
    taken: usize,
}

impl Stubs {
    fn threads(&mut self) -> Result<&'static Threads, OutOfMemory> {
        let threads = match self.threads {
            Some(threads) => threads,
            // SAFETY: the mapping is new, zeroed and aligned, and is never unmapped.
            None => unsafe { kernel::map(size_of::<Threads>()).ok_or(OutOfMemory)?.cast().as_ref() },
        };
        if threads.crowded.swap(false, Relaxed) {
            warning!("too many threads call functions with several wrappers: {CONSEQUENCE}");
        }
        Ok(*self.threads.insert(threads))
    }

    fn take(&mut self) -> Option<usize> {
        if self.taken == STUBS {
            warning!("more than {STUBS} functions have several wrappers: {CONSEQUENCE}");
        }
        self.taken += 1;
        (self.taken <= STUBS).then(|| self.taken - 1)
    }
}

/// The orders that one name has had. One that comes back is used again, so that changing to and fro costs no memory.
pub struct Orders {
    stub: Option<usize>,
    known: List<&'static Order>,
    /// The order behind the stub is the true one.
    published: bool,
}

impl Orders {
    pub const fn new() -> Self {
        Self { stub: None, known: List::new(), published: false }
    }

    /// The address that calls should go to in place of the outermost wrapper.
    pub fn entry(&self) -> Option<usize> {
        self.stub_address().filter(|_| self.published)
    }

    pub fn stub_address(&self) -> Option<usize> {
        self.stub.map(|stub| entry::stubs as *const () as usize + stub * entry::STUB_BYTES)
    }

    /// The order with these handles, unless the name can do without a stub.
    pub fn prepare(
        &mut self,
        outermost: usize,
        handles: impl Iterator<Item = &'static Handle> + Clone,
        stubs: &mut Stubs,
    ) -> Result<Option<&'static Order>, OutOfMemory> {
        if self.stub.is_none() && handles.clone().nth(1).is_some() {
            self.stub = stubs.take();
        }
        let Some(stub) = self.stub else { return Ok(None) };
        let threads = stubs.threads()?;
        let is_same = |order: &&&Order| {
            let known = order.handles.iter().map(|&handle| ptr::from_ref(handle));
            order.outermost == outermost && known.eq(handles.clone().map(ptr::from_ref))
        };
        if let Some(order) = self.known.iter().find(is_same) {
            return Ok(Some(order));
        }
        let order = leak(Order { outermost, threads, stub, handles: List::collect(handles)?.leak() })?;
        self.known.push(order)?;
        Ok(Some(order))
    }

    /// A handle that follows calls needs an order behind the stub. No call comes through it before it is published.
    pub fn provide(order: &'static Order) {
        if ORDERS[order.stub].load(Relaxed).is_null() {
            ORDERS[order.stub].store(ptr::from_ref(order).cast_mut(), Release);
        }
    }

    /// New calls take this order. Without one, they must be sent past the stub.
    pub fn publish(&mut self, order: Option<&'static Order>) {
        self.published = order.is_some();
        if let Some(order) = order {
            ORDERS[order.stub].store(ptr::from_ref(order).cast_mut(), Release);
        }
    }
}
