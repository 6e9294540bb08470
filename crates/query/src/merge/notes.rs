//! What limits the figures of the recordings.

use model::Gap;
use recording::Source;
use text::{count, counted, escape};

use super::recordings::Recordings;
use crate::contents::Contents;
use crate::crash;

/// A note names this many of the recordings that it is about.
const NAMES_A_NOTE: usize = 4;

/// What `report` says under its table, in short.
fn coverage_notes(contents: &Contents) -> impl Iterator<Item = String> {
    let functions = |number: usize| (number > 0).then(|| counted(number as u64, "function"));
    let skipped = functions(contents.modules.iter().map(|module| module.skipped.len()).sum());
    let filters = contents.filters.join(" ");
    let notes = [
        (!filters.is_empty()).then(|| format!("Only the calls that pass {} are counted.", escape(&filters))),
        skipped.map(|skipped| format!("{skipped} could not be traced. `informer report` says which, and why.")),
    ];
    notes.into_iter().flatten()
}

impl Recordings<'_> {
    pub(super) fn note_contents(&mut self, index: usize, contents: &Contents) {
        crash::tell(&contents.crashes, contents.start.cwd.as_deref()).into_iter().for_each(|it| self.note(index, it));
        for gap in &contents.gaps {
            let next = self.gaps.len();
            let (_, runs) = self.gaps.entry(gap.clone()).or_insert((next, Vec::new()));
            runs.extend((runs.last() != Some(&index)).then_some(index));
            if !contents.is_told_with_coverage(gap) {
                self.tellings.entry(gap.reason.clone()).or_default().add(index, gap);
                self.note(index, gap.reason.clone());
            }
        }
        contents.advice().for_each(|advice| self.note(index, advice));
        if self.measures.source == Source::Calls {
            coverage_notes(contents).for_each(|note| self.note(index, note));
        }
    }

    /// Each with the places of the recordings that have it.
    pub fn gaps(&self) -> Vec<(&Gap, &[usize])> {
        let mut gaps: Vec<_> = self.gaps.iter().collect();
        gaps.sort_by_key(|(_, (place, _))| place);
        gaps.into_iter().map(|(gap, (_, runs))| (gap, &runs[..])).collect()
    }

    pub fn note(&mut self, index: usize, note: String) {
        let next = self.notes.len();
        let (_, runs) = self.notes.entry(note).or_insert((next, Vec::new()));
        if runs.last() < Some(&index) {
            runs.push(index);
        }
    }

    pub fn note_of_all(&mut self, note: String) {
        let next = self.notes.len();
        self.notes.entry(note).or_insert((next, Vec::new()));
    }

    /// What the reader must know to trust the figures, safe to print. What many recordings say is said once.
    pub fn caveats(&self) -> Vec<String> {
        let mut notes: Vec<_> = self.notes.iter().collect();
        notes.sort_by_key(|(_, (place, _))| place);
        let caveat = |(note, (_, runs)): (&String, &(usize, Vec<usize>))| {
            let note = self.tellings.get(note).map_or(note.clone(), |telling| telling.words(note));
            if runs.is_empty() || runs.len() == self.runs.len() {
                return note;
            }
            let names: Vec<_> = runs.iter().take(NAMES_A_NOTE).map(|&run| self.runs[run].label.as_str()).collect();
            let more = runs.len() - names.len();
            let more = if more > 0 { format!(" and {} more", count(more as u64)) } else { String::new() };
            format!("{}{more}: {note}", names.join(", "))
        };
        notes.into_iter().map(caveat).collect()
    }
}
