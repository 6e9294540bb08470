//! The gaps that only all the samples together show.

use std::time::Duration;

use engine::unwind::End;
use model::{Gap, GapKind};
use text::{counted, duration};

/// A few stacks are cut short in any run, as by a thread that woke while it was looked at. More than this share is a gap.
const NOTABLY_CUT: f64 = 0.001;
/// With less than one in so many of the samples that are due, those that came are no fair choice.
const SPARSE: u64 = 8;
/// A run that is due fewer samples than this shows that in its errors.
const FEW_SAMPLES: u64 = 100;

#[derive(Default)]
pub(super) struct Doubts {
    stacks: u64,
    too_deep: u64,
    lost: u64,
    pub samples: u64,
    pub cpu_ns: u64,
}

impl Doubts {
    pub fn note_stack(&mut self, end: End) {
        self.stacks += 1;
        self.too_deep += u64::from(end == End::TooDeep);
        self.lost += u64::from(end != End::TooDeep && !end.is_whole());
    }

    pub fn gaps(&self, interval: Duration) -> Vec<Gap> {
        let causes = [(self.lost, "code with no unwind table or frame pointer"), (self.too_deep, "their depth")];
        let cut = causes.into_iter().filter(|&(cut, _)| cut > 1 && cut as f64 > self.stacks as f64 * NOTABLY_CUT);
        let cut = cut.map(|(cut, cause)| {
            let share = 100.0 * cut as f64 / self.stacks as f64;
            let reason =
                format!("{share:.1}% of the stacks are cut short, by {cause}, so callers' totals are too low.");
            Gap::new(GapKind::Stack, reason)
        });
        let due = self.cpu_ns / (interval.as_nanos() as u64).max(1_000_000);
        let sparse = (due >= FEW_SAMPLES && self.samples < due / SPARSE).then(|| {
            let (samples, time) = (counted(self.samples, "sample"), duration(self.cpu_ns));
            let reason = format!(
                "There are only {samples} for {time} of CPU time, so shares may be off by more than their errors.\n  \
                 The program works in very short bursts, or informer found no free core."
            );
            Gap::new(GapKind::Detail, reason)
        });
        cut.chain(sparse).collect()
    }
}
