//! What each watchpoint watches, and whether the processor or sites do it.

use std::ops::Range;

use binary::{Symbol, SymbolKind};
use engine::ModuleFile;
use model::{ModuleAddress, TargetAddress};
use routine::library::Run;
use routine::place::{Probe, Watched};
use routine::watch::{Mode, WATCHES};
use routine::{Diagnostic, Helper, Nanoseconds};
use supervise::breakpoint::Breakpoint;

use super::Prepared;

/// What tells of the thread or the moment of a hit. A hardware breakpoint gives only their number, so that none is lost.
#[rustfmt::skip]
const MOMENTARY: [Helper; 17] = [
    Helper::Read, Helper::ReadString, Helper::Gather, Helper::Stack, Helper::StackEnd, Helper::Address, Helper::OldValue,
    Helper::Hit, Helper::Vector, Helper::ThreadPointer, Helper::DescriptorPath, Helper::Cpu, Helper::Name, Helper::UidGid,
    Helper::Parent, Helper::PidTid, Helper::Clock,
];

pub(super) struct Watchpoint {
    pub run: Run,
    pub mode: Mode,
    /// The index of the variable's file among those that are probed.
    pub file: Option<usize>,
    /// In that file, or else in each process.
    pub range: Range<u64>,
    /// The names by which a program may have taken the variable out of its library.
    exported_as: Vec<String>,
    /// The library's own code looks the name up too.
    is_bound_late: bool,
}

#[derive(Default)]
pub(super) struct Watchpoints {
    pub all: Vec<Watchpoint>,
    pub is_by_processor: bool,
    /// The longest that one instruction can take, if it hits them all.
    pub time: Nanoseconds,
}

pub(super) fn variable_at(module: &ModuleFile, address: ModuleAddress) -> Option<&Symbol> {
    module.symbols().filter(|it| it.address == address && it.kind == SymbolKind::Data).max_by_key(|it| it.size)
}

fn is_relocated(module: &ModuleFile, names: &[String]) -> bool {
    module
        .elf
        .relocations()
        .iter()
        .any(|relocation| relocation.symbol.as_ref().is_some_and(|name| names.contains(name)))
}

impl Watchpoint {
    fn new(prepared: &Prepared, point: usize) -> Option<Self> {
        let (run, point) = (prepared.runs[point], &prepared.points[point]);
        let Probe::Watch { watched, mode } = &prepared.requests[point.described.request].probe else { return None };
        let (file, range, exported_as) = match *watched {
            Watched::Bytes { address, length } => (None, address..address + length, Vec::new()),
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

    /// Where the variable is in a module, which is the probed file of this index if it is one, and whether that is a
    /// program's copy of it. A library's code uses such a copy in place of its own.
    pub fn within(&self, module: &ModuleFile, file: Option<usize>) -> Option<(Range<u64>, bool)> {
        if file.is_some() && file == self.file {
            return Some((self.range.clone(), false));
        }
        let is_copy = |it: &&Symbol| it.exported && it.kind == SymbolKind::Data && self.exported_as.contains(&it.name);
        let copy = module.elf.symbols.iter().filter(|_| is_program(&module.elf)).find(is_copy)?;
        // Otherwise the two only share a name.
        (self.is_bound_late || is_relocated(module, &self.exported_as)).then_some(())?;
        Some((copy.address.0..copy.address.0.saturating_add(self.range.end - self.range.start), true))
    }

    fn suits_processor(&self, prepared: &Prepared) -> bool {
        let fits = Breakpoint::fits(TargetAddress(self.range.start), self.range.end - self.range.start);
        (self.mode.executes || (self.mode.writes && fits))
            && !prepared.verified.reads_registers(self.run.routine)
            && !prepared.verified.helpers_of(self.run.routine).any(|helper| MOMENTARY.contains(&helper))
    }
}

pub(super) fn is_program(elf: &binary::Elf) -> bool {
    !elf.position_independent || (elf.has_interpreter && elf.dynamic.soname.is_none())
}

impl Watchpoints {
    pub fn new(prepared: &Prepared, only_checking: bool) -> Result<Self, Diagnostic> {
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

    pub fn need_sites(&self) -> bool {
        !self.all.is_empty() && !self.is_by_processor
    }
}
