//! The views of a heap that goes on: what grows, who holds it, and the rest of the resident memory.

use std::io::{self, Write};

use model::GapKind;
use query::gaps::Bound;
use query::growth::{Grower, Growth, Site, Trend};
use query::holders::{Holder, Stop, Whereabouts, holders, whereabouts};
use query::{Contents, Line};
use recording::Measures;
use recording::heap::Root;
use recording::history::Resident;
use text::{Ink, Table, counted, duration, escape, shortened, signed_size, size};

use super::Page;

const ROWS: usize = 10;
const SUMMARY_ROWS: usize = 3;
const NAME_WIDTH: usize = 100;
/// The summary names so many callers of a line that grows, and passes over one that has gained less than this.
const CALLERS: usize = 6;
const NOTABLE: i64 = 4096;
const RESIDENT_ROWS: usize = 12;

fn in_words(trend: Trend) -> &'static str {
    match trend {
        Trend::Steady => "steady",
        Trend::Jumps => "in jumps",
        Trend::Filled => "filled once",
        Trend::Replacing => "replacing",
        Trend::Churn => "churn",
        Trend::Shrinking => "shrinking",
    }
}

pub(crate) fn root_in_words(root: &Root) -> String {
    match root {
        Root::Variable(name) => name.clone(),
        Root::Stack(tid) => format!("the stack of thread {tid}"),
        Root::Register => "a register".into(),
        Root::ThreadLocal => "a thread-local variable".into(),
        Root::Mapping => "mapped memory".into(),
        Root::Older => "memory from before the attach".into(),
        Root::Interpreter => "the interpreter's objects".into(),
    }
}

/// Whether a recording is of something that goes on, so that its growth is what the user is after.
pub(super) fn is_of_a_service(contents: &Contents) -> bool {
    contents.start.attached || !contents.has_ended() || contents.heap.history.span.is_some()
}

impl Page<'_> {
    fn gain(&self, bytes: i64) -> String {
        format!("{}{}", self.mark_of_span(), signed_size(bytes))
    }

    /// That a run goes on puts no doubt on its growth so far.
    fn mark_of_span(&self) -> Bound {
        let measure = self.contents.start.measures.list.iter().find(|it| it.key == Measures::GAINED_KEY);
        let hiding = self.contents.gaps.iter().filter(|gap| gap.kind != GapKind::Interval || gap.end_ns.is_some());
        measure.map(|measure| Bound::of(measure, hiding)).unwrap_or_default()
    }

    fn briefly(&self, line: Option<Line<'_>>) -> String {
        line.map_or("?".into(), |line| self.describe_within(line, NAME_WIDTH))
    }

    fn span_in_words(&self, growth: &Growth) -> String {
        let until = if growth.ends_early { ", before most was freed at the end" } else { "" };
        format!("from {} to {}{until}", duration(growth.start_ns), duration(growth.end_ns))
    }

    fn way(&self, holder: &Holder<'_>) -> String {
        let stops = holder.through.iter().map(|stop| match stop {
            Stop::From(line) => line.name(),
            Stop::Older => "[older blocks]",
            Stop::Others => "…",
        });
        let root = root_in_words(holder.root);
        let mut stops: Vec<_> =
            [&*root].into_iter().chain(stops).map(|it| escape(&shortened(it, NAME_WIDTH)).into_owned()).collect();
        stops.dedup();
        stops.join(" → ")
    }

    fn whereabouts(&self, stack: u32, growth: i64, holders: &[Holder<'_>]) -> Option<String> {
        Some(match whereabouts(self.contents, holders, stack, growth)? {
            Whereabouts::Held(holder) => format!("held through {}", self.way(holder)),
            Whereabouts::Lost(bytes) => format!("{} lost", size(bytes)),
        })
    }

    /// The lines of the summary.
    pub(super) fn growers(&self, out: &mut dyn Write) -> io::Result<()> {
        let Some(growth) = Growth::of(self.contents) else { return Ok(()) };
        let (sites, holders) = (growth.sites(self.contents), holders(self.contents));
        let steady: Vec<_> =
            sites.iter().filter(|site| site.trend == Trend::Steady && site.growth >= NOTABLE).collect();
        if steady.is_empty() && !is_of_a_service(self.contents) {
            return Ok(());
        }
        let sum = |is_counted: fn(&&Site<'_>) -> bool| {
            sites.iter().filter(is_counted).map(|it| it.growth).fold(0, i64::saturating_add)
        };
        let replacing = match sum(|site| site.trend == Trend::Replacing) {
            0 => String::new(),
            bytes => format!(", of which {} replace older blocks", size(bytes.unsigned_abs())),
        };
        let none = if steady.is_empty() { "; nothing grows steadily" } else { "" };
        writeln!(out, "  growth     {} {}{replacing}{none}", self.gain(sum(|_| true)), self.span_in_words(&growth))?;
        let table = Table::new([13], self.options.palette);
        for site in steady.iter().take(self.options.rows.unwrap_or(SUMMARY_ROWS)) {
            let rate = size(growth.rate(site.growth).unsigned_abs());
            table.row(
                out,
                [self.gain(site.growth)],
                format_args!("steady at {rate}/s, from {}", self.briefly(site.line)),
            )?;
            let callers = self.contents.lines_from_charged(site.stack).skip(1).filter(Line::is_users).take(CALLERS);
            let callers: Vec<_> =
                callers.map(|line| escape(&shortened(line.name(), NAME_WIDTH)).into_owned()).collect();
            if !callers.is_empty() {
                table.row(out, [""], format_args!("  under {}", callers.join(" ← ")))?;
            }
            let of_stack = growth.stacks.iter().find(|it| it.stack == site.stack).map_or(0, |it| it.growth);
            if let Some(whereabouts) = self.whereabouts(site.stack, of_stack, &holders) {
                table.row(out, [""], format_args!("  {whereabouts}"))?;
            }
        }
        Ok(())
    }

    pub(super) fn growth(&self, out: &mut dyn Write) -> io::Result<()> {
        let Some(growth) = Growth::of(self.contents) else {
            return writeln!(out, "This recording has no steps in time.");
        };
        let has_replacing = growth.stacks.iter().any(|grower| grower.trend == Trend::Replacing);
        let order = if has_replacing { "; those that replace older blocks come later" } else { "" };
        self.heading(&format!("Stacks by growth, {}{order}", self.span_in_words(&growth)), out)?;
        let (holders, stacks) =
            (holders(self.contents), growth.stacks.iter().map(|it| (it.stack, it)).collect::<Vec<_>>());
        let title = |&Grower { stack, trend, growth: bytes, allocated }: &Grower| {
            let rate = (trend == Trend::Steady).then(|| format!(" at {}/s", size(growth.rate(bytes).unsigned_abs())));
            let holder = self.whereabouts(stack, bytes, &holders).map(|it| format!("; {it}")).unwrap_or_default();
            let trend = self
                .options
                .palette
                .paint(if trend == Trend::Steady { Ink::Alarm } else { Ink::Heading }, in_words(trend));
            format!("{}, {trend}{}; {} allocated{holder}", self.gain(bytes), rate.unwrap_or_default(), size(allocated))
        };
        self.list(&stacks, title, out)
    }

    /// A line for each place that has gained, for a table that is drawn again and again.
    pub(super) fn gains(&self, out: &mut dyn Write) -> io::Result<()> {
        let Some(growth) = Growth::of(self.contents) else { return Ok(()) };
        let (mut sites, totals) = (growth.sites(self.contents), &self.profile.graph.totals);
        sites.sort_by_key(|site| site.trend != Trend::Steady || site.growth < NOTABLE);
        let resident = self.contents.heap.history.residents.last().map(|it| format!(", {} resident", size(it.total())));
        let (live, time) = (size(self.contents.start.measures.growth(totals).unsigned_abs()), duration(growth.end_ns));
        writeln!(
            out,
            "After {time}: {live} live{}; allocated {}",
            resident.unwrap_or_default(),
            self.allocated(totals)
        )?;
        let table = Table::new([10, 12, 12], self.options.palette);
        table.heading(out, ["live", "a second", "trend"], "from")?;
        for site in sites.iter().filter(|site| site.growth > 0).take(self.options.rows.unwrap_or(ROWS)) {
            let rate = if site.trend == Trend::Steady { signed_size(growth.rate(site.growth)) } else { String::new() };
            let callers = self.contents.lines_from_charged(site.stack).skip(1).filter(Line::is_users).take(CALLERS);
            let callers: String =
                callers.map(|line| format!(" ← {}", escape(&shortened(line.name(), NAME_WIDTH)))).collect();
            let label = format_args!("{}{}", self.briefly(site.line), self.options.palette.paint(Ink::Faint, callers));
            table.row(out, [size(site.growth.unsigned_abs()), rate, in_words(site.trend).into()], label)?;
        }
        Ok(())
    }

    pub(super) fn holders(&self, out: &mut dyn Write) -> io::Result<()> {
        self.heading("Who holds what is still reachable, at each process's last scan", out)?;
        let (holders, rows) = (holders(self.contents), self.options.rows.unwrap_or(ROWS));
        if holders.is_empty() {
            let is_due = self.contents.is_unfinished() && self.contents.sampling.is_none();
            return writeln!(
                out,
                "  {}",
                if is_due { "There has been no scan. Send SIGUSR1 to informer for one." } else { "none" }
            );
        }
        let table = Table::new([13], self.options.palette);
        for holder in holders.iter().take(rows) {
            let (blocks, from) = (counted(holder.blocks, "block"), self.briefly(holder.line));
            table.row(
                out,
                [size(holder.bytes)],
                format_args!("in {blocks} from {from}, held through {}", self.way(holder)),
            )?;
        }
        self.more(holders.len().saturating_sub(rows), out)
    }

    fn parts_of(&self, resident: &Resident) -> [(&'static str, u64); 5] {
        let free = if self.contents.start.attached { "free or older" } else { "free" };
        let Resident { heap, mappings, stacks, files, .. } = *resident;
        [("heap", heap), (free, resident.free), ("mappings", mappings), ("stacks", stacks), ("files", files)]
    }

    /// The line of the summary.
    pub(super) fn most_resident(&self, out: &mut dyn Write) -> io::Result<()> {
        let Some(most) = self.contents.heap.history.residents.iter().max_by_key(|it| it.total()) else { return Ok(()) };
        let parts = self.parts_of(most).into_iter().filter(|(_, bytes)| *bytes > 0);
        let parts: Vec<_> = parts.map(|(name, bytes)| format!("{} {name}", size(bytes))).collect();
        writeln!(out, "  resident   {} after {}: {}", size(most.total()), duration(most.time_ns), parts.join(", "))
    }

    pub(super) fn resident(&self, out: &mut dyn Write) -> io::Result<()> {
        self.heading("Resident memory, over time", out)?;
        let (all, rows) = (&self.contents.heap.history.residents, self.options.rows.unwrap_or(RESIDENT_ROWS).max(1));
        let Some(first) = all.first() else { return writeln!(out, "  none was measured") };
        let table = Table::new([11, 10, 10, 13, 10, 10, 10, 13], self.options.palette);
        let titles = ["after", "resident"].into_iter().chain(self.parts_of(first).map(|(name, _)| name));
        writeln!(out, "{}", self.options.palette.paint(Ink::Faint, table.line(titles.chain(["not resident"]), "")))?;
        for most in all.chunks(all.len().div_ceil(rows)).filter_map(|alike| alike.iter().max_by_key(|it| it.total())) {
            let sizes =
                [most.total()].into_iter().chain(self.parts_of(most).map(|(_, bytes)| bytes)).chain([most.untouched]);
            table.row(out, [duration(most.time_ns)].into_iter().chain(sizes.map(size)), "")?;
        }
        Ok(())
    }
}
