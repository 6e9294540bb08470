//! The totals, and for each measure the functions that changed most.

use std::io::{self, Write};

use query::columns::frame_noun;
use query::diff::{Change, Diff};
use recording::{Adds, Measure, Unit};
use text::{Cell, Ink, Palette, Table, escape};

const TITLES: [&str; 5] = ["old", "new", "change", "", "with callees"];
const WIDTHS: [usize; 5] = [13, 13, 14, 7, 13];

fn figures(change: Change, unit: Unit) -> [Cell; 4] {
    let [old, new] = change.sides(unit);
    let ink = match change.new.cmp(&change.old) {
        _ if !change.is_known() || change.is_within_noise() => Ink::Faint,
        std::cmp::Ordering::Greater => Ink::Alarm,
        std::cmp::Ordering::Less => Ink::Output,
        std::cmp::Ordering::Equal => Ink::Faint,
    };
    [old.into(), new.into(), Cell(change.show(unit), Some(ink)), Cell(change.percent(), Some(ink))]
}

/// What follows the name of a figure whose noise is known.
fn noise(change: Change, unit: Unit, palette: Palette) -> String {
    let Some(noise) = change.noise.filter(|&noise| noise > 0) else { return String::new() };
    let verdict = if change.size() <= noise { "no clear change, " } else { "" };
    format!("  {}", palette.paint(Ink::Faint, format!("({verdict}noise ±{})", unit.show(noise))))
}

pub fn write(diff: &Diff, rows: usize, palette: Palette, out: &mut dyn Write) -> io::Result<()> {
    for (side, (path, command, runs)) in TITLES.iter().zip(&diff.sides) {
        let more = if *runs > 1 { format!(" and {} more", runs - 1) } else { String::new() };
        writeln!(out, "{side}  {}{more}  {}", escape(path), palette.paint(Ink::Faint, command))?;
    }
    let table = Table::new(WIDTHS.into_iter().take(4), palette);
    writeln!(out)?;
    table.heading(out, TITLES, "in all")?;
    for total in diff.totals.iter().filter(|total| !total.repeats) {
        let label =
            total.title.clone() + &total.change.map(|change| noise(change, total.unit, palette)).unwrap_or_default();
        let unknown = || ["?", "?", "?", ""].map(Cell::from);
        table.row(out, total.change.map_or_else(unknown, |change| figures(change, total.unit)), label)?;
    }
    diff.ranked.iter().try_for_each(|measure| write_ranking(diff, measure, rows, palette, out))
}

fn write_ranking(diff: &Diff, measure: &Measure, rows: usize, palette: Palette, out: &mut dyn Write) -> io::Result<()> {
    let mut changed = diff.ranking(measure);
    changed.retain(|function| diff.has_changed(function, measure));
    if changed.is_empty() {
        let is_noisy = diff.ranking(measure).iter().any(|function| function.own(measure).is_within_noise());
        return writeln!(
            out,
            "\nNo {} has {}changed in {}.",
            frame_noun(&diff.measures),
            if is_noisy { "clearly " } else { "" },
            measure.title
        );
    }
    let with_callees = measure.adds != Adds::Own;
    let table = Table::new(WIDTHS.into_iter().take(4 + usize::from(with_callees)), palette);
    writeln!(out)?;
    table.heading(out, TITLES, format_args!("{}{}", if with_callees { "own " } else { "" }, measure.title))?;
    for function in changed.iter().take(rows) {
        let own = figures(function.own(measure), measure.unit);
        let total = function.total(measure).show(measure.unit);
        table.row(
            out,
            own.into_iter().chain([total.into()]),
            format_args!("{}{}", escape(&function.name), noise(function.own(measure), measure.unit, palette)),
        )?;
    }
    table.rest(out, changed.len().saturating_sub(rows), "; --top shows them")
}
