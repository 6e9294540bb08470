//! Keeps or drops each call by its function and by the calls that it is under.

use super::{Filter, Role};
use crate::calls::{Event, Leave};

/// What holds for the calls that are made from a frame.
#[derive(Clone, Copy)]
#[repr(align(8))]
pub struct Scope {
    /// The frame itself is kept.
    pub is_kept: bool,
    is_started: bool,
    /// It is under a function that is dropped with all that it calls.
    pub is_stopped: bool,
    depth_left: u32,
}

impl Scope {
    /// That of a thread with no frame.
    pub fn outermost(filter: &Filter) -> Self {
        let depth_left = filter.depth.unwrap_or(u32::MAX);
        Self { is_kept: false, is_started: filter.only.is_empty(), is_stopped: false, depth_left }
    }

    /// That of a callee. A handler is not under a dropped function that it interrupts, since a recording may have no site there.
    #[inline(always)]
    pub fn enter(self, role: Role, depth: u32, is_handler: bool) -> Self {
        let is_stopped = role.stops || (self.is_stopped && !is_handler);
        let starts = role.starts && !is_stopped;
        let (is_started, depth_left) = if starts { (true, depth) } else { (self.is_started, self.depth_left) };
        let is_kept = is_started && !is_stopped && !role.is_hidden && depth_left > 0;
        Self { is_kept, is_started, is_stopped, depth_left: depth_left - u32::from(is_kept) }
    }
}

#[derive(Clone)]
pub(super) struct Nesting {
    depth: u32,
    innermost: Scope,
    outer: Vec<Scope>,
    /// The last event was a signal, so a call now is its handler.
    is_signalled: bool,
}

impl Nesting {
    pub fn new(filter: &Filter) -> Self {
        let innermost = Scope::outermost(filter);
        Self { depth: innermost.depth_left, innermost, outer: Vec::new(), is_signalled: false }
    }

    pub fn add(&mut self, event: Event<'_>, roles: &[Role], out: &mut impl FnMut(Event<'_>)) -> Option<()> {
        let is_handler = std::mem::replace(&mut self.is_signalled, matches!(event, Event::Signal(_)));
        let Scope { is_kept, is_started, is_stopped, .. } = self.innermost;
        let kept = match event {
            Event::Enter(function) | Event::Reopen(function) => {
                self.enter(*roles.get(function as usize)?, is_handler).then_some(event)
            }
            Event::Leave(_) => self.leave()?.then_some(event),
            Event::Replace(function) => {
                self.innermost = self.outer.pop()?;
                match (is_kept, self.enter(*roles.get(function as usize)?, false)) {
                    (true, true) => Some(event),
                    (true, false) => Some(Event::Leave(Leave::Returned)),
                    (false, is_kept) => is_kept.then_some(Event::Enter(function)),
                }
            }
            Event::Arguments(_) | Event::Result(_) => is_kept.then_some(event),
            Event::Output { .. } => (is_started && !is_stopped).then_some(event),
            Event::Signal(_) => is_started.then_some(event),
            Event::Switch { .. } | Event::End { .. } => Some(event),
        };
        kept.into_iter().for_each(out);
        Some(())
    }

    /// As `add`, for an `Event::Enter`. Says whether it is kept.
    #[inline(always)]
    pub fn call(&mut self, role: Role) -> bool {
        let is_handler = std::mem::take(&mut self.is_signalled);
        self.enter(role, is_handler)
    }

    /// The same for an `Event::Leave`.
    #[inline(always)]
    pub fn leave(&mut self) -> Option<bool> {
        self.is_signalled = false;
        Some(std::mem::replace(&mut self.innermost, self.outer.pop()?).is_kept)
    }

    #[inline(always)]
    fn enter(&mut self, role: Role, is_handler: bool) -> bool {
        self.outer.push(self.innermost);
        self.innermost = self.innermost.enter(role, self.depth, is_handler);
        self.innermost.is_kept
    }
}
