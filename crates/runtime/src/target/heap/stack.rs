//! Walks the thread's stack by informer's tables, and reads only memory that is known to be readable.
//!
//! The outer frames are mostly those of the last walk. Checking them takes loads that do not depend on each other,
//! and so a fraction of the time that finding them does.

use core::sync::atomic::Ordering::Relaxed;

use abi::arch::{Abi, Native};
use abi::heap::{CUT_SHORT, Frame, ListedModule, MOST_FRAMES, Settings, Stack};
use abi::layout;
use abi::unwind::{self, Base, End, Pointers, Rule, Table};

use super::super::arch::{Registers, SavedRegisters};
use super::super::kernel;
use super::super::tables;
use super::super::thread::Thread;
use super::DEEPEST_NESTING;

const PAGE: u64 = layout::SMALLEST_PAGE as u64;
/// The kernel keeps other mappings further than this from the top of the first thread's stack.
const LARGEST_STEP_DOWN: u64 = 64 << 20;
/// Under a seccomp filter nothing can be tested, so this much below its top counts as the thread's stack.
const USUAL_STACK: u64 = 8 << 20;
/// An allocator without call-frame information is taken to use no more of the stack than this.
const LARGEST_SEARCH: u64 = 4 << 10;
/// For a frame whose rule has led nowhere. The next walk tries it again, as it does every program.
const FAILED: Rule = Rule(Base::Program as u64);

/// What a thread may read.
#[derive(Clone, Copy)]
struct Memory<'a> {
    thread: Thread<'a>,
    /// The site's stack pointer, and how many addresses from there on hold a readable word.
    start: u64,
    readable: u64,
    /// The last page outside those that was found readable.
    tested_page: u64,
}

impl Memory<'_> {
    #[inline(always)]
    fn read(&mut self, address: u64) -> Option<u64> {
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
}

/// For a site at which a function is entered, or about to return.
pub struct Unwinder<'a> {
    site: &'a Registers,
    stack: &'a mut Stack,
    memory: Memory<'a>,
    descents: u8,
}

impl<'a> Unwinder<'a> {
    #[inline(always)]
    pub fn new(thread: Thread<'a>, settings: &Settings, stack: &'a mut Stack, site: &'a Registers) -> Self {
        if stack.modules != settings.modules {
            (stack.modules, stack.depth) = (settings.modules, 0);
            stack.cache.iter_mut().for_each(|entry| entry.0 = 0);
        }
        let (top, start) = (settings.stack_top, site.stack_pointer());
        if stack.readable_from == 0 || start < stack.readable_from {
            extend_down(thread, stack, top, start);
        }
        let end = if (stack.readable_from..top).contains(&start) { top } else { (start + 8).next_multiple_of(PAGE) };
        let memory = Memory { thread, start, readable: (end - start).saturating_sub(7), tested_page: u64::MAX };
        Self { site, stack, memory, descents: 0 }
    }

    #[inline(always)]
    fn read(&mut self, address: u64) -> Option<u64> {
        self.memory.read(address)
    }

    /// Whether the call that was entered further up, with the stack pointer `call`, may still be open.
    #[inline(always)]
    pub fn may_be_within(mut self, call: u64, return_address: u64) -> bool {
        if !Native::HAS_LINK_REGISTER {
            return self.read(call).is_none_or(|found| found == return_address);
        }
        // Only the rule of that function says where it has saved its return address.
        let mut frame = self.site.caller();
        while frame.stack < call {
            let rule = self.rule_at(frame.instruction);
            let Some(caller) = self.caller_of(frame, rule) else {
                let mut slots = (1..=(call - frame.stack) / 8).map(|place| call - 8 * place);
                let is_saved = |slot| self.read(slot).map(Native::code_address) == Some(return_address);
                return !rule.is(Base::Outermost) && call - frame.stack <= LARGEST_SEARCH && slots.any(is_saved);
            };
            frame = caller;
        }
        (frame.stack, frame.instruction) == (call, return_address)
    }

    /// Replaces the last stack with that of the function's caller. Gives how many frames both share.
    #[inline(always)]
    pub fn unwind(mut self) -> usize {
        let (mut frame, capacity) = (self.site.caller(), self.stack.capacity);
        let (mut candidates, mut gathered) = (self.stack.depth.min(capacity), capacity);
        let kept = loop {
            while candidates > 0 && self.old(candidates - 1).pointers.stack < frame.stack {
                candidates -= 1;
            }
            if candidates > 0
                && let old = self.old(candidates - 1).pointers
                && (old.stack, old.instruction) == (frame.stack, frame.instruction)
            {
                match self.first_change(candidates - 1, frame.frame) {
                    None => break candidates,
                    Some(changed) => candidates = changed,
                }
            }
            let rule = self.rule_at(frame.instruction);
            gathered -= 1;
            self.stack.frames[gathered % MOST_FRAMES] = Frame::new(frame, rule);
            if gathered < candidates {
                candidates = 0;
            }
            match self.caller_of(frame, rule).filter(|_| gathered > 1) {
                Some(caller) if caller.instruction == 0 => break 0,
                Some(caller) => frame = caller,
                None if rule.is(Base::Outermost) => break 0,
                None => {
                    if !rule.is(Base::Unknown) {
                        self.stack.frames[gathered % MOST_FRAMES].rule = FAILED;
                    }
                    gathered -= 1;
                    let pointers = Pointers { instruction: CUT_SHORT, stack: u64::MAX, frame: 0 };
                    self.stack.frames[gathered % MOST_FRAMES] = Frame::new(pointers, rule);
                    break 0;
                }
            }
        };
        self.stack.depth = kept + capacity - gathered;
        for (to, from) in (kept..).zip(gathered..capacity) {
            self.stack.frames[to % MOST_FRAMES] = self.linked(*self.old(from), to);
        }
        kept
    }

    /// Notes what `first_plain_change` must check of a frame that is to have this place.
    #[inline(always)]
    fn linked(&self, Frame { pointers, rule, .. }: Frame, place: usize) -> Frame {
        let Some(caller) = place.checked_sub(1).map(|place| self.old(place)) else {
            return Frame { is_plain: true, ..Frame::new(pointers, rule) };
        };
        let (slot, size) = (rule.frame_pointer_slot(), caller.pointers.stack.wrapping_sub(pointers.stack));
        Frame {
            pointers,
            rule,
            is_plain: caller.is_plain & rule.is_simple() & (slot.max(rule.return_slot()) <= size) & (size as i64 > 0),
            needs_frame_pointer: rule.is(Base::FramePointer) | (caller.needs_frame_pointer & (slot == 0)),
            saver: core::hint::select_unpredictable(
                caller.needs_frame_pointer & (slot != 0),
                place as u32,
                caller.saver,
            ),
        }
    }

    /// Whether the function runs in a signal handler which has interrupted the call that was entered with the stack
    /// pointer `call`. `None` if the stack cannot be followed that far.
    #[cold]
    pub fn finds_handler_within(mut self, call: u64) -> Option<bool> {
        let mut frame = self.site.caller();
        for _ in 0..MOST_FRAMES {
            let rule = self.rule_at(frame.instruction);
            if frame.stack == call + Native::RETURN_ADDRESS_SLOT || rule.is(Base::Outermost) {
                return Some(false);
            }
            frame = self.caller_of(frame, rule)?;
            if rule.is(Base::Signal) && call.wrapping_sub(frame.stack) < DEEPEST_NESTING {
                return Some(true);
            }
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
        let in_reach = |frame: &Frame| frame.pointers.stack.wrapping_sub(self.memory.start) <= self.memory.readable;
        if self.old(innermost).is_plain && in_reach(self.old(innermost)) && in_reach(self.old(0)) {
            // SAFETY: both ends of the frames are in the readable part of the stack.
            return unsafe { first_plain_change(&self.stack.frames[..innermost % MOST_FRAMES + 1], frame_pointer) };
        }
        for index in (1..innermost + 1).rev() {
            let (Frame { pointers, rule, .. }, caller) = (*self.old(index), self.old(index - 1).pointers);
            if !rule.is(Base::StackPointer) {
                if rule.is(Base::Unknown) {
                    return None;
                }
                if !rule.is(Base::FramePointer) || pointers.frame != frame_pointer {
                    return Some(index);
                }
            }
            let returns_to = self.read(caller.stack.wrapping_sub(rule.return_slot())).map(Native::code_address);
            if returns_to != Some(caller.instruction) {
                return Some(index);
            }
            let saved = rule.frame_pointer_slot();
            let Some(value) = self.read(caller.stack.wrapping_sub(saved.max(8))) else { return Some(index) };
            frame_pointer = core::hint::select_unpredictable(saved == 0, frame_pointer, value);
        }
        None
    }

    #[inline(always)]
    fn caller_of(&mut self, frame: Pointers, rule: Rule) -> Option<Pointers> {
        let caller = if rule.is_simple() {
            rule.step_pointers(
                frame,
                #[inline(always)]
                |address| self.memory.read(address),
            )?
        } else {
            // It gets copies, so that the originals can stay in registers.
            let (memory, frame) = (Memory { ..self.memory }, Pointers { ..frame });
            unusual_step(memory, self.stack.modules, self.site, frame, rule)?
        };
        caller.goes_on_from(frame, &mut self.descents).then_some(caller)
    }

    #[inline(always)]
    fn rule_at(&mut self, return_address: u64) -> Rule {
        let slot = (return_address ^ return_address >> 11) as usize % self.stack.cache.len();
        if self.stack.cache[slot].0 != return_address {
            let (_, rule) = look_up(self.memory.thread, self.stack.modules, return_address.wrapping_sub(1));
            self.stack.cache[slot] = (return_address, rule);
        }
        self.stack.cache[slot].1
    }
}

/// As `Unwinder::first_change`, with one load for most frames. It may name a frame further out.
///
/// # Safety
/// The last frame is plain, and the stack is readable from there to the first.
#[inline(always)]
unsafe fn first_plain_change(frames: &[Frame], frame_pointer: u64) -> Option<usize> {
    // SAFETY: a plain frame's slots lie between its stack pointer and its caller's.
    let below = |frame: &Frame, bytes: u64| unsafe { ((frame.pointers.stack - bytes) as *const u64).read_unaligned() };
    let (innermost, callers) = frames.split_last()?;
    if innermost.needs_frame_pointer && innermost.pointers.frame != frame_pointer {
        return Some(callers.len());
    }
    let has_changed = |[caller, callee]: &[Frame; 2]| {
        Native::code_address(below(caller, callee.rule.return_slot())) != caller.pointers.instruction
    };
    if let Some(caller) = frames.array_windows().rposition(has_changed) {
        return Some(caller + 1);
    }
    let mut place = innermost.saver as usize;
    while let Some([caller, saver]) = frames.get(place.wrapping_sub(1)..place + 1) {
        if below(caller, saver.rule.frame_pointer_slot()) != caller.pointers.frame {
            return Some(place);
        }
        place = caller.saver as usize;
    }
    None
}

/// If a rule needs more than the frame's pointers, the walk is made again from the site, with every register.
#[cold]
#[inline(never)]
fn unusual_step(
    mut memory: Memory<'_>,
    modules: u64,
    site: &Registers,
    frame: Pointers,
    rule: Rule,
) -> Option<Pointers> {
    if !rule.needs_registers() {
        let caller = rule.step_pointers(frame, |address| memory.read(address))?;
        return Some(Pointers { instruction: caller.instruction.wrapping_add(rule.is(Base::Signal).into()), ..caller });
    }
    let mut step = |mut registers: unwind::Registers| {
        let (table, rule) = look_up(memory.thread, modules, registers.lookup_address());
        table.step(rule, &mut registers, |address| memory.read(address)).map(|()| registers)
    };
    let as_frame =
        |it: &unwind::Registers| Pointers { instruction: it.lookup_address().wrapping_add(1), ..it.pointers() };
    let mut caller = step(frame.into());
    if let Err(End::LostRegister) = caller {
        let mut registers = site.callers_registers();
        while (as_frame(&registers).instruction, registers.pointers().stack) != (frame.instruction, frame.stack) {
            registers = step(registers).ok()?;
        }
        caller = step(registers);
    }
    match caller {
        Err(End::NullReturnAddress) => Some(Pointers { instruction: 0, ..frame }),
        _ => caller.ok().map(|caller| as_frame(&caller)),
    }
}

#[cold]
fn can_read(thread: Thread<'_>, address: u64) -> bool {
    thread.process.sandboxed.load(Relaxed) == 0 && kernel::can_read(address)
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
fn look_up(thread: Thread<'_>, mut place: u64, address: u64) -> (Table<'_>, Rule) {
    let region = thread.block.region.load(Relaxed) as *const u64;
    let mut modules = core::iter::from_fn(|| {
        // SAFETY: informer writes a module before any list leads to it, and never changes it.
        let listed = (place != 0).then(|| unsafe { &*region.add(place as usize).cast::<ListedModule>() })?;
        place = listed.next;
        Some(listed.module)
    });
    let module = modules.find(|module| module.holds(address));
    tables::rule_at(thread.block, module.map(|it| tables::with_table_for(thread, it, address)).into_iter(), address)
}
