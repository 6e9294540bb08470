//! The views of a heap: its summary, its leaks, the sizes and the timeline. They find its weights by their keys.

use std::cmp::Reverse;
use std::io::{self, Write};

use query::gaps::Bound;
use query::growth;
use query::leaks::{Scope, Verdict};
use query::paths::file_name;
use recording::Measure;
use recording::heap::{Lost, Summary, Suppression};
use text::{Ink, Table, count, counted, duration, escape, size};

use super::Page;

const HOLDERS: usize = 3;
const NAME_WIDTH: usize = 100;
const PROGRAMS: usize = 6;
const BAR_WIDTH: u64 = 40;
const TIMELINE_ROWS: usize = 20;

fn bar(figure: u64, largest: u64) -> String {
    "█".repeat((u128::from(figure) * u128::from(BAR_WIDTH)).div_ceil(largest.max(1).into()) as usize)
}

impl Page<'_> {
    fn mark(&self, key: &str) -> Bound {
        let measure = self.contents.start.measures.list.iter().find(|measure| measure.key == key);
        measure.map_or(Bound::Exact, |measure| self.contents.bound(measure))
    }

    fn bytes(&self, key: &str, weights: &[u64]) -> String {
        format!("{}{}", self.mark(key), size(self.weight(key, weights)))
    }

    pub(super) fn allocated(&self, weights: &[u64]) -> String {
        let allocations = counted(self.weight("allocations", weights), "allocation");
        format!("{} in {}{allocations}", self.bytes("bytes", weights), self.mark("allocations"))
    }

    /// With what became of the bytes.
    fn leaked(&self, weights: &[u64]) -> String {
        let [leaked, lost, suppressed, unscanned] =
            ["leaked_bytes", "lost_bytes", "suppressed_bytes", "unscanned_bytes"].map(|key| self.weight(key, weights));
        let reachable = [lost, suppressed, unscanned].into_iter().fold(leaked, u64::saturating_sub);
        let parts =
            [(lost, "lost"), (reachable, "still reachable"), (suppressed, "suppressed"), (unscanned, "not scanned")];
        let parts = parts.iter().filter(|part| part.0 > 0 && self.contents.sampling.is_none());
        let parts: Vec<_> = parts.map(|(bytes, fate)| format!("{} {fate}", size(*bytes))).collect();
        let (blocks, colon) = (self.weight("leaked_blocks", weights), if parts.is_empty() { "" } else { ": " });
        format!("{} in {}{colon}{}", self.bytes("leaked_bytes", weights), counted(blocks, "block"), parts.join(", "))
    }

    pub(super) fn heap_summary(&self, summary: &Summary, out: &mut dyn Write) -> io::Result<()> {
        let (totals, about) = (&self.profile.graph.totals, self.contents.sampling.map_or("", |_| "about "));
        self.heading("Heap", out)?;
        write!(out, "  allocated  {about}{}", self.allocated(totals))?;
        let temporary = count(self.weight("temporary_allocations", totals));
        match self.contents.sampling {
            Some(sampling) => writeln!(out, ", from a sample for every {}", sampling.unit.show(sampling.every)),
            None => writeln!(out, ", {}{temporary} of them temporary", self.mark("temporary_allocations")),
        }?;
        writeln!(out, "  peak       {about}{} after {}", self.bytes("peak_bytes", totals), duration(summary.peak_ns))?;
        self.largest_lines(&self.contents.start.measures.list[0], "held", out)?;
        self.growers(out)?;
        self.most_resident(out)?;
        if self.contents.knows_remains() {
            let scan = self.contents.heap.scans.asked_ns.filter(|_| !self.contents.has_ended());
            let scan = scan.map(|time_ns| format!(", at the scan after {}", duration(time_ns))).unwrap_or_default();
            writeln!(out, "  leaked     {about}{}{scan}", self.leaked(totals))?;
            self.contents.has_ended().then(|| self.judged(out)).transpose()?;
        }
        let suppressions = &self.contents.heap.scans.suppressions;
        for (label, is_used) in [("suppressed", true), ("unused    ", false)] {
            let patterns = suppressions.iter().filter(|it| (it.matched.blocks > 0) == is_used);
            let patterns: Vec<_> = patterns.map(|suppression| format!("leak:{}", suppression.pattern)).collect();
            (!patterns.is_empty()).then(|| writeln!(out, "  {label} {}", self.some_of(patterns))).transpose()?;
        }
        if self.weight("mapped_bytes", totals) > 0 {
            let mapped = self.bytes("mapped_bytes", totals);
            writeln!(out, "  mapped     {mapped} of anonymous memory at the end, besides the allocator's")?;
        }
        if let cut @ 1.. = self.weight("allocations", self.profile.cut_short()) {
            let cut = counted(cut, "allocation");
            writeln!(out, "  cut short  the stacks of {about}{cut}, too deep or without usable unwind tables")?;
        }
        self.bad_frees(summary, out)
    }

    /// There is at least one.
    fn some_of(&self, names: Vec<String>) -> String {
        let rows = self.options.rows.unwrap_or(PROGRAMS).clamp(1, names.len());
        let more = if names.len() > rows { format!(" and {} more", names.len() - rows) } else { String::new() };
        format!("{}{more}", escape(&names[..rows].join(", ")))
    }

    pub(super) fn suppressions(&self, out: &mut dyn Write) -> io::Result<()> {
        self.heading("Suppressions, with the leaks that each has matched", out)?;
        let mut suppressions: Vec<_> = self.contents.heap.scans.suppressions.iter().collect();
        suppressions.sort_by_key(|suppression| Reverse((suppression.matched.bytes, suppression.matched.blocks)));
        let table = Table::new([13, 16], self.options.palette);
        for Suppression { pattern, is_built_in, matched } in &suppressions {
            let figures = [size(matched.bytes), counted(matched.blocks, "block")];
            let origin = self.options.palette.paint(Ink::Faint, if *is_built_in { "  the program's own" } else { "" });
            let figures = if matched.blocks > 0 { figures } else { ["unused".into(), String::new()] };
            table.row(out, figures, format_args!("leak:{}{origin}", escape(pattern)))?;
        }
        if suppressions.is_empty() { writeln!(out, "  none") } else { Ok(()) }
    }

    pub(super) fn scan(&self, out: &mut dyn Write) -> io::Result<()> {
        let time = duration(self.contents.heap.scans.asked_ns.unwrap_or(0));
        writeln!(out, "Scan after {time}: {}", self.leaked(&self.profile.graph.totals))?;
        let Some(lost) = self.contents.start.measures.list.iter().find(|it| it.key == "lost_bytes") else {
            return Ok(());
        };
        self.largest_lines(lost, "lost", out)?;
        self.growers(out)
    }

    fn largest_lines(&self, measure: &Measure, verb: &str, out: &mut dyn Write) -> io::Result<()> {
        let (table, lines) = (Table::new([13], self.options.palette), growth::lines(self.contents, measure));
        for (line, weights) in lines.iter().take(HOLDERS).filter(|(_, weights)| weights[measure.index] > 0) {
            let label = format_args!("{verb} by {}", self.describe_within(*line, NAME_WIDTH));
            table.row(out, [self.show(measure, weights)], label)?;
        }
        Ok(())
    }

    /// Whose leaks count for `--fail-on-leak`, and who else has lost memory.
    fn judged(&self, out: &mut dyn Write) -> io::Result<()> {
        let verdict = Verdict::of(self.contents);
        if self.contents.sampling.is_some() || verdict.programs.is_empty() {
            return Ok(());
        }
        let mut programs: Vec<_> = verdict.programs.iter().collect();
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
        let lost = match (verdict.lost(), verdict.doubts.is_empty()) {
            (lost, true) if lost.blocks == 0 => "nothing lost".into(),
            (lost, false) if lost.blocks == 0 => "nothing known to be lost".into(),
            (lost, is_exact) => format!("{}{} lost", if is_exact { "" } else { "≥" }, size(lost.bytes)),
        };
        match judged.is_empty() {
            true => writeln!(out, "  judged     no program; --judge chooses some"),
            false => writeln!(out, "  judged     {}: {lost}", self.some_of(judged)),
        }?;
        if others.is_empty() { Ok(()) } else { writeln!(out, "  not judged {}", self.some_of(others)) }
    }

    fn bad_frees(&self, summary: &Summary, out: &mut dyn Write) -> io::Result<()> {
        let (all, rows) = (&summary.bad_frees, self.options.rows.unwrap_or(10));
        for bad in all.iter().take(rows) {
            let what = counted(bad.count, if bad.allocated_by.is_some() { "double free" } else { "unknown free" });
            let caller =
                self.contents.stacks.lines_at(bad.place).take(1).map(|line| self.describe(line)).collect::<String>();
            writeln!(out, "  {} by {caller}", self.options.palette.paint(Ink::Alarm, what))?;
            if let Some(line) = bad.allocated_by.and_then(|stack| self.contents.stacks.lines(stack).next()) {
                writeln!(out, "    of a block from {}", self.describe(line))?;
            }
        }
        self.more(all.len().saturating_sub(rows), out)
    }

    pub(super) fn leaks(&self, out: &mut dyn Write) -> io::Result<()> {
        self.heading("Leaks, the lost ones first", out)?;
        if !self.contents.knows_remains() {
            return writeln!(out, "  They are known only at the end of a whole run, or at a scan.");
        }
        let mut stacks = self.contents.stacks.largest(|weights| self.weight("leaked_bytes", weights));
        stacks.sort_by_cached_key(|(_, weights)| Reverse(self.weight("lost_bytes", weights)));
        self.list(&stacks, |weights| self.leaked(weights), out)
    }

    pub(super) fn lost(&self, out: &mut dyn Write) -> io::Result<()> {
        self.heading("Lost", out)?;
        let mut lost: Vec<_> = Verdict::of(self.contents).lost.into_iter().collect();
        lost.sort_by_key(|(_, lost)| Reverse(lost.bytes));
        self.list(&lost, |lost: Lost| format!("{} B in {}", count(lost.bytes), counted(lost.blocks, "block")), out)
    }

    pub(super) fn sizes(&self, summary: &Summary, out: &mut dyn Write) -> io::Result<()> {
        self.heading("Allocations by size", out)?;
        if summary.sizes.is_empty() && !self.contents.filters.is_empty() {
            return writeln!(out, "  They are known only without filters.");
        }
        let largest = summary.sizes.iter().copied().max().unwrap_or(0);
        let table = Table::new([7, 17, 13], self.options.palette);
        for (power, &allocations) in (0..u64::BITS).zip(&summary.sizes).filter(|(_, count)| **count > 0) {
            let shown = format!("{}{}", self.mark("allocations"), count(allocations));
            table.row(out, ["up to".into(), format!("{} B", count(1 << power)), shown], bar(allocations, largest))?;
        }
        Ok(())
    }

    pub(super) fn timeline(&self, summary: &Summary, out: &mut dyn Write) -> io::Result<()> {
        let when = if self.contents.filters.is_empty() { "" } else { " at the end of a step" };
        self.heading(&format!("Most bytes live{when}, over time"), out)?;
        let (steps, rows) = (&summary.timeline, self.options.rows.unwrap_or(TIMELINE_ROWS).max(1));
        let (steps_a_row, largest) = (steps.len().div_ceil(rows).max(1), steps.iter().copied().max().unwrap_or(0));
        let table = Table::new([6, 8, 9], self.options.palette);
        for (row, steps) in steps.chunks(steps_a_row).enumerate() {
            let start_ns = summary.timeline_step_ns.saturating_mul((row * steps_a_row) as u64);
            let start_ns = start_ns.saturating_add(self.contents.heap.history.start_ns());
            let live = steps.iter().copied().max().unwrap_or(0);
            let shown = format!("{}{}", self.mark("peak_bytes"), size(live));
            table.row(out, ["from".into(), duration(start_ns), shown], bar(live, largest))?;
        }
        Ok(())
    }
}
