//! Attaching to running processes, `--max-overhead`, `--watch` and `--last`, as a user runs them.

#[path = "../support/mod.rs"]
mod support;

mod figures;
mod flight;
mod harm;
mod overhead;
mod refusals;
mod routines;
mod running;
mod servers;

fn main() -> std::process::ExitCode {
    let areas = [
        figures::trials,
        flight::trials,
        harm::trials,
        overhead::trials,
        refusals::trials,
        routines::trials,
        servers::trials,
    ];
    libtest_mimic::run(&libtest_mimic::Arguments::from_args(), areas.iter().flat_map(|trials| trials()).collect())
        .exit_code()
}
