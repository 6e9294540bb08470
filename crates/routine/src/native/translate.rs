//! Turns the instructions on a routine's paths into the graph of their values.

use rustc_hash::FxHashSet;

use super::graph::{Block, Comparison, End, Graph, Id, Value};
use super::image::Table;
use super::paths::{Exit, Instruction, Paths};
use super::shape::{FRAME_ALIGNMENT, Shape};
use super::values::Values;
use crate::Helper;
use crate::arch::{Lifter, Native};
use crate::instruction::{Condition, Objection, Operation, Size};
use crate::meaning::{Address, Base, Service, Step, pieces};

const OUTSIDE_TABLE: Objection = Objection {
    message: "this may take a branch's target from outside its table, and so lead out of the routine's own code",
    help: "bound the index first, with a test or a mask",
};
/// How many loads and stores are remembered.
const MEMORY: usize = 48;

/// What an address is a known distance from.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Root {
    Object(Base),
    Value(Id),
}

/// The bytes that are known to hold a value.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Remembered {
    root: Root,
    offset: i64,
    size: Size,
    value: Id,
}

#[derive(Clone, Default)]
struct State {
    cells: Vec<Id>,
    /// Machine code often tests a word in memory and then loads it. This makes the two one value.
    memory: Vec<Remembered>,
}

struct Translator<'a> {
    paths: &'a Paths,
    values: Values,
    state: State,
    /// The routine's context, which nothing changes.
    context: Option<Id>,
    /// Each phi at the head of a loop, with its cell.
    open_phis: Vec<(Id, usize)>,
    /// The loads whose values a test has bounded, and those of the pointers that have led to them.
    bounded: FxHashSet<Id>,
    /// The loads of `strcmp` and its kin, which name a byte several times, and mean one read.
    named_again: FxHashSet<Id>,
    rereads: Rereads,
    /// A key's padding counts, so it must not show what an earlier call has left on the stack.
    has_keys: bool,
}

/// The instructions of each block, in reverse postorder. The first block has none, and leads to the entry.
fn blocks(paths: &Paths) -> Vec<Vec<usize>> {
    let successors = |number: usize| paths.instructions[number].exit.successors();
    let (mut ways_in, mut order, mut work) = (vec![0; paths.instructions.len()], Vec::new(), vec![(0, false)]);
    while let Some((number, is_left)) = work.pop() {
        if is_left {
            order.push(number);
            continue;
        }
        ways_in[number] += 1;
        if ways_in[number] == 1 {
            work.push((number, true));
            work.extend(successors(number).into_iter().rev().map(|next| (next, false)));
        }
    }
    let mut blocks = vec![Vec::new()];
    for number in order.into_iter().rev() {
        let follows = |&last: &usize| matches!(paths.instructions[last].exit, Exit::To(next) if next == number);
        match blocks.last_mut().filter(|block| ways_in[number] == 1 && block.last().is_some_and(follows)) {
            Some(block) => block.push(number),
            None => blocks.push(vec![number]),
        }
    }
    blocks
}

/// What becomes of a second read of a word that a test has bounded. Only the first value is known to be in range.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Rereads {
    Anew,
    /// As `Anew`, and there has been one.
    Made,
    Spared,
}

/// A callback has `arguments`, and gives a result. A routine has one, its context.
pub(super) fn translate(paths: &Paths, arguments: Option<usize>, rereads: &mut Rereads) -> Graph {
    // Only a first translation shows which cells a loop leaves alone. The second knows their values inside it.
    let graph = translate_with(paths, arguments, &FxHashSet::default(), rereads);
    let (stand_ins, heads) =
        (graph.stand_ins(), graph.blocks.iter().enumerate().filter(|(number, it)| closes_loop(*number, it)));
    let cells = heads.flat_map(|(number, head)| (0..Native::CELLS).map(move |cell| (number, cell, head.values[cell])));
    let unchanged: FxHashSet<_> =
        cells.filter(|&(.., phi)| stand_ins[phi] != phi).map(|(head, cell, _)| (head, cell)).collect();
    if unchanged.is_empty() { graph } else { translate_with(paths, arguments, &unchanged, rereads) }
}

/// `unchanged` has the heads of loops, each with a cell that is the same in every round.
fn translate_with(
    paths: &Paths,
    arguments: Option<usize>,
    unchanged: &FxHashSet<(usize, usize)>,
    rereads: &mut Rereads,
) -> Graph {
    let (members, entry) = (blocks(paths), paths.instructions[0].site);
    let mut block_of = vec![0; paths.instructions.len()];
    members.iter().enumerate().for_each(|(block, numbers)| numbers.iter().for_each(|&number| block_of[number] = block));
    let empty =
        |_| Block { predecessors: Vec::new(), dominated: 0..0, values: Vec::new(), end: End::To(1), site: entry };
    let mut graph = Graph { nodes: Vec::new(), blocks: members.iter().map(empty).collect() };
    for (block, numbers) in members.iter().enumerate() {
        for next in numbers.last().map_or(vec![0], |&last| paths.instructions[last].exit.successors()) {
            let predecessors = &mut graph.blocks[block_of[next]].predecessors;
            predecessors.extend((predecessors.last() != Some(&block)).then_some(block));
        }
    }
    graph.find_dominators();
    let mut translator = Translator {
        paths,
        values: Values::new(graph, entry),
        state: State::default(),
        context: None,
        open_phis: Vec::new(),
        bounded: FxHashSet::default(),
        named_again: FxHashSet::default(),
        rereads: *rereads,
        has_keys: paths.instructions.iter().flat_map(|it| &it.meaning.steps).any(|step| {
            matches!(step, Step::Call(Service::Helper(Helper::Lookup | Helper::Update | Helper::Delete), _))
        }),
    };
    translator.begin(arguments);
    let mut ends = vec![translator.state.clone()];
    for (block, numbers) in members.iter().enumerate().skip(1) {
        translator.enter(block, &ends, unchanged);
        let made = numbers.iter().fold(Vec::new(), |_, &number| translator.instruction(number));
        let end =
            translator.end(&paths.instructions[numbers[numbers.len() - 1]], &made, &block_of, arguments.is_some());
        let (site, finished) = (translator.values.site, &mut translator.values.graph.blocks[block]);
        (finished.end, finished.site) = (end, site);
        ends.push(std::mem::take(&mut translator.state));
    }
    *rereads = translator.rereads;
    let mut graph = translator.values.graph;
    for (phi, cell) in translator.open_phis {
        let predecessors = &graph.blocks[graph.nodes[phi].block].predecessors;
        graph.nodes[phi].value = Value::Phi(predecessors.iter().map(|&it| ends[it].cells[cell]).collect());
    }
    graph
}

fn closes_loop(number: usize, block: &Block) -> bool {
    block.predecessors.iter().any(|&predecessor| predecessor >= number)
}

/// Of the frame, in bytes.
pub(super) fn frame_size(paths: &Paths) -> i64 {
    (paths.frame + FRAME_ALIGNMENT - 1) / FRAME_ALIGNMENT * FRAME_ALIGNMENT
}

impl Translator<'_> {
    /// The registers and the stack start as zeros, so padding and what else the code leaves unset is no stale data.
    fn begin(&mut self, arguments: Option<usize>) {
        self.state.cells = vec![self.values.constant(0); Native::CELLS];
        for (index, cell) in Native::ARGUMENTS.iter().enumerate().take(arguments.unwrap_or(1)) {
            self.state.cells[cell.0] = self.values.add(Value::Argument(index), 64);
        }
        self.context = arguments.is_none().then(|| self.state.cells[Native::ARGUMENTS[0].0]);
        self.zero_below(0);
    }

    fn zero_below(&mut self, stack: i64) {
        let offset = -frame_size(self.paths);
        let frame = [
            self.values.address(Address { base: Base::Frame, offset }),
            self.values.constant((stack - offset).max(0) as u64),
        ];
        self.values.add(Value::Call(Service::Helper(Helper::Zero), frame.into()), 64);
    }

    /// The comparison that a value stands for, which is about to decide something.
    fn deciding(&mut self, holds: Id) -> Comparison {
        const MOST_STEPS: usize = 32;
        let (comparison, graph) = (self.values.condition(holds), &self.values.graph);
        let is_equality = matches!(comparison.condition, Condition::Equal | Condition::NotEqual);
        let is_bound =
            !is_equality || comparison.operands.iter().any(|&it| graph.constant(it).is_some_and(|it| it != 0));
        let mut work = if is_bound { comparison.operands.to_vec() } else { Vec::new() };
        for _ in 0..MOST_STEPS {
            let Some(id) = work.pop() else { break };
            match graph[id] {
                Value::Load(_, base, _) => work.extend(self.bounded.insert(id).then_some(base)),
                // A test of some bits bounds nothing.
                Value::Compute(Operation::And, ..) if is_equality => {}
                Value::Compute(_, _, operands) | Value::Insert(_, operands) => work.extend(operands),
                _ => {}
            }
        }
        comparison
    }

    /// The phis at the head of a loop are completed once all blocks are done.
    fn enter(&mut self, block: usize, ends: &[State], unchanged: &FxHashSet<(usize, usize)>) {
        let is_head = closes_loop(block, &self.values.graph.blocks[block]);
        let earlier: Vec<&State> =
            self.values.graph.blocks[block].predecessors.iter().filter_map(|&it| ends.get(it)).collect();
        self.values.block = block;
        for cell in 0..Native::CELLS {
            let operands: Vec<Id> = earlier.iter().map(|state| state.cells[cell]).collect();
            let bits = operands.iter().map(|&operand| self.values.bits(operand)).max().filter(|_| !is_head);
            let is_one = (!is_head || unchanged.contains(&(block, cell)))
                && operands.iter().all(|&operand| operand == operands[0]);
            self.state.cells.push(if is_one {
                operands[0]
            } else {
                self.values.add(Value::Phi(operands), bits.unwrap_or(64))
            });
            self.open_phis.extend((is_head && !is_one).then_some((self.state.cells[cell], cell)));
        }
        let is_everywhere = |it: &&Remembered| !is_head && earlier.iter().all(|state| state.memory.contains(it));
        self.state.memory = earlier[0].memory.iter().filter(is_everywhere).copied().collect();
    }

    /// Gives the value of each step.
    fn instruction(&mut self, number: usize) -> Vec<Id> {
        let instruction = &self.paths.instructions[number];
        self.values.site = instruction.site;
        for (cell, shape) in instruction.facts.cells() {
            match *shape {
                Shape::Number(number) => self.state.cells[cell.0] = self.values.constant(number),
                Shape::Address(address) => self.state.cells[cell.0] = self.values.address(address),
                _ => {}
            }
        }
        let mut made: Vec<Id> = Vec::new();
        for (index, step) in instruction.meaning.steps.iter().enumerate() {
            if let (Step::Load(size, address), Some(&table)) = (step, self.paths.lookups.get(&(number, index))) {
                self.expect_within(table, *size, made[*address]);
            }
            let value = self.step(step, &made);
            self.named_again
                .extend(matches!((step, instruction.address.base), (Step::Load(..), Base::Import(_))).then_some(value));
            made.push(value);
        }
        made
    }

    fn step(&mut self, step: &Step, made: &[Id]) -> Id {
        let values = &mut self.values;
        match *step {
            Step::Constant(number) => values.constant(number),
            Step::Address(address) => values.address(address),
            Step::Get(cell) => self.state.cells[cell.0],
            Step::Set(cell, value) => std::mem::replace(&mut self.state.cells[cell.0], made[value]),
            Step::Compute(operation, wide, left, right) => values.compute(operation, wide, made[left], made[right]),
            Step::Insert(size, old, low) => values.insert(size, made[old], made[low]),
            Step::Test(condition, wide, left, right) => values.test(condition, wide, made[left], made[right]),
            Step::Select(condition, chosen, otherwise) => {
                self.deciding(made[condition]);
                self.values.select(made[condition], made[chosen], made[otherwise])
            }
            Step::Load(size, address) => self.load(size, made[address]),
            Step::Store { size, address, value, .. } => self.store(size, made[address], made[value]),
            Step::Atomic { atomic, wide, address, value, expected } => {
                self.forget(made[address], Size::of_width(wide));
                let expected = if atomic == crate::instruction::Atomic::CompareExchange { expected } else { value };
                self.values.add(
                    Value::Atomic(atomic, wide, [address, value, expected].map(|it| made[it])),
                    Size::of_width(wide).bits(),
                )
            }
            Step::Expect(holds, objection) => self.expect(made[holds], objection),
            Step::Call(service, ref arguments) => self.call(service, arguments.iter().map(|&it| made[it]).collect()),
        }
    }

    fn expect(&mut self, holds: Id, objection: &'static Objection) -> Id {
        if self.values.graph.constant(holds) == Some(1) {
            return holds;
        }
        let comparison = self.values.condition(holds);
        self.values.add(Value::Expect(comparison, objection), 0)
    }

    fn expect_within(&mut self, table: Table, size: Size, address: Id) {
        let (start, last) = (
            self.values.address(table.start),
            self.values.constant((table.size - i64::from(size.bytes())).max(0) as u64),
        );
        let offset = self.values.compute(Operation::Subtract, true, address, start);
        let is_inside = self.values.test(Condition::BelowOrEqual, true, offset, last);
        self.expect(is_inside, &OUTSIDE_TABLE);
    }

    fn place(&self, address: Id) -> (Root, i64) {
        match (&self.values.graph[address], self.values.split(address)) {
            (&Value::Address(Address { base, offset }), _) => (Root::Object(base), offset),
            (_, (start, offset)) => (Root::Value(start), offset),
        }
    }

    /// An instruction's base and its offset.
    fn operand(&self, address: Id) -> (Id, i32) {
        let (start, offset) = self.values.split(address);
        i16::try_from(offset).map_or((address, 0), |offset| (start, offset.into()))
    }

    fn remember(&mut self, address: Id, size: Size, value: Id) {
        let (root, offset) = self.place(address);
        self.state.memory.drain(..self.state.memory.len().saturating_sub(MEMORY));
        self.state.memory.push(Remembered { root, offset, size, value });
    }

    /// Drops what a write may change.
    fn forget(&mut self, address: Id, size: Size) {
        let ((root, offset), context) = (self.place(address), self.context.map(Root::Value));
        // The verifier keeps an indexed write inside the object that it starts from.
        let object = |root: Root| match root {
            Root::Object(base) => Some(base),
            Root::Value(id) => match self.values.graph[id] {
                Value::Compute(Operation::Add, true, terms) => {
                    terms.into_iter().find_map(|term| self.values.graph.address(term)).map(|it| it.base)
                }
                _ => None,
            },
        };
        self.state.memory.retain(|it| match (object(it.root), object(root)) {
            _ if it.root == root => {
                it.offset.wrapping_sub(offset) as u64 >= size.bytes().into()
                    && offset.wrapping_sub(it.offset) as u64 >= it.size.bytes().into()
            }
            (Some(one), Some(other)) => one != other,
            _ => Some(it.root) == context,
        });
    }

    fn load(&mut self, size: Size, address: Id) -> Id {
        let place = self.place(address);
        let known =
            self.state.memory.iter().rfind(|it| (it.root, it.offset) == place && it.size.bytes() >= size.bytes());
        // Another thread may change the word, and a routine may read it again to learn that.
        let is_private = place.0 == Root::Object(Base::Frame) || Some(place.0) == self.context.map(Root::Value);
        let stands = |it: &&Remembered| {
            is_private
                || self.named_again.contains(&it.value)
                || (self.rereads == Rereads::Spared && self.bounded.contains(&it.value))
                || !matches!(self.values.graph[it.value], Value::Load(..))
        };
        if let Some(&Remembered { value, .. }) = known.filter(stands) {
            return self.values.cut(size, value);
        }
        if known.is_some_and(|it| self.bounded.contains(&it.value)) {
            self.rereads = Rereads::Made;
        }
        let (base, offset) = self.operand(address);
        let value = self.values.add(Value::Load(size, base, offset), size.bits());
        self.remember(address, size, value);
        value
    }

    fn store(&mut self, size: Size, address: Id, value: Id) -> Id {
        // The verifier relates the word on the stack to the value only if that fits.
        let ((base, offset), value) = (self.operand(address), self.values.cut(size, value));
        self.forget(address, size);
        self.remember(address, size, value);
        self.values.add(Value::Store(size, [base, value], offset), 0)
    }

    fn call(&mut self, service: Service, arguments: Vec<Id>) -> Id {
        let short = arguments.get(1).and_then(|&size| pieces(self.values.graph.constant(size)?));
        let (Service::Helper(helper @ (Helper::Gather | Helper::Fill)), Some(pieces)) = (service, short) else {
            let context = self.context.map(Root::Value);
            self.state.memory.retain(|it| Some(it.root) == context);
            return self.values.add(Value::Call(service, arguments), 64);
        };
        let mut stores = Vec::new();
        for (at, size) in pieces {
            let at = self.values.constant(at);
            let [to, from] =
                [arguments[0], arguments[2]].map(|start| self.values.compute(Operation::Add, true, start, at));
            stores.push((size, to, if helper == Helper::Fill { arguments[2] } else { self.load(size, from) }));
        }
        stores.into_iter().fold(arguments[0], |_, (size, to, value)| self.store(size, to, value))
    }

    fn end(&mut self, last: &Instruction, made: &[Id], block_of: &[usize], gives_result: bool) -> End {
        let is_import = matches!(last.address.base, Base::Import(_));
        match last.exit {
            Exit::To(next) => End::To(block_of[next]),
            Exit::Back(next, stack) => {
                if self.has_keys && !is_import {
                    self.zero_below(stack);
                }
                self.values.add(Value::Release(stack), 0);
                self.state.memory.retain(|it| it.root != Root::Object(Base::Frame) || it.offset >= stack);
                End::To(block_of[next])
            }
            Exit::Branch(condition, taken, passed) => {
                End::Branch(self.deciding(made[condition]), block_of[taken], block_of[passed])
            }
            Exit::Switch(value, ref cases) => {
                End::Switch(made[value], cases.iter().map(|&(at, next)| (at, block_of[next])).collect())
            }
            Exit::Return => {
                End::Return(if gives_result { self.state.cells[Native::RESULT.0] } else { self.values.constant(0) })
            }
            Exit::Abandon => End::Abandon,
        }
    }
}
