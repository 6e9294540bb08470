//! Massif's format, which `ms_print` and massif-visualizer read: snapshots of the heap, some of them with a tree of stacks.

use std::cmp::Reverse;
use std::io::{self, Write};

use query::merge::Recordings;
use query::paths::file_name;
use query::{Contents, Error, Line};
use rustc_hash::FxHashMap;
use text::escape;

/// As Massif's own defaults. A branch with less than one part in `THRESHOLD` is summed up with others.
const SNAPSHOTS: usize = 100;
const DETAILED_EVERY: usize = 10;
const THRESHOLD: u64 = 100;
const DEEPEST: usize = 200;

/// A stack, and its live bytes.
type Live = Vec<(u32, u64)>;

struct Snapshot {
    time_ns: u64,
    bytes: u64,
    stacks: Option<Live>,
    is_peak: bool,
}

pub(super) fn write(recordings: &mut Recordings, out: &mut dyn Write) -> Result<(), Error> {
    let refuse = |message: &str| Err(Error::Refused(message.into()));
    if recordings.runs.len() > 1 {
        return refuse("Massif's format has room for one recording\n  Export each alone.");
    }
    let contents = recordings.read(0, |_, _| Ok(()))?;
    let Some(summary) = &contents.heap.summary else {
        return refuse("Massif's format is for a heap\n  Record with `informer heap`.");
    };
    let peak = contents.stacks.weighed().map(|(stack, it)| (stack, contents.start.measures.weight("peak_bytes", it)));
    let mut snapshots = snapshots(&contents);
    let place = snapshots.partition_point(|snapshot| snapshot.time_ns < summary.peak_ns);
    snapshots.insert(place, Snapshot { is_peak: true, ..Snapshot::of(summary.peak_ns, peak.collect()) });

    let caveats = recordings.caveats().join(" ").replace('\n', " ");
    writeln!(out, "desc: informer heap{}{caveats}", if caveats.is_empty() { "" } else { ": " })?;
    writeln!(out, "cmd: {}\ntime_unit: ms", recordings.command(usize::MAX))?;
    for (number, Snapshot { time_ns, bytes, stacks, is_peak }) in snapshots.into_iter().enumerate() {
        writeln!(out, "#-----------\nsnapshot={number}\n#-----------\ntime={}", time_ns.div_ceil(1_000_000))?;
        writeln!(out, "mem_heap_B={bytes}\nmem_heap_extra_B=0\nmem_stacks_B=0")?;
        let Some(stacks) = stacks else {
            writeln!(out, "heap_tree=empty")?;
            continue;
        };
        writeln!(out, "heap_tree={}", if is_peak { "peak" } else { "detailed" })?;
        let stacks =
            stacks.into_iter().map(|(stack, bytes)| (contents.stacks.lines(stack).take(DEEPEST).collect(), bytes));
        let (stacks, label) =
            (stacks.collect::<Vec<_>>(), "(heap allocation functions) malloc/new/new[], --alloc-fns, etc.");
        branch(label, &stacks.iter().collect::<Vec<_>>(), 0, bytes / THRESHOLD, out)?;
    }
    Ok(())
}

impl Snapshot {
    fn of(time_ns: u64, mut stacks: Live) -> Self {
        stacks.retain(|&(_, bytes)| bytes > 0);
        let bytes = stacks.iter().map(|&(_, bytes)| bytes).fold(0, u64::saturating_add);
        Self { time_ns, bytes, stacks: Some(stacks), is_peak: false }
    }
}

/// A recording without steps has only the most of each part of its run.
fn snapshots(contents: &Contents) -> Vec<Snapshot> {
    let Some(summary) = contents.heap.summary.as_ref().filter(|_| !contents.heap.history.is_known()) else {
        let times = query::growth::live_by_stack(contents, SNAPSHOTS).into_iter().enumerate();
        let last = times.len().saturating_sub(1);
        let snapshot = |(number, (time_ns, stacks))| {
            let whole = Snapshot::of(time_ns, stacks);
            Snapshot { stacks: whole.stacks.filter(|_| (number + 1) % DETAILED_EVERY == 0 || number == last), ..whole }
        };
        return times.map(snapshot).collect();
    };
    let steps = (0..).zip(&summary.timeline).step_by(summary.timeline.len().div_ceil(SNAPSHOTS).max(1));
    let time_ns = |step: u64| summary.timeline_step_ns.saturating_mul(step);
    steps.map(|(step, &bytes)| Snapshot { time_ns: time_ns(step), bytes, stacks: None, is_peak: false }).collect()
}

/// `stacks` have the same `depth` innermost lines.
fn branch(
    label: &str,
    stacks: &[&(Vec<Line<'_>>, u64)],
    depth: usize,
    least: u64,
    out: &mut dyn Write,
) -> io::Result<()> {
    let sum = |stacks: &[&(Vec<Line<'_>>, u64)]| stacks.iter().map(|(_, bytes)| *bytes).fold(0, u64::saturating_add);
    let mut callers = FxHashMap::<_, Vec<_>>::default();
    stacks.iter().for_each(|&stack| callers.entry(stack.0.get(depth).map(|line| name(*line))).or_default().push(stack));
    // A reader wants each branch to be the sum of its own, unless it has none.
    let is_leaf = callers.keys().all(Option::is_none);
    let mut callers: Vec<_> = callers.into_iter().filter(|_| !is_leaf).collect();
    callers.sort_by_cached_key(|(name, stacks)| (Reverse(sum(stacks)), name.clone()));
    let small = callers.split_off(callers.partition_point(|(_, stacks)| sum(stacks) >= least));
    writeln!(out, "{:depth$}n{}: {} {label}", "", callers.len() + usize::from(!small.is_empty()), sum(stacks))?;
    for (name, stacks) in callers {
        branch(name.as_deref().unwrap_or("0x0: ???"), &stacks, depth + 1, least, out)?;
    }
    let bytes = small.iter().map(|(_, stacks)| sum(stacks)).fold(0, u64::saturating_add);
    match small.len() {
        0 => Ok(()),
        1 => writeln!(out, "{:depth$} n0: {bytes} in 1 place, below massif's threshold (1.00%)", ""),
        places => writeln!(out, "{:depth$} n0: {bytes} in {places} places, all below massif's threshold (1.00%)", ""),
    }
}

/// Lines are told apart by their names here, so the address is only there for readers that expect one.
fn name(line: Line<'_>) -> String {
    let place = match (line.source(), line.module) {
        ((Some(file), Some(number)), _) => format!(" ({}:{number})", file_name(file)),
        (_, Some(module)) => format!(" (in {module})"),
        _ => String::new(),
    };
    escape(&format!("0x0: {}{place}", line.name())).into_owned()
}
