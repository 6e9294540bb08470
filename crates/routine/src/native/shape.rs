//! What must be known of values before the code can even be followed: where the stack pointer is, and where an indirect
//! jump may lead. The verifier works out the rest.

use std::collections::{BTreeMap, BTreeSet};

use super::image::{ALIGNMENT, Image, Reading, Table};
use crate::arch::{Lifter, Native};
use crate::instruction::{Operation, Size};
use crate::meaning::{Address, Base, Cell, Step};

/// A step that loads from a table: the number of its instruction on the paths, and its own.
pub(super) type Lookup = (usize, usize);

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Shape {
    Number(u64),
    Address(Address),
    Within(Table),
    /// Up to four bytes of a table, which may be the distance to some code.
    Entry(Table, Reading, BTreeSet<Lookup>),
    /// One of these pieces of code, as long as the lookups stay in their tables.
    Choice(BTreeSet<Address>, BTreeMap<Lookup, Table>),
    /// The return address of the call with this number.
    WayBack(usize),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Holder {
    Cell(Cell),
    /// A word of the stack.
    Slot(i64),
    Saved(i64),
    /// This cell of `Lifter::KEPT` still has the caller's value. Its shape says nothing.
    Inherited(Cell),
}

/// What is known between two instructions.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Facts(BTreeMap<Holder, Shape>);

/// How far the frame's start is aligned.
pub(super) const FRAME_ALIGNMENT: i64 = ALIGNMENT as i64;

fn is_callable(address: Address, image: &Image) -> bool {
    matches!(address.base, Base::Import(_)) || image.code(address).is_some()
}

impl Shape {
    pub fn in_frame(&self) -> Option<i64> {
        if let &Self::Address(Address { base: Base::Frame, offset }) = self { Some(offset) } else { None }
    }

    fn table(&self, image: &Image) -> Option<Table> {
        match *self {
            Self::Address(address) => image.table(address),
            Self::Within(table) => Some(table),
            _ => None,
        }
    }

    fn as_choice(&self, image: &Image) -> Option<(BTreeSet<Address>, BTreeMap<Lookup, Table>)> {
        match self {
            &Self::Address(address) if is_callable(address, image) => Some(([address].into(), BTreeMap::new())),
            Self::Choice(targets, lookups) => Some((targets.clone(), lookups.clone())),
            _ => None,
        }
    }

    fn join(&self, other: &Self, image: &Image) -> Option<Self> {
        match (self, other, self.as_choice(image).zip(other.as_choice(image))) {
            _ if self == other => Some(self.clone()),
            (Self::Entry(table, reading, mine), Self::Entry(same, alike, theirs), _)
                if (table, reading) == (same, alike) =>
            {
                Some(Self::Entry(*table, *reading, mine | theirs))
            }
            (.., Some((mine, theirs))) => {
                Some(Self::Choice(&mine.0 | &theirs.0, mine.1.into_iter().chain(theirs.1).collect()))
            }
            _ => self.table(image).filter(|&table| Some(table) == other.table(image)).map(Self::Within),
        }
    }

    fn sum(left: Option<&Self>, right: Option<&Self>, image: &Image) -> Option<Self> {
        match (left?, right) {
            (Self::Address(address), Some(&Self::Number(by))) => Some(Self::Address(address.plus(by as i64))),
            (&Self::Address(origin), Some(Self::Entry(table, reading, lookups)))
                if !image.relative_targets(*table, *reading, origin).is_empty() =>
            {
                let targets = image.relative_targets(*table, *reading, origin);
                let table = Table { size: i64::from(reading.size.bytes()) * targets.len() as i64, ..*table };
                Some(Self::Choice(targets.into_iter().collect(), lookups.iter().map(|&it| (it, table)).collect()))
            }
            // gcc may reach several tables from one anchor, and add the index before the distance to the table.
            (&Self::Within(table), Some(&Self::Number(by))) if by as i64 >= table.size => {
                Some(Self::Within(image.table(table.start.plus(by as i64)).unwrap_or(table)))
            }
            (start, _) => start.table(image).map(Self::Within),
        }
    }

    fn compute(
        operation: Operation,
        wide: bool,
        left: Option<&Self>,
        right: Option<&Self>,
        image: &Image,
    ) -> Option<Self> {
        use Operation::*;
        let in_frame = |offset: i64| Some(Self::Address(Address { base: Base::Frame, offset }));
        match (operation, left, right, left.and_then(Self::in_frame)) {
            (Divide | SignedDivide | Remainder | SignedRemainder, ..) => None,
            (_, Some(&Self::Number(a)), Some(&Self::Number(b)), _) => Some(Self::Number(operation.apply(wide, a, b))),
            _ if !wide => None,
            (Truncate(Size::Double) | MoveSigned(Size::Double), ..)
            | (ShiftLeft | ShiftRight | Add, _, Some(Self::Number(0)), _) => left.cloned(),
            (_, Some(Self::Entry(table, reading, lookups)), ..) if operation != Add => {
                let reading = match (operation, right) {
                    (MoveSigned(size), _) if size == reading.size => Reading { signed: true, ..*reading },
                    (Truncate(size) | MoveSigned(size), _) if size >= reading.size => *reading,
                    (ShiftLeft, Some(&Self::Number(by @ ..=4))) if reading.shift == 0 => {
                        Reading { shift: by as u8, ..*reading }
                    }
                    _ => return None,
                };
                Some(Self::Entry(*table, reading, lookups.clone()))
            }
            (Add, ..) => Self::sum(left, right, image).or_else(|| Self::sum(right, left, image)),
            (Subtract, _, Some(Self::Number(by)), _) => Self::sum(left, Some(&Self::Number(by.wrapping_neg())), image),
            (And, _, Some(&Self::Number(mask)), Some(at)) if (-FRAME_ALIGNMENT..0).contains(&(mask as i64)) => {
                in_frame(at & mask as i64)
            }
            (Or, _, Some(&Self::Number(bits)), Some(at)) if bits < FRAME_ALIGNMENT as u64 => in_frame(at | bits as i64),
            _ => None,
        }
    }
}

impl Facts {
    pub fn cell(&self, cell: Cell) -> Option<&Shape> {
        self.0.get(&Holder::Cell(cell))
    }

    pub fn cells(&self) -> impl Iterator<Item = (Cell, &Shape)> {
        self.0
            .iter()
            .map_while(|(holder, shape)| if let &Holder::Cell(cell) = holder { Some((cell, shape)) } else { None })
    }

    pub fn set(&mut self, cell: Cell, shape: Option<Shape>) {
        self.0.remove(&Holder::Cell(cell));
        self.0.remove(&Holder::Inherited(cell));
        self.0.extend(shape.map(|shape| (Holder::Cell(cell), shape)));
    }

    /// The call with this number begins.
    pub fn enter(&mut self, call: usize) {
        Native::LINK.into_iter().for_each(|link| self.set(link, Some(Shape::WayBack(call))));
        self.0.extend(Native::KEPT.iter().map(|&cell| (Holder::Inherited(cell), Shape::WayBack(call))));
    }

    /// Whether a return from this call would go where it should.
    pub fn has_way_back(&self, call: usize) -> bool {
        Native::LINK.is_none_or(|link| self.cell(link) == Some(&Shape::WayBack(call)))
    }

    /// Keeps what also holds in `other`, and says whether that has changed anything.
    pub fn join(&mut self, other: &Self, image: &Image) -> bool {
        let both = self.0.iter().filter_map(|(holder, mine)| Some((*holder, mine.join(other.0.get(holder)?, image)?)));
        let joined = Self(both.collect());
        std::mem::replace(self, joined) != *self
    }

    /// Runs the steps of the instruction with this number, and gives what is known of each one's value.
    pub fn run(&mut self, instruction: usize, steps: &[Step], image: &Image) -> Vec<Option<Shape>> {
        let mut shapes: Vec<Option<Shape>> = Vec::with_capacity(steps.len());
        for (index, step) in steps.iter().enumerate() {
            let of = |made: usize| shapes[made].as_ref();
            let shape = match *step {
                Step::Constant(number) => Some(Shape::Number(number)),
                Step::Address(address) => Some(Shape::Address(address)),
                Step::Get(cell) => self.cell(cell).cloned(),
                Step::Compute(operation, wide, left, right) => {
                    Shape::compute(operation, wide, of(left), of(right), image)
                }
                Step::Select(_, one, other) => of(one).zip(of(other)).and_then(|(one, other)| one.join(other, image)),
                Step::Load(size, address) => {
                    of(address).and_then(|address| self.load((instruction, index), size, address, image))
                }
                _ => None,
            };
            match *step {
                Step::Set(cell, value) => self.set(cell, of(value).cloned()),
                Step::Store { size, address, value, is_saved } => {
                    let is_callers = matches!(of(value), Some(Shape::WayBack(_)))
                        || matches!(steps[value], Step::Get(cell) if self.0.contains_key(&Holder::Inherited(cell)));
                    self.store(size, of(address), of(value), is_saved || is_callers)
                }
                Step::Atomic { address, .. } => self.store(Size::Double, of(address), None, false),
                Step::Call(..) => self.store(Size::Double, None, None, false),
                _ => {}
            }
            shapes.push(shape);
        }
        shapes
    }

    fn load(&self, lookup: Lookup, size: Size, address: &Shape, image: &Image) -> Option<Shape> {
        match (size, address, address.in_frame()) {
            (Size::Double, _, Some(at)) => self.0.get(&Holder::Slot(at)).or(self.0.get(&Holder::Saved(at))).cloned(),
            (Size::Double, &Shape::Address(at), _) => {
                image.section(at)?.pointers.get(&at.offset).copied().map(Shape::Address)
            }
            (Size::Double, &Shape::Within(table), _) => {
                let pointers = image.section(table.start)?.pointers.range(table.offsets()).map(|(_, &target)| target);
                let targets: BTreeSet<_> = pointers.filter(|&target| is_callable(target, image)).collect();
                (!targets.is_empty()).then(|| Shape::Choice(targets, [(lookup, table)].into()))
            }
            (Size::Double, ..) => None,
            _ => {
                let reading = Reading { size, signed: size == Size::Word, shift: 0 };
                address.table(image).map(|table| Shape::Entry(table, reading, [lookup].into()))
            }
        }
    }

    fn store(&mut self, size: Size, address: Option<&Shape>, value: Option<&Shape>, is_saved: bool) {
        match (address, address.and_then(Shape::in_frame)) {
            (_, Some(at)) => {
                let is_apart =
                    |slot: i64| slot.saturating_add(8) <= at || at.saturating_add(size.bytes().into()) <= slot;
                self.0.retain(|holder, _| {
                    if let Holder::Slot(slot) | Holder::Saved(slot) = *holder { is_apart(slot) } else { true }
                });
                let holder = if is_saved { Holder::Saved(at) } else { Holder::Slot(at) };
                self.0.extend(value.filter(|_| size == Size::Double).map(|value| (holder, value.clone())));
            }
            (Some(Shape::Address(_)), _) => {}
            // A choice is tested as the routine runs, so it may stay although the word could have changed.
            _ => self.0.retain(|holder, shape| {
                !matches!(holder, Holder::Slot(_)) || matches!(shape, Shape::Choice(..) | Shape::Entry(..))
            }),
        }
    }

    /// A function has returned, and the stack below this place is no longer its own.
    pub fn release(&mut self, stack: i64) {
        self.0.retain(|holder, _| match *holder {
            Holder::Cell(_) => true,
            Holder::Slot(at) | Holder::Saved(at) => at >= stack,
            Holder::Inherited(_) => false,
        });
    }
}
