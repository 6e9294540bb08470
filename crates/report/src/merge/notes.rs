//! What limits the figures of the recordings.

use super::Recordings;
use crate::Contents;
use crate::text::{count, counted, harmless};

/// A note names this many of the recordings that it is about.
const NAMES_A_NOTE: usize = 4;

/// What `report` says under its table, in short.
pub(super) fn coverage_notes(contents: &Contents) -> impl Iterator<Item = String> {
    let functions = |number: usize| (number > 0).then(|| counted(number as u64, "function"));
    let skipped = functions(contents.modules.iter().map(|module| module.skipped.len()).sum());
    let (switched_off, filters) = (functions(contents.switched_off.len()), contents.filters.join(" "));
    let notes = [
        (!filters.is_empty()).then(|| format!("Only the calls that pass {} are counted.", harmless(&filters))),
        skipped.map(|skipped| format!("{skipped} could not be traced. `informer report` says which, and why.")),
        switched_off.map(|off| format!("The figures of {off} stop where --max-overhead switched them off.")),
    ];
    notes.into_iter().flatten()
}

impl Recordings<'_> {
    pub(crate) fn note(&mut self, index: usize, note: String) {
        let next = self.notes.len();
        let (_, runs) = self.notes.entry(note).or_insert((next, Vec::new()));
        if runs.last() < Some(&index) {
            runs.push(index);
        }
    }

    pub(crate) fn note_of_all(&mut self, note: String) {
        let next = self.notes.len();
        self.notes.entry(note).or_insert((next, Vec::new()));
    }

    /// What the reader must know to trust the figures, safe to print. What many recordings say is said once.
    pub fn caveats(&self) -> Vec<String> {
        let mut notes: Vec<_> = self.notes.iter().collect();
        notes.sort_by_key(|(_, (place, _))| place);
        let caveat = |(note, (_, runs)): (&String, &(usize, Vec<usize>))| {
            if runs.is_empty() || runs.len() == self.runs.len() {
                return note.clone();
            }
            let names: Vec<_> = runs.iter().take(NAMES_A_NOTE).map(|&run| self.runs[run].label.as_str()).collect();
            let more = runs.len() - names.len();
            let more = if more > 0 { format!(" and {} more", count(more as u64)) } else { String::new() };
            format!("{}{more}: {note}", names.join(", "))
        };
        notes.into_iter().map(caveat).collect()
    }
}
