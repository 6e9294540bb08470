//! Measures what a site costs on this machine, by doing the same work in informer: a call, the clock, and a unit's stores.

use std::hint::black_box;
use std::time::Instant;

use abi::ring::Unit;
use engine::clock::Source;

const EVENTS: usize = 1000;
/// The quickest counts, since an interrupt or a cold cache only adds.
const TRIES: usize = 6;

#[inline(never)]
fn site(units: &mut [Unit], place: usize, clock: Source) {
    units[place] = Unit::new(black_box(1), black_box(place as u64), clock.ticks());
}

/// In picoseconds.
pub(super) fn measure() -> u64 {
    let (mut units, clock) = (vec![Unit::new(0, 0, 0); EVENTS], Source::chosen());
    let mut attempt = |_| {
        let start = Instant::now();
        (0..EVENTS).for_each(|place| site(black_box(&mut units), place, clock));
        start.elapsed().as_nanos() as u64 * 1000 / EVENTS as u64
    };
    (0..TRIES).map(&mut attempt).min().unwrap_or(0)
}
