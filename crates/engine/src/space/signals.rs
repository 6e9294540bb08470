//! Keeps signals from showing a thread inside a stub.
//!
//! A handler must find the thread in the program's own code, where it can unwind, and never in the middle of an
//! event. So the signal goes back into the kernel's queue, blocked, and the thread is stepped out. Each step ends in
//! the runtime's `release_signals`, where the thread unblocks the signal by itself and so stops again. If informer
//! dies on the way, the signal is simply delivered there.

use std::collections::VecDeque;
use std::io;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use abi::arch::Abi;
use abi::entry_points::Landmark;
use model::TargetAddress;
use patch::arch::{Cpu, Emulate, Isa, Native, Step};
use rustc_hash::FxHashMap;
use supervise::arch::{Machine, RegisterSet, Registers};
use supervise::{Memory, Pid, Signal, Tracee};

use super::{CodeArea, Space};
use crate::image::Image;
use crate::shared::Block;

const LONGEST_STEP: Duration = Duration::from_millis(100);
/// Past this many steps the thread is in a loop that has moved whole, and takes its signal in the stub, if it can
/// where no site is half done.
const MOST_STEPS: u32 = 200;
const READ_CLOCK: &[u8] = supervise::arch::Native::READ_CLOCK;
/// The most code that one step runs.
const STEP_BYTES: usize = 96;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Place {
    Program,
    /// A stub or a hop, where a handler would do no harm but could not unwind.
    Stub,
    /// The runtime's assembly.
    Stepped,
    /// The runtime's compiled code or the tool's library, after which the thread looks whether it is held.
    Polled,
}

pub(crate) enum Fate {
    Deliver,
    /// The handler will return to an address that may be overwritten.
    DeliverAndWatch,
    /// The thread could not be stepped out, and the handler may record over what it has half recorded.
    DeliverInSite,
    Held,
    Suppress,
    /// As `Suppress`. The process has forbidden itself the clock, so it can be observed no more.
    ClockForbidden,
}

/// A fault that was shown at its original address.
struct Shown {
    instruction: TargetAddress,
    stack: TargetAddress,
    copy: TargetAddress,
}

#[derive(Default)]
pub(crate) struct ThreadSignals {
    steps: u32,
    last_step: Option<Instant>,
    /// How often it has been stopped in this hold, to see whether it waits for its release.
    looks: u32,
    shown: Vec<Shown>,
}

/// A stopped thread and what informer knows of it.
pub(crate) struct Stopped<'a> {
    pub thread: Tracee,
    pub registers: Registers,
    pub state: &'a mut ThreadSignals,
    pub block: &'a Block,
    pub space: &'a mut Space,
    pub memory: &'a Memory,
    pub image: &'a Image,
    pub is_gate_open: bool,
}

impl ThreadSignals {
    /// How long it gets to run before the next look. One that is stopped again at once may never get anywhere.
    pub fn pause_before_look(&mut self) -> Duration {
        self.looks = self.looks.saturating_add(1);
        Duration::from_micros(self.looks.checked_sub(2).map_or(0, |more| 20 << more.min(8)))
    }

    /// Whether a signal waits for the thread to be led out of informer's code. A sibling may have taken it since the last step.
    pub fn is_stepping(&self) -> bool {
        self.steps > 0 && self.last_step.is_some_and(|time| time.elapsed() < LONGEST_STEP)
    }
}

impl Cpu for Stopped<'_> {
    fn register(&mut self, number: usize) -> &mut u64 {
        self.registers.general().nth(number).expect("an instruction names only registers that there are")
    }

    fn flags(&self) -> u64 {
        self.registers.flags()
    }

    fn read(&self, address: TargetAddress) -> Option<u64> {
        self.memory.read_word(address).ok()
    }

    fn write(&self, address: TargetAddress, value: u64) -> Option<()> {
        self.memory.write_words(address, &[value]).ok()
    }
}

impl Stopped<'_> {
    pub fn is_in_program(&self) -> bool {
        self.place() == Place::Program
    }

    /// If not, what a site has noted in the block may be of an earlier call.
    pub fn has_working_sites(&self) -> bool {
        let address = self.address();
        let is_patched =
            self.space.modules.iter().any(|module| module.is_patched && module.extent().contains(&address));
        self.is_attended() && is_patched
    }

    fn is_attended(&self) -> bool {
        self.is_gate_open && !self.space.is_closed
    }

    fn address(&self) -> TargetAddress {
        self.registers.instruction().0
    }

    /// A thread needs its block to end a hold.
    fn can_be_held(&self) -> bool {
        let header = self.block.header();
        let is_listed = || self.registers.thread_pointer().0 == header.link.thread_pointer.load(SeqCst);
        header.this.load(SeqCst) != 0 && (abi::arch::Native::HAS_BLOCK_REGISTER || is_listed())
    }

    fn is_between_sites(&self) -> bool {
        self.space.modules.iter().any(|module| module.way_back(self.address()).is_some())
    }

    fn is_held(&self) -> bool {
        self.block.header().held.load(SeqCst) != 0
    }

    fn address_of(&self, landmark: Landmark) -> TargetAddress {
        self.space.runtime.start + self.image.landmark(landmark)
    }

    fn place(&self) -> Place {
        let (address, runtime) = (self.address(), &self.space.runtime);
        if runtime.contains(address) {
            let offset = address - runtime.start;
            let is_stepped = offset >= self.image.size()
                || self.image.between(Landmark::SteppedStart, Landmark::SteppedEnd).contains(&offset);
            return if is_stepped { Place::Stepped } else { Place::Polled };
        }
        let is_in_stub = self.space.modules.iter().any(|module| {
            let is_hop = |plan: &patch::Plan| plan.hops.binary_search(&module.bias.to_module(address)).is_ok();
            module.is_in_stubs(address) || (!module.stubs.is_empty() && module.plan().is_some_and(is_hop))
        });
        if is_in_stub { Place::Stub } else { Place::Program }
    }

    fn area(&mut self) -> Option<&mut CodeArea> {
        let address = self.address();
        let stubs = self.space.modules.iter_mut().flat_map(|module| &mut module.stubs);
        stubs.chain([&mut self.space.runtime]).find(|area| area.contains(address))
    }

    /// For a signal from outside, which a handler will catch.
    pub fn interrupted(&mut self) -> io::Result<Fate> {
        // Only a fault's signal, sent by hand, gets through a hold.
        while !self.is_held() {
            (self.state.steps, self.state.last_step) = (self.state.steps + 1, Some(Instant::now()));
            match self.place() {
                Place::Program => break,
                Place::Stub if self.state.steps > MOST_STEPS * if self.is_between_sites() { 1 } else { 2 } => break,
                _ if !self.can_be_held() => break,
                Place::Polled => return self.hold(),
                Place::Stub | Place::Stepped => {}
            }
            // Nothing is held, and each step of that wait would be a hold of its own.
            if self.is_waiting_for_release() {
                self.registers.set_instruction(self.address_of(Landmark::ReleasedSignals));
            }
            let (address, mut code) = (self.address(), [0; STEP_BYTES]);
            // A poll that ran in a copy has seen the hold of that one step. Nothing is left to release.
            let is_stale_poll = address == self.address_of(Landmark::ReleaseSignals);
            let code = if is_stale_poll { Native::RETURN } else { self.memory.read_some(address, &mut code)? };
            match Native::step(code, address, self) {
                Step::To(next) => {
                    self.registers.set_instruction(next);
                    self.registers.forget_system_call();
                }
                Step::Run(length) if self.enter_copy(&code[..length]).is_some() => return self.hold(),
                Step::Run(_) | Step::Stuck => break,
            }
        }
        self.state.steps = 0;
        self.space.is_exposed |= !self.is_in_program();
        let is_in_site = !self.is_in_program() && !self.is_between_sites();
        let splits_site = abi::arch::Native::HAS_QUICK_STUBS && self.is_attended() && is_in_site;
        self.thread
            .set_registers(&self.registers)
            .map(|()| if splits_site { Fate::DeliverInSite } else { Fate::Deliver })
    }

    fn enter_copy(&mut self, code: &[u8]) -> Option<()> {
        let (original, stop, memory) = (self.address(), self.address_of(Landmark::ReleaseSignals), self.memory);
        let area = self.area()?;
        if !area.copies.iter().any(|&(_, copied, _)| copied == original) {
            let place = area.spare.start;
            let copy = Native::copy_with_stop(code, original, place, stop)
                .filter(|copy| place + copy.len() as u64 <= area.spare.end)?;
            memory.write(place, &copy).ok()?;
            area.spare.start = place + copy.len() as u64;
            area.copies.push((place, original, code.len() as u64));
        }
        let &(copy, ..) = area.copies.iter().find(|&&(_, copied, _)| copied == original)?;
        self.registers.set_instruction(copy);
        Some(())
    }

    fn hold(&mut self) -> io::Result<Fate> {
        let mask = self.thread.signal_mask()?;
        self.state.looks = 0;
        self.block.header().signal_mask.store(mask, SeqCst);
        self.block.header().held.store(1, SeqCst);
        self.thread.set_registers(&self.registers)?;
        self.thread.set_signal_mask(mask | Signal::ALL_BUT_FAULTS).map(|()| Fate::Held)
    }

    fn end_hold(&self) -> io::Result<()> {
        if self.is_held() {
            self.thread.set_signal_mask(self.block.header().signal_mask.load(SeqCst))?;
            self.block.header().held.store(0, SeqCst);
        }
        Ok(())
    }

    fn is_waiting_for_release(&self) -> bool {
        let offset = self.address() - self.space.runtime.start;
        self.image.between(Landmark::AwaitRelease, Landmark::UnblockSignals).contains(&offset)
    }

    /// A held thread may have to wait to be released, and this does so if it has got that far.
    pub fn release_if_waiting(&mut self) -> io::Result<()> {
        if self.is_waiting_for_release() {
            self.end_hold()?;
            self.registers.set_instruction(self.address_of(Landmark::ReleasedSignals));
            self.thread.set_registers(&self.registers)?;
        }
        Ok(())
    }

    /// For a signal that the instruction itself has raised.
    pub fn faulted(&mut self, mut signal: Signal) -> io::Result<Fate> {
        let faulted_at = self.address();
        let copied = self
            .area()
            .and_then(|area| area.copies.iter().find(|&&(copy, _, length)| faulted_at - copy < length).copied());
        if let Some((copy, original, _)) = copied {
            self.registers.set_instruction(original + (faulted_at - copy));
            self.end_hold()?;
        }
        let fate = match self.place() {
            Place::Stepped | Place::Polled => self.skip_runtime_fault(),
            _ => self.show_at_origin(),
        };
        if matches!(fate, Fate::Deliver | Fate::DeliverAndWatch) {
            self.end_hold()?;
            if signal.address() == faulted_at {
                signal.set_address(self.address());
                self.thread.set_signal(&signal)?;
            }
        }
        self.thread.set_registers(&self.registers).map(|()| fate)
    }

    /// Any other fault in the runtime is the overflow of the program's stack.
    fn skip_runtime_fault(&mut self) -> Fate {
        let address = self.address();
        let guarded = [
            (Landmark::PeekReturnAddress, Landmark::PeekedReturnAddress),
            (Landmark::CopyBytes, Landmark::CopiedBytes),
        ];
        let is_within = |&(read, after): &(_, _)| (self.address_of(read)..self.address_of(after)).contains(&address);
        if let Some((_, after)) = guarded.into_iter().find(is_within) {
            self.registers.set_instruction(self.address_of(after));
            return Fate::Suppress;
        }
        if self.memory.read_word(address).is_ok_and(|code| code.to_ne_bytes() == abi::arch::Native::PEEK) {
            self.registers.set_instruction(address + abi::arch::Native::PEEK_FAILED);
            return Fate::Suppress;
        }
        self.skip_clock_read()
    }

    fn skip_clock_read(&mut self) -> Fate {
        let (address, mut code) = (self.address(), [0; READ_CLOCK.len()]);
        if self.memory.read(address, &mut code).is_ok() && supervise::arch::Native::is_clock_read(&code) {
            self.registers.set_instruction(address + code.len() as u64);
            return Fate::ClockForbidden;
        }
        Fate::Deliver
    }

    fn show_at_origin(&mut self) -> Fate {
        let address = self.address();
        let found = self.space.modules.iter().find_map(|module| {
            let (offset, origins) = (module.stub_offset(address)?, &module.plan()?.origins);
            let origin = origins[origins.binary_search_by_key(&offset, |origin| origin.operation).ok()?];
            Some((module.bias.to_target(origin.address), module.stub_address(origin.copy)?, u64::from(origin.pushed)))
        });
        let Some((instruction, copy, pushed)) = found else {
            // A stub may have a copy of a routine.
            return if abi::arch::Native::HAS_QUICK_STUBS { self.skip_clock_read() } else { Fate::Deliver };
        };
        let stack = self.registers.stack() + pushed;
        self.registers.set_instruction(instruction);
        self.registers.set_stack(stack);
        self.state.shown.retain(|earlier| earlier.stack > stack);
        self.state.shown.push(Shown { instruction, stack, copy });
        Fate::DeliverAndWatch
    }

    /// Puts the thread back into the stub that a fault took it from. Says whether other handlers are still out.
    pub fn handler_returned(&mut self) -> io::Result<bool> {
        let (address, stack) = (self.address(), self.registers.stack());
        if let Some(place) = self.state.shown.iter().rposition(|shown| shown.stack == stack) {
            let shown = self.state.shown.remove(place);
            self.state.shown.truncate(place);
            // The detour that it has taken would run the instruction's sites again.
            let address = self.space.modules.iter().find_map(|module| module.way_back(address)).unwrap_or(address);
            let later_copy = self.space.modules.iter().find_map(|module| {
                let origins = &module.plan()?.origins;
                let place =
                    origins.binary_search_by_key(&module.bias.to_module(address), |origin| origin.address).ok()?;
                module.stub_address(origins[place].sites)
            });
            let resume = match address - shown.instruction {
                0 => Some(shown.copy),
                // The handler has skipped the faulting instruction.
                moved if moved <= Native::LONGEST_INSTRUCTION.into() => later_copy,
                _ => None,
            };
            self.registers.set_instruction(resume.unwrap_or(self.address()));
            self.thread.set_registers(&self.registers)?;
        }
        Ok(!self.state.shown.is_empty())
    }
}

/// Keeps queued signals in their order. One that is held goes to the back of the kernel's queue, so from then on
/// each that arrives is swapped for the oldest that has not been delivered.
#[derive(Default)]
pub(crate) struct QueueOrder(FxHashMap<(Pid, i32), Requeued>);

#[derive(Default)]
struct Requeued {
    in_kernel: Vec<Signal>,
    undelivered: VecDeque<Signal>,
}

impl QueueOrder {
    pub fn pass(&mut self, thread: Tracee, signal: Signal, is_held: bool) -> io::Result<()> {
        let key = (thread.pid, signal.number);
        if signal.code != libc::SI_QUEUE || signal.number < libc::SIGRTMIN() || !(is_held || self.0.contains_key(&key))
        {
            return Ok(());
        }
        let queue = self.0.entry(key).or_default();
        match queue.in_kernel.iter().position(|&requeued| requeued == signal) {
            Some(place) => _ = queue.in_kernel.remove(place),
            None => queue.undelivered.push_back(signal),
        }
        if is_held {
            queue.in_kernel.push(signal);
            return Ok(());
        }
        let oldest = queue.undelivered.pop_front().unwrap_or(signal);
        if queue.undelivered.is_empty() {
            self.0.remove(&key);
        }
        thread.set_signal(&oldest)
    }
}
