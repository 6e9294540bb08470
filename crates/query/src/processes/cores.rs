//! How many cores were busy over time.

use super::model::{Node, Processes};

/// The moments at which a process's CPU time is known, in order, each with that time.
fn readings(node: &Node) -> Vec<(u64, u64)> {
    let at_execs = node.stages.iter().scan(0u64, |used, stage| {
        Some((stage.start_ns, std::mem::replace(used, used.saturating_add(stage.user.plus(stage.system).value))))
    });
    let mut readings: Vec<_> = at_execs.chain(node.cpu_samples.iter().copied()).collect();
    readings.push((node.end_ns, node.figures.cpu().value));
    readings.sort_unstable();
    readings
}

impl Processes {
    /// The mean number of busy cores in each equal part of the run. Between two readings, use is taken to be even.
    pub fn busy(&self, parts: usize) -> Vec<f64> {
        let part_ns = self.wall_ns.max(1) as f64 / parts as f64;
        let mut busy = vec![0.0; parts];
        for readings in self.nodes.iter().map(readings) {
            for (&(from_ns, before), &(to_ns, after)) in readings.iter().zip(&readings[1..]) {
                let (from, to) = (from_ns as f64 / part_ns, to_ns.max(from_ns.saturating_add(1)) as f64 / part_ns);
                let cores = after.saturating_sub(before) as f64 / part_ns / (to - from).max(f64::EPSILON);
                for (part, busy) in busy.iter_mut().enumerate().take(to.ceil() as usize).skip(from as usize) {
                    *busy += cores * (to.min(part as f64 + 1.0) - from.max(part as f64));
                }
            }
        }
        busy
    }

    /// The same but never more than there are, and the length of a part.
    pub fn busy_cores(&self, parts: usize) -> (Vec<f64>, f64) {
        let most = self.start.cores.max(1).into();
        (self.busy(parts).into_iter().map(|cores| cores.min(most)).collect(), self.wall_ns.max(1) as f64 / parts as f64)
    }
}
