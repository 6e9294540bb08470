//! The options that narrow a recording down, when it is recorded or read, and that name its functions.

use std::fmt::Display;
use std::fs::File;
use std::io::{self, BufWriter, Read, Seek, Write};
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, ensure};
use output::Inputs;
use query::Contents;
use query::narrow::{self, Naming};
use recording::Source;
use recording::filter::{Filter, Pattern};

use crate::terminal::spare_from_output;

#[derive(clap::Args)]
#[command(next_help_heading = "Filters")]
pub struct Filters {
    /// Keep only these functions, and what runs under them
    #[arg(short = 'F', long = "filter", value_name = "GLOB")]
    only: Vec<Pattern>,
    /// Drop these functions, and what runs under them
    #[arg(short = 'N', long = "notrace", value_name = "GLOB")]
    not: Vec<Pattern>,
    /// Keep this many levels of calls, from the top or from each function that -F names
    #[arg(short = 'D', long, value_parser = clap::value_parser!(u32).range(1..))]
    depth: Option<u32>,
    /// Drop the calls that take less than this, such as 10us
    #[arg(short = 't', long = "time-filter", value_name = "TIME", value_parser = parse_time)]
    least: Option<u64>,
    /// Keep only the functions of these source files or folders
    #[arg(short = 'L', long = "source", value_name = "GLOB")]
    sources: Vec<Pattern>,
    /// Drop the functions of these source files or folders
    #[arg(long = "not-source", value_name = "GLOB")]
    not_sources: Vec<Pattern>,
    /// Keep only these threads, counted from 1 in the order of their starts
    #[arg(long = "thread", value_name = "NUMBER", value_delimiter = ',', value_parser = clap::value_parser!(u32).range(1..))]
    threads: Vec<u32>,
    /// Keep only the threads with these ids
    #[arg(long = "tid", value_name = "TID", value_delimiter = ',')]
    tids: Vec<i32>,
    /// Keep only this span, counted from the start, such as 1.5s..2s, ..300ms or 4s..
    #[arg(short = 'r', long = "time", alias = "time-range", value_name = "FROM..TO", value_parser = parse_span)]
    span: Option<RangeInclusive<u64>>,
}

impl Filters {
    pub fn filter(&self) -> Filter {
        Filter {
            only: self.only.clone(),
            not: self.not.clone(),
            sources: self.sources.clone(),
            not_sources: self.not_sources.clone(),
            depth: self.depth,
            least_ns: self.least,
            threads: self.threads.clone(),
            tids: self.tids.clone(),
            span_ns: self.span.clone(),
        }
    }
}

pub fn parse_time(text: &str) -> Result<u64> {
    text::parse_duration(text).map_err(anyhow::Error::msg)
}

fn parse_span(text: &str) -> Result<RangeInclusive<u64>> {
    let ends = text.split_once("..").or_else(|| text.split_once('~'));
    let (from, to) = ends.ok_or_else(|| anyhow!("give a span such as 1.5s..2s, ..300ms or 4s.."))?;
    let end = |text: &str, open: u64| if text.trim().is_empty() { Ok(open) } else { parse_time(text) };
    let span = end(from, 0)?..=end(to, u64::MAX)?;
    ensure!(!span.is_empty(), "the span ends before it starts");
    Ok(span)
}

#[derive(clap::Args)]
pub struct Narrowing {
    /// Find the unstripped files of the recording's modules in this folder, by build id
    #[arg(long, value_name = "DIR")]
    symbols: Vec<PathBuf>,
    #[command(flatten)]
    filters: Filters,
}

impl Narrowing {
    /// The recording, or if the options change it, a temporary copy that is filtered and named.
    pub fn open(&self, path: &Path) -> Result<File> {
        let file = recording::open(path).map_err(|error| {
            anyhow!("cannot open {path:?}: {error}\n  Name a recording, or make one with `informer trace -- COMMAND`.")
        })?;
        self.apply(path, file)
    }

    /// The same, for a recording that is open.
    pub fn apply(&self, path: &Path, file: File) -> Result<File> {
        spare_from_output(&Inputs::default().files("the recording that is read", [path]))?;
        for folder in &self.symbols {
            folder.metadata().map_err(|error| anyhow!("cannot use --symbols {folder:?}: {error}"))?;
        }
        self.narrow(file, output::is_being_written(path)).map_err(|error| match error.downcast() {
            Ok(query::Error::Recording(cause)) => anyhow!("cannot read {path:?}: {cause}"),
            Ok(query::Error::Output(cause)) => cannot_copy(path, cause),
            Ok(refusal) => refusal.into(),
            Err(other) => other,
        })
    }

    fn narrow(&self, mut file: File, is_unfinished: bool) -> Result<File> {
        let filter = self.filters.filter();
        if filter.is_empty() && self.symbols.is_empty() && !is_unfinished && !debuginfo::debuginfod::is_configured() {
            return Ok(file);
        }
        // It is read more than once, and must be the same each time.
        if file.rewind().is_err() || is_unfinished {
            let length = file.metadata().ok().filter(|_| is_unfinished).map_or(u64::MAX, |about| about.len());
            file = temporary(|out| Ok(io::copy(&mut Read::by_ref(&mut file).take(length), out).map(drop)?))?;
        }
        let survey = Contents::survey(&file)?;
        let is_heap = survey.heap.summary.is_some();
        ensure!(
            filter.is_empty() || survey.source() == Source::Calls || survey.has_samples() || is_heap,
            "this recording has no calls, samples or allocations for {} to filter",
            filter.options().join(" ")
        );
        ensure!(
            !is_heap || (filter.least_ns.is_none() && filter.threads.is_empty() && filter.tids.is_empty()),
            "a heap is summed up over all threads and calls, so -t, --thread and --tid cannot filter it\n  Use -F, -N or --time."
        );
        ensure!(
            !is_heap || filter.span_ns.is_none() || survey.heap.history.is_known(),
            "this recording has no steps in time for --time to choose from\n  Record it again with this informer."
        );
        ensure!(
            filter.least_ns.is_none() || !survey.has_samples(),
            "samples do not tell how long one call took, so -t cannot filter them\n  Record with `informer trace` for that."
        );
        let naming = Naming::find(&survey, &self.symbols)?;
        file.rewind()?;
        if filter.is_empty() && naming.is_empty() && !is_unfinished {
            return Ok(file);
        }
        Ok(temporary(|out| narrow::copy(&file, survey, &filter, naming, is_unfinished, out))?)
    }
}

/// The file, or a temporary copy if it is a pipe.
pub fn seekable(path: &Path, mut file: File) -> Result<File> {
    if file.stream_position().is_ok() {
        return Ok(file);
    }
    temporary(|out| Ok(io::copy(&mut file, out).map(drop)?)).map_err(|cause| cannot_copy(path, cause))
}

fn cannot_copy(path: &Path, cause: impl Display) -> anyhow::Error {
    anyhow!("cannot make a temporary copy of {path:?}: {cause}\n  Set TMPDIR to a folder with room for the recording.")
}

fn temporary(fill: impl FnOnce(&mut dyn Write) -> Result<(), query::Error>) -> Result<File, query::Error> {
    let mut out = BufWriter::new(tempfile::tempfile()?);
    fill(&mut out)?;
    let mut file = out.into_inner().map_err(io::IntoInnerError::into_error)?;
    file.rewind()?;
    Ok(file)
}
