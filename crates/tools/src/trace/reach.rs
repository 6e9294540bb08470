//! Works out which of a module's functions a filter rules out wholly, so that they need no sites.
//!
//! The tree must come out as if every function had them. So a call that cannot be followed is taken to lead to every
//! function whose address is known.

use engine::ModuleFile;
use patch::{Analysis, Callee};
use recording::filter::{Filter, Role};

use super::imports::Imports;
use super::values::libc::{self, Effect};

/// Imports through which a program comes to run code at any moment, in a stream's own functions, or in place of an import.
const HOOK_SETTERS: [&str; 9] = [
    "gotcha_wrap",
    "signal",
    "sigaction",
    "sigset",
    "bsd_signal",
    "sysv_signal",
    "__sysv_signal",
    "syscall",
    "fopencookie",
];

struct Node {
    callees: Vec<usize>,
    effect: Effect,
    is_pointed_at: bool,
    is_exported: bool,
    /// Only the start of the program leads here.
    is_start: bool,
}

pub(super) struct CallGraph {
    nodes: Vec<Node>,
    /// A function whose address is known may run under any other, whatever that one calls.
    is_open: bool,
}

pub(super) struct Reach {
    pub needs_sites: Vec<bool>,
    /// Whether a call that the function makes can be kept.
    pub shows_callees: Vec<bool>,
}

impl CallGraph {
    /// `is_alone`: no other traced code can call into the module.
    pub fn of(
        module: &ModuleFile,
        analysis: &Analysis<'_>,
        imports: &Imports<'_>,
        is_alone: bool,
        least: Effect,
    ) -> Self {
        let node = |function: &patch::Function| {
            let mut callees = function.continues_in.clone();
            let is_unknown = function.continues_anywhere || analysis.has_unnamed_callees(function);
            let mut effect = if is_unknown { Effect::CallsBack } else { Effect::None };
            for (_, callee) in analysis.calls(function) {
                match callee {
                    Callee::Direct(entry) => callees.extend(analysis.function_at(entry)),
                    Callee::Slot(slot) => {
                        effect = effect.max(least).max(imports.symbol(slot).map_or(Effect::CallsBack, libc::effect))
                    }
                }
            }
            let is_exported = function.described_by.is_some_and(|place| module.functions().list[place].exported);
            let is_start = function.entry == module.elf.entry || module.symbol_at(function.entry) == Some("main");
            Node { callees, effect, is_pointed_at: analysis.is_pointed_at(function), is_exported, is_start }
        };
        let mut nodes: Vec<_> = analysis.functions.iter().map(node).collect();
        let system_calls = analysis.system_calls.iter().map(|call| call.address);
        for address in system_calls.chain(analysis.stack_switches.iter().map(|switch| switch.before)) {
            analysis.function_holding(address).into_iter().for_each(|place| nodes[place].effect = Effect::CallsBack);
        }
        let is_open =
            !is_alone || !analysis.system_calls.is_empty() || HOOK_SETTERS.iter().any(|name| imports.has(name));
        Self { nodes, is_open }
    }

    /// A function in `takes_no_site` does not count towards the depth.
    pub fn reach(&self, filter: &Filter, roles: &[Role], takes_no_site: &[bool]) -> Reach {
        let (count, depth) = (self.nodes.len(), filter.depth.unwrap_or(u32::MAX));
        let mut callers = vec![Vec::new(); count];
        for (caller, node) in self.nodes.iter().enumerate() {
            node.callees.iter().filter(|&&callee| callee != caller).for_each(|&callee| callers[callee].push(caller));
        }
        let roots = || (0..count).filter(|&place| self.nodes[place].is_pointed_at || callers[place].is_empty());
        let runs_unstopped = self.spread(roots(), 1, roles, |_| false);
        let counts = |place: usize| filter.depth.is_some() && !roles[place].is_hidden && !takes_no_site[place];
        let starts = || (0..count).filter(|&place| roles[place].starts && runs_unstopped[place].is_some());

        let mut depth_left = match filter.only.is_empty() {
            true => self.spread(roots(), depth, roles, counts),
            false => self.spread(starts(), depth, roles, counts),
        };
        // What the functions so far may call unseen can in turn have a greater effect.
        for _ in 0..if filter.only.is_empty() { 0 } else { 2 } {
            let started = (0..count).filter(|&place| depth_left[place].is_some());
            let effect = started.map(|place| self.nodes[place].effect).max().unwrap_or(Effect::None);
            let is_called = |&place: &usize| {
                let node = &self.nodes[place];
                !node.is_start
                    && (self.is_open || effect == Effect::CallsBack || (effect == Effect::Busy && node.is_exported))
            };
            depth_left = self.spread(starts().chain(roots().filter(is_called)), depth, roles, counts);
        }

        let is_kept = |place: usize| !roles[place].is_hidden && depth_left[place].is_some_and(|left| left > 0);
        let starts = |place: usize| roles[place].starts && runs_unstopped[place].is_some();
        let mut needs_sites: Vec<_> =
            (0..count).map(|place| !roles[place].stops && (is_kept(place) || starts(place))).collect();
        // A function that drops its calls needs sites only if something under it would show without them.
        let mut shows: Vec<_> =
            (0..count).map(|place| needs_sites[place] || self.nodes[place].effect != Effect::None).collect();
        let mut pending: Vec<_> = (0..count).filter(|&place| shows[place]).collect();
        while let Some(place) = pending.pop() {
            pending.extend(callers[place].iter().filter(|&&caller| !std::mem::replace(&mut shows[caller], true)));
        }
        for place in (0..count).filter(|&place| roles[place].stops) {
            needs_sites[place] = shows[place] && runs_unstopped[place].is_some();
        }
        let shows_callees =
            |place: usize| !roles[place].stops && depth_left[place].is_some_and(|left| left > counts(place).into());
        Reach { needs_sites, shows_callees: (0..count).map(shows_callees).collect() }
    }

    /// The most depth that is left as each function is called from the roots, other than under one that stops.
    fn spread(
        &self,
        roots: impl Iterator<Item = usize>,
        depth: u32,
        roles: &[Role],
        counts: impl Fn(usize) -> bool,
    ) -> Vec<Option<u32>> {
        let mut best = vec![None; self.nodes.len()];
        let mut pending: std::collections::BinaryHeap<_> = roots.map(|root| (depth, root)).collect();
        while let Some((left, place)) = pending.pop() {
            if best[place].is_none() {
                best[place] = Some(left);
                let callees = self.nodes[place].callees.iter().filter(|_| !roles[place].stops);
                pending.extend(callees.map(|&callee| (left.saturating_sub(counts(place).into()), callee)));
            }
        }
        best
    }
}
