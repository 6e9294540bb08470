//! A thread's view of informer: whether it is there, and how to wake it and wait for it.

use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};

use abi::kernel::{FUTEX_WAIT, FUTEX_WAKE};
use abi::layout::{Block, Control, GATE_CLOSED, Process, TOOL_AREA};
use abi::system_call::{FUTEX, NANOSLEEP};
use abi::trace::{Settings, State};

use super::arch::{Machine, Native};

/// informer's death wakes nobody, so a wait looks at the gate this often. A `timespec`.
static PATIENCE: [u64; 2] = [0, 20_000_000];

#[derive(Clone, Copy)]
pub struct Thread<'a> {
    pub block: &'a Block,
    pub process: &'a Process,
}

impl<'a> Thread<'a> {
    pub fn control(self) -> &'a Control {
        // SAFETY: informer maps the control page and stores its address before any site is written.
        unsafe { &*(self.process.control as *const Control) }
    }

    pub fn is_attended(self) -> bool {
        // SAFETY: the address is that of one of two words that stay mapped.
        let gate = unsafe { &*(self.process.gate.load(Relaxed) as *const AtomicU32) };
        gate.load(Relaxed) & GATE_CLOSED == 0 && self.block.abandoned.load(Relaxed) == 0
    }

    /// For the routines of `trace`.
    pub fn settings(self) -> &'a Settings {
        // SAFETY: `trace` asks for a region of this size, and writes each part before a site reads it.
        unsafe { &*(self.block.region.load(Relaxed) as *const Settings) }
    }

    /// For the routines of `trace` that are not given the state.
    pub fn with_state<T>(self, act: impl FnOnce(&mut State) -> T) -> T {
        // SAFETY: `trace` asks for an area of this size, which only this thread uses.
        act(unsafe { &mut *((self.block.this.load(Relaxed) as usize + TOOL_AREA) as *mut State) })
    }

    pub fn is_sandboxed(self) -> bool {
        self.process.sandboxed.load(Relaxed) != 0
    }

    pub fn ring_doorbell(self) {
        self.control().doorbell.fetch_add(1, SeqCst);
        self.futex(&self.control().doorbell, FUTEX_WAKE, 1);
    }

    /// Returns when `word` may have changed from `value`, or after a while.
    pub fn wait(self, word: &AtomicU32, value: u32) {
        self.futex(word, FUTEX_WAIT, value);
    }

    /// Lets another thread of the program run for a moment, even one of a lower priority.
    pub fn nap(self) {
        static MOMENT: [u64; 2] = [0, 1000];
        if self.is_sandboxed() {
            return core::hint::spin_loop();
        }
        // SAFETY: the kernel only reads the time.
        unsafe { Native::system_call(NANOSLEEP, [MOMENT.as_ptr() as u64, 0, 0, 0]) };
    }

    fn futex(self, word: &AtomicU32, operation: u64, value: u32) {
        if self.is_sandboxed() {
            return core::hint::spin_loop();
        }
        // SAFETY: the kernel only reads the word and the timeout.
        unsafe {
            Native::system_call(FUTEX, [word.as_ptr() as u64, operation, value.into(), PATIENCE.as_ptr() as u64])
        };
    }
}
