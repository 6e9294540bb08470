//! What one process has used itself, leaving out its children.

use std::io;
use std::mem::MaybeUninit;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;
use nix::time::ClockId;

use crate::proc::Fields;
use crate::{Pid, Tracee};

static UNCOUNTED: Mutex<Vec<CpuTime>> = Mutex::new(Vec::new());

#[derive(Clone, Copy, Debug, Default)]
pub struct CpuTime {
    pub user: Duration,
    pub system: Duration,
}

impl CpuTime {
    /// The kernel's split is an estimate, which may move backwards. The sum does not.
    pub fn since(self, earlier: Self) -> Self {
        let both = (self.user + self.system).saturating_sub(earlier.user + earlier.system);
        let user = self.user.saturating_sub(earlier.user).min(both);
        Self { user, system: both - user }
    }
}

impl std::ops::Add for CpuTime {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { user: self.user + other.user, system: self.system + other.system }
    }
}

/// The kernel's three CPU clocks of a process, from `posix-timers_types.h`.
#[derive(Clone, Copy)]
enum Clock {
    SampledBoth = 0,
    SampledUser = 1,
    Exact = 2,
}

fn read_clock(pid: Pid, clock: Clock) -> io::Result<Duration> {
    Ok(ClockId::from_raw(!pid << 3 | clock as i32).now()?.into())
}

/// Works until the process is reaped. The sum is exact. It is split as the kernel splits it, by timer samples.
pub fn cpu_time(pid: Pid) -> io::Result<CpuTime> {
    let (total, sampled) = (read_clock(pid, Clock::Exact)?, read_clock(pid, Clock::SampledBoth)?);
    if sampled.is_zero() {
        return Ok(CpuTime { user: total, system: Duration::ZERO });
    }
    let user = total.mul_f64(read_clock(pid, Clock::SampledUser)?.div_duration_f64(sampled).min(1.0)).min(total);
    Ok(CpuTime { user, system: total - user })
}

/// The kernel's own total for the command and all that it has waited for.
pub fn reaped_cpu_time() -> io::Result<CpuTime> {
    let uncounted = UNCOUNTED.lock().unwrap_or_else(PoisonError::into_inner);
    Ok(uncounted.iter().fold(children_s_cpu_time()?, |left, &own| left.since(own)))
}

/// Keeps a child that informer starts and reaps for itself out of `reaped_cpu_time`.
pub fn without_counting<T>(run_child: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
    let (before, result, after) = (children_s_cpu_time()?, run_child(), children_s_cpu_time()?);
    UNCOUNTED.lock().unwrap_or_else(PoisonError::into_inner).push(after.since(before));
    result
}

fn children_s_cpu_time() -> io::Result<CpuTime> {
    let usage = getrusage(UsageWho::RUSAGE_CHILDREN)?;
    let [user, system] =
        [usage.user_time(), usage.system_time()].map(|time| Duration::from_micros(time.num_microseconds() as u64));
    Ok(CpuTime { user, system })
}

/// Bytes through `read`, `write` and their kin, to any kind of file.
#[derive(Clone, Copy, Debug, Default)]
pub struct Transferred {
    pub read: u64,
    pub written: u64,
}

/// What GNU time would say of a process. It includes the children that the process has waited for.
#[derive(Clone, Copy, Debug)]
pub struct Totals {
    pub cpu: Duration,
    /// Over all its programs, the one that it was forked with included.
    pub peak_bytes: u64,
}

impl Tracee {
    /// At the event of an exec or an end.
    pub fn totals(self) -> Option<Totals> {
        let flags = libc::WEXITED | libc::WSTOPPED | libc::__WALL | libc::WNOHANG | libc::WNOWAIT;
        let mut usage = MaybeUninit::<libc::rusage>::zeroed();
        // SAFETY: the kernel's call takes a `rusage` as its fifth argument, for which zeros are valid.
        let usage = unsafe {
            libc::syscall(libc::SYS_waitid, libc::P_PID, self.tid, 0usize, flags, usage.as_mut_ptr());
            usage.assume_init()
        };
        let duration = |time: libc::timeval| Duration::new(time.tv_sec as u64, time.tv_usec as u32 * 1000);
        let (cpu, peak_bytes) = (duration(usage.ru_utime) + duration(usage.ru_stime), usage.ru_maxrss as u64 * 1024);
        (peak_bytes > 0 || !cpu.is_zero()).then_some(Totals { cpu, peak_bytes })
    }

    /// Of the whole process, without its children.
    pub fn page_faults(self) -> Option<u64> {
        let line = crate::proc::read_piece(format!("/proc/{}/stat", self.pid)).ok()?;
        let [minor, major] = [10, 12].map(|field| crate::proc::field_of::<u64>(&line, field));
        Some(minor? + major?)
    }

    /// For this thread alone: the process's own file adds the children that it has reaped.
    pub fn transferred(self) -> Option<Transferred> {
        let fields = Fields::read(format!("/proc/{}/task/{}/io", self.pid, self.tid)).ok()?;
        Some(Transferred { read: fields.number("rchar")?, written: fields.number("wchar")? })
    }
}
