//! The surroundings of a routine that informer runs itself.

use abi::arch::{ContextWord, Word};
use routine::interpreter::Surroundings;
use routine::maps::Memory;
use routine::{MapId, Verified};
use script::output::Printer;
use script::{Inquiries, Inquiry};
use supervise::Pid;

use super::{Threads, areas};
use crate::probe::launch::Launch;
use crate::probe::machine;
use crate::probe::names::Names;
use crate::probe::sampled::Sampled;
use crate::probe::system::{self, Calibration};

/// Whom a routine runs for.
#[derive(Clone, Copy)]
pub(super) enum Actor<'a> {
    Informer,
    Sampled(&'a Sampled<'a>),
    /// The command's process, just before it became the command.
    Launching(Pid, &'a Launch),
}

impl<'a> Actor<'a> {
    fn sampled(self) -> Option<&'a Sampled<'a>> {
        if let Self::Sampled(sampled) = self { Some(sampled) } else { None }
    }

    pub fn context(self) -> [u64; Word::COUNT] {
        match self {
            Self::Informer => [0; Word::COUNT],
            Self::Sampled(sampled) => sampled.context,
            Self::Launching(_, launch) => launch.context,
        }
    }
}

/// Carries out what the routine sends, at once.
pub(super) struct Immediate<'a> {
    pub printer: &'a mut Printer,
    pub names: &'a Names,
    pub clock: &'a Calibration,
    pub region: Memory<'a>,
    pub threads: &'a Threads,
    pub verified: &'a Verified,
    pub inquiries: Option<Inquiries>,
    pub actor: Actor<'a>,
}

impl Immediate<'_> {
    fn answer(&self, record: &[u8], cell: MapId) {
        let room = Inquiry::ANSWER_SIZE as usize - 8;
        let answer = Inquiry::of_record(record).and_then(|it| machine::answer(&it)).filter(|it| it.len() < room);
        let at = self.verified.layout().table(cell, self.region).cell();
        self.region.set(at, answer.is_some().into());
        let mut bytes = answer.unwrap_or_default();
        bytes.resize(room, 0);
        self.region.write(at + 8, &bytes);
    }
}

impl Surroundings for Immediate<'_> {
    fn clock(&mut self) -> u64 {
        self.clock.now()
    }

    fn pid_tid(&mut self) -> u64 {
        let [pid, tid] = match self.actor {
            Actor::Informer => [std::process::id(); 2],
            Actor::Sampled(sampled) => [sampled.thread.pid as u32, sampled.thread.tid as u32],
            Actor::Launching(pid, _) => [pid as u32; 2],
        };
        u64::from(pid) << 32 | u64::from(tid)
    }

    fn read(&mut self, address: u64, bytes: &mut [u8]) -> usize {
        match self.actor {
            Actor::Informer => 0,
            Actor::Sampled(sampled) => sampled.read(address, bytes),
            Actor::Launching(_, launch) => launch.read(address, bytes),
        }
    }

    fn stack(&mut self) -> (&[u64], bool) {
        self.actor.sampled().map_or((&[], true), |sampled| (&sampled.frames, sampled.is_whole))
    }

    fn function(&mut self) -> u64 {
        self.actor.sampled().map_or(0, |sampled| sampled.function)
    }

    fn thread_pointer(&mut self) -> u64 {
        self.actor.sampled().map_or(0, |sampled| sampled.thread_pointer)
    }

    fn parent(&mut self) -> u64 {
        match self.actor {
            Actor::Informer => std::os::unix::process::parent_id().into(),
            Actor::Sampled(sampled) => sampled.parent(),
            Actor::Launching(..) => std::process::id().into(),
        }
    }

    fn processor(&mut self) -> u64 {
        self.actor.sampled().map_or_else(system::processor, |sampled| sampled.thread.processor().unwrap_or(0))
    }

    fn output(&mut self, ring: MapId, record: &[u8]) {
        if let Some(inquiries) = self.inquiries.filter(|inquiries| inquiries.ring == ring) {
            return self.answer(record, inquiries.answer);
        }
        self.printer.record(ring, record, self.region, self.names);
        self.printer.settle(self.region, areas(self.threads));
    }
}
