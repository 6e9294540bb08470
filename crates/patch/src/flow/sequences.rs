//! Keeps restartable sequences as the kernel knows them.

use model::{Address, ModuleAddress};

use super::ControlFlow;
use crate::arch::{Isa, Native};
use crate::code::Code;
use crate::listing::{Index, mark};
use crate::site::Skip;

fn signature_before(abort: ModuleAddress) -> std::ops::Range<ModuleAddress> {
    abort.back(Native::RSEQ_SIGNATURE.len() as u64)..abort
}

impl ControlFlow {
    /// Those that descriptors in the file name, and any other place that is pointed at and has the usual signature.
    pub(super) fn abort_handlers(&self, code: &Code<'_>) -> Vec<ModuleAddress> {
        let pointers = self.pointed_at.iter().map(|&index| self.listing.address(index));
        let is_signed = |&abort: &ModuleAddress| {
            code.bytes_from(signature_before(abort).start).starts_with(&Native::RSEQ_SIGNATURE)
        };
        let signed = pointers.chain(self.pointed_into.iter().copied()).filter(is_signed);
        let mut handlers: Vec<_> = code.sequences.iter().map(|sequence| sequence.abort).chain(signed).collect();
        handlers.sort_unstable();
        handlers.dedup();
        handlers
    }

    /// `handlers` are sorted.
    pub(super) fn freeze_sequences(&mut self, code: &Code<'_>, handlers: &[ModuleAddress]) {
        let mut critical: Vec<_> = code.sequences.iter().map(|it| self.listing.overlapping(&it.critical)).collect();
        // Code that takes a handler's address fills in a descriptor, so any label that it takes may start a sequence.
        let fillers =
            self.taken.iter().filter(|(_, address)| !handlers.is_empty() && handlers.binary_search(address).is_ok());
        for piece in fillers.filter_map(|&(user, _)| self.piece_of(user)) {
            let taken = self.taken_by(&self.pieces[piece].instructions);
            let labels = taken.filter(|address| handlers.binary_search(address).is_err());
            let labels = labels.filter_map(|address| self.listing.at(address));
            let rest = |label: Index| Some(label..self.pieces[self.piece_of(label)?].instructions.end);
            critical.extend(labels.filter(|&label| !self.listing[label].has(mark::ENTRY)).filter_map(rest));
        }
        for instructions in critical.into_iter().filter(|instructions| !instructions.is_empty()) {
            // The instruction before arms the sequence. The kernel would disarm it on finding the thread in a stub.
            let arms =
                |&before: &Index| self.listing[before].has(mark::REACHED) && self.listing[before].falls_through();
            let first = self.listing.before(instructions.start).filter(arms).unwrap_or(instructions.start);
            self.freeze_because(first..instructions.end, Skip::Restartable);
        }
        for &abort in handlers {
            self.freeze_because(self.listing.overlapping(&signature_before(abort)), Skip::Restartable);
        }
    }
}
