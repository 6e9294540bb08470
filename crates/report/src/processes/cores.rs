//! How many cores were busy over time.

use std::io::{self, Write};

use text::{Ink, duration};

use super::model::Node;
use super::{Options, Processes};

const COLUMNS: usize = 60;
const ROWS: usize = 4;
const BLOCKS: [char; 9] = [' ', '▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];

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

/// The mean number of busy cores in each equal part of the run. Between two readings, use is taken to be even.
pub(super) fn busy(processes: &Processes, parts: usize) -> Vec<f64> {
    let part_ns = processes.wall_ns.max(1) as f64 / parts as f64;
    let mut busy = vec![0.0; parts];
    for readings in processes.nodes.iter().map(readings) {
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

pub(super) fn write(processes: &Processes, options: Options, out: &mut dyn Write) -> io::Result<()> {
    let busy = busy(processes, COLUMNS);
    let most = busy.iter().copied().fold(0.0, f64::max);
    let top = most.ceil().min(processes.start.cores.into()).max(1.0);
    writeln!(out, "Cores busy over time (an estimate)")?;
    let steps = BLOCKS.len() - 1;
    for row in (0..ROWS).rev() {
        let height = |cores: &f64| (cores / top * (ROWS * steps) as f64).round() as usize;
        let bars: String =
            busy.iter().map(|cores| BLOCKS[height(cores).saturating_sub(row * steps).min(steps)]).collect();
        let level = if row % 2 == 1 { format!("{} ┤", top * (row + 1) as f64 / ROWS as f64) } else { "│".into() };
        writeln!(out, "{}{}", options.palette.paint(Ink::Faint, format_args!("{level:>9}")), bars.trim_end())?;
    }
    let [middle, end] = [processes.wall_ns / 2, processes.wall_ns].map(duration);
    let axis = format!("{:>9}{}\n{:9}{:<10}{middle:^40}{end:>10}", "0 └", "─".repeat(COLUMNS), "", 0);
    writeln!(out, "{}", options.palette.paint(Ink::Faint, axis))
}
