//! Runs the routines of `profile` probes, once for each period of CPU time that a sample stands for.

use std::time::Duration;

use engine::{Activity, Sample, Sink, TakesSamples};

use super::Probing;
use crate::probe::sampled::Sampled;

/// A higher rate is reached by running the routine several times for one sample.
const SHORTEST_INTERVAL: Duration = Duration::from_micros(100);

impl TakesSamples for Probing {
    fn interval(&self) -> Duration {
        Duration::from_nanos(self.prepared.profiles().map(|(_, period)| period).min().unwrap_or(0))
            .max(SHORTEST_INTERVAL)
    }

    fn wants_waits(&self) -> bool {
        false
    }

    fn sampled(&mut self, sample: &Sample<'_>, _: &mut dyn Sink) {
        let (Activity::Running { used, registers, .. }, Some(host)) = (sample.activity, &mut self.host) else { return };
        let space = self.space_of_thread.get(&sample.thread.tid).and_then(|space| self.spaces.get(space));
        // A process without sites has its gap, and nothing says where its private data is.
        if let Some(space) = space {
            host.run_profiles(&Sampled::new(sample, registers, space.private()), space, used.cpu_ns);
        }
    }
}
