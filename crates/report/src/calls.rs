//! The table of traced functions, and what is missing from it.

use std::collections::BTreeMap;
use std::io::{self, Write};

use query::Contents;
use query::gaps::Bound;
use query::paths::file_name;
use query::profile::{Coverage, Order, Profile, error_of_net};
use recording::{Measures, Shortfall};
use text::{Ink, Palette, Table, count, counted, duration, escape};

/// How many functions are named for each reason. The JSON has them all.
const NAMES_A_REASON: usize = 8;

pub fn write_functions(
    profile: &Profile,
    order: Order,
    limit: usize,
    palette: Palette,
    out: &mut dyn Write,
) -> io::Result<()> {
    let (contents, rows) = (&profile.contents, profile.called(order, true));
    let table = Table::new([13, 9, 9, 6, 9, 9, 9], palette);
    let (whole_ns, mut is_any_unsure) = (profile.graph.totals[Measures::NET].max(1), false);
    table.heading(out, ["calls", "total", "self", "share", "median", "p99", "longest"], "function")?;
    for row in rows.iter().take(limit) {
        let [median, p99, longest] =
            row.percentiles.map_or([None; 3], |it| [it.median_ns, it.p99_ns, it.max_ns].map(Some));
        let (function, sum, typical) = (row.function, row.time_bound, row.typical_bound());
        let [total, own] =
            [(row.total_ns, row.net_total_ns), (row.self_ns, row.net_self_ns)].map(|(clock_ns, net_ns)| {
                is_any_unsure |= !unsure_mark(clock_ns, net_ns).is_empty();
                format!("{}{sum}{}", unsure_mark(clock_ns, net_ns), duration(net_ns))
            });
        let share = format!("{:.1}%", 100.0 * row.net_self_ns as f64 / whole_ns as f64);
        let single = [(median, typical), (p99, typical), (longest, sum)];
        let single = single.map(|(time, bound)| time.map_or("-".into(), |time| format!("{bound}{}", duration(time))));
        let times = [total, own, share].into_iter().chain(single);
        let module = || {
            Some(escape(file_name(&function.module)).into_owned())
                .filter(|module| !function.name.starts_with(&format!("{module}+")))
        };
        let place = contents
            .source_line(function.file.as_deref(), function.line)
            .or_else(module)
            .map(|place| format!("  {}", palette.paint(Ink::Faint, place)));
        let cells = [format!("{}{}", row.calls_bound, count(row.calls))].into_iter().chain(times);
        table.row(out, cells, format_args!("{}{}", escape(&function.name), place.unwrap_or_default()))?;
    }
    table.rest(out, rows.len().saturating_sub(limit), "")?;
    let marks = rows.iter().take(limit).flat_map(|row| [row.calls_bound, row.time_bound, row.typical_bound()]);
    write!(out, "{}", Bound::legend(marks))?;
    write_correction(profile, is_any_unsure, out)?;
    if profile.inferred_switches > 0 {
        let switches = counted(profile.inferred_switches, "change");
        writeln!(out, "\n{switches} of stack had to be inferred, so the times around them are not exact.")?;
    }
    Ok(())
}

/// What stands before a time that is smaller than the error of its correction.
pub(crate) fn unsure_mark(clock_ns: u64, net_ns: u64) -> &'static str {
    if net_ns < error_of_net(clock_ns, net_ns) { "~" } else { "" }
}

pub(crate) fn write_correction(profile: &Profile, is_any_unsure: bool, out: &mut dyn Write) -> io::Result<()> {
    let [clock_ns, net_ns] = [Measures::TIME, Measures::NET].map(|index| profile.graph.totals[index]);
    if clock_ns > net_ns {
        let (cost, clock) = (duration(clock_ns - net_ns), duration(clock_ns));
        writeln!(out, "\nTotal and self are without the cost of tracing, which was about {cost} of {clock}.")?;
    }
    if is_any_unsure {
        writeln!(
            out,
            "~ marks a time that is smaller than the error of that. `informer profile` needs no such correction."
        )?;
    }
    Ok(())
}

pub fn write_coverage(contents: &Contents, out: &mut dyn Write) -> io::Result<()> {
    let Coverage { found, traced, skipped, partial } = Coverage::of(&contents.modules);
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
            "Filtered by {}. A dropped call's time, and any cost of tracing it, counts as its caller's own.",
            escape(&contents.filters.join(" "))
        )?;
    }
    write_switched_off(contents, out)?;
    let mut by_reason: BTreeMap<&str, Vec<&Shortfall>> = BTreeMap::new();
    skipped.into_iter().for_each(|(_, function)| by_reason.entry(&function.reason).or_default().push(function));
    for (reason, skipped) in by_reason {
        writeln!(
            out,
            "{} not traced, because {}:\n  {}",
            count(skipped.len() as u64),
            escape(reason),
            names(&skipped)
        )?;
    }
    let partial: Vec<_> = partial.into_iter().map(|(_, function)| function).collect();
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
