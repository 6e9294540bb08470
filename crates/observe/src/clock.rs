//! One timeline for informer's own moments and the time-stamp counter's.

use std::time::{Duration, Instant};

use runtime::ring::Unit;
use supervise::arch;

const FRACTION_BITS: u32 = 32;
const SPARE_BITS: u32 = Unit::TICKS_MASK.leading_zeros();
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
    /// The earliest moment that an event's short counter value can stand for, in both units.
    window_ticks: u64,
    window_ns: u64,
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
        Self {
            start,
            start_ticks,
            anchor_ticks: start_ticks,
            anchor_ns: 0,
            ns_per_tick: 0,
            window_ticks: 0,
            window_ns: 0,
        }
    }

    pub fn now_ns(&self) -> u64 {
        self.start.elapsed().as_nanos() as u64
    }

    /// Comes before each batch of events. The rate is measured again whenever the run has doubled in length.
    pub fn refresh(&mut self) {
        let now = arch::ticks();
        if now.wrapping_sub(self.start_ticks) > 2 * (self.anchor_ticks - self.start_ticks) {
            let (time, ticks) = sample();
            let elapsed = time.duration_since(self.start).as_nanos();
            self.anchor_ns = if self.ns_per_tick == 0 { elapsed as u64 } else { self.ns_from_anchor(ticks) };
            self.anchor_ticks = ticks.max(self.start_ticks);
            self.ns_per_tick =
                ((elapsed << FRACTION_BITS) / u128::from(ticks.saturating_sub(self.start_ticks).max(1))) as u64;
        }
        self.window_ticks = (now + SKEW_TICKS).wrapping_sub(Unit::TICKS_MASK);
        self.window_ns = self.ns_from_anchor(self.window_ticks);
    }

    /// The time of a counter value, of which the low 48 bits are enough.
    #[inline(always)]
    pub fn ns_at(&self, ticks: u64) -> u64 {
        // The shifts drop the high bits, and leave the result in the upper half of one product.
        let (since, rate) = (
            ticks.wrapping_sub(self.window_ticks) << SPARE_BITS,
            self.ns_per_tick << (64 - SPARE_BITS - FRACTION_BITS),
        );
        self.window_ns.wrapping_add(((u128::from(since) * u128::from(rate)) >> 64) as u64)
    }

    /// Wraps for a moment before the start.
    fn ns_from_anchor(&self, ticks: u64) -> u64 {
        let scaled = i128::from(ticks.wrapping_sub(self.anchor_ticks) as i64) * i128::from(self.ns_per_tick);
        self.anchor_ns.wrapping_add((scaled >> FRACTION_BITS) as u64)
    }

    pub fn duration_of(&self, ticks: u64) -> Duration {
        Duration::from_nanos(((u128::from(ticks) * u128::from(self.ns_per_tick)) >> FRACTION_BITS) as u64)
    }
}
