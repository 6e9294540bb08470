//! Gives a function back the instructions that the linker has moved out of it, to avoid a processor's errata.

use super::{ControlFlow, Piece};
use crate::listing::{NONE, mark};
use crate::sweep::Notable;

impl ControlFlow {
    pub(super) fn adopt_outliers(&mut self) {
        let mut unnamed = Vec::new();
        for jump in self.all(Notable::JumpToOutlier).collect::<Vec<_>>() {
            let start = self.listing[jump].target;
            let Some(owner) = self.owner_of(jump).filter(|_| start != NONE) else { continue };
            // Otherwise it is a function of two instructions, whose callee happens to follow this jump.
            if self.listing.sources(start).any(|source| source != jump) {
                continue;
            }
            let Some(back) = self.listing.after(start) else { continue };
            match [start, back].map(|index| self.piece_of(index)) {
                [None, None] => {
                    unnamed.push(Piece { instructions: start..back + 1, described_by: None, owner, dispatches: false })
                }
                [Some(place), _] if self.pieces[place].instructions.start == start => {
                    self.pieces[place].owner = owner;
                    self.listing[start].marks &= !mark::ENTRY;
                }
                _ => {}
            }
        }
        if !unnamed.is_empty() {
            self.pieces.extend(unnamed);
            self.sort_pieces();
        }
    }
}
