//! Times commands in a scratch folder and prints figures beside their targets.

use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Instant;

use anyhow::{Context, Result, ensure};

/// The least time of this many alternating runs counts.
const ROUNDS: usize = 5;
const ROUNDS_FOR_A_MEDIAN: usize = 61;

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
            .env("WORKLOADS", concat!(env!("CARGO_MANIFEST_DIR"), "/benches/workloads"))
            .stdin(Stdio::null())
            .output()
            .context("cannot start sh")?;
        let errors = String::from_utf8_lossy(&output.stderr);
        ensure!(output.status.success(), "`{line}` failed (scripts/setup --bench installs the peers):\n{errors}");
        Ok(String::from_utf8_lossy(&output.stdout).into_owned())
    }

    /// The best wall time of each line, in seconds. `before` runs untimed ahead of every run.
    pub fn best_seconds<const N: usize>(&self, before: &str, lines: [&str; N]) -> Result<[f64; N]> {
        Ok(self.sorted_seconds(ROUNDS, before, lines)?.map(|times| times[0]))
    }

    /// For a difference of a few percent, which the best of a few runs cannot tell from the machine's noise.
    pub fn median_seconds<const N: usize>(&self, lines: [&str; N]) -> Result<[f64; N]> {
        Ok(self.sorted_seconds(ROUNDS_FOR_A_MEDIAN, ":", lines)?.map(|times| times[times.len() / 2]))
    }

    fn sorted_seconds<const N: usize>(&self, rounds: usize, before: &str, lines: [&str; N]) -> Result<[Vec<f64>; N]> {
        let mut all = lines.map(|_| Vec::new());
        for _ in 0..rounds {
            for (line, times) in lines.iter().zip(&mut all) {
                self.shell(before)?;
                let start = Instant::now();
                self.shell(line)?;
                times.push(start.elapsed().as_secs_f64());
            }
        }
        all.iter_mut().for_each(|times| times.sort_by(f64::total_cmp));
        Ok(all)
    }

    /// The peak resident memory of a command, in megabytes.
    pub fn peak_megabytes(&self, command: &str) -> Result<f64> {
        let kibibytes = self.shell(&format!("/usr/bin/time -f %M -o peak {command} >/dev/null && cat peak"))?;
        Ok(kibibytes.trim().parse::<f64>()? * 1024.0 / 1e6)
    }

    /// Prints one figure, its target and the measurements behind it.
    pub fn row(&self, what: &str, figure: f64, target: Target, detail: &str) {
        let (met, bound) = match target {
            Target::AtMost(limit) => (figure <= limit, format!("<= {limit:.3}")),
            Target::AtLeast(limit) => (figure >= limit, format!(">= {limit:.3}")),
        };
        println!("  {what:<52} {figure:>8.3}  {bound:<10} {:<6} {detail}", if met { "met" } else { "MISSED" });
    }
}
