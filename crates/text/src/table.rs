//! The one layout of a table: columns of figures on the left, and a label of any length after them.
//!
//! Widths are fixed, so rows are written as they come, and the tables of two runs line up.

use std::fmt::{self, Display};
use std::io::{self, Write};

use unicode_width::UnicodeWidthStr;

use crate::colour::{Ink, Palette};
use crate::figures::count;

/// Text that is already escaped, and its colour.
pub struct Cell(pub String, pub Option<Ink>);

impl<Text: Into<String>> From<Text> for Cell {
    fn from(text: Text) -> Self {
        Self(text.into(), None)
    }
}

pub struct Table {
    widths: Vec<usize>,
    palette: Palette,
}

impl Table {
    pub fn new(widths: impl IntoIterator<Item = usize>, palette: Palette) -> Self {
        Self { widths: widths.into_iter().collect(), palette }
    }

    /// Each cell is aligned to the right, and is never cut. Cells past the last column are left out.
    pub fn line(&self, cells: impl IntoIterator<Item: Into<Cell>>, label: impl Display) -> String {
        let align = |(width, Cell(text, ink)): (&usize, Cell)| {
            let padding = " ".repeat(width.saturating_sub(text.width()));
            match ink {
                Some(ink) => format!("{padding}{}", self.palette.paint(ink, text)),
                None => padding + &text,
            }
        };
        let cells: Vec<_> = self.widths.iter().zip(cells.into_iter().map(Into::into)).map(align).collect();
        format!("{}  {label}", cells.join(" ")).trim_end_matches(' ').into()
    }

    pub fn heading<'a>(
        &self,
        out: &mut dyn Write,
        titles: impl IntoIterator<Item = &'a str>,
        label: impl Display,
    ) -> io::Result<()> {
        writeln!(out, "{}", self.palette.paint(Ink::Heading, self.line(titles, label)))
    }

    pub fn row(
        &self,
        out: &mut dyn Write,
        cells: impl IntoIterator<Item: Into<Cell>>,
        label: impl Display,
    ) -> io::Result<()> {
        writeln!(out, "{}", self.line(cells, label))
    }

    /// Says how many rows are left out, if any are.
    pub fn rest(&self, out: &mut dyn Write, left: usize, remark: &str) -> io::Result<()> {
        if left == 0 { Ok(()) } else { self.row(out, ["…"], format_args!("and {} more{remark}", count(left as u64))) }
    }
}

/// Deeper frames show their depth as a number, or the output of a recursion would grow with its square.
pub const DEEPEST_INDENT: usize = 48;

pub fn indentation(depth: usize) -> impl Display {
    fmt::from_fn(move |formatter| {
        write!(formatter, "{:1$}", "", 2 * depth.min(DEEPEST_INDENT))?;
        if depth > DEEPEST_INDENT { write!(formatter, "[{depth}] ") } else { Ok(()) }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cells_line_up_on_the_screen_whatever_their_colour_or_script() {
        let table = Table::new([6, 4], Palette { colour: true });
        assert_eq!(table.line(["≥1 µs", "東"], "f"), " ≥1 µs   東  f");
        assert_eq!(table.line([Cell("+1".into(), Some(Ink::Alarm))], ""), "    \x1b[31m+1\x1b[0m");
        assert_eq!(table.line(["1,000,000", "2", "3"], "f"), "1,000,000    2  f");
    }
}
