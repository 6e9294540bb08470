//! Loads and stores, of general and of vector registers.

use super::operands::{Lift, Reference, size_of_power};
use super::{Lifted, objections};
use crate::arch::lanes::{Words, broadcast};
use crate::instruction::Size;
use crate::meaning::{Address, Term};

/// What is moved for one register.
#[derive(Clone, Copy)]
struct Transfer {
    /// The logarithm of the size, which is 4 for a whole vector.
    power: u32,
    loads: bool,
    is_vector: bool,
    /// How far a load extends the sign.
    signed_to: Option<Size>,
}

/// An address, and what the base register becomes.
type Addressing<'a> = (Term<'a>, Option<Term<'a>>);

impl<'a> Lift<'a> {
    pub fn base(&self) -> Term<'a> {
        self.get_or_stack(self.rn(), Size::Double)
    }

    pub fn memory(&self) -> Lifted {
        match (self.field(28, 2), self.bit(26)) {
            (3, _) if self.is(0x0120_0c00, 0x0020_0000) => self.atomic(),
            (3, _) => self.single(),
            (1, _) if !self.bit(24) => self.literal(),
            _ if self.reference.is_some() => Err(&objections::RELOCATION),
            (2, _) => self.pair(),
            (0, false) => self.ordered(),
            (0, true) => self.structures(),
            _ => Err(&objections::UNUSUAL),
        }
    }

    fn fetched(&self, transfer: Transfer, address: Term<'a>) -> Words<'a> {
        let size = size_of_power(transfer.power.min(3));
        let low = address.load(size);
        match (transfer.power, transfer.signed_to) {
            (4, _) => vec![low, (address + 8).load(size)],
            (_, Some(to)) => vec![low.signed(size).cut(to)],
            _ => vec![low],
        }
    }

    /// Moves these registers to or from the places that follow each other from the address on.
    fn transfer(&self, transfer: Transfer, registers: &[u32], (address, new_base): Addressing<'a>) -> Lifted {
        let (size, places) =
            (size_of_power(transfer.power.min(3)), (0..).map(|index| address + (index << transfer.power)));
        for (&register, place) in registers.iter().zip(places) {
            match (transfer.loads, transfer.is_vector) {
                (true, true) => self.set_vector(register, &self.fetched(transfer, place)),
                (true, false) => self.set(register, Size::Double, self.fetched(transfer, place)[0]),
                (false, true) => {
                    let words = &self.words(register)[..1 + usize::from(transfer.power == 4)];
                    (0..).step_by(8).zip(words).for_each(|(at, &word)| (place + at).store(size, word));
                }
                (false, false) => place.store(size, self.get(register, size)),
            }
        }
        new_base.into_iter().for_each(|base| self.set_or_stack(self.rn(), Size::Double, base));
        Ok(())
    }

    /// `mode` is 1 to change the base after the access, and 3 before it.
    fn addressing(&self, mode: u32, offset: i64) -> Addressing<'a> {
        let (base, moved) = (self.base(), self.base() + offset as u64);
        (if mode == 1 { base } else { moved }, (mode % 2 == 1).then_some(moved))
    }

    /// Of a place that the instruction itself names.
    fn named(&self, transfer: Transfer, place: Address) -> Lifted {
        let is_word = transfer.loads && transfer.power == 3 && !transfer.is_vector;
        match (self.reference, self.pointer_at(place)) {
            (Some(Reference::Slot(pointer)), _) | (_, Some(pointer)) if is_word => {
                self.set(self.rd(), Size::Double, self.writer.address(pointer));
                Ok(())
            }
            (Some(Reference::Slot(_)), _) | (_, Some(_)) => Err(&objections::RELOCATION),
            _ => self.transfer(transfer, &[self.rd()], (self.writer.address(place), None)),
        }
    }

    fn single(&self) -> Lifted {
        let (power, is_vector, loads) = (self.field(30, 2), self.bit(26), self.bit(22));
        let plain = Transfer { power, loads, is_vector, signed_to: None };
        let transfer = match (self.bit(23), power) {
            _ if self.is(0x0120_0400, 0x0020_0400) => return Err(&objections::UNUSUAL),
            (false, _) => plain,
            (true, 0) if is_vector => Transfer { power: 4, ..plain },
            // `prfm`
            (true, 3) if !is_vector && !loads => return Ok(()),
            (true, _) if is_vector || (power >= 2 && loads) => return Err(&objections::UNDECODABLE),
            (true, _) => Transfer { loads: true, signed_to: Some(Size::of_width(!loads)), ..plain },
        };
        let addressing = match self.reference {
            Some(Reference::Direct(place) | Reference::Slot(place)) if self.bit(24) => {
                return self.named(transfer, place);
            }
            Some(_) => return Err(&objections::RELOCATION),
            None if self.bit(24) => self.addressing(0, i64::from(self.field(10, 12)) << transfer.power),
            None if !self.bit(21) => self.addressing(self.field(10, 2), self.signed_field(12, 9)),
            None if self.bit(14) => (self.base() + self.extended(transfer.power * self.field(12, 1)), None),
            None => return Err(&objections::UNDECODABLE),
        };
        self.transfer(transfer, &[self.rd()], addressing)
    }

    /// For a literal or a pair, whose top two bits give the size. `whole` is what they are for all of a general register.
    fn of_words(&self, loads: bool, whole: u32) -> Lifted<Transfer> {
        let (kind, is_vector) = (self.field(30, 2), self.bit(26));
        let (power, signed_to) = match kind {
            3 => return Err(&objections::UNUSUAL),
            _ if is_vector || kind == 0 => (2 + kind, None),
            _ if kind == whole => (3, None),
            _ if loads => (2, Some(Size::Double)),
            _ => return Err(&objections::UNUSUAL),
        };
        Ok(Transfer { power, loads, is_vector, signed_to })
    }

    fn literal(&self) -> Lifted {
        let is_prefetch = self.is(0xc400_0000, 0xc000_0000);
        if is_prefetch { Ok(()) } else { self.named(self.of_words(true, 1)?, self.relative(5, 19)) }
    }

    fn pair(&self) -> Lifted {
        let transfer = self.of_words(self.bit(22), 2)?;
        let addressing = self.addressing(self.field(23, 2), self.signed_field(15, 7) << transfer.power);
        self.transfer(transfer, &[self.rd(), self.ra()], addressing)
    }

    /// `ld1`, `st1` and `ld1r`. The forms that interleave several registers are refused.
    fn structures(&self) -> Lifted {
        let (loads, is_whole) = (self.bit(22), self.bit(30));
        if self.bit(31) || self.bit(21) || (!self.bit(23) && self.rm() != 0) {
            return Err(&objections::VECTOR);
        }
        let moved = |bytes: u32| {
            let step = if self.rm() == 31 { self.constant(bytes) } else { self.get(self.rm(), Size::Double) };
            self.bit(23).then(|| self.base() + step)
        };
        if !self.bit(24) {
            let count =
                [7, 10, 6, 2].iter().position(|&it| it == self.field(12, 4)).ok_or(&objections::VECTOR)? as u32 + 1;
            let transfer = Transfer { power: 3 + u32::from(is_whole), loads, is_vector: true, signed_to: None };
            let registers: Vec<_> = (0..count).map(|index| (self.rd() + index) % 32).collect();
            return self.transfer(transfer, &registers, (self.base(), moved(count << transfer.power)));
        }
        let power = match (self.field(13, 3), self.field(10, 2)) {
            (0, _) => 0,
            (2, 0 | 2) => 1,
            (4, 0) => 2,
            (4, 1) if !self.bit(12) => 3,
            (6, power) if loads && !self.bit(12) => power,
            _ => return Err(&objections::VECTOR),
        };
        let (size, lane) = (size_of_power(power), (self.field(30, 1) << 3 | self.field(10, 3)) >> power);
        if self.field(13, 3) == 6 {
            self.set_vector(self.rd(), &broadcast(size, self.base().load(size), 1 + usize::from(is_whole)));
        } else if loads {
            self.set_lane(self.rd(), size, lane, self.base().load(size));
        } else {
            self.base().store(size, self.lane(self.rd(), size, lane));
        }
        moved(size.bytes()).into_iter().for_each(|base| self.set_or_stack(self.rn(), Size::Double, base));
        Ok(())
    }
}
