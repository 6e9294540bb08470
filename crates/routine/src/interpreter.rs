//! Runs a routine without trusting it: every access is checked, and its time is added up by the verifier's prices.
//!
//! informer runs `begin`, `end`, `interval` and `profile` this way, on the same maps that the target's machine code uses.

mod helpers;

use std::mem::offset_of;

use rustc_hash::FxHashMap;

use crate::instruction::{Atomic, FRAME, Instruction, Operand, R0, Register, Size};
use crate::maps::{Area, Home, Layout, Memory};
use crate::types::StackEnd;
use crate::{FunctionId, MapId, Nanoseconds, Program, cost};

/// What a routine asks of the world.
pub trait Surroundings {
    fn clock(&mut self) -> u64;
    fn pid_tid(&mut self) -> u64;
    /// Takes a record that the routine has sent to `ring`.
    fn output(&mut self, ring: MapId, record: &[u8]);

    /// Fills the start of `bytes` from the memory of a thread that is being sampled, and says how far.
    fn read(&mut self, _address: u64, _bytes: &mut [u8]) -> usize {
        0
    }

    /// The address of each of that thread's frames, and whether the last is its outermost.
    fn stack(&mut self) -> (&[u64], bool) {
        (&[], true)
    }

    /// The start of the function that it is in.
    fn function(&mut self) -> u64 {
        0
    }

    fn processor(&mut self) -> u64 {
        0
    }

    fn parent(&mut self) -> u64 {
        0
    }

    fn thread_pointer(&mut self) -> u64 {
        0
    }
}

/// What a routine did that the verifier rules out.
pub type Violation = String;
type Checked<T> = Result<T, Violation>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Space {
    Shared(Home),
    /// The interpreter's own bytes: the context, keys, records and frames.
    Private,
}

/// A stretch of memory. A pointer holds the number of its object, so that it cannot stray into another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Object {
    space: Space,
    start: usize,
    size: usize,
    writable: bool,
}

const OBJECT_SHIFT: u32 = 36;

pub struct Interpreter<'a> {
    program: &'a Program,
    layout: &'a Layout,
    region: Memory<'a>,
    area: Memory<'a>,
    surroundings: &'a mut dyn Surroundings,
    cookie: u32,
    objects: Vec<Object>,
    numbers: FxHashMap<Object, usize>,
    /// `None` is a byte that was never written.
    private: Vec<Option<u8>>,
    /// Where the next frame ends in `private`.
    stack: usize,
    /// The address of each reserved record, its ring and its size.
    reserved: Vec<(u64, MapId, u64)>,
    stack_end: StackEnd,
    time: u64,
    limit: u64,
}

type Registers = [Option<u64>; Register::COUNT];

impl<'a> Interpreter<'a> {
    pub fn new(
        program: &'a Program,
        layout: &'a Layout,
        region: Memory<'a>,
        area: Memory<'a>,
        surroundings: &'a mut dyn Surroundings,
    ) -> Self {
        let stack = layout.stack_top - size_of::<Area>();
        let (objects, numbers, private, reserved) = (Vec::new(), FxHashMap::default(), vec![None; stack], Vec::new());
        Self {
            program,
            layout,
            region,
            area,
            surroundings,
            cookie: 0,
            objects,
            numbers,
            private,
            stack,
            reserved,
            stack_end: StackEnd::Outermost,
            time: 0,
            limit: 0,
        }
    }

    /// Gives the routine's result. To take longer than `limit` is a violation.
    pub fn run(mut self, routine: usize, cookie: u32, context: &[u64], limit: Nanoseconds) -> Checked<u64> {
        (self.cookie, self.limit, self.time) = (cookie, limit.0, cost::SITE);
        let context: Vec<u8> = context.iter().flat_map(|word| word.to_le_bytes()).collect();
        let context = self.lend(&context, false);
        let result = self.call(self.program.routines[routine].function, &[Some(context)])?;
        if !self.reserved.is_empty() {
            return Err("a record is still reserved".into());
        }
        result.ok_or_else(|| "no result".into())
    }

    fn spend(&mut self, time: u64) -> Checked<()> {
        self.time = self.time.saturating_add(time);
        if self.time > self.limit { Err("past its worst-case time".into()) } else { Ok(()) }
    }

    fn call(&mut self, id: FunctionId, arguments: &[Option<u64>]) -> Checked<Option<u64>> {
        let function = &self.program.functions[id.0];
        let (top, size) = (self.stack, function.frame as usize);
        self.stack = top.checked_sub(size).ok_or("out of stack")?;
        let mut registers: Registers = [None; Register::COUNT];
        registers[1..=arguments.len()].copy_from_slice(arguments);
        let frame = self.address(Object { space: Space::Private, start: self.stack, size, writable: true });
        registers[FRAME.index()] = Some(frame + size as u64);
        let mut at = 0;
        loop {
            let instruction = function.code.get(at).ok_or("ran out of the function")?;
            self.spend(cost::instruction(instruction))?;
            at = match *instruction {
                Instruction::Exit => break,
                Instruction::Jump { target } => target,
                Instruction::Branch { condition, wide, left, right, target } => {
                    if condition.holds(wide, get(&registers, left)?, get(&registers, right)?) { target } else { at + 1 }
                }
                Instruction::Unreachable(objection) => return Err(objection.message.into()),
                Instruction::Count(_) => {
                    self.region.add(self.layout.counters[&(id, at)], 1);
                    at + 1
                }
                Instruction::Fetch { size, to, base, offset } => {
                    let address = get(&registers, base)?.wrapping_add_signed(offset.into());
                    let (bytes, result) = self.read_target(address, size.bytes() as usize, false);
                    self.region.add(self.layout.counters[&(id, at)], (result != 0).into());
                    registers[to.index()] = Some(little_endian(&bytes));
                    at + 1
                }
                other => {
                    self.count_division_by_zero((id, at), other, &registers)?;
                    self.step(&mut registers, other).map(|()| at + 1)?
                }
            };
        }
        self.private[self.stack..top].fill(None);
        self.stack = top;
        Ok(registers[0])
    }

    fn count_division_by_zero(
        &self,
        place: (FunctionId, usize),
        instruction: Instruction,
        registers: &Registers,
    ) -> Checked<()> {
        if let Instruction::Compute { wide, with, .. } = instruction
            && instruction.may_divide_by_zero()
            && Size::of_width(wide).extend(get(registers, with)?, false) == 0
        {
            self.region.add(self.layout.counters[&place], 1);
        }
        Ok(())
    }

    fn step(&mut self, registers: &mut Registers, instruction: Instruction) -> Checked<()> {
        let at = |base, offset: i32| get(registers, base).map(|base| base.wrapping_add_signed(offset.into()));
        let (to, value) = match instruction {
            Instruction::Compute { operation, wide, to, with } => {
                let left = if operation.reads_destination() { get(registers, to)? } else { 0 };
                (to, operation.apply(wide, left, get(registers, with)?))
            }
            Instruction::Constant { to, value } => (to, value),
            Instruction::Optional(to) => (to, registers[to.index()].unwrap_or(0)),
            Instruction::Map { to, map } => (to, map.0 as u64),
            Instruction::Function { to, function } => (to, function.0 as u64),
            Instruction::MapValue { to, map, offset } => {
                (to, self.value_address(map, self.table(map).cell()) + u64::from(offset))
            }
            Instruction::Load { size, signed, to, base, offset } => {
                (to, size.extend(self.load(at(base, offset)?, size)?, signed))
            }
            Instruction::Store { size, base, offset, value } => {
                return self.write(at(base, offset)?, &get(registers, value)?.to_le_bytes()[..size.bytes() as usize]);
            }
            Instruction::Atomic { atomic, wide, base, offset, value } => {
                let (size, operand) = (Size::of_width(wide), get(registers, value)?);
                let expected =
                    if atomic == Atomic::CompareExchange { size.extend(get(registers, R0)?, false) } else { 0 };
                let old = self.change(at(base, offset)?, size, |old| match atomic {
                    Atomic::Update { operation, .. } => operation.apply(wide, old, operand),
                    Atomic::CompareExchange if old != expected => old,
                    _ => size.extend(operand, false),
                })?;
                match atomic {
                    Atomic::Update { fetch: false, .. } => return Ok(()),
                    Atomic::CompareExchange => (R0, old),
                    _ => (value, old),
                }
            }
            Instruction::Call(function) => {
                registers[0] = self.call(function, &registers[1..6])?;
                registers[1..6].fill(None);
                return Ok(());
            }
            Instruction::Helper(helper) => {
                let mut arguments = [0; 5];
                for (index, argument) in arguments.iter_mut().enumerate().take(helper.arguments().len()) {
                    *argument = get(registers, Register(index as u8 + 1))?;
                }
                registers[1..6].fill(None);
                (R0, self.helper(helper, arguments)?)
            }
            // `call` sees to the others.
            _ => return Ok(()),
        };
        registers[to.index()] = Some(value);
        Ok(())
    }

    fn memory(&self, home: Home) -> Memory<'a> {
        if home == Home::Shared { self.region } else { self.area }
    }

    fn table(&self, map: MapId) -> crate::maps::Table<'a> {
        self.layout.table(map, self.memory(self.program.maps[map.0].home))
    }

    fn address(&mut self, object: Object) -> u64 {
        let number = *self.numbers.entry(object).or_insert_with(|| {
            self.objects.push(object);
            self.objects.len()
        });
        (number as u64) << OBJECT_SHIFT
    }

    fn value_address(&mut self, map: MapId, start: usize) -> u64 {
        let map = &self.program.maps[map.0];
        self.address(Object {
            space: Space::Shared(map.home),
            start,
            size: map.value_size as usize,
            writable: !map.read_only,
        })
    }

    /// Makes an object of a copy of `bytes`.
    fn lend(&mut self, bytes: &[u8], writable: bool) -> u64 {
        let start = self.private.len().next_multiple_of(8);
        self.private.resize(start, None);
        self.private.extend(bytes.iter().copied().map(Some));
        self.address(Object { space: Space::Private, start, size: bytes.len(), writable })
    }

    fn resolve(&self, address: u64, size: u64, writing: bool) -> Checked<(Space, usize)> {
        let (number, offset) = ((address >> OBJECT_SHIFT) as usize, address % (1 << OBJECT_SHIFT));
        match self.objects.get(number.wrapping_sub(1)) {
            Some(object) if offset.saturating_add(size) <= object.size as u64 && (object.writable || !writing) => {
                Ok((object.space, object.start + offset as usize))
            }
            _ => Err(format!("an access of {size} bytes at {address:#x}, which is not allowed")),
        }
    }

    fn read(&self, address: u64, size: u64) -> Checked<Vec<u8>> {
        match self.resolve(address, size, false)? {
            (Space::Shared(home), start) => Ok(self.memory(home).read(start, size as usize)),
            (Space::Private, start) => {
                let bytes = self.private[start..][..size as usize].iter().copied().collect::<Option<_>>();
                bytes.ok_or_else(|| "a read of uninitialised memory".into())
            }
        }
    }

    fn load(&self, address: u64, size: Size) -> Checked<u64> {
        Ok(little_endian(&self.read(address, size.bytes().into())?))
    }

    fn write(&mut self, address: u64, bytes: &[u8]) -> Checked<()> {
        match self.resolve(address, bytes.len() as u64, true)? {
            (Space::Shared(home), start) => self.memory(home).write(start, bytes),
            (Space::Private, start) => {
                self.private[start..].iter_mut().zip(bytes).for_each(|(to, &byte)| *to = Some(byte))
            }
        }
        Ok(())
    }

    fn change(&mut self, address: u64, size: Size, change: impl Fn(u64) -> u64) -> Checked<u64> {
        if !address.is_multiple_of(size.bytes().into()) {
            return Err("a misaligned atomic operation".into());
        }
        let (Space::Shared(home), start) = self.resolve(address, size.bytes().into(), true)? else {
            let old = self.load(address, size)?;
            return self.write(address, &change(old).to_le_bytes()[..size.bytes() as usize]).map(|()| old);
        };
        let shift = start % 8 * 8;
        let part = |word: u64| size.extend(word >> shift, false);
        Ok(part(self.memory(home).change(start, |word| word ^ (part(word) ^ change(part(word))) << shift)))
    }

    fn next_random(&self) -> u64 {
        let state = self.area.add(offset_of!(Area, random), crate::maps::MIX).wrapping_add(crate::maps::MIX);
        let product = u128::from(state) * u128::from(state ^ crate::maps::FOLD);
        u64::from(product as u32 ^ (product >> 64) as u32)
    }
}

fn little_endian(bytes: &[u8]) -> u64 {
    bytes.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte))
}

fn get(registers: &Registers, operand: impl Into<Operand>) -> Checked<u64> {
    match operand.into() {
        Operand::Immediate(value) => Ok(value as u64),
        Operand::Register(register) => {
            registers[register.index()].ok_or_else(|| format!("a read of r{}, unset", register.0))
        }
    }
}
