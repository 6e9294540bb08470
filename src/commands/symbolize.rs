//! `informer symbolize`

use std::fs::File;
use std::io::{self, Read};
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Result, anyhow, ensure};
use binary::Elf;
use debuginfo::{DebugInfo, Store};
use model::Bias;
use output::Inputs;
use text::{counted, escape_message};
use tools::symbolize::{Options, Substitution};

use crate::terminal::{say, spare_from_output};

/// Put `name file:line` in place of each code address in a text log
#[derive(clap::Args)]
pub struct Arguments {
    /// The program or library that the addresses are in; an ELF file of any architecture
    #[arg(short, long, value_name = "FILE")]
    exe: PathBuf,
    /// Where the first byte of a PIE or a library was loaded, as in /proc/PID/maps
    #[arg(short, long, visible_alias = "base", value_name = "ADDRESS", value_parser = parse_address)]
    load_address: Option<u64>,
    /// Find the unstripped file in this folder, by build id
    #[arg(long, value_name = "DIR")]
    symbols: Vec<PathBuf>,
    /// Show a source file's name without its folders
    #[arg(short = 's', long)]
    basenames: bool,
    /// Also show the calls through which inlined code got there
    #[arg(short, long)]
    inlines: bool,
    /// The log [default: standard input]
    log: Option<PathBuf>,
}

fn parse_address(text: &str) -> Result<u64> {
    let digits = text.trim().trim_start_matches("0x").trim_start_matches("0X");
    u64::from_str_radix(digits, 16).map_err(|_| anyhow!("give it in hexadecimal, such as 0x555555554000"))
}

pub fn run(arguments: Arguments) -> Result<ExitCode> {
    let Arguments { exe, load_address, symbols, basenames, inlines, log } = arguments;
    ensure!(!exe.exists() || exe.is_file(), "cannot use {exe:?}: it is not a file");
    let log = log.filter(|path| path.as_os_str() != "-");
    let inputs = Inputs::default().files("the program", [&exe]);
    spare_from_output(&inputs.files("the log that is read", [log.as_deref().unwrap_or("/dev/stdin".as_ref())]))?;
    let elf = Elf::open(&exe).map(Arc::new).map_err(|error| anyhow!("cannot use {exe:?}: {error}"))?;
    ensure!(!elf.segments.is_empty(), "cannot use {exe:?}: it is not linked\n  Name the program or the library.");
    for folder in &symbols {
        folder.metadata().map_err(|error| anyhow!("cannot use --symbols {folder:?}: {error}"))?;
    }
    let store = Store::new(symbols.clone());
    let stored = elf.build_id.as_deref().and_then(|id| store.find(id));
    ensure!(stored.is_some() || symbols.is_empty(), "--symbols has no unstripped file with the build id of {exe:?}");
    let symbolizer = match stored {
        Some(_) => DebugInfo::new(elf.clone(), stored, &store),
        None => DebugInfo::find(elf.clone(), &store),
    };
    if symbolizer.dwarf().is_none() {
        say(&format!("{exe:?} has no source lines.\n  Give a file that is built with -g and not stripped."));
    }

    let first_byte = elf.segments.iter().map(|it| it.address.0.wrapping_sub(it.file_range.start as u64)).min();
    let bias = load_address.map_or(0, |address| address.wrapping_sub(first_byte.unwrap_or(0)));
    let mut substitution = Substitution::new(symbolizer, store, Options { bias: Bias(bias), basenames, inlines });
    let input: Box<dyn Read> = match log {
        Some(path) => Box::new(File::open(&path).map_err(|error| anyhow!("cannot open {path:?}: {error}"))?),
        None => Box::new(io::stdin().lock()),
    };
    match substitution.copy(input, &mut io::stdout().lock()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => return Ok(ExitCode::SUCCESS),
        result => result.map_err(|error| anyhow!("cannot copy the log: {error}"))?,
    }
    let tally = substitution.tally;
    substitution.notices().iter().for_each(|notice| say(&escape_message(notice)));
    if tally.nameless > 0 {
        say(&format!("{exe:?} has no name for {}, left as it was.", counted(tally.nameless, "code address")));
    } else if tally.replaced == 0 && tally.elsewhere > 0 {
        let remedy = match elf.position_independent {
            true => "Give the address that it was loaded at with --load-address.",
            false => "Name the file that wrote the log.",
        };
        say(&format!("No address in the log is in the code of {exe:?}.\n  {remedy}"));
    }
    Ok(ExitCode::SUCCESS)
}
