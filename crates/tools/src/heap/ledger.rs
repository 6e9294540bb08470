//! The figures of the whole tree, kept up to date event by event.

use recording::heap::{BadFree, Summary};
use recording::history::{Change, Step};
use rustc_hash::FxHashMap;

use super::history::History;
use super::measures::Figures;
use super::space::Fate;
use super::stacks::StackId;

/// The timeline has between half this many steps and this many.
const MOST_STEPS: usize = 512;
const FIRST_STEP_NS: u64 = 10_000;

/// Counts are fractions where they are estimates.
#[derive(Clone, Default)]
struct Account {
    allocations: f64,
    temporary: f64,
    bytes: u64,
    live: u64,
    /// What was live at the peak of this number. If that is not the latest peak, `live` has not changed since then.
    peak_number: u64,
    at_peak: u64,
    /// Of the recorded blocks.
    live_blocks: u32,
    /// It is among those that have changed in the history's open step.
    is_listed: bool,
}

/// What is left of each stack's blocks, with their number.
pub(super) type Remains = FxHashMap<StackId, (Figures, f64)>;

#[derive(Default)]
pub(super) struct Ledger {
    pub sample: Option<u64>,
    accounts: Vec<Account>,
    /// When processes ended.
    remains: Remains,
    /// By space, at the last scan that the user has asked for.
    pub remains_so_far: FxHashMap<u32, Remains>,
    /// By stack, the bytes and blocks that the history does not count as freed, though informer no longer sees them.
    out_of_sight: FxHashMap<StackId, (u64, u32)>,
    pub history: History,
    /// Every event before this has been applied.
    pub settled_ns: u64,
    live: u64,
    peak: u64,
    peak_number: u64,
    peak_ns: u64,
    sizes: Vec<f64>,
    /// The steps before the current one.
    timeline: Vec<u64>,
    step_ns: u64,
    step_end_ns: u64,
    step_peak: u64,
    /// By the place of the call, and the stack that had allocated the block.
    bad_frees: FxHashMap<(u32, Option<StackId>), u64>,
}

fn add_remains((sum, blocks): &mut (Figures, f64), (more, more_blocks): &(Figures, f64)) {
    *blocks += more_blocks;
    sum.leaked_bytes += more.leaked_bytes;
    sum.lost_blocks += more.lost_blocks;
    sum.lost_bytes += more.lost_bytes;
    sum.suppressed_bytes += more.suppressed_bytes;
    sum.unscanned_bytes += more.unscanned_bytes;
    sum.mapped_bytes += more.mapped_bytes;
}

impl Ledger {
    pub fn new(sample: Option<u64>) -> Self {
        Self { sample, sizes: vec![0.0; 65], step_ns: FIRST_STEP_NS, step_end_ns: FIRST_STEP_NS, ..Self::default() }
    }

    /// How many allocations and bytes a recorded one stands for. Its chance is that of `size + 1` bytes, so that an
    /// empty block has one too.
    #[inline]
    pub fn weight(&self, size: u64) -> (f64, u64) {
        let Some(mean) = self.sample else { return (1.0, size) };
        let count = -1.0 / (-(size as f64 + 1.0) / mean as f64).exp_m1();
        (count, (count * size as f64).round() as u64)
    }

    /// Comes before each change.
    #[inline]
    pub fn advance_to(&mut self, time_ns: u64) {
        if time_ns >= self.history.end_ns {
            self.close_step(time_ns);
        }
        while time_ns >= self.step_end_ns {
            self.timeline.push(std::mem::replace(&mut self.step_peak, self.live));
            if self.timeline.len() == MOST_STEPS {
                self.timeline = self.timeline.chunks(2).map(|pair| pair[0].max(pair[1])).collect();
                self.step_ns *= 2;
            }
            self.step_end_ns += self.step_ns;
        }
    }

    #[inline(never)]
    fn close_step(&mut self, time_ns: u64) {
        self.history.close(time_ns, |stack| {
            let (account, unseen) = (&mut self.accounts[stack as usize], self.out_of_sight.get(&stack));
            let (unseen_bytes, unseen_blocks) = unseen.copied().unwrap_or_default();
            account.is_listed = false;
            Change {
                stack,
                allocations: account.allocations.round() as i64,
                bytes: account.bytes as i64,
                temporary: account.temporary as i64,
                live_bytes: account.live.wrapping_add(unseen_bytes) as i64,
                live_blocks: account.live_blocks.wrapping_add(unseen_blocks).into(),
            }
        });
    }

    /// Those since the last call, up to now.
    pub fn take_steps(&mut self) -> Vec<Step> {
        self.close_step(self.settled_ns);
        self.history.take_steps()
    }

    #[inline]
    fn account(&mut self, stack: StackId) -> &mut Account {
        if stack as usize >= self.accounts.len() {
            self.accounts.resize(stack as usize + 1, Account::default());
        }
        let account = &mut self.accounts[stack as usize];
        if account.peak_number != self.peak_number {
            (account.peak_number, account.at_peak) = (self.peak_number, account.live);
        }
        if !account.is_listed {
            account.is_listed = true;
            self.history.changed.push(stack);
        }
        account
    }

    #[inline]
    pub fn allocated(&mut self, stack: StackId, size: u64, time_ns: u64) {
        let (count, bytes) = self.weight(size);
        self.sizes[(u64::BITS - size.saturating_sub(1).leading_zeros()) as usize] += count;
        let account = self.account(stack);
        account.allocations += count;
        account.bytes = account.bytes.saturating_add(bytes);
        self.add_live(stack, size, time_ns);
    }

    /// Undoes `freed`, for a `realloc` that has failed.
    pub fn restored(&mut self, stack: StackId, size: u64, was_temporary: bool, time_ns: u64) {
        self.account(stack).temporary -= f64::from(was_temporary);
        self.add_live(stack, size, time_ns);
    }

    #[inline]
    fn add_live(&mut self, stack: StackId, size: u64, time_ns: u64) {
        let bytes = self.weight(size).1;
        let account = self.account(stack);
        (account.live, account.live_blocks) = (account.live.wrapping_add(bytes), account.live_blocks.wrapping_add(1));
        self.live = self.live.wrapping_add(bytes);
        self.step_peak = self.step_peak.max(self.live);
        if self.live > self.peak {
            (self.peak, self.peak_number, self.peak_ns) = (self.live, self.peak_number + 1, time_ns);
        }
    }

    #[inline]
    pub fn freed(&mut self, stack: StackId, size: u64, is_temporary: bool) {
        let bytes = self.weight(size).1;
        let account = self.account(stack);
        (account.live, account.live_blocks) = (account.live.wrapping_sub(bytes), account.live_blocks.wrapping_sub(1));
        account.temporary += f64::from(is_temporary);
        self.live = self.live.wrapping_sub(bytes);
    }

    /// The block's space is ending.
    pub fn leaked(&mut self, stack: StackId, size: u64, fate: Fate) {
        self.freed(stack, size, false);
        let (bytes, mut remains) = (self.weight(size).1, std::mem::take(&mut self.remains));
        self.add_leak(&mut remains, stack, size, fate);
        self.remains = remains;
        let unseen = self.out_of_sight.entry(stack).or_default();
        *unseen = (unseen.0.wrapping_add(bytes), unseen.1.wrapping_add(1));
        *self.history.leaving.entry(stack).or_default() += bytes;
    }

    pub fn add_leak(&self, remains: &mut Remains, stack: StackId, size: u64, fate: Fate) {
        let (count, bytes) = self.weight(size);
        let (figures, blocks) = remains.entry(stack).or_default();
        *blocks += count;
        let only_if = |wanted, figure| if wanted == fate.as_recorded() { figure } else { 0 };
        let add = |sum: &mut u64, more| *sum = sum.saturating_add(more);
        add(&mut figures.leaked_bytes, bytes);
        add(&mut figures.lost_blocks, only_if(Fate::Lost, 1));
        add(&mut figures.lost_bytes, only_if(Fate::Lost, bytes));
        add(&mut figures.suppressed_bytes, only_if(Fate::Suppressed, bytes));
        add(&mut figures.unscanned_bytes, only_if(Fate::Unscanned, bytes));
    }

    /// With a `space`, it is still there.
    pub fn left_mapped(&mut self, stack: StackId, mapped_bytes: u64, space: Option<u32>) {
        self.account(stack);
        let remains = space.map_or(&mut self.remains, |space| self.remains_so_far.entry(space).or_default());
        let sum = &mut remains.entry(stack).or_default().0.mapped_bytes;
        *sum = sum.saturating_add(mapped_bytes);
    }

    pub fn bad_free(&mut self, place: u32, allocated_by: Option<StackId>) {
        *self.bad_frees.entry((place, allocated_by)).or_default() += 1;
    }

    /// Those of each stack that has any.
    pub fn figures(&self) -> impl Iterator<Item = (StackId, Figures)> {
        let mut so_far = Remains::default();
        self.remains_so_far
            .values()
            .flatten()
            .for_each(|(&stack, more)| add_remains(so_far.entry(stack).or_default(), more));
        let figures = (0..).zip(&self.accounts).map(move |(stack, account)| {
            let mut all = self.remains.get(&stack).copied().unwrap_or_default();
            so_far.get(&stack).into_iter().for_each(|more| add_remains(&mut all, more));
            let (remains, blocks) = all;
            let figures = Figures {
                allocations: account.allocations.round() as u64,
                bytes: account.bytes,
                temporary: account.temporary as u64,
                peak_bytes: if account.peak_number == self.peak_number { account.at_peak } else { account.live },
                leaked_blocks: blocks.round() as u64,
                ..remains
            };
            (stack, figures)
        });
        figures.filter(|(_, figures)| *figures != Figures::default())
    }

    pub fn summary(&self, allocators: Vec<String>) -> Summary {
        let used = self.sizes.iter().rposition(|&count| count > 0.0).map_or(0, |last| last + 1);
        let bad_frees =
            self.bad_frees.iter().map(|(&(place, allocated_by), &count)| BadFree { place, allocated_by, count });
        let mut bad_frees: Vec<_> = bad_frees.collect();
        bad_frees.sort_by_key(|bad| (std::cmp::Reverse(bad.count), bad.place, bad.allocated_by));
        Summary {
            allocators,
            peak_ns: self.peak_ns,
            sizes: self.sizes[..used].iter().map(|count| count.round() as u64).collect(),
            timeline: self.timeline.iter().copied().chain([self.step_peak]).collect(),
            timeline_step_ns: self.step_ns,
            bad_frees,
        }
    }
}
