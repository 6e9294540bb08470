//! The figures of the whole run, and what they leave out.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};

use model::Exit;
use query::processes::{Amount, CpuTime, Node, Processes};
use recording::Source;
use text::{command_line, count, counted, duration};

use super::COMMAND_WIDTH;

const NAMES_A_LINE: usize = 5;

pub(super) fn write(processes: &Processes, out: &mut dyn Write) -> io::Result<()> {
    let (nodes, total, root) = (&processes.nodes, processes.total(), processes.command());
    let command = command_line(processes.start.command.iter().map(String::as_str), COMMAND_WIDTH);
    let ending = root.and_then(|root| root.exit).map(|exit| format!(", {exit}")).unwrap_or_default();
    let failed = nodes.iter().filter(|node| node.exit.is_some_and(|exit| exit != Exit::Code(0))).count() as u64;
    let failed = if failed > 0 && nodes.len() > 1 { format!(" ({} failed)", count(failed)) } else { String::new() };
    writeln!(out, "{command}: {}{}{failed}{ending}", processes.count_bound(), counted(total.runs, "process"))?;

    let CpuTime { user, system, unrecorded_ns } = processes.cpu_time();
    let cpu = user.plus(system).value;
    let command_ns = root.map_or(processes.wall_ns, |root| root.end_ns);
    let is_outlived = nodes.iter().any(|node| node.end_ns > command_ns);
    let span_ns = if is_outlived { processes.wall_ns } else { command_ns };
    let with_rest = if is_outlived { format!(" ({} with what outlived it)", duration(span_ns)) } else { String::new() };
    writeln!(
        out,
        "  wall {}{with_rest}, user {}, system {}: {:.2} of {} busy",
        Amount::new(Some(command_ns), processes.end.is_some()).time(),
        user.time(),
        system.time(),
        cpu as f64 / span_ns.max(1) as f64,
        counted(processes.start.cores.into(), "core")
    )?;
    writeln!(
        out,
        "  largest peak memory {}, read {}, written {}",
        total.peak.bytes(),
        total.read.bytes(),
        total.written.bytes()
    )?;

    let mut shortfalls: BTreeMap<String, Vec<&Node>> = BTreeMap::new();
    for node in nodes {
        let let_go = node.let_go.iter().map(|reason| format!("let go, because {reason}"));
        let running = node.is_cut_off.then(|| "still running, and released (--wait waits for all)".into());
        let_go.chain(running).for_each(|what| shortfalls.entry(what).or_default().push(node));
    }
    for (what, nodes) in &shortfalls {
        writeln!(out, "  {} {what}: {}", count(nodes.len() as u64), names(processes, nodes))?;
    }
    if let Some(unrecorded_ns) = unrecorded_ns {
        writeln!(out, "  {} of that CPU time is in no process's record.", duration(unrecorded_ns))?;
    }
    if !shortfalls.is_empty() || processes.are_some_missing {
        writeln!(out, "  ≥ marks a figure that is known only in part, and ? one that is not known.")?;
    }
    if processes.start.attached {
        writeln!(out, "  Figures count from the attach to the detach; peak memory is since each process started.")?;
    }
    if processes.start.measures.source != Source::Processes {
        writeln!(out, "  The figures include the cost of recording inside each process.")?;
    }
    Ok(())
}

fn names(processes: &Processes, nodes: &[&Node]) -> String {
    let name = |node: &&Node| {
        let name = &processes.program_names[node.stages[node.stages.len() - 1].program];
        if node.still_running { format!("{name} (pid {})", node.pid) } else { name.clone() }
    };
    let names: BTreeSet<_> = nodes.iter().map(name).collect();
    let rest = (names.len() > NAMES_A_LINE).then(|| "…".into());
    names.into_iter().take(NAMES_A_LINE).chain(rest).collect::<Vec<_>>().join(", ")
}
