//! The call graph for Graphviz, pruned to a picture that can be read.
//!
//! The recordings are read twice: to choose the functions, and then for the exact figures of the arrows between them.

use std::io::Write;

use query::Error;
use query::arrows::{self, Arrow, Arrows};
use query::columns::{Column, event_noun, frame_noun};
use query::gaps::Bound;
use query::graph::{Graph, Row};
use query::merge::{Recordings, Tally};
use query::tree::{Detail, Frame};
use recording::Measure;
use text::{count, counted, escape, shortened};

use super::TITLE_WIDTH;

/// Where there are too many functions, one needs this part of the whole, and so does an arrow that is not its first.
const SMALLEST_PART: u64 = 200;
const NAME_WIDTH: usize = 60;
/// Graphviz refuses a much longer string.
const LONGEST_TEXT: usize = 1000;

const STYLE: &str = r#"  graph [fontname=Helvetica, labelloc=t, labeljust=l, nodesep=0.2, ranksep=0.3];
  node [shape=box, style="rounded,filled", fontname=Helvetica];
  edge [fontname=Helvetica, fontsize=10, color=gray40, arrowsize=0.7];"#;

/// The inside of a quoted label. Graphviz gives a meaning to backslashes and to entities.
fn quoted(text: &str) -> String {
    escape(text).replace('\\', r"\\").replace('"', "\\\"").replace('&', "&amp;")
}

/// From pale blue to red.
fn colours(share: f64) -> String {
    let (hue, heat) = (if share < 0.02 { 0.58 } else { 0.12 * (1.0 - share.sqrt()) }, share.sqrt());
    format!(r#"color="{hue:.3} {:.3} 0.65", fillcolor="{hue:.3} {:.3} 1""#, 0.3 + 0.7 * heat, 0.06 + 0.6 * heat)
}

struct Picture<'a> {
    recordings: &'a Recordings<'a>,
    tally: Tally,
    measure: &'a Measure,
    whole: u64,
}

impl Picture<'_> {
    fn share(&self, value: u64) -> f64 {
        value as f64 / self.whole.max(1) as f64
    }

    /// A further line of a label, if the recordings count events.
    fn events(&self, lead: &str, figure: impl Fn(&Measure) -> (u64, Bound)) -> (u64, String) {
        self.recordings.measures.events().map_or((0, String::new()), |events| {
            let (count, bound) = figure(events);
            (count, format!("{lead}{bound}{}", counted(count, event_noun(events))))
        })
    }

    fn title(&self, shown: usize, all: usize) -> String {
        let Self { recordings, measure, .. } = self;
        let mut lines =
            vec![recordings.command(TITLE_WIDTH), format!("{}: {}", measure.title, measure.unit.show(self.whole))];
        if recordings.runs.len() > 1 {
            let runs = counted(recordings.runs.len() as u64, recordings.noun());
            lines.push(format!("Summed over {runs}. A last line has the least, mean and most among them."));
            lines.extend(self.tally.verdict(recordings));
        }
        if shown < all {
            let (shown, all) = (count(shown as u64), counted(all as u64, frame_noun(&recordings.measures)));
            lines.push(format!(
                "Shown are {shown} of {all}, without minor arrows. A dashed one includes calls through others."
            ));
        }
        lines.extend(recordings.caveats().iter().flat_map(|caveat| caveat.lines()).map(String::from));
        let lines = lines.iter().map(|line| format!(r#""{}\l""#, quoted(&shortened(line, LONGEST_TEXT))));
        lines.collect::<Vec<_>>().join(" + ")
    }

    /// Its attributes.
    fn node(&self, frame: &Frame, row: &Row) -> String {
        let (&Measure { index, unit, .. }, bound) = (self.measure, frame.bound(self.measure));
        let (total, own) = (row.total[index], row.own[index]);
        let (count, events) = self.events(r"\n", |events| (row.figure(events), frame.bound(events)));
        let [of_total, of_own] =
            [total, own].map(|value| format!("{bound}{} ({:.1}%)", unit.show(value), 100.0 * self.share(value)));
        let name = quoted(&shortened(&frame.name, NAME_WIDTH));
        let mut label = format!(r"{name}\n{of_total}\nself {of_own}{events}");
        if let Some(spread) =
            self.tally.spread(frame, &Column::of(self.measure)).filter(|_| self.tally.shares.len() > 1)
        {
            label += &format!(r"\n{}", self.tally.least_mean_most(spread).map(|value| unit.show(value)).join(" / "));
        }
        let tooltip = format!("{}  {}", frame.name, frame.place(self.recordings.folder()));
        // A tooltip is unescaped twice.
        let tooltip = quoted(&shortened(&escape(tooltip.trim_end()), LONGEST_TEXT).replace('\\', r"\\"));
        let look = format!("fontsize={:.0}, {}", 11.0 + 12.0 * self.share(own).sqrt(), colours(self.share(own)));
        format!(r#"label="{label}", tooltip="{tooltip}", {look}, total={total}, self={own}, count={count}"#)
    }

    fn arrow(&self, Arrow { value, count, is_indirect, .. }: Arrow) -> String {
        let (_, events) = self.events(r"\n ", |_| (count, Bound::Exact));
        let label = format!(" {}{events}", self.measure.unit.show(value));
        let (style, share) = (if is_indirect { "dashed" } else { "solid" }, self.share(value));
        let look = format!("style={style}, penwidth={:.1}, weight={:.0}", 0.7 + 3.5 * share, 1.0 + 50.0 * share);
        format!(r#"label="{label}", {look}, total={value}, count={count}"#)
    }
}

pub(super) fn write(
    recordings: &mut Recordings,
    measure: &Measure,
    most: usize,
    out: &mut dyn Write,
) -> Result<(), Error> {
    let mut sums = (Graph::default(), Tally::new(&recordings.measures));
    let frames = recordings.gather(Detail::Functions, &mut sums)?;
    let (graph, tally) = sums;
    let all = graph.functions().filter(|(_, row)| row.total[measure.index] > 0).count();
    let whole = graph.totals[measure.index];
    let least = if all > most { whole / SMALLEST_PART } else { 0 };
    let shown = arrows::choose(&graph, measure, most, least.max(1));
    let mut arrows = Arrows::between(&shown, measure);
    recordings.gather(Detail::Functions, &mut arrows)?;

    let picture = Picture { recordings, tally, measure, whole };
    writeln!(out, "digraph informer {{\n{STYLE}\n  label={};", picture.title(shown.len(), all))?;
    for function in shown.into_iter().map(|function| function as usize) {
        writeln!(out, "  f{function} [{}];", picture.node(&frames[function], &graph.rows[function]))?;
    }
    for ((callee, caller), arrow) in arrows.major(least) {
        writeln!(out, "  f{caller} -> f{callee} [{}];", picture.arrow(arrow))?;
    }
    Ok(writeln!(out, "}}")?)
}
