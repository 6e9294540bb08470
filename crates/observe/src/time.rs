//! `time`: the process records alone. Nothing is put into the target.

pub(crate) mod tracers;

use crate::Destination;
use crate::session::{self, Error, Outcome, Run};
use crate::trace::Trace;

/// This must come before any other thread starts.
pub fn record(run: &Run, destination: Destination) -> Result<Outcome, Error> {
    session::run(run, Some((recording::Tool::Time, destination)), || None::<Trace>, drop).map(|(outcome, ())| outcome)
}
