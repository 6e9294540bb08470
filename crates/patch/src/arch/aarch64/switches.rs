//! Reads the jump tables of gcc and LLVM.
//!
//! ```text
//! cmp  w0, #LAST                  gcc's entries have a sign and count instructions. LLVM's bytes and halves have
//! b.hi default                    none, and its words count bytes, from a label or from the table itself.
//! adrp x1, table
//! add  x1, x1, :lo12:table        The table's address may be taken long before, and even be kept on the stack.
//! ldrb w1, [x1, w0, uxtw]
//! adr  x2, base
//! add  x1, x2, w1, sxtb #2
//! br   x1
//! ```

use std::ops::Range;

use model::ModuleAddress;

use super::WORD;
use super::definitions::{Definitions, addresses};
use super::memory::{Displacement, Kind, Memory};
use super::registers::{Uses, general};
use super::word::{Control, Register, Test, Word, listed};
use crate::listing::{Disassembly, Flow, Index, mark};

/// Of a table whose index is not seen to be checked.
const MOST_ENTRIES: usize = 4096;
/// How far before its load an index is checked.
const LOOK_BACK: usize = 32;

pub(super) struct Switch {
    /// The sum, and its operand that is the base.
    sum: (Index, Register),
    load: (Index, Word),
    entry_size: usize,
    is_signed: bool,
    shift: u32,
}

impl Switch {
    /// `sum` defines the target of a jump.
    pub fn ending_in(module: Disassembly<'_>, (index, sum): (Index, Word)) -> Option<Self> {
        let (extends_sign, shift) = match () {
            _ if sum.is(0xffe0_0000, 0x8b20_0000) => (sum.bit(15), sum.field(10, 3)),
            _ if sum.is(0xffe0_0000, 0x8b00_0000) => (false, sum.field(10, 6)),
            _ => return None,
        };
        let with = |(base, offset)| {
            let load = Definitions::of(module, index, offset).single()?;
            let is_entry = |it: &Memory| it.reads && !it.is_vector && it.kind == Kind::Single && it.size <= 4;
            let entry_size = Memory::of(load.1).filter(is_entry)?.size as usize;
            Some(Self { sum: (index, base), load, entry_size, is_signed: extends_sign || load.1.bit(23), shift })
        };
        with((sum.rn(), sum.rm())).or_else(|| with((sum.rm(), sum.rn())).filter(|_| shift == 0))
    }

    /// If the address of the table or of the base cannot be followed, any that the function has `taken` may be it.
    pub fn cases(
        &self,
        module: Disassembly<'_>,
        function: Range<Index>,
        taken: impl Iterator<Item = ModuleAddress>,
    ) -> Vec<Index> {
        let (listing, (load, word)) = (module.listing, self.load);
        // Assembly may add the index to the table first, and count from the entry.
        let entry = Definitions::of(module, load, word.rn()).single().filter(|it| it.1.is(0xffe0_0000, 0x8b00_0000));
        let is_from_entry = entry.is_some() && Definitions::of(module, self.sum.0, self.sum.1).single() == entry;
        let mut tables =
            entry.map_or_else(|| addresses(module, load, word.rn()), |it| addresses(module, it.0, it.1.rn()));
        let (mut bases, count) = (addresses(module, self.sum.0, self.sum.1), self.count(module));
        let (labels, data): (Vec<_>, Vec<_>) = taken.partition(|&address| listing.holding(address).is_some());
        let is_guess = tables.is_empty() || bases.is_empty();
        if tables.is_empty() {
            tables.extend(data.iter().map(|address| address.0));
        }
        if bases.is_empty() && !is_from_entry {
            let is_own = |&&label: &&ModuleAddress| listing.at(label).is_some_and(|label| function.contains(&label));
            bases.extend(labels.iter().filter(is_own).map(|label| label.0));
        }
        for list in [&mut tables, &mut bases] {
            list.sort_unstable();
            list.dedup();
        }
        bases.retain(|base| !tables.contains(base));
        let end = listing.address(function.end - 1) + WORD;
        let mut cases = Vec::new();
        for &table in &tables {
            for base in bases.iter().copied().chain((bases.is_empty() || is_guess).then_some(table)).map(ModuleAddress)
            {
                let entries = module.code.bytes_from(ModuleAddress(table)).chunks_exact(self.entry_size);
                let stride = if is_from_entry { self.entry_size as u64 } else { 0 };
                let targets =
                    (0..).zip(entries).map(|(place, it)| base + stride * place + (self.offset(it) << self.shift));
                // An impossible case may point just past the function, or be left as 0.
                let targets = targets.take(count.unwrap_or(MOST_ENTRIES)).filter(|&it| it != end && it.0 != table);
                // Only a table whose end is known is trusted to lead into a part that was split off.
                let may_be_case = |case: &Index| (count.is_some() && !is_guess) || function.contains(case);
                cases.extend(targets.map_while(|target| listing.at(target).filter(may_be_case)));
            }
        }
        cases.sort_unstable();
        cases.dedup();
        cases.retain(|&case| listing[case].flow != Flow::Data);
        cases
    }

    fn offset(&self, entry: &[u8]) -> u64 {
        let (value, spare) = (entry.iter().rfold(0, |high, &low| high << 8 | u64::from(low)), 64 - 8 * entry.len());
        if self.is_signed { ((value << spare) as i64 >> spare) as u64 } else { value }
    }

    /// How many entries there are, if the only way to the load checks its index.
    fn count(&self, module: Disassembly<'_>) -> Option<usize> {
        const HIGHER: u8 = 8;
        const HIGHER_OR_SAME: u8 = 2;
        let (listing, (mut index, load)) = (module.listing, self.load);
        let Displacement::Index { mut register, .. } = Memory::of(load)?.displacement else { return None };
        // The condition under which control does not come this way.
        let mut leaves_if = None;
        for _ in 0..LOOK_BACK {
            let above = listing.before(index).filter(|&it| listing[it].falls_through() && !listing[it].is_call());
            let mut ways = above.into_iter().chain(listing.sources(index));
            let earlier = ways.next().filter(|_| ways.next().is_none() && !listing[index].has(mark::ENTRY))?;
            let word = listed(module, earlier);
            if let Control::Branch(_, Test::Flags(condition)) = word.control() {
                leaves_if = Some(if above == Some(earlier) { condition } else { condition ^ 1 });
            } else if word.is(0x7fc0_001f, 0x7100_001f) && leaves_if.is_some() {
                // `cmp` with a constant
                let limit = word.field(10, 12) as usize;
                return match leaves_if.filter(|_| word.rn() == register)? {
                    HIGHER => Some(limit + 1),
                    HIGHER_OR_SAME => Some(limit),
                    _ => None,
                };
            } else if leaves_if.is_some() && may_set_flags(word) {
                return None;
            } else if Uses::of(word).writes & general(register) != 0 {
                register = word.copied()?;
            }
            index = earlier;
        }
        None
    }
}

/// It errs on the side of doubt.
pub(super) fn may_set_flags(word: Word) -> bool {
    match word.field(25, 4) {
        0b1000 | 0b1001 => word.is(0x3f80_0000, 0x3100_0000) || word.is(0x7f80_0000, 0x7200_0000),
        0b0101 if !word.bit(24) => word.field(29, 2) == 3,
        0b0101 | 0b1101 => word.bit(29),
        0b1111 => Uses::of(word).writes == 0,
        0b0010 => true,
        _ => word.is(0xffff_ffe0, 0xd51b_4200),
    }
}
