//! Statements, branches and loops.

use routine::instruction::{Condition, Instruction, Operation, R0, R1, R2, R3, R4, R6, R7, R8, R9, Register, Size};
use routine::types::Type;
use routine::{Builder, Helper, Label, MAX_REPEATS, Origin};

use super::expressions::is_signed;
use super::values::{Value, unify};
use super::{CONTEXT_SLOT, Compiler, RETURN_SLOT};
use crate::refusal::Outcome;
use crate::syntax::{Expression, Form};

const MAX_UNROLL: i64 = 1000;

#[derive(Clone, Copy)]
pub(super) enum Loop {
    While {
        again: Label,
        end: Label,
    },
    /// The body is a callback, which returns 1 to stop.
    For,
}

impl<'a> Compiler<'a> {
    pub(super) fn statement(&mut self, statement: &'a Expression) {
        let top = self.top;
        let outcome = self.value(statement);
        self.note(outcome);
        self.top = top.max(self.floor);
    }

    pub(super) fn choose(
        &mut self,
        condition: &'a Expression,
        chosen: &'a Expression,
        otherwise: Option<&'a Expression>,
    ) -> Outcome<Value> {
        let (untrue, store_chosen, end) = (self.code.label(), self.code.label(), self.code.label());
        let tested = self.test(condition, false, untrue);
        let otherwise = match (self.note(tested).flatten(), otherwise) {
            (Some(true), _) => return self.value(chosen),
            (Some(false), _) => return otherwise.map_or(Ok(Value::NOTHING), |otherwise| self.value(otherwise)),
            (None, Some(otherwise)) => otherwise,
            (None, None) => {
                self.statement(chosen);
                self.code.bind(untrue);
                return Ok(Value::NOTHING);
            }
        };
        let branch = |this: &mut Self, code| {
            let value =
                this.value(code).and_then(|value| if value.kind == Type::Void { Ok(value) } else { this.own(value) });
            this.note(value).unwrap_or(Value::NOTHING)
        };
        // The result's type is known only after both branches, so the first one's value is stored last.
        let first = branch(self, chosen);
        self.code.jump(store_chosen);
        self.code.bind(untrue);
        let second = branch(self, otherwise);
        let Some(kind) = unify(&first.kind, &second.kind).filter(|kind| *kind != Type::Void) else {
            self.code.bind(store_chosen);
            if matches!(chosen.form, Form::Block(..)) || first.kind == Type::Void || second.kind == Type::Void {
                return Ok(Value::NOTHING);
            }
            let (first, second) = (self.records.name(&first.kind), self.records.name(&second.kind));
            return self.refuse(format!("one branch gives {first}, and the other {second}"), "make both of one type");
        };
        let result = self.temporary(&kind)?;
        self.store(result, &kind, &second)?;
        self.code.jump(end);
        self.code.bind(store_chosen);
        self.store(result, &kind, &first)?;
        self.code.bind(end);
        Ok(Value::at(kind, result))
    }

    pub(super) fn control(&mut self, statement: &'a Expression) -> Outcome<()> {
        match &statement.form {
            Form::While(condition, body) => {
                let (again, end) = (self.code.label(), self.code.label());
                self.code.bind(again);
                let tested = self.jump_if(condition, false, end);
                self.note(tested);
                self.loops.push(Loop::While { again, end });
                self.statement(body);
                self.loops.pop();
                self.code.jump(again);
                self.code.bind(end);
            }
            Form::Unroll(count, body) => match self.constant(count)? {
                count @ 1..=MAX_UNROLL => (0..count).for_each(|_| self.statement(body)),
                _ => {
                    return self.refuse(
                        format!("`unroll` takes a count from 1 to {MAX_UNROLL}"),
                        "use `for ($i : 0..N)` for more",
                    );
                }
            },
            Form::For { variable, over, end: Some(end), body } => {
                self.scoped(|this| this.over_range(variable, over, end, body, statement.origin))?
            }
            Form::For { variable, over, end: None, body } => {
                self.scoped(|this| this.over_map(variable, over, body, statement.origin))?
            }
            Form::Return(value) => {
                value.iter().for_each(|value| self.statement(value));
                self.return_now();
            }
            form => match (self.loops.last().copied(), matches!(form, Form::Break)) {
                (Some(Loop::While { again, end }), stop) => self.code.jump(if stop { end } else { again }),
                (Some(Loop::For), stop) => self.leave(stop.into()),
                (None, _) => return self.refuse("this is not inside a loop", "use `return` to leave the probe"),
            },
        }
        Ok(())
    }

    pub(super) fn return_now(&mut self) {
        if self.callbacks > 0 {
            self.code.store(R9, RETURN_SLOT, 1);
            self.returns_from_callback = true;
        }
        self.leave((self.callbacks > 0).into());
    }

    fn over_range(
        &mut self,
        name: &str,
        start: &'a Expression,
        end: &'a Expression,
        body: &'a Expression,
        origin: Origin,
    ) -> Outcome<()> {
        let (start, end) = (self.held(start)?, self.held(end)?);
        let signed = is_signed(&start.kind) && is_signed(&end.kind);
        let (variable, _) = self.declare_unset(name, &Type::integer(8, signed), origin)?;
        let after = self.code.label();
        self.load(R1, &end)?;
        self.load(R0, &start)?;
        self.code.branch(R1, if signed { Condition::LessOrEqual } else { Condition::BelowOrEqual }, R0, after);
        self.code.compute(Operation::Subtract, R1, R0);
        // The helper counts in 32 bits. In the target the verifier must find a bound, and informer's own probes get one.
        let fits = self.code.label();
        if self.in_target() {
            self.code.branch(R1, Condition::BelowOrEqual, i32::MAX, fits);
            self.code.set(R1, i32::MAX);
        } else {
            self.code.branch(R1, Condition::BelowOrEqual, MAX_REPEATS as i32, fits);
            self.complain(&format!("this loop was left out: it would go round more than {MAX_REPEATS} times"))?;
            self.code.jump(after);
        }
        self.code.bind(fits);
        self.repeat(Helper::Repeat, R2, body, |this| {
            this.load(R0, &start)?;
            this.code.compute(Operation::Add, R0, R1);
            this.code.store(R9, variable, R0);
            Ok(())
        })?;
        self.code.bind(after);
        Ok(())
    }

    fn over_map(&mut self, name: &str, map: &'a Expression, body: &'a Expression, origin: Origin) -> Outcome<()> {
        let map = self.whole_map(map)?;
        let placed = self.place_for_reading(&map)?;
        let Some(key) = placed.key.clone() else {
            return self.refuse(format!("{map} has no keys to loop over"), "use its value directly");
        };
        let pair = Type::Tuple([key.clone(), self.reading(&placed.summary)?].into());
        let (variable, kind) = self.declare_unset(name, &pair, origin)?;
        self.code.push(Instruction::Map { to: R1, map: placed.map });
        self.repeat(Helper::ForEach, R4, body, |this| {
            this.code.set(R6, R3);
            this.code.set(R7, R2);
            let copy = this.temporary(&key)?;
            this.copy((R9, copy), (R7, 0), this.records.room(&key));
            let value = this.value_at(R6, 0, &placed.summary).and_then(|value| this.hold(value))?;
            let pair = this.tuple(&[Value::at(key, copy), value])?;
            this.store(variable, &kind, &pair)
        })
    }

    /// Calls a helper, whose first argument is in r1, with `body` as its callback. That gets the frame in `frame`.
    fn repeat(
        &mut self,
        helper: Helper,
        frame: Register,
        body: &'a Expression,
        begin: impl FnOnce(&mut Self) -> Outcome<()>,
    ) -> Outcome<()> {
        let inner = Builder::new("for", self.code.origin);
        let (outer, returned) =
            (std::mem::replace(&mut self.code, inner), std::mem::take(&mut self.returns_from_callback));
        self.callbacks += 1;
        self.loops.push(Loop::For);
        let begun = begin(self);
        self.statement(body);
        self.leave(0);
        self.loops.pop();
        self.callbacks -= 1;
        let prologue = [
            Instruction::Compute { operation: Operation::Move, wide: true, to: R9, with: frame.into() },
            Instruction::Load { size: Size::Double, signed: false, to: R8, base: R9, offset: CONTEXT_SLOT },
        ];
        let inner = std::mem::replace(&mut self.code, outer);
        let function = self.add_function(inner, &prologue[..1 + usize::from(self.uses_context)], 0);
        let returns = self.returns_from_callback;
        if returns {
            self.code.store(self.base(), RETURN_SLOT, 0);
        }
        self.code.push(Instruction::Function { to: R2, function });
        self.code.set(R3, self.base());
        self.code.set(R4, 0);
        self.code.helper(helper);
        if returns {
            let onward = self.code.label();
            self.code.load(R0, self.base(), RETURN_SLOT);
            self.code.branch(R0, Condition::Equal, 0, onward);
            self.return_now();
            self.code.bind(onward);
        }
        self.returns_from_callback |= returned;
        begun
    }
}
