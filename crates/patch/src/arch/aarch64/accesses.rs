//! Which bytes of memory an instruction reads and writes.

use binary::Elf;
use model::{Access, Extent, IndexWidth, ModuleAddress, Origin};

use super::memory::{Displacement, Memory, zeroes_block};
use super::registers::{Uses, base};
use super::scalable;
use super::sequences::{self, starts_sequence};
use super::word::{STACK, Text, Word, ZERO, successors};
use crate::arch::MemoryUse;
use crate::site::Trigger;

/// Remembers the last sequence, as a function's instructions are gone through in order.
#[derive(Default)]
pub(super) struct Accesses {
    inside: Vec<ModuleAddress>,
}

impl Accesses {
    pub fn memory_use(&mut self, elf: &Elf, address: ModuleAddress) -> Option<MemoryUse> {
        let word = elf.word(address);
        if !starts_sequence(word) {
            let (access, writes) = access(word, address).filter(|_| !self.inside.contains(&address))?;
            let (accesses, after) = (access.map(|access| vec![access]), (address, Trigger::After));
            return Some(MemoryUse { address, accesses, writes, before: address, after, other_exits: Vec::new() });
        }
        // No site can be inside a sequence, so those around it stand for all of it.
        self.inside = sequences::inside(elf, address);
        let all: Vec<_> = [address].into_iter().chain(self.inside.iter().copied()).collect();
        let changed = all.iter().fold(0, |changed, &at| changed | Uses::of(elf.word(at)).writes);
        let uses: Vec<_> = all.iter().filter_map(|&at| Some((at, access(elf.word(at), at)?))).collect();
        let is_foreseen = |at, access: &Access| {
            let registers = access.base.into_iter().chain(access.index.map(|(index, _)| index));
            at == address || registers.into_iter().all(|register| changed & base(register) == 0)
        };
        let accesses = uses.iter().map(|&(at, (access, _))| access.filter(|access| is_foreseen(at, access))).collect();
        let mut exits: Vec<_> = all.iter().flat_map(|&at| successors(at, elf.word(at))).collect();
        exits.retain(|exit| !all.contains(exit));
        exits.sort_unstable();
        exits.dedup();
        let after = (exits.pop().filter(|_| !uses.is_empty())?, Trigger::Always);
        let writes = uses.iter().any(|&(_, (_, writes))| writes);
        Some(MemoryUse { address, accesses, writes, before: address, after, other_exits: exits })
    }
}

/// The access if it can be worked out beforehand, and whether it writes. `None` for no access, a push or a pop.
fn access(word: Word, address: ModuleAddress) -> Option<(Option<Access>, bool)> {
    let plain = Access {
        origin: Origin::Zero,
        base: Some(word.rn()),
        index: None,
        index_width: IndexWidth::Whole,
        offset: 0,
        size: 0,
        extent: Extent::ZeroedBlock,
        reads: false,
        writes: true,
    };
    if zeroes_block(word) {
        return Some((Some(Access { base: Some(word.rd()).filter(|&it| it != ZERO), size: 64, ..plain }), true));
    }
    // `stzg` and `stz2g`, which zero as they tag.
    if word.is(0xff60_0000, 0xd960_0000) && word.field(10, 2) != 0 {
        let offset = if word.bit(11) { 16 * word.signed(12, 9) } else { 0 };
        return Some((Some(Access { offset, size: 16 << word.field(23, 1), extent: Extent::Whole, ..plain }), true));
    }
    if let Some(access) = scalable::contiguous(word, plain) {
        return Some((Some(access), access.writes));
    }
    let Memory { displacement, writeback, size, extent, reads, writes, .. } = Memory::of(word)?;
    let plain = Access { size, extent, reads, writes, ..plain };
    let access = match displacement {
        _ if !reads && !writes => return None,
        Displacement::Literal => {
            Some(Access { origin: Origin::Module, base: None, offset: word.literal(address.0)? as i64, ..plain })
        }
        Displacement::Constant(_) if word.rn() == STACK && writeback.is_some() => return None,
        Displacement::Constant(offset) => Some(Access { offset, ..plain }),
        Displacement::Index { register: ZERO, .. } => Some(plain),
        Displacement::Index { register, width, shift } => {
            Some(Access { index: Some((register, 1 << shift)), index_width: width, ..plain })
        }
        Displacement::Unknown => None,
    };
    Some((access, writes))
}
