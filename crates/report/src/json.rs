//! `report --json`. Users' scripts rely on these names, so fields are only ever added.

use std::collections::BTreeMap;
use std::io::{self, Write};

use model::Gap;
use recording::filter::Pattern;
use recording::{Exit, Image, Process, Shortfall, Tool};
use serde::{Serialize, Serializer};

use crate::contents::file_name;
use crate::crash::CrashRow;
use crate::functions::Row;
use crate::gaps::Bound;
use crate::paths::Sum;
use crate::{CallPaths, Contents, FunctionOrder};

#[derive(Serialize)]
struct Report<'a> {
    tool: Tool,
    command: &'a [String],
    complete: bool,
    gaps: &'a [Gap],
    crashes: Vec<CrashRow<'a>>,
    attached: bool,
    filters: &'a [String],
    lost_events: Option<u64>,
    notices: Vec<String>,
    wall_ns: Option<u64>,
    waited_ns: Option<u64>,
    user_ns: Option<u64>,
    system_ns: Option<u64>,
    functions: Vec<FunctionRow<'a>>,
    edges: Vec<Edge<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    tree: Option<Vec<TreeRow<'a>>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    neighbours: Option<Vec<NeighboursRow<'a>>>,
    coverage: Coverage<'a>,
    heap: Option<crate::heap::Json<'a>>,
    #[serde(serialize_with = "processes")]
    processes: &'a [Process],
}

#[derive(Serialize)]
struct FunctionRow<'a> {
    name: &'a str,
    module: &'a str,
    module_path: &'a str,
    address: u64,
    file: Option<&'a str>,
    line: Option<u32>,
    calls: u64,
    total_ns: u64,
    self_ns: u64,
    median_ns: Option<u64>,
    p99_ns: Option<u64>,
    max_ns: Option<u64>,
    inferred_ends: u64,
    unfinished: u64,
    partial: bool,
    time_bound: Bound,
}

#[derive(Serialize)]
struct Share<'a> {
    name: Option<&'a str>,
    calls: u64,
    total_ns: u64,
}

#[derive(Serialize)]
struct TreeRow<'a> {
    depth: usize,
    #[serde(flatten)]
    share: Share<'a>,
    self_ns: u64,
}

#[derive(Serialize)]
struct NeighboursRow<'a> {
    #[serde(flatten)]
    share: Share<'a>,
    callers: Vec<Share<'a>>,
    callees: Vec<Share<'a>>,
}

#[derive(Serialize)]
struct Edge<'a> {
    caller: &'a str,
    callee: &'a str,
    calls: u64,
}

#[derive(Serialize)]
struct Coverage<'a> {
    functions: u64,
    traced: u64,
    skipped: Vec<Missing<'a>>,
    partial: Vec<Missing<'a>>,
    inferred_stack_switches: u64,
}

#[derive(Serialize)]
struct Missing<'a> {
    #[serde(flatten)]
    shortfall: &'a Shortfall,
    module: &'a str,
}

#[derive(Serialize)]
struct ProcessRow<'a> {
    pid: i32,
    parent_pid: Option<i32>,
    start_ns: u64,
    end_ns: Option<u64>,
    user_ns: Option<u64>,
    system_ns: Option<u64>,
    peak_rss_bytes: Option<u64>,
    read_bytes: Option<u64>,
    written_bytes: Option<u64>,
    /// As a shell gives it.
    exit: Option<i32>,
    signal: Option<i32>,
    still_running: bool,
    let_go: Option<&'a str>,
    images: Vec<ImageRow<'a>>,
}

#[derive(Serialize)]
struct ImageRow<'a> {
    #[serde(flatten)]
    image: &'a Image,
    cpu_ns: Option<u64>,
}

/// One row at a time, since there may be very many.
fn processes<S: Serializer>(processes: &&[Process], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(processes.iter().map(process_row))
}

pub(crate) fn process_row(process: &Process) -> impl Serialize {
    let (exit, signal) = match process.exit {
        Some(Exit::Code(code)) => (Some(code), None),
        Some(Exit::Signal(signal)) => (Some(signal.saturating_add(128)), Some(signal)),
        None => (None, None),
    };
    let cpu_ns = |image: &Image| Some(image.user_ns?.saturating_add(image.system_ns?));
    let Process {
        pid,
        parent_pid,
        start_ns,
        end_ns,
        user_ns,
        system_ns,
        peak_rss_bytes,
        read_bytes,
        written_bytes,
        still_running,
        ..
    } = *process;
    ProcessRow {
        pid,
        parent_pid,
        start_ns,
        end_ns,
        user_ns,
        system_ns,
        peak_rss_bytes,
        read_bytes,
        written_bytes,
        exit,
        signal,
        still_running,
        let_go: process.let_go.as_deref(),
        images: process.images.iter().map(|image| ImageRow { image, cpu_ns: cpu_ns(image) }).collect(),
    }
}

pub fn write_json(contents: &Contents, order: FunctionOrder, out: &mut dyn Write) -> io::Result<()> {
    write_json_with(contents, order, None, None, out)
}

/// Adds the merged call tree, or the callers and callees of the functions that match.
pub fn write_json_with(
    contents: &Contents,
    order: FunctionOrder,
    tree: Option<&CallPaths>,
    neighbours: Option<(&CallPaths, &[Pattern])>,
    out: &mut dyn Write,
) -> io::Result<()> {
    let functions = contents.called(order).into_iter().map(|Row { function, figures, spread, bounds }| FunctionRow {
        name: &function.name,
        module: file_name(&function.module),
        module_path: &function.module,
        address: function.address,
        file: function.file.as_deref(),
        line: function.line,
        calls: figures.calls,
        total_ns: figures.total_ns,
        self_ns: figures.self_ns,
        median_ns: spread.map(|spread| spread.median_ns),
        p99_ns: spread.map(|spread| spread.p99_ns),
        max_ns: spread.map(|spread| spread.max_ns),
        partial: bounds.calls != Bound::Exact,
        time_bound: bounds.time,
        inferred_ends: figures.inferred_ends,
        unfinished: figures.unfinished,
    });
    let name = |function: u32| contents.functions[function as usize].name.as_str();
    let mut edges: BTreeMap<_, u64> = BTreeMap::new();
    contents
        .profile
        .edges
        .iter()
        .for_each(|(&(caller, callee), calls)| *edges.entry((name(caller), name(callee))).or_default() += calls);
    let missing = |list: fn(&recording::Module) -> &[Shortfall]| {
        let by_module = contents.modules.iter().map(|module| (file_name(&module.path), list(module)));
        by_module.flat_map(|(module, list)| list.iter().map(move |shortfall| Missing { shortfall, module })).collect()
    };
    let share = |(function, sum): (Option<u32>, Sum)| Share {
        name: function.map(name),
        calls: sum.calls,
        total_ns: sum.total_ns,
    };
    let tree = tree.map(|paths| {
        let nodes = paths.in_order().into_iter();
        nodes
            .map(|(depth, node)| TreeRow {
                depth,
                share: share((Some(node.function), node.sum)),
                self_ns: node.self_ns,
            })
            .collect()
    });
    let neighbours = neighbours.map(|(paths, patterns)| {
        let rows = paths.neighbours(contents, patterns).into_iter().map(|row| NeighboursRow {
            share: share((Some(row.function), row.own)),
            callers: row.callers.into_iter().map(share).collect(),
            callees: row.callees.into_iter().map(share).collect(),
        });
        rows.collect()
    });
    let ((found, traced), end) = (contents.coverage(), contents.end.as_ref());
    let report = Report {
        tool: contents.start.tool,
        command: &contents.start.command,
        complete: contents.is_complete(),
        gaps: &contents.gaps,
        crashes: contents.crashes.iter().map(CrashRow::of).collect(),
        attached: contents.start.attached,
        filters: &contents.filters,
        lost_events: end.map(|end| end.lost_events),
        notices: contents.caveats(),
        wall_ns: end.map(|end| end.time_ns),
        waited_ns: end.and_then(|end| end.waited_ns),
        user_ns: end.map(|end| end.user_ns),
        system_ns: end.map(|end| end.system_ns),
        functions: functions.collect(),
        edges: edges.into_iter().map(|((caller, callee), calls)| Edge { caller, callee, calls }).collect(),
        tree,
        neighbours,
        coverage: Coverage {
            functions: found,
            traced,
            skipped: missing(|module| &module.skipped),
            partial: missing(|module| &module.partial),
            inferred_stack_switches: contents.profile.inferred_switches,
        },
        heap: crate::heap::Json::of(contents),
        processes: &contents.processes,
    };
    serde_json::to_writer_pretty(&mut *out, &report)?;
    writeln!(out)
}
