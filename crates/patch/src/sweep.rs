//! What one pass of the decoder over a module's code finds.

use std::ops::Range;

use model::ModuleAddress;

use crate::listing::{Flow, Index, Instruction};
use crate::parallel::in_shares;

const LEAST_PIECES_A_THREAD: usize = 300;

/// The instructions, and the few among them that need a closer look.
#[derive(Default)]
pub(crate) struct Sweep {
    pub base: ModuleAddress,
    pub instructions: Vec<Instruction>,
    /// Each address that an instruction puts into a register or indexes from.
    pub taken: Vec<(Index, ModuleAddress)>,
    /// Bytes within the code that an instruction reads or writes.
    pub accessed: Vec<(Index, Range<ModuleAddress>)>,
    pub notable: Vec<(Index, Notable)>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Notable {
    StackLoad,
    /// The stack pointer is stored outside the frame.
    StackSave,
    BlockRegisterUse,
    ThreadPointerWrite,
    /// The first of some instructions that must stay together.
    Sequence,
    /// A jump to one instruction that the linker has moved out of its function, and a jump back.
    JumpToOutlier,
    SystemCall,
    IndirectJump,
    Data,
}

/// What an instruction that is not in the listing does to control.
pub(crate) struct InstructionSummary {
    pub length: u8,
    pub flow: Flow,
    pub falls_through: bool,
    pub target: Option<ModuleAddress>,
    pub taken: Option<ModuleAddress>,
}

impl Sweep {
    /// Decodes each piece from its own start.
    pub fn of(
        pieces: &[Range<ModuleAddress>],
        base: ModuleAddress,
        decode: impl Fn(&mut Self, Range<ModuleAddress>) + Sync,
    ) -> Self {
        let size = |pieces: &[Range<ModuleAddress>]| pieces.iter().map(|piece| piece.end - piece.start).sum::<u64>();
        let sweeps = in_shares(pieces, LEAST_PIECES_A_THREAD, |share| {
            let mut sweep = Self { base, ..Self::default() };
            // The first share takes in the others, and instructions average four bytes.
            sweep.instructions.reserve(size(if share.first() == pieces.first() { pieces } else { share }) as usize / 3);
            share.iter().for_each(|piece| decode(&mut sweep, piece.clone()));
            sweep
        });
        sweeps.into_iter().reduce(Self::append).unwrap_or_default()
    }

    fn append(mut self, mut later: Self) -> Self {
        let shift = self.next_index();
        self.instructions.append(&mut later.instructions);
        self.taken.extend(later.taken.into_iter().map(|(user, address)| (user + shift, address)));
        self.accessed.extend(later.accessed.into_iter().map(|(user, range)| (user + shift, range)));
        self.notable.extend(later.notable.into_iter().map(|(index, what)| (index + shift, what)));
        self
    }

    pub fn next_index(&self) -> Index {
        self.instructions.len() as Index
    }
}
