//! Each case is a small program and a tracer that does something to it. The program says whether it has noticed.
//!
//! A supervisor takes over its process's signals, so this executable starts itself anew in each of the two roles.

#[cfg(target_arch = "aarch64")]
mod aarch64;
mod calls;
mod threads;
mod tracer;

use std::ffi::OsString;
use std::process::Command;

use libtest_mimic::{Arguments, Trial};
use supervise::{OwnSignals, Supervisor};

use self::tracer::Tracer;

/// What the machine must have, and whether it does.
type Need = (&'static str, fn() -> bool);

pub struct Case {
    name: &'static str,
    /// It panics if it notices.
    program: fn(),
    tracer: fn(&mut Tracer),
    needs: Option<Need>,
}

impl Case {
    fn new(name: &'static str, program: fn(), tracer: fn(&mut Tracer)) -> Self {
        Self { name, program, tracer, needs: None }
    }

    fn needing(self, what: &'static str, is_there: fn() -> bool) -> Self {
        Self { needs: Some((what, is_there)), ..self }
    }
}

fn cases() -> Vec<Case> {
    let cases = calls::cases().into_iter().chain(threads::cases());
    #[cfg(target_arch = "aarch64")]
    let cases = cases.chain(aarch64::cases());
    cases.collect()
}

/// An emulator of one process has none.
fn has_ptrace() -> bool {
    // SAFETY: it passes no memory, and names no thread.
    unsafe { libc::ptrace(libc::PTRACE_CONT, 0, 0usize, 0usize) };
    std::io::Error::last_os_error().raw_os_error() != Some(libc::ENOSYS)
}

fn main() {
    let (own, words) = (std::env::current_exe().unwrap(), std::env::args().collect::<Vec<_>>());
    let case = || cases().into_iter().find(|case| case.name == words[2]).unwrap();
    match words.get(1).map(String::as_str) {
        Some("--program") => {
            (case().program)();
            println!("unnoticed");
        }
        Some("--tracer") => {
            let (command, case) = ([own.into(), OsString::from("--program"), words[2].clone().into()], case());
            let mut tracer = Tracer::new(Supervisor::launch(&command, OwnSignals::take_over().unwrap()).unwrap());
            (case.tracer)(&mut tracer);
            tracer.run_to_end();
        }
        _ => {
            let trial = |Case { name, needs, .. }: Case| {
                let mut tracer = Command::new(&own);
                let trial = Trial::test(name, move || {
                    let ran = tracer.args(["--tracer", name]).output()?;
                    let is_good = ran.status.success() && ran.stdout == b"unnoticed\n";
                    if is_good { Ok(()) } else { Err(format!("{ran:?}").into()) }
                });
                match needs
                    .into_iter()
                    .chain([("ptrace", has_ptrace as fn() -> bool)])
                    .find(|(_, is_there)| !is_there())
                {
                    Some((what, _)) => trial.with_kind(format!("needs {what}")).with_ignored_flag(true),
                    None => trial,
                }
            };
            libtest_mimic::run(&Arguments::from_args(), cases().into_iter().map(trial).collect()).exit();
        }
    }
}
