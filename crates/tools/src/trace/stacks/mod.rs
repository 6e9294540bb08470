//! Rebuilds a thread's frames from stack pointers, since no return address is ever changed.
//!
//! A frame lives while the stack pointer is at or below the one that it was entered with. The output is a stream in
//! which entries and exits nest, whatever tail calls, exceptions, signal stacks and fibers did.

mod plain;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use abi::arch::{Abi, Native};
use recording::calls::{Encoder, Event, Leave};

use super::catalog::{Id, Ways};

/// Stack pointers further apart than this are taken to be on different stacks.
const FAR: u64 = 64 << 20;
/// A context is resumed at most this far above where it was left.
const NEAR: u64 = 512;
/// A handler's calls are taken to be at most this far apart.
const SIGNAL_STACK: u64 = 32 << 10;
/// A chain of tail calls nests this deep before its repeats share a frame.
const LONGEST_CHAIN: usize = 16;

#[derive(Clone, Copy)]
pub(super) struct Frame {
    pub stack: u64,
    pub id: Id,
    /// The function's number in the recording.
    pub number: u32,
    pub origin: Origin,
}

impl Frame {
    /// Whether one return ends both this frame and the `inner` one, as after a tail call. Where a call pushes nothing, a
    /// caller can have its callee's stack pointer too, but not its return address.
    #[inline(always)]
    fn ends_with(&self, inner: &Self) -> bool {
        self.stack == inner.stack && (Native::RETURN_ADDRESS_SLOT != 0 || self.origin == inner.origin)
    }
}

/// What opened a frame, in one word.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Origin(u32);

impl Origin {
    const FIRST_HOOK: u32 = 1 << u8::BITS;

    /// By the low byte of the return address.
    pub fn site(return_byte: u8) -> Self {
        Self(return_byte.into())
    }

    /// By the function whose code called the hook, which is another if the frame's own is inlined.
    pub fn hook(host: Id) -> Self {
        Self(Self::FIRST_HOOK + host)
    }

    fn is_hook(self) -> bool {
        self.0 >= Self::FIRST_HOOK
    }
}

#[derive(Clone, Default)]
pub(super) struct Stack {
    frames: Vec<Frame>,
    /// The frames at which a signal handler has moved to a stack of its own.
    handlers: Vec<usize>,
    /// The highest stack pointer that belongs to it.
    top: u64,
    /// A thread began on it, so it has frames even when none is traced.
    is_first: bool,
}

impl Stack {
    /// Outermost first.
    pub fn frames(&self) -> &[Frame] {
        &self.frames
    }

    fn forget(&mut self, is_gone: impl Fn(Id) -> bool) {
        for first in &mut self.handlers {
            *first = self.frames[..*first].iter().filter(|frame| !is_gone(frame.id)).count();
        }
        self.frames.retain(|frame| !is_gone(frame.id));
        self.handlers.dedup();
        self.handlers.retain(|&first| first < self.frames.len());
    }
}

/// The stacks that no thread is on, by the stack pointer at which each was left.
#[derive(Clone, Default)]
pub(super) struct Suspended(BTreeMap<u64, Stack>);

impl Suspended {
    pub fn forget(&mut self, is_gone: impl Fn(Id) -> bool) {
        self.0.values_mut().for_each(|stack| stack.forget(&is_gone));
    }

    /// The stack that was left just below `stack`.
    pub fn near(&self, stack: u64) -> Option<u64> {
        self.holding(stack).filter(|left| stack - left <= NEAR)
    }

    fn holding(&self, stack: u64) -> Option<u64> {
        // A fiber's stack may lie within another, so the nearest is not always the one.
        self.0.range(..=stack).rev().take(8).find(|(_, suspended)| stack <= suspended.top).map(|(&left, _)| left)
    }
}

pub(super) struct Tracker {
    pub stack: Stack,
    pub encoder: Encoder,
    /// Those in the encoder.
    pub events: u64,
    /// The stack pointer just before the load that the next arrival follows.
    pub leaving: Option<u64>,
    /// The stack that the next arrival leaves lives on.
    pub is_keeping: bool,
    /// The next entry may be that of a handler, on any stack.
    pub is_signalled: bool,
    /// Where a handler's first traced call was, if that was on a stack of its own.
    signal_stack: Option<u64>,
}

impl Tracker {
    pub fn new(thread: u32) -> Self {
        Self {
            stack: Stack::default(),
            encoder: Encoder::new(thread),
            events: 0,
            leaving: None,
            is_keeping: false,
            is_signalled: false,
            signal_stack: None,
        }
    }

    /// Keeps the parent's frames if the thread starts at its stack pointer, as after `fork`.
    pub fn start(&mut self, stack: u64, parent: Option<(Stack, u64)>, time: u64) {
        let inherited = parent.filter(|&(_, pointer)| pointer.abs_diff(stack) <= NEAR).map(|(frames, _)| frames);
        self.stack = inherited.unwrap_or(Stack { top: stack + NEAR, is_first: true, ..Stack::default() });
        self.reopen(time);
    }

    /// Takes over frames that were entered unseen, outermost first.
    pub fn resume(&mut self, frames: Vec<Frame>, time: u64) {
        self.stack.top = frames.first().map_or(self.stack.top, |outermost| self.stack.top.max(outermost.stack + NEAR));
        self.stack.frames = frames;
        self.reopen(time);
    }

    #[inline(always)]
    pub fn emit(&mut self, time: u64, event: Event<'_>) {
        self.events += 1;
        self.encoder.push(time, event);
    }

    #[inline(always)]
    fn push(&mut self, frame: Frame, time: u64) {
        self.stack.frames.push(frame);
        self.emit(time, Event::Enter(frame.number));
    }

    #[inline(always)]
    fn pop(&mut self, how: Leave, time: u64) {
        self.stack.frames.pop();
        self.stack.handlers.pop_if(|&mut first| first == self.stack.frames.len());
        self.emit(time, Event::Leave(how));
    }

    pub fn pop_to(&mut self, depth: usize, how: Leave, time: u64) {
        while self.stack.frames.len() > depth {
            self.pop(how, time);
        }
    }

    /// Ends the frames of some functions wherever they are on the stack. Those above them go on.
    pub fn close(&mut self, is_gone: impl Fn(Id) -> bool, time: u64) {
        let Some(lowest) = self.stack.frames.iter().position(|frame| is_gone(frame.id)) else { return };
        (lowest..self.stack.frames.len()).for_each(|_| self.emit(time, Event::Leave(Leave::Suspended)));
        self.stack.forget(is_gone);
        (lowest..self.stack.frames.len())
            .for_each(|depth| self.emit(time, Event::Reopen(self.stack.frames[depth].number)));
    }

    /// Closes the frames that were entered below `stack`.
    fn pop_below(&mut self, stack: u64, how: Leave, time: u64) {
        while self.stack.frames.last().is_some_and(|frame| frame.stack < stack) {
            self.pop(how, time);
        }
    }

    #[inline(always)]
    pub fn enter(&mut self, frame: Frame, time: u64, suspended: &mut Suspended, ways: impl Fn(Id, Id) -> Ways) {
        match self.stack.frames.last() {
            Some(caller) if caller.stack.wrapping_sub(frame.stack).wrapping_sub(1) < FAR && !self.is_signalled => {
                self.push(frame, time)
            }
            // In pieces, so that the common case need not build the frame in memory and stall on reading it back.
            _ => self.enter_elsewhere((frame.stack, frame.id), (frame.number, frame.origin), time, suspended, ways),
        }
    }

    /// An entry that is not simply below the innermost frame.
    #[inline(never)]
    fn enter_elsewhere(
        &mut self,
        (stack, id): (u64, Id),
        (number, origin): (u32, Origin),
        time: u64,
        suspended: &mut Suspended,
        ways: impl Fn(Id, Id) -> Ways,
    ) {
        let (frame, innermost) = (Frame { stack, id, number, origin }, self.stack.frames.last().copied());
        let is_far = self.stack.top.wrapping_sub(stack) > self.depth_in_bytes() + FAR;
        // A handler that is not traced itself may make several calls that are.
        let is_handler_again = is_far && self.signal_stack.is_some_and(|known| known.abs_diff(stack) < SIGNAL_STACK);
        let is_handler = std::mem::take(&mut self.is_signalled) || (is_handler_again && self.stack.handlers.is_empty());
        if is_handler && innermost.is_none_or(|caller| caller.stack != frame.stack) {
            self.signal_stack = is_far.then_some(stack).or(self.signal_stack);
            // Even a handler's stack that is lower is apart: a jump out of it may go either way.
            self.stack.handlers.push(self.stack.frames.len());
            return self.push(frame, time);
        }
        match innermost {
            Some(caller) if caller.stack == frame.stack && frame.origin.is_hook() => {}
            Some(caller)
                if caller.stack == frame.stack && caller.origin == frame.origin && ways(caller.id, frame.id).jump =>
            {
                return self.tail_call(frame, time);
            }
            Some(caller) if caller.stack == frame.stack && ways(caller.id, frame.id).call_without_frame => {
                // Two return addresses may have the same low byte, but on such processors none is odd.
                let origin = Origin(origin.0 | u32::from(origin == caller.origin));
                return self.push(Frame { origin, ..frame }, time);
            }
            _ => {
                if is_far {
                    self.switch(self.lowest(), frame.stack, suspended.holding(frame.stack), true, time, suspended);
                }
                self.pop_below(frame.stack + 1, Leave::Inferred, time);
            }
        }
        self.push(frame, time);
    }

    fn lowest(&self) -> u64 {
        let own = self.stack.handlers.first().map_or(&self.stack.frames[..], |&first| &self.stack.frames[..first]);
        own.last().map_or(self.stack.top, |frame| frame.stack)
    }

    fn depth_in_bytes(&self) -> u64 {
        self.stack.top.saturating_sub(self.lowest())
    }

    fn tail_call(&mut self, frame: Frame, time: u64) {
        let frames = &mut self.stack.frames;
        if frames.len().checked_sub(LONGEST_CHAIN).is_none_or(|depth| frames[depth].stack != frame.stack) {
            return self.push(frame, time);
        }
        let length = frames.iter().rev().take_while(|earlier| earlier.stack == frame.stack).count();
        let first = frames.len() - length;
        match &mut frames[first..] {
            // Its function stays open lower in the chain, so no total is cut short.
            [earlier @ .., last] if earlier.iter().any(|other| other.id == last.id) => {
                *last = frame;
                self.emit(time, Event::Replace(frame.number));
            }
            _ => self.push(frame, time),
        }
    }

    /// `on_return` comes before each frame that the return ends.
    #[inline(always)]
    pub fn leave(
        &mut self,
        stack: u64,
        time: u64,
        suspended: &mut Suspended,
        mut on_return: impl FnMut(&mut Self, Id),
    ) {
        if self.stack.frames.last().is_none_or(|frame| frame.stack != stack) {
            self.find_returning_frame(stack, time, suspended);
        }
        let Some(&innermost) = self.stack.frames.last().filter(|frame| frame.stack == stack) else { return };
        while let Some(&Frame { id, .. }) = self.stack.frames.last().filter(|frame| frame.ends_with(&innermost)) {
            on_return(self, id);
            self.pop(Leave::Returned, time);
        }
    }

    /// A return that matches no frame is that of untraced code, and changes nothing.
    #[inline(never)]
    fn find_returning_frame(&mut self, stack: u64, time: u64, suspended: &mut Suspended) {
        let has_frame = |candidate: &Stack| {
            candidate.frames.iter().rev().find(|frame| frame.stack >= stack).is_some_and(|frame| frame.stack == stack)
        };
        if !has_frame(&self.stack) {
            let Some(left) = suspended.holding(stack).filter(|left| has_frame(&suspended.0[left])) else { return };
            self.switch(self.lowest(), stack, Some(left), true, time, suspended);
        }
        self.pop_below(stack, Leave::Inferred, time);
    }

    /// An inlined function shares the frame of its host, whose stack pointer moves as it pushes arguments.
    pub fn enter_hook(&mut self, mut frame: Frame, time: u64, suspended: &mut Suspended) {
        let host = self
            .stack
            .frames
            .last()
            .filter(|host| host.origin == frame.origin && frame.origin != Origin::hook(frame.id));
        let Some(host) = host.filter(|_| !self.is_signalled) else {
            return self.enter(frame, time, suspended, |_, _| Ways::default());
        };
        frame.stack = host.stack;
        // A jump within the host may have left an earlier call of it open.
        let mut inlined =
            self.stack.frames.iter().enumerate().rev().take_while(|(_, other)| other.stack == frame.stack);
        if let Some((depth, _)) = inlined.find(|(_, other)| other.id == frame.id && other.origin == frame.origin) {
            self.pop_to(depth, Leave::Inferred, time);
        }
        self.push(frame, time);
    }

    /// The innermost frames that the code with this stack pointer is in: a function, and the calls inlined in it.
    fn sharing(&self, stack: u64) -> impl Iterator<Item = (usize, &Frame)> {
        let frames = self.stack.frames.iter().enumerate().rev().skip_while(move |(_, frame)| frame.stack < stack);
        let shared = frames.clone().next().map(|(_, frame)| frame.stack);
        frames.take_while(move |(_, frame)| Some(frame.stack) == shared)
    }

    /// An inlined call takes its host's place on the stack, so it ends with the host's return or tail call at the latest.
    pub fn enter_inlined(&mut self, frame: Frame, host: Id, time: u64, suspended: &mut Suspended) {
        let Some((own, &Frame { stack, origin, .. })) = self.sharing(frame.stack).find(|it| it.1.id == host) else {
            self.leave_inlined(frame.id, frame.stack, time);
            return self.enter(frame, time, suspended, |_, _| Ways::default());
        };
        self.pop_below(stack, Leave::Inferred, time);
        // A loop may lead straight from the end of one call to the start of the next.
        let earlier = self.sharing(stack).filter(|(depth, other)| *depth > own && other.number == frame.number).last();
        self.pop_to(earlier.map_or(usize::MAX, |it| it.0), Leave::Returned, time);
        self.push(Frame { stack, origin, ..frame }, time);
    }

    /// Other paths may lead to the site as well.
    pub fn leave_inlined(&mut self, id: Id, stack: u64, time: u64) {
        let open = self.sharing(stack).find(|it| it.1.id == id).map(|it| it.0);
        self.pop_to(open.unwrap_or(usize::MAX), Leave::Returned, time);
    }

    pub fn leave_hook(&mut self, id: Id, time: u64) {
        if let Some(depth) = self.stack.frames.iter().rposition(|frame| frame.id == id && frame.origin.is_hook()) {
            self.pop_to(depth + 1, Leave::Inferred, time);
            self.pop(Leave::Returned, time);
        }
    }

    /// Whether a load of the stack pointer that kept nothing stays on this stack, as most `longjmp`s do.
    pub fn is_unwinding(&self, stack: u64) -> bool {
        let from = if self.stack.handlers.is_empty() {
            self.leaving.unwrap_or(self.lowest())
        } else {
            self.lowest().saturating_sub(FAR)
        };
        (from.saturating_sub(8 * NEAR)..=self.stack.top).contains(&stack) || self.is_within_handler(stack)
    }

    fn is_within_handler(&self, stack: u64) -> bool {
        self.stack
            .handlers
            .last()
            .is_some_and(|&first| (self.leaving.unwrap_or(0)..=self.stack.frames[first].stack).contains(&stack))
    }

    /// The stack pointer has been loaded.
    pub fn arrive(&mut self, stack: u64, keeps_old_stack: bool, time: u64, suspended: &mut Suspended) {
        let from = self.leaving.unwrap_or(self.lowest());
        let resumed = suspended.near(stack);
        if resumed.is_none() && !keeps_old_stack && self.is_unwinding(stack) {
            while let Some(&first) = self.stack.handlers.last().filter(|_| !self.is_within_handler(stack)) {
                self.pop_to(first, Leave::Unwound, time);
            }
        } else if resumed.is_some() || stack.wrapping_sub(from) > 8 {
            let resumed = resumed.or_else(|| suspended.holding(stack).filter(|_| !keeps_old_stack));
            self.switch(from, stack, resumed, false, time, suspended);
        }
        // `swapcontext` resumes just above its own return address.
        self.pop_below(stack - if keeps_old_stack { stack.min(8) } else { 0 }, Leave::Unwound, time);
        self.pop_below(stack, Leave::Returned, time);
        (self.leaving, self.is_keeping, self.is_signalled) = (None, false, false);
    }

    fn switch(
        &mut self,
        from: u64,
        to: u64,
        resumed: Option<u64>,
        inferred: bool,
        time: u64,
        suspended: &mut Suspended,
    ) {
        let next = resumed.and_then(|left| suspended.0.remove(&left)).unwrap_or_else(|| {
            // A new fiber on the stack of one that never ended replaces it.
            if let Some(dead) = suspended.holding(to).filter(|left| suspended.0[left].top.abs_diff(to) <= NEAR) {
                suspended.0.remove(&dead);
            }
            Stack { top: to + NEAR / 2, ..Stack::default() }
        });
        let left = std::mem::replace(&mut self.stack, next);
        (0..left.frames.len()).for_each(|_| self.emit(time, Event::Leave(Leave::Suspended)));
        self.emit(time, Event::Switch { inferred });
        self.reopen(time);
        if !left.frames.is_empty() || left.is_first {
            suspended.0.insert(from, left);
        }
    }

    fn reopen(&mut self, time: u64) {
        (0..self.stack.frames.len()).for_each(|depth| self.emit(time, Event::Reopen(self.stack.frames[depth].number)));
    }
}
