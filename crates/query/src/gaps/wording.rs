//! Tells gaps: each reason once, with how much it covers.

use model::Gap;
use rustc_hash::{FxHashMap, FxHashSet};
use text::{counted, duration, escape_message};

/// A sentence or two for each reason, in the order of the gaps. They are safe to print.
pub fn tell<'a>(gaps: impl IntoIterator<Item = &'a Gap>) -> Vec<String> {
    let (mut places, mut tellings) = (FxHashMap::default(), Vec::<(&str, Telling)>::new());
    for gap in gaps {
        let place = *places.entry(&gap.reason).or_insert(tellings.len());
        if place == tellings.len() {
            tellings.push((&gap.reason, Telling::default()));
        }
        tellings[place].1.add(0, gap);
    }
    tellings.iter().map(|(reason, telling)| telling.words(reason)).collect()
}

/// The gaps with one reason.
#[derive(Default)]
pub(crate) struct Telling {
    gaps: u64,
    events: u64,
    waited_ns: u64,
    functions: FxHashSet<(Option<String>, String)>,
    modules: FxHashSet<String>,
    /// Each with its recording.
    processes: FxHashSet<(usize, i32)>,
    threads: FxHashSet<(usize, i32)>,
    recordings: FxHashSet<usize>,
}

impl Telling {
    pub fn add(&mut self, recording: usize, gap: &Gap) {
        self.gaps += 1;
        self.events = self.events.saturating_add(gap.events.unwrap_or(0));
        self.waited_ns = self.waited_ns.saturating_add(gap.waited_ns.unwrap_or(0));
        self.functions.extend(gap.function.clone().map(|function| (gap.module.clone(), function)));
        self.modules.extend(gap.module.clone());
        self.processes.extend(gap.pid.map(|pid| (recording, pid)));
        self.threads.extend(gap.tid.map(|tid| (recording, tid)));
        self.recordings.insert(recording);
    }

    /// The figures go at the end of the reason's first line, before its remedy.
    pub fn words(&self, reason: &str) -> String {
        let (cause, remedy) = reason.split_at(reason.find("\n  ").unwrap_or(reason.len()));
        let events = match self.events {
            0 => None,
            1 => Some(" At least 1 event is missing.".into()),
            events => Some(format!(" At least {} are missing.", counted(events, "event"))),
        };
        let waited = (self.waited_ns > 0).then(|| format!(" It waited {} in all.", duration(self.waited_ns)));
        let figures: String = [self.extent(), events, waited].into_iter().flatten().collect();
        escape_message(&format!("{cause}{figures}{remedy}"))
    }

    fn extent(&self) -> Option<String> {
        let scopes = [
            (self.functions.len(), "function"),
            (self.threads.len(), "thread"),
            (self.processes.len(), "process"),
            (self.modules.len(), "module"),
        ];
        let is_repeated = self.gaps > self.recordings.len() as u64 && self.events == 0 && self.waited_ns == 0;
        match scopes.into_iter().find(|&(number, _)| number > 1) {
            Some((number, noun)) => Some(format!(" This holds for {}.", counted(number as u64, noun))),
            None => is_repeated.then(|| format!(" This happened {}.", counted(self.gaps, "time"))),
        }
    }
}

#[cfg(test)]
mod tests {
    use model::GapKind;

    use super::*;

    #[test]
    fn a_reason_is_told_once_with_its_figures() {
        let unseen = (0..2000).map(|pid| Gap::new(GapKind::Process, "It is unseen.\n  Look again.").in_process(pid));
        let lost = [3, 4].map(|events| Gap::new(GapKind::Events, "Some are lost.").of_events(events));
        let waits = ["Long.", "Long."].map(|reason| Gap::new(GapKind::Wait, reason).waiting(60_000_000));
        let expected = [
            "It is unseen. This holds for 2,000 processes.\n  Look again.",
            "Some are lost. At least 7 events are missing.",
            "Long. It waited 120 ms in all.",
        ];
        assert_eq!(tell(&unseen.chain(lost).chain(waits).collect::<Vec<_>>()), expected);
    }
}
