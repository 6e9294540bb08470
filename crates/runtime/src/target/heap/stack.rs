//! Walks the thread's stack by informer's tables, and reads only memory that is known to be readable.
//!
//! The outer frames are mostly those of the last walk. Checking them takes loads that do not depend on each other,
//! and so a fraction of the time that finding them does.

use core::sync::atomic::Ordering::Relaxed;

use abi::heap::{Settings, Stack};
use abi::layout;
use abi::unwind::{Base, CUT_SHORT, Frame, MOST_FRAMES, Module, Rule};

use super::super::arch::{self, signal_frame};
use super::super::thread::Thread;
use super::DEEPEST_NESTING;

const PAGE: u64 = layout::PAGE as u64;
/// The kernel keeps other mappings further than this from the top of the first thread's stack.
const LARGEST_STEP_DOWN: u64 = 64 << 20;
/// Under a seccomp filter nothing can be tested, so this much below its top counts as the thread's stack.
const USUAL_STACK: u64 = 8 << 20;

pub struct Unwinder<'a> {
    thread: Thread<'a>,
    stack: &'a mut Stack,
    /// The site's stack pointer, and how many addresses from there on hold a readable word.
    start: u64,
    readable: u64,
    /// The last page outside those that was found readable.
    tested_page: u64,
}

impl<'a> Unwinder<'a> {
    #[inline(always)]
    pub fn new(thread: Thread<'a>, settings: &Settings, stack: &'a mut Stack, start: u64) -> Self {
        if stack.modules != settings.modules {
            (stack.modules, stack.depth) = (settings.modules, 0);
            stack.cache.iter_mut().for_each(|entry| entry.0 = 0);
        }
        let top = settings.stack_top;
        if stack.readable_from == 0 || start < stack.readable_from {
            extend_down(thread, stack, top, start);
        }
        let end = if (stack.readable_from..top).contains(&start) { top } else { (start + 8).next_multiple_of(PAGE) };
        Self { thread, stack, start, readable: (end - start).saturating_sub(7), tested_page: u64::MAX }
    }

    #[inline(always)]
    pub fn read(&mut self, address: u64) -> Option<u64> {
        let is_readable = address.wrapping_sub(self.start) < self.readable || self.test(address);
        // SAFETY: the word is between the stack pointer and the top of its stack, or the kernel has just read its page.
        is_readable.then(|| unsafe { (address as *const u64).read_unaligned() })
    }

    #[inline(always)]
    fn test(&mut self, address: u64) -> bool {
        let is_readable =
            address.is_multiple_of(8) && (address / PAGE == self.tested_page || can_read(self.thread, address));
        if is_readable {
            self.tested_page = address / PAGE;
        }
        is_readable
    }

    /// Replaces the last stack with that of a function that is about to return. Gives how many frames both share.
    #[inline(always)]
    pub fn unwind(mut self, return_address: u64, frame_pointer: u64) -> usize {
        let rule = Rule::plain(Base::Unknown);
        let mut frame = Frame { return_address, stack_pointer: self.start + 8, frame_pointer, rule };
        let capacity = self.stack.capacity;
        let (mut candidates, mut gathered) = (self.stack.depth.min(capacity), capacity);
        let kept = loop {
            while candidates > 0 && self.old(candidates - 1).stack_pointer < frame.stack_pointer {
                candidates -= 1;
            }
            if candidates > 0
                && let old = self.old(candidates - 1)
                && (old.stack_pointer, old.return_address) == (frame.stack_pointer, frame.return_address)
            {
                match self.first_change(candidates - 1, frame.frame_pointer) {
                    None => break candidates,
                    Some(changed) => candidates = changed,
                }
            }
            frame.rule = self.rule_at(frame.return_address);
            let caller = self.caller_of(&frame).filter(|_| gathered > 2);
            let is_whole = caller.map_or(frame.rule.is(Base::Outermost), |caller| caller.return_address == 0);
            if caller.is_none() && !is_whole && !frame.rule.is(Base::Unknown) {
                frame.rule = Rule::plain(Base::Failed);
            }
            gathered -= 1;
            self.stack.frames[gathered % MOST_FRAMES] = frame;
            if gathered < candidates {
                candidates = 0;
            }
            match caller {
                _ if is_whole => break 0,
                Some(caller) => frame = caller,
                None => {
                    gathered -= 1;
                    self.stack.frames[gathered % MOST_FRAMES] =
                        Frame { return_address: CUT_SHORT, stack_pointer: u64::MAX, ..frame };
                    break 0;
                }
            }
        };
        self.stack.depth = kept + capacity - gathered;
        for (to, from) in (kept..).zip(gathered..capacity) {
            self.stack.frames[to % MOST_FRAMES] = *self.old(from);
        }
        kept
    }

    /// Whether the function that is being entered, or about to return, runs in a signal handler which has interrupted
    /// the call that was entered with the stack pointer `call`. `None` if the stack cannot be followed that far.
    #[cold]
    pub fn finds_handler_within(mut self, call: u64, return_address: u64, frame_pointer: u64) -> Option<bool> {
        let rule = Rule::plain(Base::Unknown);
        let mut frame = Frame { return_address, stack_pointer: self.start + 8, frame_pointer, rule };
        for _ in 0..MOST_FRAMES {
            frame.rule = self.rule_at(frame.return_address);
            if frame.stack_pointer == call + 8 || frame.rule.is(Base::Outermost) {
                return Some(false);
            }
            let caller = self.caller_of(&frame)?;
            if frame.rule.is(Base::Signal) && call.wrapping_sub(caller.stack_pointer) < DEEPEST_NESTING {
                return Some(true);
            }
            frame = caller;
        }
        None
    }

    #[inline(always)]
    fn old(&self, index: usize) -> &Frame {
        &self.stack.frames[index % MOST_FRAMES]
    }

    /// The innermost frame of the last stack, from `innermost` outwards, whose caller may be another one now.
    #[inline(always)]
    fn first_change(&mut self, innermost: usize, mut frame_pointer: u64) -> Option<usize> {
        for index in (1..innermost + 1).rev() {
            let (frame, caller) = (*self.old(index), *self.old(index - 1));
            if !frame.rule.is(Base::StackPointer) {
                if frame.rule.is(Base::Unknown) {
                    return None;
                }
                if !frame.rule.is(Base::FramePointer) || frame.frame_pointer != frame_pointer {
                    return Some(index);
                }
            }
            if self.read(caller.stack_pointer.wrapping_sub(8)) != Some(caller.return_address) {
                return Some(index);
            }
            let saved = frame.rule.saved_frame_pointer();
            let Some(value) = self.read(caller.stack_pointer.wrapping_sub(saved.max(8))) else { return Some(index) };
            frame_pointer = core::hint::select_unpredictable(saved == 0, frame_pointer, value);
        }
        None
    }

    #[inline(always)]
    fn caller_of(&mut self, frame: &Frame) -> Option<Frame> {
        let Frame { stack_pointer, frame_pointer, rule, .. } = *frame;
        let (above, saved) = if rule.is_simple() {
            let base = if rule.is(Base::StackPointer) { stack_pointer } else { frame_pointer };
            let above = base.wrapping_add(rule.offset());
            (above, above.wrapping_sub(rule.saved_frame_pointer().max(8)))
        } else if rule.is(Base::Stored) {
            (self.read(frame_pointer.wrapping_sub(rule.offset()))?, frame_pointer)
        } else if rule.is(Base::Signal) {
            let mut register = |offset| self.read(stack_pointer.wrapping_add(offset));
            return Some(Frame {
                // Like a return address, it must point past the start of its instruction.
                return_address: register(signal_frame::INSTRUCTION_POINTER)?.wrapping_add(1),
                stack_pointer: register(signal_frame::STACK_POINTER)?,
                frame_pointer: register(signal_frame::FRAME_POINTER)?,
                rule,
            });
        } else {
            return None;
        };
        if above <= stack_pointer {
            return None;
        }
        let is_unchanged = rule.is_simple() && rule.saved_frame_pointer() == 0;
        Some(Frame {
            return_address: self.read(above - 8)?,
            stack_pointer: above,
            frame_pointer: core::hint::select_unpredictable(is_unchanged, frame_pointer, self.read(saved)?),
            rule,
        })
    }

    #[inline(always)]
    fn rule_at(&mut self, return_address: u64) -> Rule {
        let slot = (return_address ^ return_address >> 11) as usize % self.stack.cache.len();
        if self.stack.cache[slot].0 != return_address {
            let rule = look_up(self.thread, self.stack.modules, return_address.wrapping_sub(1));
            self.stack.cache[slot] = (return_address, rule.unwrap_or(Rule::plain(Base::Unknown)));
        }
        self.stack.cache[slot].1
    }
}

#[cold]
fn can_read(thread: Thread<'_>, address: u64) -> bool {
    thread.process.sandboxed.load(Relaxed) == 0 && arch::can_read(address)
}

/// Finds out whether the thread's own stack reaches down to `address`. A fiber's lies beyond a guard or a gap.
#[cold]
fn extend_down(thread: Thread<'_>, stack: &mut Stack, top: u64, address: u64) {
    if stack.readable_from == 0 {
        stack.readable_from = top;
    }
    if address < stack.floor || stack.readable_from.wrapping_sub(address) > LARGEST_STEP_DOWN {
        return;
    }
    if thread.process.sandboxed.load(Relaxed) != 0 {
        if top - address <= USUAL_STACK {
            stack.readable_from = address / PAGE * PAGE;
        }
        return;
    }
    while stack.readable_from > address {
        if !can_read(thread, stack.readable_from - PAGE) {
            stack.floor = stack.readable_from;
            return;
        }
        stack.readable_from -= PAGE;
    }
}

#[cold]
fn look_up(thread: Thread<'_>, mut place: u64, address: u64) -> Option<Rule> {
    let region = thread.block.region.load(Relaxed) as *const u64;
    while place != 0 {
        // SAFETY: informer writes a module and its table before any list leads to them, and never changes them.
        let (module, table) = unsafe {
            let module = &*region.add(place as usize).cast::<Module>();
            (module, core::slice::from_raw_parts(region.add(module.table as usize), module.rows as usize))
        };
        if (module.start..module.end).contains(&address) {
            let after = table.partition_point(|row| row >> 32 <= address.wrapping_sub(module.bias));
            return table.get(after.wrapping_sub(1)).map(|&row| Rule(row as u32));
        }
        place = module.next;
    }
    None
}
