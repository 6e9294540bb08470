//! The sums of a recording's samples, by thread and by wait. Those by stack are with the stacks.

use recording::Error;
use recording::samples::{Sample, Wait};
use rustc_hash::FxHashMap;

use super::stacks::Stacks;
use crate::tree::Weights;

#[derive(Default)]
pub struct Samples {
    pub waits: Vec<Wait>,
    /// By the numbers of a stack and of a wait.
    pub(crate) by_wait: FxHashMap<(u32, u32), Weights>,
    /// By the numbers of threads.
    pub(crate) by_thread: FxHashMap<u32, Weights>,
    pub(crate) thread_names: FxHashMap<u32, String>,
}

impl Samples {
    pub(super) fn add_waits(&mut self, waits: Vec<Wait>, stacks: &Stacks) -> Result<(), Error> {
        waits.iter().try_for_each(|wait| stacks.check(wait.holder, None))?;
        self.waits.extend(waits);
        Ok(())
    }

    pub(super) fn add(
        &mut self,
        sample: &Sample,
        stacks: &mut Stacks,
        threads: usize,
        width: usize,
    ) -> Result<(), Error> {
        let is_known =
            (sample.thread as usize) < threads && sample.wait.is_none_or(|wait| (wait as usize) < self.waits.len());
        if !is_known || sample.weights.len() > width {
            return Err(Error::Malformed("a sample names an unknown thread, wait or measure".into()));
        }
        stacks.add_weights(sample.stack, &sample.weights, width)?;
        self.by_thread.entry(sample.thread).or_default().add(&sample.weights);
        sample
            .wait
            .into_iter()
            .for_each(|wait| self.by_wait.entry((sample.stack, wait)).or_default().add(&sample.weights));
        Ok(())
    }
}
