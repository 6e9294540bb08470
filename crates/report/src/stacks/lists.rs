//! Whole stacks, the largest first.

use std::io::{self, Write};

use query::Line;
use query::columns::event_noun;
use query::tree::Ownership;
use text::{Ink, counted};

use super::Page;

const STACKS: usize = 5;
/// Of a deeper stack, only this many frames at each end are shown.
const FRAMES_AT_EACH_END: usize = 32;
/// From so many on, the innermost frames of a standard library are folded into the one that the user's code has called.
const FEW_FRAMES: usize = 3;

impl Page<'_> {
    /// Each stack comes with what its title is made from.
    pub(super) fn list<T: Copy>(
        &self,
        stacks: &[(u32, T)],
        title: impl Fn(T) -> String,
        out: &mut dyn Write,
    ) -> io::Result<()> {
        let rows = self.options.rows.unwrap_or(STACKS);
        if stacks.is_empty() {
            return writeln!(out, "  none");
        }
        for &(stack, figures) in stacks.iter().take(rows) {
            writeln!(out, "  {}", title(figures))?;
            let mut lines: Vec<_> = self.contents.stacks.lines(stack).collect();
            let is_standard = |line: &&Line<'_>| self.contents.ownership(**line) == Ownership::Standard;
            let standard = lines.iter().take_while(is_standard).count();
            if (FEW_FRAMES..lines.len()).contains(&standard) {
                let note = format!("… {} of libraries", counted(standard as u64 - 1, "frame"));
                writeln!(out, "      {}", self.options.palette.paint(Ink::Faint, note))?;
                lines.drain(..standard - 1);
            }
            let hidden = FRAMES_AT_EACH_END..lines.len().saturating_sub(FRAMES_AT_EACH_END);
            for (depth, &line) in lines.iter().enumerate() {
                if !hidden.contains(&depth) {
                    writeln!(out, "      {}", self.describe(line))?;
                } else if depth == hidden.start {
                    writeln!(out, "      … {}", counted(hidden.len() as u64, "frame"))?;
                }
            }
        }
        self.more(stacks.len().saturating_sub(rows), out)
    }

    pub(super) fn stacks(&self, out: &mut dyn Write) -> io::Result<()> {
        let (measure, measures) = (self.options.measure, &self.contents.start.measures);
        self.heading(&format!("Stacks by {}", measure.title), out)?;
        let events = measures.events().filter(|events| events.index != measure.index);
        let title = |weights| {
            let figure = self.show(measure, weights);
            match events {
                _ if self.contents.heap.summary.is_some() => format!("{figure}; in all {}", self.allocated(weights)),
                Some(events) => {
                    let count = counted(self.weight(&events.key, weights), event_noun(events));
                    format!("{figure} in {}{count}", self.contents.bound(events))
                }
                None => figure,
            }
        };
        self.list(&self.contents.stacks.largest(|weights| weights[measure.index]), title, out)
    }
}
