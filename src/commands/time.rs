//! `informer time`

use std::io::Write;
use std::process::ExitCode;

use anyhow::Result;
use report::Contents;

use super::report::Table;

#[derive(clap::Args)]
pub struct Arguments {}

#[derive(clap::Args)]
#[group(id = "time")]
pub struct ReportOptions {}

pub fn run(_: Arguments) -> Result<ExitCode> {
    anyhow::bail!("`time` is not built yet")
}

pub fn report(_: &Contents, _: &Table, _: &ReportOptions, _: &mut dyn Write) -> Result<()> {
    anyhow::bail!("`time` is not built yet")
}

impl ReportOptions {
    pub fn is_asked_for(&self) -> bool {
        false
    }
}
