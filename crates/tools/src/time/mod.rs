//! `time`: the process records alone, which the session keeps with every tool. Nothing is put into the target.

use engine::session::{Error, Outcome, Run};
use engine::{ChoosesSites, Event, Pace, Sink, Spaces, Tool};
use recording::Measures;

use crate::recorder::{self, Destination};

/// This must come before any other thread starts.
pub fn record(run: &Run, destination: Destination) -> Result<Outcome, Error> {
    recorder::record(run, destination, "time", Measures::of_processes(), |_, _| Time, drop).map(|(outcome, ())| outcome)
}

struct Time;

impl Tool for Time {
    fn sites(&mut self) -> Option<&mut dyn ChoosesSites> {
        None
    }

    fn on(&mut self, _: Event<'_>, _: &Spaces, _: &mut dyn Sink) {}

    fn drain(&mut self, _: &mut dyn Sink) -> Pace {
        Pace::Idle
    }
}
