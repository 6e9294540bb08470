//! The routines on allocator functions. They pair each entry with its return by the stack pointer.
//!
//! A release is recorded on entry and an acquisition on return, so that the clock orders the reuse of an address
//! between threads. Only the outermost call is the program's: those inside it are marked as nested.

mod arenas;
mod nesting;
mod script;
mod stack;

use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicU64, compiler_fence};

use abi::heap::{
    Action, Aside, Call, Calls, Script, Settings, Shape, Stack, State, Tail, awaited, filter_slot, record,
};
use abi::kernel::{MAP_ANONYMOUS, MREMAP_DONTUNMAP};
use abi::layout::{self, Block, Process};
use abi::ring::Unit;
use abi::system_call::{MMAP, MREMAP, MUNMAP};

use self::nesting::Relation;
use self::stack::Unwinder;
use super::arch::{Registers, SavedRegisters};
use super::kernel;
use super::thread::Thread;

const MAP_FAILED: u64 = u64::MAX;
/// No allocator has this much stack in use, so a call that is further away was left by a jump.
const DEEPEST_NESTING: u64 = 1 << 20;

struct Recorder<'a> {
    thread: Thread<'a>,
    settings: Settings,
    calls: &'a mut Calls,
    aside: &'a mut Aside,
    script: &'a mut Script,
    stack: &'a mut Stack,
}

pub extern "C" fn enter(registers: &Registers, block: &Block, process: &Process) {
    Recorder::new(Thread { block, process }).enter(registers);
}

/// For `heap_free`, which has opened the call.
pub extern "C" fn release(registers: &Registers, block: &Block, process: &Process) {
    let mut recorder = Recorder::new(Thread { block, process });
    let Call { released, shape, .. } = recorder.calls.innermost;
    recorder.released(released, shape, registers);
}

/// The site's argument is not 0 at a jump to a function that returns its first argument.
pub extern "C" fn leave(registers: &Registers, block: &Block, process: &Process) {
    let result = if registers.argument == 0 { registers.result() } else { registers.call_arguments()[0] };
    Recorder::new(Thread { block, process }).leave(registers, result);
}

impl<'a> Recorder<'a> {
    #[inline(always)]
    fn new(thread: Thread<'a>) -> Self {
        let state = (thread.block.this.load(Relaxed) as usize + layout::TOOL_AREA) as *mut State;
        // SAFETY: the area is this thread's own, and informer writes only whole words of the settings.
        unsafe {
            let settings = (&raw const (*state).settings).read_volatile();
            let (calls, aside, stack) = (&mut (*state).calls, &mut (*state).aside, &mut (*state).stack);
            Self { thread, settings, calls, aside, script: &mut (*state).script, stack }
        }
    }

    fn enter(&mut self, registers: &Registers) {
        let (mut shape, mut arguments) = (Shape(registers.argument as u32), registers.call_arguments());
        let (stack, return_address) = (registers.stack_pointer(), registers.return_address());
        match shape.action() {
            Action::Exit if shape.count() != 0 => return self.write(record::NOTED, arguments[0], arguments[1], shape),
            Action::Exit => {
                self.relate(registers, shape);
                return self.write(record::EXITING, stack, 0, shape);
            }
            Action::Jump => return self.jump_to_hook(stack),
            Action::Throw => {
                while self.calls.innermost.stack != 0 && !self.is_interrupting(registers) {
                    self.close();
                }
                return self.pass_on_held_block(0);
            }
            Action::SystemCall => {
                shape = shape.with_action(match arguments[0] {
                    MMAP => Action::Map,
                    MUNMAP => Action::Unmap,
                    MREMAP => Action::Remap,
                    _ => return,
                });
                arguments = core::array::from_fn(|index| arguments.get(index + 1).copied().unwrap_or(0));
            }
            _ => {}
        }
        let relation = self.relate(registers, shape);
        let is_passed_on = matches!(relation, Relation::Nested | Relation::InHook);
        let released_already = if is_passed_on { self.calls.innermost.released } else { 0 };
        let is_nested = match relation {
            Relation::Outermost => false,
            Relation::Nested => true,
            Relation::InHandler | Relation::InHook => !self.set_calls_aside(relation, shape),
        };
        let shape = if is_nested { shape.nested() } else { shape };
        let argument = |number: usize| arguments.get(number.wrapping_sub(1)).copied();
        let size = argument(shape.size()).unwrap_or(0).saturating_mul(argument(shape.count()).unwrap_or(1));
        let released = argument(shape.released()).unwrap_or(0);
        let mut call = Call { stack, return_address, shape, is_awaited: awaited::YES, size, released, arguments };
        if let Some(argument) = argument(shape.arena()) {
            self.note_arena(shape, argument);
        }

        if !is_nested {
            if shape.size() != 0 {
                self.calls.gap = self.calls.gap.wrapping_sub(size.saturating_add(1));
            } else if matches!(shape.action(), Action::Blocks | Action::Unmap) {
                // Only `close` brings back what is set aside.
                call.is_awaited = (self.aside.count != 0).into();
            }
            self.calls.innermost = call;
        } else if stack != self.calls.innermost.stack && self.calls.outer_count != self.calls.outer.len() {
            // After a tail jump both have one result, so that is no call of its own.
            self.calls.outer[self.calls.outer_count] = core::mem::replace(&mut self.calls.innermost, call);
            self.calls.outer_count += 1;
        }

        // A scan may stop the thread anywhere. It looks into a block that `realloc` has released only while the call is open.
        compiler_fence(SeqCst);
        match shape.action() {
            // The kernel refuses an address that is not that of a page.
            Action::Unmap | Action::Remap if !self.thread.starts_page(arguments[0]) => {}
            Action::Unmap | Action::Remap => self.write(record::UNMAPPED, arguments[0], arguments[1], shape),
            _ if released == 0 || released == released_already => {}
            _ => {
                self.pass_on_held_block(0);
                if self.settings.sample == 0 || self.filter(released).load(Relaxed) != 0 {
                    self.released(released, shape, registers);
                }
            }
        }
        if shape.size() == 0 && matches!(shape.action(), Action::Blocks | Action::Unmap) {
            self.log(&call, 0);
        }
    }

    /// At the entry of the function.
    #[inline(always)]
    fn released(&mut self, block: u64, shape: Shape, registers: &Registers) {
        match self.settings.release_stacks != 0 && !shape.is_nested() {
            true => self.released_with_stack(block, shape, registers),
            false => self.write(record::RELEASED, block, registers.return_address(), shape),
        }
    }

    #[inline(never)]
    fn released_with_stack(&mut self, block: u64, shape: Shape, registers: &Registers) {
        self.write_with_stack(record::RELEASED, block, registers.return_address(), shape, registers);
    }

    /// The outermost call has used up the gap.
    fn is_sample(&self) -> bool {
        self.settings.sample == 0 || (self.calls.gap as i64) < 0
    }

    #[inline(always)]
    fn leave(&mut self, registers: &Registers, result: u64) {
        while (1..registers.stack_pointer()).contains(&self.calls.innermost.stack) && !self.is_interrupting(registers) {
            self.abandon();
        }
        if self.calls.innermost.stack != registers.stack_pointer() {
            return;
        }
        match self.calls.innermost.shape {
            shape if shape.action() != Action::Blocks => self.leave_rare(registers, result),
            shape if shape.size() != 0 => self.returned(registers, result),
            _ => {}
        }
        compiler_fence(SeqCst);
        self.close();
    }

    #[inline(never)]
    fn leave_rare(&mut self, registers: &Registers, result: u64) {
        let Call { shape, size, released, arguments, .. } = self.calls.innermost;
        let block = match shape.action() {
            Action::Map | Action::Remap => return self.mapped(registers, result),
            Action::Tells | Action::Control | Action::ControlLookUp | Action::ControlByMib => return self.tell(result),
            Action::Surrenders => result,
            Action::Stores if result as u32 != 0 => 0,
            // SAFETY: the function has just stored there.
            Action::Stores => unsafe { (arguments[0] as *const u64).read_unaligned() },
            Action::Resizes if result < size => 0,
            Action::Resizes => {
                self.calls.innermost.size = result.min(size.saturating_add(arguments[2]));
                released
            }
            Action::Text if result == 0 => 0,
            Action::Text => {
                // SAFETY: the function has just made this string.
                let size = 1 + unsafe { bytes_of_string(result) }.count() as u64;
                self.calls.innermost.size = size;
                if !shape.is_nested() {
                    self.calls.gap = self.calls.gap.wrapping_sub(size + 1);
                }
                result
            }
            _ => return,
        };
        self.returned(registers, block);
        if shape.action() == Action::Resizes && !shape.is_nested() && self.settings.sample == 0 {
            self.write(record::GRANTED, released, result, shape);
        }
    }

    /// The innermost call gives this block, or 0.
    #[inline(always)]
    fn returned(&mut self, registers: &Registers, block: u64) {
        let Call { shape, size, released, is_awaited, .. } = self.calls.innermost;
        if is_awaited == awaited::SERVED && block == self.calls.served {
            return;
        }
        self.log(&self.calls.innermost, block);
        self.pass_on_held_block(block);
        if block != 0 {
            self.acquired(registers, block, size, shape);
        } else if released != 0 && size != 0 && shape.action() != Action::Surrenders && !shape.is_nested() {
            self.write(record::RESTORED, released, 0, shape);
        }
    }

    #[inline(always)]
    fn acquired(&mut self, registers: &Registers, block: u64, size: u64, shape: Shape) {
        if shape.is_nested() {
            if self.settings.sample == 0 {
                (self.calls.held_block, self.calls.held_size, self.calls.held_shape) = (block, size, shape);
            }
            return;
        }
        if self.aside.count != 0 {
            self.serve_hook(block);
        }
        if self.is_sample() {
            if self.settings.sample != 0 {
                self.filter(block).fetch_add(1, Relaxed);
            }
            if self.calls.arena != 0 {
                self.write(record::IN_ARENA, block, self.calls.arena, shape);
            }
            self.write_with_stack(record::ACQUIRED, block, size, shape, registers);
        }
    }

    #[inline(never)]
    fn mapped(&mut self, registers: &Registers, result: u64) {
        let Call { shape, arguments: [address, length, new_length, flags, ..], .. } = self.calls.innermost;
        self.log(&self.calls.innermost, result);
        match (shape.action(), result) {
            (Action::Remap, _) if !self.thread.starts_page(address) => {}
            (Action::Remap, MAP_FAILED) => self.write(record::REMAPPED, address, length, shape),
            (Action::Remap, _) => {
                if flags & MREMAP_DONTUNMAP != 0 {
                    self.write(record::REMAPPED, address, length, shape);
                }
                self.write(record::REMAPPED, result, new_length, shape);
            }
            (_, MAP_FAILED) => {}
            // A file may have taken the place of anonymous memory.
            _ if flags & MAP_ANONYMOUS == 0 => self.write(record::UNMAPPED, result, length, shape),
            _ if shape.is_nested() => self.write(record::MAPPED, result, length, shape),
            _ => self.write_with_stack(record::MAPPED, result, length, shape, registers),
        }
    }

    /// Records what a nested call has acquired, unless that is `returned`.
    #[inline(always)]
    fn pass_on_held_block(&mut self, returned: u64) {
        let held = core::mem::take(&mut self.calls.held_block);
        if held != 0 && held != returned {
            self.write(record::ACQUIRED, held, self.calls.held_size, self.calls.held_shape);
        }
    }

    fn filter(&self, address: u64) -> &AtomicU64 {
        // SAFETY: the region starts with the filter.
        unsafe { &*(self.thread.block.region.load(Relaxed) as *const AtomicU64).add(filter_slot(address)) }
    }

    #[inline(always)]
    fn log(&self, call: &Call, result: u64) {
        if self.settings.logs != 0 && !call.shape.is_nested() {
            let tail = Tail::new(call.shape, 0, call.arguments.len());
            self.put(record::CALLED, result, call.return_address, tail, |index| call.arguments[index]);
        }
    }

    #[inline(always)]
    fn write_with_stack(&mut self, kind: u32, address: u64, size: u64, shape: Shape, registers: &Registers) {
        if self.settings.interpreter != 0 {
            self.write_script_frames();
        }
        let mut kept = Unwinder::new(self.thread, &self.settings, self.stack, registers).unwind();
        loop {
            let left = self.stack.depth - kept;
            let words = left.min(Tail::MOST_WORDS);
            let frames = &self.stack.frames[kept..][..words];
            let kind = if words == left { kind } else { record::FRAMES };
            if !self.put(kind, address, size, Tail::new(shape, kept, words), |index| frames[index].pointers.instruction)
            {
                // The next stack cannot lean on one that informer has not seen.
                self.stack.depth = 0;
                return;
            }
            if words == left {
                return;
            }
            kept += words;
        }
    }

    #[inline(always)]
    fn write(&self, kind: u32, address: u64, word: u64, shape: Shape) {
        self.put(kind, address, word, Tail::new(shape, 0, 0), |_| 0);
    }

    #[inline(always)]
    fn put(&self, kind: u32, address: u64, word: u64, tail: Tail, more: impl Fn(usize) -> u64) -> bool {
        let ticks = if self.settings.is_threaded != 0 { kernel::ordered_ticks() } else { kernel::ticks() };
        self.put_unit(Unit::new(kind, address, ticks), word, tail, more)
    }

    /// For a record that `record::has_no_time`.
    #[inline(always)]
    fn put_in_turn(&self, kind: u32, address: u64, word: u64, tail: Tail, more: impl Fn(usize) -> u64) -> bool {
        self.put_unit(Unit::new(kind, address, 0), word, tail, more)
    }

    #[inline(always)]
    fn put_unit(&self, unit: Unit, word: u64, tail: Tail, more: impl Fn(usize) -> u64) -> bool {
        let (draft, body) = self.thread.reserve(unit, 8 * (2 + tail.words()));
        let body = body.cast::<u64>();
        // SAFETY: the draft has room for these words.
        unsafe {
            body.write(word);
            body.add(1).write(tail.0);
            (0..tail.words()).for_each(|index| body.add(2 + index).write_volatile(more(index)));
        }
        draft.commit()
    }
}

/// # Safety
/// There is a string at `address`, which ends with a zero byte.
unsafe fn bytes_of_string(address: u64) -> impl Iterator<Item = u8> {
    // SAFETY: the caller vouches for it. A volatile read keeps the compiler from calling `strlen`.
    (address..).map(|at| unsafe { (at as *const u8).read_volatile() }).take_while(|&byte| byte != 0)
}
