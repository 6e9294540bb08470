//! Whole stacks: the largest, and those that leak.

use std::io::{self, Write};

use recording::heap::{Figures, Lost};
use text::{Ink, count, counted, escape};

use super::profile::Line;
use super::{Measure, Page};

const STACKS: usize = 5;
/// Of a deeper stack, only this many frames at each end are shown.
const FRAMES_AT_EACH_END: usize = 32;

impl Page<'_> {
    /// The function, and its source line or else its module.
    pub(super) fn describe(&self, line: Line<'_>) -> String {
        let function = &self.heap.functions[line.function];
        let source = line.frame.and_then(|frame| self.contents.source_line(frame.file.as_deref()?, frame.line?));
        let Some(place) = source.or_else(|| function.module.map(|module| escape(module).into())) else {
            return function.name.into();
        };
        let note = format!("{place}{}", if line.is_inlined { " (inlined)" } else { "" });
        format!("{}  {}", escape(function.name), self.options.palette.paint(Ink::Faint, note))
    }

    fn list(
        &self,
        stacks: &[(usize, &Figures)],
        title: impl Fn(&Figures) -> String,
        out: &mut dyn Write,
    ) -> io::Result<()> {
        let rows = self.options.rows.unwrap_or(STACKS);
        if stacks.is_empty() {
            return writeln!(out, "  none");
        }
        for &(stack, figures) in stacks.iter().take(rows) {
            writeln!(out, "  {}", title(figures))?;
            let lines: Vec<_> = self.heap.frames(stack).collect();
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
        let measure = self.options.measure;
        self.heading(&format!("Stacks by {}", measure.title()), out)?;
        let title = |figures: &Figures| {
            let (figure, bytes) = (self.marks.show(measure, figures), self.marks.show(Measure::Bytes, figures));
            format!("{figure}; in all {bytes} in {}", self.allocations(figures))
        };
        self.list(&self.heap.largest(|figures| measure.of(figures)), title, out)
    }

    pub(super) fn leaks(&self, out: &mut dyn Write) -> io::Result<()> {
        self.heading("Leaks, the lost ones first", out)?;
        let mut stacks = self.heap.largest(|figures| figures.leaked_bytes);
        stacks.sort_by_key(|(_, figures)| std::cmp::Reverse(figures.lost_bytes));
        let title = |figures: &Figures| {
            format!(
                "{} in {}{}",
                self.marks.show(Measure::Leaked, figures),
                counted(figures.leaked_blocks, "block"),
                self.fates(figures)
            )
        };
        self.list(&stacks, title, out)
    }

    pub(super) fn lost(&self, out: &mut dyn Write) -> io::Result<()> {
        self.heading("Lost", out)?;
        let title =
            |figures: &Figures| format!("{} B in {}", count(figures.lost_bytes), counted(figures.lost_blocks, "block"));
        let figures = |lost: &Lost| Figures { lost_bytes: lost.bytes, lost_blocks: lost.blocks, ..Figures::default() };
        let mut lost: Vec<_> = self.verdict.lost.iter().map(|(&stack, lost)| (stack as usize, figures(lost))).collect();
        lost.sort_by_key(|(_, figures)| std::cmp::Reverse(figures.lost_bytes));
        self.list(&lost.iter().map(|(stack, figures)| (*stack, figures)).collect::<Vec<_>>(), title, out)
    }
}
