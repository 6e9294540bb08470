//! `informer time`

use std::io::{self, Write};
use std::process::ExitCode;
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::Result;
use report::Contents;
use report::processes::{COMMAND_WIDTH, Gathering, Options, Order, Processes, View};
use text::size;

use super::report::Table;
use crate::recorded::{Recording, exit_as, say_caveats};
use crate::terminal::{palette, say};

const SUMMARY: [View; 4] = [View::Totals, View::Programs, View::Slowest, View::Cores];

/// Time every process that a command starts
#[derive(clap::Args)]
pub struct Arguments {
    /// Show this many rows of each table in the summary
    #[arg(long, value_name = "ROWS", default_value_t = 10)]
    top: usize,
    /// Print no summary
    #[arg(short, long)]
    quiet: bool,
    /// Leave this program or script untraced, with all that it starts
    #[arg(long, value_name = "NAME")]
    let_go: Vec<String>,
    #[command(flatten)]
    recording: Recording,
}

pub fn run(arguments: Arguments) -> Result<ExitCode> {
    let Arguments { top, quiet, let_go, recording } = arguments;
    // The summary is gathered on the way, since the recording may go to a pipe or to /dev/null.
    let gathering = Arc::new(Mutex::new(Gathering::new(Some(COMMAND_WIDTH))));
    let listener = (!quiet).then(|| -> tools::recorder::Listener {
        let gathering = gathering.clone();
        Box::new(move |chunk| _ = gathering.lock().unwrap_or_else(PoisonError::into_inner).add_records(chunk))
    });
    let destination = recording.destination(crate::aim::spelled("--let-go", &let_go), listener);
    let path = destination.path.clone();
    let run = engine::session::Run { unfollowed: let_go, ..recording.run()? };
    let outcome = tools::time::record(&run, destination)?;
    if !quiet {
        let processes = std::mem::take(&mut *gathering.lock().unwrap_or_else(PoisonError::into_inner)).finish();
        let options = Options { rows: Some(top), palette: palette(&io::stderr()), ..Options::default() };
        let mut summary = b"\ninformer: ".to_vec();
        processes.write(if outcome.processes > 1 { &SUMMARY } else { &SUMMARY[..2] }, options, &mut summary)?;
        summary.push(b'\n');
        _ = io::stderr().write_all(&summary);
    }
    say_caveats(&outcome);
    if !quiet && path.is_file() {
        say(&format!(
            "Wrote {} to {}.\n  Next: `{}` for the process tree, and the chain that decided the wall time.",
            size(outcome.stored.size),
            recording.name(),
            recording.reader("report")
        ));
    }
    Ok(exit_as(outcome.exit))
}

#[derive(clap::Args)]
#[group(id = "time")]
#[command(next_help_heading = "Processes (in a recording of any tool)")]
pub struct ReportOptions {
    /// Show every view of the processes [default for a recording of `time`]
    #[arg(long)]
    processes: bool,
    /// Show the process tree
    #[arg(long)]
    tree: bool,
    /// Show the chain of processes that decided the wall time
    #[arg(long)]
    chain: bool,
    /// Give every process its own row in the tree and in the chain
    #[arg(long)]
    no_fold: bool,
    /// Show whole command lines, each with its working directory
    #[arg(long)]
    wide: bool,
}

impl ReportOptions {
    pub fn is_asked_for(&self) -> bool {
        self.processes || self.names_a_view()
    }

    pub fn names_a_view(&self) -> bool {
        self.tree || self.chain || self.no_fold || self.wide
    }

    fn views(&self) -> Vec<View> {
        let is_all = self.processes || !(self.tree || self.chain);
        let mut views = if is_all { SUMMARY.to_vec() } else { vec![View::Totals] };
        views.extend((is_all || self.tree).then_some(View::Tree));
        views.extend((is_all || self.chain).then_some(View::Chain));
        views
    }
}

#[derive(Clone, Copy, Default, clap::ValueEnum)]
enum Column {
    /// Each view has its own.
    #[default]
    #[value(skip)]
    Usual,
    Runs,
    User,
    System,
    #[value(aliases = ["cpu", "own"])]
    Share,
    #[value(aliases = ["memory", "rss"])]
    Peak,
    #[value(name = "self")]
    SelfTime,
    Wall,
    Read,
    Written,
    #[value(alias = "total")]
    Inclusive,
    Start,
    #[value(aliases = ["program", "command"])]
    Name,
}

impl Column {
    fn order(self) -> Option<Order> {
        Some(match self {
            Self::Usual => return None,
            Self::Runs => Order::Runs,
            Self::User => Order::User,
            Self::System => Order::System,
            Self::Share => Order::Cpu,
            Self::Peak => Order::Peak,
            Self::SelfTime => Order::SelfTime,
            Self::Wall => Order::Wall,
            Self::Read => Order::Read,
            Self::Written => Order::Written,
            Self::Inclusive => Order::Inclusive,
            Self::Start => Order::Start,
            Self::Name => Order::Name,
        })
    }
}

pub fn report(contents: &Contents, table: &Table, chosen: &ReportOptions, out: &mut dyn Write) -> Result<()> {
    let order = table.column::<Column>()?.order();
    let options = Options { order, rows: table.top, unfolded: chosen.no_fold, palette: table.palette() };
    Ok(Processes::of(contents, (!chosen.wide).then_some(COMMAND_WIDTH)).write(&chosen.views(), options, out)?)
}
