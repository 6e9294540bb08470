//! The tree of processes, and the questions asked of it.

mod chain;
mod command;
mod cores;
mod figures;
mod groups;
mod lanes;
mod model;
mod program;
mod totals;

pub use self::chain::Link;
pub use self::figures::{Amount, Figures, Order};
pub use self::groups::{ProgramRow, Siblings};
pub use self::lanes::Bar;
pub use self::model::{Gathering, Node, Processes, remarked};
pub use self::totals::CpuTime;

#[cfg(test)]
mod tests;
