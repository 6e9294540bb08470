//! `trace -F` costs what the named functions do, and not what the rest of the program does.

use libtest_mimic::Trial;

use crate::filters::assert_agree;
use crate::support::Scratch;
use crate::{assert_holds, tree};

pub fn trials() -> Vec<Trial> {
    crate::trials![
        a_large_program_gives_the_same_tree,
        only_what_can_run_is_decoded,
        a_thread_reports_only_the_calls_in_scope,
        a_long_run_is_filtered_alike,
        what_the_survey_cannot_see_is_a_gap,
    ]
}

fn build(scratch: &Scratch) {
    scratch.fetch("tests/questions/programs/following.c");
    scratch.build(
        "gcc -O2 -g -shared -fPIC -DLIBRARY following.c -o liblarge.so &&
         gcc -O2 -g -shared -fPIC -DPLUGIN following.c -o plugin.so &&
         gcc -O2 -g -rdynamic following.c -L. -llarge -Wl,-rpath,'$ORIGIN' -o program",
    );
}

fn a_large_program_gives_the_same_tree(scratch: &Scratch) {
    build(scratch);
    let filters = [
        "-F closed",
        "-F closed -D 2",
        "-F closed -N outer -N library_inner",
        "-F jumps_out -D 1",
        "-F in_library",
        "-F calls_a_pointer",
        "-F calls_a_pointer -D 1",
        "-F jumps_to_a_pointer -D 2",
        "-F sorts",
        "-F forks",
    ];
    assert_agree(scratch, "", "./program fork", &filters);
    assert_agree(scratch, "--args closed --args 'library_*'", "./program", &["-F closed", "-F jumps_out"]);
    assert_agree(scratch, "--module program", "./program", &["-F closed -D 2", "-F jumps_out"]);
}

fn only_what_can_run_is_decoded(scratch: &Scratch) {
    build(scratch);
    let is_in_part = |filter| {
        let ran = scratch.run(&format!("INFORMER_LOG=engine::modules=debug informer trace {filter} -- ./program"));
        assert_eq!(scratch.report()["complete"], true, "{filter}");
        let is_little = |line: &str| line.contains("analysed in part") || line.contains(": 0 functions analysed");
        ["/program\"", "/liblarge.so\""].iter().all(|file| ran.err.lines().any(|it| it.contains(file) && is_little(it)))
    };
    assert_eq!(["-F closed", "-F jumps_out", "-F in_library", "-F calls_a_pointer -D 1"].map(is_in_part), [true; 4]);
    assert_eq!(["-F calls_a_pointer", "-F jumps_to_a_pointer -D 1", "-F sorts"].map(is_in_part), [false; 3]);
}

fn a_thread_reports_only_the_calls_in_scope(scratch: &Scratch) {
    build(scratch);
    for (filter, calls) in [("-F calls_a_pointer", 24), ("-F jumps_to_a_pointer --args leaf", 18)] {
        let ran = scratch.run(&format!("INFORMER_LOG=tools::trace=debug informer trace {filter} -- ./program"));
        assert_holds(&ran.err, &format!("a thread has reported {calls} calls"));
    }
}

/// Of its many chunks, some are kept whole and some are not.
fn a_long_run_is_filtered_alike(scratch: &Scratch) {
    scratch.write(
        "long.c",
        "#define FUNCTION __attribute__((noipa)) static void
        FUNCTION leaf(void) {}
        FUNCTION dropped(void) { leaf(); }
        FUNCTION step(int i) { leaf(); if (i % 100000 == 0) dropped(); }
        FUNCTION root(void) { for (int i = 0; i < 150000; i++) step(i); }
        int main(void) { root(); leaf(); root(); }",
    );
    scratch.build("gcc -g long.c -o program");
    let ran = scratch.observe("trace -F root -N dropped", "./program");
    assert_holds(&ran.err, "600,002 calls to 3 functions");
    assert_agree(scratch, "", "./program", &["-F root -N dropped"]);
}

fn what_the_survey_cannot_see_is_a_gap(scratch: &Scratch) {
    build(scratch);
    let ran = scratch.observe("trace -F spins", "./program signal");
    assert_holds(&ran.err, "A signal's handler ran under a function that -F names");
    let ran = scratch.observe("trace -F closed", "./program ./plugin.so");
    assert_holds(&ran.err, "plugin.so was not loaded at the start");
    assert_eq!(scratch.report()["complete"], false);
    for (filter, argument) in
        [("-F closed", "signal"), ("-F chooses", "./plugin.so"), ("-F closed -D 1", "./plugin.so")]
    {
        let ran = scratch.observe(&format!("trace {filter}"), &format!("./program {argument}"));
        assert!(!ran.err.contains("may be missing") && !tree(scratch, "").is_empty(), "{filter}: {}", ran.err);
    }
}
