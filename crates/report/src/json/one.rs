//! `report --json` of one recording.

use std::io::{self, Write};

use model::Gap;
use query::columns::Column;
use query::crash::CrashRow;
use query::gaps::Bound;
use query::graph::Row;
use query::paths::file_name;
use query::profile::{Called, Neighbour, Order, Profile, error_of_net};
use query::tree::{Frame, Frames};
use recording::filter::Pattern;
use recording::{Adds, Measure, Source};
use serde::Serialize;

use super::heap::Heap;
use super::samples::{Samples, ShareRow};
use super::{CoverageRow, Edge, Figures, Lazy, processes};

#[derive(Serialize)]
struct Report<'a, Tree, Processes> {
    tool: &'a str,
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
    #[serde(flatten)]
    weighed: Option<Weighed<'a>>,
    functions: Vec<FunctionRow<'a>>,
    #[serde(flatten)]
    samples: Option<Samples<'a>>,
    edges: Vec<Edge<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    tree: Option<Tree>,
    #[serde(skip_serializing_if = "Option::is_none")]
    neighbours: Option<Vec<NeighboursRow<'a>>>,
    coverage: CoverageRow<'a>,
    heap: Option<Heap<'a>>,
    processes: Processes,
}

/// What a recording of stacks has, unless `heap` has it.
#[derive(Serialize)]
struct Weighed<'a> {
    totals: Figures<'a>,
    estimated: bool,
}

#[derive(Serialize)]
struct FunctionRow<'a> {
    name: &'a str,
    module: &'a str,
    module_path: &'a str,
    address: Option<u64>,
    file: Option<&'a str>,
    line: Option<u32>,
    #[serde(flatten)]
    figures: Figures<'a>,
    #[serde(flatten)]
    share: Option<ShareRow>,
    partial: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    time_bound: Option<Bound>,
}

impl<'a> FunctionRow<'a> {
    fn of(function: &'a Frame, figures: Figures<'a>, bound: Bound) -> Self {
        let Frame { name, module: module_path, file, line, .. } = function;
        let (module, file, partial) = (file_name(module_path), file.as_deref(), bound != Bound::Exact);
        Self {
            name,
            module,
            module_path,
            address: None,
            file,
            line: *line,
            figures,
            share: None,
            partial,
            time_bound: None,
        }
    }

    fn of_calls(row: Called<'a>, has_net: bool) -> Self {
        let figures = Figures(vec![
            ("calls", Some(row.calls)),
            ("total_ns", Some(row.total_ns)),
            ("self_ns", Some(row.self_ns)),
            ("net_total_ns", has_net.then_some(row.net_total_ns)),
            ("net_self_ns", has_net.then_some(row.net_self_ns)),
            ("net_self_error_ns", has_net.then(|| error_of_net(row.self_ns, row.net_self_ns))),
            ("median_ns", row.percentiles.map(|it| it.median_ns)),
            ("p99_ns", row.percentiles.map(|it| it.p99_ns)),
            ("max_ns", row.percentiles.map(|it| it.max_ns)),
            ("inferred_ends", Some(row.inferred_ends)),
            ("unfinished", Some(row.unfinished)),
        ]);
        let (address, time_bound) = (Some(row.function.address), Some(row.time_bound));
        Self { address, time_bound, ..Self::of(row.function, figures, row.calls_bound) }
    }
}

#[derive(Serialize)]
struct Share<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    depth: Option<usize>,
    name: Option<&'a str>,
    #[serde(flatten)]
    figures: Figures<'a>,
}

#[derive(Serialize)]
struct NeighboursRow<'a> {
    #[serde(flatten)]
    share: Share<'a>,
    callers: Vec<Share<'a>>,
    callees: Vec<Share<'a>>,
}

pub struct Options<'a> {
    /// Of traced functions. Other lists go by the measure.
    pub order: Order,
    pub measure: &'a Measure,
    /// Whether sampled functions are sorted with what they call.
    pub with_callees: bool,
    pub with_tree: bool,
    /// The functions whose callers and callees are wanted.
    pub neighbours: &'a [Pattern],
}

pub fn write(profile: &Profile, options: Options, out: &mut dyn Write) -> io::Result<()> {
    let (contents, measures) = (&profile.contents, &profile.contents.start.measures);
    // The count of events leads, and the figures without callees come last.
    let mut columns: Vec<_> = measures.list.iter().map(Column::of).collect();
    columns.sort_by_key(|column| Some(&column.measure) != measures.events());
    columns.extend(measures.list.iter().filter(|measure| measure.adds != Adds::Own).map(Column::own));
    let (main_columns, edge_columns) = (&columns[..measures.list.len()], super::edge_columns(measures));
    let figures = |columns, row: &Row| Figures::of(columns, row, |measure| contents.knows(measure, &row.total));

    let heap = Heap::of(profile);
    let is_weighed = contents.source() == Source::Stacks && heap.is_none() && contents.is_weighed();
    let mut functions: Vec<_> = profile
        .called(options.order, false)
        .into_iter()
        .map(|row| FunctionRow::of_calls(row, contents.site_cost.is_some()))
        .collect();
    if is_weighed {
        let (measure, is_sampled) = (options.measure, contents.has_samples());
        let column = if options.with_callees { Column::of(measure) } else { Column::own(measure) };
        let ranking = if is_sampled { profile.ranking_by(&column) } else { profile.ranking(measure) };
        functions.extend(ranking.into_iter().map(|(function, row)| FunctionRow {
            share: is_sampled.then(|| ShareRow::of(profile, &row.own)),
            ..FunctionRow::of(function, figures(&columns, row), function.bound(measure))
        }));
    }
    let totals = Row { own: profile.graph.totals.clone(), ..profile.graph.rows[Frames::ALL as usize].clone() };
    let tree = Lazy(|| {
        let (paths, _) = profile.paths(options.measure, usize::MAX);
        paths.map(|(depth, it, row)| Share {
            depth: Some(depth),
            name: Some(&it.name),
            figures: figures(&columns, &row),
        })
    });
    let neighbours = (!options.neighbours.is_empty()).then(|| {
        let rows = profile.neighbours(options.neighbours, options.measure).into_iter().map(|it| {
            let share = |(function, row): Neighbour<'_>| Share {
                depth: None,
                name: function.map(|function| &*profile.frames[function.function as usize].name),
                figures: figures(main_columns, row),
            };
            let [callers, callees] = [it.callers, it.callees].map(|list| list.into_iter().map(share).collect());
            NeighboursRow { share: share((Some(it.function), it.row)), callers, callees }
        });
        rows.collect()
    });
    let end = contents.end.as_ref();
    let report = Report {
        tool: &contents.start.tool,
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
        weighed: is_weighed
            .then(|| Weighed { totals: figures(main_columns, &totals), estimated: contents.sampling.is_some() }),
        functions,
        samples: Samples::of(profile),
        edges: match heap {
            Some(_) => Vec::new(),
            None => super::edges(&profile.graph, &profile.frames, &edge_columns, |it, row| contents.knows(it, row)),
        },
        tree: options.with_tree.then_some(tree),
        neighbours,
        coverage: CoverageRow::of(&contents.modules, Some(profile.inferred_switches)),
        heap,
        processes: Lazy(|| contents.processes.iter().map(processes::row)),
    };
    super::print(&report, out)
}
