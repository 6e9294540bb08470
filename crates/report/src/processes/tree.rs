//! The tree of processes. Siblings that ran the same program share a row, and their children are pooled below it.

use std::io::{self, Write};

use model::Exit;
use query::processes::{Figures, Node, Processes, Siblings, remarked};
use text::{Ink, Table, count};

use super::Options;

/// Deeper rows say their depth instead, or a long line of descent would fill the screen with margin.
const DEEPEST_MARGIN: usize = 24;

pub(super) fn write(processes: &Processes, options: Options, out: &mut dyn Write) -> io::Result<()> {
    writeln!(out, "Process tree (own and inclusive are CPU time; a folded row has sums, and the largest peak)")?;
    let table = Table::new([9; 4], options.palette);
    table.heading(out, ["inclusive", "own", "wall", "peak"], "command")?;
    let rows = |siblings| processes.group(siblings, options.unfolded, options.order, options.rows).into_iter();
    // The rows still to come at each depth.
    let mut levels = vec![rows(processes.roots())];
    while let Some(level) = levels.last_mut() {
        let Some(row) = level.next() else {
            levels.pop();
            continue;
        };
        let stroke =
            |(depth, level): (usize, &std::vec::IntoIter<Siblings>)| match (depth + 1 == levels.len(), level.len()) {
                (true, 0) => "└ ",
                (true, _) => "├ ",
                (false, 0) => "  ",
                (false, _) => "│ ",
            };
        let strokes: String = levels.iter().enumerate().skip(1).take(DEEPEST_MARGIN).map(stroke).collect();
        let Figures { inclusive, wall, peak, .. } = row.figures;
        let cells = [inclusive.time(), row.figures.cpu().time(), wall.time(), peak.bytes()];
        let (strokes, depth) = (options.palette.paint(Ink::Faint, strokes), past_margin(levels.len() - 1));
        table.row(out, cells, format_args!("{strokes}{depth}{}", label(processes, &row)))?;
        if !row.is_rest {
            let children = row.members.iter().flat_map(|&member| &processes.nodes[member].children);
            levels.push(rows(children.copied().collect()));
        }
    }
    Ok(())
}

pub(super) fn margin(depth: usize) -> String {
    "  ".repeat(depth.min(DEEPEST_MARGIN)) + &past_margin(depth)
}

fn past_margin(depth: usize) -> String {
    if depth > DEEPEST_MARGIN { format!("(depth {depth}) ") } else { String::new() }
}

fn label(processes: &Processes, row: &Siblings) -> String {
    let members = || row.members.iter().map(|&member| &processes.nodes[member]);
    let (first, runs) = (&processes.nodes[row.members[0]], count(row.figures.runs));
    if row.is_rest {
        return format!("… and {runs} more");
    }
    if row.members.len() == 1 {
        return first.label();
    }
    let stage = first.main_stage();
    let is_one_command = members().all(|node| node.main_stage().command == stage.command);
    let name = if is_one_command { &*stage.command } else { &processes.program_names[stage.program] };
    let tally = |what: &str, applies: fn(&&Node) -> bool| {
        Some(members().filter(applies).count() as u64)
            .filter(|&some| some > 0)
            .map(|some| format!("{} {what}", count(some)))
    };
    let remarks = [
        first.is_fork.then(|| "forks".into()),
        tally("failed", |node| node.exit.is_some_and(|exit| exit != Exit::Code(0))),
        tally("still running", |node| node.still_running),
        tally("let go", |node| node.let_go.is_some()),
    ];
    remarked(&format!("{runs}× {name}"), remarks)
}
