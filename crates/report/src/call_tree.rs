//! The call tree, in which all calls by one path share a line, and the callers and callees of a function.

use std::io::{self, Write};

use query::gaps::Bound;
use query::graph::Row;
use query::profile::{Neighbours, Profile};
use query::tree::Frame;
use recording::filter::Pattern;
use recording::{Measure, Measures, Source};
use text::{Ink, Palette, Table, escape, indentation};

use crate::calls::{unsure_mark, write_correction};

/// Each row has the count of events, if there is one, and a measure with and without the callees.
pub struct Rows<'a> {
    profile: &'a Profile,
    measure: &'a Measure,
    events: Option<&'a Measure>,
    palette: Palette,
    table: Table,
    /// Those that the rows so far have.
    marks: Vec<Bound>,
    is_any_unsure: bool,
}

impl<'a> Rows<'a> {
    pub fn new(profile: &'a Profile, measure: &'a Measure, palette: Palette) -> Self {
        let events = profile.contents.start.measures.events().filter(|events| events.index != measure.index);
        let table = Table::new(events.map(|_| 13).into_iter().chain([10, 10]), palette);
        Self { profile, measure, events, palette, table, marks: Vec::new(), is_any_unsure: false }
    }

    /// With a limit, the largest nodes.
    pub fn write_tree(mut self, limit: usize, out: &mut dyn Write) -> io::Result<()> {
        let (paths, left_out) = self.profile.paths(self.measure, limit);
        self.heading(out)?;
        for (depth, function, row) in paths {
            self.row(&row, [function, function], true, &indentation(depth).to_string(), Some(function), out)?;
        }
        self.table.rest(out, left_out, "")?;
        self.legend(out)
    }

    pub fn write_neighbours(mut self, patterns: &[Pattern], limit: usize, out: &mut dyn Write) -> io::Result<()> {
        let chosen = self.profile.neighbours(patterns, self.measure);
        for (place, Neighbours { function, row, callers, callees }) in chosen.into_iter().enumerate() {
            if place == 0 { self.heading(out) } else { writeln!(out) }?;
            self.row(row, [function, function], true, "", Some(function), out)?;
            for (relation, list) in [("  called by ", callers), ("  calls ", callees)] {
                for &(other, row) in list.iter().take(limit) {
                    self.row(row, [function, other.unwrap_or(function)], false, relation, other, out)?;
                }
                self.table.rest(out, list.len().saturating_sub(limit), "")?;
            }
        }
        self.legend(out)
    }

    fn is_net(&self) -> bool {
        self.has_calls() && self.measure.index == Measures::NET
    }

    fn legend(&self, out: &mut dyn Write) -> io::Result<()> {
        write!(out, "{}", Bound::legend(self.marks.iter().copied()))?;
        if self.is_net() { write_correction(self.profile, self.is_any_unsure, out) } else { Ok(()) }
    }

    fn has_calls(&self) -> bool {
        self.profile.contents.source() == Source::Calls
    }

    fn heading(&self, out: &mut dyn Write) -> io::Result<()> {
        let titles = self.events.map(|events| &*events.name).into_iter().chain(["total", "self"]);
        let label = if self.has_calls() { "function".into() } else { format!("function, by {}", self.measure.title) };
        self.table.heading(out, titles, label)
    }

    /// What hides either of the `ends` puts the figures off.
    fn row(
        &mut self,
        row: &Row,
        ends: [&Frame; 2],
        with_own: bool,
        lead: &str,
        function: Option<&Frame>,
        out: &mut dyn Write,
    ) -> io::Result<()> {
        let (contents, shown, has_calls) = (&self.profile.contents, self.measure, self.has_calls());
        let [own_mark, total_mark] = [&row.own, &row.total].map(|weights| {
            if self.is_net() { unsure_mark(weights[Measures::TIME], weights[Measures::NET]) } else { "" }
        });
        self.is_any_unsure |= !total_mark.is_empty() || (with_own && !own_mark.is_empty());
        let mut cell = |measure: &Measure, figure| {
            let [one, other] = ends.map(|end| end.bound_of_part(measure, row.own[Measures::INFERRED_ENDS] > 0));
            self.marks.extend(Some(one.and(other)).filter(|bound| !self.marks.contains(bound)));
            let known = contents.knows(measure, &row.total).then(|| measure.unit.show(figure));
            known.map_or("?".into(), |figure| format!("{}{figure}", one.and(other)))
        };
        let events = self.events.map(|events| cell(events, row.figure(events)));
        let own = if with_own { own_mark.to_owned() + &cell(shown, row.own[shown.index]) } else { String::new() };
        let cells = events.into_iter().chain([total_mark.to_owned() + &cell(shown, row.total[shown.index]), own]);
        let Some(function) = function else {
            return self.table.row(out, cells, format!("{lead}no {}function", if has_calls { "traced " } else { "" }));
        };
        let place = contents.source_line(function.file.as_deref(), function.line);
        let place = place.map(|place| format!("  {}", self.palette.paint(Ink::Faint, place)));
        self.table.row(out, cells, format_args!("{lead}{}{}", escape(&function.name), place.unwrap_or_default()))
    }
}
