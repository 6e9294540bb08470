//! Takes the cost of tracing out of a tree's times.
//!
//! The time between two events holds the work of one site. informer has measured that alone, but in a program it also waits
//! for the cache and for room in its ring. A function that is called very often and does next to nothing shows the true
//! cost, so the least mean time between events counts, where that is near the measurement.

use recording::Measures;

use crate::tree::Tree;

/// A mean over so many events is steady.
const MANY_EVENTS: u64 = 20_000;
/// In units of the measurement.
const NEAR: std::ops::RangeInclusive<f64> = 0.7..=1.7;
/// How far the correction may be off, as a part of itself. The processor goes on with the program while it reads the clock,
/// so much of a short function's work can hide in that time.
const ERROR: f64 = 0.75;

/// The error of a time that was `clock_ns` before the correction.
pub fn error_of_net(clock_ns: u64, net_ns: u64) -> u64 {
    (clock_ns.saturating_sub(net_ns) as f64 * ERROR) as u64
}

/// Until this, each node's `Measures::NET` is the number of events that have ended a stretch of its time.
/// `waited_ns` is the time for which threads have waited for room.
pub(super) fn correct(tree: &mut Tree, measured_ps: Option<u64>, waited_ns: u64) {
    let nodes = || 0..tree.nodes.len() as u32;
    let mut by_frame = rustc_hash::FxHashMap::<u32, [u64; 2]>::default();
    for (frame, own) in nodes().map(|node| (tree.frame(node), tree.own(node))) {
        let [time_ns, events] = by_frame.entry(frame).or_default();
        (*time_ns, *events) = (time_ns.saturating_add(own[Measures::TIME]), *events + own[Measures::NET]);
    }
    let wait_ns = waited_ns as f64 / by_frame.values().map(|&[_, events]| events).sum::<u64>().max(1) as f64;
    let measured_ns = measured_ps.unwrap_or(0) as f64 / 1000.0;
    let means = by_frame
        .values()
        .filter(|&&[_, events]| events >= MANY_EVENTS)
        .map(|&[time_ns, events]| time_ns as f64 / events as f64);
    let is_near = |mean: &f64| (NEAR.start() * measured_ns..=NEAR.end() * measured_ns + wait_ns).contains(mean);
    let cost_ns = means.reduce(f64::min).filter(is_near).unwrap_or(measured_ns + wait_ns);
    log::debug!("a site has cost {cost_ns:.2} ns, against {measured_ns:.2} ns alone and {wait_ns:.2} ns of waiting");
    for node in nodes() {
        let own = tree.own_mut(node);
        own[Measures::NET] = own[Measures::TIME].saturating_sub((own[Measures::NET] as f64 * cost_ns) as u64);
    }
}
