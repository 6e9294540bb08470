//! The call graph for Graphviz, pruned to a picture that can be read.
//!
//! The recordings are read twice: to choose the functions, and then for the exact figures of the arrows between them.

mod pruning;

use std::io::Write;

use self::pruning::{Arrow, Arrows};
use super::TITLE_WIDTH;
use crate::merge::{Detail, Error, Graph, Measure, Recordings, Unit};
use crate::text::{count, counted, harmless, shortened};

/// Where there are too many functions, one needs this part of the whole, and so does an arrow that is not its first.
const SMALLEST_PART: u64 = 200;
const NAME_WIDTH: usize = 60;
/// Graphviz refuses a much longer string.
const TOOLTIP_WIDTH: usize = 1000;

/// The inside of a quoted label. Graphviz gives a meaning to backslashes and to entities.
fn quoted(text: &str) -> String {
    harmless(text).replace('\\', r"\\").replace('"', "\\\"").replace('&', "&amp;")
}

/// From pale blue to red.
fn colours(share: f64) -> String {
    let (hue, heat) = (if share < 0.02 { 0.58 } else { 0.12 * (1.0 - share.sqrt()) }, share.sqrt());
    format!(r#"color="{hue:.3} {:.3} 0.65", fillcolor="{hue:.3} {:.3} 1""#, 0.3 + 0.7 * heat, 0.06 + 0.6 * heat)
}

pub(super) fn write(
    recordings: &mut Recordings,
    measure: Measure,
    most: usize,
    out: &mut dyn Write,
) -> Result<(), Error> {
    let mut graph = Graph::default();
    let frames = recordings.gather(Detail::Functions, &mut graph)?;
    let (kind, whole) = (recordings.kind, graph.totals[measure.index]);
    let all = graph.functions().filter(|(_, row)| row.total[measure.index] > 0).count();
    let least = if all > most { whole / SMALLEST_PART } else { 0 };
    let shown = pruning::choose(&graph, measure, most, least.max(1));
    let mut arrows = Arrows::between(&shown, measure);
    recordings.gather(Detail::Functions, &mut arrows)?;
    let share = |value: u64| value as f64 / whole.max(1) as f64;
    let figure = |value: u64| format!("{} ({:.1}%)", measure.unit.show(value), 100.0 * share(value));
    let events = |number: u64| counted(number, kind.events().name.trim_end_matches('s'));

    let mut title = vec![recordings.command(TITLE_WIDTH), format!("{}: {}", measure.title, measure.unit.show(whole))];
    if shown.len() < all {
        let (shown, all) = (count(shown.len() as u64), counted(all as u64, kind.noun()));
        title.push(format!(
            "Shown are {shown} of {all}, without minor arrows. A dashed one includes calls through others."
        ));
    }
    title.extend(recordings.caveats().iter().flat_map(|caveat| caveat.lines()).map(String::from));
    let title: Vec<_> =
        title.iter().map(|line| format!(r#""{}\l""#, quoted(&shortened(line, TOOLTIP_WIDTH)))).collect();
    writeln!(
        out,
        "digraph informer {{\n  graph [fontname=Helvetica, labelloc=t, labeljust=l, nodesep=0.2, ranksep=0.3];"
    )?;
    writeln!(out, "  label={};", title.join(" + "))?;
    writeln!(out, "  node [shape=box, style=\"rounded,filled\", fontname=Helvetica, fontsize=11];")?;
    writeln!(out, "  edge [fontname=Helvetica, fontsize=10, color=gray40, arrowsize=0.7];")?;
    for &function in &shown {
        let (frame, row) = (&frames[function as usize], &graph.rows[function as usize]);
        let (total, own, number) =
            (row.total[measure.index], row.own[measure.index], row.get(kind.column_of(kind.events())));
        let bound = if frame.has_unseen_ends && measure.unit == Unit::Nanoseconds { "≤" } else { "" };
        let name = quoted(&shortened(&frame.name, NAME_WIDTH));
        let label = format!(r"{name}\n{bound}{}\nself {bound}{}\n{}", figure(total), figure(own), events(number));
        let tooltip = format!("{}  {}", frame.name, frame.place(recordings.folder()));
        // A tooltip is unescaped twice.
        let tooltip = quoted(&shortened(&harmless(tooltip.trim_end()), TOOLTIP_WIDTH).replace('\\', r"\\"));
        let style = format!("fontsize={:.0}, {}", 11.0 + 12.0 * share(own).sqrt(), colours(share(own)));
        let exact = format!("total={total}, self={own}, count={number}");
        writeln!(out, r#"  f{function} [label="{label}", tooltip="{tooltip}", {style}, {exact}];"#)?;
    }
    for ((callee, caller), Arrow { value, count, is_indirect, .. }) in arrows.major(least) {
        let label = format!(r" {}\n {}", measure.unit.show(value), events(count));
        let style = if is_indirect { "dashed" } else { "solid" };
        let weight = format!("penwidth={:.1}, weight={:.0}", 0.7 + 3.5 * share(value), 1.0 + 50.0 * share(value));
        writeln!(
            out,
            r#"  f{caller} -> f{callee} [label="{label}", style={style}, {weight}, total={value}, count={count}];"#
        )?;
    }
    Ok(writeln!(out, "}}")?)
}
