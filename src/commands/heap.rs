//! `informer heap`

mod call_log;

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::{Result, anyhow, ensure};
use observe::heap::{CallLog, Options, Pool, Suppressions};
use recording::Exit;
use report::Contents;
use report::heap::{Measure, View};
use report::text::{counted, size};

use self::call_log::Printer;
use super::report::Table;
use crate::recorded::{Recording, exit_as, say_caveats};
use crate::terminal::{palette, say};

/// As LeakSanitizer's.
const LEAKED: u8 = 23;
const LARGEST_SAMPLE: u64 = 1 << 40;

/// Record who allocates, what is alive at the peak, and what leaks
#[derive(clap::Args)]
pub struct Arguments {
    /// Record one allocation for about every SIZE bytes, such as 512K, and give estimates
    #[arg(long, value_name = "SIZE", value_parser = parse_sample, conflicts_with_all = ["fail_on_leak", "suppressions"])]
    sample: Option<u64>,
    /// Print each call of the allocator to standard error
    #[arg(long)]
    log: bool,
    /// Also record a pool's own functions; :N says which argument is the size or the block [default: the first]
    #[arg(long = "pool", value_name = "ALLOC[:N],FREE[:N]")]
    pools: Vec<Pool>,
    /// Exit with status 23 if the command succeeds but has lost memory
    #[arg(long)]
    fail_on_leak: bool,
    /// Do not count as lost what a leak:PATTERN line of this file matches, as with LeakSanitizer
    #[arg(long, value_name = "FILE")]
    suppressions: Option<PathBuf>,
    /// Look for separate debug files here, as in /usr/lib/debug
    #[arg(long = "debug-dir", value_name = "DIR")]
    debug_folders: Vec<PathBuf>,
    #[command(flatten)]
    recording: Recording,
}

fn parse_sample(text: &str) -> Result<u64> {
    let size = parse_size::parse_size(text).map_err(|error| anyhow!("{error}; give a size such as 512K"))?;
    ensure!((1..=LARGEST_SAMPLE).contains(&size), "give a size from 1 byte to 1 TiB");
    Ok(size)
}

fn read_suppressions(path: &Path) -> Result<Suppressions> {
    let text = std::fs::read_to_string(path).map_err(|error| error.to_string());
    text.and_then(|text| text.parse()).map_err(|cause| {
        anyhow!(
            "cannot use the suppressions in {path:?}: {cause}\n  Give a UTF-8 file with a leak:PATTERN on each line."
        )
    })
}

pub fn run(arguments: Arguments) -> Result<ExitCode> {
    let Arguments { sample, log, pools, fail_on_leak, suppressions, debug_folders, recording } = arguments;
    ensure!(pools.len() <= Pool::MOST, "at most {} pools can be named", Pool::MOST);
    let suppressions = suppressions.as_deref().map(read_suppressions).transpose()?.unwrap_or_default();
    let run = recording.run()?;
    ensure!(
        !(fail_on_leak && run.is_attached()),
        "--fail-on-leak needs the whole run, since an older block may point to a new one\n  Start the program under informer."
    );
    let call_log = log.then(|| Box::new(Printer::new(run.is_attached())) as Box<dyn CallLog>);

    let contents = Arc::new(Mutex::new(Contents::default()));
    let gathered = contents.clone();
    let destination = recording.destination(Some(Box::new(move |chunk| {
        _ = gathered.lock().unwrap_or_else(PoisonError::into_inner).add_records(chunk);
    })));
    let options = Options { sample, pools, suppressions, call_log, debug_folders };
    let outcome = observe::heap::record(&run, destination, options)?;
    let contents = contents.lock().unwrap_or_else(PoisonError::into_inner);

    say_caveats(&outcome);
    let totals = report::heap::totals(&contents);
    let has_leaked = fail_on_leak && totals.lost_blocks > 0;
    let views = if has_leaked { &[View::Summary, View::Lost][..] } else { &[View::Summary] };
    let options = report::heap::Options { measure: Measure::Peak, rows: None, palette: palette(&io::stderr()) };
    let mut summary = Vec::new();
    report::heap::write(&contents, views, options, &mut summary)?;
    say(&format!(
        "{}  {}; {}. Wrote {} to {}.\n  Next: `{}` for the functions, stacks and leaks.",
        String::from_utf8_lossy(&summary),
        counted(outcome.processes, "process"),
        crate::aim::ending(&outcome),
        size(outcome.recording_size),
        recording.name(),
        recording.reader("report"),
    ));
    if fail_on_leak && outcome.exit == Some(Exit::Code(0)) {
        if has_leaked {
            return Ok(ExitCode::from(LEAKED));
        }
        let is_checked = report::heap::is_measured(&contents) && contents.is_complete();
        ensure!(is_checked, "--fail-on-leak cannot pass, since the heap was not measured to the end");
    }
    Ok(exit_as(outcome.exit))
}

#[derive(clap::Args)]
#[group(id = "heap")]
#[command(next_help_heading = "Heap recordings")]
pub struct ReportOptions {
    /// What to show; --sort takes peak, allocations, bytes, temporary, leaked, lost or mapped [default: all but the trees]
    #[arg(long = "show", value_name = "VIEW", value_delimiter = ',')]
    views: Vec<Shown>,
}

impl ReportOptions {
    pub fn is_asked_for(&self) -> bool {
        !self.views.is_empty()
    }
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Shown {
    Summary,
    Functions,
    Stacks,
    Leaks,
    TopDown,
    BottomUp,
    Sizes,
    Timeline,
}

#[derive(Clone, Copy, Default, clap::ValueEnum)]
enum Column {
    #[default]
    Peak,
    Allocations,
    Bytes,
    Temporary,
    Leaked,
    Lost,
    Mapped,
}

pub fn report(contents: &Contents, table: &Table, options: &ReportOptions, out: &mut dyn Write) -> Result<()> {
    let measure = match table.column()? {
        Column::Peak => Measure::Peak,
        Column::Allocations => Measure::Allocations,
        Column::Bytes => Measure::Bytes,
        Column::Temporary => Measure::Temporary,
        Column::Leaked => Measure::Leaked,
        Column::Lost => Measure::Lost,
        Column::Mapped => Measure::Mapped,
    };
    let view = |shown: &Shown| match shown {
        Shown::Summary => View::Summary,
        Shown::Functions => View::Functions,
        Shown::Stacks => View::Stacks,
        Shown::Leaks => View::Leaks,
        Shown::TopDown => View::TopDown,
        Shown::BottomUp => View::BottomUp,
        Shown::Sizes => View::Sizes,
        Shown::Timeline => View::Timeline,
    };
    let views = match &options.views[..] {
        [] => vec![View::Summary, View::Functions, View::Stacks, View::Leaks, View::Sizes, View::Timeline],
        chosen => chosen.iter().map(view).collect(),
    };
    let options = report::heap::Options { measure, rows: table.top, palette: table.palette() };
    Ok(report::heap::write(contents, &views, options, out)?)
}
