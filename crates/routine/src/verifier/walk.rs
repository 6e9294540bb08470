//! Follows every path through a function.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::flow::Flow;
use super::range::Range;
use super::state::{Id, Object, Stack, State, Tie, Value};
use super::{Findings, MAX_STEPS, RoutineFacts};
use crate::instruction::Operation::{And, Multiply, ShiftLeft, ShiftRight};
use crate::instruction::{FRAME, Instruction, Operand, Operation, R0, R1, Register, Size};
use crate::{Context, Diagnostic, FunctionId, Program, cost};

/// How many states with different kinds of pointer are kept apart at one instruction.
const MAX_SHAPES: usize = 64;

/// How often a loop goes round before it must have a test that could end it. One that shifts has ended by then.
const PATIENCE: u32 = 256;

/// The widest range of a loop's count whose values are followed one by one.
const MAX_CASES: u64 = 64;

/// How closely a routine is followed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Care {
    Usual,
    /// A compiler divides an unrolled loop's count between two loops, or scales it by an element's size. Only an exact
    /// count shows that the parts fit together, so each that it may have gets a state of its own.
    EachCount,
    /// Joining loses the connection between two tests of one condition, so up to 64 paths stay apart.
    EachPath,
}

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
    care: Care,
    pub findings: &'a mut Findings,
    pub facts: RoutineFacts,
    last_id: Id,
    /// How many branches have had an outcome that was known, or operands of modest range.
    pub bounded_tests: u64,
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
        care: Care,
        findings: &'a mut Findings,
    ) -> Self {
        let (facts, at) = (RoutineFacts::default(), (FunctionId(0), 0));
        Self {
            program,
            flows,
            context,
            care,
            findings,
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
        let start = State { registers, saved: Vec::new(), stack: Stack::default(), held: Vec::new(), case: 0, time: 0 };
        let ends = self.function(function, start)?;
        let longest = ends.iter().map(|end| end.time).max().unwrap_or(0);
        self.facts.worst = longest.saturating_add(cost::linking(&self.program.maps));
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
        self.findings.steps += steps;
        if self.findings.steps <= MAX_STEPS {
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
                    if let Instruction::Compute { operation: And | ShiftLeft | ShiftRight | Multiply, to, .. } =
                        instruction
                        && self.care == Care::EachCount
                        && flow.precedes_loop[at]
                        && let Some(cases) = Self::cases(&state, to, MAX_CASES)
                    {
                        running.extend(cases.into_iter().map(|state| (at, state)));
                        break Vec::new();
                    }
                    let instruction = self.as_read_here(&state, instruction)?;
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
            && last.states.iter().zip(states).all(|(before, now)| before.repeats(now) && !before.has_moved(now));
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
        let paths = if self.care == Care::EachPath { 64 } else { 1 };
        let room = MAX_SHAPES + if self.care == Care::Usual { 1 } else { 64 };
        let like = || states.iter().rposition(|other| other.is_like(&state));
        let mut partner = if states.len() < paths {
            states.iter().position(|other| other.repeats(&state) && other.is_like(&state))
        } else {
            like()
        };
        if partner.is_none() && states.len() >= room {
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

    /// Makes a masked number and its copies an unknown of their own, so that they stay related as one is counted down.
    fn untie_from_mask(&mut self, state: &mut State, register: Register) {
        if let Value::Number { id: old @ 1.., delta: start, tie: mask @ Tie::Masked(_), .. } =
            state.registers[register.index()]
        {
            let new = self.fresh_id();
            state.rewrite(|value| match *value {
                Value::Number { range, id, delta, tie } if (id, delta, tie) == (old, start, mask) => {
                    Some(Value::Number { range, id: new, delta: 0, tie: Tie::Equal })
                }
                _ => None,
            });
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
            Instruction::Compute { operation: Operation::MoveSigned(size), wide, to, with }
                if self.read(state, with)?.range().fits(size, true)
                    && (wide || self.read(state, with)?.range().fits(Size::Word, false)) =>
            {
                (to, self.share(state, with)?)
            }
            Instruction::Compute { operation: operation @ Operation::MoveSigned(_), to, with, wide } => {
                let value = self.share(state, with)?;
                (to, self.compute(operation, wide, value, value)?)
            }
            Instruction::Compute { operation, wide, to, with } => {
                if let (Operation::Add | Operation::Subtract, Operand::Immediate(_)) = (operation, with) {
                    self.untie_from_mask(state, to);
                }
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
            Instruction::Fetch { size, to, base, .. } => {
                (to, self.read(state, base).map(|_| Value::number(Range::ANY.extend(size, false)))?)
            }
            Instruction::Forget { offset, size } => {
                let start = i64::from(offset) - i64::from(self.depth - self.program.functions[self.at.0.0].frame);
                let [start, end] = [start, start + i64::from(size)].map(|at| at.clamp(i32::MIN.into(), 0) as i32);
                state.stack.clobber(start, end);
                return Ok(());
            }
            Instruction::Unreachable(objection) => return self.refuse(objection.message, objection.help),
            Instruction::Count(_)
            | Instruction::Jump { .. }
            | Instruction::Branch { .. }
            | Instruction::Call(_)
            | Instruction::Exit => {
                return Ok(());
            }
        };
        state.registers[to.index()] = value;
        Ok(())
    }
}
