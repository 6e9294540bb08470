//! `informer probe` and `informer check`, from outside.

mod ask;
mod behaviour;
mod cases;
mod command_line;
mod emptying;
mod examples;
mod files;
mod gaps;
mod headers;
mod inlined;
mod large;
mod manual;
mod native;
mod oracles;
mod probing;
mod reads;
mod refusals;
#[path = "../support/mod.rs"]
mod support;
mod watchpoints;

fn main() {
    let trials = [
        cases::trials(),
        inlined::trials(),
        watchpoints::trials(),
        large::trials(),
        manual::trials(),
        native::trials(),
        reads::trials(),
        refusals::trials(),
        behaviour::trials(),
        command_line::trials(),
        headers::trials(),
        ask::trials(),
        oracles::trials(),
        examples::trials(),
        emptying::trials(),
        files::trials(),
        gaps::trials(),
    ];
    libtest_mimic::run(&libtest_mimic::Arguments::from_args(), trials.into_iter().flatten().collect()).exit();
}
