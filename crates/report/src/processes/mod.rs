//! The views of a tree of processes.

mod chain;
mod cores;
mod tables;
mod totals;
mod tree;

use std::io::{self, Write};

use query::processes::{Order, Processes};
use text::Palette;

/// How much of a command line is shown, unless all of it is asked for.
pub const COMMAND_WIDTH: usize = 72;

pub const SUMMARY: [View; 4] = [View::Totals, View::Programs, View::Slowest, View::Cores];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum View {
    Totals,
    Programs,
    Slowest,
    Cores,
    Tree,
    Chain,
}

#[derive(Clone, Copy, Default)]
pub struct Options {
    /// Without one, each view has the order that suits it.
    pub order: Option<Order>,
    /// The most rows of a table, and the most siblings in the tree.
    pub rows: Option<usize>,
    /// Every process gets a row of its own in the tree and in the chain.
    pub unfolded: bool,
    pub palette: Palette,
}

/// Writes the views, with an empty line between them.
pub fn write(processes: &Processes, views: &[View], options: Options, out: &mut dyn Write) -> io::Result<()> {
    for (place, view) in views.iter().enumerate() {
        if place > 0 {
            writeln!(out)?;
        }
        match view {
            View::Totals => totals::write(processes, out),
            View::Programs => tables::write_programs(processes, options, out),
            View::Slowest => tables::write_slowest(processes, options, out),
            View::Cores => cores::write(processes, options, out),
            View::Tree => tree::write(processes, options, out),
            View::Chain => chain::write(processes, options, out),
        }?;
    }
    Ok(())
}

fn share(part: u64, whole: u64) -> String {
    format!("{:.1}%", 100.0 * part as f64 / whole.max(1) as f64)
}

#[cfg(test)]
mod tests;
