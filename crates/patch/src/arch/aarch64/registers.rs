//! Which registers an instruction uses. One that may be written, or only in part, counts as read too.

use super::memory::{Displacement, Kind, Memory};
use super::word::{Control, LINK, Register, STACK, Word};

/// A bit for each of x0 to x30, for sp, and for each of v0 to v31.
pub(super) type Set = u64;

pub(super) const STACK_POINTER: Set = 1 << STACK;
/// The general registers that a callee need not keep.
pub(super) const SCRATCH: Set = ((1 << 19) - 1) | 1 << LINK;

/// For a field in which 31 is the zero register.
pub(super) const fn general(register: Register) -> Set {
    1 << register & !STACK_POINTER
}

/// For one in which it is the stack pointer.
pub(super) const fn base(register: Register) -> Set {
    1 << register
}

pub(super) const fn vector(register: Register) -> Set {
    1 << (32 + register % 32)
}

#[derive(Clone, Copy, Default)]
pub(super) struct Uses {
    pub reads: Set,
    pub writes: Set,
}

impl Uses {
    /// That leaves out what a callee or the kernel reads, and what a callee writes.
    #[inline(always)]
    pub fn of(word: Word) -> Self {
        match word.field(25, 4) {
            0b1000 | 0b1001 => Self::with_immediate(word),
            0b0101 | 0b1101 => Self::with_registers(word),
            0b1010 | 0b1011 => Self::of_branch(word),
            0b0111 | 0b1111 => Self::of_floating(word),
            0b0000 | 0b0010 => Self::of_scalable(word),
            _ => Memory::of(word).map_or_else(Self::default, |memory| Self::of_memory(word, memory)),
        }
    }

    fn with_immediate(word: Word) -> Self {
        let (rd, rn) = (general(word.rd()), general(word.rn()));
        let (reads, writes) = match word.field(23, 3) {
            0 | 1 => (0, rd),
            // `add` and `sub`, the same with tags, and the logical ones. Those that set the flags cannot write sp.
            2 | 3 => (base(word.rn()), if word.bit(29) { rd } else { base(word.rd()) }),
            4 => (rn, if word.field(29, 2) == 3 { rd } else { base(word.rd()) }),
            // `movk` and `bfm` keep some bits.
            5 => (if word.field(29, 2) == 3 { rd } else { 0 }, rd),
            6 => (if word.field(29, 2) == 1 { rn | rd } else { rn }, rd),
            _ => (rn | general(word.rm()), rd),
        };
        Self { reads, writes }
    }

    fn with_registers(word: Word) -> Self {
        let (rd, rn, rm) = (general(word.rd()), general(word.rn()), general(word.rm()));
        let (reads, writes) = match word.field(21, 8) {
            // `add` and `sub` with an extended operand
            0x59 => (base(word.rn()) | rm, if word.bit(29) { rd } else { base(word.rd()) }),
            // `ccmp`, and then `rmif` and `setf`
            0xd2 => (if word.bit(11) { rn } else { rn | rm }, 0),
            0xd0 if matches!(word.field(10, 4), 1 | 2) => (rn, 0),
            // Those with one operand, of which the ones that sign a pointer change it in place.
            0xd6 if word.bit(30) => (if word.bit(16) { base(word.rn()) | rd } else { rn }, rd),
            0xd8..=0xdf => (rn | rm | general(word.ra()), rd),
            _ => (rn | rm, rd),
        };
        Self { reads, writes }
    }

    fn of_branch(word: Word) -> Self {
        let (rd, link) = (general(word.rd()), general(LINK));
        let through = || general(word.target_register()) | if word.bit(24) { base(word.rd()) } else { 0 };
        let (reads, writes) = match word.control() {
            Control::Call(_) => (0, link),
            Control::IndirectCall => (through(), link),
            Control::IndirectJump | Control::Return => (through(), 0),
            Control::Branch(..) if word.field(25, 6) == 0x3a => (rd | general(word.rm()), 0),
            Control::Branch(..) if !word.bit(30) => (rd, 0),
            Control::SystemCall => (0x13f, general(0)),
            // Among the hints, those that sign, check or strip x17 or x30.
            Control::Next if word.is(0xffff_f01f, 0xd503_201f) => match word.field(5, 7) {
                7 | 24..=31 => (link, link),
                8 | 10 | 12 | 14 => (general(16) | general(17), general(17)),
                _ => (0, 0),
            },
            Control::Next if word.bit(21) => (0, rd),
            Control::Next => (rd, 0),
            _ => (0, 0),
        };
        Self { reads, writes }
    }

    fn of_floating(word: Word) -> Self {
        let (vd, vn, vm) = (vector(word.rd()), vector(word.rn()), vector(word.rm()));
        let (to_general, from_general) = ((vn, general(word.rd())), (general(word.rn()), vd));
        let is_scalar = word.is(0x5e00_0000, 0x1e00_0000);
        let (reads, writes) = match () {
            // Conversions and moves between the two kinds of register.
            _ if is_scalar && !word.bit(24) && (!word.bit(21) || word.field(10, 6) == 0) => match word.field(16, 3) {
                7 if word.bit(19) => (from_general.0 | vd, vd),
                2 | 3 | 7 => from_general,
                _ => to_general,
            },
            _ if is_scalar && word.bit(24) => (vn | vm | vector(word.ra()), vd),
            // `fcmp` and `fccmp`, `fmov` of a constant, and those with one operand
            _ if is_scalar && word.field(10, 4) == 8 => (if word.bit(3) { vn } else { vn | vm }, 0),
            _ if is_scalar && word.field(10, 2) == 1 => (vn | vm, 0),
            _ if is_scalar && word.field(10, 3) == 4 => (0, vd),
            _ if is_scalar && word.field(10, 5) == 16 => (vn, vd),
            _ if is_scalar => (vn | vm, vd),
            // `dup` and `ins` from a general register, and `smov` and `umov`
            _ if word.is(0xbfe0_ec00, 0x0e00_0c00) => (from_general.0 | vd, vd),
            _ if word.is(0xbfe0_ec00, 0x0e00_2c00) => to_general,
            // `movi` and its kin, but for `orr` and `bic`
            _ if word.is(0x9ff8_0400, 0x0f00_0400) && (!word.bit(12) || word.field(14, 2) == 3) => (0, vd),
            // `mov` of a whole register
            _ if word.is(0xbfe0_fc00, 0x0ea0_1c00) => (vn | vm, vd),
            // `tbl` and `tbx`
            _ if word.is(0xbfe0_8c00, 0x0e00_0000) => (vd | vm | four_from(word.rn()), vd),
            // The operand of one that works by element may have only four bits.
            _ => (vd | vn | vm | vector(word.rm() % 16) | vector(word.ra()), vd),
        };
        Self { reads, writes }
    }

    /// SVE and SME.
    fn of_scalable(word: Word) -> Self {
        let either = |register| general(register) | vector(register);
        let result = match word.0 >> 24 {
            // `addvl` and `addpl`
            0x04 if word.is(0xffa0_f000, 0x0420_5000) => {
                return Self { reads: base(word.rm()), writes: base(word.rd()) };
            }
            // Only these classes hold any with a general result: counts, `lasta` and `cntp`.
            0x04 | 0x05 | 0x25 | 0xc0 => either(word.rd()),
            _ => four_from(word.rd()),
        };
        Self { reads: result | either(word.rn()) | either(word.rm()), writes: result }
    }

    #[inline(always)]
    fn of_memory(word: Word, memory: Memory) -> Self {
        let one = |register| if memory.is_vector { vector(register) } else { general(register) };
        let two_from = |register: Register| one(register) | one((register + 1) % 32);
        let (rt, rs) = (one(word.rd()), general(word.rm()));
        let moved = |data| if memory.reads { (0, data) } else { (if memory.writes { data } else { 0 }, 0) };
        let (reads, writes) = match memory.kind {
            Kind::Single => moved(rt),
            Kind::Pair => moved(rt | one(word.ra())),
            Kind::Structure => {
                let index = if memory.writeback.is_some() { rs } else { 0 };
                (four_from(word.rd()) | index, moved(four_from(word.rd())).1)
            }
            Kind::Exclusive if memory.reads => (0, rt | one(word.ra())),
            Kind::Exclusive => (rt | one(word.ra()), rs),
            Kind::Atomic if word.bit(29) => (one(word.rm()), rt),
            // `cas`, and `casp`
            Kind::Atomic if word.bit(23) => (rt | rs, rs),
            Kind::Atomic => (two_from(word.rd()) | two_from(word.rm()), two_from(word.rm())),
            Kind::Other => {
                let all = general(word.rd()) | two_from(word.rd()) | rs;
                (all, all)
            }
        };
        let address = match memory.displacement {
            Displacement::Literal => 0,
            Displacement::Index { register, .. } => base(word.rn()) | general(register),
            _ => base(word.rn()),
        };
        Self { reads: reads | address, writes: writes | memory.writeback.map_or(0, |_| base(word.rn())) }
    }
}

fn four_from(first: Register) -> Set {
    (first..first + 4).map(vector).fold(0, |all, one| all | one)
}
