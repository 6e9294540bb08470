//! Keeps the events of a span of time. The calls that are open at either end of it are clipped.

use std::ops::RangeInclusive;

use crate::calls::{Event, Leave};

#[derive(Clone)]
pub struct Span {
    span_ns: RangeInclusive<u64>,
    has_begun: bool,
    /// The functions of the open frames, until the span is over.
    frames: Vec<u32>,
    /// Changes of stack with nothing kept between them count as one: its time, and whether any was inferred.
    switch: Option<(u64, bool)>,
}

impl Span {
    pub fn new(span_ns: RangeInclusive<u64>) -> Self {
        Self { span_ns, has_begun: false, frames: Vec::new(), switch: None }
    }

    /// The next event that is kept must bring it along.
    pub(super) fn holds_switch(&self) -> bool {
        self.switch.is_some()
    }

    pub fn add(&mut self, time_ns: u64, event: Event<'_>, out: &mut impl FnMut(u64, Event<'_>)) {
        let (start_ns, end_ns) = (*self.span_ns.start(), *self.span_ns.end());
        if time_ns >= start_ns && !std::mem::replace(&mut self.has_begun, true) {
            self.frames.iter().for_each(|&function| out(start_ns, Event::Reopen(function)));
        }
        if time_ns > end_ns {
            return self.frames.drain(..).for_each(|_| out(end_ns, Event::Leave(Leave::Clipped)));
        }
        match event {
            _ if (start_ns, end_ns) == (0, u64::MAX) => {}
            Event::Enter(function) | Event::Reopen(function) => self.frames.push(function),
            Event::Leave(_) => _ = self.frames.pop(),
            Event::Replace(function) => self.frames.iter_mut().rev().take(1).for_each(|frame| *frame = function),
            _ => {}
        }
        match event {
            _ if !self.has_begun => {}
            Event::Switch { inferred } => self.switch.get_or_insert((time_ns, false)).1 |= inferred,
            Event::End { .. } => out(time_ns, event),
            _ => {
                if let Some((switched_ns, inferred)) = self.switch.take() {
                    out(switched_ns, Event::Switch { inferred });
                }
                out(time_ns, event);
            }
        }
    }
}
