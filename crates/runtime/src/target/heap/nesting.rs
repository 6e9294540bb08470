//! Tells what a call of an allocator has to do with those that are open, and keeps the list of those.

use abi::heap::{Action, Shape, awaited, next_gap, record};

use super::super::arch::{Registers, SavedRegisters};
use super::stack::Unwinder;
use super::{DEEPEST_NESTING, Recorder};

/// The kernel's frame for a signal handler is larger than this, with the red zone that it skips.
const SMALLEST_SIGNAL_FRAME: u64 = 1024;
/// In `Calls::served`, while the hook's call is open.
const AWAITING_HOOK: u64 = 0;
/// The same once that call has failed.
const NOT_SERVED: u64 = 1;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Relation {
    Outermost,
    /// The allocator makes it for its own ends.
    Nested,
    /// The program makes it, in a signal handler that has interrupted the allocator.
    InHandler,
    /// It allocates for a hook that has taken the open call over.
    InHook,
}

impl Recorder<'_> {
    /// At the entry of a function. It abandons the open calls that control has left.
    #[inline(always)]
    pub(super) fn relate(&mut self, registers: &Registers, shape: Shape) -> Relation {
        let relation = loop {
            if self.calls.innermost.stack == 0 {
                break Relation::Outermost;
            } else if self.is_interrupting(registers) {
                return Relation::InHandler;
            } else if let Some(relation) = self.place_in_open_call(registers, shape) {
                break relation;
            }
            self.abandon();
        };
        self.calls.is_signalled = 0;
        relation
    }

    fn place_in_open_call(&mut self, registers: &Registers, shape: Shape) -> Option<Relation> {
        let (open, stack) = (&mut self.calls.innermost, registers.stack_pointer());
        match open.stack.wrapping_sub(stack) {
            0 if open.return_address != registers.return_address() => None,
            0 => {
                let is_again = open.shape.name() == shape.name();
                if open.is_awaited == awaited::IN_HOOK {
                    open.is_awaited = if is_again { awaited::BACK_FROM_HOOK } else { awaited::YES };
                } else if is_again || open.is_awaited == awaited::SERVED {
                    return None;
                }
                Some(Relation::Nested)
            }
            1..DEEPEST_NESTING => {
                let unwinder = Unwinder::new(self.thread, &self.settings, self.stack, registers);
                let is_open = unwinder.may_be_within(open.stack, open.return_address);
                let is_in_hook = matches!(open.is_awaited, awaited::IN_HOOK | awaited::SERVED) && shape.allocates();
                let relation = if is_in_hook { Relation::InHook } else { Relation::Nested };
                is_open.then_some(relation)
            }
            _ => None,
        }
    }

    /// Whether the thread is in a signal handler that has interrupted the innermost call.
    #[inline(always)]
    pub(super) fn is_interrupting(&mut self, registers: &Registers) -> bool {
        self.calls.is_signalled != 0 && {
            let (call, stack) = (self.calls.innermost.stack, registers.stack_pointer());
            Unwinder::new(self.thread, &self.settings, self.stack, registers)
                .finds_handler_within(call)
                .unwrap_or(call.abs_diff(stack) >= SMALLEST_SIGNAL_FRAME)
        }
    }

    /// Makes room for a call that counts as outermost. Says whether there was any.
    #[cold]
    pub(super) fn set_calls_aside(&mut self, relation: Relation, shape: Shape) -> bool {
        if self.aside.count >= self.aside.calls.len() {
            if shape.acquires() {
                self.write(record::MISSED, 0, 0, shape);
            }
            return false;
        }
        if relation == Relation::InHook {
            (self.calls.innermost.is_awaited, self.calls.served) = (awaited::SERVED, AWAITING_HOOK);
        }
        let random = self.calls.random;
        core::mem::swap(self.calls, &mut self.aside.calls[self.aside.count]);
        self.aside.count += 1;
        let calls = &mut *self.calls;
        (calls.innermost.stack, calls.outer_count, calls.held_block, calls.arena, calls.is_signalled) = (0, 0, 0, 0, 0);
        (calls.random, calls.served) = (random, NOT_SERVED);
        calls.gap = next_gap(&mut calls.random, self.settings.sample);
        true
    }

    /// An outermost call returns this block while others are set aside.
    #[cold]
    pub(super) fn serve_hook(&mut self, block: u64) {
        let waiting = self.aside.calls.get_mut(self.aside.count.wrapping_sub(1));
        waiting.filter(|calls| calls.served == AWAITING_HOOK).into_iter().for_each(|calls| calls.served = block);
    }

    pub(super) fn jump_to_hook(&mut self, stack: u64) {
        let open = self.calls.innermost;
        if open.stack == stack && open.shape.allocates() && !open.shape.is_nested() {
            // What looked like the hook's jump back was the program's next call.
            if open.is_awaited == awaited::BACK_FROM_HOOK {
                self.write(record::MISSED, 0, open.return_address, open.shape);
            }
            self.calls.innermost.is_awaited = awaited::IN_HOOK;
        }
    }

    #[inline(always)]
    pub(super) fn close(&mut self) {
        if let Some(outer) = self.calls.outer.get(self.calls.outer_count.wrapping_sub(1)) {
            self.calls.innermost = *outer;
            self.calls.outer_count -= 1;
        } else if self.aside.count != 0 {
            self.bring_calls_back();
        } else {
            (self.calls.innermost.stack, self.calls.arena) = (0, 0);
            if self.is_sample() {
                self.calls.gap = next_gap(&mut self.calls.random, self.settings.sample);
            }
        }
    }

    #[cold]
    fn bring_calls_back(&mut self) {
        self.pass_on_held_block(0);
        self.aside.count -= 1;
        let random = self.calls.random;
        core::mem::swap(self.calls, &mut self.aside.calls[self.aside.count % self.aside.calls.len()]);
        (self.calls.random, self.calls.served) = (random, self.calls.served.max(NOT_SERVED));
    }

    /// Control has left the innermost call, and no site has seen it go.
    pub(super) fn abandon(&mut self) {
        let call = &self.calls.innermost;
        let has_result = call.shape.acquires() || call.shape.action() == Action::Tells;
        if has_result && !call.shape.is_nested() && !matches!(call.is_awaited, awaited::NO | awaited::SERVED) {
            self.write(record::MISSED, 0, call.return_address, call.shape);
        }
        self.close();
    }
}
