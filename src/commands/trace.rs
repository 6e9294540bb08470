//! `informer trace`

use std::io::{self, BufWriter};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use engine::session::{Outcome, Run};
use output::Inputs;
use report::replay::{self, Live};
use text::{Wildcard, count, counted, duration, size};
use tools::recorder::{Destination, Listener};
use tools::trace::{Choice, LONGEST_STRING, Options, Totals};

use crate::aim::{self, Overhead};
use crate::narrowing::Filters;
use crate::recorded::{Recording, exit_as, say_caveats};
use crate::terminal::{palette, say};

/// From this share of a program's time on, the cost of tracing distorts its times.
const MUCH_PERCENT: u64 = 20;

/// Record every call of a program, with its output in place
#[derive(clap::Args)]
pub struct Arguments {
    /// Print the call tree to standard error while the program runs
    #[arg(long)]
    live: bool,
    /// Trace the modules whose name or path matches [default: all but the C and C++ runtime libraries]
    #[arg(long = "module", value_name = "GLOB", value_parser = |text: &str| anyhow::Ok(Wildcard::shell(text)))]
    modules: Vec<Wildcard>,
    /// Record the arguments and results of the functions that match, typed from DWARF or from a C prototype,
    /// such as 'int open_map(const char *path, int zoom)'
    #[arg(short = 'A', long = "args", value_name = "GLOB")]
    arguments: Vec<Choice>,
    /// Also record the calls that traced code makes into other libraries, with the values of common libc functions
    #[arg(long = "libcalls")]
    library_calls: bool,
    /// Cut each recorded string at this length
    #[arg(long, value_name = "BYTES", default_value_t = 200)]
    #[arg(value_parser = clap::value_parser!(u16).range(1..=LONGEST_STRING as i64))]
    string_length: u16,
    /// Put the lines that the program writes to this file in the tree, as those of syslog are
    #[arg(long = "log", visible_alias = "log-file", value_name = "FILE")]
    logs: Vec<PathBuf>,
    /// Look for separate debug files here, as in /usr/lib/debug
    #[arg(long = "debug-dir", value_name = "DIR")]
    debug_folders: Vec<PathBuf>,
    /// Keep only this much of the end, such as 2s, in fixed memory; write it at a crash, at the end and on SIGUSR1
    #[arg(long, value_name = "TIME", value_parser = aim::parse_duration, conflicts_with = "live")]
    last: Option<Duration>,
    #[command(flatten)]
    overhead: Overhead,
    #[command(flatten)]
    recording: Recording,
    #[command(flatten)]
    filters: Filters,
}

pub fn run(arguments: Arguments) -> anyhow::Result<ExitCode> {
    let Arguments {
        live,
        modules,
        arguments,
        library_calls,
        string_length,
        logs,
        debug_folders,
        last,
        overhead,
        recording,
        filters,
    } = arguments;
    let (filter, string_length) = (filters.filter(), string_length.into());
    let inputs = Inputs::default().files("a log that --log names", &logs);
    let mut counting = aim::spelled("--module", &modules);
    counting.extend(library_calls.then(|| "--libcalls".into()));
    let options = Options { modules, debug_folders, filter, arguments, string_length, library_calls, logs };
    let destination = Destination { last, ..recording.destination(counting, live.then(live_printer)) };
    let run = Run { max_overhead: overhead.max_overhead, ..recording.run_sparing(inputs)? };
    let (outcome, totals) = tools::trace::record(&run, destination, options)?;
    say_caveats(&outcome);
    let Totals { calls, functions_called, functions_found, functions_skipped, threads, cost_ns } = totals;
    say(&format!(
        "{} to {} in {} of {}; {}.\n  Traced {} of {}. Wrote {} to {}.{}\n  Next: `{}` for the call tree, or `{}` for the times.",
        counted(calls, "call"),
        counted(functions_called, "function"),
        counted(threads.into(), "thread"),
        counted(outcome.processes, "process"),
        aim::ending(&outcome),
        count(functions_found - functions_skipped),
        counted(functions_found, "function"),
        size(outcome.stored.size),
        recording.name(),
        slowdown(cost_ns, &outcome),
        recording.reader("replay"),
        recording.reader("report"),
    ));
    Ok(exit_as(outcome.exit))
}

/// A line on how much tracing has slowed the run.
fn slowdown(cost_ns: u64, outcome: &Outcome) -> String {
    let waited_ns: u64 = outcome.gaps.iter().filter_map(|gap| gap.waited_ns).sum();
    let whole_ns = (outcome.cpu_time.as_nanos() as u64).max(cost_ns) + waited_ns;
    let percent = 100 * (cost_ns + waited_ns) / whole_ns.max(1);
    let advice = " `informer profile` gives true times at a few percent.";
    match percent {
        0 => "\n  Tracing took under 1% of the program's time.".into(),
        _ => {
            let (cost, advice) = (duration(cost_ns + waited_ns), if percent >= MUCH_PERCENT { advice } else { "" });
            format!("\n  Tracing took about {cost}, {percent}% of the program's time.{advice}")
        }
    }
}

fn live_printer() -> Listener {
    let mut live = Some(Live::new(replay::Options { palette: palette(&io::stderr()), ..replay::Options::default() }));
    // Once the reader has left, the recording carries on alone.
    Box::new(move |chunk| _ = live.take_if(|live| live.print(chunk, &mut BufWriter::new(io::stderr())).is_err()))
}
