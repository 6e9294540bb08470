//! `informer report`

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, anyhow, ensure};
use clap::ValueEnum;
use recording::Tool;
use recording::filter::Pattern;
use report::{CallPaths, Contents};
use text::Palette;

use super::{heap, merge, time, trace};
use crate::narrowing::Narrowing;
use crate::reading;
use crate::recorded::DEFAULT_RECORDING;
use crate::terminal::{Watched, page, palette};

/// Sum up a recording
#[derive(clap::Args)]
pub struct Arguments {
    /// Print one JSON object with every figure
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    table: Table,
    #[command(flatten)]
    views: Views,
    /// The recording to read; several, such as a job's ranks, are merged
    #[arg(default_value = DEFAULT_RECORDING, value_name = "RECORDING")]
    recordings: Vec<PathBuf>,
    #[command(flatten)]
    processes: time::ReportOptions,
    #[command(flatten)]
    heap: heap::ReportOptions,
    #[command(flatten)]
    narrowing: Narrowing,
}

#[derive(clap::Args)]
struct Views {
    /// Show the merged call tree of a trace, in which all calls by one path share a line
    #[arg(long = "call-tree")]
    paths: bool,
    /// Show the callers and callees of the functions that match
    #[arg(long = "callers", visible_aliases = ["callees", "function"], value_name = "GLOB", conflicts_with = "paths")]
    neighbours: Vec<Pattern>,
}

/// The options that every tool's tables take.
#[derive(clap::Args)]
pub struct Table {
    /// The column to sort by, such as total, self, calls, median, p99, longest or name for a trace
    #[arg(long, value_name = "COLUMN")]
    pub sort: Option<String>,
    /// Show only the first rows of each table
    #[arg(long, value_name = "ROWS")]
    pub top: Option<usize>,
}

impl Table {
    /// The column that `--sort` names among this tool's.
    pub fn column<Column: ValueEnum + Default>(&self) -> Result<Column> {
        let Some(name) = &self.sort else { return Ok(Column::default()) };
        Column::from_str(name, true).map_err(|_| {
            let known = Column::value_variants()
                .iter()
                .filter_map(|column| Some(column.to_possible_value()?.get_name().to_owned()));
            anyhow!(
                "this recording has no column {name:?}\n  Sort by one of: {}.",
                known.collect::<Vec<_>>().join(", ")
            )
        })
    }

    pub fn palette(&self) -> Palette {
        palette(&std::io::stdout())
    }
}

pub fn run(arguments: Arguments) -> Result<ExitCode> {
    let Arguments { json, table, views, recordings, narrowing, processes, heap } = &arguments;
    let [recording] = &recordings[..] else {
        ensure!(
            !views.paths && views.neighbours.is_empty() && !heap.is_asked_for() && !processes.names_a_view(),
            "this view takes one recording\n  `informer export --to html` has the trees of several."
        );
        return merge::report(recordings, processes.is_asked_for(), narrowing, *json, table);
    };
    reading::show(recording, narrowing, |file| {
        if views.paths || !views.neighbours.is_empty() {
            return show_paths(file, views, *json, table);
        }
        let contents = Contents::read(file)?;
        let shown = page(|out| {
            if !*json {
                report::crash::write(&contents, out)?;
            }
            match contents.start.tool {
                Tool::Trace if *json => {
                    Ok(report::write_json(&contents, table.column::<trace::Column>()?.into(), out)?)
                }
                _ if *json => Ok(report::write_json(&contents, report::FunctionOrder::Total, out)?),
                Tool::Trace if !processes.is_asked_for() => trace::report(&contents, table, out),
                Tool::Heap if !processes.is_asked_for() => heap::report(&contents, table, heap, out),
                _ => time::report(&contents, table, processes, out),
            }
        })?;
        Ok(shown.map(|()| contents))
    })
}

fn show_paths(file: Watched, views: &Views, json: bool, table: &Table) -> Result<Option<Contents>> {
    let (mut contents, paths) = CallPaths::read(file)?;
    ensure!(contents.start.tool == Tool::Trace, "this recording is not a trace, so it has no calls");
    contents.note_misses("--callers", &views.neighbours);
    let (order, limit) = (table.column::<trace::Column>()?.into(), table.top.unwrap_or(usize::MAX));
    let shown = page(|out| {
        if json {
            let neighbours = (!views.neighbours.is_empty()).then_some((&paths, &views.neighbours[..]));
            return Ok(report::write_json_with(&contents, order, views.paths.then_some(&paths), neighbours, out)?);
        }
        report::crash::write(&contents, out)?;
        if views.paths {
            paths.write_tree(&contents, limit, table.palette(), out)?;
        } else {
            paths.write_neighbours(&contents, &views.neighbours, limit, table.palette(), out)?;
        }
        Ok(report::write_coverage(&contents, out)?)
    })?;
    Ok(shown.map(|()| contents))
}
