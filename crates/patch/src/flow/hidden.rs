//! Follows control where the listing does not show it: into the middle of a listed instruction, and into bytes that
//! the sweep took for data.
//!
//! Where those bytes decode, they stay as they are and all that they lead to is pinned. Where they do not, neither
//! their length nor their effect is known, so the whole function is left alone.

use model::ModuleAddress;
use rustc_hash::FxHashSet;

use super::ControlFlow;
use crate::arch::{Decode, Isa, Native};
use crate::code::Code;
use crate::listing::{Flow, Index, mark};
use crate::site::Skip;
use crate::sweep::Notable;

impl ControlFlow {
    /// The listed instruction at `address`, unless that is a byte of data.
    pub(super) fn instruction_at(&self, address: ModuleAddress) -> Option<Index> {
        self.listing.at(address).filter(|&index| self.listing[index].flow != Flow::Data)
    }

    /// For control that is known to reach `start`. Gives the listed instructions at which it goes on.
    pub(super) fn follow_hidden(&mut self, code: &Code<'_>, start: ModuleAddress) -> Vec<Index> {
        let (mut pending, mut resumed) = (vec![start], Vec::new());
        while let Some(address) = pending.pop() {
            if let Some(index) = self.instruction_at(address) {
                self.listing[index].marks |= mark::PINNED;
                resumed.push(index);
                continue;
            }
            let Some(holder) = self.listing.holding(address).filter(|_| self.hidden.insert(address)) else { continue };
            let Some(instruction) = Native::summarize(code, address) else {
                self.undecodable.push(holder);
                continue;
            };
            let (end, owner) = (address + u64::from(instruction.length), self.owner_of(holder));
            self.freeze(&(address..end));
            instruction.taken.into_iter().for_each(|taken| self.point_at(taken));
            pending.extend(instruction.target.into_iter().chain(instruction.falls_through.then_some(end)));
            // An exit that is not listed can have no site.
            let leaves = match (instruction.flow, instruction.target) {
                (Flow::Jump | Flow::Branch, Some(target)) => {
                    self.listing.holding(target).and_then(|target| self.owner_of(target)) != owner
                }
                (flow, _) => matches!(flow, Flow::Return | Flow::IndirectJump),
            };
            self.undecodable.extend((leaves && owner.is_some()).then_some(holder));
        }
        resumed
    }

    /// Freezes each function that has undecodable bytes, and pins whatever a branch after them could lead to.
    pub(super) fn leave_undecodable(&mut self, code: &Code<'_>) {
        self.undecodable.sort_unstable();
        let (mut owners, mut searched) = (FxHashSet::default(), 0);
        for first in self.undecodable.clone() {
            owners.extend(self.owner_of(first));
            if first < searched {
                continue;
            }
            let next = self.pieces.get(self.pieces.partition_point(|piece| piece.instructions.end <= first));
            searched = next.map_or(self.listing.len(), |piece| {
                if piece.instructions.contains(&first) { piece.instructions.end } else { piece.instructions.start }
            });
            for index in first..searched {
                let bytes = (0..self.listing[index].length).map(|byte| self.listing.address(index) + u64::from(byte));
                let possible = bytes.filter_map(|address| Native::summarize(code, address));
                let targets: Vec<_> = possible.filter_map(|it| self.listing.at(it.target.or(it.taken)?)).collect();
                targets.into_iter().for_each(|target| self.listing[target].marks |= mark::PINNED);
            }
        }
        for place in 0..self.pieces.len() {
            if owners.contains(&self.pieces[place].owner) {
                let instructions = self.pieces[place].instructions.clone();
                // It may run on into what follows.
                let next = self.listing.after(instructions.end - 1);
                next.into_iter().for_each(|next| self.listing[next].marks |= mark::PINNED);
                self.freeze_because(instructions, Skip::Undecodable);
            }
        }
    }

    /// Pins the targets of code that control may reach, and that the sweep may have decoded from the wrong byte: at a
    /// pointer into the middle of an instruction, and after data in a function that jumps through a register.
    pub(super) fn pin_for_doubtful(&mut self, code: &Code<'_>) {
        let mut pending = std::mem::take(&mut self.pointed_into);
        let is_doubtful = |&data: &Index| {
            !self.listing[data].has(mark::REACHED | mark::FROZEN)
                && self.owner_of(data).is_some_and(|owner| self.pieces[owner].dispatches)
        };
        let data = self.all(Notable::Data).filter(is_doubtful).map(|data| self.listing.address(data));
        pending.extend(data.flat_map(|data| (0..=Native::LONGEST_INSTRUCTION.into()).map(move |length| data + length)));
        while let Some(address) = pending.pop() {
            let is_unreached = |&holder: &Index| !self.listing[holder].has(mark::REACHED | mark::FROZEN);
            let is_unlisted = self.instruction_at(address).is_none();
            let is_new = self.listing.holding(address).filter(is_unreached).is_some_and(|_| is_unlisted);
            let Some(instruction) =
                (is_new && self.hidden.insert(address)).then(|| Native::summarize(code, address)).flatten()
            else {
                continue;
            };
            let end = address + u64::from(instruction.length);
            for next in instruction.target.into_iter().chain(instruction.falls_through.then_some(end)) {
                match self.instruction_at(next) {
                    Some(index) => self.listing[index].marks |= mark::PINNED,
                    None => pending.push(next),
                }
            }
        }
    }
}
