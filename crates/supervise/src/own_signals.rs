//! Signals sent to informer itself. Its parent must see what it would see of the command alone.

use std::io;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use nix::sys::resource::{Resource, setrlimit};
use nix::sys::signal::{self, SigSet, SigmaskHow};
use nix::sys::time::TimeSpec;
use nix::unistd;

use crate::witness::Witness;
use crate::{Pid, Signal, Status, Tracee, job};

const ENDING: [i32; 7] =
    [libc::SIGHUP, libc::SIGINT, libc::SIGQUIT, libc::SIGTERM, libc::SIGUSR1, libc::SIGUSR2, libc::SIGALRM];
/// The terminal sends these to the process group in the foreground.
const FROM_TERMINAL: [i32; 5] = [libc::SIGINT, libc::SIGQUIT, libc::SIGTSTP, libc::SIGWINCH, libc::SIGHUP];
const STOPPING: [i32; 3] = [libc::SIGTSTP, libc::SIGTTIN, libc::SIGTTOU];
/// A signal to the whole process group reaches the command within this time, and must not be sent again.
const SAME_MOMENT: Duration = Duration::from_millis(50);
/// How long a command's handler may take before it stops in answer to Ctrl-Z.
const STOP_ANSWERED_WITHIN: Duration = Duration::from_secs(5);

/// How often informer looks whether the command has come to take signals unseen.
const LOOK_EVERY: Duration = Duration::from_millis(5);

/// A SIGCONT has come since the last request to stop. The kernel would have dropped that request had it still been
/// pending.
static IS_CONTINUED: AtomicBool = AtomicBool::new(false);

fn set_of(numbers: impl IntoIterator<Item = i32>) -> SigSet {
    numbers.into_iter().filter_map(|number| signal::Signal::try_from(number).ok()).collect()
}

pub struct OwnSignals {
    pub(crate) inherited_mask: SigSet,
    pub(crate) sigchld_was_ignored: bool,
    awaited: SigSet,
    /// Each with whether it is meant for the command. The others only use up the witness's reports.
    to_forward: Vec<(Instant, Signal, bool)>,
    seen_by_command: Vec<(Instant, Signal)>,
    asked_to_stop: Option<Instant>,
    /// Under `nohup`.
    ignores_hang_up: bool,
    /// It is started once it is needed, if it can be.
    witness: Option<Option<Witness>>,
    looked: Instant,
}

impl OwnSignals {
    /// Blocks the signals that the supervisor waits for. This must come before any other thread starts.
    pub fn take_over() -> io::Result<Self> {
        // With SIGXFSZ among them, a write past a limit on file size fails instead of killing informer.
        let mut awaited = SigSet::all();
        set_of(Signal::FAULTS).iter().for_each(|fault| awaited.remove(fault));
        let inherited_mask = awaited.thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
        // SAFETY: the default action runs no code. Ignored, SIGCHLD would not be sent for stops.
        let sigchld_was_ignored = unsafe { libc::signal(libc::SIGCHLD, libc::SIG_DFL) } == libc::SIG_IGN;
        let ignores_hang_up = Status::of(unistd::getpid().as_raw())
            .is_ok_and(|status| status.ignores(libc::SIGHUP) && unistd::getpid().as_raw() != 1);
        let ((to_forward, seen_by_command, asked_to_stop, witness), looked) = (Default::default(), Instant::now());
        Ok(Self {
            inherited_mask,
            sigchld_was_ignored,
            awaited,
            to_forward,
            seen_by_command,
            asked_to_stop,
            ignores_hang_up,
            witness,
            looked,
        })
    }

    pub(crate) fn await_child(&self) {
        take(&set_of([libc::SIGCHLD]), SAME_MOMENT);
    }

    /// Waits for a report or a `Waker`. Gives any other signal that comes instead. It does not sleep while `polling`.
    pub(crate) fn wait(&self, timeout: Duration, polling: Duration) -> Option<Signal> {
        let timeout = if self.to_forward.is_empty() { timeout } else { timeout.min(SAME_MOMENT / 4) };
        let start = Instant::now();
        while start.elapsed() < timeout.min(polling) {
            if let Some(signal) = take(&self.awaited, Duration::ZERO) {
                return Some(signal);
            }
        }
        take(&self.awaited, timeout.saturating_sub(start.elapsed()))
    }

    pub(crate) fn discard_pending(&self) {
        while take(&self.awaited, Duration::ZERO).is_some() {}
    }

    pub(crate) fn is_request_to_end(&self, signal: &Signal) -> bool {
        ENDING.contains(&signal.number) && !(signal.number == libc::SIGHUP && self.ignores_hang_up)
    }

    pub(crate) fn is_request_to_stop(signal: &Signal) -> bool {
        STOPPING.contains(&signal.number)
    }

    pub(crate) fn received(&mut self, signal: Signal, from_tree: bool, command: Pid) {
        if Self::is_request_to_stop(&signal) {
            self.asked_to_stop = Some(Instant::now());
        } else if signal.number == libc::SIGCONT {
            self.asked_to_stop = None;
        }
        if from_tree || signal.sender() == unistd::getpid().as_raw() {
            return self.to_forward.push((Instant::now(), signal, false));
        }
        let is_from_kernel = signal.code == libc::SI_KERNEL;
        let is_for_job = signal.number == libc::SIGCONT || (is_from_kernel && FROM_TERMINAL.contains(&signal.number));
        if is_for_job && let Some(group) = job::split_group(command) {
            self.to_forward.push((Instant::now(), signal, false));
            return send(-group.as_raw(), signal.number);
        }
        // The terminal signals a whole process group, but tells only the session's leader of a hang-up.
        let is_lone_hang_up = signal.number == libc::SIGHUP && unistd::getsid(None) == Ok(unistd::getpid());
        // An alarm outlasts an exec, so it was set for the command.
        let is_for_command = !is_from_kernel || is_lone_hang_up || signal.number == libc::SIGALRM;
        self.to_forward.push((Instant::now(), signal, is_for_command));
    }

    pub(crate) fn command_received(&mut self, signal: Signal) {
        if signal.code == libc::SI_KERNEL && signal.number == libc::SIGTSTP {
            self.asked_to_stop = Some(Instant::now());
        }
        if signal.code == libc::SI_USER {
            self.seen_by_command.retain(|(time, _)| time.elapsed() < 20 * SAME_MOMENT);
            self.seen_by_command.push((Instant::now(), signal));
        }
    }

    /// Has the witness ready before a signal can reach the command without a stop.
    pub(crate) fn watch(&mut self, command: Pid, is_traced: bool) {
        if (is_traced || self.witness.is_some()) && self.looked.elapsed() < LOOK_EVERY {
            return;
        }
        self.looked = Instant::now();
        if let Some(witness) = &mut self.witness {
            return witness.iter_mut().for_each(Witness::listen);
        }
        // `sigwait` lifts the mask while it waits.
        let waits = || {
            Tracee { pid: command, tid: command }
                .blocking_call()
                .is_some_and(|(number, _)| number == libc::SYS_rt_sigtimedwait)
        };
        let takes_unseen = |status: Status| status.blocks_requests() || waits();
        if !is_traced || Status::of(command).is_ok_and(takes_unseen) {
            // Without one, a signal is passed on rather than lost.
            self.witness = Some(Witness::start().ok());
        }
    }

    /// Passes on the signals that were meant for the command and did not reach it.
    pub(crate) fn forward(&mut self, command: Pid) {
        let mut witness = self.witness.as_mut().and_then(Option::as_mut);
        let Some(waited) = self.to_forward.first().map(|(time, ..)| time.elapsed()) else { return };
        // A flood of signals would keep it busy for ever.
        if waited < SAME_MOMENT || (waited < 20 * SAME_MOMENT && witness.as_ref().is_some_and(|it| !it.is_idle())) {
            return;
        }
        for (time, signal, is_for_command) in self.to_forward.extract_if(.., |(time, ..)| time.elapsed() >= SAME_MOMENT)
        {
            let went_to_group = witness.as_mut().is_some_and(|witness| witness.claim(&signal, time, SAME_MOMENT))
                && unistd::getpgid(Some(unistd::Pid::from_raw(command))) == Ok(unistd::getpgrp());
            let is_twin =
                |(_, seen): &(Instant, Signal)| (seen.number, seen.sender()) == (signal.number, signal.sender());
            let is_pending = || {
                signal.number < libc::SIGRTMIN() && Status::of(command).is_ok_and(|it| it.has_pending(signal.number))
            };
            if let Some(twin) = self.seen_by_command.iter().position(is_twin) {
                self.seen_by_command.remove(twin);
            } else if is_for_command && !went_to_group && !is_pending() {
                pass_on(command, &signal);
            }
        }
    }

    /// Whether a SIGCONT may be yet to reach the command.
    pub(crate) fn is_continuing(&self) -> bool {
        self.to_forward.iter().any(|(_, signal, _)| signal.number == libc::SIGCONT)
    }

    /// Stops informer along with the command, if a shell is there to continue both. Otherwise informer must stay
    /// awake for whoever continues the command alone.
    pub(crate) fn follow_stop(&mut self, number: i32, command: Pid, is_whole_tree: bool) {
        let was_asked = self.asked_to_stop.take().is_some_and(|time| time.elapsed() < STOP_ANSWERED_WITHIN);
        let is_stopped = Status::of(command).is_ok_and(|status| status.is_stopped());
        if is_stopped && (was_asked || (is_whole_tree && job::is_in_foreground(command))) {
            stop_unless_continued(number);
        }
    }

    /// Answers the last request to stop, unless a SIGCONT has followed it. Returns once informer is continued.
    pub fn stop(number: i32) {
        if !IS_CONTINUED.load(Relaxed) {
            stop_unless_continued(number);
        }
    }
}

fn stop_unless_continued(number: i32) {
    let Ok(stop) = signal::Signal::try_from(number) else { return };
    let (pid, tid, mut pending) = (unistd::getpid().as_raw(), unistd::gettid().as_raw(), 0u64);
    // SAFETY: the mask is the kernel's 64 bits.
    unsafe { libc::syscall(libc::SYS_rt_sigpending, &raw mut pending, 8usize) };
    // A stop would discard it. One that comes later discards the stop.
    if pending & Signal::bit(libc::SIGCONT) == 0 {
        // None of these fails for a thread's own valid signal.
        _ = Tracee { pid, tid }.send(number);
        _ = SigSet::from(stop).thread_unblock();
        _ = SigSet::from(stop).thread_block();
    }
}

/// A queued signal keeps its value and its sender.
fn pass_on(command: Pid, signal: &Signal) {
    // SAFETY: `Signal` is a `siginfo_t`.
    let queue =
        || unsafe { libc::syscall(libc::SYS_rt_sigqueueinfo, command, signal.number, std::ptr::from_ref(signal)) };
    if signal.code != libc::SI_QUEUE || queue() != 0 {
        send(command, signal.number);
    }
}

/// Unlike `nix`, it takes real-time signals too.
fn send(target: Pid, number: i32) {
    // SAFETY: it passes no memory.
    unsafe { libc::kill(target, number) };
}

fn take(set: &SigSet, timeout: Duration) -> Option<Signal> {
    let mut signal = Signal::NONE;
    // SAFETY: `Signal` is a `siginfo_t`.
    let taken = unsafe { libc::sigtimedwait(set.as_ref(), (&raw mut signal).cast(), TimeSpec::from(timeout).as_ref()) };
    if taken == libc::SIGCONT || STOPPING.contains(&taken) {
        IS_CONTINUED.store(taken == libc::SIGCONT, Relaxed);
    }
    (taken > 0).then_some(signal)
}

/// Ends the supervisor's wait, from another thread.
#[derive(Clone, Copy)]
pub struct Waker;

impl Waker {
    pub fn wake(self) {
        _ = signal::kill(unistd::getpid(), signal::Signal::SIGCHLD);
    }
}

/// Ends informer as the command ended, without a core file of its own.
pub fn die_by_signal(number: i32) -> ! {
    _ = setrlimit(Resource::RLIMIT_CORE, 0, 0);
    _ = nix::sys::prctl::set_dumpable(false);
    // SAFETY: the default action runs no code, and the mask is the kernel's 64 bits.
    unsafe {
        libc::signal(number, libc::SIG_DFL);
        libc::syscall(libc::SYS_rt_sigprocmask, libc::SIG_UNBLOCK, &Signal::bit(number), 0usize, 8usize);
        libc::kill(libc::getpid(), number);
    }
    std::process::exit(128 + number)
}
