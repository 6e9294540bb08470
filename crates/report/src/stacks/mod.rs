//! The views of a recording of weighted stacks. Those of a heap, and those of samples, appear if it has their records.

mod functions;
pub(crate) mod growth;
mod heap;
mod lists;
mod samples;
mod trees;

use std::io::{self, Write};

use query::branches::Direction;
use query::gaps::Bound;
use query::growth::{Growth, Trend};
use query::paths::file_name;
use query::profile::Profile;
use query::{Contents, Line};
use recording::Measure;
use recording::filter::Pattern;
use text::{Ink, Palette, count, escape, shortened};

use self::growth::is_of_a_service;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum View {
    /// The totals, who held the peak, and any bad frees.
    Summary,
    Functions,
    Stacks,
    Leaks,
    /// Only the leaks that nothing reaches, and that are judged.
    Lost,
    TopDown,
    BottomUp,
    Sizes,
    Timeline,
    Growth,
    /// The table of `heap --live`.
    Gains,
    Holders,
    Resident,
    Suppressions,
    /// What a scan that the user has asked for has found.
    Scan,
    /// The first line of a summary of samples.
    Totals,
    Lines,
    Waits,
    Threads,
}

impl View {
    /// All that a recording has, but the trees.
    pub fn usual(contents: &Contents) -> Vec<Self> {
        let heap = &contents.heap;
        if contents.has_samples() {
            return vec![Self::Totals, Self::Functions, Self::Lines, Self::Waits, Self::Threads];
        }
        let Some(summary) = &heap.summary else { return vec![Self::Summary, Self::Functions, Self::Stacks] };
        let grows =
            |growth: Growth| is_of_a_service(contents) || growth.stacks.iter().any(|it| it.trend == Trend::Steady);
        let views = [
            (Self::Summary, true),
            (Self::Growth, Growth::of(contents).is_some_and(grows)),
            (Self::Lines, true),
            (Self::Functions, true),
            (Self::Stacks, true),
            (Self::Leaks, contents.knows_remains()),
            (Self::Holders, !heap.scans.holdings.is_empty() || contents.is_unfinished()),
            (Self::Suppressions, !heap.scans.suppressions.is_empty()),
            (Self::Sizes, !summary.sizes.is_empty()),
            (Self::Timeline, true),
            (Self::Resident, !heap.history.residents.is_empty()),
        ];
        views.into_iter().filter_map(|(view, is_shown)| is_shown.then_some(view)).collect()
    }
}

#[derive(Clone, Copy)]
pub struct Options<'a> {
    /// The figure by which rows are chosen and sorted.
    pub measure: &'a Measure,
    /// Whether sampled functions are sorted with what they call.
    pub with_callees: bool,
    /// The most rows of a table. With none, each view has its own limit.
    pub rows: Option<usize>,
    pub palette: Palette,
}

/// Writes the views with an empty line between them.
pub fn write(profile: &Profile, views: &[View], options: Options, out: &mut dyn Write) -> io::Result<()> {
    let (contents, summary) = (&profile.contents, profile.contents.heap.summary.as_ref());
    match summary {
        _ if contents.is_weighed() => {}
        Some(_) => return writeln!(out, "No allocator was found, so the heap was not measured."),
        None => return writeln!(out, "The recording ends before its first figures."),
    }
    let (page, is_sampled) = (Page { profile, contents, options }, contents.has_samples());
    for (index, view) in views.iter().enumerate() {
        if index > 0 {
            writeln!(out)?;
        }
        match (view, summary) {
            (View::Summary, _) if is_sampled => page.totals_of_samples(out).and_then(|()| page.hottest(out)),
            (View::Totals, _) if is_sampled => page.totals_of_samples(out),
            (View::Functions, _) if is_sampled => page.sampled_functions(out),
            (View::Lines, _) if is_sampled => page.lines(out),
            (View::Waits, _) if is_sampled => page.waits(out),
            (View::Threads, _) if is_sampled => page.threads(out),
            (View::Lines, Some(_)) => page.charged_lines(out),
            (View::Totals | View::Lines | View::Waits | View::Threads, _) => {
                writeln!(
                    out,
                    "Only a recording by `informer profile` has waits and threads, and lines only that or a heap's."
                )
            }
            (View::Summary, None) => page.summary(out),
            (View::Functions, _) => page.functions(out),
            (View::Stacks, _) => page.stacks(out),
            (View::TopDown, _) => page.tree(Direction::TopDown, out),
            (View::BottomUp, _) => page.tree(Direction::BottomUp, out),
            (View::Summary, Some(summary)) => page.heap_summary(summary, out),
            (View::Leaks, Some(_)) => page.leaks(out),
            (View::Lost, Some(_)) => page.lost(out),
            (View::Sizes, Some(summary)) => page.sizes(summary, out),
            (View::Timeline, Some(summary)) => page.timeline(summary, out),
            (View::Growth, Some(_)) => page.growth(out),
            (View::Gains, Some(_)) => page.gains(out),
            (View::Holders, Some(_)) => page.holders(out),
            (View::Resident, Some(_)) => page.resident(out),
            (View::Suppressions, Some(_)) => page.suppressions(out),
            (View::Scan, Some(_)) => page.scan(out),
            (_, None) => writeln!(out, "Only a recording by `informer heap` has that view."),
        }?;
    }
    let is_tabled = views.iter().any(|view| !matches!(view, View::Summary | View::Lost | View::Gains | View::Scan));
    let shown =
        contents.start.measures.list.iter().filter(|it| contents.shows(it)).map(|measure| contents.bound(measure));
    write!(out, "{}", Bound::legend(shown.filter(|_| is_tabled)))
}

/// The source of each function that matches, with the time beside each line.
pub fn write_sources(profile: &Profile, patterns: &[Pattern], options: Options, out: &mut dyn Write) -> io::Result<()> {
    Page { profile, contents: &profile.contents, options }.sources(patterns, out)
}

struct Page<'a> {
    profile: &'a Profile,
    contents: &'a Contents,
    options: Options<'a>,
}

impl Page<'_> {
    fn summary(&self, out: &mut dyn Write) -> io::Result<()> {
        let (measures, tool) = (&self.contents.start.measures.list, escape(&self.contents.start.tool));
        self.heading(&format!("Totals of {tool}"), out)?;
        let table = text::Table::new([13], self.options.palette);
        measures.iter().try_for_each(|it| table.row(out, [self.show(it, &self.profile.graph.totals)], &it.title))
    }

    /// A figure after its mark, if gaps put it off by `bound`.
    fn marked(&self, measure: &Measure, weights: &[u64], bound: Bound) -> String {
        let (figure, is_undecided) = (self.weight(&measure.key, weights), self.contents.is_undecided(measure, weights));
        let lacks_end = measure.needs_end && !self.contents.knows_remains();
        match lacks_end
            || (measure.needs_every_event && self.contents.sampling.is_some())
            || (is_undecided && figure == 0)
        {
            true => "?".into(),
            false => format!("{}{}", bound.and(Bound::AtLeast.when(is_undecided)), measure.unit.show(figure)),
        }
    }

    fn show(&self, measure: &Measure, weights: &[u64]) -> String {
        self.marked(measure, weights, self.contents.bound(measure))
    }

    fn weight(&self, key: &str, weights: &[u64]) -> u64 {
        self.contents.start.measures.weight(key, weights)
    }

    /// The function, and its source line or else its module.
    fn describe(&self, line: Line<'_>) -> String {
        self.describe_within(line, usize::MAX)
    }

    fn describe_within(&self, line: Line<'_>, width: usize) -> String {
        let ((file, number), name) = (line.source(), shortened(line.name(), width));
        let name = escape(&name);
        let module = || line.module.map(|module| escape(file_name(module)).into());
        let Some(place) = self.contents.source_line(file, number).or_else(module) else { return name.into() };
        let note = format!("{place}{}", if line.is_inlined { " (inlined)" } else { "" });
        format!("{name}  {}", self.options.palette.paint(Ink::Faint, note))
    }

    fn heading(&self, title: &str, out: &mut dyn Write) -> io::Result<()> {
        let mark = if self.contents.sampling.is_some() { " (estimates)" } else { "" };
        writeln!(out, "{}{mark}", self.options.palette.paint(Ink::Heading, title))
    }

    fn more(&self, left: usize, out: &mut dyn Write) -> io::Result<()> {
        if left == 0 {
            return Ok(());
        }
        let note = format!("… and {} more; --top shows them", count(left as u64));
        writeln!(out, "  {}", self.options.palette.paint(Ink::Faint, note))
    }
}
