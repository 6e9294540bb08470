//! Loads, stores and atomic operations.

use super::{Assembler, FLAGS, If, Place, Register, SPARE, at, fits, low};
use crate::instruction::Size;

/// What a load or a store does, by its encoding.
#[derive(Clone, Copy, PartialEq)]
enum Direction {
    Store,
    Load,
    LoadSigned,
}

/// What an atomic operation does with its operand.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Update {
    Add,
    And,
    Or,
    Xor,
    Exchange,
}

fn size_of(register: Register) -> Size {
    Size::of_width(register.wide)
}

fn size_bits(size: Size) -> u32 {
    size.bytes().ilog2() << 30
}

impl Assembler {
    fn transfer(&mut self, direction: Direction, size: Size, register: Register, place: Place) {
        let (common, bytes) = (size_bits(size) | 0x3800_0000 | (direction as u32) << 22, i64::from(size.bytes()));
        let (base, fields) = match place {
            Place::Offset(base, offset) if offset % bytes == 0 && (0..0x1000).contains(&(offset / bytes)) => {
                (base, 1 << 24 | low(offset / bytes, 12) << 10)
            }
            Place::Offset(base, offset) if fits(offset, 9) => (base, low(offset, 9) << 12),
            Place::Offset(base, offset) => {
                let stored = (direction == Direction::Store).then_some(register);
                let spare = self.spare(stored.as_slice());
                let near = if offset % bytes == 0 { offset & 0xfff } else { 0 };
                self.add(spare, base, offset - near);
                return self.transfer(direction, size, register, spare + near);
            }
            Place::Indexed(base, index) => (base, 0x20_6800 | index.field() << 16),
            Place::Before(base, by) | Place::After(base, by) => {
                self.require(fits(by, 9), "a step is too long");
                self.changes(base.bit());
                (base, low(by, 9) << 12 | if let Place::Before(..) = place { 0xc00 } else { 0x400 })
            }
        };
        self.changes(if direction == Direction::Store { 0 } else { register.bit() });
        self.word(common | fields | base.field() << 5 | register.field());
    }

    /// Extends the value to 64 bits.
    pub fn load(&mut self, size: Size, signed: bool, to: Register, place: Place) {
        self.transfer(
            if signed && size != Size::Double { Direction::LoadSigned } else { Direction::Load },
            size,
            to,
            place,
        );
    }

    pub fn store(&mut self, size: Size, from: Register, place: Place) {
        self.transfer(Direction::Store, size, from, place);
    }

    pub fn ldr(&mut self, to: Register, place: Place) {
        self.load(size_of(to), false, to, place);
    }

    pub fn str(&mut self, from: Register, place: Place) {
        self.store(size_of(from), from, place);
    }

    pub fn ldrb(&mut self, to: Register, place: Place) {
        self.load(Size::Byte, false, to, place);
    }

    pub fn strb(&mut self, from: Register, place: Place) {
        self.store(Size::Byte, from, place);
    }

    /// Of two registers of `bytes` each.
    fn pair(&mut self, word: u32, bytes: i64, place: Place) {
        let (base, offset, mode) = match place {
            Place::After(base, by) => (base, by, 1),
            Place::Offset(base, offset) => (base, offset, 2),
            Place::Before(base, by) => (base, by, 3),
            Place::Indexed(..) => return self.require(false, "a pair takes no index"),
        };
        self.require(offset % bytes == 0 && fits(offset / bytes, 7), "a pair is out of reach");
        self.changes(if mode == 2 { 0 } else { base.bit() });
        self.word(word | mode << 23 | low(offset / bytes, 7) << 15 | base.field() << 5);
    }

    pub fn ldp(&mut self, first: Register, second: Register, place: Place) {
        self.changes(first.bit() | second.bit());
        self.pair(0xa840_0000 | second.field() << 10 | first.field(), 8, place);
    }

    pub fn stp(&mut self, first: Register, second: Register, place: Place) {
        self.pair(0xa800_0000 | second.field() << 10 | first.field(), 8, place);
    }

    /// Stores the low 16 bytes of this vector register and the next.
    pub fn stp_vectors(&mut self, first: u32, place: Place) {
        self.pair(0xac00_0000 | (first + 1) << 10 | first, 16, place);
    }

    /// Later accesses stay after it.
    pub fn load_acquiring(&mut self, size: Size, to: Register, address: Register) {
        self.writing(size_bits(size) | 0x08df_fc00 | address.field() << 5, to);
    }

    /// Earlier accesses stay before it.
    pub fn store_releasing(&mut self, size: Size, from: Register, address: Register) {
        self.word(size_bits(size) | 0x089f_fc00 | address.field() << 5 | from.field());
    }

    fn ldaxr(&mut self, to: Register, address: Register) {
        self.writing(size_bits(size_of(to)) | 0x085f_fc00 | address.field() << 5, to);
    }

    fn stlxr(&mut self, failed: Register, from: Register, address: Register) {
        self.changes(failed.bit());
        self.word(size_bits(size_of(from)) | 0x0800_fc00 | failed.field() << 16 | address.field() << 5 | from.field());
    }

    /// What an update stores.
    fn updated(&mut self, update: Update, old: Register, operand: Register) -> Register {
        let new = self.spare(&[old, operand]).sized(old.wide);
        match update {
            Update::Add => self.add(new, old, operand),
            Update::And => self.and(new, old, operand),
            Update::Or => self.orr(new, old, operand),
            Update::Xor => self.eor(new, old, operand),
            Update::Exchange => return operand.sized(old.wide),
        }
        new
    }

    /// Updates a word that no other thread writes.
    pub fn update_alone(&mut self, update: Update, old: Register, operand: Register, address: Register) {
        self.ldr(old, at(address));
        let new = self.updated(update, old, operand);
        self.str(new, at(address));
    }

    /// Updates a word of `old`'s width atomically, both acquiring and releasing. It may change `scratch`, and keeps the
    /// flags. All four registers differ.
    pub fn update(&mut self, update: Update, old: Register, operand: Register, address: Register, scratch: Register) {
        if !self.has_atomics {
            let again = self.label();
            asm! { self; bind(again); ldaxr(old, address); }
            let new = self.updated(update, old, operand);
            asm! { self; stlxr(scratch, new, address); cbnz(scratch.w(), again); }
            return;
        }
        let (kind, operand) = match update {
            Update::Add => (0, operand),
            // The instruction clears the bits that it is given.
            Update::And => {
                self.mvn(scratch, operand);
                (1, scratch)
            }
            Update::Xor => (2, operand),
            Update::Or => (3, operand),
            Update::Exchange => (8, operand),
        };
        self.writing(
            size_bits(size_of(old)) | 0x38e0_0000 | operand.field() << 16 | kind << 12 | address.field() << 5,
            old,
        );
    }

    /// Stores `new` if the word is `expected`, and sets the flags as their comparison does. It acquires, and releases if
    /// it stores. `old` differs from the other registers.
    pub fn compare_exchange(&mut self, old: Register, expected: Register, new: Register, address: Register) {
        let ([again, done], new) = (self.labels(), new.sized(old.wide));
        self.changes(FLAGS);
        if self.has_atomics {
            self.mov(old, expected);
            self.word(size_bits(size_of(old)) | 0x08e0_fc00 | old.field() << 16 | address.field() << 5 | new.field());
            return self.cmp(old, expected);
        }
        asm! { self;
            bind(again); ldaxr(old, address); cmp(old, expected); b_if(If::NotEqual, done);
            stlxr(SPARE, new, address); cbnz(SPARE.w(), again); bind(done);
        }
    }

    /// Makes the atomic operation before it a full barrier. A single instruction is one already, but a later load may
    /// pass the store of an exclusive pair.
    pub fn order_fully(&mut self) {
        const DMB_ISH: u32 = 0xd503_3bbf;
        if !self.has_atomics {
            self.word(DMB_ISH);
        }
    }
}
