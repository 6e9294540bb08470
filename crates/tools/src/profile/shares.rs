//! Shares out CPU time among samples, so that each thread's total is the kernel's and no stack is favoured.
//!
//! A sample is worth about one interval, wherever in a burst of work it falls. But the thread may have used less than that by
//! then, or more, and a short thread mostly gets no sample at all. So a thread keeps a reserve of time, and what its samples
//! are still owed at its end is paid by those threads of its program that had none.

use std::collections::VecDeque;
use std::ops::Range;

use engine::Used;

/// The reserve is kept near so many samples' worth, and as many stacks are kept to give it to.
const RESERVE: u64 = 16;
/// A sample takes one part in so many of what is beyond that.
const PARTS_OF_EXCESS: u64 = 4;
/// A sample of a short thread stands for at most so many times its worth.
const MOST_STRETCHED: f64 = 4.0;
/// With fewer samples than this, a pool waits for more.
const FEW_CLAIMS: usize = 32;
/// It does not wait with more threads than this.
const MOST_UNSAMPLED: usize = 4096;

/// CPU time for a stack.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Portion {
    pub stack: u32,
    pub cpu_ns: u64,
    /// All that its sample stands for, which says how uncertain it is.
    pub worth_ns: u64,
}

/// Of one thread.
#[derive(Default)]
pub(super) struct Reserve {
    cpu_ns: u64,
    /// The latest samples, each with what it is owed.
    claims: VecDeque<Portion>,
}

impl Reserve {
    /// The part of `cpu_ns` that a sample cannot speak for: the thread has used it in many bursts, and no sample hit any.
    pub fn unseen_ns(cpu_ns: u64, worth_ns: u64) -> u64 {
        cpu_ns.saturating_sub(RESERVE * worth_ns)
    }

    /// `cpu_ns` is what the thread has used since its last sample.
    pub fn take(&mut self, stack: u32, cpu_ns: u64, worth_ns: u64) -> Portion {
        self.cpu_ns += cpu_ns;
        let worth_ns = worth_ns + self.cpu_ns.saturating_sub(RESERVE * worth_ns) / PARTS_OF_EXCESS;
        let cpu_ns = worth_ns.min(self.cpu_ns);
        self.cpu_ns -= cpu_ns;
        self.claims.push_back(Portion { stack, cpu_ns: worth_ns - cpu_ns, worth_ns });
        self.claims.drain(..self.claims.len().saturating_sub(RESERVE as usize));
        Portion { stack, cpu_ns, worth_ns }
    }

    /// Gives out the rest at the thread's end, with `cpu_ns` more. The list is empty if it had no sample.
    pub fn close(self, cpu_ns: u64, pool: &mut Pool) -> Vec<Portion> {
        let (mut left, mut portions) = (self.cpu_ns + cpu_ns, Vec::new());
        for claim in self.claims {
            let cpu_ns = claim.cpu_ns.min(left);
            left -= cpu_ns;
            pool.claims.extend((cpu_ns < claim.cpu_ns).then_some(Portion { cpu_ns: claim.cpu_ns - cpu_ns, ..claim }));
            portions.push(Portion { cpu_ns, ..claim });
        }
        for (others, portion) in (1..=portions.len() as u64).rev().zip(&mut portions) {
            let more = left / others;
            (portion.cpu_ns, portion.worth_ns, left) =
                (portion.cpu_ns + more, portion.worth_ns + 2 * more, left - more);
        }
        portions
    }
}

/// A thread that has ended without a sample.
pub(super) struct Unsampled {
    pub thread: u32,
    pub span_ns: Range<u64>,
    pub used: Used,
}

/// Of one program.
#[derive(Default)]
pub(super) struct Pool {
    claims: Vec<Portion>,
    pub unsampled: Vec<Unsampled>,
}

impl Pool {
    pub fn is_ripe(&self) -> bool {
        self.claims.len() >= FEW_CLAIMS || self.unsampled.len() >= MOST_UNSAMPLED
    }

    /// Matches the threads with the samples, both in their order. A thread's portions may fall short of its time.
    pub fn settle(&mut self) -> Vec<(Unsampled, Vec<Portion>)> {
        let supply: u64 = self.unsampled.iter().map(|thread| thread.used.cpu_ns).sum();
        let demand: u64 = self.claims.iter().map(|claim| claim.cpu_ns).sum();
        let scale = (supply as f64 / demand.max(1) as f64).min(MOST_STRETCHED);
        let scaled = |Portion { stack, cpu_ns, worth_ns }| {
            let [cpu_ns, worth_ns] = [cpu_ns, worth_ns].map(|time| (time as f64 * scale).ceil() as u64);
            Portion { stack, cpu_ns, worth_ns }
        };
        let mut claims: VecDeque<_> = self.claims.drain(..).map(scaled).collect();
        let pay = |thread: Unsampled| {
            let (mut left, mut portions) = (thread.used.cpu_ns, Vec::new());
            while let Some(claim) = claims.front_mut().filter(|_| left > 0) {
                let cpu_ns = claim.cpu_ns.min(left);
                portions.push(Portion { cpu_ns, ..*claim });
                (claim.cpu_ns, left) = (claim.cpu_ns - cpu_ns, left - cpu_ns);
                claims.pop_front_if(|claim| claim.cpu_ns == 0);
            }
            (thread, portions)
        };
        self.unsampled.drain(..).map(pay).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sums(portions: impl IntoIterator<Item = Portion>) -> [u64; 2] {
        let mut sums = [0; 2];
        portions.into_iter().for_each(|portion| sums[portion.stack as usize] += portion.cpu_ns);
        sums
    }

    #[test]
    fn a_sample_late_in_a_burst_gets_no_more_than_an_early_one() {
        let mut reserve = Reserve::default();
        let mut portions: Vec<_> =
            (0..1000).map(|turn| reserve.take(turn % 2, [200, 1800][turn as usize % 2], 1000)).collect();
        portions.extend(reserve.close(500, &mut Pool::default()));
        let [early, late] = sums(portions);
        assert_eq!(early + late, 1_000_500);
        assert!(early.abs_diff(late) < 3000, "{early} and {late}");
    }

    #[test]
    fn threads_without_a_sample_pay_those_with_one() {
        let (mut pool, mut portions) = (Pool::default(), Vec::new());
        // One in ten of the short threads gets a sample, and three in ten of the long ones.
        for (thread, (stack, cpu_ns, one_in)) in (0..600).zip([(0, 100, 10), (1, 300, 3)].into_iter().cycle()) {
            let mut reserve = Reserve::default();
            if thread / 2 % one_in == 0 {
                portions.push(reserve.take(stack, cpu_ns / 2, cpu_ns * u64::from(one_in)));
                portions.extend(reserve.close(cpu_ns / 2, &mut pool));
            } else {
                pool.unsampled.push(Unsampled { thread, span_ns: 0..0, used: Used { cpu_ns, ready_ns: 0 } });
            }
        }
        portions.extend(pool.settle().into_iter().flat_map(|(_, portions)| portions));
        assert_eq!(sums(portions), [30_000, 90_000]);
    }
}
