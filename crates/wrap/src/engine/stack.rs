//! The wrappers of one name, and the order in which they call each other.
//!
//! A wrapper finds its wrappee through a variable. Two bindings with the same code, or the same variable, are
//! therefore *twins*: they cannot have different wrappees, and if both ran, one would call itself for ever. Twins
//! share a handle, and only the outermost of them runs.

use core::cmp::Reverse;
use core::ptr;
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::{Relaxed, Release};

use super::objects::Home;
use super::orders::{Orders, Stubs};
use super::tools::{ToolId, Tools};
use crate::calls;
use crate::interface::Handle;
use crate::list::{List, OutOfMemory, leak};

#[derive(Clone, Copy)]
pub struct Binding {
    pub tool: ToolId,
    pub wrapper: usize,
    /// The wrapper is the wrapped function itself, which is how some tools unwrap. Nothing inside it runs.
    pub is_the_function: bool,
    /// Where the wrapper's code is.
    pub home: Option<Home>,
    /// The address of the handle's variable, if that is static. One on a stack or heap may be a reused temporary.
    pub variable: Option<usize>,
    /// Breaks ties of priority: lower is further out.
    pub sequence: u64,
}

struct Entry {
    binding: Binding,
    handle: &'static Handle,
    /// A removed entry stays, so that a call that is still in its wrapper goes on to one that is not removed.
    removed: bool,
}

pub struct Stack {
    entries: List<Entry>,
    pub orders: Orders,
}

impl Stack {
    pub const fn new() -> Self {
        Self { entries: List::new(), orders: Orders::new() }
    }

    pub fn bindings(&self) -> impl Iterator<Item = &Binding> {
        self.entries.iter().filter(|entry| !entry.removed).map(|entry| &entry.binding)
    }

    pub fn is_empty(&self) -> bool {
        self.bindings().next().is_none()
    }

    pub fn has_had_wrappers(&self) -> bool {
        !self.entries.is_empty()
    }

    pub fn has_wrapper(&self, address: usize) -> bool {
        self.entries.iter().any(|entry| entry.binding.wrapper == address && !entry.binding.is_the_function)
    }

    /// To be called before the program is given this address, which may be a wrapper's.
    pub fn expose(&self, address: usize) {
        let entries = self.entries.iter().filter(|entry| entry.binding.wrapper == address);
        entries.for_each(|entry| entry.handle.exposed.store(true, Release));
    }

    /// Adds a binding unless the tool has it already. `held` is what its variable holds now. A new handle leads to
    /// `bottom` until [`Self::link`] runs.
    pub fn add(&mut self, new: Binding, held: *const Handle, bottom: usize) -> Result<&'static Handle, OutOfMemory> {
        let is_twin = |entry: &Entry| {
            let same_code = entry.binding.wrapper == new.wrapper && !new.is_the_function;
            let same_variable = new.variable.is_some() && entry.binding.variable == new.variable;
            !entry.removed && (same_code || (same_variable && ptr::eq(entry.handle, held)))
        };
        let own = self
            .entries
            .iter()
            .position(|entry| (entry.binding.tool, entry.binding.wrapper) == (new.tool, new.wrapper));
        let twin = self.entries.iter().find(|entry| is_twin(entry)).map(|entry| entry.handle);
        let is_unused =
            |handle: &&Handle| self.entries.iter().all(|entry| entry.removed || !ptr::eq(entry.handle, *handle));
        let handle = match twin.or(own.map(|own| self.entries[own].handle).filter(is_unused)) {
            Some(handle) => handle,
            None => leak(Handle { wrappee: AtomicUsize::new(bottom), ..Handle::default() })?,
        };
        let is_exposed = |entry: &Entry| entry.handle.exposed.load(Relaxed);
        if self
            .entries
            .iter()
            .any(|entry| is_exposed(entry) && (is_twin(entry) || entry.binding.wrapper == new.wrapper))
        {
            handle.exposed.store(true, Release);
        }
        self.entries.iter_mut().filter(|entry| is_twin(entry)).for_each(|entry| entry.handle = handle);

        match own.map(|own| &mut self.entries[own]) {
            Some(entry) => {
                let sequence = if entry.removed { new.sequence } else { entry.binding.sequence };
                *entry = Entry { binding: Binding { sequence, ..new }, handle, removed: false };
            }
            None => self.entries.push(Entry { binding: new, handle, removed: false })?,
        }
        Ok(handle)
    }

    /// Tells whether there was anything to remove.
    pub fn remove(&mut self, chosen: impl Fn(&Binding) -> bool) -> bool {
        let entries = self.entries.iter_mut().filter(|entry| !entry.removed && chosen(&entry.binding));
        entries.map(|entry| entry.removed = true).count() > 0
    }

    /// Points each handle at the next function inwards, and gives the outermost wrapper.
    pub fn link(
        &mut self,
        bottom: usize,
        tools: &Tools,
        stubs: &mut Stubs,
    ) -> (Option<usize>, Result<(), OutOfMemory>) {
        self.entries
            .sort_unstable_by_key(|entry| (Reverse(tools.priority(entry.binding.tool)), entry.binding.sequence));
        // The last to claim a handle is the outermost twin that is not removed, if there is one.
        for removed in [true, false] {
            for (position, entry) in self.entries.iter().enumerate().rev().filter(|(_, entry)| entry.removed == removed)
            {
                entry.handle.claimed.store(position, Relaxed);
            }
        }
        let owners = self.entries.iter().enumerate().filter(|&(at, entry)| entry.handle.claimed.load(Relaxed) == at);
        let owners = owners.map(|(_, entry)| entry);
        let running = owners.clone().filter(|entry| !entry.removed).take_while(|entry| !entry.binding.is_the_function);
        let outermost = running.clone().next().map(|entry| entry.binding.wrapper);
        let prepared = self.orders.prepare(outermost.unwrap_or(bottom), running.map(|entry| entry.handle), stubs);
        let order = prepared.as_ref().ok().copied().flatten();

        for Entry { binding, handle, removed } in owners.clone() {
            handle.bottom.store(bottom, Release);
            handle.wrapper.store(if *removed || binding.is_the_function { 0 } else { binding.wrapper }, Release);
        }
        if let Some(order) = order {
            Orders::provide(order);
            for Entry { handle, .. } in owners.clone() {
                handle.stub.store(order.stub, Relaxed);
                handle.follow.store(calls::follow as *const () as usize, Release);
            }
        }
        // From the inside out, so that other threads never see a cycle or a wrapper that is not ready.
        let mut next = None;
        for entry in owners.clone().rev() {
            let inner = next.filter(|_| !entry.binding.is_the_function);
            entry.handle.wrappee.store(inner.filter(|_| bottom != 0).unwrap_or(bottom), Release);
            if !entry.removed {
                next = (!entry.binding.is_the_function).then_some(entry.binding.wrapper);
            }
        }
        self.orders.publish(order);
        if order.is_none() {
            owners.for_each(|entry| entry.handle.follow.store(0, Release));
        }
        (outermost, prepared.map(drop))
    }
}
