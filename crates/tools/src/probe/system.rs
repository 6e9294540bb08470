//! Clocks, dates, user names, limits and signals.

#![allow(unsafe_code)]

use std::ffi::{CStr, CString};
use std::mem::{MaybeUninit, offset_of};
use std::time::Duration;

use engine::clock::Source;
use routine::maps::{Clock, Memory, Region};
use supervise::arch::{Machine, Native};

const SECOND: u64 = 1_000_000_000;

fn now(clock: libc::clockid_t) -> u64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the kernel writes only `time`.
    unsafe { libc::clock_gettime(clock, &mut time) };
    time.tv_sec as u64 * SECOND + time.tv_nsec as u64
}

pub(super) fn is_counter_trusted() -> bool {
    matches!(Source::chosen(), Source::Counter)
}

pub(super) fn since_boot() -> u64 {
    now(libc::CLOCK_BOOTTIME)
}

/// The time-stamp counter and the time, from the quickest of a few readings, since any one may be interrupted.
fn sample() -> (u64, u64) {
    let read = |_| {
        let (before, time, after) = (Native::ticks(), since_boot(), Native::ticks());
        (after.wrapping_sub(before), before, time)
    };
    (0..5).map(read).min().map_or((0, 0), |(spread, before, time)| (before + spread / 2, time))
}

fn offsets() -> [u64; 3] {
    [libc::CLOCK_MONOTONIC, libc::CLOCK_TAI, libc::CLOCK_REALTIME].map(|clock| {
        let read = |_| {
            let (before, time, after) = (since_boot(), now(clock), since_boot());
            (after - before, time.wrapping_sub(before.midpoint(after)))
        };
        (0..3).map(read).min().map_or(0, |(_, offset)| offset)
    })
}

/// Keeps the routines' clock, which reads the time-stamp counter, in step with the kernel's.
pub(super) struct Calibration {
    first: (u64, u64),
    current: Clock,
    /// How far the monotonic clock, atomic time and the calendar are ahead of the time since boot.
    pub offsets: [u64; 3],
}

impl Calibration {
    pub fn start() -> Self {
        let first = sample();
        Self { first, current: Clock { ticks: first.0, nanoseconds: first.1, rate: 0 }, offsets: offsets() }
    }

    /// Says whether a clock has been set, or the machine suspended. Less than that would only add jitter.
    pub fn compare_clocks(&mut self) -> bool {
        let offsets = offsets();
        let has_moved =
            offsets.iter().zip(self.offsets).any(|(now, then)| (now.wrapping_sub(then) as i64).abs() > 1_000_000);
        if has_moved {
            self.offsets = offsets;
        }
        has_moved
    }

    /// The time that a routine would read now.
    pub fn now(&self) -> u64 {
        if is_counter_trusted() { self.at(Native::ticks()) } else { since_boot() }
    }

    fn at(&self, ticks: u64) -> u64 {
        self.current.nanoseconds
            + ((u128::from(ticks.saturating_sub(self.current.ticks)) * u128::from(self.current.rate)) >> 32) as u64
    }

    /// Measures the rate again whenever the run has doubled in length. The time makes no jump.
    pub fn refresh(&mut self, region: Memory) {
        const SHORTEST: u64 = 300_000;
        if Native::ticks().saturating_sub(self.first.0) < 2 * (self.current.ticks - self.first.0) {
            return;
        }
        std::thread::sleep(Duration::from_nanos((self.first.1 + SHORTEST).saturating_sub(since_boot())));
        let (ticks, time) = sample();
        let rate = (u128::from(time - self.first.1) << 32) / u128::from(ticks.saturating_sub(self.first.0).max(1));
        let nanoseconds = if self.current.rate == 0 { time } else { self.at(ticks) };
        self.current = Clock { ticks: ticks.max(self.first.0), nanoseconds, rate: rate as u64 };
        let spare = region.get(offset_of!(Region, clock)) & 1 ^ 1;
        let place = offset_of!(Region, clocks) + spare as usize * size_of::<Clock>();
        region.set(place + offset_of!(Clock, ticks), self.current.ticks);
        region.set(place + offset_of!(Clock, nanoseconds), nanoseconds);
        region.set(place + offset_of!(Clock, rate), self.current.rate);
        region.set(offset_of!(Region, clock), spare);
    }
}

pub(super) fn format_time(format: &str, nanoseconds_since_boot: Option<u64>) -> String {
    let present = now(libc::CLOCK_REALTIME);
    let time = nanoseconds_since_boot.map_or(present, |then| present.wrapping_sub(since_boot()).wrapping_add(then));
    format_date(format, time)
}

/// `strftime(3)` in local time, with `%f` for microseconds. `time` is in nanoseconds since 1970.
pub(super) fn format_date(format: &str, time: u64) -> String {
    let parts: Vec<String> =
        format.split("%%").map(|part| part.replace("%f", &format!("{:06}", time % SECOND / 1000))).collect();
    let (format, seconds) = (CString::new(parts.join("%%")).unwrap_or_default(), (time / SECOND) as libc::time_t);
    let (mut fields, mut text) = (MaybeUninit::<libc::tm>::zeroed(), [0u8; 1024]);
    // SAFETY: `fields` is valid as zeros, the format ends with a zero, and `strftime` keeps within the length given.
    let length = unsafe {
        libc::localtime_r(&seconds, fields.as_mut_ptr());
        libc::strftime(text.as_mut_ptr().cast(), text.len(), format.as_ptr(), fields.as_ptr())
    };
    String::from_utf8_lossy(&text[..length]).into()
}

pub(super) fn user_name(uid: u32) -> String {
    let (mut entry, mut found, mut strings) = (MaybeUninit::<libc::passwd>::zeroed(), std::ptr::null_mut(), [0; 4096]);
    // SAFETY: the call writes within the buffers given. If it sets `found`, the name is a string in `strings`.
    unsafe {
        libc::getpwuid_r(uid, entry.as_mut_ptr(), strings.as_mut_ptr(), strings.len(), &mut found);
        found.as_ref().map_or(uid.to_string(), |entry| CStr::from_ptr(entry.pw_name).to_string_lossy().into())
    }
}

pub(super) fn configured_processors() -> usize {
    // SAFETY: the call touches no memory.
    unsafe { libc::sysconf(libc::_SC_NPROCESSORS_CONF) }.max(1) as usize
}

/// The one that this thread runs on.
pub(super) fn processor() -> u64 {
    // SAFETY: the call touches no memory.
    unsafe { libc::sched_getcpu() }.max(0) as u64
}

/// Under `ulimit -v`, the most that any one thing of adjustable size may take.
pub(super) fn spare_address_space() -> Option<usize> {
    engine::budget::limit().map(|limit| limit as usize / 32)
}

/// The signals that ask informer to end, held back for good.
pub(super) struct EndRequests(libc::sigset_t);

impl EndRequests {
    /// This must come before any other thread starts.
    pub fn await_them() -> Self {
        // SAFETY: zeros are an empty set and a valid action, and the calls write only to those.
        unsafe {
            let (mut set, mut hang_up): (libc::sigset_t, libc::sigaction) = std::mem::zeroed();
            libc::sigaction(libc::SIGHUP, std::ptr::null(), &mut hang_up);
            let unless_under_nohup = (hang_up.sa_sigaction != libc::SIG_IGN).then_some(libc::SIGHUP);
            let ending = [libc::SIGINT, libc::SIGTERM, libc::SIGQUIT, libc::SIGUSR1, libc::SIGUSR2, libc::SIGALRM];
            for signal in ending.into_iter().chain(unless_under_nohup) {
                libc::sigaddset(&mut set, signal);
            }
            libc::pthread_sigmask(libc::SIG_BLOCK, &set, std::ptr::null_mut());
            // A write past `ulimit -f` then fails, which is told.
            libc::signal(libc::SIGXFSZ, libc::SIG_IGN);
            Self(set)
        }
    }

    /// Gives the one that has come within this time.
    pub fn wait(&self, time: Duration) -> Option<i32> {
        let time = libc::timespec { tv_sec: time.as_secs() as _, tv_nsec: time.subsec_nanos().into() };
        // SAFETY: the call reads only its arguments.
        Some(unsafe { libc::sigtimedwait(&self.0, std::ptr::null_mut(), &time) }).filter(|&signal| signal > 0)
    }
}
