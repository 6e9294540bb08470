//! Every instruction of a module, in address order, with what is known about the ways into it.

use std::ops::Range;

use model::ModuleAddress;

use crate::code::Code;

/// With this much, an operand that lies as far again from the code still has a signed 32-bit offset.
pub(crate) const LARGEST_MODULE: u32 = 1 << 30;

/// An address less the start of the module's code.
pub(crate) type Offset = u32;
/// A position in the listing.
pub(crate) type Index = u32;
pub(crate) const NONE: Index = Index::MAX;

/// Bytes of code for each entry of the table that finds an instruction by address.
const BUCKET: u32 = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Flow {
    Next,
    /// Does nothing, or traps. Compilers fill gaps with these.
    Padding,
    Jump,
    Branch,
    Call,
    IndirectCall,
    IndirectJump,
    Return,
    SystemCall,
    /// Never continues.
    Trap,
    /// Bytes that are no instruction.
    Data,
}

/// Flags of an instruction.
pub(crate) mod mark {
    /// Control is known to get here.
    pub const REACHED: u8 = 1;
    /// Control may arrive by a way that cannot be redirected.
    pub const PINNED: u8 = 2;
    /// It must not move.
    pub const FIXED: u8 = 4;
    /// A function starts here.
    pub const ENTRY: u8 = 8;
    /// Padding that control never reaches.
    pub const SPARE: u8 = 16;
    /// Control does not pass from here to the next instruction, whatever the flow says.
    pub const LAST: u8 = 32;
    /// The bytes are read as data, or may be rewritten.
    pub const FROZEN: u8 = 64;
    /// The operand is an address that is taken, not followed.
    pub const TAKES_ADDRESS: u8 = 128;
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Instruction {
    pub offset: Offset,
    /// Where it branches, or the memory that it names, from the start of the code.
    pub operand: i32,
    /// The instruction that it branches to.
    pub target: Index,
    /// The first instruction that branches to or calls this one.
    pub first_source: Index,
    /// The next instruction with the same `target`.
    pub next_source: Index,
    pub length: u8,
    /// The architecture's note of where it holds an `operand` that could reach the stubs. 0 if it has none.
    pub displacement_at: u8,
    pub flow: Flow,
    pub marks: u8,
}

impl Instruction {
    pub fn new(offset: Offset, length: u8, flow: Flow) -> Self {
        let (target, first_source, next_source) = (NONE, NONE, NONE);
        Self { offset, operand: 0, target, first_source, next_source, length, displacement_at: 0, flow, marks: 0 }
    }

    pub fn end(&self) -> Offset {
        self.offset + u32::from(self.length)
    }

    pub fn has(&self, marks: u8) -> bool {
        self.marks & marks != 0
    }

    pub fn is_direct(&self) -> bool {
        matches!(self.flow, Flow::Jump | Flow::Branch | Flow::Call)
    }

    /// Whether it is a call or a jump through the word at `operand`.
    pub fn goes_through_slot(&self) -> bool {
        matches!(self.flow, Flow::IndirectCall | Flow::IndirectJump) && self.displacement_at != 0
    }

    pub fn is_call(&self) -> bool {
        matches!(self.flow, Flow::Call | Flow::IndirectCall)
    }

    pub fn falls_through(&self) -> bool {
        let ends = matches!(self.flow, Flow::Jump | Flow::IndirectJump | Flow::Return | Flow::Trap | Flow::Data);
        !ends && !self.has(mark::LAST)
    }
}

#[derive(Default)]
pub(crate) struct Listing {
    pub base: ModuleAddress,
    pub instructions: Vec<Instruction>,
    buckets: Vec<Index>,
}

/// A listing with its bytes, from which an instruction can be decoded again in full.
#[derive(Clone, Copy)]
pub(crate) struct Disassembly<'a> {
    pub code: &'a Code<'a>,
    pub listing: &'a Listing,
}

impl Listing {
    pub fn new(base: ModuleAddress, instructions: Vec<Instruction>) -> Self {
        let mut buckets =
            Vec::with_capacity(instructions.last().map_or(0, |last| last.end().div_ceil(BUCKET)) as usize);
        for (index, instruction) in instructions.iter().enumerate() {
            while (buckets.len() as u32) * BUCKET < instruction.end() {
                buckets.push(index as Index);
            }
        }
        Self { base, instructions, buckets }
    }

    pub fn len(&self) -> Index {
        self.instructions.len() as Index
    }

    pub fn address(&self, index: Index) -> ModuleAddress {
        self.base + u64::from(self[index].offset)
    }

    pub fn operand(&self, index: Index) -> ModuleAddress {
        self.base + i64::from(self[index].operand) as u64
    }

    /// The first instruction that ends after `address`.
    pub fn first_from(&self, address: ModuleAddress) -> Index {
        let offset = address.0.saturating_sub(self.base.0);
        let Some(&(mut index)) = self.buckets.get((offset / u64::from(BUCKET)) as usize) else { return self.len() };
        while index < self.len() && u64::from(self[index].end()) <= offset {
            index += 1;
        }
        index
    }

    /// The instruction that holds the byte at `address`.
    pub fn holding(&self, address: ModuleAddress) -> Option<Index> {
        Some(self.first_from(address)).filter(|&index| index < self.len() && self.address(index) <= address)
    }

    /// The instruction that starts at `address`.
    pub fn at(&self, address: ModuleAddress) -> Option<Index> {
        self.holding(address).filter(|&index| self.address(index) == address)
    }

    /// The instructions that hold any byte of `range`.
    pub fn overlapping(&self, range: &Range<ModuleAddress>) -> Range<Index> {
        let (start, end) = (self.first_from(range.start), self.first_from(range.end));
        start..if end < self.len() && self.address(end) < range.end && !range.is_empty() { end + 1 } else { end }
    }

    /// The instruction that starts where `index` ends.
    pub fn after(&self, index: Index) -> Option<Index> {
        Some(index + 1).filter(|&next| next < self.len() && self[next].offset == self[index].end())
    }

    /// The instruction that ends where `index` starts.
    pub fn before(&self, index: Index) -> Option<Index> {
        index.checked_sub(1).filter(|&previous| self[previous].end() == self[index].offset)
    }

    /// The instructions that branch to or call `index`.
    pub fn sources(&self, index: Index) -> impl Iterator<Item = Index> {
        let some = |source: Index| (source != NONE).then_some(source);
        std::iter::successors(some(self[index].first_source), move |&source| some(self[source].next_source))
    }
}

impl std::ops::Index<Index> for Listing {
    type Output = Instruction;

    fn index(&self, index: Index) -> &Instruction {
        &self.instructions[index as usize]
    }
}

impl std::ops::IndexMut<Index> for Listing {
    fn index_mut(&mut self, index: Index) -> &mut Instruction {
        &mut self.instructions[index as usize]
    }
}
