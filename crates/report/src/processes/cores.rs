//! How many cores were busy over time.

use std::io::{self, Write};

use query::processes::Processes;
use text::{Ink, duration};

use super::Options;

const COLUMNS: usize = 60;
const ROWS: usize = 4;
const BLOCKS: [char; 9] = [' ', '▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];

pub(super) fn write(processes: &Processes, options: Options, out: &mut dyn Write) -> io::Result<()> {
    let busy = processes.busy(COLUMNS);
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
