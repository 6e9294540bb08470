//! The table of programs and that of single commands.

use std::io::{self, Write};

use query::processes::{Amount, Figures, Order, Processes, ProgramRow, remarked};
use text::{Table, count, counted};

use super::{Options, share};

const SLOWEST_ROWS: usize = 10;

pub(super) fn write_programs(processes: &Processes, options: Options, out: &mut dyn Write) -> io::Result<()> {
    let rows = processes.programs().into_iter().zip(&processes.program_names);
    let mut rows: Vec<_> = rows.filter(|(row, _)| row.figures.runs + row.forks > 0).collect();
    // The columns that only other views have leave this one in its usual order.
    let order =
        options.order.filter(|order| !matches!(order, Order::Inclusive | Order::SelfTime)).unwrap_or(Order::Cpu);
    rows.sort_by_key(|&(row, name)| (row.figures.rank(order), name));
    let all_cpu = processes.total().cpu().value;
    let extra = |figures: &Figures| match order {
        Order::Wall => Some(("wall", figures.wall.time())),
        Order::Read => Some(("read", figures.read.bytes())),
        Order::Written => Some(("written", figures.written.bytes())),
        _ => None,
    };
    let title = extra(&Figures::default()).map(|(title, _)| title);
    let table = Table::new([9, 9, 9, 7, 9, 9], options.palette);
    table.heading(out, ["runs", "user", "system", "share", "peak"].into_iter().chain(title), "program")?;
    let mut write_row = |ProgramRow { figures, forks, was_last }: ProgramRow, name: &str| {
        let cells = [
            format!("{}{}", processes.count_bound(), count(figures.runs)),
            figures.user.time(),
            figures.system.time(),
            share(figures.cpu().value, all_cpu),
            if was_last { figures.peak.bytes() } else { "-".into() },
        ];
        let label = remarked(name, [(forks > 0).then(|| format!("with {}", counted(forks, "fork")))]);
        table.row(out, cells.into_iter().chain(extra(&figures).map(|(_, figure)| figure)), label)
    };
    let (shown, rest) = rows.split_at(options.rows.unwrap_or(usize::MAX).min(rows.len()));
    shown.iter().try_for_each(|&(row, name)| write_row(row, name))?;
    if let Some(sum) = rest.iter().map(|&(row, _)| row).reduce(ProgramRow::plus) {
        write_row(ProgramRow { forks: 0, ..sum }, &format!("… and {} more", count(rest.len() as u64)))?;
    }
    Ok(())
}

pub(super) fn write_slowest(processes: &Processes, options: Options, out: &mut dyn Write) -> io::Result<()> {
    let order =
        options.order.filter(|order| !matches!(order, Order::Runs | Order::Inclusive)).unwrap_or(Order::SelfTime);
    let mut nodes: Vec<_> = processes.nodes.iter().collect();
    nodes.sort_by_key(|node| (node.figures.rank(order), &node.main_stage().command));
    let title = if order == Order::SelfTime { "Slowest commands" } else { "Commands" };
    writeln!(out, "{title} (self is wall time less the wait for children)")?;
    let table = Table::new([9; 7], options.palette);
    table.heading(out, ["self", "wall", "user", "system", "peak", "read", "written"], "command")?;
    for node in nodes.iter().take(options.rows.unwrap_or(SLOWEST_ROWS)) {
        let Figures { self_time, wall, user, system, peak, read, written, .. } = node.figures;
        let times = [self_time, wall, user, system].map(Amount::time);
        table.row(out, times.into_iter().chain([peak, read, written].map(Amount::bytes)), node.label())?;
    }
    Ok(())
}
