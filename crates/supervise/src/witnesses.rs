//! Tells whether a signal to informer went to its whole process group, and so to the command too.
//!
//! A signal does not say so, and informer does not see it reach a command that is untraced or that takes signals with
//! `sigwait` or `signalfd`. So two idle processes count what they get: one in the group, and one outside. They are
//! alike, so that a signal that is sent by name reaches both or neither.

use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::sync::mpsc;
use std::thread::JoinHandle;

use crate::{Pid, Status};

const STACK_BYTES: usize = 64 << 10;
const SIGNALS: usize = 65;

/// By witness and signal. They share informer's memory.
static COUNTS: [[AtomicU32; SIGNALS]; 2] = [const { [const { AtomicU32::new(0) }; SIGNALS] }; 2];
static PARENT: AtomicU32 = AtomicU32::new(0);
const INSIDE: usize = 0;
const OUTSIDE: usize = 1;

pub(crate) struct Witnesses {
    processes: [Pid; 2],
    keeper: Option<JoinHandle<()>>,
    /// How many of the signals to the group have been answered for.
    claimed: [u32; SIGNALS],
}

/// It shares the keeper's thread-local storage, so it only makes system calls.
extern "C" fn count_signals(which: *mut libc::c_void) -> i32 {
    let all = u64::MAX;
    // SAFETY: the calls pass numbers, a constant name, and a mask of the kernel's 64 bits.
    unsafe {
        libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL);
        libc::prctl(libc::PR_SET_NAME, c"signal-witness".as_ptr());
        libc::syscall(libc::SYS_rt_sigprocmask, libc::SIG_BLOCK, &all, 0usize, 8usize);
        while libc::getppid() == PARENT.load(SeqCst) as Pid {
            let number = libc::syscall(libc::SYS_rt_sigtimedwait, &all, 0usize, 0usize, 8usize);
            if let Some(count) = COUNTS[which as usize].get(number as usize) {
                count.fetch_add(1, SeqCst);
            }
        }
    }
    0
}

/// Runs on a thread of its own, so that the supervisor gets no reports of them.
fn keep(started: &mpsc::Sender<[Pid; 2]>) {
    PARENT.store(std::process::id(), SeqCst);
    let mut stacks = [INSIDE, OUTSIDE].map(|_| vec![0u128; STACK_BYTES / 16]);
    let processes = [INSIDE, OUTSIDE].map(|which| {
        let (top, flags) = (stacks[which].as_mut_ptr_range().end, libc::CLONE_VM | libc::CLONE_FILES | libc::CLONE_FS);
        // SAFETY: the stack outlives the process, which is waited for below.
        unsafe { libc::clone(count_signals, top.cast(), flags, which as *mut libc::c_void) }
    });
    // Its receiver waits for this.
    _ = started.send(processes);
    for pid in processes.into_iter().filter(|&pid| pid > 0) {
        // SAFETY: it passes no memory. The process is left unreaped, so that its id is never another's.
        unsafe {
            libc::syscall(
                libc::SYS_waitid,
                libc::P_PID,
                pid,
                0usize,
                libc::WEXITED | libc::WNOWAIT | libc::__WALL,
                0usize,
            )
        };
    }
}

impl Witnesses {
    /// `None` if no more processes can be started.
    pub fn start() -> Option<Self> {
        let (started, answer) = mpsc::channel();
        let keeper = std::thread::Builder::new().name("witnesses".into()).spawn(move || keep(&started)).ok()?;
        let witnesses = Self { processes: answer.recv().ok()?, keeper: Some(keeper), claimed: [0; SIGNALS] };
        let outside = nix::unistd::Pid::from_raw(witnesses.processes[OUTSIDE]);
        let are_there =
            witnesses.processes.iter().all(|&pid| pid > 0) && nix::unistd::setpgid(outside, outside).is_ok();
        are_there.then_some(witnesses)
    }

    /// Whether both have counted all that they were sent.
    pub fn are_idle(&self) -> bool {
        !self.processes.iter().any(|&pid| Status::of(pid).is_ok_and(|status| status.is_running()))
    }

    /// Whether one more signal of this number has gone to the group than was claimed so far.
    pub fn claim(&mut self, number: i32) -> bool {
        let [inside, outside] = [INSIDE, OUTSIDE].map(|which| COUNTS[which][number as usize].load(SeqCst));
        let (to_group, claimed) = (inside.saturating_sub(outside), &mut self.claimed[number as usize]);
        let is_new = to_group > *claimed;
        // Several of a signal that is not queued may have reached informer as one.
        *claimed = if number < libc::SIGRTMIN() { to_group } else { *claimed + u32::from(is_new) };
        is_new
    }
}

impl Drop for Witnesses {
    fn drop(&mut self) {
        let processes = self.processes;
        let living = || processes.into_iter().filter(|&pid| pid > 0).map(nix::unistd::Pid::from_raw);
        // They are informer's own children, so none of these fails.
        living().for_each(|pid| _ = nix::sys::signal::kill(pid, nix::sys::signal::Signal::SIGKILL));
        _ = self.keeper.take().map(JoinHandle::join);
        living().for_each(|pid| _ = nix::sys::wait::waitpid(pid, Some(nix::sys::wait::WaitPidFlag::__WALL)));
    }
}
