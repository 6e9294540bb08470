//! The call graph for Graphviz, pruned to a picture that can be read.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::io::Write;

use super::TITLE_WIDTH;
use crate::merge::{Detail, Error, Frames, Graph, Kind, Measure, Recordings, Tree};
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

#[derive(Clone, Copy, Default)]
struct Arrow {
    value: u64,
    count: u64,
    /// It passes through functions that are not shown.
    is_indirect: bool,
}

struct Pruning<'a> {
    graph: &'a Graph,
    measure: Measure,
    /// By function: the caller through which most of its figure first comes.
    main_callers: Vec<(u64, u32)>,
    /// By function: the most that goes to one callee.
    main_calls: Vec<u64>,
}

impl<'a> Pruning<'a> {
    fn new(graph: &'a Graph, measure: Measure) -> Self {
        let (mut main_callers, mut main_calls) = (vec![(0, Frames::ALL); graph.rows.len()], vec![0; graph.rows.len()]);
        for (&(caller, callee), edge) in graph.edges.iter().filter(|((caller, callee), _)| caller != callee) {
            let (main_caller, main_call) = (&mut main_callers[callee as usize], &mut main_calls[caller as usize]);
            *main_caller = (edge.outermost[measure.index], caller).max(*main_caller);
            *main_call = edge.through[measure.index].max(*main_call);
        }
        Self { graph, measure, main_callers, main_calls }
    }

    fn total(&self, function: u32) -> u64 {
        self.graph.rows[function as usize].total[self.measure.index]
    }

    /// Of the large functions, those that only hand on to one callee tell least, and go first.
    fn choose(&self, most: usize, least: u64) -> BTreeSet<u32> {
        let mut functions: Vec<_> = self.graph.functions().map(|(function, _)| function).collect();
        functions.retain(|&function| self.total(function) >= least);
        let interest = |function: u32| self.total(function).saturating_sub(self.main_calls[function as usize]);
        // What has no caller holds the picture together.
        let is_outermost = |function: u32| self.main_callers[function as usize].1 == Frames::ALL;
        let top =
            functions.iter().copied().filter(|&function| is_outermost(function)).max_by_key(|&top| self.total(top));
        functions.sort_by_key(|&function| Reverse((Some(function) == top, interest(function))));
        functions.into_iter().take(most).collect()
    }

    /// A function that is not shown is replaced by the nearest of its main callers that is.
    fn arrows(&self, shown: &BTreeSet<u32>, least: u64) -> BTreeMap<(u32, u32), Arrow> {
        let mut arrows: BTreeMap<_, Arrow> = BTreeMap::new();
        for (&(caller, callee), edge) in self.graph.edges.iter().filter(|((_, callee), _)| shown.contains(callee)) {
            let callers = std::iter::successors(Some(caller), |&caller| Some(self.main_callers[caller as usize].1));
            let mut callers = callers.take(Tree::DEEPEST as usize).take_while(|&caller| caller != Frames::ALL);
            let Some(origin) = callers.find(|caller| shown.contains(caller)) else { continue };
            if origin == caller || origin != callee {
                let arrow = arrows.entry((callee, origin)).or_default();
                arrow.value = arrow.value.saturating_add(edge.through[self.measure.index]).min(self.total(callee));
                arrow.count = arrow.count.saturating_add(edge.count);
                arrow.is_indirect |= origin != caller;
            }
        }
        let heaviest = |callee: u32| {
            let callers = arrows.range((callee, 0)..=(callee, u32::MAX)).filter(|((_, caller), _)| *caller != callee);
            callers.max_by_key(|(_, arrow)| arrow.value).map(|(&pair, _)| pair)
        };
        let firsts: BTreeSet<_> = shown.iter().filter_map(|&callee| heaviest(callee)).collect();
        arrows.retain(|pair, arrow| arrow.value >= least || firsts.contains(pair));
        arrows
    }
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
    let (kind, whole, pruning) = (recordings.kind, graph.totals[measure.index], Pruning::new(&graph, measure));
    let all = graph.functions().filter(|&(function, _)| pruning.total(function) > 0).count();
    let least = if all > most { whole / SMALLEST_PART } else { 0 };
    let shown = pruning.choose(most, least.max(1));
    let share = |value: u64| value as f64 / whole.max(1) as f64;
    let figure = |value: u64| format!("{} ({:.1}%)", measure.unit.show(value), 100.0 * share(value));
    let events = |number: u64| counted(number, kind.events().name.trim_end_matches('s'));

    let mut title = vec![recordings.command(TITLE_WIDTH), format!("{}: {}", measure.title, measure.unit.show(whole))];
    if shown.len() < all {
        let (shown, all) = (count(shown.len() as u64), counted(all as u64, kind.noun()));
        title.push(format!("Shown are {shown} of {all}, without minor arrows. A dashed one passes through others."));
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
            (pruning.total(function), row.own[measure.index], row.get(kind.column_of(kind.events())));
        let bound = if frame.has_unseen_ends && kind == Kind::Calls && measure.index == 0 { "≤" } else { "" };
        let name = quoted(&shortened(&frame.name, NAME_WIDTH));
        let label = format!(r"{name}\n{bound}{}\nself {bound}{}\n{}", figure(total), figure(own), events(number));
        let tooltip = format!("{}  {}", frame.name, frame.place(recordings.folder()));
        // A tooltip is unescaped twice.
        let tooltip = quoted(&shortened(&harmless(tooltip.trim_end()), TOOLTIP_WIDTH).replace('\\', r"\\"));
        let style = format!("fontsize={:.0}, {}", 11.0 + 12.0 * share(own).sqrt(), colours(share(own)));
        let exact = format!("total={total}, self={own}, count={number}");
        writeln!(out, r#"  f{function} [label="{label}", tooltip="{tooltip}", {style}, {exact}];"#)?;
    }
    for ((callee, caller), Arrow { value, count, is_indirect }) in pruning.arrows(&shown, least) {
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
