//! Gives the sampler its turns and its events.

use std::time::Duration;

use supervise::{Event, Memory, Pid, Tracee};

use super::Session;
use crate::outside::Linked;
use crate::sample::TakesSamples;
use crate::sampler::{Host, Sampler};
use crate::sink::Findings;
use crate::sites::Engine;
use crate::tool::Tool;

struct Holders<'a> {
    engine: &'a mut Option<Engine>,
    tool: &'a mut Option<Box<dyn Tool>>,
}

impl Host for Holders<'_> {
    fn tool(&mut self) -> Option<&mut dyn TakesSamples> {
        self.engine.as_mut().map(|engine| &mut engine.tool).or(self.tool.as_mut())?.samples()
    }

    fn position_in_program(&self, tid: Pid, position: Linked, memory: &Memory) -> Option<Linked> {
        self.engine.as_ref()?.position_in_program(tid, position, memory)
    }
}

impl Session<'_> {
    fn with_sampler<T>(
        &mut self,
        act: impl FnOnce(&mut Sampler, &mut Holders<'_>, &mut supervise::Supervisor, &mut Findings) -> T,
    ) -> Option<T> {
        let mut host = Holders { engine: &mut self.engine, tool: &mut self.tool };
        Some(act(self.sampler.as_mut()?, &mut host, &mut self.supervisor, &mut self.findings))
    }

    /// Says how soon to come back.
    pub(super) fn take_samples(&mut self) -> Option<Duration> {
        self.with_sampler(|sampler, host, supervisor, out| sampler.advance(supervisor, host, out))
    }

    pub(super) fn show_sampler(&mut self, event: Event) {
        self.with_sampler(|sampler, host, _, out| sampler.before(event, host, out));
    }

    pub(super) fn begin_sampling(&mut self, thread: Tracee, is_new: bool) {
        if !self.supervisor.is_releasing(thread.pid) {
            self.with_sampler(|sampler, host, _, _| sampler.begin(thread, is_new, host));
        }
    }

    pub(super) fn end_sampling(&mut self) {
        self.with_sampler(|sampler, host, _, _| sampler.finish_all(host));
    }
}
