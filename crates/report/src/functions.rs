//! The table of functions, and what is missing from it.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::io::{self, Write};

use recording::{Function, Shortfall};
use text::{Ink, Palette, Table, count, counted, duration, escape};

use crate::Contents;
use crate::contents::file_name;
use crate::durations::Spread;
use crate::gaps::{Bound, Bounds};
use crate::profile::Figures;

/// How many functions are named for each reason. The JSON has them all.
const NAMES_A_REASON: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FunctionOrder {
    Total,
    SelfTime,
    Calls,
    Median,
    P99,
    Longest,
    Name,
}

pub(crate) struct Row<'a> {
    pub function: &'a Function,
    pub figures: &'a Figures,
    pub spread: Option<Spread>,
    pub bounds: Bounds,
}

impl Contents {
    /// A function whose only call began before the events that are here has time and no calls.
    pub(crate) fn called(&self, order: FunctionOrder) -> Vec<Row<'_>> {
        let all = (0..).zip(&self.functions).zip(&self.profile.functions);
        let mut rows: Vec<_> = all
            .filter(|(_, figures)| figures.calls > 0 || figures.total_ns > 0)
            .map(|((number, function), figures)| {
                let bounds = self.bounds_of(number).with_unseen_ends(figures.inferred_ends > 0);
                Row { function, figures, spread: figures.durations.spread(), bounds }
            })
            .collect();
        rows.sort_by_key(|&Row { function, figures, spread, .. }| {
            let figure = match order {
                FunctionOrder::Total => figures.total_ns,
                FunctionOrder::SelfTime => figures.self_ns,
                FunctionOrder::Calls => figures.calls,
                FunctionOrder::Median => spread.map_or(0, |spread| spread.median_ns),
                FunctionOrder::P99 => spread.map_or(0, |spread| spread.p99_ns),
                FunctionOrder::Longest => spread.map_or(0, |spread| spread.max_ns),
                FunctionOrder::Name => 0,
            };
            (Reverse(figure), &function.name)
        });
        rows
    }

    /// The functions found in the chosen modules, and how many of them were traced.
    pub(crate) fn coverage(&self) -> (u64, u64) {
        let found = self.modules.iter().fold(0u64, |sum, module| sum.saturating_add(module.functions));
        (found, found.saturating_sub(self.modules.iter().map(|module| module.skipped.len() as u64).sum()))
    }
}

pub fn write_functions(
    contents: &Contents,
    order: FunctionOrder,
    limit: usize,
    palette: Palette,
    out: &mut dyn Write,
) -> io::Result<()> {
    let rows = contents.called(order);
    let table = Table::new([13, 9, 9, 9, 9, 9], palette);
    table.heading(out, ["calls", "total", "self", "median", "p99", "longest"], "function")?;
    for &Row { function, figures, spread, bounds } in rows.iter().take(limit) {
        let [median, p99, longest] = spread.map_or([None; 3], |it| [it.median_ns, it.p99_ns, it.max_ns].map(Some));
        let (sum, typical) = (bounds.time, bounds.typical_time());
        let times = [
            (Some(figures.total_ns), sum),
            (Some(figures.self_ns), sum),
            (median, typical),
            (p99, typical),
            (longest, sum),
        ]
        .map(|(time, bound)| time.map_or("-".into(), |time| format!("{bound}{}", duration(time))));
        let module = || {
            Some(escape(file_name(&function.module)).into_owned())
                .filter(|module| !function.name.starts_with(&format!("{module}+")))
        };
        let place =
            contents.place_of(function).or_else(module).map(|place| format!("  {}", palette.paint(Ink::Faint, place)));
        let cells = [format!("{}{}", bounds.calls, count(figures.calls))].into_iter().chain(times);
        table.row(out, cells, format_args!("{}{}", escape(&function.name), place.unwrap_or_default()))?;
    }
    table.rest(out, rows.len().saturating_sub(limit), "")?;
    let marks =
        rows.iter().take(limit).flat_map(|Row { bounds, .. }| [bounds.calls, bounds.time, bounds.typical_time()]);
    write!(out, "{}", Bound::legend(marks))?;
    if contents.profile.inferred_switches > 0 {
        let switches = counted(contents.profile.inferred_switches, "change");
        writeln!(out, "\n{switches} of stack had to be inferred, so the times around them are not exact.")?;
    }
    Ok(())
}

pub fn write_coverage(contents: &Contents, out: &mut dyn Write) -> io::Result<()> {
    let (found, traced) = contents.coverage();
    writeln!(
        out,
        "\nTraced {} of {} in {}.",
        count(traced),
        counted(found, "function"),
        counted(contents.modules.len() as u64, "module")
    )?;
    if !contents.filters.is_empty() {
        writeln!(
            out,
            "Filtered by {}. A dropped call's time counts as its caller's own.",
            escape(&contents.filters.join(" "))
        )?;
    }
    write_switched_off(contents, out)?;
    let mut by_reason: BTreeMap<&str, Vec<&Shortfall>> = BTreeMap::new();
    contents
        .modules
        .iter()
        .flat_map(|module| &module.skipped)
        .for_each(|skipped| by_reason.entry(&skipped.reason).or_default().push(skipped));
    for (reason, skipped) in by_reason {
        writeln!(
            out,
            "{} not traced, because {}:\n  {}",
            count(skipped.len() as u64),
            escape(reason),
            names(&skipped)
        )?;
    }
    let partial: Vec<_> = contents.modules.iter().flat_map(|module| &module.partial).collect();
    if !partial.is_empty() {
        writeln!(
            out,
            "{} counted exactly, but with an exit that takes no site:\n  {}",
            count(partial.len() as u64),
            names(&partial)
        )?;
    }
    Ok(())
}

fn write_switched_off(contents: &Contents, out: &mut dyn Write) -> io::Result<()> {
    if !contents.switched_off.is_empty() {
        let functions = counted(contents.switched_off.len() as u64, "function");
        writeln!(
            out,
            "{functions} switched off by --max-overhead, so the counts marked ≥ and their times are partial:"
        )?;
    }
    for off in &contents.switched_off {
        let name = contents.functions.get(off.function as usize).map_or("?", |function| &function.name);
        writeln!(out, "  {}, after {}", escape(name), duration(off.time_ns))?;
    }
    Ok(())
}

fn names(functions: &[&Shortfall]) -> String {
    let shown: Vec<_> = functions.iter().take(NAMES_A_REASON).map(|function| escape(&function.name)).collect();
    let rest = if functions.len() > shown.len() { ", … (--json lists all)" } else { "" };
    format!("{}{rest}", shown.join(", "))
}
