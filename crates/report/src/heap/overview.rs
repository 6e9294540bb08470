//! The summary, the table of functions, the sizes and the timeline.

use std::cmp::Reverse;
use std::io::{self, Write};

use recording::heap::Figures;
use rustc_hash::FxHashMap;
use text::{Ink, Table, count, counted, duration, escape, shortened, size};

use super::{Marks, Measure, Page, Scope};
use crate::contents::file_name;

const HOLDERS: usize = 3;
const PROGRAMS: usize = 6;
const FUNCTIONS: usize = 25;
const BAR_WIDTH: u64 = 40;
const TIMELINE_ROWS: usize = 20;

fn bar(figure: u64, largest: u64) -> String {
    "█".repeat((u128::from(figure) * u128::from(BAR_WIDTH)).div_ceil(largest.max(1).into()) as usize)
}

impl Page<'_> {
    pub(super) fn summary(&self, out: &mut dyn Write) -> io::Result<()> {
        let totals = &self.heap.totals;
        let about = if self.is_sampled() { "about " } else { "" };
        self.heading("Heap", out)?;
        write!(out, "  allocated  {about}{} in {}", self.marks.show(Measure::Bytes, totals), self.allocations(totals))?;
        match self.summary.sample_bytes {
            Some(mean) => writeln!(out, ", from a sample for every {}", size(mean)),
            None => writeln!(out, ", {} of them temporary", self.marks.show(Measure::Temporary, totals)),
        }?;
        writeln!(
            out,
            "  peak       {about}{} after {}",
            self.marks.show(Measure::Peak, totals),
            duration(self.summary.peak_ns)
        )?;
        let mut holders: Vec<_> = self.heap.functions.iter().filter(|function| function.own.peak_bytes > 0).collect();
        holders.sort_by_key(|function| Reverse(function.own.peak_bytes));
        let table = Table::new([13], self.options.palette);
        for holder in holders.iter().take(HOLDERS) {
            let label = format!("held by {}", shortened(&escape(holder.name), 100));
            table.row(out, [self.marks.show(Measure::Peak, &holder.own)], label)?;
        }
        let (leaked, blocks) = (self.marks.show(Measure::Leaked, totals), counted(totals.leaked_blocks, "block"));
        writeln!(out, "  leaked     {about}{leaked} in {blocks}{}", self.fates(totals))?;
        self.judged(out)?;
        if totals.mapped_bytes > 0 {
            writeln!(
                out,
                "  mapped     {} of anonymous memory at the end, besides the allocator's",
                self.marks.show(Measure::Mapped, totals)
            )?;
        }
        if self.heap.cut_short() > 0 {
            let cut = counted(self.heap.cut_short(), "allocation");
            writeln!(out, "  cut short  the stacks of {about}{cut}, at code without usable unwind tables")?;
        }
        self.bad_frees(out)
    }

    /// Whose leaks count for `--fail-on-leak`, and who else has lost memory.
    fn judged(&self, out: &mut dyn Write) -> io::Result<()> {
        if self.is_sampled() || self.verdict.programs.is_empty() {
            return Ok(());
        }
        let list = |names: Vec<String>| {
            let rows = self.options.rows.unwrap_or(PROGRAMS).clamp(1, names.len());
            let more = if names.len() > rows { format!(" and {} more", names.len() - rows) } else { String::new() };
            format!("{}{more}", escape(&names[..rows].join(", ")))
        };
        let mut programs: Vec<_> = self.verdict.programs.iter().collect();
        programs.sort_by_key(|(_, (_, lost))| Reverse((lost.bytes, lost.blocks)));
        let (mut judged, mut others) = (Vec::new(), Vec::new());
        for (path, (scope, lost)) in programs {
            let name = file_name(path);
            match scope {
                Scope::Whole => judged.push(name.into()),
                Scope::OwnLibraries => judged.push(format!("your libraries in {name}")),
                Scope::Nothing if lost.blocks > 0 => others.push(format!("{name} ({} lost)", size(lost.bytes))),
                Scope::Nothing => others.push(name.into()),
            }
        }
        let lost = match (self.verdict.lost(), self.verdict.doubts.is_empty()) {
            (lost, true) if lost.blocks == 0 => "nothing lost".into(),
            (lost, false) if lost.blocks == 0 => "nothing known to be lost".into(),
            (lost, is_exact) => format!("{}{} lost", if is_exact { "" } else { "≥" }, size(lost.bytes)),
        };
        match judged.is_empty() {
            true => writeln!(out, "  judged     no program; --judge chooses some"),
            false => writeln!(out, "  judged     {}: {lost}", list(judged)),
        }?;
        if others.is_empty() { Ok(()) } else { writeln!(out, "  not judged {}", list(others)) }
    }

    /// What became of the leaked bytes, after a colon.
    pub(super) fn fates(&self, figures: &Figures) -> String {
        let Figures { leaked_bytes, lost_bytes, suppressed_bytes, unscanned_bytes, .. } = *figures;
        let reachable =
            [lost_bytes, suppressed_bytes, unscanned_bytes].into_iter().fold(leaked_bytes, u64::saturating_sub);
        let parts = [
            (lost_bytes, "lost"),
            (reachable, "still reachable"),
            (suppressed_bytes, "suppressed"),
            (unscanned_bytes, "not scanned"),
        ];
        let parts: Vec<_> =
            parts.iter().filter(|part| part.0 > 0).map(|(bytes, fate)| format!("{} {fate}", size(*bytes))).collect();
        if parts.is_empty() || self.is_sampled() { String::new() } else { format!(": {}", parts.join(", ")) }
    }

    fn bad_frees(&self, out: &mut dyn Write) -> io::Result<()> {
        let (all, rows) = (&self.summary.bad_frees, self.options.rows.unwrap_or(10));
        for bad in all.iter().take(rows) {
            let what = counted(bad.count, if bad.allocated_by.is_some() { "double free" } else { "unknown free" });
            let caller = self.describe(self.heap.lines[bad.place as usize][0]);
            writeln!(out, "  {} by {caller}", self.options.palette.paint(Ink::Alarm, what))?;
            if let Some(line) = bad.allocated_by.and_then(|stack| self.heap.frames(stack as usize).next()) {
                writeln!(out, "    of a block from {}", self.describe(line))?;
            }
        }
        self.more(all.len().saturating_sub(rows), out)
    }

    pub(super) fn functions(&self, out: &mut dyn Write) -> io::Result<()> {
        let (measure, rows) = (self.options.measure, self.options.rows.unwrap_or(FUNCTIONS));
        let mut functions: Vec<_> = self.heap.functions.iter().filter(|row| row.under != Figures::default()).collect();
        functions
            .sort_by_key(|row| (Reverse((measure.of(&row.under), measure.of(&row.own), row.under.bytes)), row.name));
        self.heading(&format!("Functions by {}, with all that they call", measure.title()), out)?;
        let table = Table::new([11; 8], self.options.palette);
        let titles = ["own", "peak", "allocations", "bytes", "temporary", "leaked", "lost", "mapped"];
        writeln!(out, "{}", self.options.palette.paint(Ink::Faint, table.line(titles, "function")))?;
        let mut program_marks = FxHashMap::default();
        for function in functions.iter().take(rows) {
            let under = &function.under;
            let marks = match function.path.filter(|path| self.contents.heap.programs.contains_key(*path)) {
                Some(path) => *program_marks.entry(path).or_insert_with(|| Marks::of_program(self.contents, path)),
                None => self.marks,
            };
            let cells = [
                marks.show(measure, &function.own),
                marks.show(Measure::Peak, under),
                marks.show(Measure::Allocations, under),
                marks.show(Measure::Bytes, under),
                if self.is_sampled() { "?".into() } else { marks.show(Measure::Temporary, under) },
                marks.show(Measure::Leaked, under),
                if under.unscanned_bytes > 0 && under.lost_bytes == 0 {
                    "?".into()
                } else {
                    marks.show(Measure::Lost, under)
                },
                marks.show(Measure::Mapped, under),
            ];
            let module = self.options.palette.paint(Ink::Faint, escape(function.module.unwrap_or_default()));
            table.row(out, cells, format_args!("{}  {module}", escape(function.name)))?;
        }
        self.more(functions.len().saturating_sub(rows), out)
    }

    pub(super) fn sizes(&self, out: &mut dyn Write) -> io::Result<()> {
        self.heading("Allocations by size", out)?;
        let largest = self.summary.sizes.iter().copied().max().unwrap_or(0);
        let table = Table::new([7, 17, 13], self.options.palette);
        for (power, &allocations) in (0..u64::BITS).zip(&self.summary.sizes).filter(|(_, count)| **count > 0) {
            let shown = self.marks.show(Measure::Allocations, &Figures { allocations, ..Figures::default() });
            table.row(out, ["up to".into(), format!("{} B", count(1 << power)), shown], bar(allocations, largest))?;
        }
        Ok(())
    }

    pub(super) fn timeline(&self, out: &mut dyn Write) -> io::Result<()> {
        self.heading("Most bytes live, over time", out)?;
        let (steps, rows) = (&self.summary.timeline, self.options.rows.unwrap_or(TIMELINE_ROWS).max(1));
        let (steps_a_row, largest) = (steps.len().div_ceil(rows).max(1), steps.iter().copied().max().unwrap_or(0));
        let table = Table::new([6, 8, 9], self.options.palette);
        for (row, steps) in steps.chunks(steps_a_row).enumerate() {
            let start_ns = self.summary.timeline_step_ns.saturating_mul((row * steps_a_row) as u64);
            let live = steps.iter().copied().max().unwrap_or(0);
            let shown = self.marks.show(Measure::Peak, &Figures { peak_bytes: live, ..Figures::default() });
            table.row(out, ["from".into(), duration(start_ns), shown], bar(live, largest))?;
        }
        Ok(())
    }
}
