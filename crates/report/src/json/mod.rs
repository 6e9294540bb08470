//! `--json`. Users' scripts rely on these names, so fields are only ever added.

pub mod diff;
mod growth;
mod heap;
pub mod merged;
pub mod one;
mod processes;
mod samples;

use std::io::{self, Write};

use query::Line;
use query::columns::Column;
use query::graph::{Graph, Row};
use query::paths::file_name;
use query::profile::Coverage;
use query::tree::Frames;
use recording::{Adds, Measure, Measures, Module, Shortfall, Source};
use serde::{Serialize, Serializer};

fn print(report: &impl Serialize, out: &mut dyn Write) -> io::Result<()> {
    serde_json::to_writer_pretty(&mut *out, report)?;
    writeln!(out)
}

/// A list whose items are made as they are written.
struct Lazy<Make>(Make);

impl<Make: Fn() -> Items, Items: Iterator<Item: Serialize>> Serialize for Lazy<Make> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.0())
    }
}

#[derive(Serialize)]
struct Located<'a> {
    name: &'a str,
    file: Option<&'a str>,
    line: Option<u32>,
}

impl<'a> From<Line<'a>> for Located<'a> {
    fn from(line: Line<'a>) -> Self {
        Self { name: line.name(), file: line.source().0, line: line.source().1 }
    }
}

/// A field for each column. One that is not known is `null`.
struct Figures<'a>(Vec<(&'a str, Option<u64>)>);

impl<'a> Figures<'a> {
    fn of(columns: &'a [Column], row: &Row, is_known: impl Fn(&Measure) -> bool) -> Self {
        Self(columns.iter().map(|it| (&*it.key, is_known(&it.measure).then(|| row.get(it)))).collect())
    }
}

impl Serialize for Figures<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().copied())
    }
}

#[derive(Serialize)]
struct Edge<'a> {
    caller: &'a str,
    callee: &'a str,
    #[serde(flatten)]
    figures: Figures<'a>,
}

/// An edge between traced functions has only its calls.
fn edge_columns(measures: &Measures) -> Vec<Column> {
    let is_wanted = |measure: &&Measure| measures.source == Source::Stacks || measure.adds == Adds::Own;
    measures.list.iter().filter(is_wanted).map(Column::of).collect()
}

fn edges<'a>(
    graph: &Graph,
    frames: &'a Frames,
    columns: &'a [Column],
    knows: impl Fn(&Measure, &[u64]) -> bool,
) -> Vec<Edge<'a>> {
    let edge = |([caller, callee], row): ([&'a str; 2], Row)| {
        let figures = Figures::of(columns, &row, |measure| knows(measure, &row.total));
        columns.iter().any(|column| row.get(column) > 0).then_some(Edge { caller, callee, figures })
    };
    graph.edges_by_name(frames).into_iter().filter_map(edge).collect()
}

#[derive(Serialize)]
struct CoverageRow<'a> {
    functions: u64,
    traced: u64,
    skipped: Vec<Missing<'a>>,
    partial: Vec<Missing<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    inferred_stack_switches: Option<u64>,
}

#[derive(Serialize)]
struct Missing<'a> {
    name: &'a str,
    reason: &'a str,
    module: &'a str,
}

impl<'a> CoverageRow<'a> {
    fn of(modules: impl IntoIterator<Item = &'a Module>, inferred_stack_switches: Option<u64>) -> Self {
        let Coverage { found, traced, skipped, partial } = Coverage::of(modules);
        let missing = |(module, it): (&'a Module, &'a Shortfall)| Missing {
            name: &it.name,
            reason: &it.reason,
            module: file_name(&module.path),
        };
        let [skipped, partial] = [skipped, partial].map(|list| list.into_iter().map(missing).collect());
        Self { functions: found, traced, skipped, partial, inferred_stack_switches }
    }
}
