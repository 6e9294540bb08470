//! The `heap` object of `report --json`.

use model::{Frame, GapKind, Place};
use query::leaks::{Scope, Verdict};
use query::paths::file_name;
use query::profile::Profile;
use recording::Stack;
use rustc_hash::FxHashSet;
use serde::Serialize;

use super::growth::OverTime;
use super::{Figures, Located};

/// The weights that the object has, and each of its functions and stacks.
const KEYS: [&str; 10] = [
    "allocations",
    "bytes",
    "peak_bytes",
    "leaked_bytes",
    "lost_bytes",
    "mapped_bytes",
    "temporary_allocations",
    "leaked_blocks",
    "suppressed_bytes",
    "unscanned_bytes",
];

#[derive(Serialize)]
pub(super) struct Heap<'a> {
    #[serde(flatten)]
    totals: Row,
    estimated: bool,
    sample_bytes: Option<u64>,
    allocators: &'a [String],
    programs: Vec<Program<'a>>,
    judged_lost_bytes: Option<u64>,
    peak_ns: u64,
    cut_short_allocations: u64,
    double_frees: Option<u64>,
    unknown_frees: Option<u64>,
    bad_frees: Vec<BadFree<'a>>,
    sizes: Vec<Size>,
    timeline: Vec<Step>,
    #[serde(flatten)]
    over_time: OverTime<'a>,
    functions: Vec<Function<'a>>,
    lines: Vec<LineRow<'a>>,
    places: &'a [Place],
    stacks: Vec<StackRow>,
}

#[derive(Serialize)]
struct Function<'a> {
    name: &'a str,
    module: Option<&'a str>,
    #[serde(flatten)]
    figures: Row,
}

#[derive(Serialize)]
struct LineRow<'a> {
    #[serde(flatten)]
    at: Located<'a>,
    #[serde(flatten)]
    figures: Row,
}

#[derive(Serialize)]
struct Row {
    #[serde(flatten)]
    weights: Figures<'static>,
    growth_bytes: Option<i64>,
}

#[derive(Serialize)]
struct Program<'a> {
    path: &'a str,
    judged: Scope,
    lost_bytes: Option<u64>,
}

#[derive(Serialize)]
struct StackRow {
    caller: Option<u32>,
    place: Option<u32>,
    #[serde(flatten)]
    figures: Option<Row>,
}

#[derive(Serialize)]
struct BadFree<'a> {
    kind: &'static str,
    count: u64,
    caller: Option<&'a Frame>,
    allocated_by: Option<u32>,
}

#[derive(Serialize)]
struct Size {
    up_to_bytes: u64,
    allocations: u64,
}

#[derive(Serialize)]
struct Step {
    start_ns: u64,
    peak_bytes: u64,
}

impl<'a> Heap<'a> {
    /// `None` if the recording has no summary of a heap.
    pub fn of(profile: &'a Profile) -> Option<Self> {
        let (contents, measures) = (&profile.contents, &profile.contents.start.measures);
        let (summary, recorded) = (contents.heap.summary.as_ref()?, &contents.stacks);
        let (has_ended, is_exact) = (contents.has_ended(), contents.sampling.is_none());
        let places = KEYS.map(|key| (key, measures.keys().position(|known| known == key)));
        let row = |weights: &[u64]| {
            let is_known = |&place: &usize| {
                measures.list.get(place).map_or(contents.knows_remains(), |it| contents.knows(it, weights))
            };
            let figures = places.map(|(key, at)| (key, at.filter(is_known).and_then(|at| weights.get(at).copied())));
            let has_growth = !weights.is_empty() && (contents.heap.history.is_known() || has_ended);
            Row { weights: Figures(figures.into()), growth_bytes: has_growth.then(|| measures.growth(weights)) }
        };
        let frees = |is_double: bool| {
            let of_kind = summary.bad_frees.iter().filter(|bad| bad.allocated_by.is_some() == is_double);
            (is_exact && contents.filters.is_empty()).then(|| of_kind.map(|bad| bad.count).fold(0, u64::saturating_add))
        };
        let bad_frees = summary.bad_frees.iter().map(|bad| BadFree {
            kind: if bad.allocated_by.is_some() { "double" } else { "unknown" },
            count: bad.count,
            caller: recorded.places[bad.place as usize].frames.first(),
            allocated_by: bad.allocated_by,
        });
        let mut functions: Vec<_> = profile.functions().collect();
        functions.sort_by_cached_key(|(it, row)| (std::cmp::Reverse(measures.weight("bytes", &row.total)), &it.name));
        let functions = functions.into_iter().map(|(function, sums)| Function {
            name: &function.name,
            module: Some(file_name(&function.module)).filter(|module| !module.is_empty()),
            figures: row(&sums.total),
        });
        let stacks = (0..).zip(&recorded.list).map(|(stack, &Stack(caller, place))| StackRow {
            caller: (stack > 0).then_some(caller),
            place: (stack > 0).then_some(place),
            figures: Some(recorded.weights(stack)).filter(|it| it.iter().any(|&weight| weight > 0)).map(row),
        });
        let sizes = (0..u64::BITS)
            .zip(&summary.sizes)
            .map(|(power, &allocations)| Size { up_to_bytes: 1 << power, allocations });
        let step = |(index, &peak_bytes)| Step {
            start_ns: summary.timeline_step_ns.saturating_mul(index).saturating_add(contents.heap.history.start_ns()),
            peak_bytes,
        };
        let lines = query::growth::lines(contents, &measures.list[0]).into_iter();
        let verdict = Verdict::of(contents);
        let is_scanned = has_ended && contents.knows_remains() && is_exact && !verdict.programs.is_empty();
        let unknown = contents.gaps.iter().filter(|gap| gap.kind == GapKind::LeakScan || gap.hides_part_of_run());
        let unknown: FxHashSet<_> = unknown.filter_map(|gap| gap.module.as_deref()).collect();
        let programs = verdict.programs.iter().map(|(&path, &(judged, lost))| Program {
            path,
            judged,
            lost_bytes: (is_scanned && !unknown.contains(path)).then_some(lost.bytes),
        });
        Some(Self {
            programs: programs.collect(),
            judged_lost_bytes: (is_scanned && verdict.doubts.is_empty()).then(|| verdict.lost().bytes),
            totals: row(if contents.is_weighed() { &profile.graph.totals } else { &[] }),
            estimated: !is_exact,
            sample_bytes: contents.sampling.map(|sampling| sampling.every),
            allocators: &summary.allocators,
            peak_ns: summary.peak_ns,
            cut_short_allocations: measures.weight("allocations", profile.cut_short()),
            double_frees: frees(true),
            unknown_frees: frees(false),
            bad_frees: bad_frees.collect(),
            sizes: sizes.collect(),
            timeline: (0..).zip(&summary.timeline).map(step).collect(),
            over_time: OverTime::of(contents),
            functions: functions.collect(),
            lines: lines.map(|(line, weights)| LineRow { at: line.into(), figures: row(&weights) }).collect(),
            places: &recorded.places,
            stacks: stacks.collect(),
        })
    }
}
