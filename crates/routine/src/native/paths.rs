//! Follows the code of one routine. Each call gets a copy of its callee, so the result is one graph of instructions in
//! which the stack pointer has one known value everywhere.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use abi::arch::{Abi, Native as NativeAbi};
use rustc_hash::FxHashMap;

use super::image::{Image, Table};
use super::imports;
use super::shape::{Facts, Lookup, Shape};
use crate::arch::{Lifter, Native};
use crate::instruction::Objection;
use crate::meaning::{Address, Base, Made, Meaning, Sequel, Step};

/// With a copy for each call.
const MAX_INSTRUCTIONS: usize = 100_000;
const MAX_CALL_DEPTH: usize = 64;
const MAX_STACK: i64 = 1 << 20;
const RETURN_ADDRESS: i64 = NativeAbi::RETURN_ADDRESS_SLOT as i64;

/// Why the instruction at `site` is refused.
pub(super) struct Refusal {
    pub site: Address,
    pub message: String,
    pub help: &'static str,
}

pub(super) type Followed<T> = Result<T, Refusal>;

pub(super) fn refuse<T>(site: Address, message: impl Into<String>, help: &'static str) -> Followed<T> {
    Err(Refusal { site, message: message.into(), help })
}

pub(super) fn undefined<T>(site: Address, import: &str) -> Followed<T> {
    refuse(site, format!("`{import}` is an unknown import"), imports::HELP)
}

/// Where an instruction leads, by the numbers of others.
#[derive(Clone, Debug)]
pub(super) enum Exit {
    To(usize),
    /// From a call, whose stack below this place is then dead.
    Back(usize, i64),
    Branch(Made, usize, usize),
    /// By the address that the value holds.
    Switch(Made, Vec<(Address, usize)>),
    Return,
    Abandon,
}

impl Exit {
    pub fn successors(&self) -> Vec<usize> {
        match *self {
            Self::To(next) | Self::Back(next, _) => vec![next],
            Self::Branch(_, taken, passed) => vec![taken, passed],
            Self::Switch(_, ref cases) => cases.iter().map(|case| case.1).collect(),
            Self::Return | Self::Abandon => Vec::new(),
        }
    }
}

pub(super) struct Instruction {
    pub address: Address,
    /// Its own address or, in an import, that of the instruction that has led there.
    pub site: Address,
    call: usize,
    length: i64,
    pub meaning: Rc<Meaning>,
    /// What holds before it.
    pub facts: Facts,
    pub exit: Exit,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Call {
    entry: Address,
    /// The stack pointer of the caller.
    stack: i64,
    /// The call that it is in, and where that goes on.
    caller: Option<(usize, Address)>,
}

/// The first instruction is the entry.
pub(super) struct Paths {
    pub instructions: Vec<Instruction>,
    /// The loads whose result is jumped to.
    pub lookups: BTreeMap<Lookup, Table>,
    /// Bytes of stack.
    pub frame: i64,
}

struct Explorer<'a> {
    image: &'a Image<'a>,
    paths: Paths,
    calls: Vec<Call>,
    call_numbers: FxHashMap<Call, usize>,
    numbers: FxHashMap<(usize, Address, Address), usize>,
    meanings: FxHashMap<Address, (Rc<Meaning>, i64)>,
    stale: BTreeSet<usize>,
}

pub(super) fn follow(entry: Address, image: &Image) -> Followed<Paths> {
    let paths = Paths { instructions: Vec::new(), lookups: BTreeMap::new(), frame: 0 };
    let (calls, (call_numbers, numbers, meanings, stale)) =
        (vec![Call { entry, stack: 0, caller: None }], Default::default());
    let (mut explorer, mut facts) =
        (Explorer { image, paths, calls, call_numbers, numbers, meanings, stale }, Facts::default());
    facts.set(Native::STACK_POINTER, Some(Shape::Address(Address { base: Base::Frame, offset: -RETURN_ADDRESS })));
    facts.enter(0);
    explorer.reach(entry, 0, entry, &facts)?;
    while let Some(number) = explorer.stale.pop_first() {
        explorer.paths.instructions[number].exit = explorer.run(number)?;
    }
    Ok(explorer.paths)
}

impl Explorer<'_> {
    /// `from` is the site that leads there.
    fn reach(&mut self, from: Address, call: usize, address: Address, facts: &Facts) -> Followed<usize> {
        let site = if let Base::Import(_) = address.base { from } else { address };
        if let Some(&number) = self.numbers.get(&(call, address, site)) {
            if self.paths.instructions[number].facts.join(facts, self.image) {
                self.stale.insert(number);
            }
            return Ok(number);
        }
        let ((meaning, length), number) = (self.meaning(from, address)?, self.paths.instructions.len());
        if number == MAX_INSTRUCTIONS {
            let message = format!(
                "with a copy of its callee for each call, the routine has more than {MAX_INSTRUCTIONS} instructions"
            );
            return refuse(from, message, "make it smaller");
        }
        self.paths.instructions.push(Instruction {
            address,
            site,
            call,
            length,
            meaning,
            facts: facts.clone(),
            exit: Exit::Abandon,
        });
        self.numbers.insert((call, address, site), number);
        self.stale.insert(number);
        Ok(number)
    }

    fn meaning(&mut self, from: Address, address: Address) -> Followed<(Rc<Meaning>, i64)> {
        if let Some(known) = self.meanings.get(&address) {
            return Ok(known.clone());
        }
        let (meaning, length) = match (address.base, self.image.code(address)) {
            (Base::Import(symbol), _) => match imports::meaning(self.image.import(symbol), address) {
                Some(meaning) => (meaning, 1),
                None => return undefined(from, self.image.import(symbol)),
            },
            (_, None) => {
                return refuse(
                    from,
                    "this leads out of the routine's own code",
                    "end each function with a return, and branch only to its code",
                );
            }
            _ if !self.image.is_instruction(address) => {
                return refuse(from, "this leads into the middle of an instruction", "branch to the start of one");
            }
            (_, Some(code)) => {
                let decoded = Native::decode(code, address.offset as u64);
                (
                    decoded.meaning.or_else(|&Objection { message, help }| refuse(address, message, help))?,
                    decoded.length as i64,
                )
            }
        };
        Ok(self.meanings.entry(address).or_insert((Rc::new(meaning), length)).clone())
    }

    fn chain(&self, call: usize) -> impl Iterator<Item = &Call> {
        std::iter::successors(Some(&self.calls[call]), |call| call.caller.map(|(caller, _)| &self.calls[caller]))
    }

    fn run(&mut self, number: usize) -> Followed<Exit> {
        let Instruction { address, site, call, length, ref meaning, ref facts, .. } = self.paths.instructions[number];
        let (meaning, mut facts, next) = (meaning.clone(), facts.clone(), address.plus(length));
        let shapes = facts.run(number, &meaning.steps, self.image);
        let lowest = shapes.iter().flatten().filter_map(Shape::in_frame).min().unwrap_or(0);
        self.paths.frame = self.paths.frame.max(lowest.saturating_neg());
        let stack =
            facts.cell(Native::STACK_POINTER).and_then(Shape::in_frame).filter(|_| self.paths.frame <= MAX_STACK);
        let Some(stack) = stack else {
            let help = "use arrays of a constant size and no alloca, and keep large ones in a map or a global";
            return refuse(site, "the stack has no fixed size here, or is larger than 1 MiB", help);
        };
        for step in &meaning.steps {
            let written = match *step {
                Step::Store { size, address, .. } => Some((size, address)),
                Step::Atomic { wide, address, .. } => Some((crate::instruction::Size::of_width(wide), address)),
                _ => None,
            };
            if let Some((size, address)) = written.filter(|_| Native::LINK.is_none())
                && let Some(at) = shapes[address].as_ref().and_then(Shape::in_frame)
                && self
                    .chain(call)
                    .any(|call| at < call.stack && at.saturating_add(size.bytes().into()) > call.stack - RETURN_ADDRESS)
            {
                return refuse(
                    site,
                    "this overwrites a return address",
                    "a routine may write only its own variables and maps",
                );
            }
        }
        let is_own = !matches!(address.base, Base::Import(_));
        Ok(match meaning.sequel {
            Sequel::Next => Exit::To(self.reach(site, call, next, &facts)?),
            Sequel::Abandon => Exit::Abandon,
            Sequel::Branch(condition, target) => {
                let target = self.targets(site, is_own, shapes[target].as_ref())?[0];
                Exit::Branch(condition, self.reach(site, call, target, &facts)?, self.reach(site, call, next, &facts)?)
            }
            Sequel::Jump(value) | Sequel::Call(value) => {
                let mut cases = Vec::new();
                for target in self.targets(site, is_own, shapes[value].as_ref())? {
                    let callee = Call { entry: target, stack: stack + RETURN_ADDRESS, caller: Some((call, next)) };
                    let mut call = call;
                    if let Sequel::Call(_) = meaning.sequel {
                        call = self.enter(site, call, callee)?;
                        facts.enter(call);
                    }
                    cases.push((target, self.reach(site, call, target, &facts)?));
                }
                if let Some(Shape::Address(_)) = shapes[value] {
                    Exit::To(cases[0].1)
                } else {
                    Exit::Switch(value, cases)
                }
            }
            Sequel::Return if stack != self.calls[call].stack || !facts.has_way_back(call) => {
                return refuse(
                    site,
                    "this returns to an address that the routine has chosen",
                    "leave the stack pointer and the return address as the function found them",
                );
            }
            Sequel::Return => match self.calls[call].caller {
                Some((caller, next)) => {
                    facts.release(stack);
                    Exit::Back(self.reach(site, caller, next, &facts)?, stack)
                }
                None => Exit::Return,
            },
        })
    }

    /// Never empty.
    fn targets(&mut self, site: Address, is_own: bool, shape: Option<&Shape>) -> Followed<Vec<Address>> {
        let targets = match shape {
            Some(&Shape::Address(target)) => vec![target],
            Some(Shape::Choice(targets, lookups)) => {
                self.paths.lookups.extend(lookups);
                targets.iter().copied().collect()
            }
            _ => Vec::new(),
        };
        if targets.is_empty() || targets.iter().any(|it| is_own && matches!(it.base, Base::Import(_)) && it.offset != 0)
        {
            let help = "call the object's own functions, directly or through a constant table, and the helpers of `informer probe --header`";
            return refuse(site, "this may lead out of the routine's own code", help);
        }
        Ok(targets)
    }

    fn enter(&mut self, site: Address, caller: usize, call: Call) -> Followed<usize> {
        if self.chain(caller).any(|open| open.entry == call.entry) {
            return refuse(site, "this call recurses", "use a bounded loop instead");
        } else if self.chain(caller).count() > MAX_CALL_DEPTH {
            return refuse(site, format!("calls nest more than {MAX_CALL_DEPTH} deep"), "flatten them");
        }
        Ok(*self.call_numbers.entry(call).or_insert_with(|| {
            self.calls.push(call);
            self.calls.len() - 1
        }))
    }
}
