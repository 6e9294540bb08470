//! Holds the cost of a tool's sites to a share of the program's own CPU time, by switching off the dearest.
//!
//! Meters around each site time one hit in about 128. Sites are judged and switched off by the function that holds
//! them, so that no entry is left without its exits.

use std::io;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::time::Duration;

use abi::layout::HITS_A_TIMING;
use model::GapKind;
use rustc_hash::FxHashMap;
use supervise::{Pid, Tracee};

use super::Engine;
use super::attach::StoppedSpace;
use crate::clock::Clock;
use crate::module_map::SpaceId;
use crate::shared::Block;
use crate::sink::Sink;

/// What a hit costs beyond its timing, in the meters and the jumps around them.
const UNTIMED_NS: f64 = 4.0;
/// A longer timing has caught the thread off its core.
const LONGEST_TIMING: Duration = Duration::from_micros(50);
/// How much unspent budget a burst may draw on at the start and at most, and how much debt is remembered.
const FIRST_CREDIT_NS: f64 = 3e6;
const MOST_CREDIT_NS: f64 = 20e6;
/// Costs count half as much after this much CPU time.
const HALF_LIFE_NS: f64 = 100e6;
/// Aiming below the limit pays off the debt that was run up before a decision.
const AIM: f64 = 0.8;
/// While sites take most of the time, the program's own part is known poorly. So one decision removes only this much.
const MOST_AT_ONCE: f64 = 0.8;
/// A function is not judged on fewer timings than this.
const FEWEST_TIMINGS: f64 = 2.5;

#[derive(Clone, Copy, Default)]
struct Cost {
    ns: f64,
    timings: f64,
}

pub(super) struct Governor {
    share: f64,
    credit_ns: f64,
    /// Of late, by meter, and the CPU time that includes them.
    costs: FxHashMap<u32, Cost>,
    cpu_ns: f64,
    cpu_seen: FxHashMap<Pid, Duration>,
    /// How many functions are off that the tool reports itself.
    reported: usize,
}

impl Governor {
    pub fn new(share: f64) -> Self {
        let (costs, cpu_seen) = Default::default();
        Self { share, credit_ns: FIRST_CREDIT_NS, costs, cpu_ns: 0.0, cpu_seen, reported: 0 }
    }

    /// Takes a thread's timings from `seen` on, and says whether there were any.
    pub fn read(&mut self, block: &Block, seen: &mut u32, clock: &Clock) -> bool {
        let (timings, timed) = (&block.header().timings, block.header().timed.load(Acquire));
        let new = timed.wrapping_sub(std::mem::replace(seen, timed));
        let kept = new.min(timings.len() as u32);
        for age in 1..=kept {
            let timing = timings[timed.wrapping_sub(age) as usize % timings.len()].load(Relaxed);
            let each = clock.duration_of((timing as u32).into()).min(LONGEST_TIMING).as_nanos() as f64 + UNTIMED_NS;
            let ns = each * HITS_A_TIMING * f64::from(new) / f64::from(kept);
            let cost = self.costs.entry((timing >> 32) as u32).or_default();
            (cost.ns, cost.timings) = (cost.ns + ns, cost.timings + 1.0);
            self.credit_ns -= ns * (1.0 + self.share);
        }
        new != 0
    }

    pub fn read_cpu(&mut self, pid: Pid) {
        let Ok(used) = supervise::cpu_time(pid).map(|time| time.user + time.system) else { return };
        let new_ns = used.saturating_sub(self.cpu_seen.insert(pid, used).unwrap_or(used)).as_nanos() as f64;
        self.credit_ns = (self.credit_ns + self.share * new_ns).clamp(-MOST_CREDIT_NS, MOST_CREDIT_NS);
        self.cpu_ns += new_ns;
        if self.cpu_ns >= 2.0 * HALF_LIFE_NS {
            let factor = HALF_LIFE_NS / self.cpu_ns;
            self.cpu_ns = HALF_LIFE_NS;
            self.costs
                .values_mut()
                .for_each(|cost| (cost.ns, cost.timings) = (cost.ns * factor, cost.timings * factor));
        }
    }

    pub fn forget(&mut self, pid: Pid) {
        self.cpu_seen.remove(&pid);
    }

    /// The meters whose sites must go.
    fn decide(&mut self) -> Vec<u32> {
        if self.credit_ns >= 0.0 {
            return Vec::new();
        }
        let mut costs: Vec<_> = self.costs.iter().map(|(&meter, &cost)| (meter, cost)).collect();
        costs.sort_by(|(_, a), (_, b)| b.ns.total_cmp(&a.ns));
        let mut left_ns: f64 = costs.iter().map(|(_, cost)| cost.ns).sum();
        let allowed_ns = (AIM * self.share * (self.cpu_ns - left_ns)).max((1.0 - MOST_AT_ONCE) * left_ns);
        let mut chosen = Vec::new();
        for (meter, cost) in costs.into_iter().filter(|(_, cost)| cost.timings >= FEWEST_TIMINGS) {
            if left_ns <= allowed_ns {
                break;
            }
            left_ns -= cost.ns;
            chosen.push(meter);
        }
        if !chosen.is_empty() {
            // What is left is measured afresh, against a better figure for the program's own time.
            (self.cpu_ns, self.credit_ns) = (0.0, FIRST_CREDIT_NS / 3.0);
            self.costs.clear();
        }
        chosen
    }

    pub fn notice(&self) -> Option<String> {
        let (count, plural) = (self.reported, if self.reported == 1 { "" } else { "s" });
        (count > 0).then(|| {
            format!(
                "--max-overhead switched off the sites of {count} function{plural}, so what they count is partial.\n  \
                 `informer report` names them."
            )
        })
    }
}

impl Engine {
    /// Looks at what the sites have cost, and gives the spaces that must be frozen for `relieve`.
    pub fn govern(&mut self, out: &mut dyn Sink) -> Vec<SpaceId> {
        let Some(governor) = &mut self.governor else { return Vec::new() };
        self.clock.refresh();
        let mut active = Vec::new();
        for thread in self.threads.values_mut() {
            if governor.read(&thread.block, &mut thread.timings_seen, &self.clock)
                && !active.contains(&thread.tracee.pid)
            {
                active.push(thread.tracee.pid);
            }
        }
        active.into_iter().for_each(|pid| governor.read_cpu(pid));
        for meter in governor.decide() {
            let Some((module, entry)) = self.modules.switch_off(meter) else { continue };
            if self.tool.sites().is_some_and(|sites| sites.switched_off(&module, entry)) {
                self.governor.iter_mut().for_each(|governor| governor.reported += 1);
                continue;
            }
            let (name, file) = (module.function_name(entry), module.elf.name());
            let reason =
                format!("--max-overhead switched off the sites of {name} in {file}, so what they count is partial.");
            out.gap(self.gap_in(&module, GapKind::Function, reason).in_function(name).since(self.clock.now_ns()));
        }
        let is_due = |id: &SpaceId| self.spaces[id].modules.iter().any(|module| module.has_sites_to_silence());
        self.spaces.iter().filter(|(_, space)| !space.is_closed).map(|(&id, _)| id).filter(is_due).collect()
    }

    /// Takes the sites that were switched off out of a frozen space.
    pub fn remove_costly_sites(&mut self, id: SpaceId, threads: &[Tracee], out: &mut dyn Sink) {
        let Some(space) = self.spaces.get_mut(&id) else { return };
        let mut silence = || -> io::Result<()> {
            let memory = space.memory()?;
            let mut stopped = StoppedSpace::of(threads, &memory)?;
            space.modules.iter_mut().try_for_each(|module| module.silence(&mut stopped.contexts, &memory))
        };
        if let (Err(error), Some(thread)) = (silence(), threads.iter().find(|thread| thread.registers().is_ok())) {
            self.give_up_on(thread.tid, &error.to_string(), out);
        }
    }
}
