//! Shows a tool a space's memory before it is lost to an exec, or to informer's letting go, and when the user asks.

use std::sync::atomic::Ordering::Relaxed;

use abi::layout::Request;
use supervise::arch::RegisterSet;
use supervise::{Pid, Tracee};

use super::Engine;
use crate::module_map::SpaceId;
use crate::sink::Sink;
use crate::tool::Event;

impl Engine {
    pub fn wants_last_look(&self) -> bool {
        self.gate.is_some() && self.shared.region.control().wants_last_look.load(Relaxed) != 0
    }

    /// A space in which a thread waits to execute a program. It is to be frozen for `look_before_exec`.
    pub fn next_exec(&self) -> Option<(SpaceId, Pid)> {
        self.executing.iter().find_map(|&tid| Some((self.threads.get(&tid)?.space, tid)))
    }

    /// Without `threads`, the space could not be frozen, and the tool finds that it had no look.
    pub fn look_before_exec(&mut self, tid: Pid, threads: Option<&[Tracee]>, out: &mut dyn Sink) {
        self.executing.retain(|other| *other != tid && self.threads.contains_key(other));
        let Some((id, block)) = self.threads.get(&tid).map(|thread| (thread.space, thread.block.clone())) else {
            return;
        };
        threads.into_iter().for_each(|threads| self.look(id, threads, false, out));
        block.answer();
    }

    /// The last thing that the tool learns of a frozen space.
    pub fn look_and_close(&mut self, id: SpaceId, threads: &[Tracee], out: &mut dyn Sink) -> std::io::Result<()> {
        self.look(id, threads, false, out);
        self.spaces.get_mut(&id).map_or(Ok(()), |space| space.close())
    }

    /// With its gate closed, the tool has missed what a space has done since, and would misread it.
    pub fn look(&mut self, id: SpaceId, threads: &[Tracee], is_asked_for: bool, out: &mut dyn Sink) {
        let space = self.spaces.get(&id).filter(|space| !space.is_closed && self.wants_last_look());
        let Some(memory) = space.and_then(|space| space.memory.clone()) else { return };
        let with_registers = |&thread: &Tracee| {
            let mut registers = thread.registers().ok()?;
            let block = self.threads.get(&thread.tid).map(|state| &state.block);
            if let Some(header) = block.filter(|block| block.request() == Some(Request::Exec)).map(|it| it.header()) {
                let saved = header.call_registers.iter().map(|register| register.load(Relaxed));
                registers.general().zip(saved).for_each(|(register, value)| *register = value);
                registers.set_system_call(header.system_call.load(Relaxed));
            }
            Some((thread, registers))
        };
        // If one thread has been killed, so have all.
        if let Some(threads) = threads.iter().map(with_registers).collect::<Option<Vec<_>>>() {
            self.tell(Event::Look { space: id, is_asked_for, threads: &threads, memory: &memory }, out);
        }
    }
}
