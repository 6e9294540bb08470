//! The tables of functions, and of a heap's lines.

use std::io::{self, Write};

use query::paths::file_name;
use query::tree::Ownership;
use recording::{Adds, Measure};
use text::{Ink, Table, escape};

use super::{Options, Page};

const FUNCTIONS: usize = 25;
const LINES: usize = 10;

impl Page<'_> {
    fn shown_measures(&self) -> Vec<&Measure> {
        let measures = self.contents.start.measures.list.iter();
        measures.filter(|it| self.contents.shows(it) || it.index == self.options.measure.index).collect()
    }

    pub(super) fn functions(&self, out: &mut dyn Write) -> io::Result<()> {
        let (Options { measure, rows, palette, .. }, measures) = (self.options, self.shown_measures());
        let (mut functions, rows) = (self.profile.ranking(measure), rows.unwrap_or(FUNCTIONS));
        let has_users = functions.iter().any(|(function, _)| function.ownership > Ownership::Standard);
        functions
            .retain(|(function, row)| !has_users || function.ownership > Ownership::Standard || !row.own.is_zero());
        let extent = if measure.adds == Adds::Own { "without what" } else { "with all that" };
        self.heading(&format!("Functions by {}, {extent} they call", measure.title), out)?;
        let titles = || ["own"].into_iter().chain(measures.iter().map(|measure| &*measure.name));
        let table = Table::new(titles().map(|title| title.len().max(11)), palette);
        writeln!(out, "{}", palette.paint(Ink::Faint, table.line(titles(), "function")))?;
        for (function, row) in functions.iter().take(rows) {
            let figures = measures.iter().map(|&it| (it, if it.adds == Adds::Own { &row.own } else { &row.total }));
            let cells = [(measure, &row.own)].into_iter().chain(figures);
            let cells = cells.map(|(measure, weights)| self.marked(measure, weights, function.bound(measure)));
            let module = palette.paint(Ink::Faint, escape(file_name(&function.module)));
            table.row(out, cells, format_args!("{}  {module}", escape(&function.name)))?;
        }
        self.more(functions.len().saturating_sub(rows), out)
    }

    pub(super) fn charged_lines(&self, out: &mut dyn Write) -> io::Result<()> {
        let (Options { measure, rows, palette, .. }, measures) = (self.options, self.shown_measures());
        let (lines, rows) = (query::growth::lines(self.contents, measure), rows.unwrap_or(LINES));
        let whose = if self.contents.heap.charges_innermost_frames { "call the allocator" } else { "allocate" };
        self.heading(&format!("Lines that {whose}, by {}", measure.title), out)?;
        let titles = || measures.iter().map(|measure| &*measure.name);
        let table = Table::new(titles().map(|title| title.len().max(11)), palette);
        writeln!(out, "{}", palette.paint(Ink::Faint, table.line(titles(), "function")))?;
        for (line, weights) in lines.iter().take(rows) {
            table.row(out, measures.iter().map(|measure| self.show(measure, weights)), self.describe(*line))?;
        }
        self.more(lines.len().saturating_sub(rows), out)
    }
}
