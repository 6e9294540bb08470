//! Follows every path through a function.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::flow::Flow;
use super::range::Range;
use super::state::{Id, Object, Stack, State, Tie, Value};
use super::{Calls, MAX_STEPS, RoutineFacts};
use crate::instruction::{Condition, FRAME, Instruction, Operand, Operation, R0, R1, Register, Size};
use crate::{Context, Diagnostic, FunctionId, Program, cost};

/// How many states with different kinds of pointer are kept apart at one instruction.
const MAX_SHAPES: usize = 64;

/// How often a loop goes round before it must have a test that could end it. One that shifts has ended by then.
const PATIENCE: u32 = 256;

/// How a loop stood when it last went round.
#[derive(Default)]
struct Round {
    states: Vec<State>,
    count: u32,
    bounded_tests: u64,
}

pub(super) type Verdict<T> = Result<T, Diagnostic>;

pub(super) struct Walk<'a> {
    pub program: &'a Program,
    flows: &'a [Flow],
    pub context: Context,
    /// How many states of one shape are kept apart at one instruction.
    paths: usize,
    pub calls: &'a mut Calls,
    steps: &'a mut u64,
    pub facts: RoutineFacts,
    last_id: Id,
    /// How many branches have had an outcome that was known, or operands of modest range.
    bounded_tests: u64,
    /// The instruction in hand.
    pub at: (FunctionId, usize),
    /// The branch that closes the outermost loop being followed.
    open_loop: Option<(FunctionId, usize)>,
    /// The bytes of stack that the function in hand and its callers take.
    pub depth: u32,
}

impl<'a> Walk<'a> {
    pub fn new(
        program: &'a Program,
        flows: &'a [Flow],
        context: Context,
        paths: usize,
        calls: &'a mut Calls,
        steps: &'a mut u64,
    ) -> Self {
        let (facts, at) = (RoutineFacts::default(), (FunctionId(0), 0));
        Self {
            program,
            flows,
            context,
            paths,
            calls,
            steps,
            facts,
            last_id: 0,
            bounded_tests: 0,
            at,
            open_loop: None,
            depth: 0,
        }
    }

    pub fn run(mut self, function: FunctionId) -> Verdict<RoutineFacts> {
        let mut registers = [Value::Unset; Register::COUNT];
        registers[R1.index()] = Value::start_of(Object::Context);
        let start = State { registers, saved: Vec::new(), stack: Stack::default(), held: Vec::new(), time: 0 };
        let ends = self.function(function, start)?;
        self.facts.worst = ends.iter().map(|end| end.time).max().unwrap_or(0);
        Ok(self.facts)
    }

    pub fn refuse<T>(&self, message: impl AsRef<str>, help: &str) -> Verdict<T> {
        Err(super::refusal(&self.program.functions[self.at.0.0], self.at.1, message.as_ref(), help))
    }

    pub fn fresh_id(&mut self) -> Id {
        self.last_id += 1;
        self.last_id
    }

    fn spend(&mut self, steps: u64) -> Verdict<()> {
        *self.steps += steps;
        if *self.steps <= MAX_STEPS {
            return Ok(());
        }
        match self.open_loop {
            Some(branch) => {
                self.refuse_loop(branch, &format!("this loop does not end within {MAX_STEPS} instructions"))
            }
            None => self.refuse(
                format!("the verifier would follow more than {MAX_STEPS} instructions"),
                "simplify the routines",
            ),
        }
    }

    fn refuse_loop<T>(&mut self, branch: (FunctionId, usize), message: &str) -> Verdict<T> {
        self.at = branch;
        self.refuse(
            message,
            "count up to a constant, as in `i < n && i < 100`; for a long loop use `for` over a range, or bpf_loop",
        )
    }

    /// Gives the states in which the function returns.
    pub fn function(&mut self, id: FunctionId, mut start: State) -> Verdict<Vec<State>> {
        let (function, flow) = (&self.program.functions[id.0], &self.flows[id.0]);
        let (depth, outer_loop, outermost) = (self.depth, self.open_loop, start.saved.is_empty());
        start.registers[FRAME.index()] = Value::start_of(Object::Frame { depth, size: function.frame });
        self.depth += function.frame;
        let mut waiting = BTreeMap::from([((0, 0), vec![start])]);
        let mut last_round: FxHashMap<usize, Round> = FxHashMap::default();
        let (mut returns, mut loop_end) = (Vec::new(), 0);
        while let Some(((rank, first), states)) = waiting.pop_first() {
            if rank > loop_end {
                self.open_loop = outer_loop;
            }
            if rank != flow.again[first] {
                last_round.remove(&first);
            } else {
                self.go_round(last_round.entry(first).or_default(), &states)?;
            }
            let mut running: Vec<(usize, State)> = states.into_iter().map(|state| (first, state)).collect();
            while let Some((mut at, mut state)) = running.pop() {
                let onward = loop {
                    self.at = (id, at);
                    self.spend(1 + state.weight() / 64)?;
                    let instruction = function.code[at];
                    state.time = state.time.saturating_add(cost::instruction(&instruction));
                    match instruction {
                        Instruction::Jump { target } => break vec![(target, state)],
                        Instruction::Branch { condition, wide, left, right, target } => {
                            let (taken, passed) = self.branch(state, condition, wide, left, right)?;
                            break taken
                                .map(|state| (target, state))
                                .into_iter()
                                .chain(passed.map(|state| (at + 1, state)))
                                .collect();
                        }
                        Instruction::Call(callee) => {
                            break self.call(state, callee)?.into_iter().map(|state| (at + 1, state)).collect();
                        }
                        Instruction::Exit => {
                            self.exit(state, outermost, depth, &mut returns)?;
                            break Vec::new();
                        }
                        _ => self.step(&mut state, instruction)?,
                    }
                    if flow.meeting[at + 1] {
                        break vec![(at + 1, state)];
                    }
                    at += 1;
                };
                self.at = (id, at);
                for (next, mut state) in onward {
                    let goes_back = flow.rank[next] <= flow.rank[at];
                    let rank = if goes_back { flow.again[next] } else { flow.rank[next] };
                    if goes_back && outer_loop.is_none() && (self.open_loop.is_none() || rank > loop_end) {
                        (self.open_loop, loop_end) = (Some(self.at), rank);
                    }
                    for (index, value) in state.registers.iter_mut().enumerate() {
                        if flow.live[next] >> index & 1 == 0 {
                            *value = Value::Unset;
                        }
                    }
                    self.merge(waiting.entry((rank, next)).or_default(), state)?;
                }
            }
        }
        (self.depth, self.open_loop) = (depth, outer_loop);
        Ok(returns)
    }

    /// Refuses a loop early if it shows no sign of ending, which spares following it to the limit.
    fn go_round(&mut self, last: &mut Round, states: &[State]) -> Verdict<()> {
        let repeats = last.states.len() == states.len()
            && last.states.iter().zip(states).all(|(before, now)| before.repeats(now));
        if repeats || (last.count > PATIENCE && last.bounded_tests == self.bounded_tests) {
            return self.refuse_loop(self.open_loop.unwrap_or(self.at), "nothing bounds this loop");
        }
        (last.count, last.bounded_tests) = (last.count + 1, self.bounded_tests);
        states.clone_into(&mut last.states);
        Ok(())
    }

    fn exit(&mut self, mut state: State, outermost: bool, depth: u32, returns: &mut Vec<State>) -> Verdict<()> {
        if outermost {
            self.read(&state, R0)?;
            if !state.held.is_empty() {
                return self.refuse("this returns with a record still reserved", "submit or discard it on every path");
            }
        }
        state.registers[1..].fill(Value::Unset);
        state.stack.pop(-(depth as i32));
        self.merge(returns, state)
    }

    fn merge(&mut self, states: &mut Vec<State>, state: State) -> Verdict<()> {
        self.spend(states.len() as u64 * (1 + state.weight() / 8))?;
        let like = || states.iter().rposition(|other| other.is_like(&state));
        let mut partner = if states.len() < self.paths {
            states.iter().position(|other| other.repeats(&state) && other.is_like(&state))
        } else {
            like()
        };
        if partner.is_none() && states.len() >= MAX_SHAPES + self.paths {
            partner = states.iter().rposition(|other| other.held == state.held);
            if partner.is_none() {
                return self.refuse(
                    "too many paths hold different records here",
                    "submit each record soon after reserving it",
                );
            }
        }
        match partner {
            Some(index) => states[index].join(&state, &mut self.last_id),
            None => states.push(state),
        }
        Ok(())
    }

    pub fn read(&self, state: &State, from: impl Into<Operand>) -> Verdict<Value> {
        match from.into() {
            Operand::Immediate(value) => Ok(Value::number(Range::exactly(value as u64))),
            Operand::Register(register) => match state.registers[register.index()] {
                Value::Unset => self.refuse(
                    format!("this reads r{}, which is uninitialised or no longer valid", register.index()),
                    "give the variable a value on every path, and use no record after submitting it",
                ),
                value => Ok(value),
            },
        }
    }

    /// Reads a value that is about to be copied, and marks it so that a test of one copy narrows the other.
    pub fn share(&mut self, state: &mut State, from: Operand) -> Verdict<Value> {
        if let Operand::Register(register) = from
            && let Value::Number { range, id: id @ 0, .. } = &mut state.registers[register.index()]
            && range.constant().is_none()
        {
            *id = self.fresh_id();
        }
        self.read(state, from)
    }

    fn step(&mut self, state: &mut State, instruction: Instruction) -> Verdict<()> {
        let (to, value) = match instruction {
            Instruction::Compute { operation: Operation::Move, wide, to, with } => match self.share(state, with)? {
                value if wide || value.range().fits(Size::Word, false) => (to, value),
                value => (to, self.compute(Operation::Truncate(Size::Word), true, value, Value::ANY)?),
            },
            Instruction::Compute { operation, wide, to, with } => {
                let left = if operation.reads_destination() { self.read(state, to)? } else { Value::ANY };
                (to, self.compute(operation, wide, left, self.read(state, with)?)?)
            }
            Instruction::Constant { to, value } => (to, Value::number(Range::exactly(value))),
            Instruction::Optional(to) => (to, Value::ANY),
            Instruction::Map { to, map } => (to, Value::Map(map)),
            Instruction::Function { to, function } => (to, Value::Function(function)),
            Instruction::MapValue { to, map, offset } => (
                to,
                Value::Pointer {
                    object: Object::Cell(map),
                    offset: Range::exactly(offset.into()),
                    id: 0,
                    nullable: false,
                },
            ),
            Instruction::Load { size, signed, to, base, offset } => (to, self.load(state, base, offset, size, signed)?),
            Instruction::Store { size, base, offset, value } => return self.store(state, base, offset, size, value),
            Instruction::Atomic { atomic, wide, base, offset, value } => {
                return self.atomic(state, atomic, wide, base, offset, value);
            }
            Instruction::Helper(helper) => return self.helper(state, helper),
            Instruction::Jump { .. } | Instruction::Branch { .. } | Instruction::Call(_) | Instruction::Exit => {
                return Ok(());
            }
        };
        state.registers[to.index()] = value;
        Ok(())
    }

    fn compute(&self, operation: Operation, wide: bool, left: Value, right: Value) -> Verdict<Value> {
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
    fn branch(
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
