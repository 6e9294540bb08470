//! The tables of a job: its ranks, and its functions with their least, mean and most.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::io::{self, Write};

use query::columns::frame_noun;
use query::gaps::Bound;
use query::merge::Ranks;
use recording::{Measure, Measures, Source, Unit};
use text::{Ink, Palette, Table, counted, escape};

use crate::stacks::{self, Options, View};

const COMMAND_WIDTH: usize = 72;
/// Without `--top`, a larger job shows only this many of its slowest ranks.
const RANKS: usize = 16;
/// The table of ranks has room for this many.
const MEASURES: usize = 3;
const REST: &str = "; --top shows them";

fn known(value: Option<u64>, bound: Bound, unit: Unit) -> String {
    value.map_or_else(|| "?".into(), |value| format!("{bound}{}", unit.show(value)))
}

pub fn write(job: &Ranks, top: Option<usize>, palette: Palette, out: &mut dyn Write) -> io::Result<()> {
    write_headline(job, out)?;
    write_ranks(job, top.unwrap_or(0).max(RANKS), palette, out)?;
    write_functions(job, top.unwrap_or(usize::MAX), palette, out)?;
    let Some(profile) = &job.samples else { return Ok(()) };
    let options = Options { measure: &job.recordings.measures.list[0], with_callees: false, rows: top, palette };
    writeln!(out)?;
    stacks::write(profile, &[View::Lines, View::Waits], options, out)
}

fn write_headline(job: &Ranks, out: &mut dyn Write) -> io::Result<()> {
    let (runs, noun) = (&job.recordings.runs, job.recordings.noun());
    let hosts: BTreeSet<_> = runs.iter().filter_map(|run| run.start.host.as_ref()).collect();
    let hosts = if hosts.is_empty() { String::new() } else { format!(" on {}", counted(hosts.len() as u64, "host")) };
    writeln!(out, "{}: {}{hosts}", job.recordings.command(COMMAND_WIDTH), counted(runs.len() as u64, noun))?;
    job.tally.verdict(job.recordings).iter().try_for_each(|verdict| writeln!(out, "  {verdict}"))
}

fn write_ranks(job: &Ranks, rows: usize, palette: Palette, out: &mut dyn Write) -> io::Result<()> {
    let (all, has_mpi) = (&job.recordings.measures.list, job.tally.has_mpi);
    let is_shown = |it: &&Measure| it.is_compared && it.unit != Unit::Nanoseconds && job.recordings.is_known(it);
    let measures: Vec<_> = all.iter().filter(is_shown).take(MEASURES).collect();
    let titles = ["wall"].into_iter().chain(has_mpi.then_some(["outside MPI", "in MPI"]).into_iter().flatten());
    let titles = titles.chain(["CPU", "peak RSS"]).chain(measures.iter().map(|measure| &*measure.name));
    let table = Table::new([12; 8], palette);
    writeln!(out)?;
    table.heading(out, titles, format_args!("{}, the slowest first", job.recordings.noun()))?;
    let mut ranks: Vec<_> = job.recordings.runs.iter().zip(&job.tally.shares).collect();
    ranks.sort_by_key(|(_, share)| Reverse(job.tally.working_ns(share)));
    for (run, share) in ranks.iter().take(rows) {
        let mpi = has_mpi.then_some([share.outside_mpi_ns, Some(share.mpi_ns)]).into_iter().flatten();
        let mpi = mpi.map(|time| (time, run.bounds[Measures::TIME]));
        let times = [(run.wall_ns, Bound::Exact)].into_iter().chain(mpi).chain([(run.cpu_ns, run.process_bound)]);
        let figures = times.map(|(time, bound)| known(time, bound, Unit::Nanoseconds));
        let figures = figures.chain([known(run.peak_rss_bytes, run.process_bound, Unit::Bytes)]);
        let total = |it: &&Measure| known(Some(share.totals[it.index]), run.bounds[it.index], it.unit);
        let figures = figures.chain(measures.iter().map(total));
        let exit = run.exit.map_or_else(|| "end not seen".into(), |exit| exit.to_string());
        let remarks = run.start.host.iter().map(|host| escape(host).into_owned()).chain([exit]);
        let remarks = remarks.collect::<Vec<_>>().join(", ");
        table.row(out, figures, format_args!("{}  {}", run.label, palette.paint(Ink::Faint, remarks)))?;
    }
    table.rest(out, ranks.len().saturating_sub(rows), REST)
}

fn write_functions(job: &Ranks, limit: usize, palette: Palette, out: &mut dyn Write) -> io::Result<()> {
    let (measures, noun, shown) = (&job.recordings.measures, job.recordings.noun(), job.order.0);
    let (columns, column) = (&job.tally.columns, &job.tally.columns[shown]);
    // A recording without a count of events gives the sum of the column itself.
    let summed = measures.events().and_then(|events| columns.iter().position(|it| it.key == events.key));
    let (summed, sum_measure) = summed.map_or((shown, &column.measure), |place| (place, &columns[place].measure));
    let extent = if column.with_callees { "with" } else { "without" };
    let below = if measures.source == Source::Processes { "children" } else { "callees" };
    writeln!(out, "\nAcross the {noun}s: {}, {extent} {below}", column.measure.title)?;
    let (table, all) = (Table::new([15, 12, 12, 12, 12], palette), format!("all {}", sum_measure.name));
    table.heading(out, [&all, "least", "mean", "most", "most in"], frame_noun(measures))?;
    let (rows, mut marks) = (job.rows(), Vec::new());
    for (frame, spreads) in rows.iter().take(limit) {
        let (spread, bounds @ [bound, sum_bound]) =
            (&spreads[shown], [&column.measure, sum_measure].map(|it| frame.bound(it)));
        let [least, mean, most] =
            job.tally.least_mean_most(spread).map(|it| known(Some(it), bound, column.measure.unit));
        let most_in = if spread.least == spread.most { "all" } else { &job.recordings.runs[spread.most_at].label };
        let all =
            known(job.recordings.is_known(sum_measure).then_some(spreads[summed].sum), sum_bound, sum_measure.unit);
        let place = frame.place(job.recordings.folder());
        let label = format!("{}  {}", escape(&frame.name), palette.paint(Ink::Faint, escape(&place)));
        table.row(out, [all, least, mean, most, most_in.into()], label)?;
        marks.extend(bounds);
    }
    table.rest(out, rows.len().saturating_sub(limit), REST)?;
    write!(out, "{}", Bound::legend(marks))
}
