//! The gaps that other records imply, or the state of the file.

use model::{Gap, GapKind, Process};
use rustc_hash::FxHashSet;

use super::Contents;

pub(super) fn gap_of_flaw(flaw: &recording::Error) -> Gap {
    let reason = match flaw {
        recording::Error::Cut(_) => format!(
            "The recording ends early: {flaw}. informer was killed, the disk was full or the copy is partial.\n  \
             The figures cover only what comes before."
        ),
        recording::Error::Unfinished => "informer is still recording, so this is the run so far.".into(),
        _ => format!("The figures cover only the first part of the recording, since {flaw}."),
    };
    Gap::new(GapKind::Interval, reason)
}

impl Contents {
    /// Those that no recorded gap has the scope of.
    pub(super) fn implied_gaps(&self) -> Vec<Gap> {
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
        let is_of_process = |gap: &&Gap| matches!(gap.kind, GapKind::Process | GapKind::Outlived);
        let told: FxHashSet<_> = self.gaps.iter().filter(is_of_process).filter_map(|gap| gap.pid).collect();
        let has_ended = !self.start.attached && self.processes.iter().any(|it| it.number == 0 && it.exit.is_some());
        let has_outlived = move |process: &&Process| {
            has_ended && process.still_running && process.let_go.is_none() && !told.contains(&process.pid)
        };
        self.processes.iter().filter(has_outlived).map(|process| {
            let reason =
                "A process outlived the command, and the rest of its life is missing.\n  --wait waits for all.";
            let module = process.images.last().and_then(|image| image.exe.clone());
            Gap { module, ..Gap::new(GapKind::Outlived, reason) }.in_process(process.pid)
        })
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
            let asked_for = module.skipped.iter().filter(|it| !it.is_filtered_out);
            asked_for
                .map(move |it| gap(format!("A function is not traced, because {}.", it.reason), &module.path, &it.name))
        });
        let scope = |gap: &Gap| (gap.module.clone(), gap.function.clone(), gap.start_ns.is_some());
        let mut told: FxHashSet<_> = self.gaps.iter().filter(|gap| gap.kind == GapKind::Function).map(scope).collect();
        switched_off.chain(skipped).filter(move |gap| told.insert(scope(gap)))
    }
}
