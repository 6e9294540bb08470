//! The options that choose among the views of the processes.

use std::io::Write;

use anyhow::Result;
use query::Contents;
use query::processes::{Order, Processes};
use report::processes::{COMMAND_WIDTH, Options, SUMMARY, View};

use super::Table;

const COLUMNS: [(&str, Order); 12] = [
    ("runs", Order::Runs),
    ("user", Order::User),
    ("system", Order::System),
    ("share cpu own", Order::Cpu),
    ("peak memory rss", Order::Peak),
    ("self", Order::SelfTime),
    ("wall", Order::Wall),
    ("read", Order::Read),
    ("written", Order::Written),
    ("inclusive total", Order::Inclusive),
    ("start", Order::Start),
    ("name program command", Order::Name),
];

#[derive(clap::Args)]
#[group(id = "process-views")]
#[command(next_help_heading = "Processes (in a recording of any tool)")]
pub struct Arguments {
    /// Show every view of the processes [default for a recording that has nothing else]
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

impl Arguments {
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

    pub fn write(&self, contents: &Contents, table: &Table, out: &mut dyn Write) -> Result<()> {
        let options = Options {
            order: table.column(COLUMNS)?,
            rows: table.top,
            unfolded: self.no_fold,
            palette: table.palette(),
        };
        let processes = Processes::of(contents, (!self.wide).then_some(COMMAND_WIDTH));
        Ok(report::processes::write(&processes, &self.views(), options, out)?)
    }
}
