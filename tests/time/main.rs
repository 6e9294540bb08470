//! `informer time`, as a user runs it.

#[path = "../support/mod.rs"]
mod support;

mod accounting;
mod builds;
mod lifetime;
mod records;
mod summary;
mod terminal;
mod tracers;
mod waits;

fn main() -> std::process::ExitCode {
    let areas = [
        accounting::trials,
        builds::trials,
        lifetime::trials,
        summary::trials,
        terminal::trials,
        tracers::trials,
        waits::trials,
    ];
    let trials = areas.iter().flat_map(|trials| trials()).collect();
    let trials = support::native_only("the guest has no cargo", &["cargo_with"], trials);
    libtest_mimic::run(&libtest_mimic::Arguments::from_args(), trials).exit_code()
}
