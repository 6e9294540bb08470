//! The page's headline figures, and its tables of functions and ranks.

use query::columns::frame_noun;
use query::gaps::Bound;
use query::merge::{Recordings, Run, Tally};
use query::tree::Frames;
use recording::{Measure, Unit};
use serde::Serialize;
use text::{count, duration, escape};

#[derive(Serialize)]
pub(super) struct Table {
    /// What a row is.
    noun: &'static str,
    columns: Vec<(String, Unit)>,
    rows: Vec<Row>,
}

/// A name, a remark, and for each column a figure and its bound. The bounds are left out if all are exact.
#[derive(Serialize)]
struct Row(Name, String, Vec<Option<u64>>, Vec<Bound>);

impl Row {
    fn new(name: Name, remark: String, cells: impl Iterator<Item = (Option<u64>, Bound)>) -> Self {
        let (figures, bounds): (_, Vec<_>) = cells.unzip();
        Self(name, remark, figures, if bounds.iter().all(|&it| it == Bound::Exact) { Vec::new() } else { bounds })
    }
}

#[derive(Serialize)]
#[serde(untagged)]
enum Name {
    /// It has the frame's place, too.
    Frame(u32),
    Text(String),
}

fn headline_measures<'a>(recordings: &'a Recordings) -> impl Iterator<Item = &'a Measure> {
    recordings.measures.list.iter().filter(|it| it.is_headline && recordings.is_known(it) && !recordings.repeats(it))
}

/// Each is a title and a figure.
pub(super) fn facts(recordings: &Recordings, tally: &Tally, frames: &Frames) -> Vec<(String, String)> {
    let (runs, totals) = (&recordings.runs, tally.totals());
    let sum =
        |figure: fn(&Run) -> Option<u64>| runs.iter().try_fold(0u64, |sum, run| Some(sum.saturating_add(figure(run)?)));
    let about = Bound::Either.when(runs.iter().any(|run| run.is_estimate));
    let processes = sum(|run| Some(run.processes)).filter(|&all| all > runs.len() as u64);
    let of_processes = runs.iter().fold(Bound::Exact, |bound, run| bound.and(run.process_bound));
    let mut facts = vec![
        ("wall time".into(), recordings.wall_ns().map(duration)),
        ("CPU time".into(), sum(|run| run.cpu_ns).map(|time| format!("{of_processes}{}", duration(time)))),
        ("processes".into(), processes.map(|all| format!("{of_processes}{}", count(all)))),
    ];
    for measure @ Measure { name, unit, index, .. } in headline_measures(recordings) {
        let bound = recordings.total_bound(measure).and(about);
        facts.push((name.into(), Some(format!("{bound}{}", unit.show(totals[*index])))));
    }
    facts.push((format!("{}s", frame_noun(&recordings.measures)), Some(count(tally.rows(frames, None).len() as u64))));
    match &runs[..] {
        [only] => facts.push(("end".into(), only.exit.map(|exit| exit.to_string()))),
        _ => facts.extend([
            (format!("{}s", recordings.noun()), Some(count(runs.len() as u64))),
            ("slowest".into(), tally.slowest().map(|run| runs[run].label.clone())),
        ]),
    }
    facts.into_iter().filter_map(|(title, figure)| Some((title, figure?))).collect()
}

pub(super) fn functions(recordings: &Recordings, tally: &Tally, frames: &Frames) -> Table {
    let runs = &recordings.runs;
    let known = || tally.columns.iter().enumerate().filter(|(_, column)| recordings.is_known(&column.measure));
    let across = if runs.len() > 1 { &["least", "mean", "most"][..] } else { &[] };
    let first = &tally.columns[0];
    let columns = known().map(|(_, column)| (column.name.clone(), column.measure.unit));
    let columns = columns.chain(across.iter().map(|which| (format!("{which} {}", first.name), first.measure.unit)));
    let rows = tally.rows(frames, Some(0)).into_iter().map(|(frame, spreads)| {
        let spread = &spreads[0];
        let spread_cells = tally.least_mean_most(spread).into_iter().take(across.len());
        let remarks = [
            (frame.bound(&first.measure) == Bound::AtMost).then(|| "times are upper bounds".into()),
            (spread.most > spread.least).then(|| format!("most in {}", runs[spread.most_at].label)),
        ];
        let cells = known().map(|(place, column)| (spreads[place].sum, &column.measure));
        let cells = cells.chain(spread_cells.map(|figure| (figure, &first.measure)));
        let cells = cells.map(|(figure, measure)| (Some(figure), frame.bound(measure)));
        Row::new(Name::Frame(frame.function), remarks.into_iter().flatten().collect::<Vec<String>>().join(", "), cells)
    });
    Table { noun: frame_noun(&recordings.measures), columns: columns.collect(), rows: rows.collect() }
}

pub(super) fn ranks(recordings: &Recordings, tally: &Tally) -> Table {
    let of_mpi = if tally.has_mpi { 0 } else { 2 };
    let times = ["outside MPI", "in MPI", "wall", "CPU"].map(|title| (title, Unit::Nanoseconds));
    let columns = times.into_iter().skip(of_mpi).chain([("peak RSS", Unit::Bytes)]);
    let columns = columns.chain(headline_measures(recordings).map(|measure| (&*measure.name, measure.unit)));
    let rows = recordings.runs.iter().zip(&tally.shares).map(|(run, share)| {
        let cells = [share.outside_mpi_ns, Some(share.mpi_ns), run.wall_ns, run.cpu_ns, run.peak_rss_bytes];
        let cells =
            cells.into_iter().zip([run.bounds[0], run.bounds[0], Bound::Exact, run.process_bound, run.process_bound]);
        let measured = headline_measures(recordings).map(|it| (Some(share.totals[it.index]), run.bounds[it.index]));
        let remarks =
            run.start.host.iter().map(|host| escape(host).into()).chain(run.exit.map(|exit| exit.to_string()));
        let remark = remarks.collect::<Vec<String>>().join(", ");
        Row::new(Name::Text(run.label.clone()), remark, cells.skip(of_mpi).chain(measured))
    });
    let columns = columns.map(|(title, unit)| (title.into(), unit)).collect();
    Table { noun: recordings.noun(), columns, rows: rows.collect() }
}
