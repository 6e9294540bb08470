//! Makes up for what is not known where only some of a module is decoded.

use model::ModuleAddress;

use super::ControlFlow;
use crate::code::{Code, Selection};
use crate::listing::{Index, mark};

impl ControlFlow {
    /// The calls from code that is not listed cannot be redirected.
    pub(super) fn pin_entered(&mut self, selection: &Selection) {
        for &entry in &selection.entered {
            self.listing.at(entry).into_iter().for_each(|index| self.listing[index].marks |= mark::PINNED);
        }
    }

    /// The ways into these pieces are not known, so they stay as they are. They only show the ways out of them.
    pub(super) fn fix_surroundings(&mut self, selection: &Selection) {
        for piece in &selection.surroundings {
            self.listing.overlapping(piece).for_each(|index| self.listing[index].marks |= mark::FIXED | mark::PINNED);
        }
    }

    pub(super) fn is_unlisted_code(&self, code: &Code<'_>, address: ModuleAddress) -> bool {
        self.is_partial && code.extent().contains(&address) && self.listing.holding(address).is_none()
    }

    /// Whether anything but a direct call or jump may lead to an instruction.
    pub fn is_pointed_at(&self, index: Index) -> bool {
        self.listing[index].has(mark::PINNED) && (!self.is_partial || self.pointed_at.contains(&index))
    }
}
