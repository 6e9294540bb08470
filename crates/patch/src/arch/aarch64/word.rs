//! One instruction: its fields, and what it does to control.

use binary::Elf;
use model::ModuleAddress;

use super::{PAGE, WORD};
use crate::code::Code;
use crate::listing::{Disassembly, Index};

/// A general register, by its number in instructions.
pub(super) type Register = u8;
pub(super) const FRAME_POINTER: Register = 29;
pub(super) const LINK: Register = 30;
/// The instruction decides which of these two the number means.
pub(super) const STACK: Register = 31;
pub(super) const ZERO: Register = 31;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Word(pub u32);

/// Distances are from the instruction, in two's complement.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Control {
    Next,
    Jump(u64),
    Call(u64),
    Branch(u64, Test),
    IndirectJump,
    IndirectCall,
    Return,
    SystemCall,
    Trap,
    /// No instruction has this encoding, so far.
    Undefined,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Test {
    /// `b.cond`, with its condition.
    Flags(u8),
    /// `cbz` and `cbnz`
    Zero,
    /// `tbz` and `tbnz`
    Bit,
    /// `cbgt` and its kin, of Armv9.6.
    Comparison,
}

impl Word {
    pub fn first(code: &[u8]) -> Option<Self> {
        code.first_chunk().map(|&bytes| Self(u32::from_le_bytes(bytes)))
    }

    pub fn all(code: &[u8]) -> impl DoubleEndedIterator<Item = Self> + ExactSizeIterator + Clone {
        code.as_chunks().0.iter().map(|&bytes| Self(u32::from_le_bytes(bytes)))
    }

    pub const fn bytes(self) -> [u8; 4] {
        self.0.to_le_bytes()
    }

    pub const fn is(self, mask: u32, value: u32) -> bool {
        self.0 & mask == value
    }

    pub const fn bit(self, place: u32) -> bool {
        self.0 >> place & 1 != 0
    }

    pub const fn field(self, lowest: u32, width: u32) -> u32 {
        self.0 >> lowest & ((1 << width) - 1)
    }

    pub const fn signed(self, lowest: u32, width: u32) -> i64 {
        ((self.0 << (32 - lowest - width)) as i32 >> (32 - width)) as i64
    }

    /// The result, or the register that is loaded, stored or tested.
    pub const fn rd(self) -> Register {
        self.field(0, 5) as Register
    }

    /// The first operand, or the base of an address.
    pub const fn rn(self) -> Register {
        self.field(5, 5) as Register
    }

    /// The third operand, or the second register of a pair.
    pub const fn ra(self) -> Register {
        self.field(10, 5) as Register
    }

    /// The second operand.
    pub const fn rm(self) -> Register {
        self.field(16, 5) as Register
    }

    #[inline(always)]
    pub fn control(self) -> Control {
        match self.field(25, 4) {
            0b1010 | 0b1011 => self.control_of_branch(),
            0b0000 if self.0 >> 16 == 0 => Control::Trap,
            0b0000 if !self.bit(31) => Control::Undefined,
            0b0001 | 0b0011 => Control::Undefined,
            _ => Control::Next,
        }
    }

    fn control_of_branch(self) -> Control {
        let distance = |lowest, width| (self.signed(lowest, width) * WORD as i64) as u64;
        match self.0 >> 24 {
            0x14..=0x17 => Control::Jump(distance(0, 26)),
            0x94..=0x97 => Control::Call(distance(0, 26)),
            0x34 | 0x35 | 0xb4 | 0xb5 => Control::Branch(distance(5, 19), Test::Zero),
            0x36 | 0x37 | 0xb6 | 0xb7 => Control::Branch(distance(5, 14), Test::Bit),
            // `b.al` and `b.nv`
            0x54 if self.field(1, 3) == 7 => Control::Jump(distance(5, 19)),
            0x54 => Control::Branch(distance(5, 19), Test::Flags(self.field(0, 4) as u8)),
            0x74 | 0x75 | 0xf4 | 0xf5 => Control::Branch(distance(5, 9), Test::Comparison),
            0x55 if self.is_bound_to_its_address() => Control::Return,
            0xd4 if self.is(0xffe0_001f, 0xd400_0001) => Control::SystemCall,
            0xd4 => Control::Trap,
            0xd5 => Control::Next,
            0xd6 | 0xd7 if self.is(0x009f_f000, 0x001f_0000) => match self.field(21, 2) {
                0 => Control::IndirectJump,
                1 => Control::IndirectCall,
                2 => Control::Return,
                _ => Control::Undefined,
            },
            _ => Control::Undefined,
        }
    }

    /// For a jump, a call or a return through a register: whether it checks the signature of its target.
    pub fn authenticates(self) -> bool {
        self.bit(11)
    }

    /// The register that such an instruction goes through.
    pub fn target_register(self) -> Register {
        if self.control() == Control::Return && self.authenticates() { LINK } else { self.rn() }
    }

    /// `retaasppc`, `autiasppc`, `paciasppc` and `pacnbiasppc`, with either key, and `pacm`, which makes the next instruction
    /// one of their kind. Their signatures cover an address in the code.
    pub fn is_bound_to_its_address(self) -> bool {
        self.is(0xffc0_001f, 0x5500_001f)
            || self.is(0xffc0_001f, 0xf380_001f)
            || self.is(0xffff_dbff, 0xdac1_83fe)
            || self.is_pacm()
    }

    pub fn is_pacm(self) -> bool {
        self.0 == 0xd503_24ff
    }

    pub fn is_bti(self) -> bool {
        self.is(0xffff_ff3f, 0xd503_241f)
    }

    /// `bti j` and `bti jc`
    pub fn is_pad_for_jumps(self) -> bool {
        self.is_bti() && self.bit(7)
    }

    /// An indirect branch into a guarded page must find `bti`, `paciasp` or one of their kin.
    pub fn is_pad(self) -> bool {
        self.is_bti() || self.is(0xffff_ffbf, 0xd503_233f) || self.is(0xffff_fbff, 0xdac1_a3fe) || self.is_pacm()
    }

    pub fn writes_thread_pointer(self) -> bool {
        self.is(0xffff_ffe0, 0xd51b_d040)
    }

    pub fn is_adrp(self) -> bool {
        self.is(0x9f00_0000, 0x9000_0000)
    }

    /// What `adr` or `adrp` gives, if it is at `address`.
    pub fn address_formed(self, address: u64) -> Option<u64> {
        let count = (self.signed(5, 19) << 2 | i64::from(self.field(29, 2))) as u64;
        let (from, unit) = if self.bit(31) { (address & !(PAGE - 1), PAGE) } else { (address, 1) };
        self.is(0x1f00_0000, 0x1000_0000).then(|| from.wrapping_add(count.wrapping_mul(unit)))
    }

    /// What a literal load or prefetch reads, if it is at `address`.
    pub fn literal(self, address: u64) -> Option<u64> {
        self.is(0x3b00_0000, 0x1800_0000).then(|| address.wrapping_add_signed(self.signed(5, 19) * WORD as i64))
    }

    /// What a 64-bit `add` or `sub` of a constant adds to `rn`. Both of its registers may be the stack pointer.
    pub fn constant_added(self) -> Option<i64> {
        let amount = i64::from(self.field(10, 12)) << (12 * self.field(22, 1));
        self.is(0xbf80_0000, 0x9100_0000).then_some(if self.bit(30) { -amount } else { amount })
    }

    /// The source of a `mov` between general registers, of either width.
    pub fn copied(self) -> Option<Register> {
        self.is(0x7fe0_ffe0, 0x2a00_03e0).then_some(self.rm())
    }

    /// The source of a 64-bit one.
    pub fn copied_whole(self) -> Option<Register> {
        self.copied().filter(|_| self.bit(31))
    }

    /// The result of `movz`.
    pub fn constant(self) -> Option<u64> {
        self.is(0x7f80_0000, 0x5280_0000).then(|| u64::from(self.field(5, 16)) << (16 * self.field(21, 2)))
    }
}

/// Where instructions are read from.
pub(super) trait Text {
    fn bytes(&self, address: ModuleAddress) -> &[u8];

    /// `udf #0` where there is none.
    fn word(&self, address: ModuleAddress) -> Word {
        Word::first(self.bytes(address)).filter(|_| address.0.is_multiple_of(WORD)).unwrap_or_default()
    }
}

impl Text for Code<'_> {
    fn bytes(&self, address: ModuleAddress) -> &[u8] {
        self.bytes_from(address)
    }
}

impl Text for Elf {
    fn bytes(&self, address: ModuleAddress) -> &[u8] {
        self.bytes_from(address).unwrap_or_default()
    }
}

pub(super) fn listed(module: Disassembly<'_>, index: Index) -> Word {
    module.code.word(module.listing.address(index))
}

/// The instructions of `code`, which is at `start`, each with its address.
pub(super) fn located(code: &[u8], start: ModuleAddress) -> impl Iterator<Item = (ModuleAddress, Word)> + Clone {
    Word::all(code).enumerate().map(move |(place, word)| (start + WORD * place as u64, word))
}

/// Where control is seen to go next within a function.
pub(super) fn successors(address: ModuleAddress, word: Word) -> impl Iterator<Item = ModuleAddress> {
    let (goes_on, distance) = match word.control() {
        Control::Next | Control::Call(_) | Control::IndirectCall | Control::SystemCall => (true, None),
        Control::Branch(distance, _) => (true, Some(distance)),
        Control::Jump(distance) => (false, Some(distance)),
        _ => (false, None),
    };
    goes_on.then_some(WORD).into_iter().chain(distance).map(move |distance| address + distance)
}
