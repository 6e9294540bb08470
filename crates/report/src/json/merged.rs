//! `report --json` of several recordings. It has the fields of one recording's, summed, and adds the spread.

use std::io::{self, Write};

use query::crash::CrashRow;
use query::gaps::Bound;
use query::merge::{Ranks, Run, Spread};
use query::paths::file_name;
use query::tree::{Frame, Weights};
use recording::{Measure, Measures, Source};
use rustc_hash::FxHashMap;
use serde::Serialize;
use serde_json::{Map, Value, json};

use super::samples::{Samples, ShareRow};
use super::{CoverageRow, Lazy, processes};

#[derive(Serialize)]
struct Report<'a, Functions, Heap, Programs, Processes> {
    #[serde(flatten)]
    whole: Value,
    ranks: Vec<Value>,
    functions: Functions,
    #[serde(flatten)]
    samples: Option<Samples<'a>>,
    edges: Value,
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
struct Shared {
    #[serde(flatten)]
    row: Value,
    #[serde(flatten)]
    share: Option<ShareRow>,
}

#[derive(Serialize)]
struct InRecording<Row> {
    recording: usize,
    #[serde(flatten)]
    row: Row,
}

pub fn write(job: &Ranks, out: &mut dyn Write) -> io::Result<()> {
    let (runs, measures, rows) = (&job.recordings.runs, &job.recordings.measures, &job.rows());
    let (of_heap, of_programs) = (runs.iter().all(|run| run.has_heap), measures.source == Source::Processes);
    let sampled = job.samples.iter().flat_map(|it| it.functions().map(move |(function, row)| (it, function, row)));
    let shares: FxHashMap<_, _> =
        sampled.map(|(all, it, row)| ((&it.name, &it.module), ShareRow::of(all, &row.own))).collect();
    let with_share = |(frame, spreads): &(&Frame, &[Spread])| Shared {
        row: row(job, frame, spreads),
        share: shares.get(&(&frame.name, &frame.module)).copied(),
    };
    let rows_if = |is_wanted: bool| Lazy(move || rows.iter().filter(move |_| is_wanted).map(with_share));
    let (is_estimate, edge_columns) = (runs.iter().any(|run| run.is_estimate), super::edge_columns(measures));
    let slowest = job.tally.slowest();
    let processes = job.particulars.processes.iter();
    let gap_row = |(gap, recordings)| {
        let mut row = json!(gap);
        row["recordings"] = json!(recordings);
        row
    };
    let crashes = runs.iter().enumerate().flat_map(|(recording, run)| {
        run.crashes.iter().map(move |crash| InRecording { recording, row: CrashRow::of(crash) })
    });
    let mut report = Report {
        whole: json!({
            "tool": runs[0].start.tool,
            "command": runs[0].start.command,
            "complete": job.recordings.is_complete(),
            "gaps": job.recordings.gaps().into_iter().map(gap_row).collect::<Vec<_>>(),
            "crashes": crashes.collect::<Vec<_>>(),
            "lost_events": runs.iter().try_fold(0u64, |sum, run| Some(sum.saturating_add(run.lost_events?))),
            "notices": job.recordings.caveats(),
            "wall_ns": job.recordings.wall_ns(),
            "slowest_recording": slowest,
            "slowest_rank": slowest.and_then(|run| runs[run].start.rank),
        }),
        ranks: runs.iter().enumerate().map(|(place, run)| rank(job, place, run)).collect(),
        functions: rows_if(!of_heap && !of_programs),
        samples: job.samples.as_ref().and_then(Samples::of),
        edges: match of_heap || of_programs {
            true => json!([]),
            false => {
                json!(super::edges(&job.particulars.edges, &job.frames, &edge_columns, |it, _| job
                    .recordings
                    .is_known(it)))
            }
        },
        // A module counts once, however many ranks have it.
        coverage: json!(CoverageRow::of(job.particulars.modules.values(), None)),
        heap: of_heap.then(|| Heap {
            totals: totals(job, &job.tally.totals()),
            estimated: is_estimate,
            functions: rows_if(true),
        }),
        programs: rows_if(of_programs),
        processes: Lazy(|| {
            let row = |(recording, process): &(usize, _)| InRecording {
                recording: *recording,
                row: json!(processes::row(process)),
            };
            processes.clone().map(row)
        }),
    };
    if measures.source == Source::Stacks && !of_heap {
        (report.whole["totals"], report.whole["estimated"]) =
            (totals(job, &job.tally.totals()).into(), is_estimate.into());
    }
    super::print(&report, out)
}

fn if_known(job: &Ranks, measure: &Measure, value: impl Serialize) -> Value {
    json!(job.recordings.is_known(measure).then_some(value))
}

fn totals(job: &Ranks, totals: &Weights) -> Map<String, Value> {
    let measures = job.recordings.measures.list.iter();
    let figures = measures.map(|measure| (measure.key.clone(), if_known(job, measure, totals[measure.index])));
    figures.chain(growth(job, job.recordings.measures.growth(totals))).collect()
}

/// Only a heap has this field.
fn growth(job: &Ranks, bytes: i64) -> Option<(String, Value)> {
    let gained = job.recordings.measures.list.iter().find(|measure| measure.key == Measures::GAINED_KEY)?;
    Some(("growth_bytes".into(), if_known(job, gained, bytes)))
}

fn rank(job: &Ranks, place: usize, run: &Run) -> Value {
    let share = &job.tally.shares[place];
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
        "totals": totals(job, &share.totals),
    })
}

fn row(job: &Ranks, frame: &Frame, spreads: &[Spread]) -> Value {
    let path = Some(frame.module.as_str()).filter(|path| !path.is_empty());
    let mut row = json!({
        "name": frame.name,
        "module": path.map(file_name),
        "module_path": path,
        "file": frame.file,
        "line": frame.line,
    });
    if job.recordings.measures.source == Source::Calls {
        let [calls, time] = [Measures::CALLS, Measures::TIME].map(|it| frame.bound(&job.recordings.measures.list[it]));
        (row["partial"], row["time_bound"]) = (json!(calls != Bound::Exact), json!(time));
    }
    if let Some((key, bytes)) = growth(job, job.tally.growth(frame)) {
        row[key] = bytes;
    }
    for (column, spread) in job.tally.columns.iter().zip(spreads) {
        let across = json!({
            "least": spread.least,
            "mean": spread.sum as f64 / job.recordings.runs.len() as f64,
            "most": spread.most,
            "most_recording": spread.most_at,
            "most_rank": job.recordings.runs[spread.most_at].start.rank,
        });
        row[&column.key] = if_known(job, &column.measure, spread.sum);
        row["across_ranks"][&column.key] = if_known(job, &column.measure, across);
    }
    row
}
