//! `informer report`

mod processes;

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, anyhow, ensure};
use query::Contents;
use query::merge::Ranks;
use query::profile::{Order, Profile};
use recording::filter::Pattern;
use recording::{Adds, Measures, Source};
use report::call_tree::Rows;
use report::stacks::{self, View};
use report::{calls, json};
use text::Palette;

use crate::narrowing::Narrowing;
use crate::reading;
use crate::recorded::DEFAULT_RECORDING;
use crate::terminal::{Progress, page, palette, say};

const COLUMNS_OF_CALLS: [(&str, Order); 7] = [
    ("total", Order::Total),
    ("self", Order::SelfTime),
    ("calls", Order::Calls),
    ("name", Order::Name),
    ("median", Order::Median),
    ("p99", Order::P99),
    ("longest max", Order::Longest),
];

/// Sum up a recording
#[derive(clap::Args)]
pub struct Arguments {
    /// Print one JSON object with every figure
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    table: Table,
    #[command(flatten)]
    views: Views,
    /// The recording to read; several, such as a job's ranks, are merged
    #[arg(default_value = DEFAULT_RECORDING, value_name = "RECORDING", value_parser = reading::recording_path())]
    recordings: Vec<PathBuf>,
    #[command(flatten)]
    processes: processes::Arguments,
    #[command(flatten)]
    narrowing: Narrowing,
}

#[derive(clap::Args)]
struct Views {
    /// Show the merged call tree, in which all calls by one path share a line
    #[arg(long = "call-tree")]
    paths: bool,
    /// Show the callers and callees of the functions that match
    #[arg(long = "callers", visible_aliases = ["callees", "function"], value_name = "GLOB", conflicts_with = "paths")]
    neighbours: Vec<Pattern>,
    /// Show the source of a profile's functions that match, with the time beside each line
    #[arg(long = "annotate", value_name = "GLOB", conflicts_with_all = ["paths", "neighbours", "of_stacks", "json"])]
    annotated: Vec<Pattern>,
    /// What to show of a profile or a heap's recording; --sort takes any of its measures [default: all but the
    /// trees]
    #[arg(long = "show", value_name = "VIEW", value_delimiter = ',')]
    of_stacks: Vec<Shown>,
    /// Charge a heap's allocations to the allocator's callers, and not to the innermost frames of your own code
    #[arg(long)]
    all_frames: bool,
}

impl Views {
    fn note_misses(&self, contents: &mut Contents) {
        contents.note_misses("--callers", &self.neighbours);
        contents.note_misses("--annotate", &self.annotated);
    }
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Shown {
    Summary,
    Functions,
    Lines,
    Waits,
    Threads,
    Stacks,
    Leaks,
    TopDown,
    BottomUp,
    Sizes,
    Timeline,
    Growth,
    Holders,
    Resident,
    Suppressions,
}

impl From<Shown> for View {
    fn from(shown: Shown) -> Self {
        match shown {
            Shown::Summary => Self::Summary,
            Shown::Functions => Self::Functions,
            Shown::Lines => Self::Lines,
            Shown::Waits => Self::Waits,
            Shown::Threads => Self::Threads,
            Shown::Stacks => Self::Stacks,
            Shown::Leaks => Self::Leaks,
            Shown::TopDown => Self::TopDown,
            Shown::BottomUp => Self::BottomUp,
            Shown::Sizes => Self::Sizes,
            Shown::Timeline => Self::Timeline,
            Shown::Growth => Self::Growth,
            Shown::Holders => Self::Holders,
            Shown::Resident => Self::Resident,
            Shown::Suppressions => Self::Suppressions,
        }
    }
}

#[derive(clap::Args)]
struct Table {
    /// The column to sort by, such as total, self, calls, median, p99, longest or name for a trace, and self, total, wait
    /// or ready for a profile
    #[arg(long, value_name = "COLUMN")]
    sort: Option<String>,
    /// Show only the first rows of each table
    #[arg(long, value_name = "ROWS")]
    top: Option<usize>,
}

impl Table {
    /// The column that `--sort` names, if any. Each comes with its names, of which the first is the usual one.
    fn column<'a, T>(&self, columns: impl IntoIterator<Item = (&'a str, T)> + Clone) -> Result<Option<T>> {
        let Some(name) = &self.sort else { return Ok(None) };
        let is_named = |(names, _): &(&str, T)| names.split(' ').any(|known| known.eq_ignore_ascii_case(name));
        columns.clone().into_iter().find(is_named).map(|(_, column)| Some(column)).ok_or_else(|| {
            let known: Vec<_> = columns.into_iter().filter_map(|(names, _)| names.split(' ').next()).collect();
            anyhow!("this recording has no column {name:?}\n  Sort by one of: {}.", known.join(", "))
        })
    }

    fn palette(&self) -> Palette {
        palette(&std::io::stdout())
    }
}

pub fn run(arguments: Arguments) -> Result<ExitCode> {
    let Arguments { views, recordings, narrowing, .. } = &arguments;
    let [recording] = &recordings[..] else { return merge(&arguments) };
    reading::show(recording, narrowing, |file| {
        let mut profile = Profile::read(file, views.paths).map_err(reading::plain)?;
        if views.all_frames && profile.contents.heap.summary.is_some() {
            profile.contents.heap.charges_innermost_frames = true;
            profile = Profile::of(profile.contents);
        }
        ensure!(
            profile.contents.source() != Source::Processes || (!views.paths && views.neighbours.is_empty()),
            "this recording has only processes, and no calls or stacks\n  --tree shows who started whom."
        );
        ensure!(
            views.annotated.is_empty() || profile.contents.has_samples(),
            "this recording has no time by line\n  Record with `informer profile`."
        );
        views.note_misses(&mut profile.contents);
        Ok(page(|out| write(&profile, &arguments, out))?.map(|()| profile.contents))
    })
}

fn write(profile: &Profile, arguments: &Arguments, out: &mut dyn Write) -> Result<()> {
    let (contents, Arguments { table, views, processes, .. }) = (&profile.contents, arguments);
    let (source, measures) = (contents.source(), &contents.start.measures.list);
    let is_of_functions = arguments.json || views.paths || !views.neighbours.is_empty();
    let is_of_processes = source == Source::Processes || (processes.is_asked_for() && !is_of_functions);
    let (order, measure) = match source {
        _ if is_of_processes => (None, None),
        Source::Calls => (table.column(COLUMNS_OF_CALLS)?, None),
        _ if arguments.json && processes.is_asked_for() => (None, None),
        _ if contents.has_samples() => {
            let others = measures[1..].iter().map(|it| (&*it.name, (it, it.adds == Adds::WithCallees)));
            (
                None,
                table.column(
                    [("self cpu share", (&measures[0], false)), ("total", (&measures[0], true))]
                        .into_iter()
                        .chain(others),
                )?,
            )
        }
        _ => (None, table.column(measures.iter().map(|measure| (&*measure.name, (measure, true))))?),
    };
    let (order, (measure, with_callees)) = (order.unwrap_or(Order::Total), measure.unwrap_or((&measures[0], false)));
    if arguments.json {
        let options =
            json::one::Options { order, measure, with_callees, with_tree: views.paths, neighbours: &views.neighbours };
        return Ok(json::one::write(profile, options, out)?);
    }
    for crash in query::crash::tell(&contents.crashes, contents.start.cwd.as_deref()) {
        writeln!(out, "{crash}\n")?;
    }
    let (limit, palette) = (table.top.unwrap_or(usize::MAX), table.palette());
    let measure =
        if source == Source::Calls && contents.site_cost.is_some() { &measures[Measures::NET] } else { measure };
    let of_stacks = stacks::Options { measure, with_callees, rows: table.top, palette };
    match source {
        _ if !views.annotated.is_empty() => stacks::write_sources(profile, &views.annotated, of_stacks, out),
        _ if is_of_processes => return processes.write(contents, table, out),
        _ if views.paths => Rows::new(profile, measure, palette).write_tree(limit, out),
        _ if is_of_functions => Rows::new(profile, measure, palette).write_neighbours(&views.neighbours, limit, out),
        Source::Calls => calls::write_functions(profile, order, limit, palette, out),
        _ => {
            let chosen: Vec<_> = views.of_stacks.iter().map(|&shown| shown.into()).collect();
            let views = if chosen.is_empty() { View::usual(contents) } else { chosen };
            stacks::write(profile, &views, of_stacks, out)
        }
    }?;
    if source == Source::Calls {
        calls::write_coverage(contents, out)?;
    }
    Ok(())
}

fn merge(arguments: &Arguments) -> Result<ExitCode> {
    let Arguments { json, table, views, recordings, narrowing, processes } = arguments;
    let refusal =
        "this view takes one recording, or several profiles\n  `informer export --to html` has the trees of several.";
    let is_of_one =
        views.paths || !views.neighbours.is_empty() || !views.of_stacks.is_empty() || !views.annotated.is_empty();
    ensure!(!processes.names_a_view(), refusal);
    let progress = Progress::over(recordings.len());
    let mut recordings = reading::open(recordings, processes.is_asked_for(), narrowing, &progress)?;
    ensure!(!is_of_one || recordings.measures.source == Source::Stacks, refusal);
    let mut job = Ranks::read(&mut recordings, table.sort.as_deref().filter(|_| !is_of_one), *json)?;
    progress.clear();
    if is_of_one {
        let mut profile = job.samples.take().context(refusal)?;
        views.note_misses(&mut profile.contents);
        page(|out| write(&profile, arguments, out))?;
        profile.contents.notices.iter().for_each(|notice| say(&text::escape_message(notice)));
    } else if *json {
        page(|out| Ok(json::merged::write(&job, out)?))?;
    } else {
        page(|out| Ok(report::ranks::write(&job, table.top, table.palette(), out)?))?;
    }
    Ok(reading::conclude(&recordings.caveats(), recordings.is_damaged()))
}
