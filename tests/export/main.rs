//! `export`, `diff`, the merging of ranks, and what informer is shipped with.

mod browser;
mod diff;
mod formats;
mod gaps;
mod new_tool;
mod outputs;
mod page;
mod ranks;
mod readers;
mod refusals;
mod samples;
mod shipping;
#[path = "../support/mod.rs"]
mod support;

fn main() {
    let trials = [
        formats::trials(),
        gaps::trials(),
        new_tool::trials(),
        outputs::trials(),
        page::trials(),
        diff::trials(),
        ranks::trials(),
        refusals::trials(),
        shipping::trials(),
    ];
    libtest_mimic::run(&libtest_mimic::Arguments::from_args(), trials.into_iter().flatten().collect()).exit();
}
