//! Writes recordings in the formats of other viewers, and as a page of its own. One module for each format.

mod callgrind;
mod dot;
mod firefox;
mod folded;
mod html;
mod lines;
mod massif;
mod perfetto;
mod pprof;
mod spelled_out;

use std::io::Write;

use model::signal_name;
use query::Error;
use query::merge::Recordings;
use query::walk::Step;
use recording::calls::Leave;
use recording::samples::Wait;

/// How much of a command line names an export.
const TITLE_WIDTH: usize = 120;
/// Commands of processes are cut to this.
const COMMAND_WIDTH: usize = 200;
/// The number of steps in which the busy cores are given.
const CORE_STEPS: usize = 500;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Html,
    Perfetto,
    Pprof,
    Folded,
    Callgrind,
    Dot,
    Firefox,
    Massif,
}

impl Format {
    /// How often each recording is read.
    pub fn passes(self) -> usize {
        if matches!(self, Self::Dot | Self::Firefox) { 2 } else { 1 }
    }
}

#[derive(Clone, Copy)]
pub struct Options<'a> {
    /// The figure of a format that has room for one, and the first of the others.
    pub measure: Option<&'a str>,
    /// The most functions in a call graph.
    pub nodes: usize,
}

/// What the export leaves out is added to the recordings' caveats.
pub fn write(recordings: &mut Recordings, format: Format, options: Options, out: &mut dyn Write) -> Result<(), Error> {
    let measure = &recordings.measure(options.measure)?;
    match format {
        Format::Html => html::write(recordings, measure, out),
        Format::Perfetto => perfetto::write(recordings, out),
        Format::Pprof => pprof::write(recordings, measure, out),
        Format::Folded => folded::write(recordings, measure, out),
        Format::Callgrind => callgrind::write(recordings, measure, out),
        Format::Firefox => firefox::write(recordings, out),
        Format::Massif => massif::write(recordings, out),
        Format::Dot => dot::write(recordings, measure, options.nodes, out),
    }?;
    recordings.require(measure)
}

const WAITING_FOR_A_CORE: &str = "[waiting for a core]";

/// The name of a last frame that stands for a wait.
fn wait_remark(wait: &Wait) -> String {
    let call = wait.call.as_ref().map(|call| format!(" in {call}")).unwrap_or_default();
    format!("[blocked{call}{}]", wait.on.as_ref().map(|on| format!(" on {on}")).unwrap_or_default())
}

/// How a call ended, unless it returned.
fn unusual_end(how: Leave) -> Option<&'static str> {
    match how {
        Leave::Returned => None,
        Leave::Unwound => Some("unwound"),
        Leave::Inferred => Some("end not seen"),
        Leave::Suspended => Some("suspended"),
        Leave::Unfinished => Some("never returned"),
        Leave::Clipped => Some("cut by the time range"),
    }
}

fn signal_remark(step: Step) -> Option<String> {
    match step {
        Step::Signal(number) => Some(format!("{} is caught", signal_name(number))),
        Step::End { signal: signal @ 1.. } => Some(format!("killed by {}", signal_name(signal))),
        _ => None,
    }
}
