//! Drops the calls that end too soon. A call is held back, with all that follows it, until it has lasted long enough.

use std::collections::VecDeque;

use crate::calls::{Event, Leave};

#[derive(Clone)]
struct Held {
    time_ns: u64,
    /// Without its bytes. `None` for a call that has ended too soon.
    event: Option<Event<'static>>,
    /// An entry's arguments, or output.
    bytes: Option<Vec<u8>>,
}

#[derive(Clone)]
pub(super) struct Brief {
    least_ns: u64,
    /// Empty, or starting with a call that is still too young.
    held: VecDeque<Held>,
    /// How many have left the front of `held`.
    passed: usize,
    /// The place of each held call that is open, counting `passed`.
    open: VecDeque<usize>,
}

impl Brief {
    pub fn new(least_ns: u64) -> Self {
        Self { least_ns, held: VecDeque::new(), passed: 0, open: VecDeque::new() }
    }

    /// Passes on what no longer waits for a young call.
    pub fn advance(&mut self, now_ns: u64, out: &mut impl FnMut(u64, Event<'_>)) {
        while let Some(first) = self.held.front() {
            if self.open.front() == Some(&self.passed) {
                if now_ns - first.time_ns < self.least_ns {
                    return;
                }
                self.open.pop_front();
            }
            match (first.event, first.bytes.as_deref()) {
                (Some(Event::Output { descriptor, .. }), Some(text)) => {
                    out(first.time_ns, Event::Output { descriptor, text })
                }
                (event, arguments) => {
                    event.into_iter().chain(arguments.map(Event::Arguments)).for_each(|event| out(first.time_ns, event))
                }
            }
            self.held.pop_front();
            self.passed += 1;
        }
    }

    pub fn add(&mut self, time_ns: u64, event: Event<'_>, out: &mut impl FnMut(u64, Event<'_>)) {
        let mut hold = |event, bytes| self.held.push_back(Held { time_ns, event: Some(event), bytes });
        match event {
            _ if self.least_ns == 0 => out(time_ns, event),
            Event::Enter(function) => self.enter(time_ns, Event::Enter(function)),
            Event::Reopen(function) => self.enter(time_ns, Event::Reopen(function)),
            Event::Replace(function) => {
                self.leave(time_ns, Leave::Returned, out);
                self.enter(time_ns, Event::Enter(function));
            }
            Event::Leave(how) => self.leave(time_ns, how, out),
            _ if self.open.is_empty() => out(time_ns, event),
            Event::Arguments(bytes) => {
                self.held.iter_mut().rev().take(1).for_each(|call| call.bytes = Some(bytes.into()))
            }
            Event::Result(_) => {}
            Event::Output { descriptor, text } => hold(Event::Output { descriptor, text: &[] }, Some(text.into())),
            Event::Signal(number) => hold(Event::Signal(number), None),
            Event::Switch { inferred } => hold(Event::Switch { inferred }, None),
            Event::End { signal } => hold(Event::End { signal }, None),
        }
    }

    pub fn finish(&mut self, out: &mut impl FnMut(u64, Event<'_>)) {
        while !self.open.is_empty() {
            self.leave(0, Leave::Unfinished, out);
        }
    }

    fn enter(&mut self, time_ns: u64, event: Event<'static>) {
        self.open.push_back(self.passed + self.held.len());
        self.held.push_back(Held { time_ns, event: Some(event), bytes: None });
    }

    fn leave(&mut self, time_ns: u64, how: Leave, out: &mut impl FnMut(u64, Event<'_>)) {
        let Some(place) = self.open.pop_back() else { return out(time_ns, Event::Leave(how)) };
        let call = &mut self.held[place - self.passed];
        (call.event, call.bytes) = (None, None);
        self.held.pop_back_if(|last| last.event.is_none());
        if self.open.is_empty() {
            self.advance(time_ns, out);
        }
    }
}
