//! `informer completions` and `informer man`, both made from the command line's own description.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::Command;
use clap_complete::Shell;
use clap_mangen::Man;
use output::{Draft, Inputs, Kind, Readers};

use crate::terminal::{page, say};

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
    let mut command = command.disable_help_subcommand(true);
    command.build();
    let mut first_page = Vec::new();
    Man::new(command.clone()).render(&mut first_page)?;
    first_page.extend(include_bytes!("manual.roff"));
    let Some(folder) = arguments.folder else {
        page(|out| Ok(out.write_all(&first_page)?))?;
        return Ok(ExitCode::SUCCESS);
    };
    output::clean_up_on_signals(say)?;
    let write_all = || {
        fs::create_dir_all(&folder)?;
        write_page(&folder.join("informer.1"), &first_page)?;
        write_pages_below(&command, &folder)
    };
    write_all().with_context(|| format!("cannot write the pages in {folder:?}"))?;
    Ok(ExitCode::SUCCESS)
}

fn write_pages_below(parent: &Command, folder: &Path) -> Result<()> {
    for command in parent.get_subcommands().filter(|command| !command.is_hide_set()) {
        let (manual, mut text) = (Man::new(command.clone()), Vec::new());
        manual.render(&mut text)?;
        write_page(&folder.join(manual.get_filename()), &text)?;
        write_pages_below(command, folder)?;
    }
    Ok(())
}

fn write_page(path: &Path, text: &[u8]) -> Result<()> {
    output::reserve(path, Kind::Text, &Inputs::default())?;
    let (mut file, draft) = Draft::create(path, Readers::OfAll(&[]))?;
    file.write_all(text)?;
    Ok(draft.replace()?)
}
