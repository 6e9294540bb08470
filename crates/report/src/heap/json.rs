//! The `heap` object of `report --json`.

use model::GapKind;
use recording::heap::{Figures, Frame, Place, Stack};
use rustc_hash::FxHashSet;
use serde::Serialize;

use super::profile::Expanded;
use super::{Scope, Verdict};
use crate::Contents;

#[derive(Serialize)]
pub(crate) struct Json<'a> {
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
    functions: Vec<Function<'a>>,
    places: &'a [Place],
    stacks: Vec<StackRow>,
}

#[derive(Default, Serialize)]
struct Row {
    allocations: Option<u64>,
    bytes: Option<u64>,
    peak_bytes: Option<u64>,
    leaked_bytes: Option<u64>,
    lost_bytes: Option<u64>,
    mapped_bytes: Option<u64>,
    temporary_allocations: Option<u64>,
    leaked_blocks: Option<u64>,
    suppressed_bytes: Option<u64>,
    unscanned_bytes: Option<u64>,
}

#[derive(Serialize)]
struct Function<'a> {
    name: &'a str,
    module: Option<&'a str>,
    #[serde(flatten)]
    figures: Row,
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

impl<'a> Json<'a> {
    /// `None` if the recording has no heap figures.
    pub fn of(contents: &'a Contents) -> Option<Self> {
        let profile = &contents.heap;
        // Otherwise what was left at the end is not known.
        let has_ended = contents.end.as_ref().is_some_and(|end| end.stopped_early.is_none());
        let (summary, heap) = (profile.summary.as_ref()?, Expanded::of(profile));
        let is_exact = summary.sample_bytes.is_none();
        let row = |figures: &Figures| Row {
            allocations: Some(figures.allocations),
            bytes: Some(figures.bytes),
            peak_bytes: Some(figures.peak_bytes),
            leaked_bytes: has_ended.then_some(figures.leaked_bytes),
            lost_bytes: (has_ended && is_exact && figures.unscanned_bytes == 0).then_some(figures.lost_bytes),
            mapped_bytes: has_ended.then_some(figures.mapped_bytes),
            temporary_allocations: is_exact.then_some(figures.temporary),
            leaked_blocks: has_ended.then_some(figures.leaked_blocks),
            suppressed_bytes: has_ended.then_some(figures.suppressed_bytes),
            unscanned_bytes: has_ended.then_some(figures.unscanned_bytes),
        };
        let frees = |is_double: bool| {
            let of_kind = summary.bad_frees.iter().filter(|bad| bad.allocated_by.is_some() == is_double);
            is_exact.then(|| of_kind.map(|bad| bad.count).fold(0, u64::saturating_add))
        };
        let bad_frees = summary.bad_frees.iter().map(|bad| BadFree {
            kind: if bad.allocated_by.is_some() { "double" } else { "unknown" },
            count: bad.count,
            caller: profile.places[bad.place as usize].frames.first(),
            allocated_by: bad.allocated_by,
        });
        let mut functions: Vec<_> =
            heap.functions.iter().filter(|function| function.under != Figures::default()).collect();
        functions.sort_by_key(|function| (std::cmp::Reverse(function.under.bytes), function.name));
        let stacks = profile.stacks.iter().enumerate().map(|(index, &(Stack(caller, place), figures))| StackRow {
            caller: (index > 0).then_some(caller),
            place: (index > 0).then_some(place),
            figures: (figures != Figures::default()).then(|| row(&figures)),
        });
        let sizes = (0..u64::BITS)
            .zip(&summary.sizes)
            .map(|(power, &allocations)| Size { up_to_bytes: 1 << power, allocations });
        let step = |(index, &peak_bytes)| Step { start_ns: summary.timeline_step_ns.saturating_mul(index), peak_bytes };
        let verdict = Verdict::of(contents);
        let is_scanned = has_ended && is_exact && !verdict.programs.is_empty();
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
            totals: if summary.allocators.is_empty() { Row::default() } else { row(&heap.totals) },
            estimated: !is_exact,
            sample_bytes: summary.sample_bytes,
            allocators: &summary.allocators,
            peak_ns: summary.peak_ns,
            cut_short_allocations: heap.cut_short(),
            double_frees: frees(true),
            unknown_frees: frees(false),
            bad_frees: bad_frees.collect(),
            sizes: sizes.collect(),
            timeline: (0..).zip(&summary.timeline).map(step).collect(),
            functions: functions
                .iter()
                .map(|known| Function { name: known.name, module: known.module, figures: row(&known.under) })
                .collect(),
            places: &profile.places,
            stacks: stacks.collect(),
        })
    }
}
