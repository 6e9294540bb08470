//! The fields of the `heap` object on growth, holders, resident memory and suppressions.

use query::Contents;
use query::growth::{Grower, Growth, Trend};
use query::holders::{Holder, Stop, holders};
use recording::heap::Root;
use recording::history::Resident;
use serde::Serialize;

use super::Located;
use crate::stacks::growth::root_in_words;

/// The stacks beyond have their `growth_bytes` all the same.
const MOST_GROWERS: usize = 1000;

#[derive(Serialize)]
pub(super) struct OverTime<'a> {
    /// The ends of the steps that the figures cover.
    from_ns: Option<u64>,
    to_ns: Option<u64>,
    scan_ns: Option<u64>,
    growth: Vec<GrowerRow<'a>>,
    holders: Vec<HolderRow<'a>>,
    resident: Vec<ResidentRow>,
    suppressions: Vec<SuppressionRow<'a>>,
}

#[derive(Serialize)]
struct GrowerRow<'a> {
    #[serde(flatten)]
    at: Option<Located<'a>>,
    stack: u32,
    trend: Trend,
    growth_bytes: i64,
    bytes: u64,
    to_ns: u64,
}

#[derive(Serialize)]
struct HolderRow<'a> {
    #[serde(flatten)]
    at: Option<Located<'a>>,
    bytes: u64,
    blocks: u64,
    root: String,
    root_kind: &'static str,
    through: Vec<Located<'a>>,
    stacks: Vec<u32>,
}

#[derive(Serialize)]
struct ResidentRow {
    time_ns: u64,
    resident_bytes: u64,
    heap_bytes: u64,
    free_bytes: u64,
    mapped_bytes: u64,
    stack_bytes: u64,
    file_bytes: u64,
    not_resident_bytes: u64,
}

#[derive(Serialize)]
struct SuppressionRow<'a> {
    pattern: &'a str,
    built_in: bool,
    used: bool,
    blocks: u64,
    bytes: u64,
}

impl<'a> From<Holder<'a>> for HolderRow<'a> {
    fn from(Holder { line, root, through, blocks, bytes, stacks }: Holder<'a>) -> Self {
        let stacks = stacks.into_iter().map(|(stack, _)| stack).collect();
        let root_kind = match root {
            Root::Variable(_) => "variable",
            Root::Stack(_) => "stack",
            Root::Register => "register",
            Root::ThreadLocal => "thread_local",
            Root::Mapping => "mapping",
            Root::Older => "older",
            Root::Interpreter => "interpreter",
        };
        let stop = |stop| match stop {
            Stop::From(line) => Located::from(line),
            Stop::Older => Located { name: "[older blocks]", file: None, line: None },
            Stop::Others => Located { name: "[other blocks]", file: None, line: None },
        };
        let through = through.into_iter().map(stop).collect();
        Self { at: line.map(Located::from), bytes, blocks, root: root_in_words(root), root_kind, through, stacks }
    }
}

impl<'a> OverTime<'a> {
    pub fn of(contents: &'a Contents) -> Self {
        let (history, lines) = (Some(&contents.heap.history).filter(|it| it.is_known()), &contents.charged_lines());
        let growth = Growth::of(contents).into_iter().flat_map(|Growth { mut stacks, end_ns, .. }| {
            stacks.truncate(MOST_GROWERS);
            stacks.into_iter().map(move |Grower { stack, trend, growth, allocated }| {
                let at = lines[stack as usize].map(Located::from);
                GrowerRow { at, stack, trend, growth_bytes: growth, bytes: allocated, to_ns: end_ns }
            })
        });
        let resident = |it: &Resident| ResidentRow {
            time_ns: it.time_ns,
            resident_bytes: it.total(),
            heap_bytes: it.heap,
            free_bytes: it.free,
            mapped_bytes: it.mappings,
            stack_bytes: it.stacks,
            file_bytes: it.files,
            not_resident_bytes: it.untouched,
        };
        let suppressions = contents.heap.scans.suppressions.iter().map(|it| SuppressionRow {
            pattern: &it.pattern,
            built_in: it.is_built_in,
            used: it.matched.blocks > 0,
            blocks: it.matched.blocks,
            bytes: it.matched.bytes,
        });
        Self {
            from_ns: history.map(|history| history.start_ns()),
            to_ns: history.map(|history| history.end_ns()),
            scan_ns: contents.heap.scans.asked_ns,
            growth: growth.collect(),
            holders: holders(contents).into_iter().map(HolderRow::from).collect(),
            resident: contents.heap.history.residents.iter().map(resident).collect(),
            suppressions: suppressions.collect(),
        }
    }
}
