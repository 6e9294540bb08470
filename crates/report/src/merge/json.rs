//! `report --json` of several recordings. It has the fields of one recording's, summed, and adds the spread.

use std::collections::BTreeMap;
use std::io::{self, Write};

use recording::{Module, Shortfall};
use serde::{Serialize, Serializer};
use serde_json::{Map, Value, json};

use super::tally::Spread;
use super::{Frame, Frames, Kind, Measure, Ranks, Run, Values};
use crate::contents::file_name;
use crate::crash::CrashRow;
use crate::gaps::Bound;

/// A list whose items are made as they are written.
struct Lazy<Make>(Make);

impl<Make: Fn() -> Items, Items: Iterator<Item: Serialize>> Serialize for Lazy<Make> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.0())
    }
}

#[derive(Serialize)]
struct Report<Functions, Heap, Programs, Processes> {
    #[serde(flatten)]
    whole: Value,
    ranks: Vec<Value>,
    functions: Functions,
    edges: Vec<Value>,
    coverage: Value,
    heap: Option<Heap>,
    programs: Programs,
    processes: Processes,
}

#[derive(Serialize)]
struct Heap<Functions> {
    #[serde(flatten)]
    totals: Map<String, Value>,
    estimated: bool,
    functions: Functions,
}

#[derive(Serialize)]
struct InRecording<Row> {
    recording: usize,
    #[serde(flatten)]
    row: Row,
}

impl Ranks<'_> {
    pub fn write_json(&self, out: &mut dyn Write) -> io::Result<()> {
        let (runs, kind, rows) = (&self.recordings.runs, self.recordings.kind, &self.rows());
        let rows_of = |wanted: Kind| {
            Lazy(move || rows.iter().filter(move |_| kind == wanted).map(|(frame, spreads)| self.row(frame, spreads)))
        };
        let slowest = self.tally.slowest();
        let processes = self.particulars.processes.iter();
        let gap_row = |(gap, recordings)| {
            let mut row = json!(gap);
            row["recordings"] = json!(recordings);
            row
        };
        let crashes = runs.iter().enumerate().flat_map(|(recording, run)| {
            run.crashes.iter().map(move |crash| InRecording { recording, row: CrashRow::of(crash) })
        });
        let report = Report {
            whole: json!({
                "tool": runs[0].start.tool,
                "command": runs[0].start.command,
                "complete": self.recordings.is_complete(),
                "gaps": self.recordings.gaps().into_iter().map(gap_row).collect::<Vec<_>>(),
                "crashes": crashes.collect::<Vec<_>>(),
                "lost_events": runs.iter().try_fold(0u64, |sum, run| Some(sum.saturating_add(run.lost_events?))),
                "notices": self.recordings.caveats(),
                "wall_ns": self.recordings.wall_ns(),
                "slowest_recording": slowest,
                "slowest_rank": slowest.and_then(|run| runs[run].start.rank),
            }),
            ranks: runs.iter().enumerate().map(|(place, run)| self.rank(place, run)).collect(),
            functions: rows_of(Kind::Calls),
            edges: if kind == Kind::Calls { self.edges() } else { Vec::new() },
            coverage: self.coverage(),
            heap: (kind == Kind::Heap).then(|| Heap {
                totals: self.totals(&self.tally.totals()),
                estimated: runs.iter().any(|run| run.is_estimate),
                functions: rows_of(Kind::Heap),
            }),
            programs: rows_of(Kind::Processes),
            processes: Lazy(|| {
                let row = |(recording, process): &(usize, _)| InRecording {
                    recording: *recording,
                    row: json!(crate::json::process_row(process)),
                };
                processes.clone().map(row)
            }),
        };
        serde_json::to_writer_pretty(&mut *out, &report)?;
        writeln!(out)
    }

    fn if_known(&self, measure: Measure, value: impl Serialize) -> Value {
        json!(self.recordings.is_known(measure).then_some(value))
    }

    fn totals(&self, totals: &Values) -> Map<String, Value> {
        let measures = self.recordings.kind.measures().iter();
        measures.map(|&measure| (measure.key.into(), self.if_known(measure, totals[measure.index]))).collect()
    }

    fn rank(&self, place: usize, run: &Run) -> Value {
        let share = &self.tally.shares[place];
        json!({
            "rank": run.start.rank,
            "host": run.start.host,
            "path": run.path.to_string_lossy(),
            "complete": run.is_complete,
            "wall_ns": run.wall_ns,
            "mpi_ns": share.outside_mpi_ns.map(|_| share.mpi_ns),
            "outside_mpi_ns": share.outside_mpi_ns,
            "cpu_ns": run.cpu_ns,
            "peak_rss_bytes": run.peak_rss_bytes,
            "totals": self.totals(&share.totals),
        })
    }

    fn row(&self, frame: &Frame, spreads: &[Spread]) -> Value {
        let path = Some(frame.module.as_str()).filter(|path| !path.is_empty());
        let mut row = json!({
            "name": frame.name,
            "module": path.map(file_name),
            "module_path": path,
            "file": frame.file,
            "line": frame.line,
        });
        if self.recordings.kind == Kind::Calls {
            (row["partial"], row["time_bound"]) = (json!(frame.bounds.calls != Bound::Exact), json!(frame.bounds.time));
        }
        for (column, spread) in self.tally.columns.iter().zip(spreads) {
            let across = json!({
                "least": spread.least,
                "mean": spread.sum as f64 / self.recordings.runs.len() as f64,
                "most": spread.most,
                "most_recording": spread.most_at,
                "most_rank": self.recordings.runs[spread.most_at].start.rank,
            });
            row[column.key] = self.if_known(column.measure, spread.sum);
            row["across_ranks"][column.key] = self.if_known(column.measure, across);
        }
        row
    }

    fn edges(&self) -> Vec<Value> {
        let (name, mut edges) = (|frame: u32| &self.frames[frame as usize].name, BTreeMap::new());
        for (&(caller, callee), &calls) in &self.particulars.edges {
            if caller != Frames::ALL && calls > 0 {
                super::add(edges.entry((name(caller), name(callee))).or_insert([0]), &[calls]);
            }
        }
        let edge =
            |((caller, callee), [calls]): (_, [u64; 1])| json!({ "caller": caller, "callee": callee, "calls": calls });
        edges.into_iter().map(edge).collect()
    }

    /// A module counts once, however many ranks have it.
    fn coverage(&self) -> Value {
        let modules = self.particulars.modules.values();
        let missing = |list: fn(&Module) -> &[Shortfall]| -> Vec<Value> {
            let all =
                modules.clone().flat_map(|module| list(module).iter().map(|each| (file_name(&module.path), each)));
            all.map(|(module, each)| json!({ "name": each.name, "reason": each.reason, "module": module })).collect()
        };
        let found = modules.clone().fold(0u64, |sum, module| sum.saturating_add(module.functions));
        let (skipped, partial) = (missing(|module| &module.skipped), missing(|module| &module.partial));
        let traced = found.saturating_sub(skipped.len() as u64);
        json!({ "functions": found, "traced": traced, "skipped": skipped, "partial": partial })
    }
}
