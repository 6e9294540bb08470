//! Gathers the watchpoints, and chooses whether the processor or sites keep them.

use model::TargetAddress;
use routine::place::{Probe, Watched};
use routine::watch::{Mode, WATCHES};
use routine::{Diagnostic, Helper, Nanoseconds};
use supervise::breakpoint::Breakpoint;

use super::Prepared;
use crate::probe::variables::variable_at;
use crate::probe::watchpoints::{Watchpoint, Watchpoints, is_relocated};

/// What tells of the thread or the moment of a hit. A hardware breakpoint gives only their number, so that none is lost.
#[rustfmt::skip]
const MOMENTARY: [Helper; 17] = [
    Helper::Read, Helper::ReadString, Helper::Gather, Helper::Stack, Helper::StackEnd, Helper::Address, Helper::OldValue,
    Helper::Hit, Helper::Vector, Helper::ThreadPointer, Helper::DescriptorPath, Helper::Cpu, Helper::Name, Helper::UidGid,
    Helper::Parent, Helper::PidTid, Helper::Clock,
];

impl Watchpoint {
    fn new(prepared: &Prepared, point: usize) -> Option<Self> {
        let (run, point) = (prepared.runs[point], &prepared.points[point]);
        let Probe::Watch { watched, mode } = &prepared.requests[point.described.request].probe else { return None };
        let (file, range, exported_as) = match *watched {
            Watched::Bytes { address, length } => {
                let address = address & <abi::arch::Native as abi::arch::Abi>::UNTAGGED;
                (None, address..address + length, Vec::new())
            }
            Watched::Variable { .. } => {
                let (module, address) = (&prepared.files[point.described.file?].module, point.place?.address);
                let names = module.elf.symbols.iter().filter(|symbol| symbol.address == address && symbol.exported);
                let end = address.0.saturating_add(variable_at(module, address)?.size);
                (point.described.file, address.0..end, names.map(|symbol| symbol.name.clone()).collect())
            }
        };
        let is_bound_late = file.is_some_and(|file| is_relocated(&prepared.files[file].module, &exported_as));
        Some(Self { run, mode: *mode, file, range, exported_as, is_bound_late })
    }

    fn suits_processor(&self, prepared: &Prepared) -> bool {
        let fits = Breakpoint::fits(TargetAddress(self.range.start), self.range.end - self.range.start);
        (self.mode.executes || (self.mode.writes && fits))
            && !prepared.verified.reads_registers(self.run.routine)
            && !prepared.verified.helpers_of(self.run.routine).any(|helper| MOMENTARY.contains(&helper))
    }
}

impl Watchpoints {
    pub(super) fn new(prepared: &Prepared, only_checking: bool) -> Result<Self, Diagnostic> {
        let all: Vec<_> = (0..prepared.points.len()).filter_map(|point| Watchpoint::new(prepared, point)).collect();
        let origin_of = |is_it: fn(&Mode) -> bool| {
            let mut requests = prepared.requests.iter();
            requests.find(|it| matches!(&it.probe, Probe::Watch { mode, .. } if is_it(mode))).map(|it| it.origin)
        };
        let Some(origin) = origin_of(|_| true) else { return Ok(Self::default()) };
        if all.len() > WATCHES {
            let message = format!("there are {} watchpoints, and {WATCHES} is the most", all.len());
            return Err(Diagnostic::new(origin, message, "watch fewer variables, or one range that holds several"));
        }
        let time = Nanoseconds(prepared.sum(&all.iter().map(|it| it.run).collect::<Vec<_>>()));
        prepared.policy.admit(&[], time, origin)?;
        // Routines in the target would run ahead of the hits that came before them.
        let is_alone = |probe: &Probe| matches!(probe, Probe::Watch { .. }) || script::runs_in_informer(probe);
        let suits_processor = prepared.requests.iter().all(|request| is_alone(&request.probe))
            && matches!(&all[..], [only] if only.suits_processor(prepared));
        let obstacle = match suits_processor {
            true if only_checking => None,
            true => Breakpoint::try_one().err().map(|error| format!("the kernel offers none here: {error}")),
            false => Some(
                "that only counts, so it must be the one probe in the target, and ask nothing of the thread".into(),
            ),
        };
        obstacle
            .iter()
            .for_each(|why| log::debug!("watchpoints work through sites, and not by a hardware breakpoint: {why}"));
        match origin_of(|mode| mode.executes).zip(obstacle.as_ref()) {
            Some((origin, why)) => Err(Diagnostic::new(
                origin,
                format!("the execution of an address needs a hardware breakpoint, but {why}"),
                "use uprobe:FILE:ADDRESS, with the address that the file has",
            )),
            None => Ok(Self { all, is_by_processor: obstacle.is_none(), time }),
        }
    }
}
