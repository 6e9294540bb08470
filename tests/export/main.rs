//! `export`, `diff`, the merging of ranks, and what informer is shipped with.

mod browser;
mod diff;
#[path = "../../examples/tool/main.rs"]
mod example_tool;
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
    // A test runs this program under the example's name, so that the example is never stale or missing.
    if std::env::args().next().is_some_and(|name| name == "./count") {
        return example_tool::main().unwrap();
    }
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
    let need_others = ["formats::", "page::", "mpi_job", "tell_ranks_apart", "man_pages_render", "package_runs"];
    let trials = trials.into_iter().flatten().collect();
    let trials =
        support::native_only("the guest has no viewers, browser, MPI or packaging tools", &need_others, trials);
    libtest_mimic::run(&libtest_mimic::Arguments::from_args(), trials).exit();
}
