//! Runs the routines for the hits of hardware breakpoints.

use model::{Gap, GapKind, TargetAddress};
use routine::Helper;

use super::Probing;
use crate::probe::breakpoints::Hit;
use crate::probe::host::Moment;
use crate::probe::spaces::Space;

impl Probing {
    /// The start of the function that holds an instruction, or else its own address.
    fn function_of(&self, space: &Space, instruction: u64) -> u64 {
        let start = || {
            let mapped = space.modules.iter().find(|mapped| mapped.extent.contains(&instruction))?;
            let module = self.loaded.iter().find(|module| module.id == mapped.id)?;
            let function = module.function_holding(mapped.bias.to_module(TargetAddress(instruction)))?;
            Some(mapped.bias.to_target(function.range.start).0)
        };
        start().unwrap_or(instruction)
    }

    /// Says whether there were any. It must come before a thread or a module is forgotten.
    pub(super) fn run_hits(&mut self) -> bool {
        let (hits, prepared) = (self.breakpoints.take_hits(), self.prepared.clone());
        for (Hit { thread, watch, noted }, times) in &hits {
            let Some(space) = self.space_of_thread.get(thread).and_then(|space| self.spaces.get(space)) else {
                continue;
            };
            let watchpoint = &prepared.watchpoints.all[*watch];
            let uses = |helper| prepared.verified.helpers_of(watchpoint.run.routine).any(|it| it == helper);
            // An access is reported at the next instruction, which may be another function's.
            let instruction =
                noted.as_ref().map(|it| it.instruction.0.wrapping_sub((!watchpoint.mode.executes).into()));
            let moment = Moment {
                process: space.process,
                thread: *thread,
                nanoseconds: noted.as_ref().map_or(0, |noted| noted.nanoseconds),
                function: instruction.filter(|_| uses(Helper::Hit)).map_or(0, |it| self.function_of(space, it)),
                watch: *watch,
            };
            let Some(host) = &mut self.host else { continue };
            if noted.is_none() && (uses(Helper::Hit) || uses(Helper::Clock)) {
                self.lost_hits += times;
            } else {
                (0..*times).for_each(|_| host.run_hit(watchpoint.run, &moment));
            }
        }
        !hits.is_empty()
    }

    pub(super) fn end_breakpoints(&mut self) {
        self.breakpoints.clear_all();
        self.run_hits();
    }

    pub(super) fn gaps_of_breakpoints(&self) -> impl Iterator<Item = Gap> + use<> {
        let reason = format!(
            "{} hits of watchpoints came faster than informer could take them, and are not counted.\n  \
             A routine that reads `args.new` works through sites, which lose none.",
            self.lost_hits
        );
        let lost = (self.lost_hits != 0).then(|| Gap::new(GapKind::Events, reason).of_events(self.lost_hits));
        lost.into_iter().chain(self.breakpoints.gap())
    }
}
