//! Atomic operations, in the three ways that compilers write them: as one instruction, as a call, and as a loop around
//! an exclusive load and store.

use super::operands::{Lift, SPECIAL, size_of_power};
use super::{LENGTH, Lifted, objections};
use crate::instruction::{Atomic, Operation, Size};
use crate::meaning::{Cell, Sequel, Term, Writer};

/// In instructions.
const LONGEST_LOOP: usize = 10;

fn update(operation: Operation) -> Atomic {
    Atomic::Update { operation, fetch: true }
}

/// Gives the old value. `name` is the instruction's, without its ordering.
fn named<'a>(name: &str, wide: bool, address: Term<'a>, operand: Term<'a>) -> Option<Term<'a>> {
    let (atomic, operand) = match name {
        "ldadd" => (update(Operation::Add), operand),
        "ldclr" => (update(Operation::And), operand ^ u64::MAX),
        "ldeor" => (update(Operation::Xor), operand),
        "ldset" => (update(Operation::Or), operand),
        "swp" => (Atomic::Exchange, operand),
        _ => return None,
    };
    Some(address.atomic(atomic, wide, operand, 0))
}

/// The functions of `-moutline-atomics`, such as `__aarch64_ldadd8_relax`.
pub(super) fn outlined<'a>(name: &str, writer: &'a Writer) -> Option<Term<'a>> {
    let (name, _ordering) = name.strip_prefix("__aarch64_")?.split_once('_')?;
    let (name, bytes) = name.split_at(name.find(|letter: char| letter.is_ascii_digit())?);
    let [first, second, third] = [0, 1, 2].map(|number| writer.get(Cell(number)));
    let wide = bytes == "8";
    if !wide && bytes != "4" {
        writer.constant(0).expect(&objections::NARROW_ATOMIC);
        return Some(first);
    }
    match name {
        "cas" => Some(third.atomic(Atomic::CompareExchange, wide, second, first.cut(Size::of_width(wide)))),
        _ => named(name, wide, second, first),
    }
}

impl<'a> Lift<'a> {
    /// A routine's plain loads and stores are in no order, and an atomic operation orders all that is around it.
    pub fn fence(&self) {
        let below_stack = self.get_or_stack(SPECIAL, Size::Double) - 8;
        below_stack.atomic(update(Operation::Add), true, self.constant(0u64), 0);
    }

    fn accessed_size(&self) -> Size {
        size_of_power(self.field(30, 2))
    }

    fn is_wide_atomic(&self) -> Lifted<bool> {
        if self.bit(31) { Ok(self.bit(30)) } else { Err(&objections::NARROW_ATOMIC) }
    }

    fn load_acquiring(&self) -> Lifted {
        self.set(self.rd(), Size::Double, self.base().load(self.accessed_size()));
        self.fence();
        Ok(())
    }

    /// Those of ARMv8.1, and `ldapr`.
    pub fn atomic(&self) -> Lifted {
        let name = match self.field(12, 4) {
            _ if self.bit(26) => return Err(&objections::VECTOR),
            12 if self.field(22, 2) == 2 => return self.load_acquiring(),
            8 => "swp",
            kind => ["ldadd", "ldclr", "ldeor", "ldset"].get(kind as usize).ok_or(&objections::UNUSUAL)?,
        };
        let old = named(name, self.is_wide_atomic()?, self.base(), self.get(self.rm(), self.accessed_size()));
        self.set(self.rd(), Size::Double, old.ok_or(&objections::UNUSUAL)?);
        Ok(())
    }

    /// `ldar`, `stlr` and `cas`.
    pub fn ordered(&self) -> Lifted {
        let size = self.accessed_size();
        match (self.field(23, 2), self.bit(21)) {
            (1, false) if self.bit(22) => return self.load_acquiring(),
            (1, false) => {
                self.fence();
                self.base().store(size, self.get(self.rd(), size));
                self.fence();
            }
            (1, true) => {
                let (new, expected) = (self.get(self.rd(), size), self.get(self.rm(), size));
                let old = self.base().atomic(Atomic::CompareExchange, self.is_wide_atomic()?, new, expected);
                self.set(self.rm(), Size::Double, old);
            }
            (0, false) => return Err(&objections::EXCLUSIVE),
            (0, true) => return Err(&objections::NARROW_ATOMIC),
            _ => return Err(&objections::UNUSUAL),
        }
        Ok(())
    }

    pub fn is_exclusive_load(&self) -> bool {
        self.is(0x3fe0_0000, 0x0840_0000)
    }

    fn is_closed_by(&self, store: &Self) -> bool {
        store.is(0xffe0_0000, self.word & 0xc000_0000 | 0x0800_0000)
            && store.rn() == self.rn()
            && self.rd() != self.rn()
    }

    /// Whether it puts a number into a register that none of these instructions names, and so may run before them.
    fn may_precede(&self, earlier: &[Self]) -> bool {
        let is_number = |it: &Self| it.is(0x1f80_0000, 0x1280_0000);
        let names = |it: &Self| !is_number(it) && [it.rd(), it.rn(), it.rm()].contains(&self.rd());
        is_number(self) && !earlier.iter().filter(|it| !it.is_conditional_branch()).any(names)
    }

    /// Nothing bounds how often such a loop goes round, so the whole of it becomes the one operation that it stands for.
    /// Its store never fails.
    pub fn exclusive_loop(&self) -> Lifted<(Sequel, u64)> {
        let (wide, size, old) = (self.is_wide_atomic()?, self.accessed_size(), self.rd());
        let mut all: Vec<Self> = std::iter::successors(Some(*self), |it| it.next().ok()).take(LONGEST_LOOP).collect();
        let end = all.iter().position(|it| self.is_closed_by(it)).ok_or(&objections::EXCLUSIVE)?;
        let retries = all.get(end + 1).is_some_and(|it| it.is(0xff00_001f, 0x3500_0000 | all[end].rm()));
        all.truncate(end + 1);
        let (address, length) = (self.base(), LENGTH * (all.len() as u64 + u64::from(retries)));
        // `skipped` has what a failed comparison leaves in the registers that only the rest of the loop sets.
        let (mut body, mut skipped): (Vec<Self>, _) = (Vec::new(), Vec::new());
        for (index, it) in all.iter().enumerate().skip(1) {
            if !it.may_precede(&all[..index]) {
                body.push(*it);
                continue;
            } else if body.iter().any(|earlier| earlier.decision().is_some()) {
                skipped.push((it.rd(), self.get(it.rd(), Size::Double)));
            }
            it.operate()?;
        }
        match body[..] {
            [store] if store.rd() != old => {
                self.set(old, size, address.atomic(Atomic::Exchange, wide, self.get(store.rd(), size), 0));
                self.set(store.rm(), size, 0);
            }
            [change, store] if change.only_computes() && change.rd() == store.rd() && change.rd() != self.rn() => {
                let operation =
                    change.update_of(old).filter(|_| change.wide() == wide).ok_or(&objections::EXCLUSIVE)?;
                // What it makes of the operation's neutral value is the operand.
                self.set(old, size, if operation == Operation::And { u64::MAX } else { 0 });
                change.operate()?;
                self.set(old, size, address.atomic(update(operation), wide, self.get(change.rd(), size), 0));
                change.operate()?;
                self.set(store.rm(), size, 0);
            }
            [.., leave, store] if store.rd() != old => {
                let expected = self.expected(&body[..body.len() - 1]).ok_or(&objections::EXCLUSIVE)?;
                let found = address.atomic(Atomic::CompareExchange, wide, self.get(store.rd(), size), expected);
                self.set(old, size, found);
                body[..body.len() - 2].iter().try_for_each(Self::operate)?;
                let (differs, exit) = leave.decision().ok_or(&objections::EXCLUSIVE)?;
                skipped.push((store.rm(), self.get(store.rm(), Size::Double)));
                self.set(store.rm(), size, 0);
                for (register, before) in skipped.into_iter().rev() {
                    self.set(register, Size::Double, differs.select(before, self.get(register, Size::Double)));
                }
                return Ok((Sequel::Branch(differs.made, self.writer.address(exit).made), length));
            }
            _ => return Err(&objections::EXCLUSIVE),
        }
        Ok((Sequel::Next, length))
    }

    /// The operation, if this instruction applies one to the register `old` and to something else.
    fn update_of(&self, old: u32) -> Option<Operation> {
        let logical = [Operation::And, Operation::Or, Operation::Xor].get(self.field(29, 2) as usize).copied();
        let (operation, has_register) = match self.field(23, 6) {
            0b100010 => (Operation::Add, false),
            0b100100 => (logical?, false),
            0b010110 | 0b010111 => (Operation::Add, true),
            0b010100 | 0b010101 => (logical?, true),
            _ => return None,
        };
        let commutes = self.field(10, 6) == 0 && !self.bit(21) && !(operation == Operation::Add && self.bit(30));
        let other = match (self.rn() == old, has_register) {
            (true, false) => return Some(operation),
            (true, true) => self.rm(),
            (false, true) if self.rm() == old && commutes => self.rn(),
            (false, _) => return None,
        };
        (other != old && other != self.rd()).then_some(operation)
    }

    /// What the loaded value must be, if these instructions leave the loop when it is anything else.
    fn expected(&self, test: &[Self]) -> Option<Term<'a>> {
        let (size, top) = (self.accessed_size(), self.field(30, 1) << 31);
        match *test {
            [cbnz] if cbnz.is(0xff00_001f, top | 0x3500_0000 | self.rd()) => Some(self.constant(0u64)),
            [cmp, leave] if leave.is(0xff00_000f, 0x5400_0001) && cmp.rn() == self.rd() && cmp.rd() == SPECIAL => {
                let number = u64::from(cmp.field(10, 12)) << (12 * cmp.field(22, 1));
                match cmp.word ^ top {
                    word if word & 0xffe0_fc00 == 0x6b00_0000 && cmp.rm() != self.rd() => {
                        Some(self.get(cmp.rm(), size))
                    }
                    word if word & 0xff80_0000 == 0x7100_0000 => Some(self.constant(number)),
                    word if word & 0xff80_0000 == 0x3100_0000 => Some(self.constant(number.wrapping_neg()).cut(size)),
                    _ => None,
                }
            }
            _ => None,
        }
    }
}
