//! The views of a recording of samples: the hottest functions and lines, the waits, the threads, and a function's source.

use std::io::{self, Write};

use query::columns::Column;
use query::gaps::Bound;
use query::paths::relative;
use query::samples::{self, Listing, Share, WaitRow};
use recording::filter::Pattern;
use recording::{Measure, Measures};
use text::{Ink, Table, count, counted, duration, escape, shortened};

use super::Page;

const ROWS: usize = 25;
const SUMMARY_ROWS: usize = 5;
const HOLDERS: usize = 3;
/// In a summary, a name is cut to this.
const NAME_WIDTH: usize = 100;
const SHARE_WIDTH: usize = 13;
const TIME_WIDTH: usize = 9;

impl Page<'_> {
    fn cpu(&self) -> &Measure {
        &self.contents.start.measures.list[0]
    }

    /// Counts of calls have no lines and no threads.
    fn sampled_measure(&self) -> &Measure {
        if self.options.measure.is_counted_apart { self.cpu() } else { self.options.measure }
    }

    fn column(&self) -> Column {
        if self.options.with_callees { Column::of(self.options.measure) } else { Column::own(self.options.measure) }
    }

    fn share(&self, measure: &Measure, weights: &[u64]) -> String {
        let share = Share::of(&self.contents.start.measures, measure, weights, &self.profile.graph.totals);
        if share.value > 0.0 { share.to_string() } else { "-".into() }
    }

    /// A dash for none, since most cells of such a column are that.
    fn time(&self, key: &str, weights: &[u64], bound: Bound) -> String {
        Some(self.weight(key, weights))
            .filter(|&time| time > 0)
            .map_or("-".into(), |time| format!("{bound}{}", duration(time)))
    }

    fn titles<'a>(
        &self,
        table: &Table,
        titles: impl IntoIterator<Item = &'a str>,
        label: &str,
        out: &mut dyn Write,
    ) -> io::Result<()> {
        writeln!(out, "{}", self.options.palette.paint(Ink::Faint, table.line(titles, label)))
    }

    pub(super) fn totals_of_samples(&self, out: &mut dyn Write) -> io::Result<()> {
        let (contents, totals, cpu) = (self.contents, &self.profile.graph.totals, self.cpu());
        let samples = contents.start.measures.events().map_or(0, |events| totals[events.index]);
        let threads = counted(samples::threads(contents, cpu).len() as u64, "thread");
        let others = [(Measures::WAIT_KEY, "blocked"), (Measures::READY_KEY, "waiting for a core")];
        let others = others.iter().filter(|(key, _)| self.weight(key, totals) > 0);
        let others: String =
            others.map(|(key, what)| format!(", {} {what}", self.time(key, totals, contents.bound(cpu)))).collect();
        writeln!(out, "{} on a CPU{others}; {} of {threads}.", self.show(cpu, totals), counted(samples, "sample"))?;
        if !contents.filters.is_empty() {
            let filters = escape(&contents.filters.join(" ")).into_owned();
            writeln!(out, "Filtered by {filters}. A dropped function's time counts as its caller's own.")?;
        }
        Ok(())
    }

    pub(super) fn hottest(&self, out: &mut dyn Write) -> io::Result<()> {
        let (cpu, rows, palette) = (self.cpu(), self.options.rows.unwrap_or(SUMMARY_ROWS), self.options.palette);
        let (table, bound) = (Table::new([SHARE_WIDTH + 2, TIME_WIDTH], palette), self.contents.bound(cpu));
        let functions = self.profile.ranking_by(&Column::own(cpu));
        for (place, (function, row)) in
            functions.iter().filter(|(_, row)| row.own[cpu.index] > 0).take(rows).enumerate()
        {
            (place == 0).then(|| writeln!(out, "{}", palette.paint(Ink::Heading, "Hottest functions"))).transpose()?;
            let cells = [self.share(cpu, &row.own), self.time(&cpu.key, &row.own, bound)];
            table.row(out, cells, self.function(function, NAME_WIDTH))?;
        }
        for (place, (line, weights)) in samples::lines(self.contents, cpu).iter().take(rows).enumerate() {
            (place == 0).then(|| writeln!(out, "{}", palette.paint(Ink::Heading, "Hottest lines"))).transpose()?;
            table.row(
                out,
                [self.share(cpu, weights), self.time(&cpu.key, weights, bound)],
                self.line(*line, NAME_WIDTH),
            )?;
        }
        for (place, wait) in samples::waits(self.contents).iter().take(rows).enumerate() {
            (place == 0).then(|| writeln!(out, "{}", palette.paint(Ink::Heading, "Longest waits"))).transpose()?;
            self.wait(wait, &Table::new([SHARE_WIDTH + 3 + TIME_WIDTH], palette), 1, NAME_WIDTH, out)?;
        }
        Ok(())
    }

    fn function(&self, function: &query::tree::Frame, width: usize) -> String {
        let place = function.place(self.contents.start.cwd.as_deref());
        format!(
            "{}  {}",
            escape(&shortened(&function.name, width)),
            self.options.palette.paint(Ink::Faint, escape(&place))
        )
    }

    fn line(&self, line: query::Line<'_>, width: usize) -> String {
        let (file, number) = line.source();
        let place = self.contents.source_line(file, number).unwrap_or_default();
        format!("{place}  {}", self.options.palette.paint(Ink::Faint, escape(&shortened(line.name(), width))))
    }

    fn wait(
        &self,
        wait: &WaitRow<'_>,
        table: &Table,
        holders: usize,
        width: usize,
        out: &mut dyn Write,
    ) -> io::Result<()> {
        let place = |line: query::Line<'_>| {
            let place = self.contents.source_line(line.source().0, line.source().1);
            let place = place.map(|place| format!("  {}", self.options.palette.paint(Ink::Faint, place)));
            format!("{}{}", escape(&shortened(line.name(), width)), place.unwrap_or_default())
        };
        let on = wait.on.map(|on| format!(" on {}", escape(&shortened(on, width)))).unwrap_or_default();
        let call = escape(wait.call.unwrap_or("a page fault or a stop"));
        table.row(
            out,
            [format!("{}{}", self.contents.bound(self.cpu()), duration(wait.wait_ns))],
            format_args!("{call}{on}, in {}", place(wait.line)),
        )?;
        for &(holder, held_ns) in wait.holders.iter().take(holders) {
            let share = 100.0 * held_ns as f64 / wait.wait_ns.max(1) as f64;
            table.row(out, [""], format_args!("  for {share:.0}% of it, the holder was in {}", place(holder)))?;
        }
        Ok(())
    }

    pub(super) fn sampled_functions(&self, out: &mut dyn Write) -> io::Result<()> {
        let (cpu, column, rows) = (self.cpu(), self.column(), self.options.rows.unwrap_or(ROWS));
        let calls = self.contents.start.measures.list.iter().find(|measure| measure.is_counted_apart);
        let extent = if column.with_callees { "with" } else { "without" };
        self.heading(&format!("Functions by {}, {extent} what they call", column.measure.title), out)?;
        let table =
            Table::new([SHARE_WIDTH].into_iter().chain([TIME_WIDTH; 4]).chain(calls.map(|_| 14)), self.options.palette);
        self.titles(&table, ["share", "self", "total", "wait", "ready", "calls"], "function", out)?;
        let functions = self.profile.ranking_by(&column);
        for (function, row) in functions.iter().take(rows) {
            let (bound, shared) = (
                function.bound(cpu),
                if column.with_callees && column.measure == *cpu { &row.total } else { &row.own },
            );
            let times = [
                (&*cpu.key, &row.own),
                (&cpu.key, &row.total),
                (Measures::WAIT_KEY, &row.total),
                (Measures::READY_KEY, &row.total),
            ];
            let calls = calls.map(|calls| match row.own[calls.index] {
                0 => "-".into(),
                number => format!("{}{}", function.bound(calls), count(number)),
            });
            let cells =
                [self.share(cpu, shared)].into_iter().chain(times.map(|(key, weights)| self.time(key, weights, bound)));
            table.row(out, cells.chain(calls), self.function(function, usize::MAX))?;
        }
        self.more(functions.len().saturating_sub(rows), out)
    }

    pub(super) fn lines(&self, out: &mut dyn Write) -> io::Result<()> {
        let (measure, rows) = (self.sampled_measure(), self.options.rows.unwrap_or(ROWS));
        let (lines, table) =
            (samples::lines(self.contents, measure), Table::new([SHARE_WIDTH, TIME_WIDTH], self.options.palette));
        self.heading(&format!("Lines by {}, without what they call", measure.title), out)?;
        if lines.is_empty() {
            let has_time = self.profile.graph.totals[measure.index] > 0;
            return writeln!(
                out,
                "  none{}",
                if has_time { "; a program has lines if it is built with -g" } else { "" }
            );
        }
        for (line, weights) in lines.iter().take(rows) {
            table.row(
                out,
                [self.share(measure, weights), self.show(measure, weights)],
                self.line(*line, usize::MAX),
            )?;
        }
        self.more(lines.len().saturating_sub(rows), out)
    }

    pub(super) fn waits(&self, out: &mut dyn Write) -> io::Result<()> {
        let (waits, rows) = (samples::waits(self.contents), self.options.rows.unwrap_or(ROWS));
        self.heading("Waits, summed over threads", out)?;
        let table = Table::new([SHARE_WIDTH], self.options.palette);
        waits.iter().take(rows).try_for_each(|wait| self.wait(wait, &table, HOLDERS, usize::MAX, out))?;
        if waits.is_empty() { writeln!(out, "  none") } else { self.more(waits.len().saturating_sub(rows), out) }
    }

    pub(super) fn threads(&self, out: &mut dyn Write) -> io::Result<()> {
        let (threads, rows) =
            (samples::threads(self.contents, self.sampled_measure()), self.options.rows.unwrap_or(ROWS));
        self.heading(&format!("Threads by {}", self.sampled_measure().title), out)?;
        let table =
            Table::new([SHARE_WIDTH, TIME_WIDTH, TIME_WIDTH, TIME_WIDTH, TIME_WIDTH, TIME_WIDTH], self.options.palette);
        self.titles(&table, ["cpu", "wait", "ready", "--thread", "pid", "tid"], "name", out)?;
        for row in threads.iter().take(rows) {
            let times = [&*self.cpu().key, Measures::WAIT_KEY, Measures::READY_KEY]
                .map(|key| self.time(key, row.weights, self.contents.bound(self.cpu())));
            let ids = [row.number.to_string(), row.thread.pid.to_string(), row.thread.tid.to_string()];
            table.row(out, times.into_iter().chain(ids), escape(row.name))?;
        }
        self.more(threads.len().saturating_sub(rows), out)
    }

    pub(super) fn sources(&self, patterns: &[Pattern], out: &mut dyn Write) -> io::Result<()> {
        let (cpu, palette) = (self.cpu(), self.options.palette);
        let mut functions = self.profile.ranking_by(&self.column());
        functions.retain(|(function, _)| patterns.iter().any(|pattern| pattern.matches_function(function.full_name())));
        let (table, rows) = (
            Table::new([SHARE_WIDTH, TIME_WIDTH, TIME_WIDTH, TIME_WIDTH, 6], palette),
            self.options.rows.unwrap_or(ROWS),
        );
        for (place, (function, _)) in functions.iter().take(rows).enumerate() {
            write!(out, "{}", if place > 0 { "\n" } else { "" })?;
            self.heading(&escape(&function.name), out)?;
            let listings = Listing::of(self.contents, function);
            if listings.is_empty() {
                writeln!(out, "  It has no lines. Build it with -g, or give its debug file with --symbols.")?;
            }
            for Listing { file, lines, doubt } in listings {
                let doubt = doubt.map(|doubt| format!(" {doubt}")).unwrap_or_default();
                let label = format!("{}{doubt}", escape(relative(file, self.contents.start.cwd.as_deref())));
                self.titles(&table, ["share", "self", "total", "wait", "line"], &label, out)?;
                for (place, line) in lines.iter().enumerate() {
                    if place > 0 && lines[place - 1].number + 1 != line.number && line.text.is_some() {
                        table.row(out, ["", "", "", "", "…"], "")?;
                    }
                    let share =
                        if line.row.own[cpu.index] > 0 { self.share(cpu, &line.row.own) } else { String::new() };
                    let times = [
                        (&*cpu.key, &line.row.own),
                        (&cpu.key, &line.row.total),
                        (Measures::WAIT_KEY, &line.row.total),
                    ];
                    let times =
                        times.map(|(key, weights)| self.time(key, weights, function.bound(cpu)).replace('-', ""));
                    let text = line.text.as_deref().unwrap_or_default().replace('\t', "    ");
                    table.row(out, [share].into_iter().chain(times).chain([line.number.to_string()]), escape(&text))?;
                }
            }
        }
        self.more(functions.len().saturating_sub(rows), out)
    }
}
