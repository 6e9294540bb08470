//! A small tool, which `CONTRIBUTING.md` explains. It counts the calls of the functions that match a pattern:
//!
//! ```text
//! cargo run --example count -- 'price' ./shop
//! informer report
//! ```

mod count;

use anyhow::{Context, Result};
use engine::session::{Run, Subject};
use tools::recorder::Destination;

pub fn main() -> Result<()> {
    let mut arguments = std::env::args_os().skip(1);
    let (pattern, command) = (arguments.next(), arguments.collect::<Vec<_>>());
    let pattern = pattern.filter(|_| !command.is_empty()).context("usage: count PATTERN COMMAND [ARGUMENT...]")?;
    let pattern = pattern.to_string_lossy().parse().map_err(anyhow::Error::msg)?;
    let run = Run {
        subject: Subject::Command(command),
        wait: false,
        duration: None,
        max_overhead: None,
        unfollowed: Vec::new(),
        let_go_remedy: "",
        uses_cache: true,
        progress: |_| {},
        say: |message| eprintln!("{}", text::escape_message(message)),
    };
    let destination =
        Destination { path: "informer.data".into(), size_limit: u64::MAX, options: vec![], listener: None, last: None };
    let outcome = count::record(&run, destination, pattern)?;
    query::gaps::tell(&outcome.gaps).into_iter().for_each(|gap| eprintln!("{gap}"));
    Ok(())
}
