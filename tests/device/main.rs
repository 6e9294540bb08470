//! A device's way of working: recordings through pipes, and the system's own programs under each tool.
//! `scripts/test-device` tests the rest, from one architecture to the other.

mod pipes;
mod real_programs;
#[path = "../support/mod.rs"]
mod support;

fn main() {
    let trials = [pipes::trials(), real_programs::trials()];
    libtest_mimic::run(&libtest_mimic::Arguments::from_args(), trials.into_iter().flatten().collect()).exit();
}

#[track_caller]
fn assert_holds(text: &str, part: &str) {
    assert!(text.contains(part), "no {part:?} in:\n{text}");
}
