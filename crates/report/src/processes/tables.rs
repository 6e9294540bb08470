//! The table of programs and that of single commands.

use std::io::{self, Write};

use text::{Table, count, counted};

use super::figures::{Amount, Figures, share};
use super::model::remarked;
use super::{Options, Order, Processes};

const SLOWEST_ROWS: usize = 10;

#[derive(Clone, Copy, Default)]
struct ProgramRow {
    figures: Figures,
    forks: u64,
    /// Memory and bytes are known for a whole process, and go to the last program that it ran.
    was_last: bool,
}

fn program_rows(processes: &Processes) -> Vec<ProgramRow> {
    let mut rows =
        vec![ProgramRow { figures: processes.unseen(), ..ProgramRow::default() }; processes.program_names.len()];
    for node in &processes.nodes {
        for (place, stage) in node.stages.iter().enumerate() {
            let next = node.stages.get(place + 1);
            let wall_ns = next.map_or(node.end_ns, |next| next.start_ns).saturating_sub(stage.start_ns);
            let figures = Figures {
                runs: u64::from(!node.is_fork),
                start_ns: stage.start_ns,
                user: stage.user,
                system: stage.system,
                wall: Amount::new(Some(wall_ns), next.is_some() || !node.is_cut_off),
                ..if next.is_none() { node.figures } else { Figures::default() }
            };
            let row = &mut rows[stage.program];
            row.figures = row.figures.plus(figures);
            row.forks += u64::from(node.is_fork);
            row.was_last |= next.is_none();
        }
    }
    rows
}

pub(super) fn write_programs(processes: &Processes, options: Options, out: &mut dyn Write) -> io::Result<()> {
    let rows = program_rows(processes).into_iter().zip(&processes.program_names);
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
    if !rest.is_empty() {
        let figures = rest.iter().fold(Figures::default(), |sum, (row, _)| sum.plus(row.figures));
        let was_last = rest.iter().any(|(row, _)| row.was_last);
        write_row(ProgramRow { figures, forks: 0, was_last }, &format!("… and {} more", count(rest.len() as u64)))?;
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
