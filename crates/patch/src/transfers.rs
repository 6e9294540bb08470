//! Where control can go from one function. It decodes only that function, so a walk costs what it visits.

use std::ops::Range;

use model::ModuleAddress;

use crate::analysis::Callee;
use crate::arch::{Decode, Idioms, JumpKind, Native};
use crate::code::Code;
use crate::listing::{Disassembly, Flow, Listing};
use crate::sweep::Sweep;

#[derive(Default)]
pub struct Transfers {
    pub calls: Vec<Callee>,
    /// Also where it runs on past its end.
    pub jumps: Vec<Callee>,
    /// It has a call, or a jump that may leave it, whose target is not named in the instruction.
    pub calls_unseen: bool,
    pub jumps_unseen: bool,
}

impl Transfers {
    /// `None` unless a function starts at `entry`.
    pub fn of(code: &Code<'_>, entry: ModuleAddress) -> Option<Self> {
        let list = &code.functions.list;
        let whole = &list[list.binary_search_by_key(&entry, |function| function.range.start).ok()?];
        let parts = code.functions.parts_of(entry).map(|part| part.range.clone());
        let pieces: Vec<_> = [whole.range.clone()].into_iter().chain(parts).collect();
        let mut transfers = Self::default();
        pieces.iter().for_each(|piece| transfers.add(code, piece, &pieces));
        Some(transfers)
    }

    fn add(&mut self, code: &Code<'_>, piece: &Range<ModuleAddress>, function: &[Range<ModuleAddress>]) {
        let mut sweep = Sweep { base: piece.start, ..Sweep::default() };
        Native::decode(&mut sweep, code, piece.clone(), &code.extent());
        let listing = Listing::new(piece.start, sweep.instructions);
        let module = Disassembly { code, listing: &listing };
        let is_own = |address: ModuleAddress| function.iter().any(|piece| piece.contains(&address));
        let is_own_table = |&(_, table): &(_, ModuleAddress)| {
            Native::table_targets(code.bytes_from(table), table).next().is_some_and(is_own)
        };
        let callee = |target: ModuleAddress| match code.functions.code.iter().any(|code| code.contains(&target)) {
            true => Callee::Direct(target),
            false => Native::linkage_slot(module, target).map_or(Callee::Direct(target), Callee::Slot),
        };
        for index in 0..listing.len() {
            let (instruction, target) = (&listing[index], listing.operand(index));
            let list = if instruction.is_call() { &mut self.calls } else { &mut self.jumps };
            match instruction.flow {
                _ if instruction.goes_through_slot() => list.push(Callee::Slot(target)),
                // A retpoline calls into itself and returns to its real target.
                Flow::Call if is_own(target) && target != function[0].start => self.jumps_unseen = true,
                Flow::Call | Flow::Jump | Flow::Branch => list.extend((!is_own(target)).then(|| callee(target))),
                Flow::IndirectCall => self.calls_unseen = true,
                Flow::IndirectJump => {
                    let is_switch = Native::jump_kind(module, index) == JumpKind::Offsets;
                    self.jumps_unseen |= !(is_switch && sweep.taken.iter().any(is_own_table));
                }
                Flow::Data => self.jumps_unseen = true,
                _ => {}
            }
        }
        let last = listing.instructions.iter().rfind(|instruction| instruction.flow != Flow::Padding);
        let runs_on = last.is_some_and(|last| last.falls_through() && !last.is_call());
        self.jumps.extend(runs_on.then_some(Callee::Direct(piece.end)));
    }
}
