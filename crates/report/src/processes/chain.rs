//! The chain of processes that decided the wall time.

use std::io::{self, Write};

use query::processes::{Link, Processes};
use text::{Table, duration};

use super::tree::margin;
use super::{Options, share};

pub(super) fn write(processes: &Processes, options: Options, out: &mut dyn Write) -> io::Result<()> {
    writeln!(out, "The chain that decided the wall time (an estimate, from when processes started and ended)")?;
    let Some(root) = processes.command() else { return writeln!(out, "  The recording ends before the command does.") };
    let table = Table::new([9, 9, 9, 7], options.palette);
    table.heading(out, ["start", "wall", "on chain", "share"], "command")?;
    for Link { depth, start_ns, wall_ns, own_ns, label } in processes.chain(options.unfolded) {
        let [start, wall, own] = [start_ns, wall_ns, own_ns].map(duration);
        table.row(out, [start, wall, own, share(own_ns, root.figures.wall.value)], margin(depth) + &label)?;
    }
    Ok(())
}
