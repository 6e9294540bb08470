//! `informer gotcha`: the drop-in libgotcha.

use std::path::PathBuf;
use std::process::ExitCode;

use crate::terminal::say;

/// Install a drop-in libgotcha, with which a tool wraps functions from inside a process.
#[derive(clap::Args)]
pub struct Arguments {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Writes libgotcha.so.2, its headers, a CMake package and a pkg-config file.
    Install {
        /// The folder that receives `lib` and `include`. It can be moved afterwards.
        #[arg(long, value_name = "DIR")]
        prefix: PathBuf,
    },
}

pub fn run(arguments: Arguments) -> anyhow::Result<ExitCode> {
    let Action::Install { prefix } = arguments.action;
    output::clean_up_on_signals(say)?;
    output::uninterrupted(|| gotcha::install(&prefix)).map_err(|error| {
        anyhow::anyhow!("{:#}\n  Give --prefix a folder that you may write to.", anyhow::Error::new(error))
    })?;
    say(&format!("installed libgotcha in {}", prefix.display()));
    Ok(ExitCode::SUCCESS)
}
