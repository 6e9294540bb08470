//! The views of a heap recording.

mod gathered;
mod json;
mod marks;
mod overview;
mod profile;
mod stacks;
mod trees;
mod verdict;

use std::io::{self, Write};

use recording::heap::Figures;
use text::{Ink, Palette, count, counted, size};

pub(crate) use self::gathered::{gather, known_measures};
pub(crate) use self::json::Json;
use self::marks::Marks;
use self::profile::Expanded;
pub(crate) use self::profile::Profile;
pub use self::verdict::{Scope, Verdict};
use crate::Contents;
use crate::gaps::Bound;

/// The figure by which rows are chosen and sorted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Measure {
    #[default]
    Peak,
    Allocations,
    Bytes,
    Temporary,
    Leaked,
    Lost,
    Mapped,
}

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
}

#[derive(Clone, Copy)]
pub struct Options {
    pub measure: Measure,
    /// The most rows of a table. With none, each view has its own limit.
    pub rows: Option<usize>,
    pub palette: Palette,
}

/// Whether any allocator had sites, without which the figures mean nothing.
pub fn is_measured(contents: &Contents) -> bool {
    contents.heap.summary.as_ref().is_some_and(|summary| !summary.allocators.is_empty())
}

/// Writes the views with an empty line between them.
pub fn write(contents: &Contents, views: &[View], options: Options, out: &mut dyn Write) -> io::Result<()> {
    let Some(summary) = &contents.heap.summary else {
        return writeln!(out, "The recording ends before its first figures.");
    };
    if !is_measured(contents) {
        return writeln!(out, "No allocator was found, so the heap was not measured.");
    }
    let (heap, verdict, marks) = (Expanded::of(&contents.heap), Verdict::of(contents), Marks::of(contents));
    let page = Page { contents, summary, heap, verdict, marks, options };
    for (index, view) in views.iter().enumerate() {
        if index > 0 {
            writeln!(out)?;
        }
        match view {
            View::Summary => page.summary(out),
            View::Functions => page.functions(out),
            View::Stacks => page.stacks(out),
            View::Leaks => page.leaks(out),
            View::Lost => page.lost(out),
            View::TopDown => page.top_down(out),
            View::BottomUp => page.bottom_up(out),
            View::Sizes => page.sizes(out),
            View::Timeline => page.timeline(out),
        }?;
    }
    let is_tabled = views.iter().any(|view| !matches!(view, View::Summary | View::Lost));
    let shown = [Measure::Allocations, Measure::Leaked].map(|measure| page.marks.bound(measure, &page.heap.totals));
    write!(out, "{}", Bound::legend(shown.into_iter().filter(|_| is_tabled)))
}

struct Page<'a> {
    contents: &'a Contents,
    summary: &'a recording::heap::Summary,
    heap: Expanded<'a>,
    verdict: Verdict<'a>,
    marks: Marks,
    options: Options,
}

impl Measure {
    fn of(self, figures: &Figures) -> u64 {
        match self {
            Self::Peak => figures.peak_bytes,
            Self::Allocations => figures.allocations,
            Self::Bytes => figures.bytes,
            Self::Temporary => figures.temporary,
            Self::Leaked => figures.leaked_bytes,
            Self::Lost => figures.lost_bytes,
            Self::Mapped => figures.mapped_bytes,
        }
    }

    fn title(self) -> &'static str {
        match self {
            Self::Peak => "bytes live at the peak",
            Self::Allocations => "allocations",
            Self::Bytes => "bytes allocated",
            Self::Temporary => "temporary allocations",
            Self::Leaked => "bytes leaked",
            Self::Lost => "bytes lost",
            Self::Mapped => "bytes still mapped",
        }
    }

    fn show(self, figure: u64) -> String {
        if matches!(self, Self::Allocations | Self::Temporary) { count(figure) } else { size(figure) }
    }
}

impl Page<'_> {
    fn is_sampled(&self) -> bool {
        self.summary.sample_bytes.is_some()
    }

    fn allocations(&self, figures: &Figures) -> String {
        format!("{}{}", self.marks.bound(Measure::Allocations, figures), counted(figures.allocations, "allocation"))
    }

    fn heading(&self, title: &str, out: &mut dyn Write) -> io::Result<()> {
        let mark = if self.is_sampled() { " (estimates)" } else { "" };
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
