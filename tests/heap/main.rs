//! Runs `informer heap` on programs whose heaps are known.

mod cases;
mod commands;
#[path = "../support/mod.rs"]
mod support;

fn main() {
    let trials = cases::trials().into_iter().chain(commands::trials()).collect();
    libtest_mimic::run(&libtest_mimic::Arguments::from_args(), trials).exit();
}
