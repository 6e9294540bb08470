//! Writes the graph as the verifier's instructions.
//!
//! The frame has the machine code's stack at its top, and below that the slots. r0 to r2 hold operands on their way.

use super::graph::{Comparison, End, Graph, Id, Value};
use super::homes::{Home, Homes};
use super::paths::Followed;
use super::shape::FRAME_ALIGNMENT;
use crate::helper::Argument;
use crate::instruction::{Atomic, Condition, FRAME, Fault, Instruction, Operand, Operation, R0, R1, R2, Register};
use crate::meaning::{Address, Base, Service};
use crate::{Builder, Function, FunctionId, Helper, Label, MapId, Origin};

/// What an address in the object stands for.
pub(super) enum Referent {
    Map(MapId),
    Data(MapId, i32),
    Number(u64),
}

/// The rest of the object.
pub(super) trait Links {
    /// `site` refers to it.
    fn referent(&mut self, site: Address, address: Address) -> Followed<Referent>;
    fn callback(&mut self, site: Address, entry: Option<Address>, arguments: usize) -> Followed<FunctionId>;
    fn printk(&mut self) -> FunctionId;
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Source {
    At(Home),
    Literal(Id),
}

struct Lowering<'a> {
    graph: &'a Graph,
    homes: Homes,
    links: &'a mut dyn Links,
    code: Builder,
    /// Where each instruction comes from, and the next ones.
    sites: Vec<Address>,
    site: Address,
    labels: Vec<Label>,
    stack: i32,
}

/// `stack` is the size of the machine code's. Gives the site of each instruction too.
pub(super) fn lower(graph: &Graph, stack: i64, links: &mut dyn Links) -> Followed<(Function, Vec<Address>)> {
    let (mut code, homes) = (Builder::new("", Origin::UNKNOWN), Homes::new(graph));
    let labels = graph.blocks.iter().map(|_| code.label()).collect();
    let mut lowering = Lowering {
        graph,
        homes,
        links,
        code,
        sites: Vec::new(),
        site: graph.blocks[0].site,
        labels,
        stack: stack as i32,
    };
    let arguments = graph.blocks[0].values.iter().filter_map(|&id| match graph[id] {
        Value::Argument(index) => Some((lowering.homes.of(id)?, Source::At(Home::Register(Register(index as u8 + 1))))),
        _ => None,
    });
    lowering.move_all(arguments.collect())?;
    (0..graph.blocks.len()).try_for_each(|block| lowering.block(block))?;
    lowering.come_from(lowering.site);
    let frame = (stack as u32 + 8 * lowering.homes.slots as u32).next_multiple_of(FRAME_ALIGNMENT as u32);
    Ok((lowering.code.finish(&[], frame), lowering.sites))
}

impl Lowering<'_> {
    fn come_from(&mut self, site: Address) {
        self.sites.resize(self.code.length(), std::mem::replace(&mut self.site, site));
    }

    fn slot(&self, slot: usize) -> i32 {
        -self.stack - 8 * (slot as i32 + 1)
    }

    fn source(&self, id: Id) -> Source {
        self.homes.of(id).map_or(Source::Literal(id), Source::At)
    }

    /// A register and an offset that add up to the address.
    fn based(&mut self, address: Address, spare: Register) -> Followed<(Register, i32)> {
        if address.base == Base::Frame {
            return Ok((FRAME, address.offset.clamp(-1 << 30, 1 << 30) as i32));
        }
        let (instruction, offset) = match self.links.referent(self.site, address)? {
            Referent::Map(map) => (Instruction::Map { to: spare, map }, 0),
            Referent::Number(value) => (Instruction::Constant { to: spare, value }, 0),
            Referent::Data(map, offset) => (Instruction::MapValue { to: spare, map, offset: 0 }, offset),
        };
        self.code.push(instruction);
        Ok((spare, offset))
    }

    fn fetch(&mut self, to: Register, source: Source) -> Followed<()> {
        match (source, if let Source::Literal(id) = source { Some(&self.graph[id]) } else { None }) {
            (Source::At(Home::Register(from)), _) if from == to => {}
            (Source::At(Home::Register(from)), _) => self.code.set(to, from),
            (Source::At(Home::Slot(slot)), _) => self.code.load(to, FRAME, self.slot(slot)),
            (_, Some(&Value::Address(address))) => {
                let (base, offset) = self.based(address, to)?;
                self.fetch(to, Source::At(Home::Register(base)))?;
                if offset != 0 {
                    self.code.compute(Operation::Add, to, offset);
                }
            }
            (_, value) => self.code.constant(to, if let Some(&Value::Constant(number)) = value { number } else { 0 }),
        }
        Ok(())
    }

    fn register(&mut self, source: Source, spare: Register) -> Followed<Register> {
        if let Source::At(Home::Register(register)) = source {
            Ok(register)
        } else {
            self.fetch(spare, source).map(|()| spare)
        }
    }

    fn operand(&mut self, id: Id, wide: bool, spare: Register) -> Followed<Operand> {
        match self.graph.constant(id) {
            Some(number) if !wide || i32::try_from(number as i64).is_ok() => Ok((number as i32).into()),
            _ => self.register(self.source(id), spare).map(Operand::Register),
        }
    }

    fn memory(&mut self, address: Id, offset: i32) -> Followed<(Register, i32)> {
        match self.graph[address] {
            Value::Address(address) => self.based(address.plus(offset.into()), R1),
            _ => Ok((self.register(self.source(address), R1)?, offset)),
        }
    }

    fn put(&mut self, to: Option<Home>, source: Source) -> Followed<()> {
        match to {
            Some(Home::Register(to)) => self.fetch(to, source)?,
            Some(Home::Slot(slot)) if source != Source::At(Home::Slot(slot)) => {
                let from = self.register(source, R1)?;
                self.code.store(FRAME, self.slot(slot), from);
            }
            _ => {}
        }
        Ok(())
    }

    /// As if all at once.
    fn move_all(&mut self, mut moves: Vec<(Home, Source)>) -> Followed<()> {
        moves.retain(|&(to, from)| Source::At(to) != from);
        while let Some(&(first, _)) = moves.first() {
            match moves.iter().position(|&(to, _)| moves.iter().all(|other| other.1 != Source::At(to))) {
                Some(free) => {
                    let (to, from) = moves.swap_remove(free);
                    self.put(Some(to), from)?;
                }
                None => {
                    self.fetch(R0, Source::At(first))?;
                    moves
                        .iter_mut()
                        .filter(|it| it.1 == Source::At(first))
                        .for_each(|it| it.1 = Source::At(Home::Register(R0)));
                }
            }
        }
        Ok(())
    }

    /// Gives the operands that were fetched from slots, which the verifier may have learnt more of than of the slots.
    fn branch(
        &mut self,
        Comparison { condition, wide, operands }: Comparison,
        target: Label,
    ) -> Followed<Vec<(Home, Register)>> {
        let (left, right) = (self.register(self.source(operands[0]), R0)?, self.operand(operands[1], wide, R1)?);
        self.code.test(left, condition, wide, right, target);
        let fetched =
            operands.into_iter().zip([R0, R1]).filter(|_| operands.iter().all(|&it| self.graph.constant(it).is_none()));
        Ok(fetched
            .filter_map(|(id, register)| Some((self.homes.of(id).filter(|it| matches!(it, Home::Slot(_)))?, register)))
            .collect())
    }

    fn block(&mut self, number: usize) -> Followed<()> {
        let block = &self.graph.blocks[number];
        self.code.bind(self.labels[number]);
        // The verifier keeps paths apart while a word holds a pointer on only some of them.
        for free in self.homes.free_slots(number).into_iter().filter(|_| block.predecessors.len() > 1) {
            self.code.push(Instruction::Forget { offset: self.slot(free.end - 1), size: 8 * free.len() as u32 });
        }
        for &id in &block.values {
            self.come_from(self.graph.nodes[id].site);
            self.value(id)?;
        }
        self.come_from(block.site);
        match block.end {
            End::To(next) => self.go(number, next, &[], true)?,
            End::Branch(comparison, taken, passed) => {
                let (near, far) = if taken == number + 1 { (taken, passed) } else { (passed, taken) };
                let onward = self.code.label();
                let fetched = self.branch(if near == taken { comparison } else { comparison.negated() }, onward)?;
                self.go(number, far, &fetched, false)?;
                self.code.bind(onward);
                self.go(number, near, &fetched, true)?;
            }
            End::Switch(value, ref cases) => {
                self.fetch(R2, self.source(value))?;
                for &(address, next) in cases {
                    let (other, (base, offset)) = (self.code.label(), self.based(address, R1)?);
                    self.code.compute(Operation::Add, base, offset);
                    self.code.branch(R2, Condition::NotEqual, base, other);
                    self.go(number, next, &[], false)?;
                    self.code.bind(other);
                }
                self.abandon();
            }
            End::Return(value) => {
                self.fetch(R0, self.source(value))?;
                self.code.push(Instruction::Exit);
            }
            End::Abandon => self.abandon(),
        }
        Ok(())
    }

    /// A callback's result asks for no further call.
    fn abandon(&mut self) {
        self.code.push(Instruction::Count(Fault::Abandoned));
        self.code.set(R0, 1);
        self.code.push(Instruction::Exit);
    }

    fn go(&mut self, from: usize, to: usize, fetched: &[(Home, Register)], is_last: bool) -> Followed<()> {
        fetched.iter().try_for_each(|&(home, register)| self.put(Some(home), Source::At(Home::Register(register))))?;
        let block = &self.graph.blocks[to];
        let way = block.predecessors.iter().position(|&it| it == from).unwrap_or(0);
        let phis = block.values.iter().filter_map(|&id| match &self.graph[id] {
            Value::Phi(operands) => Some((self.homes.of(id)?, self.source(operands[way]))),
            _ => None,
        });
        self.move_all(phis.collect())?;
        if !is_last || to != from + 1 {
            self.code.jump(self.labels[to]);
        }
        Ok(())
    }

    fn value(&mut self, id: Id) -> Followed<()> {
        let home = self.homes.of(id);
        // The result is made in its own register, unless an operand that is read later is there.
        let work =
            |later: Option<Home>| if let Some(Home::Register(own)) = home.filter(|_| home != later) { own } else { R0 };
        let result = match self.graph[id] {
            Value::Constant(_) | Value::Address(_) | Value::Argument(_) | Value::Phi(_) => return Ok(()),
            Value::Compute(operation, wide, [left, right]) => {
                let to = work(self.homes.of(right).filter(|_| left != right));
                self.fetch(to, self.source(left))?;
                let with = if left == right { to.into() } else { self.operand(right, wide, R1)? };
                self.code.push(Instruction::Compute { operation, wide, to, with });
                to
            }
            Value::Insert(size, [old, low]) => {
                let to = work(self.homes.of(low));
                self.fetch(to, self.source(old))?;
                self.code.compute(Operation::And, to, -1 << size.bits());
                let low = self.operand(low, true, R1)?;
                self.code.compute(Operation::Or, to, low);
                to
            }
            Value::Select(comparison, [chosen, otherwise]) => {
                let (holds, done) = (self.code.label(), self.code.label());
                self.branch(comparison, holds)?;
                self.put(home, self.source(otherwise))?;
                self.code.jump(done);
                self.code.bind(holds);
                self.put(home, self.source(chosen))?;
                self.code.bind(done);
                return Ok(());
            }
            Value::Load(size, address, offset) => {
                let (base, offset) = self.memory(address, offset)?;
                self.code.push(Instruction::Fetch { size, to: work(None), base, offset });
                work(None)
            }
            Value::Store(size, [address, value], offset) => {
                let ((base, offset), value) =
                    (self.memory(address, offset)?, self.operand(value, size.bytes() == 8, R0)?);
                self.code.push(Instruction::Store { size, base, offset, value });
                return Ok(());
            }
            Value::Atomic(atomic, wide, [address, value, expected]) => {
                let (base, offset) = self.memory(address, 0)?;
                self.fetch(R2, self.source(value))?;
                let (atomic, old) = match atomic {
                    Atomic::Update { operation, .. } => (Atomic::Update { operation, fetch: home.is_some() }, R2),
                    Atomic::Exchange => (atomic, R2),
                    Atomic::CompareExchange => self.fetch(R0, self.source(expected)).map(|()| (atomic, R0))?,
                };
                self.code.push(Instruction::Atomic { atomic, wide, base, offset, value: R2 });
                old
            }
            Value::Expect(comparison, objection) => {
                let holds = self.code.label();
                self.branch(comparison, holds)?;
                self.code.push(Instruction::Unreachable(objection));
                self.code.bind(holds);
                return Ok(());
            }
            Value::Call(service, ref arguments) => self.call(service, arguments).map(|()| R0)?,
            Value::Release(stack) => {
                self.code
                    .push(Instruction::Forget { offset: -self.stack, size: (self.stack + stack as i32).max(0) as u32 });
                return Ok(());
            }
        };
        self.put(home, Source::At(Home::Register(result)))
    }

    fn call(&mut self, service: Service, arguments: &[Id]) -> Followed<()> {
        let callback = if let Service::Helper(helper) = service { helper.arguments() } else { &[] };
        let callback = callback.iter().position(|&argument| argument == Argument::Callback);
        let register = |index: usize| Register(index as u8 + 1);
        let plain = arguments.iter().enumerate().filter(|(index, _)| Some(*index) != callback);
        self.move_all(plain.map(|(index, &id)| (Home::Register(register(index)), self.source(id))).collect())?;
        if let Some(index) = callback {
            let entry = self.graph.address(arguments[index]);
            let function = self.links.callback(
                self.site,
                entry,
                if service == Service::Helper(Helper::Repeat) { 2 } else { 4 },
            )?;
            self.code.push(Instruction::Function { to: register(index), function });
        }
        match service {
            Service::Helper(helper) => self.code.helper(helper),
            Service::Printk => self.code.push(Instruction::Call(self.links.printk())),
        }
        match service {
            Service::Helper(Helper::Gather) => {
                let read = self.code.label();
                self.code.branch(R0, Condition::Equal, 0, read);
                self.code.push(Instruction::Count(Fault::Read));
                self.code.bind(read);
            }
            // These leave r0 unset, and the code may still carry it along.
            Service::Helper(Helper::Submit | Helper::Discard) => self.code.set(R0, 0),
            _ => {}
        }
        Ok(())
    }
}
