//! Proves that routines are safe and that they end, and bounds their time.
//!
//! The verifier runs a routine on sets of values. Paths that meet are joined, so branches cost no more than their
//! length. A loop is followed round until no path goes round again, which is the proof that it ends. A callback's
//! count is known beforehand, so its body is followed only until the sets stop growing.
//!
//! Lifted code does not say whose memory it reads. Each such read counts as the routine's own until some path shows
//! otherwise. From then on it reads the target on every path, so the routines are followed again.

mod access;
mod calls;
mod flow;
mod operators;
mod range;
mod state;
mod walk;

use std::collections::BTreeSet;

use rustc_hash::{FxHashMap, FxHashSet};

use self::flow::Flow;
use self::walk::{Care, Walk};
use crate::instruction::Instruction;
use crate::maps::{Ground, Home, Layout, Shape, Spare};
use crate::{Diagnostic, Function, FunctionId, Helper, MapId, Nanoseconds, Origin, Program, Routine, cost};

const MAX_INSTRUCTIONS: usize = 1_000_000;
const MAX_CALL_DEPTH: usize = 8;
const MAX_STACK: u32 = 1 << 20;
/// How many instructions the verifier follows in a program.
const MAX_STEPS: u64 = 1_000_000;
/// How often the routines are followed again because more of their reads have turned out to be of the target.
const MAX_ROUNDS: usize = 32;
/// The most times that `bpf_loop` or a `for` over a range goes round.
pub const MAX_REPEATS: u64 = 1 << 23;

/// A program that has passed the verifier, and what was learnt of it.
#[derive(Debug)]
pub struct Verified {
    program: Program,
    layout: Layout,
    pub(crate) routines: Vec<RoutineFacts>,
    pub(crate) calls: Calls,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct RoutineFacts {
    pub worst: u64,
    /// A bit for each word of the context that may be read.
    pub context: u64,
    pub helpers: BTreeSet<Helper>,
}

/// The maps and callbacks that each call of a helper may be given.
pub(crate) type Calls = FxHashMap<(FunctionId, usize), BTreeSet<(Option<MapId>, Option<FunctionId>)>>;

/// What the walks over a program find out about its instructions.
#[derive(Default)]
struct Findings {
    calls: Calls,
    /// Each `Fetch` and `Gather` that may read the target.
    remote: FxHashSet<(FunctionId, usize)>,
    steps: u64,
}

impl Verified {
    pub fn program(&self) -> &Program {
        &self.program
    }

    pub fn layout(&self) -> &Layout {
        &self.layout
    }

    /// The longest that a site with this routine can take.
    pub fn worst_time(&self, routine: usize) -> Nanoseconds {
        let facts = &self.routines[routine];
        Nanoseconds(facts.worst.saturating_add(cost::SITE + u64::from(facts.context.count_ones())))
    }

    pub fn reads_registers(&self, routine: usize) -> bool {
        self.routines[routine].context != 0
    }

    pub fn helpers_of(&self, routine: usize) -> impl Iterator<Item = Helper> {
        self.routines[routine].helpers.iter().copied()
    }

    pub fn uses(&self, helper: Helper) -> bool {
        self.routines.iter().any(|facts| facts.helpers.contains(&helper))
    }
}

fn refusal(function: &Function, at: usize, message: &str, help: &str) -> Diagnostic {
    let message = match (function.quotes.get(at), function.origin(at)) {
        (Some(quote), _) => format!("{message}: {quote}"),
        (None, Some(_)) => message.into(),
        (None, None) => format!("{message} (`{}`, instruction {at})", function.name),
    };
    Diagnostic::new(function.origin(at).unwrap_or(Origin::UNKNOWN), message, help)
}

pub fn verify(program: &Program) -> Result<Verified, Diagnostic> {
    verify_on(program, Ground::New(Spare::default()))
}

pub fn verify_on(program: &Program, ground: Ground) -> Result<Verified, Diagnostic> {
    check_references(program)?;
    let flows = program.functions.iter().map(Flow::new).collect::<Result<Vec<_>, _>>()?;
    let mut needs = vec![None; program.functions.len()];
    let mut stack = 0;
    for routine in &program.routines {
        stack = stack.max(stack_need(program, routine.function, &mut Vec::new(), &mut needs)?.bytes);
    }
    let fallible = program.functions.iter().enumerate().flat_map(|(id, function)| {
        let faults = function.code.iter().enumerate().filter_map(|(at, it)| Some((at, it.fault()?)));
        faults.map(move |(at, fault)| ((FunctionId(id), at), function.origin(at).zip(Some(fault))))
    });
    let mut layout = Layout::new(&program.maps, &fallible.collect::<Vec<_>>(), stack, ground)?;
    let mut remote = FxHashSet::default();
    for _ in 0..MAX_ROUNDS {
        let (known, mut findings) = (remote.len(), Findings { remote, ..Findings::default() });
        let follow = |routine: &Routine| {
            let mut attempt = |care| {
                let (remote, steps) = (findings.remote.clone(), findings.steps);
                let facts = Walk::new(program, &flows, routine.context, care, &mut findings).run(routine.function);
                facts.inspect_err(|_| (findings.remote, findings.steps) = (remote, steps))
            };
            attempt(Care::Usual)
                .or_else(|refusal| attempt(Care::EachCount).or_else(|_| attempt(Care::EachPath)).map_err(|_| refusal))
        };
        let routines = program.routines.iter().map(follow).collect::<Result<Vec<_>, _>>()?;
        if findings.remote.len() == known {
            let program = settle_reads(program.clone(), &findings.remote);
            layout.counters.retain(|&(function, at), _| program.functions[function.0].code[at].fault().is_some());
            return Ok(Verified { program, layout, routines, calls: findings.calls });
        }
        remote = findings.remote;
    }
    Err(Diagnostic::new(Origin::UNKNOWN, "it cannot be settled which reads are of the target", "simplify the routines"))
}

/// Makes each read say whose memory it is of.
fn settle_reads(mut program: Program, remote: &FxHashSet<(FunctionId, usize)>) -> Program {
    for (id, function) in program.functions.iter_mut().enumerate() {
        for (at, instruction) in function.code.iter_mut().enumerate() {
            *instruction = match (*instruction, remote.contains(&(FunctionId(id), at))) {
                (Instruction::Fetch { size, to, base, offset }, false) => {
                    Instruction::Load { size, signed: false, to, base, offset }
                }
                (Instruction::Helper(Helper::Gather), true) => Instruction::Helper(Helper::Read),
                (Instruction::Helper(Helper::Gather), false) => Instruction::Helper(Helper::Move),
                (other, _) => other,
            };
        }
    }
    program
}

/// Checks sizes, and that every map and function that is named exists.
fn check_references(program: &Program) -> Result<(), Diagnostic> {
    let refuse = |message: String, help: &str| Err(Diagnostic::new(Origin::UNKNOWN, message, help));
    if program.functions.iter().map(|function| function.code.len()).sum::<usize>() > MAX_INSTRUCTIONS {
        return refuse(format!("the routines have more than {MAX_INSTRUCTIONS} instructions"), "make them smaller");
    }
    if let Some(routine) = program.routines.iter().find(|routine| routine.function.0 >= program.functions.len()) {
        return refuse(format!("`{}` has no code", routine.name), "compile it again");
    }
    for map in &program.maps {
        let sound = match map.shape {
            Shape::Array => map.key_size == 4 && map.value_size > 0 && map.capacity > 0,
            Shape::Hash { width, .. } => map.key_size > 0 && map.capacity > 0 && (1..=16).contains(&width),
            Shape::Ring => map.home == Home::Shared,
        };
        let is_data = map.shape == Shape::Array && (map.home == Home::Shared || (map.read_only && map.capacity == 1));
        let is_pointer = |(&at, &(to, _)): (&u32, &(MapId, i32))| {
            let is_inside = map.is_linked() && at.is_multiple_of(8) && u64::from(at) + 8 <= map.value_size.into();
            is_inside && program.maps.get(to.0).is_some_and(|to| to.shape == Shape::Array)
        };
        let sound = sound && map.pointers.iter().all(is_pointer);
        let room = if is_data { u64::from(map.value_size).next_multiple_of(8) * u64::from(map.capacity) } else { 0 };
        if !sound || map.initial.len() as u64 > room || (map.read_only && !is_data) {
            let help = "give it max_entries, a key and a value; an array's key has 4 bytes";
            return refuse(format!("the map `{}` is not well formed", map.name), help);
        }
    }
    for function in &program.functions {
        for (at, instruction) in function.code.iter().enumerate() {
            let exists = match *instruction {
                Instruction::Map { map, .. } => map.0 < program.maps.len(),
                Instruction::MapValue { map, offset, .. } => {
                    program.maps.get(map.0).is_some_and(|map| map.shape == Shape::Array && offset <= map.value_size)
                }
                Instruction::Call(function) | Instruction::Function { function, .. } => {
                    function.0 < program.functions.len()
                }
                _ => true,
            };
            if !exists {
                return Err(refusal(function, at, "this names something that does not exist", "compile it again"));
            }
        }
    }
    Ok(())
}

#[derive(Clone, Copy)]
struct StackNeed {
    bytes: u32,
    depth: usize,
}

/// What a function and its callees need. This is also the proof that none of them recurses.
fn stack_need(
    program: &Program,
    id: FunctionId,
    callers: &mut Vec<FunctionId>,
    known: &mut [Option<StackNeed>],
) -> Result<StackNeed, Diagnostic> {
    if let Some(need) = known[id.0] {
        return Ok(need);
    }
    let function = &program.functions[id.0];
    let mut deepest = StackNeed { bytes: 0, depth: 0 };
    callers.push(id);
    for (at, instruction) in function.code.iter().enumerate() {
        let (Instruction::Call(callee) | Instruction::Function { function: callee, .. }) = *instruction else {
            continue;
        };
        if let Some(first) = callers.iter().position(|&caller| caller == callee) {
            let cycle: Vec<&str> =
                callers[first..].iter().chain([&callee]).map(|id| &*program.functions[id.0].name).collect();
            let message = format!("this call recurses: {}", cycle.join(" → "));
            return Err(refusal(function, at, &message, "use a bounded loop instead"));
        }
        let need = (callers.len() < MAX_CALL_DEPTH).then(|| stack_need(program, callee, callers, known)).transpose()?;
        let Some(need) = need.filter(|need| callers.len() + need.depth <= MAX_CALL_DEPTH) else {
            let message = format!("calls and `for` loops nest more than {MAX_CALL_DEPTH} deep");
            return Err(refusal(function, at, &message, "flatten them"));
        };
        deepest = StackNeed { bytes: deepest.bytes.max(need.bytes), depth: deepest.depth.max(need.depth) };
    }
    callers.pop();
    let need = StackNeed { bytes: deepest.bytes.saturating_add(function.frame), depth: deepest.depth + 1 };
    if need.bytes > MAX_STACK || !function.frame.is_multiple_of(8) {
        let message = format!("the routine needs more than {} KiB of stack", MAX_STACK >> 10);
        return Err(refusal(function, 0, &message, "use fewer or shorter strings and arrays"));
    }
    known[id.0] = Some(need);
    Ok(need)
}
