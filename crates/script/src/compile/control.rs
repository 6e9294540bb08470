//! Statements, branches and loops.

use routine::instruction::{Condition, Instruction, Operation, R0, R1, R2, R3, R4, R6, R7, R8, R9, Register, Size};
use routine::types::Type;
use routine::{Builder, Helper, Label, MAX_REPEATS, Origin};

use super::expressions::is_signed;
use super::values::{Value, unify};
use super::{CONTEXT_SLOT, Compiler, RETURN_SLOT};
use crate::refusal::Outcome;
use crate::syntax::{CInteger, Expression, Form};

const MAX_UNROLL: i64 = 100;

#[derive(Clone, Copy)]
pub(super) enum Loop {
    While {
        again: Label,
        end: Label,
    },
    /// The body is a callback, which returns 1 to stop.
    For,
}

/// Whether an expression is commonly written for what it does, though it also has a value.
fn has_effect(expression: &Expression) -> bool {
    match &expression.form {
        Form::Call(name, _) => name == "delete",
        Form::Block(_, last) => last.as_deref().is_none_or(has_effect),
        Form::If(_, chosen, _) => has_effect(chosen),
        form => matches!(form, Form::Assign { .. }),
    }
}

impl<'a> Compiler<'a> {
    pub(super) fn statement(&mut self, statement: &'a Expression) {
        let (top, destination) = (self.top, self.destination.take());
        let outcome = self.value(statement);
        self.destination = destination;
        let mut last = statement;
        while let Form::Block(_, Some(value)) = &last.form {
            last = value;
        }
        if self.note(outcome).is_some_and(|value| value.kind != Type::Void) && !has_effect(last) {
            self.caution(last.origin, "Return value discarded. Write `_ = …` if that is meant.");
        }
        self.top = top.max(self.floor);
    }

    pub(super) fn block(&mut self, statements: &'a [Expression], value: Option<&'a Expression>) -> Outcome<Value> {
        let leaves = |statement: &Expression| match &statement.form {
            Form::Call(name, _) | Form::Name(name) => name == "exit",
            form => matches!(form, Form::Return(_) | Form::Break | Form::Continue),
        };
        if let Some(unreachable) = statements.iter().chain(value).skip_while(|statement| !leaves(statement)).nth(1) {
            self.caution(unreachable.origin, "Unreachable statement.");
        }
        statements.iter().for_each(|statement| self.statement(statement));
        value.map_or(Ok(Value::NOTHING), |value| self.value(value))
    }

    /// `value ?: otherwise`
    pub(super) fn unless_false(&mut self, value: &'a Expression, otherwise: &'a Expression) -> Outcome<Value> {
        let (first, store_first) = (self.held(value)?, self.code.label());
        let truth = self.cast(first.clone(), &Type::Bool)?;
        self.load(R0, &truth)?;
        self.code.branch(R0, Condition::NotEqual, 0, store_first);
        let second = self.owned(otherwise)?;
        self.merge(&first, store_first, &second)
    }

    /// Joins the branch in hand, which gives `second`, with one that has jumped to `store_first`.
    fn merge(&mut self, first: &Value, store_first: Label, second: &Value) -> Outcome<Value> {
        let Some(kind) = unify(&first.kind, &second.kind) else {
            let (first, second) = (self.records.name(&first.kind), self.records.name(&second.kind));
            return self.refuse(format!("one branch gives {first}, and the other {second}"), "make both of one type");
        };
        let (result, end) = (self.temporary(&kind)?, self.code.label());
        self.store(result, &kind, second)?;
        self.code.jump(end);
        self.code.bind(store_first);
        self.store(result, &kind, first)?;
        self.code.bind(end);
        Ok(Value::at(kind, result))
    }

    pub(super) fn choose(
        &mut self,
        condition: &'a Expression,
        chosen: &'a Expression,
        otherwise: Option<&'a Expression>,
        c_type: Option<CInteger>,
    ) -> Outcome<Value> {
        let (untrue, store_chosen) = (self.code.label(), self.code.label());
        let tested = self.test(condition, false, untrue);
        let otherwise = match (self.note(tested).flatten(), otherwise) {
            (Some(true), _) => return self.converted(chosen, c_type),
            (Some(false), _) => {
                return otherwise.map_or(Ok(Value::NOTHING), |otherwise| self.converted(otherwise, c_type));
            }
            (None, Some(otherwise)) => otherwise,
            (None, None) => {
                self.statement(chosen);
                self.code.bind(untrue);
                return Ok(Value::NOTHING);
            }
        };
        let branch = |this: &mut Self, code| {
            let value = this
                .converted(code, c_type)
                .and_then(|value| if value.kind == Type::Void { Ok(value) } else { this.own(value) });
            this.note(value).unwrap_or(Value::NOTHING)
        };
        // The result's type is known only after both branches, so the first one's value is stored last.
        let first = branch(self, chosen);
        self.code.jump(store_chosen);
        self.code.bind(untrue);
        let second = branch(self, otherwise);
        let are_statements = matches!(chosen.form, Form::Block(..)) && unify(&first.kind, &second.kind).is_none();
        if are_statements || first.kind == Type::Void || second.kind == Type::Void {
            self.code.bind(store_chosen);
            return Ok(Value::NOTHING);
        }
        self.merge(&first, store_chosen, &second)
    }

    pub(super) fn control(&mut self, statement: &'a Expression) -> Outcome<()> {
        match &statement.form {
            Form::While(condition, body) => {
                let keyword = Origin { end: statement.origin.end.min(statement.origin.start + 5), ..statement.origin };
                self.caution(keyword, "While loops are deprecated. Write `for ($i : START..END)`.");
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
            Form::Return(_) if self.scope != 0 => {
                return self.refuse("a macro cannot `return`", "let it give a value, and test that in the probe");
            }
            Form::Return(value) => {
                let status = value.as_deref().map(|value| self.integer(value)).transpose()?;
                status.iter().try_for_each(|status| self.fail_test_unless_zero(status))?;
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
        let (start, end) = (self.integer(start)?, self.integer(end)?);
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
        let pair = Type::tuple([key.clone(), self.reading(&placed.summary)?]);
        let (variable, kind) = self.declare_unset(name, &pair, origin)?;
        self.code.push(Instruction::Map { to: R1, map: placed.map });
        self.repeat(Helper::ForEach, R4, body, |this| {
            this.code.set(R6, R3);
            this.code.set(R7, R2);
            let copy = this.temporary(&key)?;
            this.copy((R9, copy), (R7, 0), this.records.room(&key));
            let value = this.value_at(R6, 0, &placed.summary).and_then(|value| this.hold(value))?;
            let pair = this.tuple(vec![Value::at(key, copy), value])?;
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
