//! The gaps that other records imply, or the state of the file.

use model::{Gap, GapKind};
use recording::Process;
use rustc_hash::FxHashSet;

use crate::Contents;

pub(super) const NOT_TRACED: &str = "A function is not traced, because ";
/// Why a function is skipped that was not asked for.
const FILTERED_OUT: &str = "a filter rules it out";
/// The one reason to let a process go that leaves nothing out that was asked for.
const LET_GO_BY_NAME: &str = "--let-go names it";
/// It comes with a gap for the whole run.
pub(crate) const LET_GO_AT_THE_END: &str = "--duration had passed";

pub(crate) fn gap_of_flaw(flaw: &recording::Error) -> Gap {
    let reason = match flaw {
        recording::Error::Cut(_) => format!(
            "The recording ends early: {flaw}. informer was killed, the disk was full or the copy is partial.\n  \
             The figures cover only what comes before."
        ),
        _ => format!("The figures cover only the first part of the recording, since {flaw}."),
    };
    Gap::new(GapKind::Interval, reason)
}

impl Contents {
    /// Those that no recorded gap has the scope of.
    pub(crate) fn implied_gaps(&self) -> Vec<Gap> {
        self.gap_of_end().into_iter().chain(self.gaps_of_processes()).chain(self.gaps_of_functions()).collect()
    }

    fn gap_of_end(&self) -> Option<Gap> {
        let end = self.end.as_ref()?;
        let told = self.gaps.iter().filter_map(|gap| gap.events).fold(0, u64::saturating_add);
        let events = Some(end.lost_events.saturating_sub(told)).filter(|&events| events > 0);
        let gap = match &end.stopped_early {
            Some(cause) => Gap::new(GapKind::Interval, format!("Recording stopped before the command did: {cause}.")),
            None => Gap::new(
                events.map(|_| GapKind::Events)?,
                "The recording lacks events, so counts are too low and the times around each gap not exact.",
            ),
        };
        Some(Gap { events, ..gap })
    }

    fn gaps_of_processes(&self) -> impl Iterator<Item = Gap> {
        let is_of_process = |gap: &&Gap| match gap.kind {
            GapKind::Process | GapKind::Outlived => true,
            // It was let go as the user asked.
            GapKind::Detail => gap.start_ns.is_some(),
            _ => false,
        };
        let told: FxHashSet<_> = self.gaps.iter().filter(is_of_process).filter_map(|gap| gap.pid).collect();
        let has_ended = self.processes.iter().any(|process| process.number == 0 && process.exit.is_some());
        let gap_of = move |process: &Process| {
            let gap = match process.let_go.as_deref() {
                Some(LET_GO_AT_THE_END) => return None,
                Some(cause) => Gap::new(
                    if cause == LET_GO_BY_NAME { GapKind::Detail } else { GapKind::Process },
                    format!("A process was let go, because {cause}. What it did from then on is missing."),
                ),
                None if process.still_running && has_ended && !self.start.attached => Gap::new(
                    GapKind::Outlived,
                    "A process outlived the command, and the rest of its life is missing.\n  --wait waits for all.",
                ),
                None => return None,
            };
            Some(
                Gap { module: process.images.last().and_then(|image| image.exe.clone()), ..gap }
                    .in_process(process.pid),
            )
        };
        self.processes.iter().filter(move |process| !told.contains(&process.pid)).filter_map(gap_of)
    }

    fn gaps_of_functions(&self) -> impl Iterator<Item = Gap> {
        let gap = |reason: String, module: &str, name: &str| {
            Gap::new(GapKind::Function, reason).in_module(module).in_function(name)
        };
        let switched_off = self.switched_off.iter().filter_map(move |off| {
            let function = self.functions.get(off.function as usize)?;
            let reason = "--max-overhead switched off a function, so its figures stop there.";
            Some(gap(reason.into(), &function.module, &function.name).since(off.time_ns))
        });
        let skipped = self.modules.iter().flat_map(move |module| {
            let asked_for = module.skipped.iter().filter(|it| !it.reason.starts_with(FILTERED_OUT));
            asked_for.map(move |it| gap(format!("{NOT_TRACED}{}.", it.reason), &module.path, &it.name))
        });
        let scope = |gap: &Gap| (gap.module.clone(), gap.function.clone(), gap.start_ns.is_some());
        let mut told: FxHashSet<_> = self.gaps.iter().filter(|gap| gap.kind == GapKind::Function).map(scope).collect();
        switched_off.chain(skipped).filter(move |gap| told.insert(scope(gap)))
    }
}
