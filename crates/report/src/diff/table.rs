//! The totals, and for each measure the functions that changed most.

use std::io::{self, Write};

use super::{Change, Diff};
use crate::merge::{Measure, Unit};
use crate::text::{Ink, Palette, count, escape};

pub(super) const COMMAND_WIDTH: usize = 72;
const TITLES: [&str; 4] = ["old", "new", "change", ""];

fn columns([old, new, change, percent]: [&str; 4]) -> [String; 2] {
    [format!("{old:>13} {new:>13}"), format!(" {change:>14} {percent:>7}")]
}

fn figures(change: Change, unit: Unit, palette: Palette) -> String {
    let [old, new] = change.sides(unit);
    let [values, growth] = columns([&old, &new, &change.show(unit), &change.percent()]);
    let ink = match change.new.cmp(&change.old) {
        _ if !change.is_known() => Ink::Faint,
        std::cmp::Ordering::Greater => Ink::Alarm,
        std::cmp::Ordering::Less => Ink::Output,
        std::cmp::Ordering::Equal => Ink::Faint,
    };
    format!("{values}{}", palette.paint(ink, growth))
}

impl Diff {
    pub fn write_tables(&self, rows: usize, palette: Palette, out: &mut dyn Write) -> io::Result<()> {
        for (side, (path, command)) in TITLES.iter().zip(&self.sides) {
            writeln!(out, "{side}  {}  {}", escape(path), palette.paint(Ink::Faint, command))?;
        }
        writeln!(
            out,
            "\n{}",
            palette.paint(Ink::Heading, format_args!("{}  the whole run", columns(TITLES).concat()))
        )?;
        for total in &self.totals {
            let unknown = || columns(["?", "?", "?", ""]).concat();
            let figures = total.change.map_or_else(unknown, |change| figures(change, total.unit, palette));
            writeln!(out, "{figures}  {}", total.title)?;
        }
        self.ranked.iter().try_for_each(|&measure| self.write_ranking(measure, rows, palette, out))
    }

    fn write_ranking(&self, measure: Measure, rows: usize, palette: Palette, out: &mut dyn Write) -> io::Result<()> {
        let mut changed = self.ranking(measure);
        changed.retain(|function| self.has_changed(function, measure));
        if changed.is_empty() {
            return writeln!(out, "\nNo {} has changed in {}.", self.kind.noun(), measure.title);
        }
        let with_callees = self.kind.column_of(measure).with_callees;
        let last_column = |text: &str| if with_callees { format!(" {text:>13}") } else { String::new() };
        let own = if with_callees { "own " } else { "" };
        let heading = format!("{}{}  {own}{}", columns(TITLES).concat(), last_column("with callees"), measure.title);
        writeln!(out, "\n{}", palette.paint(Ink::Heading, heading))?;
        for function in changed.iter().take(rows) {
            let own = figures(function.own(measure), measure.unit, palette);
            let total = last_column(&function.total(measure).show(measure.unit));
            writeln!(out, "{own}{total}  {}", escape(&function.name))?;
        }
        if changed.len() > rows {
            writeln!(out, "{:>13}  and {} more; --top shows them", "…", count((changed.len() - rows) as u64))?;
        }
        Ok(())
    }
}
