//! `informer heap`

use std::io::Write;
use std::process::ExitCode;

use anyhow::Result;
use report::Contents;

use super::report::Table;

#[derive(clap::Args)]
pub struct Arguments {}

#[derive(clap::Args)]
#[group(id = "heap")]
pub struct ReportOptions {}

pub fn run(_: Arguments) -> Result<ExitCode> {
    anyhow::bail!("`heap` is not built yet")
}

pub fn report(_: &Contents, _: &Table, _: &ReportOptions, _: &mut dyn Write) -> Result<()> {
    anyhow::bail!("`heap` is not built yet")
}
