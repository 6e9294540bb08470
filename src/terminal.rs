//! Messages, colour, progress and the pager.

mod progress;

use std::io::{self, BufWriter, IsTerminal, Write};
use std::process::{Command, Stdio};

use anyhow::{Result, anyhow};
use output::Inputs;
use text::Palette;

pub use self::progress::{Progress, Watched, analysing};

/// One of informer's own messages. A closed standard error must not change the exit status, so nothing can fail.
pub fn say(message: &str) {
    _ = io::stderr().write_all(format!("informer: {message}\n").as_bytes());
}

pub fn palette(stream: &impl IsTerminal) -> Palette {
    let is_refused = std::env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty());
    Palette {
        colour: stream.is_terminal() && !is_refused && std::env::var_os("TERM").is_none_or(|term| term != "dumb"),
    }
}

/// Refuses to add to a file that is being read, as after `>> FILE`.
pub fn spare_from_output(inputs: &Inputs) -> Result<()> {
    let refusal = |role| anyhow!("standard output goes to {role}\n  Send it to another file.");
    inputs.role_of_standard_output().map(refusal).map_or(Ok(()), Err)
}

/// Runs `write` on standard output, through a pager on a terminal. Gives `None` if the reader left early.
pub fn page<T>(write: impl FnOnce(&mut dyn Write) -> Result<T>) -> Result<Option<T>> {
    let mut pager = io::stdout().is_terminal().then(start_pager).flatten();
    let stream: Box<dyn Write> = match pager.as_mut().and_then(|pager| pager.stdin.take()) {
        Some(pipe) => Box::new(pipe),
        None => Box::new(io::stdout().lock()),
    };
    let mut out = BufWriter::with_capacity(1 << 16, stream);
    let result = write(&mut out).and_then(|value| Ok(out.flush().map(|()| value)?));
    drop(out);
    pager.iter_mut().for_each(|pager| _ = pager.wait());
    match result.map_err(anyhow::Error::downcast::<io::Error>) {
        Ok(value) => Ok(Some(value)),
        Err(Ok(error)) if error.kind() == io::ErrorKind::BrokenPipe => Ok(None),
        Err(Ok(error)) => Err(anyhow!("cannot write the output: {error}")),
        Err(Err(error)) => Err(error),
    }
}

fn start_pager() -> Option<std::process::Child> {
    let pager = std::env::var("PAGER").unwrap_or_else(|_| "less".into());
    let mut words = pager.split_whitespace();
    // Quit if it fits on the screen, pass colours, and leave the text there.
    let options = std::env::var_os("LESS").unwrap_or_else(|| "FRX".into());
    Command::new(words.next()?).args(words).env("LESS", options).stdin(Stdio::piped()).spawn().ok()
}
