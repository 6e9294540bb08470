//! Finds out since when a thread has slept, so that a timed wait that tracing cuts ends on time.
//!
//! Nothing stops a thread as it begins to wait, and once it is woken the kernel forgets when that was. So a thread is
//! looked at just before informer wakes it, and now and then for the signals of others. If its count of sleeps has
//! risen by just the stop, it was still in the wait that was seen.

mod schedule;

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;

use self::schedule::Schedule;
use super::calls::{TIMED_WAITS, is_fragile, transfer};
use super::descriptor::{Descriptor, Kind};
use crate::arch::RegisterSet;
use crate::{Pid, Tracee};

/// With these, the watch takes under one percent of a core however large the tree is.
const LOOK_EVERY: Duration = Duration::from_millis(10);
const THREADS_A_LOOK: usize = 4;
/// A thread that has used more on its way from the sleep to the stop has been back in the program.
const WAKING: Duration = Duration::from_micros(500);
/// The fields of `stat`.
const STATE: usize = 3;
const PROCESSOR: usize = 39;

pub(crate) struct Sleep {
    /// Never before the true moment.
    pub began: Instant,
    /// How much earlier the true moment may be.
    pub doubt: Duration,
}

/// A thread asleep in a call that may have a timeout.
#[derive(Clone, Copy)]
struct Sighting {
    call: i64,
    /// How many times the thread had gone to sleep, this one included.
    sleeps: u64,
    schedule: Option<(Schedule, usize)>,
    first_seen: Instant,
    /// The look before that.
    looked_before: Option<Instant>,
}

#[derive(Default)]
struct Watched {
    looked: Option<Instant>,
    sighting: Option<Sighting>,
    /// It has been seen asleep, and only in calls that the kernel takes up by itself.
    is_sturdy: Option<bool>,
}

#[derive(Default)]
pub(crate) struct Sleepers {
    threads: FxHashMap<Pid, Watched>,
    turns: VecDeque<Tracee>,
    looked: Option<Instant>,
}

impl Sleepers {
    pub fn watch(&mut self, thread: Tracee, is_new: bool) {
        if self
            .threads
            .insert(thread.tid, Watched { looked: is_new.then(Instant::now), ..Watched::default() })
            .is_none()
        {
            self.turns.push_back(thread);
        }
    }

    /// `is_traced` spares a look at the many threads that have ended before their turn.
    pub fn look_at_some(&mut self, is_traced: impl Fn(Pid) -> bool) {
        if self.looked.is_some_and(|time| time.elapsed() < LOOK_EVERY) {
            return;
        }
        self.looked = Some(Instant::now());
        self.turns.retain(|thread| is_traced(thread.tid) || self.threads.remove(&thread.tid).is_none());
        for _ in 0..self.turns.len().min(THREADS_A_LOOK) {
            self.look_at(self.turns[0]);
            self.turns.rotate_left(1);
        }
    }

    /// As `look_at`, but not so often that a parent pays for it with each child.
    pub fn glance_at(&mut self, thread: Tracee) {
        let is_fresh =
            |it: &Watched| it.sighting.is_none() && it.looked.is_some_and(|time| time.elapsed() < LOOK_EVERY);
        if !self.threads.get(&thread.tid).is_some_and(is_fresh) {
            self.look_at(thread);
        }
    }

    /// As `look_at`, for a thread that someone else has just seen running.
    pub fn saw_running(&mut self, thread: Tracee) {
        // One that has only been woken may still be in the wait that was seen.
        if let Some(watched) = self.threads.get_mut(&thread.tid) {
            (watched.looked, watched.sighting) =
                (Some(Instant::now()), watched.sighting.filter(|it| it.is_latest(thread)));
        }
    }

    pub fn look_at(&mut self, thread: Tracee) {
        let Some(watched) = self.threads.get_mut(&thread.tid) else { return };
        let state = thread.statistic::<char>(STATE);
        // It may have been woken already, and the sighting is for the stop to use.
        if matches!(state, Some('R' | 't')) && watched.sighting.is_some() {
            return;
        }
        let looked_before = watched.looked.replace(Instant::now());
        let call = (state == Some('S')).then(|| thread.blocking_call());
        let earlier = watched.sighting.take();
        let Some(call) = call else { return };
        let is_sturdy = call.as_ref().is_some_and(|&(number, _)| !is_fragile(number));
        watched.is_sturdy = Some(is_sturdy && watched.is_sturdy != Some(false));
        // A process that is closed to informer does not show its call.
        if call.as_ref().is_some_and(|(number, arguments)| !may_have_timeout(thread, *number, arguments)) {
            return;
        }
        let schedule = Schedule::of(thread.tid);
        let Some(sleeps) = count_sleeps(thread, schedule) else { return };
        watched.sighting = earlier.filter(|earlier| earlier.sleeps == sleeps).or_else(|| {
            let (call, schedule) = (call.map_or(-1, |(number, _)| number), schedule.zip(thread.statistic(PROCESSOR)));
            Some(Sighting { call, sleeps, schedule, first_seen: Instant::now(), looked_before })
        });
    }

    /// Whether a wake-up without a stop might cut one of its calls.
    pub fn is_fragile(&self, tid: Pid) -> bool {
        self.threads.get(&tid).is_none_or(|watched| watched.is_sturdy != Some(true))
    }

    /// At a stop: whether the thread has come to it straight from a sleep in this call.
    pub fn was_woken_from(&mut self, thread: Tracee, call: i64) -> bool {
        let sighting = self.threads.get_mut(&thread.tid).and_then(|it| it.sighting.take_if(|it| it.call == call));
        sighting.is_some_and(|it| count_sleeps(thread, Schedule::of(thread.tid)) == Some(it.sleeps + 1))
    }

    /// At a stop that has cut this call.
    pub fn sleep_before_stop(&mut self, thread: Tracee, call: i64, timeout: Duration) -> Sleep {
        let watched = self.threads.get_mut(&thread.tid);
        let (looked, sighting) =
            watched.map_or((None, None), |it| (it.looked.replace(Instant::now()), it.sighting.take()));
        let sighted = sighting.filter(|it| it.call == call || it.call < 0).and_then(|it| it.sleep(thread, timeout));
        sighted.unwrap_or(Sleep { began: Instant::now(), doubt: looked.map_or(Duration::MAX, |time| time.elapsed()) })
    }
}

impl Sighting {
    fn is_latest(&self, thread: Tracee) -> bool {
        count_sleeps(thread, Schedule::of(thread.tid)) == Some(self.sleeps)
    }

    fn sleep(self, thread: Tracee, timeout: Duration) -> Option<Sleep> {
        let stopped = Schedule::of(thread.tid);
        count_sleeps(thread, stopped).filter(|&sleeps| sleeps == self.sleeps + 1)?;
        let seen = Sleep {
            began: self.first_seen,
            doubt: self.looked_before.map_or(Duration::MAX, |it| self.first_seen - it),
        };
        let Some(((asleep, processor), stopped)) = self.schedule.zip(stopped) else { return Some(seen) };
        if stopped.cpu_time.saturating_sub(asleep.cpu_time) > WAKING {
            // Or the waking itself was slow, as on a crowded host.
            return Some(Sleep { began: Instant::now(), doubt: self.first_seen.elapsed() });
        }
        let now = if stopped.migrations == asleep.migrations { Some(stopped) } else { Schedule::now_on(processor) };
        let Some(slept) = now.map(|now| now.since(asleep)) else { return Some(seen) };
        // Then that wait may have run out, and the thread have met the signal on its way into the next.
        if slept >= timeout && thread.registers().is_ok_and(|registers| registers.result() < 0) {
            return Some(Sleep { began: Instant::now(), doubt: Duration::MAX });
        }
        Some(Sleep { began: Instant::now().checked_sub(slept)?.min(self.first_seen), doubt: Duration::ZERO })
    }
}

fn count_sleeps(thread: Tracee, schedule: Option<Schedule>) -> Option<u64> {
    schedule.map(|schedule| schedule.sleeps).or_else(|| thread.status().ok().map(|status| status.sleeps()))
}

fn may_have_timeout(thread: Tracee, number: i64, arguments: &[u64]) -> bool {
    let can_time_out = |place: usize| {
        let kind = arguments.get(place).map(|&descriptor| Descriptor::of(thread, descriptor).kind);
        matches!(kind, Some(Kind::Socket | Kind::Terminal))
    };
    TIMED_WAITS.contains(&number)
        || number == libc::SYS_close
        || transfer(number)
            .is_some_and(|call| can_time_out(call.descriptor) || (call.descriptor != 0 && can_time_out(0)))
}
