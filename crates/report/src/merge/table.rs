//! The tables of a job: its ranks, and its functions with their least, mean and most.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::io::{self, Write};

use text::{Ink, Palette, Table, count, counted, escape};

use super::measure::TIME;
use super::{Frame, Kind, Measure, Ranks, Unit};
use crate::gaps::Bound;

const COMMAND_WIDTH: usize = 72;
/// Without `--top`, a larger job shows only this many of its slowest ranks.
const RANKS: usize = 16;
const REST: &str = "; --top shows them";

fn known(value: Option<u64>, bound: Bound, unit: Unit) -> String {
    value.map_or_else(|| "?".into(), |value| format!("{bound}{}", unit.show(value)))
}

impl Ranks<'_> {
    pub fn write_tables(&self, top: Option<usize>, palette: Palette, out: &mut dyn Write) -> io::Result<()> {
        self.write_headline(out)?;
        self.write_ranks(top.unwrap_or(0).max(RANKS), palette, out)?;
        self.write_functions(top.unwrap_or(usize::MAX), palette, out)
    }

    fn write_headline(&self, out: &mut dyn Write) -> io::Result<()> {
        let (runs, noun) = (&self.recordings.runs, self.recordings.noun());
        let hosts: BTreeSet<_> = runs.iter().filter_map(|run| run.start.host.as_ref()).collect();
        let hosts =
            if hosts.is_empty() { String::new() } else { format!(" on {}", counted(hosts.len() as u64, "host")) };
        writeln!(out, "{}: {}{hosts}", self.recordings.command(COMMAND_WIDTH), counted(runs.len() as u64, noun))?;
        self.tally.verdict(self.recordings).iter().try_for_each(|verdict| writeln!(out, "  {verdict}"))
    }

    fn write_ranks(&self, rows: usize, palette: Palette, out: &mut dyn Write) -> io::Result<()> {
        let (kind, has_mpi) = (self.recordings.kind, self.tally.has_mpi);
        let measures = if kind == Kind::Heap { &kind.measures()[..3] } else { &[kind.events()] };
        let titles = ["wall"].into_iter().chain(has_mpi.then_some(["outside MPI", "in MPI"]).into_iter().flatten());
        let titles = titles.chain(["CPU", "peak RSS"]).chain(measures.iter().map(|measure| measure.name));
        let table = Table::new([12; 8], palette);
        writeln!(out)?;
        table.heading(out, titles, format_args!("{}, the slowest first", self.recordings.noun()))?;
        let mut ranks: Vec<_> = self.recordings.runs.iter().zip(&self.tally.shares).collect();
        ranks.sort_by_key(|(_, share)| Reverse(self.tally.working_ns(share)));
        for (run, share) in ranks.iter().take(rows) {
            let mpi = has_mpi.then_some([share.outside_mpi_ns, Some(share.mpi_ns)]).into_iter().flatten();
            let mpi = mpi.map(|time| (time, run.bounds[TIME.index]));
            let times = [(run.wall_ns, Bound::Exact)].into_iter().chain(mpi).chain([(run.cpu_ns, run.process_bound)]);
            let figures = times.map(|(time, bound)| known(time, bound, Unit::Nanoseconds));
            let figures = figures.chain([known(run.peak_rss_bytes, run.process_bound, Unit::Bytes)]);
            let total = |it: &Measure| known(Some(share.totals[it.index]), run.bounds[it.index], it.unit);
            let figures = figures.chain(measures.iter().map(total));
            let exit = run.exit.map_or_else(|| "end not seen".into(), |exit| exit.to_string());
            let remarks = run.start.host.iter().map(|host| escape(host).into_owned()).chain([exit]);
            let remarks = remarks.collect::<Vec<_>>().join(", ");
            table.row(out, figures, format_args!("{}  {}", run.label, palette.paint(Ink::Faint, remarks)))?;
        }
        table.rest(out, ranks.len().saturating_sub(rows), REST)
    }

    fn write_functions(&self, limit: usize, palette: Palette, out: &mut dyn Write) -> io::Result<()> {
        let (kind, noun, shown) = (self.recordings.kind, self.recordings.noun(), self.order.0);
        let (column, events) = (self.tally.columns[shown], kind.events());
        let events_at = self.tally.columns.iter().position(|column| column.name == events.name).unwrap_or(0);
        let extent = if column.with_callees { "with" } else { "without" };
        let below = if kind == Kind::Processes { "children" } else { "callees" };
        writeln!(out, "\nAcross the {noun}s: {}, {extent} {below}", column.measure.title)?;
        let table = Table::new([15, 12, 12, 12, 12], palette);
        table.heading(out, [&format!("all {}", events.name), "least", "mean", "most", "most in"], kind.noun())?;
        let rows = self.rows();
        let bounds = |frame: &Frame| [column.measure, events].map(|it| self.recordings.bound(frame.bounds, it));
        for (frame, spreads) in rows.iter().take(limit) {
            let spread = &spreads[shown];
            let [bound, events_bound] = bounds(frame);
            let [least, mean, most] =
                self.tally.least_mean_most(spread).map(|value| format!("{bound}{}", column.measure.unit.show(value)));
            let most_in = if spread.least == spread.most { "all" } else { &self.recordings.runs[spread.most_at].label };
            let all = format!("{events_bound}{}", count(spreads[events_at].sum));
            let place = frame.place(self.recordings.folder());
            let label = format!("{}  {}", escape(&frame.name), palette.paint(Ink::Faint, escape(&place)));
            table.row(out, [all, least, mean, most, most_in.into()], label)?;
        }
        table.rest(out, rows.len().saturating_sub(limit), REST)?;
        write!(out, "{}", Bound::legend(rows.iter().take(limit).flat_map(|(frame, _)| bounds(frame))))
    }
}
