//! `informer time`

use std::io::{self, Write};
use std::process::ExitCode;
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::Result;
use query::processes::Gathering;
use report::processes::{COMMAND_WIDTH, Options, SUMMARY};
use text::size;

use crate::recorded::{Recording, exit_as, say_caveats};
use crate::terminal::{palette, say};

/// Time every process that a command starts
#[derive(clap::Args)]
pub struct Arguments {
    /// Show this many rows of each table in the summary
    #[arg(long, value_name = "ROWS", default_value_t = 10)]
    top: usize,
    /// Print no summary
    #[arg(short, long)]
    quiet: bool,
    /// Leave this program or script untraced, with all that it starts
    #[arg(long, value_name = "NAME")]
    let_go: Vec<String>,
    #[command(flatten)]
    recording: Recording,
}

pub fn run(arguments: Arguments) -> Result<ExitCode> {
    let Arguments { top, quiet, let_go, recording } = arguments;
    // The summary is gathered on the way, since the recording may go to a pipe or to /dev/null.
    let gathering = Arc::new(Mutex::new(Gathering::new(Some(COMMAND_WIDTH))));
    let listener = (!quiet).then(|| -> tools::recorder::Listener {
        let gathering = gathering.clone();
        Box::new(move |chunk| _ = gathering.lock().unwrap_or_else(PoisonError::into_inner).add_records(chunk))
    });
    let destination = recording.destination(crate::aim::spelled("--let-go", &let_go), listener);
    let path = destination.path.clone();
    let run = engine::session::Run { unfollowed: let_go, ..recording.run()? };
    let outcome = tools::time::record(&run, destination)?;
    if !quiet {
        let processes = std::mem::take(&mut *gathering.lock().unwrap_or_else(PoisonError::into_inner)).finish();
        let options = Options { rows: Some(top), palette: palette(&io::stderr()), ..Options::default() };
        let mut summary = b"\ninformer: ".to_vec();
        report::processes::write(
            &processes,
            if outcome.processes > 1 { &SUMMARY } else { &SUMMARY[..2] },
            options,
            &mut summary,
        )?;
        summary.push(b'\n');
        _ = io::stderr().write_all(&summary);
    }
    say_caveats(&outcome);
    if !quiet && path.is_file() {
        say(&format!(
            "Wrote {} to {}.\n  Next: `{}` for the process tree, and the chain that decided the wall time.",
            size(outcome.stored.size),
            recording.name(),
            recording.reader("report")
        ));
    }
    Ok(exit_as(outcome.exit))
}
