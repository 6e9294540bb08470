//! Narrows a trace down. The same code runs while recording and while reading, so both give the same tree.

mod brief;
mod nesting;
mod pattern;
mod span;

use std::ops::RangeInclusive;

use text::FunctionName;

use self::{brief::Brief, nesting::Nesting};
use crate::calls::{Decoder, Event};

pub use self::nesting::Scope;
pub use self::pattern::Pattern;
pub use self::span::Span;

#[derive(Clone, Debug, Default)]
pub struct Filter {
    /// Keep only these functions and what runs under them.
    pub only: Vec<Pattern>,
    /// Drop these functions and what runs under them.
    pub not: Vec<Pattern>,
    /// Keep only the functions that these source files define, and then drop those that the others do.
    pub sources: Vec<Pattern>,
    pub not_sources: Vec<Pattern>,
    /// Counts again from each function in `only`.
    pub depth: Option<u32>,
    pub least_ns: Option<u64>,
    /// Threads by their place in the order of starts, from 1, or by their ids.
    pub threads: Vec<u32>,
    pub tids: Vec<i32>,
    pub span_ns: Option<RangeInclusive<u64>>,
}

/// What a filter makes of one function.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Role {
    /// Calls are kept from here down.
    pub starts: bool,
    /// Calls are dropped from here down.
    pub stops: bool,
    /// Its own calls are dropped, and what it calls moves up.
    pub is_hidden: bool,
}

impl Filter {
    pub fn is_empty(&self) -> bool {
        self.options().is_empty()
    }

    pub fn needs_sources(&self) -> bool {
        !self.sources.is_empty() || !self.not_sources.is_empty()
    }

    pub fn goes_by_time_alone(&self) -> bool {
        self.options().len() == usize::from(self.span_ns.is_some())
    }

    pub fn goes_by_source_alone(&self) -> bool {
        self.options().len() == self.sources.len() + self.not_sources.len()
    }

    pub fn needs_parameters(&self) -> bool {
        self.only.iter().chain(&self.not).any(Pattern::has_parameters)
    }

    pub fn role(&self, name: FunctionName<'_>, file: Option<&str>) -> Role {
        let names = |patterns: &[Pattern]| patterns.iter().any(|pattern| pattern.matches_function(name));
        let holds = |patterns: &[Pattern]| file.is_some_and(|file| patterns.iter().any(|it| it.matches_path(file)));
        let is_hidden = (!self.sources.is_empty() && !holds(&self.sources)) || holds(&self.not_sources);
        Role { starts: names(&self.only), stops: names(&self.not), is_hidden }
    }

    /// `number` counts from 0, as in the recording.
    pub fn keeps_thread(&self, number: u32, tid: i32) -> bool {
        (self.threads.is_empty() && self.tids.is_empty())
            || self.threads.contains(&number.wrapping_add(1))
            || self.tids.contains(&tid)
    }

    /// The filter as it is typed, an option at a time.
    pub fn options(&self) -> Vec<String> {
        let lists =
            [("-F", &self.only), ("-N", &self.not), ("--source", &self.sources), ("--not-source", &self.not_sources)];
        let patterns = lists.into_iter().flat_map(|(option, list)| list.iter().map(move |it| format!("{option} {it}")));
        let span = self.span_ns.iter().map(|span| match *span.end() {
            u64::MAX => format!("--time {}..", spell(*span.start())),
            end => format!("--time {}..{}", spell(*span.start()), spell(end)),
        });
        patterns
            .chain(self.depth.map(|depth| format!("-D {depth}")))
            .chain(self.least_ns.map(|least| format!("-t {}", spell(least))))
            .chain(self.threads.iter().map(|number| format!("--thread {number}")))
            .chain(self.tids.iter().map(|tid| format!("--tid {tid}")))
            .chain(span)
            .collect()
    }

    /// A message for each part of the filter that matches none of these functions, source files and thread ids.
    pub fn misses(&self, names: &[FunctionName<'_>], files: &[&str], tids: &[i32]) -> Vec<String> {
        let functions = [("-F", &self.only), ("-N", &self.not)].into_iter().flat_map(|(option, patterns)| {
            patterns.iter().filter_map(move |pattern| pattern.missed_function(option, names))
        });
        let sources = [("--source", &self.sources), ("--not-source", &self.not_sources)].into_iter().flat_map(
            |(option, patterns)| patterns.iter().filter_map(move |pattern| pattern.missed_source(option, files)),
        );
        let numbers = self.threads.iter().filter(|&&number| number as usize > tids.len());
        let numbers = numbers.map(|number| format!("--thread {number} matches no thread: the last is {}.", tids.len()));
        let ids = self.tids.iter().filter(|tid| !tids.contains(tid)).map(|tid| {
            let known: Vec<_> = tids.iter().take(8).map(i32::to_string).collect();
            let more = if tids.len() > known.len() { ", …" } else { "" };
            format!("--tid {tid} matches no thread.\n  The ids are {}{more}.", known.join(", "))
        });
        functions.chain(sources).chain(numbers).chain(ids).collect()
    }
}

/// A time in the largest unit that keeps it whole.
fn spell(nanoseconds: u64) -> String {
    let units = [(1_000_000_000, "s"), (1_000_000, "ms"), (1000, "us")];
    let (size, unit) = units.into_iter().find(|&(size, _)| nanoseconds.is_multiple_of(size)).unwrap_or((1, "ns"));
    format!("{}{unit}", nanoseconds / size)
}

/// Applies a filter to one thread's events.
#[derive(Clone)]
pub struct Sieve {
    keeps_thread: bool,
    goes_by_time: bool,
    /// Neither `brief` nor `span` would change the next call or return.
    is_plain: bool,
    time_ns: u64,
    nesting: Nesting,
    brief: Brief,
    span: Span,
}

impl Sieve {
    pub fn new(filter: &Filter, number: u32, tid: i32) -> Self {
        Self {
            keeps_thread: filter.keeps_thread(number, tid),
            goes_by_time: filter.least_ns.is_some() || filter.span_ns.is_some(),
            is_plain: false,
            time_ns: 0,
            nesting: Nesting::new(filter),
            brief: Brief::new(filter.least_ns.unwrap_or(0)),
            span: Span::new(filter.span_ns.clone().unwrap_or(0..=u64::MAX)),
        }
    }

    /// Gives `out` the events that are now known to stay. `roles` is by function number.
    /// `None` if the event makes no sense here.
    #[inline(always)]
    pub fn add(
        &mut self,
        time_ns: u64,
        event: Event<'_>,
        roles: &[Role],
        out: &mut impl FnMut(u64, Event<'_>),
    ) -> Option<()> {
        // Nearly all events are these two, and most filters go by the nesting alone.
        match event {
            Event::Enter(function) if self.is_plain => {
                if self.nesting.call(*roles.get(function as usize)?) {
                    out(time_ns, Event::Enter(function));
                }
            }
            Event::Leave(how) if self.is_plain => {
                if self.nesting.leave()? {
                    out(time_ns, Event::Leave(how));
                }
            }
            _ => return self.add_any(time_ns, event, roles, out),
        }
        Some(())
    }

    #[inline(never)]
    fn add_any(
        &mut self,
        time_ns: u64,
        event: Event<'_>,
        roles: &[Role],
        out: &mut impl FnMut(u64, Event<'_>),
    ) -> Option<()> {
        let Self { keeps_thread: true, nesting, brief, span, .. } = self else { return Some(()) };
        self.time_ns = time_ns.max(self.time_ns);
        let now_ns = self.time_ns;
        let mut last = |time_ns, event: Event<'_>| span.add(time_ns, event, out);
        brief.advance(now_ns, &mut last);
        let added = nesting.add(event, roles, &mut |event| brief.add(now_ns, event, &mut last));
        self.is_plain = !self.goes_by_time && !self.span.holds_switch();
        added
    }

    /// Takes in all of a chunk's events if it keeps each as it is, and else none. It then gives how many more frames are
    /// open. `on_call` may be told of calls in either case, and those are kept.
    pub fn add_whole(&mut self, calls: Decoder<'_>, roles: &[Role], mut on_call: impl FnMut(u32)) -> Option<i64> {
        let (mut nesting, mut opened) = (self.is_plain.then(|| self.nesting.clone())?, 0);
        let is_whole = calls.all(
            #[inline(always)]
            |event| match event {
                Event::Enter(function) => {
                    opened += 1;
                    let is_kept = roles.get(function as usize).is_some_and(|&role| nesting.call(role));
                    is_kept.then(|| on_call(function)).is_some()
                }
                Event::Leave(_) => {
                    opened -= 1;
                    nesting.leave() == Some(true)
                }
                Event::Arguments(_) | Event::Result(_) | Event::Output { .. } => {
                    let mut is_kept = false;
                    nesting.add(event, roles, &mut |_| is_kept = true);
                    is_kept
                }
                _ => false,
            },
        );
        is_whole.then(|| self.nesting = nesting).map(|()| opened)
    }

    /// For a thread whose events stop before its end.
    pub fn finish(&mut self, out: &mut impl FnMut(u64, Event<'_>)) {
        self.brief.finish(&mut |time_ns, event| self.span.add(time_ns, event, out));
    }
}
