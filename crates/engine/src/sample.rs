//! What a tool that takes samples is told. It needs no sites.

use std::ops::Range;
use std::path::PathBuf;
use std::time::Duration;

use supervise::arch::Registers;
use supervise::{Memory, SystemCall, Tracee};

use crate::outside::{CodeMap, Reader, Stack};
use crate::sink::Sink;

/// Times are nanoseconds, and moments count from the start of the run.
#[allow(unused_variables)]
pub trait TakesSamples {
    /// The mean time between two samples of a running thread.
    fn interval(&self) -> Duration;

    /// Whether threads that are blocked get samples too.
    fn wants_waits(&self) -> bool;

    /// Where to look for separate debug files, besides the usual places.
    fn debug_folders(&self) -> Vec<PathBuf> {
        Vec::new()
    }

    /// A thread begins to be sampled, or has begun another program.
    fn thread_began(&mut self, thread: Tracee) {}

    /// A thread that runs stands still until this returns.
    fn sampled(&mut self, sample: &Sample<'_>, out: &mut dyn Sink);

    /// The wait of the thread's last sample has gone on for `wait_ns` of the span.
    fn still_waiting(&mut self, thread: Tracee, span_ns: Range<u64>, wait_ns: u64, memory: &Memory) {}

    /// `rest` is what it has used since its last sample. Its files in `/proc` are mostly still there.
    fn thread_finished(&mut self, thread: Tracee, span_ns: Range<u64>, rest: Used) {}
}

#[derive(Clone, Copy, Default)]
pub struct Used {
    pub cpu_ns: u64,
    /// Waiting for a core.
    pub ready_ns: u64,
}

pub struct Sample<'a> {
    pub thread: Tracee,
    /// From the last look at the thread.
    pub span_ns: Range<u64>,
    pub activity: Activity<'a>,
    pub stack: &'a Stack,
    pub memory: &'a Reader<'a>,
    pub code: &'a CodeMap,
}

#[derive(Clone, Copy)]
pub enum Activity<'a> {
    /// `used` is what the kernel has counted since the thread was last found running. If it has slept or begun since the
    /// last look, that depends on how far it has got, and the sample should stand for `worth_ns` of CPU time instead.
    Running { used: Used, worth_ns: u64, registers: &'a Registers },
    /// It could run, but its place says nothing of its CPU time, as when it has yet to get a core after a sleep.
    Ready { ready_ns: u64 },
    /// With no call, it waits for a page, or a signal has stopped it.
    Blocked { wait_ns: u64, call: Option<SystemCall> },
}
