//! What one machine instruction does, in terms that know no processor. `arch` writes it, and `native` reads it.
//!
//! A processor's state is a row of *cells*, each of one word. A [`Meaning`] is a list of steps that read cells and
//! memory, compute, and write them back, and then says where control goes.

use std::cell::RefCell;
use std::collections::BTreeMap;

use crate::Helper;
use crate::instruction::{Atomic, Condition, Objection, Operation, Size};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Base {
    /// Of the object, by its index.
    Section(usize),
    /// A symbol that the object does not define, by its index.
    Import(usize),
    /// The stack pointer of the routine's caller.
    Frame,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Address {
    pub base: Base,
    pub offset: i64,
}

impl Address {
    pub fn plus(self, distance: i64) -> Self {
        Self { offset: self.offset.wrapping_add(distance), ..self }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Relocation {
    /// ELF's number for it.
    pub kind: u32,
    /// Its symbol plus its addend.
    pub target: Address,
}

/// A section of code.
#[derive(Clone, Copy)]
pub struct Code<'a> {
    pub section: usize,
    pub bytes: &'a [u8],
    pub relocations: &'a BTreeMap<u64, Relocation>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Cell(pub usize);

/// What a routine can call that is not its own code.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Service {
    Helper(Helper),
    Printk,
}

/// The index of the step that has made a value.
pub type Made = usize;

#[derive(Clone, Debug)]
pub enum Step {
    Constant(u64),
    Address(Address),
    Get(Cell),
    Set(Cell, Made),
    /// On 64 bits, or else on 32.
    Compute(Operation, bool, Made, Made),
    /// The first value, with its low byte or two replaced by the second, which fits in them.
    Insert(Size, Made, Made),
    /// 1 if the condition holds, and else 0.
    Test(Condition, bool, Made, Made),
    /// The second value unless the first is zero, and else the third.
    Select(Made, Made, Made),
    Load(Size, Made),
    /// `is_saved` marks a register that is kept on the stack for the caller, where no pointer of the program leads.
    Store {
        size: Size,
        address: Made,
        value: Made,
        is_saved: bool,
    },
    /// Gives the old value.
    Atomic {
        atomic: Atomic,
        wide: bool,
        address: Made,
        value: Made,
        expected: Made,
    },
    /// The routine is refused unless the value is proved not to be zero.
    Expect(Made, &'static Objection),
    Call(Service, Vec<Made>),
}

/// Where control goes after an instruction.
#[derive(Clone, Copy, Debug)]
pub enum Sequel {
    Next,
    Jump(Made),
    /// To the second value unless the first is zero.
    Branch(Made, Made),
    Call(Made),
    Return,
    /// A trap or a panic, which ends this run of the routine.
    Abandon,
}

#[derive(Clone, Debug)]
pub struct Meaning {
    pub steps: Vec<Step>,
    pub sequel: Sequel,
}

pub struct Decoded {
    pub length: u64,
    pub meaning: Result<Meaning, &'static Objection>,
}

/// Writes the steps of a meaning.
#[derive(Default)]
pub struct Writer(RefCell<Vec<Step>>);

/// A value in a meaning that is being written. Its operators work on 64 bits.
#[derive(Clone, Copy)]
pub struct Term<'a> {
    writer: &'a Writer,
    pub made: Made,
}

pub trait IntoTerm<'a> {
    fn term(self, writer: &'a Writer) -> Term<'a>;
}

impl<'a> IntoTerm<'a> for Term<'a> {
    fn term(self, _: &'a Writer) -> Self {
        self
    }
}

impl<'a> IntoTerm<'a> for u64 {
    fn term(self, writer: &'a Writer) -> Term<'a> {
        writer.constant(self)
    }
}

impl Writer {
    pub fn step(&self, step: Step) -> Term<'_> {
        self.0.borrow_mut().push(step);
        Term { writer: self, made: self.0.borrow().len() - 1 }
    }

    pub fn constant(&self, number: u64) -> Term<'_> {
        self.step(Step::Constant(number))
    }

    pub fn address(&self, address: Address) -> Term<'_> {
        self.step(Step::Address(address))
    }

    pub fn get(&self, cell: Cell) -> Term<'_> {
        self.step(Step::Get(cell))
    }

    pub fn set<'a>(&'a self, cell: Cell, value: impl IntoTerm<'a>) {
        self.step(Step::Set(cell, value.term(self).made));
    }

    pub fn call(&self, service: Service, arguments: &[Term]) -> Term<'_> {
        self.step(Step::Call(service, arguments.iter().map(|argument| argument.made).collect()))
    }

    pub fn helper(&self, helper: Helper, arguments: &[Term]) -> Term<'_> {
        self.call(Service::Helper(helper), arguments)
    }

    pub fn finish(&self, sequel: Sequel) -> Meaning {
        Meaning { steps: self.0.take(), sequel }
    }
}

impl<'a> Term<'a> {
    fn made_of(self, other: impl IntoTerm<'a>) -> Made {
        other.term(self.writer).made
    }

    pub fn apply(self, operation: Operation, wide: bool, other: impl IntoTerm<'a>) -> Self {
        self.writer.step(Step::Compute(operation, wide, self.made, self.made_of(other)))
    }

    pub fn test(self, condition: Condition, wide: bool, other: impl IntoTerm<'a>) -> Self {
        self.writer.step(Step::Test(condition, wide, self.made, self.made_of(other)))
    }

    pub fn equals(self, other: impl IntoTerm<'a>) -> Self {
        self.test(Condition::Equal, true, other)
    }

    /// `chosen` unless this is zero.
    pub fn select(self, chosen: impl IntoTerm<'a>, otherwise: impl IntoTerm<'a>) -> Self {
        self.writer.step(Step::Select(self.made, self.made_of(chosen), self.made_of(otherwise)))
    }

    /// Keeps the low bytes, and extends them with zeros.
    pub fn cut(self, size: Size) -> Self {
        self.apply(Operation::Truncate(size), true, self)
    }

    /// Keeps the low bytes, and extends them by their sign.
    pub fn signed(self, size: Size) -> Self {
        self.apply(Operation::MoveSigned(size), true, self)
    }

    pub fn with_low(self, size: Size, low: Self) -> Self {
        self.writer.step(Step::Insert(size, self.made, low.cut(size).made))
    }

    pub fn bit(self, number: impl IntoTerm<'a>) -> Self {
        (self >> number) & 1
    }

    pub fn load(self, size: Size) -> Self {
        self.writer.step(Step::Load(size, self.made))
    }

    pub fn store(self, size: Size, value: impl IntoTerm<'a>) {
        self.writer.step(Step::Store { size, address: self.made, value: self.made_of(value), is_saved: false });
    }

    pub fn save(self, value: Self) {
        self.writer.step(Step::Store { size: Size::Double, address: self.made, value: value.made, is_saved: true });
    }

    pub fn atomic(self, atomic: Atomic, wide: bool, value: Self, expected: impl IntoTerm<'a>) -> Self {
        let (address, value, expected) = (self.made, value.made, self.made_of(expected));
        self.writer.step(Step::Atomic { atomic, wide, address, value, expected })
    }

    pub fn expect(self, objection: &'static Objection) {
        self.writer.step(Step::Expect(self.made, objection));
    }
}

macro_rules! operators {
    ($($name:ident $method:ident $operation:ident;)*) => {$(
        impl<'a, T: IntoTerm<'a>> std::ops::$name<T> for Term<'a> {
            type Output = Self;

            fn $method(self, other: T) -> Self {
                self.apply(Operation::$operation, true, other)
            }
        }
    )*};
}

operators! {
    Add add Add; Sub sub Subtract; Mul mul Multiply; BitAnd bitand And; BitOr bitor Or; BitXor bitxor Xor;
    Shl shl ShiftLeft; Shr shr ShiftRight;
}

/// Up to this many bytes are copied word by word, which keeps what is known of each.
const SHORT_COPY: u64 = 64;

/// The pieces in which so many bytes are copied, by offset. `None` if they are too many.
pub fn pieces(bytes: u64) -> Option<Vec<(u64, Size)>> {
    let (mut pieces, mut at) = (Vec::new(), 0);
    for size in [Size::Double, Size::Word, Size::Half, Size::Byte] {
        while bytes <= SHORT_COPY && bytes - at >= size.bytes().into() {
            pieces.push((at, size));
            at += u64::from(size.bytes());
        }
    }
    (bytes <= SHORT_COPY).then_some(pieces)
}
