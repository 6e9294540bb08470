//! `informer completions` and `informer man`, both made from the command line's own description.

use std::fs;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::Command;
use clap_complete::Shell;
use clap_mangen::Man;

use crate::terminal::page;

/// Print the script that completes informer's arguments in a shell
#[derive(clap::Args)]
pub struct Completions {
    shell: Shell,
}

/// Print the man page, or write one for each command
#[derive(clap::Args)]
pub struct Pages {
    /// Write informer.1, informer-trace.1 and the others here
    #[arg(long = "dir", value_name = "DIR")]
    folder: Option<PathBuf>,
}

pub fn completions(arguments: Completions, mut command: Command) -> Result<ExitCode> {
    // The generator panics if it cannot write, as to a closed pipe.
    let mut script = Vec::new();
    clap_complete::generate(arguments.shell, &mut command, "informer", &mut script);
    page(|out| Ok(out.write_all(&script)?))?;
    Ok(ExitCode::SUCCESS)
}

pub fn pages(arguments: Pages, command: Command) -> Result<ExitCode> {
    let mut first_page = Vec::new();
    Man::new(command.clone().disable_help_subcommand(true)).render(&mut first_page)?;
    first_page.extend(include_bytes!("manual.roff"));
    match arguments.folder {
        Some(folder) => fs::create_dir_all(&folder)
            .and_then(|()| clap_mangen::generate_to(command, &folder))
            .and_then(|()| fs::write(folder.join("informer.1"), first_page))
            .with_context(|| format!("cannot write the pages in {folder:?}"))?,
        None => _ = page(|out| Ok(out.write_all(&first_page)?))?,
    }
    Ok(ExitCode::SUCCESS)
}
