//! What arithmetic and comparisons show of numbers and pointers.

use super::range::Range;
use super::state::{Object, State, Tie, Value};
use super::walk::{Verdict, Walk};
use crate::instruction::{Condition, Operand, Operation, Register, Size};

impl Walk<'_> {
    /// One state for each value that a register may hold, if those are few.
    pub fn cases(state: &State, register: Register, most: u64) -> Option<Vec<State>> {
        let value @ Value::Number { range, .. } = state.registers[register.index()] else { return None };
        let (low, high) = range.unsigned();
        let case = |number: u64| {
            let (exact, _) = assume(Condition::Equal, true, value, Value::number(Range::exactly(number)))?;
            let mut state = State { case: number, ..state.clone() };
            narrow(&mut state, register.into(), value, exact);
            Some(state)
        };
        (2..=most).contains(&(high - low)).then(|| (low..=high).filter_map(case).collect())
    }

    pub fn compute(&self, operation: Operation, wide: bool, left: Value, right: Value) -> Verdict<Value> {
        use Operation::*;
        let range = left.range().apply(operation, wide, right.range());
        Ok(match (operation, left, right) {
            (Add | Subtract, Value::Pointer { nullable: true, .. }, _)
            | (Add, _, Value::Pointer { nullable: true, .. }) => {
                return self.refuse_null();
            }
            (Add | Subtract, Value::Pointer { object, offset, id, .. }, Value::Number { range: by, .. })
            | (Add, Value::Number { range: by, .. }, Value::Pointer { object, offset, id, .. })
                if wide =>
            {
                Value::Pointer { object, offset: offset.apply(operation, true, by), id, nullable: false }
            }
            // Compilers add to an aligned address in this way, and every object starts at a multiple of 8.
            (Or, Value::Pointer { object, offset, id, nullable: false }, Value::Number { range: by, .. })
                if wide && by.unsigned().1 < 8 =>
            {
                Value::Pointer { object, offset: offset.apply(Or, true, by), id, nullable: false }
            }
            (Subtract, Value::Pointer { offset, .. }, Value::Pointer { offset: start, .. })
                if same_object(&left, &right) =>
            {
                Value::number(offset.apply(Subtract, wide, start))
            }
            (
                Subtract,
                Value::Number { id, delta, tie: Tie::Equal, .. },
                Value::Number { id: other, delta: start, tie: Tie::Equal, .. },
            ) if id != 0 && id == other => {
                Value::number(Range::exactly(Subtract.apply(wide, delta as u64, start as u64)))
            }
            (Truncate(size), Value::Number { range, .. }, _) if range.fits(size, false) && wide => left,
            (_, Value::Number { range: before, id: id @ 1.., delta, tie }, _) => {
                let narrower = |size: Size| tie.size().map(|own| Tie::Low(own.min(size)));
                let (tie, step) = match (operation, right.range().constant()) {
                    (Add | Subtract, Some(by))
                        if wide || before.apply(operation, true, right.range()).fits(Size::Word, false) =>
                    {
                        (tie.size().map(|_| tie), by)
                    }
                    (Add | Subtract, Some(by)) => (narrower(Size::Word), by),
                    (ShiftRight | SignedShiftRight, Some(32)) if wide && tie == Tie::Shifted => {
                        (Some(Tie::Low(Size::Word)), 0)
                    }
                    (ShiftLeft, Some(32)) if wide && tie.size() >= Some(Size::Word) => (Some(Tie::Shifted), 0),
                    (And, Some(0xffff_ffff)) => (narrower(Size::Word), 0),
                    (Truncate(size) | MoveSigned(size), _) if size != Size::Double => (narrower(size), 0),
                    (And, Some(mask)) => {
                        let mask = And.apply(wide, u64::MAX, mask);
                        (tie.size().filter(|size| size.extend(mask, false) == mask).map(|_| Tie::Masked(mask)), 0)
                    }
                    _ => (None, 0),
                };
                let delta = delta.wrapping_add(if operation == Subtract { step.wrapping_neg() } else { step } as i64);
                tie.map_or(Value::number(range), |tie| Value::Number { range, id, delta, tie })
            }
            _ => Value::number(range),
        })
    }

    pub fn refuse_null<T>(&self) -> Verdict<T> {
        self.refuse(
            "this pointer may be null, since a lookup or a reservation can fail",
            "test it first: `if (!pointer) return 0;`",
        )
    }

    /// Gives the state if the branch is taken, and the state if it is not.
    pub fn branch(
        &mut self,
        state: State,
        condition: Condition,
        wide: bool,
        left: Register,
        right: Operand,
    ) -> Verdict<(Option<State>, Option<State>)> {
        let (a, b) = (self.read(&state, left)?, self.read(&state, right)?);
        let [taken, passed] = [condition, condition.negated()].map(|condition| assume(condition, wide, a, b));
        let is_modest = |value: Value| {
            let range = if let Value::Pointer { offset, nullable: false, .. } = value { offset } else { value.range() };
            let (low, high) = range.extend(Size::of_width(wide), true).signed();
            high.abs_diff(low) < 1 << 30
        };
        self.bounded_tests += u64::from(taken.is_none() || passed.is_none() || (is_modest(a) && is_modest(b)));
        let narrow = |mut state: State, (new_a, new_b): (Value, Value)| {
            narrow(&mut state, left.into(), a, new_a);
            narrow(&mut state, right, b, new_b);
            state
        };
        Ok(match (taken, passed) {
            (Some(taken), Some(passed)) => (Some(narrow(state.clone(), taken)), Some(narrow(state, passed))),
            (Some(_), None) => (Some(state), None),
            (None, _) => (None, Some(state)),
        })
    }
}

fn same_object(left: &Value, right: &Value) -> bool {
    match (left, right) {
        (
            Value::Pointer { object, id, nullable: false, .. },
            Value::Pointer { object: other, id: other_id, nullable: false, .. },
        ) => {
            object == other
                && (matches!(object, Object::Context | Object::Frame { .. } | Object::Cell(_))
                    || (*id != 0 && id == other_id))
        }
        _ => false,
    }
}

/// Both values where `condition` holds, or `None` if it cannot.
fn assume(condition: Condition, wide: bool, left: Value, right: Value) -> Option<(Value, Value)> {
    use Condition::*;
    let with = |value: Value, new: Range| match value {
        Value::Number { id, delta, tie, .. } => Value::Number { range: new, id, delta, tie },
        Value::Pointer { object, id, nullable, .. } => Value::Pointer { object, offset: new, id, nullable },
        other => other,
    };
    // No object lies within this distance of either end of the address space, so such offsets order as addresses do.
    let is_near = |offset: Range| offset.fits(Size::Half, true);
    let is_zero = |range: Range| wide && range.constant() == Some(0) && matches!(condition, Equal | NotEqual);
    match (left, right) {
        (Value::Number { id: id @ 1.., delta, tie, .. }, Value::Number { id: other, delta: theirs, tie: also, .. })
            if id == other
                && tie.size().min(also.size()) >= Some(Size::of_width(wide))
                && matches!(condition, Equal | NotEqual) =>
        {
            condition.holds(wide, delta as u64, theirs as u64).then_some((left, right))
        }
        (Value::Number { range: a, .. }, Value::Number { range: b, .. }) => {
            a.assume(condition, wide, b).map(|(a, b)| (with(left, a), with(right, b)))
        }
        (Value::Pointer { object, offset, id, nullable }, Value::Number { range, .. })
            if is_zero(range) && is_near(offset) =>
        {
            match condition {
                Equal => nullable.then_some((right, right)),
                _ => Some((Value::Pointer { object, offset, id, nullable: false }, right)),
            }
        }
        (Value::Number { range, .. }, Value::Pointer { .. }) if is_zero(range) => {
            assume(condition, wide, right, left).map(|(right, left)| (left, right))
        }
        (Value::Pointer { offset: a, .. }, Value::Pointer { offset: b, .. }) if wide && same_object(&left, &right) => {
            let on_offsets = match condition {
                Equal | NotEqual => condition,
                _ if !is_near(a) || !is_near(b) => return Some((left, right)),
                Above => Greater,
                AboveOrEqual => GreaterOrEqual,
                Below => Less,
                BelowOrEqual => LessOrEqual,
                _ => return Some((left, right)),
            };
            a.assume(on_offsets, true, b).map(|(a, b)| (with(left, a), with(right, b)))
        }
        _ => Some((left, right)),
    }
}

/// What a tested number shows of another that follows from the same unknown, plus `distance`.
fn implied((tested, known): (Tie, Range), distance: i64, (tie, range): (Tie, Range)) -> Option<Range> {
    let with = |range: Range, operation, number: u64| range.apply(operation, true, Range::exactly(number));
    let (size, known) = match (tested, known.constant()) {
        (Tie::Masked(_), _) if tie == tested && distance == 0 => return Some(known),
        (Tie::Masked(mask), Some(bits)) => {
            (tie.size()?, with(with(Range::ANY, Operation::And, !mask), Operation::Or, bits))
        }
        _ => (tested.size()?.min(tie.size()?), known),
    };
    let (moved, (least, most)) =
        (with(known, Operation::Add, distance as u64), range.extend(Size::Word, true).signed());
    match size {
        Size::Double => Some(moved),
        Size::Word => Some(moved.low_half()),
        // Its low bytes say which number it is, if its bounds are that close together.
        _ => (most.abs_diff(least) >> size.bits() == 0).then(|| {
            with(with(moved, Operation::Subtract, least as u64).extend(size, false), Operation::Add, least as u64)
                .low_half()
        }),
    }
}

/// Puts what a test has shown of one operand into it, and into its copies.
fn narrow(state: &mut State, operand: Operand, old: Value, new: Value) {
    let Operand::Register(register) = operand else { return };
    if old == new {
        return;
    }
    state.registers[register.index()] = new;
    match (old, new) {
        (Value::Number { id: tested @ 1.., delta: base, tie: first, .. }, Value::Number { range: known, .. }) => {
            state.rewrite(|value| match *value {
                Value::Number { range, id, delta, tie } if id == tested => {
                    let implied = implied((first, known), delta.wrapping_sub(base), (tie, range))?;
                    Some(Value::Number { range: range.meet(implied)?, id, delta, tie })
                }
                _ => None,
            });
        }
        (Value::Pointer { id: tested @ 1.., nullable: true, .. }, _) => {
            let outcome = if let Value::Number { .. } = new { Value::number(Range::exactly(0)) } else { new };
            state.rewrite(|value| {
                matches!(*value, Value::Pointer { id, nullable: true, .. } if id == tested).then_some(outcome)
            });
            state.held.retain(|&id| id != tested || matches!(new, Value::Pointer { .. }));
        }
        _ => {}
    }
}
