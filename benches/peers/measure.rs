//! Times commands in a scratch folder and prints figures beside their targets.

use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Instant;

use anyhow::{Context, Result, ensure};

/// Commands that are compared run in turn, this many times.
const ROUNDS: usize = 5;
const MANY_ROUNDS: usize = 61;

pub enum Target {
    AtMost(f64),
    AtLeast(f64),
}

/// A scratch folder in which shell lines see `$INFORMER` and `$WORKLOADS`.
pub struct Bench {
    folder: tempfile::TempDir,
}

impl Bench {
    pub fn new() -> Result<Self> {
        Ok(Self { folder: tempfile::tempdir()? })
    }

    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    /// Runs a shell line, which must succeed, and gives its output.
    pub fn shell(&self, line: &str) -> Result<String> {
        let output = Command::new("sh")
            .args(["-c", line])
            .current_dir(self.folder())
            .env("INFORMER", env!("CARGO_BIN_EXE_informer"))
            .env("XDG_CACHE_HOME", self.folder().join("cache"))
            .env("WORKLOADS", concat!(env!("CARGO_MANIFEST_DIR"), "/benches/workloads"))
            .stdin(Stdio::null())
            .output()
            .context("cannot start sh")?;
        let errors = String::from_utf8_lossy(&output.stderr);
        ensure!(output.status.success(), "`{line}` failed (scripts/setup --bench installs the peers):\n{errors}");
        Ok(String::from_utf8_lossy(&output.stdout).into_owned())
    }

    /// `before` runs untimed ahead of every run.
    pub fn rounds<const N: usize>(&self, before: &str, lines: [&str; N]) -> Result<Rounds<N>> {
        self.repeat(ROUNDS, before, lines)
    }

    /// For a difference of a few percent, which a few rounds cannot tell from the machine's noise.
    pub fn many_rounds<const N: usize>(&self, lines: [&str; N]) -> Result<Rounds<N>> {
        self.repeat(MANY_ROUNDS, ":", lines)
    }

    fn repeat<const N: usize>(&self, count: usize, before: &str, lines: [&str; N]) -> Result<Rounds<N>> {
        let mut rounds = Rounds { wall: vec![[0.0; N]; count], cpu: vec![[0.0; N]; count] };
        for (round, place) in (0..count).flat_map(|round| (0..N).map(move |place| (round, place))) {
            self.shell(before)?;
            let (cpu, start) = (cpu_seconds()?, Instant::now());
            self.shell(lines[place])?;
            (rounds.wall[round][place], rounds.cpu[round][place]) =
                (start.elapsed().as_secs_f64(), cpu_seconds()? - cpu);
        }
        Ok(rounds)
    }

    /// The peak resident memory of a command, in megabytes.
    pub fn peak_megabytes(&self, command: &str) -> Result<f64> {
        let kibibytes = self.shell(&format!("/usr/bin/time -f %M -o peak {command} >/dev/null && cat peak"))?;
        Ok(kibibytes.trim().parse::<f64>()? * 1024.0 / 1e6)
    }

    /// Prints one figure, its target and the measurements behind it.
    pub fn row(&self, what: &str, figure: f64, target: Target, detail: &str) {
        print_row(what, figure, target, detail);
    }
}

/// The seconds that each of some commands took, in each round.
pub struct Rounds<const N: usize> {
    wall: Vec<[f64; N]>,
    /// Of all their processes and threads.
    cpu: Vec<[f64; N]>,
}

impl<const N: usize> Rounds<N> {
    pub fn medians(&self) -> [f64; N] {
        std::array::from_fn(|place| spread(&self.wall, |round| round[place])[1])
    }

    /// Works a figure out for each round, in which the machine was in much the same state. Prints its median and its
    /// range, the median by CPU time, and the commands' times.
    pub fn row(&self, what: &str, figure: impl Fn([f64; N]) -> f64, target: Target) {
        let ([low, median, high], [_, by_cpu, _]) = (spread(&self.wall, &figure), spread(&self.cpu, &figure));
        print_row(
            what,
            median,
            target,
            &format!("{low:.3} to {high:.3}; by CPU {by_cpu:.3}; {:.3?} s", self.medians()),
        );
    }
}

/// The time that a tool adds to the plain run, over what its peer adds.
pub fn added_share([plain, ours, theirs]: [f64; 3]) -> f64 {
    (ours - plain) / (theirs - plain)
}

/// The least, the median and the greatest.
fn spread<const N: usize>(rounds: &[[f64; N]], figure: impl Fn([f64; N]) -> f64) -> [f64; 3] {
    let mut figures: Vec<_> = rounds.iter().map(|&round| figure(round)).collect();
    figures.sort_by(f64::total_cmp);
    [0, figures.len() / 2, figures.len() - 1].map(|place| figures[place])
}

fn cpu_seconds() -> Result<f64> {
    let time = supervise::reaped_cpu_time().context("the kernel tells no CPU time")?;
    Ok((time.user + time.system).as_secs_f64())
}

fn print_row(what: &str, figure: f64, target: Target, detail: &str) {
    let (met, bound) = match target {
        Target::AtMost(limit) => (figure <= limit, format!("<= {limit:.3}")),
        Target::AtLeast(limit) => (figure >= limit, format!(">= {limit:.3}")),
    };
    println!("  {what:<58} {figure:>8.3}  {bound:<10} {:<6} {detail}", if met { "met" } else { "MISSED" });
}
