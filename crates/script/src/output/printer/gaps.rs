//! Says what the printed figures lack.

use std::mem::offset_of;

use model::{Gap, GapKind};
use routine::Origin;
use routine::maps::{Home, Memory, Region, Shape};
use text::{escape_json, hex_escape};

use super::{Printer, Style};
use crate::Warnings;
use crate::output::value::quoted;
use crate::output::{Channel, Mishap};

/// The counters of the region that spoil figures: the kind of gap, what happened, and what came of it.
const SHORTFALLS: [(usize, GapKind, &str, &str); 5] = [
    (
        offset_of!(Region, private_reads),
        GapKind::Detail,
        "reads failed: the policy keeps that data private",
        "They gave zeros.",
    ),
    (
        offset_of!(Region, filtered_reads),
        GapKind::Detail,
        "reads failed: a seccomp filter may not allow them",
        "They gave zeros.",
    ),
    (
        offset_of!(Region, lost_returns),
        GapKind::Events,
        "calls of functions that make tail calls were not seen to return",
        "An exception, a longjmp, an exit or a change of stack left them, or they ended in code that could not be patched.",
    ),
    (
        offset_of!(Region, lost_hits),
        GapKind::Events,
        "hits of watchpoints are not counted",
        "The instruction faulted, or a signal handler made another hit before the routine had run.",
    ),
    (
        offset_of!(Region, broken_stacks),
        GapKind::Stack,
        "stacks are truncated at a frame that cannot be unwound",
        "It is in generated code or has no usable call-frame information, or the stack could not be read.",
    ),
];

/// A line of the JSON output.
pub fn gap_as_json(gap: &Gap) -> String {
    format!("{{\"type\": \"gap\", \"data\": {}}}\n", escape_json(&serde_json::json!(gap).to_string()))
}

impl Printer {
    pub(super) fn keep_gap(&mut self, gap: &Gap) {
        if self.style == Style::Json {
            self.text += &gap_as_json(gap);
        }
    }

    /// Puts `line` on the terminal, and in JSON also gives the message a line of this `kind`.
    pub(super) fn complain(&mut self, kind: &str, origin: Origin, message: &str, line: String) {
        if self.style == Style::Json
            && let Some((file, line, column)) = origin.locate(&self.verified.program().sources)
        {
            let place = format!("\"filename\": {}, \"line\": {line}, \"col\": {column}", quoted(file));
            self.text += &format!("{{\"type\": \"{kind}\", \"msg\": {}, {place}}}\n", quoted(message));
        }
        self.complaints.push(line);
    }

    /// The reason must be escaped.
    pub fn gap(&mut self, gap: Gap) {
        self.keep_gap(&gap);
        self.complaints.push(format!("informer: {}", gap.reason));
    }

    fn shortfall(&mut self, kind: GapKind, count: u64, what: &str, remedy: &str) {
        if count != 0 {
            let gap = Gap::new(kind, format!("{count} {what}\n  {remedy}"));
            self.gap(if kind == GapKind::Events { gap.of_events(count) } else { gap });
        }
    }

    /// Says how many records the ring has had no room for since the last call, and what has gone wrong in routines.
    pub fn tell_news(&mut self, region: Memory) {
        let lost = region.get(offset_of!(Region, ring_lost)) - self.reported_events;
        if lost != 0 {
            self.reported_events += lost;
            self.count("lost_events", "events", lost, format!("Lost {lost} events\n"));
        }
        let is_wanted = self.outputs.wanted_warnings != Warnings::None;
        for (origin, line, mishap) in self.warnings.news(region).filter(|_| is_wanted).collect::<Vec<_>>() {
            match mishap {
                Mishap::ScriptDivisionByZero | Mishap::IndexOutside | Mishap::OwnIndexOutside => {
                    self.complain("runtime_error", origin, &mishap.announcement(), line)
                }
                _ => self.complaints.push(line),
            }
        }
    }

    /// Says how many updates a map has lost since it was last printed.
    pub(super) fn tell_lost_updates(&mut self, index: usize, region: Memory) {
        let (view, state) = (&self.outputs.views[index], &mut self.views[index]);
        let map = &self.verified.program().maps[view.map.0];
        let lost = match (map.shape, map.home) {
            (Shape::Hash { .. }, Home::Shared) => region.get(self.verified.layout().table(view.map, region).lost()),
            _ => state.lost_in_threads,
        };
        let (name, new) = (hex_escape(&view.name), lost.saturating_sub(state.reported_losses));
        state.reported_losses += new;
        let remedy = match self.outputs.channels.first() {
            Some((_, Channel::Events(_))) => {
                if new != 0 && new == lost && self.outputs.wanted_warnings != Warnings::None {
                    self.complaints.push(format!("WARNING: Map full; can't update element of {name}"));
                }
                format!("Declare it larger: `let {name} = hash({});`.", u64::from(map.capacity) * 16)
            }
            _ => "Raise its max_entries.".into(),
        };
        let what = format!("updates of {name} were lost: the map is full at {} keys", map.capacity);
        self.shortfall(GapKind::Events, new, &what, &remedy);
    }

    pub(super) fn tell_totals(&mut self, region: Memory) {
        let contended =
            self.outputs.contended.map_or(0, |cell| region.get(self.verified.layout().table(cell, region).cell()));
        let what = "updates of a min or a max were lost to other threads";
        self.shortfall(GapKind::Events, contended, what, "Add tid to the map's key.");
        let remedy = "Print less, or raise perf_rb_pages (in an object, the ring's max_entries).";
        self.shortfall(GapKind::Events, self.reported_events, "events were lost: the output ring was full", remedy);
        for (offset, kind, what, remedy) in SHORTFALLS {
            self.shortfall(kind, region.get(offset), what, remedy);
        }
        for (gap, count) in self.warnings.totals(region) {
            // The warning has said all of a single one.
            if count == 1 { self.keep_gap(&gap) } else { self.gap(gap) }
        }
    }
}
