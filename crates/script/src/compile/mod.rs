//! Checks types and writes eBPF, in one walk over the tree.
//!
//! A map or a variable takes the widest type that is ever put into it, so the walk is repeated until it learns nothing
//! new. Only the last walk's code and errors count.

mod addresses;
mod arguments;
mod builtins;
mod c_arithmetic;
mod casts;
mod clocks;
mod control;
mod definitions;
mod differences;
mod emptying;
mod events;
mod expressions;
mod floats;
mod introspection;
mod macros;
mod maps;
mod meanings;
mod members;
mod names;
mod options;
mod processes;
mod series;
mod shared_state;
mod strings;
mod summaries;
mod testing;
mod thread_locals;
mod tuples;
mod values;
mod variables;
mod warnings;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use routine::instruction::{Condition, FRAME, Instruction, Operation, R0, R1, R8, Size};
use routine::library::Run;
use routine::maps::{Home, Map};
use routine::place::{Location, Probe, Watched};
use routine::types::{Records, Type};
use routine::{Builder, Context, Diagnostic, FunctionId, Helper, MapId, Origin, Program, Routine};
use rustc_hash::FxHashMap;

pub use self::arguments::{usdt_parameters, watchpoint_parameters};
use self::definitions::Definitions;
use self::maps::MapFacts;
use self::meanings::{Holder, Meaning};
pub use self::shared_state::SharedState;
use self::variables::Scope;
use crate::output::{Channel, Event, Naming, Outputs, Summary};
use crate::refusal::{Outcome, refuse};
use crate::syntax::Clause;
use crate::{Parameter, Point, Returned, Script, Target, runs_in_informer};

const MAX_WALKS: usize = 64;
/// How many nodes of the tree all walks together may visit, with macros expanded and loops unrolled.
const MAX_WORK: u64 = 2_000_000;

/// The main function keeps its context here for the bodies of `for` loops, which are functions of their own.
const CONTEXT_SLOT: i32 = -8;
/// Such a body leaves a mark here if it ran a `return`.
const RETURN_SLOT: i32 = -16;

/// Names a variable from one walk to the next: its group, the calls of macros that lead to it, and its declaration.
type VariableKey = (usize, u64, Origin);

/// The points of one clause that can share a routine.
struct Group {
    /// The first point's request.
    request: usize,
    points: Vec<usize>,
    parameters: Result<Vec<Parameter>, String>,
    returned: Returned,
    /// Every function that its clause probes returns a floating-point number.
    returns_only_floats: bool,
}

/// What the walks have learnt.
#[derive(Default)]
struct Knowledge {
    maps: FxHashMap<String, MapFacts>,
    variables: FxHashMap<VariableKey, Type>,
    /// For each group, variables that are used outside the block that first assigns them, as older scripts do.
    hoisted: Vec<(usize, String, VariableKey)>,
    /// For each group, the maps that it empties.
    emptied: BTreeSet<(usize, String)>,
    /// The variables whose addresses are taken, in the order of their places in the frame.
    addressed: Vec<VariableKey>,
    /// One of those has a new type, so pointers to it have the wrong one.
    has_stale_pointers: bool,
    /// The most bytes that a routine with such variables reads through a pointer.
    longest_read: u32,
    meanings: FxHashMap<Holder, Meaning>,
    subtracted: rustc_hash::FxHashSet<Holder>,
    grew: bool,
}

#[derive(Clone)]
struct Placed {
    map: MapId,
    cache: Option<MapId>,
    view: usize,
    key: Option<Type>,
    summary: Summary,
    accumulates: bool,
}

/// What one walk makes.
#[derive(Clone, Default)]
struct Product {
    program: Program,
    outputs: Outputs,
    placed: FxHashMap<String, Placed>,
    constants: FxHashMap<Vec<u8>, u32>,
    events: Vec<Event>,
    ring: Option<MapId>,
    warnings: Option<MapId>,
    options: BTreeMap<String, options::Declared>,
    error: Option<Diagnostic>,
}

struct Compiler<'a> {
    script: &'a Script,
    points: &'a [Point],
    target: &'a dyn Target,
    records: Records,
    definitions: Definitions,
    earlier: SharedState,
    known: Knowledge,
    made: Product,
    work: u64,

    // The rest describes the routine in hand.
    group: (usize, &'a Group),
    code: Builder,
    scopes: Vec<Scope<'a>>,
    /// Which of the scopes is in force.
    scope: usize,
    loops: Vec<control::Loop>,
    /// The slot in the frame of each map that it empties.
    sightings: FxHashMap<String, i32>,
    /// The offset of each variable whose address is taken, and the part of the frame that they fill.
    addressed: (FxHashMap<VariableKey, i32>, Range<i32>),
    destination: Option<summaries::Destination<'a>>,
    /// The variables that are declared and not yet assigned.
    unassigned: Vec<(VariableKey, String)>,
    /// How many bodies of `for` loops enclose the code in hand, and whether one has a `return`.
    callbacks: u32,
    returns_from_callback: bool,
    uses_context: bool,
    /// Bytes of the frame: in use now, taken by variables, and in use at most.
    top: u32,
    floor: u32,
    frame: u32,
    depth: u32,
}

pub struct Compiled {
    /// Its sources are left to the caller.
    pub program: Program,
    pub outputs: Outputs,
    /// What runs at each point.
    pub runs: Vec<Run>,
    pub shared: SharedState,
}

impl Script {
    pub fn compile(&self, points: &[Point], target: &dyn Target) -> Result<Compiled, Diagnostic> {
        compile(self, points, target, SharedState::default())
    }

    /// Compiles for further points, such as those of a rebuilt program. The routines work on the maps of the earlier
    /// ones, and their maps, views and events come after those.
    pub fn extend(&self, earlier: &SharedState, points: &[Point], target: &dyn Target) -> Result<Compiled, Diagnostic> {
        // A struct may have a new layout, so a map's type is taken over only if these routines do not tell it.
        compile(self, points, target, earlier.without_types_of_files())
            .or_else(|refusal| compile(self, points, target, earlier.clone()).map_err(|_| refusal))
    }
}

fn compile(script: &Script, points: &[Point], target: &dyn Target, mut earlier: SharedState) -> Outcome<Compiled> {
    let mut records = std::mem::take(&mut earlier.records);
    let groups = group(script, points, target, &mut records);
    let no_group = Group {
        request: 0,
        points: Vec::new(),
        parameters: Ok(Vec::new()),
        returned: Returned::Unknown,
        returns_only_floats: false,
    };
    let (definitions, scopes, loops, sightings, addressed, unassigned) = Default::default();
    let (known, made) =
        (Knowledge { maps: std::mem::take(&mut earlier.facts), ..Knowledge::default() }, earlier.made.clone());
    #[rustfmt::skip]
    let mut compiler = Compiler {
        script, points, target, records, definitions, earlier, known, made, work: 0, group: (0, &no_group), sightings,
        code: Builder::new("", Origin::UNKNOWN), scopes, scope: 0, loops, callbacks: 0, returns_from_callback: false,
        uses_context: false, top: 0, floor: 0, frame: 0, depth: 0, destination: None, addressed, unassigned,
    };
    compiler.define_types()?;
    for walks in 1.. {
        compiler.made = compiler.earlier.made.clone();
        compiler.add_map(Map { read_only: true, initial: vec![0; 8], ..Map::cell("constants", Home::Shared, 8) });
        groups.iter().enumerate().for_each(|group| compiler.routine(group));
        compiler.forget_stale_pointers();
        if compiler.work > MAX_WORK || !(std::mem::take(&mut compiler.known.grew) || compiler.assume_numbers()) {
            break;
        } else if walks == MAX_WALKS {
            return refuse(
                Origin::UNKNOWN,
                "the types of the maps and variables do not settle",
                "assign each before it is used",
            );
        }
    }
    let mut runs = vec![Run { routine: 0, cookie: 0 }; points.len()];
    for (routine, group) in groups.iter().enumerate() {
        (0..).zip(&group.points).for_each(|(cookie, &point)| runs[point] = Run { routine, cookie });
    }
    compiler.check_declared_maps();
    compiler.finish(runs)
}

fn group(script: &Script, points: &[Point], target: &dyn Target, records: &mut Records) -> Vec<Group> {
    let (mut groups, mut numbers) = (Vec::<Group>::new(), FxHashMap::default());
    for (index, point) in points.iter().enumerate() {
        let (clause, probe) = (script.tree.owners[point.request], &script.requests[point.request].probe);
        let mentions =
            |name: &str| script.tree.clauses[clause].names.contains(name) || script.tree.macro_names.contains(name);
        let mut names = script.tree.clauses[clause].names.iter().chain(&script.tree.macro_names);
        let has_own_arguments = point.is_inlined && names.any(|name| name.contains("arg"));
        let parameters = match probe {
            _ if !mentions("args") && !has_own_arguments => Ok(Vec::new()),
            Probe::Watch { watched: Watched::Bytes { length, .. }, .. } => Ok(watchpoint_parameters(None, *length)),
            Probe::Watch { .. } => {
                let (kind, size) = target.watched(index, records).unwrap_or((None, 8));
                Ok(watchpoint_parameters(kind, size))
            }
            Probe::SystemCall { name, on_return } => {
                Ok(arguments::system_call_parameters(name.as_deref(), *on_return, records))
            }
            Probe::Code { on_return: false, .. } => target.parameters(index, records),
            _ => Err("only uprobes, watchpoints and tracepoints have them".into()),
        };
        let needs_file = mentions("uaddr")
            || mentions("args")
            || has_own_arguments
            || point.operands.iter().any(|(_, place)| matches!(place, Location::Memory { in_file: true, .. }));
        let asks_for_result = matches!(probe, Probe::Code { on_return: true, .. }) && mentions("retval");
        let returned = if asks_for_result { target.returned(index) } else { Returned::Unknown };
        let file = point.file.filter(|_| needs_file);
        let key =
            (clause, provider(probe), file, point.operands.clone(), parameters.clone(), returned, has_own_arguments);
        let number = *numbers.entry(key).or_insert(groups.len());
        if number == groups.len() {
            groups.push(Group {
                request: point.request,
                points: Vec::new(),
                parameters,
                returned,
                returns_only_floats: false,
            });
        }
        groups[number].points.push(index);
    }
    let clause = |group: &Group| script.tree.owners[group.request];
    let mixed: BTreeSet<_> =
        groups.iter().filter(|it| !matches!(it.returned, Returned::Float(_))).map(clause).collect();
    groups.iter_mut().for_each(|group| group.returns_only_floats = !mixed.contains(&clause(group)));
    groups
}

/// The kind of probe, as `probetype` names it.
fn provider(probe: &Probe) -> &'static str {
    if matches!(probe, Probe::Begin | Probe::End | Probe::Signal) { "special" } else { probe.kind() }
}

impl<'a> Compiler<'a> {
    fn probe(&self) -> &'a Probe {
        &self.script.requests[self.group.1.request].probe
    }

    fn point(&self) -> Option<&'a Point> {
        self.group.1.points.first().map(|&point| &self.points[point])
    }

    fn is_sample(&self) -> bool {
        matches!(self.probe(), Probe::Profile(_))
    }

    fn in_target(&self) -> bool {
        !runs_in_informer(self.probe())
    }

    fn refuse<T>(&self, message: impl Into<String>, help: impl Into<String>) -> Outcome<T> {
        refuse(self.code.origin, message, help)
    }

    /// Keeps the first error and carries on, since what follows may tell a type that was missing.
    fn note<T>(&mut self, outcome: Outcome<T>) -> Option<T> {
        outcome.map_err(|error| self.made.error.get_or_insert(error)).ok()
    }

    fn add_map(&mut self, map: Map) -> MapId {
        self.made.program.maps.push(map);
        MapId(self.made.program.maps.len() - 1)
    }

    /// The first map that is not the earlier routines'.
    fn constants(&self) -> MapId {
        MapId(self.earlier.made.program.maps.len())
    }

    fn add_function(&mut self, code: Builder, prologue: &[Instruction], frame: u32) -> FunctionId {
        self.made.program.functions.push(code.finish(prologue, frame));
        FunctionId(self.made.program.functions.len() - 1)
    }

    fn routine(&mut self, group: (usize, &'a Group)) {
        let script = self.script;
        let request = &script.requests[group.1.request];
        let Clause { predicate, body, .. } = &script.tree.clauses[script.tree.owners[group.1.request]];
        (self.group, self.code) = (group, Builder::new(&request.text, request.origin));
        (self.scopes, self.scope, self.uses_context) = (vec![Scope::default()], 0, false);
        (self.top, self.floor, self.frame) = (RETURN_SLOT.unsigned_abs(), 0, RETURN_SLOT.unsigned_abs());
        let (end, functions) = (self.code.label(), self.made.program.functions.len());
        if self.in_target() && (script.mentions("exit") || script.mentions("assert")) {
            self.code.set(R1, 0);
            self.code.helper(Helper::Stopped);
            self.code.branch(R0, Condition::NotEqual, 0, end);
        }
        let declared = self.declare_addressed();
        self.note(declared);
        self.declare_hoisted();
        let declared = self.declare_sightings();
        self.note(declared);
        if let Some(predicate) = predicate {
            let tested = self.jump_if(predicate, false, end);
            self.note(tested);
        }
        self.statement(body);
        self.caution_of_unassigned();
        self.code.bind(end);
        self.leave(0);
        let keep = Instruction::Compute { operation: Operation::Move, wide: true, to: R8, with: R1.into() };
        let share = Instruction::Store { size: Size::Double, base: FRAME, offset: CONTEXT_SLOT, value: R1.into() };
        let length = usize::from(self.uses_context) * if self.made.program.functions.len() > functions { 2 } else { 1 };
        let code = std::mem::replace(&mut self.code, Builder::new("", Origin::UNKNOWN));
        let function = self.add_function(code, &[keep, share][..length], self.frame);
        self.made.program.routines.push(Routine { name: request.text.clone(), function, context: Context::Registers });
    }

    fn leave(&mut self, result: i32) {
        self.code.set(R0, result);
        self.code.push(Instruction::Exit);
    }

    /// Makes numbers of the maps that are assigned only from themselves, or in code that never runs.
    fn assume_numbers(&mut self) -> bool {
        let untyped = self
            .known
            .maps
            .iter_mut()
            .filter(|(name, facts)| facts.summary.is_none() && self.script.tree.assigned_maps.contains(*name));
        untyped.map(|(_, facts)| facts.summary = Some(Summary::Plain(Type::integer(1, false)))).count() > 0
    }

    fn finish(self, runs: Vec<Run>) -> Outcome<Compiled> {
        self.made.error.clone().map_or_else(|| self.check_options(), Err)?;
        let pool = self.constants();
        let Product { mut program, mut outputs, placed, events, ring, options, .. } = self.made;
        let constants = &mut program.maps[pool.0];
        constants.value_size = constants.initial.len() as u32;
        let config = &self.script.config;
        outputs.truncation = Some((config.max_strlen() + 1, config.text("str_trunc_trailer").into()));
        outputs.skips_maps_at_end = !config.is_on("print_maps_on_exit");
        outputs.naming =
            Naming { is_mangled: !config.is_on("cpp_demangle"), has_source: config.is_on("show_debug_info") };
        outputs.wanted_warnings = self.script.inputs.warnings;
        let made = Product {
            program: Program { maps: program.maps.clone(), ..Program::default() },
            outputs: outputs.clone(),
            events: events.clone(),
            ring,
            options,
            ..Product::default()
        };
        let placed = self.earlier.placed.into_iter().chain(placed).collect();
        let shared = SharedState { records: self.records.clone(), facts: self.known.maps, placed, made };
        outputs.channels.push((ring.unwrap_or(pool), Channel::Events(events)));
        outputs.records = self.records;
        Ok(Compiled { program, outputs, runs, shared })
    }
}
