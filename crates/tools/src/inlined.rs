//! Where the sites go for a call that the compiler has inlined, which has no instruction of its own to start or end it.

use std::collections::{BTreeMap, BTreeSet};

use binary::{Symbol, SymbolKind};
use debuginfo::{InlinedCall, InlinedFunction};
use engine::ModuleFile;
use model::{Gap, GapKind, ModuleAddress};
use patch::arch::{Inspect, Native, Outline};
use patch::{Analysis, Callee, Trigger};
use text::{FunctionName, FunctionPattern, os_text};

/// The inlined calls of the functions that a pattern names. `symbols` are the symbols of code that it matches.
///
/// A wildcard means the functions that exist in the file, unless there is none: in C++, most others are a few
/// instructions of the standard library. And a library's exported function means the calls of it that its users make,
/// whether or not its debug package is installed.
pub(crate) fn functions(module: &ModuleFile, pattern: &FunctionPattern, symbols: &[&Symbol]) -> Vec<InlinedFunction> {
    let is_exported = |symbol: &&Symbol| symbols.iter().any(|it| it.address == symbol.address && it.exported);
    let is_interface = || module.debug.file().is_some() && symbols.iter().all(is_exported);
    if !symbols.is_empty() && (pattern.is_glob() || is_interface()) {
        return Vec::new();
    }
    let matches = |linked: &str, name: &str, parameters: &str| {
        pattern.matches(linked) || pattern.matches(FunctionName::new(name, parameters))
    };
    module.debug.inlined(|linked| pattern.may_match(linked), matches)
}

/// The same, for a tool that has not looked for the symbols.
pub(crate) fn functions_named(module: &ModuleFile, pattern: &FunctionPattern) -> Vec<InlinedFunction> {
    let code = module.symbols().filter(|symbol| symbol.kind != SymbolKind::Data && pattern.may_match(&symbol.name));
    let is_named =
        |linked: &str| pattern.matches(FunctionName::new(&module.debug.name(linked), &module.debug.parameters(linked)));
    functions(module, pattern, &code.filter(|symbol| is_named(&symbol.name)).collect::<Vec<_>>())
}

/// The ways through the function that a call was inlined into.
pub(crate) struct Host {
    entry: ModuleAddress,
    next: BTreeMap<ModuleAddress, Vec<ModuleAddress>>,
    before: BTreeMap<ModuleAddress, Vec<ModuleAddress>>,
    fillers: BTreeSet<ModuleAddress>,
    packed: BTreeSet<ModuleAddress>,
    /// Where control arrives unseen: by a jump table, an exception or a `longjmp`.
    arrivals: Vec<ModuleAddress>,
}

fn is_in(call: &InlinedCall, address: &ModuleAddress) -> bool {
    call.code.iter().any(|code| code.contains(address))
}

impl Host {
    /// By its place among the analysis's functions.
    pub fn new(module: &ModuleFile, analysis: &Analysis, place: usize) -> Self {
        let function = &analysis.functions[place];
        let (mut next, mut fillers, mut packed) = (BTreeMap::new(), BTreeSet::new(), BTreeSet::new());
        for address in analysis.instructions(function) {
            let Outline { successors, is_filler, is_packed } = Native::outline(&module.elf, address);
            next.insert(address, successors);
            fillers.extend(is_filler.then_some(address));
            packed.extend(is_packed.then_some(address));
        }
        let mut before: BTreeMap<_, Vec<_>> = BTreeMap::new();
        next.iter().for_each(|(&from, all)| all.iter().for_each(|&to| before.entry(to).or_default().push(from)));
        let is_setjmp = |name: Option<&str>| name.is_some_and(|name| name.contains("setjmp"));
        let slots = module.elf.relocations().iter().filter(|it| is_setjmp(it.symbol.as_deref())).map(|it| it.slot);
        let slots: Vec<_> = slots.collect();
        let returns_twice = analysis.calls(function).filter(|&(_, callee)| match callee {
            Callee::Direct(entry) => is_setjmp(module.symbol_at(entry)),
            Callee::Slot(slot) => slots.contains(&slot),
        });
        let after_setjmp = returns_twice.filter_map(|(call, _)| Some(*next.range(call + 1..).next()?.0));
        let unreached = next.keys().copied().filter(|it| !before.contains_key(it) && *it != function.entry);
        let arrivals = unreached.chain(after_setjmp).collect();
        Self { entry: function.entry, next, before, fillers, packed, arrivals }
    }

    /// What can be reached from some instructions, without going on from those that `stops` accepts.
    fn reached(&self, from: &[ModuleAddress], stops: impl Fn(&ModuleAddress) -> bool) -> BTreeSet<ModuleAddress> {
        let (mut reached, mut work) = (BTreeSet::from_iter(from.iter().copied()), from.to_vec());
        while let Some(address) = work.pop() {
            let later = self.next.get(&address).into_iter().flatten().filter(|_| !stops(&address));
            work.extend(later.filter(|&&later| reached.insert(later)));
        }
        reached
    }

    /// Where the compiler has not marked a call's start, as clang does not, it is the first instruction to run.
    pub fn with_start_found(&self, mut call: InlinedCall) -> InlinedCall {
        // In a vectorised loop, one round makes several calls.
        let is_in_loop = |entry| self.reached(self.next.get(entry).map_or(&[], |next| next), |_| false).contains(entry);
        let straight_on = |&entry: &ModuleAddress| {
            let next = |at: &ModuleAddress| {
                self.next.get(at).filter(|next| next.len() == 1).map(|next| next[0]).filter(|next| next > at)
            };
            std::iter::successors(Some(entry), next)
        };
        let is_vectorised = |entry| straight_on(entry).any(|it| self.packed.contains(&it)) && is_in_loop(entry);
        call.is_doubtful |= call.entries.iter().any(is_vectorised);
        if call.is_marked {
            return call;
        }
        let is_own = |address: &ModuleAddress| is_in(&call, address) && !self.fillers.contains(address);
        let firsts = |from| self.reached(&[from], is_own).into_iter().filter(is_own).collect::<Vec<_>>();
        // The way to it may lead through a jump table.
        let starts = Some(firsts(self.entry)).filter(|it| !it.is_empty()).unwrap_or_else(|| firsts(call.entries[0]));
        let Some(&start) = starts.first() else { return call };
        // An instruction that was hoisted out of the caller's loop runs once for many calls.
        let after = self.reached(&self.next[&start], |&address| address == start);
        let left = after.iter().filter(|&it| is_own(it) && *it != start).flat_map(|own| &self.next[own]);
        let left: Vec<_> = left.copied().filter(|it| !is_in(&call, it) && !self.fillers.contains(it)).collect();
        let is_in_cycle = |&foreign: &ModuleAddress| {
            let onward = self.reached(self.next.get(&foreign).map_or(&[], |next| next), |&address| address == start);
            onward.contains(&foreign) && onward.iter().any(|it| is_own(it) && *it != start)
        };
        call.is_doubtful |= starts.len() > 1 || left.iter().any(is_in_cycle);
        call.entries = vec![start];
        call
    }

    /// Says also whether that is sure to count each call once. A loop of the callee's own may jump to its first
    /// instruction, and so may the caller.
    pub fn trigger(&self, call: &InlinedCall, entry: ModuleAddress) -> (Trigger, bool) {
        let previous = self.next.range(..entry).next_back().map(|it| it.0);
        let branches = self.before.get(&entry).into_iter().flatten().filter(|&from| Some(from) != previous);
        let (own, foreign): (Vec<&ModuleAddress>, _) = branches.partition(|&from| is_in(call, from) && *from >= entry);
        match (own.is_empty(), foreign.is_empty()) {
            (true, _) => (Trigger::Always, !call.is_doubtful),
            // Without a mark, the caller's own jump back may count as the call's.
            (false, true) if !call.is_marked => (Trigger::Always, false),
            (false, true) => {
                (if entry == self.entry { Trigger::Entry } else { Trigger::FallThrough }, !call.is_doubtful)
            }
            (false, false) => (Trigger::Always, false),
        }
    }

    /// The first instructions from which none of the call's own can be reached without starting it anew. The compiler
    /// mixes the two functions' instructions, so a call is not over just because the next one is the caller's.
    pub fn exits(&self, call: &InlinedCall) -> BTreeSet<ModuleAddress> {
        let mut within: BTreeSet<_> = self.next.keys().copied().filter(|address| is_in(call, address)).collect();
        let mut work: Vec<_> = within.iter().copied().collect();
        while let Some(address) = work.pop() {
            let earlier = self.before.get(&address).into_iter().flatten().filter(|_| !call.entries.contains(&address));
            work.extend(earlier.filter(|&&earlier| within.insert(earlier)));
        }
        let after = within.iter().flat_map(|address| &self.next[address]).chain(&call.entries).chain(&self.arrivals);
        after.copied().filter(|address| !within.contains(address) && self.next.contains_key(address)).collect()
    }
}

/// `doubtful` is how many of the copies give a particular reason.
pub(crate) fn doubt(module: &ModuleFile, function: &str, doubtful: usize) -> Gap {
    let (path, name) = (os_text(&module.elf.path), os_text(function));
    let why = match doubtful {
        0 => "an optimiser may have merged or dropped some of its inlined calls".into(),
        _ => format!(
            "{doubtful} of its inlined copies may start elsewhere than the debug data says, or stand for several calls"
        ),
    };
    Gap::new(GapKind::Function, format!("The figures of `{name}` in {path} may be off: {why}."))
        .in_module(path)
        .in_function(function)
}
