//! A heap recording as a tree of stacks, for merging and export.

use recording::heap::{Figures, Stack};

use crate::Contents;
use crate::merge::{Frame, Frames, MOST_MEASURES, ROOT, Tree, Values};

/// In the order of `Kind::Heap`'s measures.
fn values(figures: &Figures) -> Values {
    let Figures { peak_bytes, allocations, bytes, temporary, leaked_bytes, lost_bytes, mapped_bytes, .. } = *figures;
    [peak_bytes, allocations, bytes, temporary, leaked_bytes, lost_bytes, mapped_bytes]
}

/// Which of the values were measured.
pub(crate) fn known_measures(contents: &Contents) -> [bool; MOST_MEASURES] {
    let Some(summary) = contents.heap.summary.as_ref().filter(|_| super::is_measured(contents)) else {
        return [false; MOST_MEASURES];
    };
    let has_ended = contents.end.as_ref().is_some_and(|end| end.stopped_early.is_none());
    let is_exact = summary.sample_bytes.is_none();
    let is_scanned = has_ended && is_exact && contents.heap.totals().unscanned_bytes == 0;
    [true, true, true, is_exact, has_ended, is_scanned, has_ended]
}

pub(crate) fn gather(contents: &Contents, frames: &mut Frames, tree: &mut Tree) {
    let places = contents.heap.places.iter().map(|place| {
        if place.frames.is_empty() {
            return vec![frames.function(Frame::named(Frames::CUT_SHORT))];
        }
        let outermost_first = place.frames.iter().rev().map(|frame| {
            let module = place.module.clone().unwrap_or_default();
            let function = frames.function(Frame { module, file: frame.file.clone(), ..Frame::named(&frame.name) });
            frames.line_in(function, frame.file.as_deref(), frame.line)
        });
        outermost_first.collect()
    });
    let places: Vec<Vec<u32>> = places.collect();
    let mut nodes = Vec::with_capacity(contents.heap.stacks.len());
    for (Stack(caller, place), figures) in &contents.heap.stacks {
        let node = nodes.get(*caller as usize).map_or(ROOT, |&caller| {
            places[*place as usize].iter().fold(caller, |parent, &frame| tree.child(parent, frame))
        });
        tree.add(node, &values(figures));
        nodes.push(node);
    }
}
