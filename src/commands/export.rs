//! `informer export`

use std::io::{self, BufWriter, IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Result, anyhow, ensure};
use output::{Draft, Inputs, Kind, Readers};
use report::export::{self, Format, Options};
use text::{command_line, size};

use crate::narrowing::Narrowing;
use crate::reading;
use crate::recorded::DEFAULT_RECORDING;
use crate::terminal::{Progress, page, say};

/// Write a recording as a page of pictures, or for another viewer
#[derive(clap::Args)]
pub struct Arguments {
    /// What to write
    #[arg(long, value_name = "FORMAT")]
    to: To,
    /// Where to write it, or - for standard output [default: standard output for folded and dot, and else a file]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// The measure to show, or to show first, such as time, calls, peak, leaked or cpu [default: the recording's first]
    #[arg(short, long)]
    measure: Option<String>,
    /// Export the processes of a recording of any tool
    #[arg(long)]
    processes: bool,
    /// The most functions in a call graph
    #[arg(long, value_name = "NUMBER", default_value_t = 30, value_parser = clap::value_parser!(u32).range(1..))]
    nodes: u32,
    /// The recordings to read; several are merged
    #[arg(default_value = DEFAULT_RECORDING, value_name = "RECORDING", value_parser = reading::recording_path())]
    recordings: Vec<PathBuf>,
    #[command(flatten)]
    narrowing: Narrowing,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum To {
    /// One page that opens offline
    Html,
    /// A timeline for Perfetto
    Perfetto,
    /// A profile's samples for the Firefox Profiler
    Firefox,
    /// A heap over time for ms_print or massif-visualizer
    Massif,
    /// A profile for pprof
    Pprof,
    /// Stacks for flamegraph.pl, inferno or speedscope
    Folded,
    /// A profile for KCachegrind or callgrind_annotate
    Callgrind,
    /// The call graph for Graphviz
    Dot,
}

impl To {
    /// With the file that it goes to if none is named, and what to do with a file, which stands for `{}`.
    fn particulars(self) -> (Format, &'static str, &'static str) {
        match self {
            Self::Html => (Format::Html, "informer.html", "open it in a browser"),
            Self::Perfetto => (Format::Perfetto, "informer.pftrace", "open it in Perfetto's viewer"),
            Self::Firefox => (Format::Firefox, "informer.firefox.json", "load it in the Firefox Profiler"),
            Self::Massif => (Format::Massif, "massif.out.informer", "`ms_print {}`"),
            Self::Pprof => (Format::Pprof, "informer.pb.gz", "`go tool pprof {}`"),
            Self::Folded => (Format::Folded, "-", "`flamegraph.pl {} > flames.svg`"),
            Self::Callgrind => (Format::Callgrind, "callgrind.out.informer", "`kcachegrind {}`"),
            Self::Dot => (Format::Dot, "-", "`dot -Tsvg {} > graph.svg`"),
        }
    }
}

pub fn run(arguments: Arguments) -> Result<ExitCode> {
    let Arguments { to, output, measure, processes, nodes, recordings, narrowing } = &arguments;
    let (format, usual_name, next) = to.particulars();
    let (path, sources) = (output.as_deref().unwrap_or(usual_name.as_ref()), recordings);
    if path != "-" {
        output::reserve(path, Kind::Export, &Inputs::default().files("a recording", sources))?;
        output::clean_up_on_signals(say)?;
    }
    let progress = Progress::over(sources.len() * format.passes());
    let mut recordings = reading::open(sources, *processes, narrowing, &progress)?;
    let options = Options { measure: measure.as_deref(), nodes: *nodes as usize };
    let write = |out: &mut dyn Write| {
        let written = export::write(&mut recordings, format, options, out).map_err(reading::plain);
        progress.clear();
        written
    };
    if path == "-" {
        if io::stdout().is_terminal() {
            ensure!(
                !matches!(format, Format::Perfetto | Format::Pprof),
                "this format is not text\n  Name a file with -o."
            );
            progress.clear();
        }
        page(write)?;
        return Ok(reading::conclude(&recordings.caveats(), recordings.is_damaged()));
    }
    write_file(path, sources, write).map_err(|error| match error.downcast::<io::Error>() {
        Ok(cause) => anyhow!("cannot write {path:?}: {cause}\n  Name another file with -o."),
        Err(other) => other,
    })?;
    let status = reading::conclude(&recordings.caveats(), recordings.is_damaged());
    if let Some(file) = path.metadata().ok().filter(|file| file.is_file()) {
        let name = command_line([&*path.to_string_lossy()], usize::MAX);
        say(&format!("Wrote {} to {name}.\n  Next: {}.", size(file.len()), next.replace("{}", &name)));
    }
    Ok(status)
}

/// An earlier file is replaced only by a whole one.
fn write_file(path: &Path, sources: &[PathBuf], write: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
    let (file, draft) = Draft::create(path, Readers::OfAll(sources))?;
    let mut out = BufWriter::with_capacity(1 << 16, file);
    write(&mut out)?;
    out.flush()?;
    Ok(draft.replace()?)
}
