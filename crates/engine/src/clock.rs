//! One timeline for informer's own moments and those of events.

use std::sync::LazyLock;
use std::time::{Duration, Instant};

use abi::ring::Unit;
use supervise::arch::{Machine, Native};

const FRACTION_BITS: u32 = 32;
const SPARE_BITS: u32 = Unit::TICKS_MASK.leading_zeros();
/// Allows for a core whose counter is a little ahead of informer's.
const SKEW_TICKS: u64 = 1 << 32;

/// What stamps events.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    /// The processor's counter.
    Counter,
    /// The nanoseconds of `CLOCK_MONOTONIC`, which cost a target a system call.
    Kernel,
}

impl Source {
    pub fn chosen() -> Self {
        static CHOSEN: LazyLock<Source> = LazyLock::new(|| {
            let read = |name| std::fs::read_to_string(format!("/sys/devices/system/clocksource/clocksource0/{name}"));
            let clocks = read("current_clocksource").ok().zip(read("available_clocksource").ok());
            match std::env::var("INFORMER_CLOCK").as_deref() {
                Ok("kernel") => Source::Kernel,
                Ok("tsc") => Source::Counter,
                _ => Source::judge(
                    clocks.as_ref().map(|(current, all)| (&**current, &**all)),
                    Native::is_counter_invariant(),
                ),
            }
        });
        *CHOSEN
    }

    /// `clocks` are the kernel's current one and all that it would use, if it tells. It takes the counter off that
    /// list when it finds it unsteady or out of step between cores.
    fn judge(clocks: Option<(&str, &str)>, is_invariant: bool) -> Self {
        let is_trusted = match clocks.map(|(current, all)| (current.trim(), all)) {
            // The kernel's own clock is then no better.
            Some((Native::COUNTER_CLOCK, _)) => true,
            Some((current, all)) => {
                is_invariant
                    && Native::GUEST_CLOCKS.contains(&current)
                    && all.split_whitespace().any(|clock| clock == Native::COUNTER_CLOCK)
            }
            None => is_invariant,
        };
        if is_trusted { Self::Counter } else { Self::Kernel }
    }

    pub fn ticks(self) -> u64 {
        match self {
            Self::Counter => Native::ticks(),
            Self::Kernel => monotonic_ns(),
        }
    }
}

fn monotonic_ns() -> u64 {
    let now = nix::time::clock_gettime(nix::time::ClockId::CLOCK_MONOTONIC);
    now.map_or(0, |now| Duration::from(now).as_nanos() as u64)
}

#[derive(Clone, Copy)]
pub struct Clock {
    source: Source,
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
fn sample(source: Source) -> (Instant, u64) {
    let read = || {
        let (before, time, after) = (source.ticks(), Instant::now(), source.ticks());
        (after.wrapping_sub(before), time, before)
    };
    let (spread, time, before) = read().min(read()).min(read());
    (time, before + spread / 2)
}

impl Clock {
    pub fn start() -> Self {
        let source = Source::chosen();
        let (start, start_ticks) = sample(source);
        Self {
            source,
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

    /// What an event would be stamped with now.
    pub fn ticks(&self) -> u64 {
        self.source.ticks()
    }

    /// Comes before each batch of events. The rate is measured again whenever the run has doubled in length.
    pub fn refresh(&mut self) {
        let now = self.ticks();
        if now.wrapping_sub(self.start_ticks) > 2 * (self.anchor_ticks - self.start_ticks) {
            let (time, ticks) = sample(self.source);
            let elapsed = time.duration_since(self.start).as_nanos();
            self.anchor_ns = if self.ns_per_tick == 0 { elapsed as u64 } else { self.ns_from_anchor(ticks) };
            self.anchor_ticks = ticks.max(self.start_ticks);
            self.ns_per_tick =
                ((elapsed << FRACTION_BITS) / u128::from(ticks.saturating_sub(self.start_ticks).max(1))) as u64;
        }
        self.window_ticks = (now + SKEW_TICKS).wrapping_sub(Unit::TICKS_MASK);
        self.window_ns = self.ns_from_anchor(self.window_ticks);
    }

    pub fn refreshed(mut self) -> Self {
        self.refresh();
        self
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

#[cfg(test)]
mod tests {
    use super::Source::{self, Counter, Kernel};

    #[test]
    fn the_counter_is_used_only_where_it_is_trusted() {
        for (clocks, is_invariant, source) in [
            (Some(("tsc\n", "tsc hpet \n")), true, Counter),
            (Some(("kvm-clock\n", "kvm-clock tsc acpi_pm \n")), true, Counter),
            (Some(("kvm-clock\n", "kvm-clock tsc acpi_pm \n")), false, Kernel),
            (Some(("kvm-clock\n", "kvm-clock acpi_pm \n")), true, Kernel),
            (Some(("hpet\n", "hpet acpi_pm tsc \n")), true, Kernel),
            (None, true, Counter),
            (None, false, Kernel),
        ] {
            assert_eq!(Source::judge(clocks, is_invariant), source, "{clocks:?}");
        }
    }
}
