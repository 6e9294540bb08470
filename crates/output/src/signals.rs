//! Keeps signals from leaving half a file behind. It is for commands that run no target, which would inherit the mask.

use std::io;
use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard, PoisonError};

use nix::sys::signal::{SigSet, Signal, raise};

const ENDING: [Signal; 8] = {
    use Signal::*;
    [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM, SIGXCPU]
};

/// Each draft's temporary name, and the name that it is to take. A signal waits for whoever holds this.
static TEMPORARIES: Mutex<Vec<(PathBuf, PathBuf)>> = Mutex::new(Vec::new());

pub(crate) fn temporaries() -> MutexGuard<'static, Vec<(PathBuf, PathBuf)>> {
    TEMPORARIES.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Makes a write past `ulimit -f` an error like any other. This must come before any other thread starts.
pub fn fail_at_size_limit() -> io::Result<()> {
    Ok(SigSet::from(Signal::SIGXFSZ).thread_block()?)
}

/// A signal that ends informer first removes the drafts, and says so. This must come before any other thread starts.
pub fn clean_up_on_signals(say: fn(&str)) -> io::Result<()> {
    let blocked = SigSet::thread_get_mask()?;
    let awaited: SigSet =
        ENDING.into_iter().filter(|&signal| !blocked.contains(signal) && !is_ignored(signal)).collect();
    awaited.thread_block()?;
    let wait = move || -> nix::Result<()> {
        let (signal, temporaries) = (awaited.wait()?, temporaries());
        for (temporary, _) in temporaries.iter() {
            _ = std::fs::remove_file(temporary);
        }
        for (_, path) in temporaries.iter() {
            say(&format!("{signal} came before {path:?} was written, so nothing has changed there."));
        }
        awaited.thread_unblock().and_then(|()| raise(signal))
    };
    std::thread::Builder::new().name("signals".into()).spawn(wait).map(drop)
}

/// Holds off those signals during a short job that makes temporary files of its own, and no draft.
pub fn uninterrupted<T>(job: impl FnOnce() -> T) -> T {
    let _held = temporaries();
    job()
}

/// As under `nohup`.
#[allow(unsafe_code)]
fn is_ignored(signal: Signal) -> bool {
    // SAFETY: it only asks, into memory of the right type for which zeros are valid.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal as i32, std::ptr::null(), &raw mut action) == 0 && action.sa_sigaction == libc::SIG_IGN
    }
}
