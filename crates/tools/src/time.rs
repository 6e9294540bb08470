//! `time`: the process records alone. Nothing is put into the target.

use engine::Destination;
use engine::session::{self, Error, Outcome, Run};

use crate::trace::Trace;

/// This must come before any other thread starts.
pub fn record(run: &Run, destination: Destination) -> Result<Outcome, Error> {
    session::run(run, Some((recording::Tool::Time, destination)), || None::<Trace>, drop).map(|(outcome, ())| outcome)
}
