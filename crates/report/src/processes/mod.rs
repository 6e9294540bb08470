//! The views of a tree of processes.

mod chain;
mod command;
mod cores;
mod figures;
mod gathered;
mod lanes;
mod model;
mod program;
mod tables;
mod totals;
mod tree;

use std::io::{self, Write};

use text::Palette;

pub use figures::Order;
pub(crate) use lanes::Bar;
pub use model::{Gathering, Processes};

/// How much of a command line is shown, unless all of it is asked for.
pub const COMMAND_WIDTH: usize = 72;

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

impl Processes {
    /// Writes the views, with an empty line between them.
    pub fn write(&self, views: &[View], options: Options, out: &mut dyn Write) -> io::Result<()> {
        for (place, view) in views.iter().enumerate() {
            if place > 0 {
                writeln!(out)?;
            }
            match view {
                View::Totals => totals::write(self, out),
                View::Programs => tables::write_programs(self, options, out),
                View::Slowest => tables::write_slowest(self, options, out),
                View::Cores => cores::write(self, options, out),
                View::Tree => tree::write(self, options, out),
                View::Chain => chain::write(self, options, out),
            }?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests;
