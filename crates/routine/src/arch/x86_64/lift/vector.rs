//! The vector instructions with which compilers copy and clear memory, and do several integer operations at once.

use iced_x86::{EncodingKind, OpKind, Register};

use super::flags::compare;
use super::operands::Lift;
use super::{FIRST_VECTOR, Lifted, objections};
use crate::arch::lanes::{Words, broadcast, lane_by_lane, lanes, packed, window};
use crate::instruction::{Condition, Operation, Size};
use crate::meaning::{Cell, Term};

fn word_of(register: Register, word: usize) -> Cell {
    Cell(FIRST_VECTOR + 4 * register.number() + word)
}

/// By the letter that stands for it in a mnemonic.
fn lane_size(letter: &str) -> Lifted<Size> {
    "bwdq".find(letter).filter(|_| letter.len() == 1).and_then(|power| Size::of(1 << power)).ok_or(&objections::VECTOR)
}

impl<'a> Lift<'a> {
    pub fn is_vector(&self) -> bool {
        let mut registers = (0..self.it.op_count()).map(|operand| self.it.op_register(operand));
        let name = format!("{:?}", self.it.mnemonic());
        registers.any(|it| it.is_vector_register() || it.is_mm() || it.is_st() || it.is_k())
            || name.starts_with(['F', 'V'])
            || name.starts_with("Cvt")
    }

    /// An operand that is smaller than 16 bytes is followed by zeros.
    fn words(&self, operand: u32) -> Lifted<Words<'a>> {
        let (register, bytes) = (self.it.op_register(operand), self.it.memory_size().size());
        match self.it.op_kind(operand) {
            OpKind::Register if register.is_xmm() || register.is_ymm() => {
                Ok((0..register.size() / 8).map(|word| self.writer.get(word_of(register, word))).collect())
            }
            OpKind::Memory if bytes > 8 => {
                let address = self.address()?;
                Ok((0..bytes as u64).step_by(8).map(|at| (address + at).load(Size::Double)).collect())
            }
            _ => Ok(vec![self.read(operand).or(Err(&objections::VECTOR))?, self.writer.constant(0)]),
        }
    }

    /// Writes the first operand, which may take only the start of `words`.
    fn set_words(&self, words: &[Term<'a>]) -> Lifted {
        let (register, bytes) = (self.it.op0_register(), self.it.memory_size().size());
        match self.it.op0_kind() {
            OpKind::Register if register.is_xmm() || register.is_ymm() => {
                let (own, zero) = (&words[..words.len().min(register.size() / 8)], self.writer.constant(0));
                for word in 0..if self.it.encoding() == EncodingKind::VEX { 4 } else { 2 } {
                    self.writer.set(word_of(register, word), own.get(word).copied().unwrap_or(zero));
                }
            }
            OpKind::Memory if bytes > 8 => {
                let address = self.address()?;
                (0..bytes as u64)
                    .step_by(8)
                    .zip(words)
                    .for_each(|(at, &word)| (address + at).store(Size::Double, word));
            }
            _ => self.write(0, words[0]).or(Err(&objections::VECTOR))?,
        }
        Ok(())
    }

    pub fn vector(&self) -> Lifted {
        let (it, name) = (&self.it, format!("{:?}", self.it.mnemonic()).to_lowercase());
        let name = match it.encoding() {
            EncodingKind::Legacy => &name,
            EncodingKind::VEX => &name[1..],
            _ => return Err(&objections::UNUSUAL),
        };
        if name == "zeroupper" {
            (0..16)
                .flat_map(|it| [4 * it + 2, 4 * it + 3])
                .for_each(|word| self.writer.set(Cell(FIRST_VECTOR + word), 0));
            return Ok(());
        }
        let immediate = it.op_kinds().any(|kind| kind == OpKind::Immediate8).then(|| usize::from(it.immediate8()));
        let last = (it.op_count() - u32::from(immediate.is_some())).checked_sub(1).ok_or(&objections::VECTOR)?;
        // With two sources, the first is the destination itself unless there are three operands.
        let (left, right) = (|| self.words(last.saturating_sub(1)), self.words(last)?);
        let (stores, loads) = (it.op0_kind() == OpKind::Memory, it.op_kind(last) == OpKind::Memory);
        let (zero, choice, width) = (self.writer.constant(0), immediate.unwrap_or(0), it.op0_register().size() / 8);
        let suffix = |prefix: &str| lane_size(&name[prefix.len()..]);
        let result = match name {
            "movups" | "movaps" | "movupd" | "movapd" | "movdqu" | "movdqa" | "lddqu" | "movntdq" | "movntps" => right,
            "movq" => vec![right[0], zero],
            "movd" => vec![right[0].cut(Size::Word), zero],
            "movss" | "movsd" if loads || stores => right,
            "movss" => left().map(|left| vec![left[0] >> 32 << 32 | right[0].cut(Size::Word), left[1]])?,
            "movlps" | "movlpd" if stores => right,
            "movhps" | "movhpd" if stores => vec![right[1]],
            "movsd" | "movlps" | "movlpd" => vec![right[0], left()?[1]],
            "movhps" | "movhpd" | "movlhps" => vec![left()?[0], right[0]],
            "movhlps" => vec![right[1], left()?[1]],
            "movddup" => right.iter().step_by(2).flat_map(|&word| [word; 2]).collect(),
            "extracti128" | "extractf128" => right[2 * (choice & 1)..].into(),
            "inserti128" | "insertf128" => {
                let mut words = left()?;
                words[2 * (choice & 1)..][..2].copy_from_slice(&right);
                words
            }
            "pmovmskb" => {
                let signs = lanes(Size::Byte, &right).into_iter().map(|lane| lane >> 7);
                vec![signs.rev().fold(zero, |high, low| high << 1 | low)]
            }
            "broadcastss" | "broadcastsd" => {
                broadcast(if name.ends_with('s') { Size::Word } else { Size::Double }, right[0], width)
            }
            _ if name.starts_with("pbroadcast") => broadcast(suffix("pbroadcast")?, right[0], width),
            _ if name.starts_with("pextr") => {
                suffix("pextr").map(|size| vec![lanes(size, &right)[choice % (16 / size.bytes() as usize)]])?
            }
            _ if name.starts_with("pinsr") => {
                let size = suffix("pinsr")?;
                let mut all = lanes(size, &left()?);
                all[choice % (16 / size.bytes() as usize)] = right[0];
                packed(size, all)
            }
            _ if name.starts_with("pmovzx") || name.starts_with("pmovsx") => {
                let (from, to) = (lane_size(&name[6..7])?, lane_size(&name[7..])?);
                let extended = |lane: Term<'a>| if name.starts_with("pmovsx") { lane.signed(from) } else { lane };
                packed(to, lanes(from, &right).into_iter().take(8 * width / to.bytes() as usize).map(extended))
            }
            _ => {
                let halves = left()?
                    .chunks(2)
                    .zip(right.chunks(2))
                    .enumerate()
                    .map(|(half, (left, right))| {
                        self.half(
                            name,
                            left,
                            right,
                            immediate.map(|bits| if name == "shufpd" { bits >> (2 * half) } else { bits }),
                        )
                    })
                    .collect::<Lifted<Vec<_>>>()?;
                halves.concat()
            }
        };
        self.set_words(&result)
    }

    /// The instructions that work on each 16 bytes by themselves.
    fn half(&self, name: &str, left: &[Term<'a>], right: &[Term<'a>], immediate: Option<usize>) -> Lifted<Words<'a>> {
        let (zero, (stem, letter)) = (self.writer.constant(0), name.split_at(name.len() - 1));
        let bitwise = |rule: fn(Term<'a>, Term<'a>) -> Term<'a>| lane_by_lane(Size::Double, left, right, rule);
        let mask = |condition| {
            lane_size(letter).map(|size| lane_by_lane(size, left, right, |a, b| zero - compare(condition, size, a, b)))
        };
        let interleaved = |size: Size, is_high: bool| {
            let [left, right] = [left, right].map(|words| lanes(size, &words[usize::from(is_high)..][..1]));
            packed(size, left.into_iter().zip(right).flat_map(|(a, b)| [a, b]))
        };
        // Each of four lanes is chosen by two bits, the first two from `low` and the others from `high`.
        let shuffled = |size: Size, low: &[Term<'a>], high: &[Term<'a>], choice: usize| {
            packed(size, (0..4).map(|lane| lanes(size, if lane < 2 { low } else { high })[choice >> (2 * lane) & 3]))
        };
        Ok(match (name, stem, immediate) {
            ("pand" | "andps" | "andpd", ..) => bitwise(|a, b| a & b),
            ("pandn" | "andnps" | "andnpd", ..) => bitwise(|a, b| (a ^ u64::MAX) & b),
            ("por" | "orps" | "orpd", ..) => bitwise(|a, b| a | b),
            ("pxor" | "xorps" | "xorpd", ..) => bitwise(|a, b| a ^ b),
            ("pmuludq", ..) => bitwise(|a, b| a.cut(Size::Word) * b.cut(Size::Word)),
            (_, "padd", _) => lane_by_lane(lane_size(letter)?, left, right, |a, b| a + b),
            (_, "psub", _) => lane_by_lane(lane_size(letter)?, left, right, |a, b| a - b),
            (_, "pmull", _) => lane_by_lane(lane_size(letter)?, left, right, |a, b| a * b),
            (_, "pcmpeq", _) => mask(Condition::Equal)?,
            (_, "pcmpgt", _) => mask(Condition::Greater)?,
            ("unpcklps" | "unpckhps", ..) => interleaved(Size::Word, name == "unpckhps"),
            ("unpcklpd" | "unpckhpd", ..) => interleaved(Size::Double, name == "unpckhpd"),
            _ if name.starts_with("punpck") => interleaved(lane_size(&name[7..8])?, &name[6..7] == "h"),
            ("pshufd" | "permilps", _, Some(choice)) => shuffled(Size::Word, right, right, choice),
            ("shufps", _, Some(choice)) => shuffled(Size::Word, left, right, choice),
            ("shufpd", _, Some(choice)) => vec![left[choice & 1], right[choice >> 1 & 1]],
            ("pshuflw", _, Some(choice)) => vec![shuffled(Size::Half, right, right, choice)[0], right[1]],
            ("pshufhw", _, Some(choice)) => vec![right[0], shuffled(Size::Half, &right[1..], &right[1..], choice)[0]],
            ("psrldq", _, Some(bytes)) => window(&[right, &[zero; 2]].concat(), bytes.min(16)),
            ("pslldq", _, Some(bytes)) => window(&[&[zero; 2], right].concat(), 16 - bytes.min(16)),
            ("palignr", _, Some(bytes)) => window(&[right, left, &[zero; 2]].concat(), bytes.min(32)),
            (_, "psll" | "psrl" | "psra", Some(count)) => {
                let size = lane_size(letter)?;
                let shifted = |lane: Term<'a>| match stem {
                    "psra" => lane.signed(size).apply(Operation::SignedShiftRight, true, count.min(63) as u64),
                    _ if count >= size.bits() as usize => zero,
                    "psll" => lane << count as u64,
                    _ => lane >> count as u64,
                };
                packed(size, lanes(size, right).into_iter().map(shifted))
            }
            _ => return Err(&objections::VECTOR),
        })
    }
}
