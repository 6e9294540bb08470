//! `time`: the process records alone. Nothing is put into the target.

pub(crate) mod tracers;

use crate::Destination;
use crate::session::{self, Error, Outcome, Run};
use crate::trace::Trace;

/// Programs with one of the names in `unfollowed` run untraced, with all that they start.
/// This must come before any other thread starts.
pub fn record(run: &Run, unfollowed: &[String], destination: Destination) -> Result<Outcome, Error> {
    session::run_letting_go(run, unfollowed, Some((recording::Tool::Time, destination)), || None::<Trace>, drop)
        .map(|(outcome, ())| outcome)
}
