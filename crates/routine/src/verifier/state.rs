//! What the registers and the stack may hold at one instruction.

use std::rc::Rc;

use super::range::Range;
use crate::instruction::{Operation, Register, Size};
use crate::{FunctionId, MapId};

/// Marks values that are known to be related. Zero marks none.
pub(super) type Id = u32;

/// Memory that a routine may address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Object {
    Context,
    /// A frame, by its distance from the top of the stack. Offsets in it are negative.
    Frame {
        depth: u32,
        size: u32,
    },
    /// The first value of an array.
    Cell(MapId),
    Value(MapId),
    Key {
        size: u32,
    },
    /// Room reserved in the ring.
    Record {
        size: u32,
    },
}

/// How a number follows from the unknown that its id stands for, plus its delta.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Tie {
    Equal,
    /// Its low bytes are the same. Compilers test a narrow copy of a number, and then use another.
    Low(Size),
    /// Its high half is the low half, on the way to such a copy.
    Shifted,
    /// It has only these bits. Compilers test for a small number by masking off its low bits.
    Masked(u64),
}

impl Tie {
    /// How many of its low bytes are the same.
    pub fn size(self) -> Option<Size> {
        match self {
            Self::Equal => Some(Size::Double),
            Self::Low(size) => Some(size),
            Self::Shifted | Self::Masked(_) => None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Value {
    Unset,
    /// Numbers with one `id` follow from one unknown.
    Number {
        range: Range,
        id: Id,
        delta: i64,
        tie: Tie,
    },
    /// Pointers with one `id` came from one call of a helper.
    Pointer {
        object: Object,
        offset: Range,
        id: Id,
        nullable: bool,
    },
    Map(MapId),
    Function(FunctionId),
}

impl Value {
    pub const ANY: Self = Self::number(Range::ANY);

    pub const fn number(range: Range) -> Self {
        Self::Number { range, id: 0, delta: 0, tie: Tie::Equal }
    }

    pub fn start_of(object: Object) -> Self {
        Self::Pointer { object, offset: Range::exactly(0), id: 0, nullable: false }
    }

    /// The value's bits, as a number.
    pub fn range(&self) -> Range {
        if let Self::Number { range, .. } = self { *range } else { Range::ANY }
    }

    /// Whether a join keeps what kind of thing both values are.
    fn is_like(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Number { .. }, Self::Number { .. }) => true,
            (
                Self::Pointer { object, id, nullable, .. },
                Self::Pointer { object: theirs, id: their_id, nullable: also, .. },
            ) => object == theirs && nullable == also && (id == their_id || !matches!(object, Object::Record { .. })),
            _ => self == other,
        }
    }

    fn unrelated(self) -> Self {
        if let Self::Number { range, .. } = self { Self::number(range) } else { self }
    }
}

/// A value that was stored on the stack, at a distance from its top.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Spill {
    start: i32,
    size: Size,
    value: Value,
}

impl Spill {
    fn end(&self) -> i32 {
        self.start + self.size.bytes() as i32
    }
}

/// Positions are negative distances from the top of the stack. States share what they have not changed.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Stack {
    /// Sorted, and neither overlapping nor touching.
    written: Rc<Vec<(i32, i32)>>,
    /// Sorted, and not overlapping. Other written bytes hold any number.
    spills: Rc<Vec<Spill>>,
}

impl Stack {
    pub fn is_written(&self, start: i32, end: i32) -> bool {
        start >= end || self.written.iter().any(|run| run.0 <= start && end <= run.1)
    }

    pub fn mark_written(&mut self, mut start: i32, mut end: i32) {
        if !self.is_written(start, end) {
            let runs = Rc::make_mut(&mut self.written);
            let (first, last) = (runs.partition_point(|run| run.1 < start), runs.partition_point(|run| run.0 <= end));
            if first < last {
                (start, end) = (start.min(runs[first].0), end.max(runs[last - 1].1));
            }
            runs.splice(first..last, [(start, end)]);
        }
    }

    fn overlapping(&self, start: i32, end: i32) -> std::ops::Range<usize> {
        let first = self.spills.partition_point(|spill| spill.end() <= start);
        first..self.spills.partition_point(|spill| spill.start < end).max(first)
    }

    /// Forgets what values these bytes hold.
    pub fn clobber(&mut self, start: i32, end: i32) {
        let gone = self.overlapping(start, end);
        if !gone.is_empty() {
            Rc::make_mut(&mut self.spills).drain(gone);
        }
    }

    pub fn store(&mut self, start: i32, size: Size, value: Value) {
        let spill = Spill { start, size, value };
        self.mark_written(start, spill.end());
        if value == Value::ANY {
            return self.clobber(start, spill.end());
        }
        let replaced = self.overlapping(start, spill.end());
        Rc::make_mut(&mut self.spills).splice(replaced, [spill]);
    }

    /// What a load of written bytes gives, extended with zeros.
    pub fn load(&self, start: i32, size: Size) -> Value {
        let end = start + size.bytes() as i32;
        let range = match &self.spills[self.overlapping(start, end)] {
            [spill] if spill.start == start && spill.size == size => return spill.value,
            [spill] if spill.start <= start && end <= spill.end() => {
                let shift = Range::exactly(8 * (start - spill.start) as u64);
                spill.value.range().apply(Operation::ShiftRight, true, shift)
            }
            _ => Range::ANY,
        };
        Value::number(range.extend(size, false))
    }

    /// Ends the life of everything below `position`.
    pub fn pop(&mut self, position: i32) {
        self.clobber(i32::MIN, position);
        if self.written.first().is_some_and(|run| run.0 < position) {
            let runs = Rc::make_mut(&mut self.written);
            runs.retain(|run| run.1 > position);
            runs.iter_mut().for_each(|run| run.0 = run.0.max(position));
        }
    }

    fn spill_like(&self, spill: &Spill) -> Option<&Spill> {
        let found = &self.spills[self.spills.binary_search_by_key(&spill.start, |mine| mine.start).ok()?];
        (found.size == spill.size).then_some(found)
    }

    /// Whether each pointer here has its like in `other`.
    fn pointers_are_in(&self, other: &Self) -> bool {
        let mut pointers = self.spills.iter().filter(|spill| !matches!(spill.value, Value::Number { .. }));
        pointers.all(|spill| other.spill_like(spill).is_some_and(|theirs| spill.value.is_like(&theirs.value)))
    }
}

#[derive(Clone, Debug)]
pub(super) struct State {
    pub registers: [Value; Register::COUNT],
    /// r6 to r9 of each caller.
    pub saved: Vec<Value>,
    pub stack: Stack,
    /// The records that are reserved and not yet submitted.
    pub held: Vec<Id>,
    /// The value that a loop's count was last taken to have. States that differ in it are kept apart.
    pub case: u64,
    /// The longest time in which any path reaches this state.
    pub time: u64,
}

impl State {
    /// A measure of the work of copying or joining the state.
    pub fn weight(&self) -> u64 {
        (self.stack.spills.len() + self.stack.written.len() + self.saved.len()) as u64
    }

    /// Replaces each value for which `change` gives another.
    pub fn rewrite(&mut self, change: impl Fn(&Value) -> Option<Value>) {
        for value in self.registers.iter_mut().chain(&mut self.saved) {
            *value = change(value).unwrap_or(*value);
        }
        for index in 0..self.stack.spills.len() {
            if let Some(value) = change(&self.stack.spills[index].value) {
                Rc::make_mut(&mut self.stack.spills)[index].value = value;
            }
        }
    }

    /// Whether the two can be joined without losing track of a pointer.
    pub fn is_like(&self, other: &Self) -> bool {
        (&self.held, self.case) == (&other.held, other.case)
            && self.values().zip(other.values()).all(|(mine, theirs)| mine.is_like(theirs))
            && self.stack.pointers_are_in(&other.stack)
            && other.stack.pointers_are_in(&self.stack)
    }

    /// Whether the two differ at most in their times and in which numbers are related.
    pub fn repeats(&self, other: &Self) -> bool {
        let same = |mine: &Value, theirs: &Value| match (mine, theirs) {
            (Value::Pointer { offset, .. }, Value::Pointer { offset: theirs_offset, .. }) => {
                offset == theirs_offset && mine.is_like(theirs)
            }
            _ => mine.unrelated() == theirs.unrelated(),
        };
        let (mine, theirs) = (&self.stack.spills, &other.stack.spills);
        self.values().zip(other.values()).all(|(mine, theirs)| same(mine, theirs))
            && mine.len() == theirs.len()
            && mine
                .iter()
                .zip(theirs.iter())
                .all(|(mine, theirs)| mine.start == theirs.start && same(&mine.value, &theirs.value))
    }

    /// Whether a number has got further from those that it is related to, as a pointer does from its array's start.
    pub fn has_moved(&self, other: &Self) -> bool {
        let spills =
            self.stack.spills.iter().zip(other.stack.spills.iter()).map(|(mine, theirs)| (&mine.value, &theirs.value));
        let steps = self.values().zip(other.values()).chain(spills).filter_map(|pair| match pair {
            (&Value::Number { id: id @ 1.., delta, .. }, &Value::Number { id: same, delta: now, .. }) if id == same => {
                Some((id, now.wrapping_sub(delta)))
            }
            _ => None,
        });
        let mut first_steps = rustc_hash::FxHashMap::default();
        steps.into_iter().any(|(id, step)| *first_steps.entry(id).or_insert(step) != step)
    }

    fn values(&self) -> impl Iterator<Item = &Value> {
        self.registers.iter().chain(&self.saved)
    }

    /// Makes this state cover `other` too, which holds the same records.
    pub fn join(&mut self, other: &Self, last_id: &mut Id) {
        // Values stay related if they were related in the same way in both states.
        let mut pairs: Vec<((Id, Id, i64), Id)> = Vec::new();
        let mut common = |mine: Id, theirs: Id, shift: i64| {
            if mine == 0 || theirs == 0 || (mine == theirs && shift == 0) {
                return mine.min(theirs);
            }
            let key = (mine, theirs, shift);
            pairs.iter().find(|pair| pair.0 == key).map(|pair| pair.1).unwrap_or_else(|| {
                *last_id += 1;
                pairs.push((key, *last_id));
                *last_id
            })
        };
        self.combine(other, |mine, theirs| match (*mine, *theirs) {
            (
                Value::Number { range, id, delta, tie },
                Value::Number { range: wider, id: their_id, delta: their_delta, tie: also },
            ) => match if tie == also { common(id, their_id, delta.wrapping_sub(their_delta)) } else { 0 } {
                0 => Value::number(range.join(wider)),
                id => Value::Number { range: range.join(wider), id, delta, tie },
            },
            (Value::Pointer { object, offset, id, nullable }, Value::Pointer { offset: wider, id: their_id, .. })
                if mine.is_like(theirs) =>
            {
                Value::Pointer { object, offset: offset.join(wider), id: common(id, their_id, 0), nullable }
            }
            _ => Self::either(mine, theirs),
        });
    }

    /// Joins so coarsely that a loop soon settles, and says whether anything changed.
    pub fn widen(&mut self, other: &Self) -> bool {
        let before = self.clone();
        self.combine(other, |mine, theirs| match (mine, theirs) {
            _ if mine == theirs => *mine,
            (Value::Number { range, .. }, Value::Number { range: new, .. }) if range.join(*new) == *range => {
                mine.unrelated()
            }
            _ => Self::either(mine, theirs),
        });
        !self.values().eq(before.values()) || self.stack != before.stack
    }

    fn either(mine: &Value, theirs: &Value) -> Value {
        match (mine, theirs) {
            _ if mine == theirs => *mine,
            (Value::Unset, _) | (_, Value::Unset) => Value::Unset,
            _ => Value::ANY,
        }
    }

    fn combine(&mut self, other: &Self, mut rule: impl FnMut(&Value, &Value) -> Value) {
        self.time = self.time.max(other.time);
        for (mine, theirs) in self.registers.iter_mut().chain(&mut self.saved).zip(other.values()) {
            *mine = rule(mine, theirs);
        }
        if !Rc::ptr_eq(&self.stack.spills, &other.stack.spills) {
            let spills = self.stack.spills.iter().filter_map(|spill| {
                let value = rule(&spill.value, &other.stack.spill_like(spill)?.value);
                (value != Value::ANY && value != Value::Unset).then_some(Spill { value, ..*spill })
            });
            self.stack.spills = Rc::new(spills.collect());
        }
        if self.stack.written != other.stack.written {
            let both = self.stack.written.iter().flat_map(|mine| {
                let theirs = &other.stack.written[other.stack.written.partition_point(|run| run.1 <= mine.0)..];
                theirs.iter().take_while(|run| run.0 < mine.1).map(|run| (mine.0.max(run.0), mine.1.min(run.1)))
            });
            self.stack.written = Rc::new(both.collect());
        }
    }
}
