//! `informer report`

use std::process::ExitCode;

use anyhow::{Result, anyhow};
use clap::ValueEnum;
use recording::Tool;
use report::Contents;
use report::text::Palette;

use super::{heap, time, trace};
use crate::reading::Reading;
use crate::terminal::{page, palette};

/// Sum up a recording
#[derive(clap::Args)]
pub struct Arguments {
    /// Print one JSON object with every figure
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    table: Table,
    #[command(flatten)]
    reading: Reading,
    #[command(flatten)]
    processes: time::ReportOptions,
    #[command(flatten)]
    heap: heap::ReportOptions,
}

/// The options that every tool's tables take.
#[derive(clap::Args)]
pub struct Table {
    /// The column to sort by, such as total, self, calls or name for a trace
    #[arg(long, value_name = "COLUMN")]
    sort: Option<String>,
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
    let Arguments { json, table, reading, processes, heap } = &arguments;
    reading.show(|file| {
        let contents = Contents::read(file)?;
        let shown = page(|out| match contents.start.tool {
            Tool::Trace if *json => Ok(report::write_json(&contents, table.column::<trace::Column>()?.into(), out)?),
            _ if *json => Ok(report::write_json(&contents, report::FunctionOrder::Total, out)?),
            Tool::Trace if !processes.is_asked_for() => trace::report(&contents, table, out),
            Tool::Heap if !processes.is_asked_for() => heap::report(&contents, table, heap, out),
            _ => time::report(&contents, table, processes, out),
        })?;
        Ok(shown.map(|()| contents))
    })
}
