//! The options that say what a tool measures, for how long and at what cost.

use std::ffi::OsString;
use std::fmt::Display;
use std::time::Duration;

use anyhow::{Result, anyhow, bail, ensure};
use engine::session::{Outcome, Run, Subject};
use output::Inputs;
use text::{counted, duration, escape_message};

use crate::terminal::{analysing, say};

#[derive(clap::Args)]
pub struct Aim {
    /// Attach to these running processes and their descendants, in place of a command; Ctrl-C detaches
    #[arg(short, long = "pid", value_name = "PID", value_delimiter = ',', value_parser = clap::value_parser!(i32).range(1..))]
    pids: Vec<i32>,
    /// Attach to your processes of this program, as they appear
    #[arg(long, value_name = "EXE", conflicts_with = "pids")]
    name: Option<OsString>,
    /// Detach after this long, such as 5s; a command runs on unobserved
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    duration: Option<Duration>,
    /// Wait for every descendant of the command, and not just for a second
    #[arg(long)]
    wait: bool,
    /// Neither read nor write the cache of analysed code
    #[arg(long)]
    no_cache: bool,
}

#[derive(clap::Args)]
pub struct Overhead {
    /// Hold the cost to this share of the program's own CPU time, such as 10%, by switching off the dearest functions
    #[arg(long, value_name = "SHARE", value_parser = parse_share)]
    pub max_overhead: Option<f64>,
}

pub fn parse_duration(text: &str) -> Result<Duration> {
    text::parse_duration(text).map(Duration::from_nanos).map_err(anyhow::Error::msg)
}

fn parse_share(text: &str) -> Result<f64> {
    let percent = text.trim().strip_suffix('%').and_then(|number| number.trim().parse::<f64>().ok());
    let percent = percent.filter(|percent| percent.is_finite() && *percent > 0.0);
    percent.map(|percent| percent / 100.0).ok_or_else(|| anyhow!("give a percentage above 0, such as 10%"))
}

impl Aim {
    pub fn attaches(&self) -> bool {
        !self.pids.is_empty() || self.name.is_some()
    }

    pub fn run(&self, command: &[OsString]) -> Result<Run> {
        ensure!(command.is_empty() || !self.attaches(), "give a command or a process to attach to, not both");
        let subject = match &self.name {
            Some(name) => Subject::Named(name.clone()),
            None if !self.pids.is_empty() => Subject::Processes(self.pids.clone()),
            None if !command.is_empty() => Subject::Command(command.into()),
            None => bail!("nothing to measure\n  Add a command after `--`, or attach with -p PID or --name EXE."),
        };
        let say = |message: &str| say(&escape_message(message));
        let (max_overhead, unfollowed) = Default::default();
        let let_go_remedy = "Name the program that starts it with `informer time --let-go`.";
        Ok(Run {
            subject,
            wait: self.wait,
            duration: self.duration,
            max_overhead,
            unfollowed,
            let_go_remedy,
            uses_cache: !self.no_cache,
            progress: analysing,
            say,
        })
    }
}

/// An option with each of its values, for [`tools::recorder::Destination::options`].
pub fn spelled(option: &str, values: impl IntoIterator<Item = impl Display>) -> Vec<String> {
    values.into_iter().map(|value| format!("{option} {value}")).collect()
}

/// The files that the subject runs or reads, as far as that can be known beforehand.
pub fn inputs_of(subject: &Subject, others: Inputs) -> Inputs {
    match subject {
        Subject::Command(command) => others.command(command),
        Subject::Processes(ids) => ids.iter().copied().fold(others, Inputs::process),
        Subject::Named(program) => others.program(program),
    }
}

/// What attaching has cost, if informer did attach.
pub fn stops(outcome: &Outcome) -> Option<String> {
    let attachment = outcome.attachment?;
    let [to_attach, to_detach] =
        [attachment.stop_to_attach, attachment.stop_to_detach].map(|stop| duration(stop.as_nanos() as u64));
    let (processes, each) = (counted(attachment.processes, "process"), attachment.processes > 1);
    let stopped = if each { "Each was stopped for at most" } else { "It was stopped for" };
    Some(match attachment {
        _ if attachment.processes == 0 => "No process was attached to.".into(),
        _ if attachment.stop_to_attach.is_zero() => format!("Attached to {processes}, with no stop."),
        _ if attachment.stop_to_detach.is_zero() => format!("Attached to {processes}. {stopped} {to_attach}."),
        _ => format!("Attached to {processes}. {stopped} {to_attach} to attach, and {to_detach} to detach."),
    })
}

/// How the subject ended, for a summary.
pub fn ending(outcome: &Outcome) -> String {
    outcome.exit.map_or_else(|| "detached".into(), |exit| exit.to_string())
}
