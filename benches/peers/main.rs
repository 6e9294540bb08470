//! Runs each tool beside its peer and prints the ratios. `cargo bench -- NAME` runs one group.

mod attach;
mod export;
mod heap;
mod measure;
mod probe;
mod profile;
mod questions;
mod start;
mod time;
mod trace;
mod wrap;

use measure::Bench;

type Group = fn(&mut Bench) -> anyhow::Result<()>;

const GROUPS: [(&str, Group); 12] = [
    ("start", start::run),
    ("scale", start::scale),
    ("trace", trace::run),
    ("profile", profile::run),
    ("gate", profile::gate),
    ("time", time::run),
    ("heap", heap::run),
    ("wrap", wrap::run),
    ("probe", probe::run),
    ("attach", attach::run),
    ("questions", questions::run),
    ("export", export::run),
];

fn main() -> anyhow::Result<()> {
    let chosen: Vec<String> = std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    if let Some(unknown) = chosen.iter().find(|word| GROUPS.iter().all(|(name, _)| name != word)) {
        anyhow::bail!("no group is named {unknown}; choose from {:?}", GROUPS.map(|(name, _)| name));
    }
    for (name, run) in GROUPS {
        if chosen.is_empty() || chosen.iter().any(|word| word == name) {
            println!("\n{name}");
            run(&mut Bench::new()?)?;
        }
    }
    Ok(())
}
