//! One timeline for informer's own moments and the time-stamp counter's.

use std::time::{Duration, Instant};

use runtime::ring::Unit;
use supervise::arch;

const FRACTION_BITS: u32 = 32;
/// Allows for a core whose counter is a little ahead of informer's.
const SKEW_TICKS: u64 = 1 << 32;

#[derive(Clone, Copy)]
pub(crate) struct Clock {
    start: Instant,
    start_ticks: u64,
    /// A moment in both units, from which the current rate counts, so that a better rate moves no earlier time.
    anchor_ticks: u64,
    anchor_ns: u64,
    ns_per_tick: u64,
    /// No event that is read can be later than this.
    horizon_ticks: u64,
}

/// The closest of a few readings of both clocks, since any one may be interrupted.
fn sample() -> (Instant, u64) {
    let read = || {
        let (before, time, after) = (arch::ticks(), Instant::now(), arch::ticks());
        (after.wrapping_sub(before), time, before)
    };
    let (spread, time, before) = read().min(read()).min(read());
    (time, before + spread / 2)
}

impl Clock {
    pub fn start() -> Self {
        let (start, start_ticks) = sample();
        Self { start, start_ticks, anchor_ticks: start_ticks, anchor_ns: 0, ns_per_tick: 0, horizon_ticks: start_ticks }
    }

    pub fn now_ns(&self) -> u64 {
        self.start.elapsed().as_nanos() as u64
    }

    /// Comes before each batch of events. The rate is measured again whenever the run has doubled in length.
    pub fn refresh(&mut self) {
        let now = arch::ticks();
        self.horizon_ticks = now + SKEW_TICKS;
        if now.wrapping_sub(self.start_ticks) > 2 * (self.anchor_ticks - self.start_ticks) {
            let (time, ticks) = sample();
            let elapsed = time.duration_since(self.start).as_nanos();
            self.anchor_ns = if self.ns_per_tick == 0 { elapsed as u64 } else { self.ns_at(ticks) };
            self.anchor_ticks = ticks.max(self.start_ticks);
            self.ns_per_tick =
                ((elapsed << FRACTION_BITS) / u128::from(ticks.saturating_sub(self.start_ticks).max(1))) as u64;
        }
    }

    /// The time of a counter value, of which the low 48 bits are enough.
    #[inline(always)]
    pub fn ns_at(&self, ticks: u64) -> u64 {
        let whole = self.horizon_ticks.wrapping_sub(self.horizon_ticks.wrapping_sub(ticks) & Unit::TICKS_MASK);
        let since_anchor =
            i128::from(whole.wrapping_sub(self.anchor_ticks) as i64) * i128::from(self.ns_per_tick as i64);
        self.anchor_ns.saturating_add_signed((since_anchor >> FRACTION_BITS) as i64)
    }

    pub fn duration_of(&self, ticks: u64) -> Duration {
        Duration::from_nanos(((u128::from(ticks) * u128::from(self.ns_per_tick)) >> FRACTION_BITS) as u64)
    }
}
