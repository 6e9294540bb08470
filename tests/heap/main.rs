//! Runs `informer heap` on programs whose heaps are known.

mod cases;
mod commands;
#[path = "../support/mod.rs"]
mod support;
mod suppressions;
mod verdicts;

fn main() {
    let trials = [cases::trials(), commands::trials(), suppressions::trials(), verdicts::trials()]
        .into_iter()
        .flatten()
        .collect();
    libtest_mimic::run(&libtest_mimic::Arguments::from_args(), trials).exit();
}
