//! The table of functions.

use std::io::{self, Write};

use query::paths::file_name;
use recording::Adds;
use text::{Ink, Table, escape};

use super::{Options, Page};

const FUNCTIONS: usize = 25;

impl Page<'_> {
    pub(super) fn functions(&self, out: &mut dyn Write) -> io::Result<()> {
        let (Options { measure, rows, palette, .. }, measures) = (self.options, &self.contents.start.measures.list);
        let (functions, rows) = (self.profile.ranking(measure), rows.unwrap_or(FUNCTIONS));
        let extent = if measure.adds == Adds::Own { "without what" } else { "with all that" };
        self.heading(&format!("Functions by {}, {extent} they call", measure.title), out)?;
        let titles = || ["own"].into_iter().chain(measures.iter().map(|measure| &*measure.name));
        let table = Table::new(titles().map(|title| title.len().max(11)), palette);
        writeln!(out, "{}", palette.paint(Ink::Faint, table.line(titles(), "function")))?;
        for (function, row) in functions.iter().take(rows) {
            let figures = measures.iter().map(|it| (it, if it.adds == Adds::Own { &row.own } else { &row.total }));
            let cells = [(measure, &row.own)].into_iter().chain(figures);
            let cells = cells.map(|(measure, weights)| self.marked(measure, weights, function.bound(measure)));
            let module = palette.paint(Ink::Faint, escape(file_name(&function.module)));
            table.row(out, cells, format_args!("{}  {module}", escape(&function.name)))?;
        }
        self.more(functions.len().saturating_sub(rows), out)
    }
}
