//! Passes samples through a filter, which gives them other stacks.

use recording::Record;
use recording::samples::{Sample, Wait};

use super::stacks::StackSieve;

#[derive(Default)]
pub(super) struct SampleSieve {
    has_dropped_counts: bool,
}

impl SampleSieve {
    /// What stands for a record in the copy. `tids` are those of the threads so far.
    pub fn pass(&mut self, record: Record, stacks: &mut StackSieve<'_>, tids: &[i32]) -> Vec<Record> {
        let record = match record {
            Record::Places(_) | Record::Stacks(_) | Record::Renamed(..) => return Vec::new(),
            Record::Weights(counts) if stacks.filter.goes_by_source_alone() => {
                let copy = |(stack, weights)| Some((stacks.stack(stack, true)?, weights));
                Record::Weights(counts.into_iter().filter_map(copy).collect())
            }
            Record::Weights(_) if std::mem::replace(&mut self.has_dropped_counts, true) => return Vec::new(),
            Record::Weights(_) => Record::Notice(
                "The counts of calls are left out: they have no callers, threads or times to filter by.".into(),
            ),
            Record::Samples(samples) => {
                Record::Samples(samples.into_iter().filter_map(|it| Self::sample(it, stacks, tids)).collect())
            }
            Record::Waits(waits) => {
                let copy =
                    |wait: Wait| Wait { holder: wait.holder.and_then(|stack| stacks.stack(stack, false)), ..wait };
                Record::Waits(waits.into_iter().map(copy).collect())
            }
            other => return vec![other],
        };
        stacks.introduce([record])
    }

    /// One that reaches out of the filter's span keeps its share of each weight.
    fn sample(mut sample: Sample, stacks: &mut StackSieve<'_>, tids: &[i32]) -> Option<Sample> {
        tids.get(sample.thread as usize).filter(|&&tid| stacks.filter.keeps_thread(sample.thread, tid))?;
        if let Some(span) = &stacks.filter.span_ns {
            let start_ns = sample.start_ns.max(*span.start());
            let length_ns = sample.end_ns().min(*span.end()).checked_sub(start_ns)?;
            let share = if sample.length_ns == 0 { 1.0 } else { length_ns as f64 / sample.length_ns as f64 };
            sample.weights.iter_mut().for_each(|weight| *weight = (*weight as f64 * share).round() as u64);
            (sample.start_ns, sample.length_ns) = (start_ns, length_ns);
        }
        Some(Sample { stack: stacks.stack(sample.stack, true)?, ..sample })
    }
}
