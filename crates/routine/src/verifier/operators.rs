//! What arithmetic and comparisons show of numbers and pointers.

use super::range::Range;
use super::state::{Object, State, Tie, Value};
use super::walk::{Verdict, Walk};
use crate::instruction::{Condition, Operand, Operation, Register, Size};

impl Walk<'_> {
    pub fn compute(&self, operation: Operation, wide: bool, left: Value, right: Value) -> Verdict<Value> {
        use Operation::*;
        let is = |number| right.range().constant() == Some(number);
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
            (
                Add | Subtract,
                Value::Number { range: before, id, delta, tie: Tie::Equal },
                Value::Number { range: by, .. },
            ) if id != 0 => {
                match by.constant().filter(|_| wide || before.apply(operation, true, by).fits(Size::Word, false)) {
                    Some(by) => Value::Number {
                        range,
                        id,
                        delta: operation.apply(true, delta as u64, by) as i64,
                        tie: Tie::Equal,
                    },
                    None => Value::number(range),
                }
            }
            (_, Value::Number { id: id @ 1.., delta, tie, .. }, _) => {
                let tie = match (operation, tie) {
                    (ShiftRight | SignedShiftRight, Tie::Shifted) if wide && is(32) => Tie::LowHalf,
                    (_, Tie::Shifted | Tie::Masked(_)) => return Ok(Value::number(range)),
                    (ShiftLeft, _) if wide && is(32) => Tie::Shifted,
                    (And, _) if is(u32::MAX.into()) => Tie::LowHalf,
                    (Truncate(Size::Word), _) => Tie::LowHalf,
                    (And, Tie::Equal) if right.range().constant().is_some() => {
                        Tie::Masked(And.apply(wide, u64::MAX, right.range().unsigned().0))
                    }
                    _ => return Ok(Value::number(range)),
                };
                Value::Number { range, id, delta, tie }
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

/// Puts what a test has shown of one operand into it, and into its copies.
fn narrow(state: &mut State, operand: Operand, old: Value, new: Value) {
    let Operand::Register(register) = operand else { return };
    if old == new {
        return;
    }
    state.registers[register.index()] = new;
    match (old, new) {
        (Value::Number { id: tested @ 1.., delta: base, tie: first, .. }, Value::Number { range: known, .. }) => {
            let known =
                match (first, known.constant()) {
                    (Tie::Equal, _) => known,
                    (Tie::LowHalf, _) => known.low_half(),
                    (Tie::Masked(mask), Some(bits)) => Range::ANY
                        .apply(Operation::And, true, Range::exactly(!mask))
                        .apply(Operation::Or, true, Range::exactly(bits)),
                    _ => return,
                };
            state.rewrite(|value| match *value {
                Value::Number { range, id, delta, tie: tie @ (Tie::Equal | Tie::LowHalf) } if id == tested => {
                    let implied = known.apply(Operation::Add, true, Range::exactly(delta.wrapping_sub(base) as u64));
                    let implied = if tie == Tie::Equal { implied } else { implied.low_half() };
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
