//! Which registers an instruction reads and writes, and where control goes after it.

use yaxpeax_arch::{Decoder, U8Reader};
use yaxpeax_arm::armv8::a64::{self, InstDecoder, Opcode, Operand, SIMDSizeCode, SizeCode};

use crate::location::Storage;

pub(super) const SIZE: u64 = 4;
/// As an operand, this number is either the stack pointer or zero.
const ZERO: u16 = 31;

#[derive(Clone, Copy)]
pub(super) struct Instruction {
    word: u32,
    pub opcode: Opcode,
    pub operands: [Operand; 4],
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Flow {
    Next,
    /// With the distance to its target.
    Branch(i64),
    Jump(i64),
    Return,
    /// A call, a jump through a register, a system call or a trap.
    Other,
}

/// Some bytes of a register.
#[derive(Clone, Copy)]
pub(super) struct Part {
    pub register: Storage,
    pub first: usize,
    pub size: usize,
}

/// A plain load or store of one or two registers.
pub(super) struct Access {
    pub base: u8,
    pub offset: i64,
    /// For each register.
    pub size: usize,
    pub count: usize,
    pub is_store: bool,
}

/// `None` for one that the decoder does not know, such as SVE's.
pub(super) fn instructions(code: &[u8]) -> impl Iterator<Item = Option<Instruction>> {
    code.as_chunks::<4>().0.iter().map(|bytes| {
        let a64::Instruction { opcode, operands } = InstDecoder::default().decode(&mut U8Reader::new(bytes)).ok()?;
        Some(Instruction { word: u32::from_le_bytes(*bytes), opcode, operands })
    })
}

fn width(size: SIMDSizeCode) -> usize {
    match size {
        SIMDSizeCode::B => 1,
        SIMDSizeCode::H => 2,
        SIMDSizeCode::S => 4,
        SIMDSizeCode::D => 8,
        SIMDSizeCode::Q => 16,
    }
}

/// `None` unless the operand is one register, and not the one that is always zero.
pub(super) fn part(operand: Operand) -> Option<Part> {
    let vector = |number: u16, first, size| Part { register: Storage::Vector(number as u8), first, size };
    Some(match operand {
        Operand::Register(_, ZERO) | Operand::RegShift(.., ZERO) => return None,
        Operand::Register(size, number) | Operand::RegisterOrSP(size, number) | Operand::RegShift(.., size, number) => {
            Part { register: Storage::General(number as u8), first: 0, size: if size == SizeCode::X { 8 } else { 4 } }
        }
        Operand::SIMDRegister(size, number) | Operand::SIMDRegisterElements(size, number, _) => {
            vector(number, 0, width(size))
        }
        Operand::SIMDRegisterElementsLane(_, number, size, lane)
        | Operand::SIMDRegisterElementsMultipleLane(_, number, size, lane, _) => {
            vector(number, usize::from(lane) * width(size), width(size))
        }
        _ => return None,
    })
}

pub(super) fn immediate(operand: Operand) -> Option<u64> {
    match operand {
        Operand::Immediate(value) => Some(value.into()),
        Operand::Imm64(value) => Some(value),
        Operand::ImmShift(value, shift) => u64::from(value).checked_shl(shift.into()),
        _ => None,
    }
}

fn registers(operand: Operand) -> Vec<Storage> {
    let general = |number: u16| Storage::General(number as u8);
    match operand {
        Operand::RegisterPair(_, first) => vec![general(first), general(first + 1)],
        Operand::SIMDRegisterGroup(_, first, _, count) | Operand::SIMDRegisterGroupLane(first, _, count, _) => {
            (0..count).map(|place| Storage::Vector((first as u8 + place) % 32)).collect()
        }
        Operand::RegRegOffset(base, ZERO, ..) | Operand::RegPreIndex(base, ..) | Operand::RegPostIndex(base, _) => {
            vec![general(base)]
        }
        Operand::RegRegOffset(base, index, ..) | Operand::RegPostIndexReg(base, index) => {
            vec![general(base), general(index)]
        }
        _ => part(operand).into_iter().map(|part| part.register).collect(),
    }
}

impl Instruction {
    pub fn flow(&self) -> Flow {
        use Opcode::*;
        let distance =
            self.operands.iter().find_map(|it| if let Operand::PCOffset(to) = it { Some(*to) } else { None });
        match (self.opcode, distance) {
            (B, Some(distance)) => Flow::Jump(distance),
            (Bcc(_) | BCcc(_) | CBZ | CBNZ | TBZ | TBNZ, Some(distance)) => Flow::Branch(distance),
            (RET | RETAA | RETAB | RETAASPPC | RETABSPPC | RETAASPPCR | RETABSPPCR, _) => Flow::Return,
            (BL | SVC | BRK | HLT | UDF | Invalid, _) => Flow::Other,
            // The group of branches to a register.
            _ if self.word >> 25 == 0b110_1011 => Flow::Other,
            _ => Flow::Next,
        }
    }

    /// The places of the operands that it writes.
    fn targets(&self) -> std::ops::Range<usize> {
        use Opcode::*;
        match self.opcode {
            _ if self.flow() != Flow::Next => 0..0,
            STR | STRB | STRH | STRW | STUR | STURB | STURH | STP | STNP | STTR | STTRB | STTRH | STLR | STLRB => 0..0,
            STLRH | STLLR | STLLRB | STLLRH | STLUR | STLURB | STLURH | ST1 | ST2 | ST3 | ST4 => 0..0,
            STG | STZG | ST2G | STZ2G | STGM | STZGM | MSR | SYS(_) => 0..0,
            CCMN | CCMP | FCMP | FCMPE | FCCMP | FCCMPE | SETF8 | SETF16 | RMIF => 0..0,
            LDP | LDNP | LDPSW | LDXP | LDAXP => 0..2,
            LDAPR | LDAPRB | LDAPRH => 0..1,
            // The group of atomic operations, which name their operand first.
            _ if self.word & 0x3f20_0c00 == 0x3820_0000 => 1..2,
            _ => 0..1,
        }
    }

    /// Whether what it writes depends on what was there.
    fn merges(&self) -> bool {
        use Opcode::*;
        let is_lane =
            matches!(self.operands[0], Operand::SIMDRegisterElementsLane(..) | Operand::SIMDRegisterGroupLane(..));
        let is_masked = matches!(self.opcode, ORR | BIC) && part(self.operands[1]).is_none() && self.is_on_vectors();
        is_lane
            || is_masked
            || matches!(self.opcode, MOVK | BFM | CAS(_) | CASB(_) | CASH(_) | CASP(_) | XPACI | XPACD)
            || matches!(self.opcode, BSL | BIT | BIF | SLI | SRI | TBX | SSRA | USRA | SRSRA | URSRA | SDOT | UDOT)
            || matches!(self.opcode, MLA | MLS | FMLA | FMLS | FCMLA | SABA | UABA | SADALP | UADALP)
            || matches!(self.opcode, SMLAL | SMLAL2 | SMLSL | SMLSL2 | UMLAL | UMLAL2 | UMLSL | UMLSL2)
            || matches!(self.opcode, XTN2 | SQXTN2 | UQXTN2 | SQXTUN2 | SHRN2 | RSHRN2 | FCVTN2 | ADDHN2 | SUBHN2)
    }

    fn is_on_vectors(&self) -> bool {
        matches!(self.operands[0], Operand::SIMDRegisterElements(..))
    }

    pub fn reads_flags(&self) -> bool {
        use Opcode::*;
        matches!(
            self.opcode,
            CSEL | CSINC | CSINV | CSNEG | FCSEL | CCMN | CCMP | FCCMP | FCCMPE | ADC | ADCS | SBC | SBCS
        )
    }

    pub fn reads(&self) -> impl Iterator<Item = Storage> {
        let only_written = if self.merges() { 0..0 } else { self.targets() };
        let operands = self.operands.into_iter().enumerate();
        operands.filter(move |(place, _)| !only_written.contains(place)).flat_map(|(_, operand)| registers(operand))
    }

    /// The operands that it writes. That leaves out a base that it advances.
    pub fn written_operands(&self) -> &[Operand] {
        &self.operands[self.targets()]
    }

    pub fn writes(&self) -> impl Iterator<Item = Storage> {
        let base = self.advance().map(|(base, _)| Storage::General(base));
        self.written_operands().iter().flat_map(|&operand| registers(operand)).chain(base)
    }

    /// The base register that a load or store changes, and by how much if that is a constant.
    pub fn advance(&self) -> Option<(u8, Option<i64>)> {
        self.operands.iter().find_map(|operand| match *operand {
            Operand::RegPreIndex(base, by, true) | Operand::RegPostIndex(base, by) => {
                Some((base as u8, Some(by.into())))
            }
            Operand::RegPostIndexReg(base, _) => Some((base as u8, None)),
            _ => None,
        })
    }

    pub fn access(&self) -> Option<Access> {
        use Opcode::*;
        let whole = match self.operands[0] {
            Operand::Register(SizeCode::X, _) => 8,
            Operand::SIMDRegister(size, _) => width(size),
            _ => 4,
        };
        let (size, count) = match self.opcode {
            LDRB | LDRSB | LDURB | LDURSB | STRB | STURB => (1, 1),
            LDRH | LDRSH | LDURH | LDURSH | STRH | STURH => (2, 1),
            LDRSW | LDURSW | STRW => (4, 1),
            LDR | LDUR | STR | STUR => (whole, 1),
            LDPSW => (4, 2),
            LDP | LDNP | STP | STNP => (whole, 2),
            _ => return None,
        };
        let (base, offset) = match self.operands[count] {
            Operand::RegPreIndex(base, offset, _) => (base, offset),
            Operand::RegPostIndex(base, _) => (base, 0),
            _ => return None,
        };
        Some(Access { base: base as u8, offset: offset.into(), size, count, is_store: self.targets().is_empty() })
    }
}
