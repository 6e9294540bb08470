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
        a_call_ends_however_the_code_below_the_depth_ends_it,
        a_cold_part_takes_no_level,
        only_a_fork_starts_among_its_parents_frames,
        frames_outside_a_scope_keep_their_stack,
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
    assert_holds(&scratch.observe("trace -F closed -D 1", "./program ./plugin.so").err, "may be missing");
    for (filter, argument) in [("-F closed", "signal"), ("-F closed -N spins", "signal"), ("-F chooses", "./plugin.so")]
    {
        let ran = scratch.observe(&format!("trace {filter}"), &format!("./program {argument}"));
        assert!(!ran.err.contains("may be missing") && !tree(scratch, "").is_empty(), "{filter}: {}", ran.err);
    }
}

/// Makes a program large, and defines `FUNCTION` and `sink`.
const BULK: &str = r#"
    #define FUNCTION __attribute__((noipa))
    #ifdef __aarch64__
    #define INCREMENT "4, 0x91000400"
    #else
    #define INCREMENT "3, 0xc0ff48"
    #endif
    #define FILLER(name, count) ".type " name ", @function\n" name ": .cfi_startproc\n.fill " count ", " INCREMENT "\n" \
        "ret\n.cfi_endproc\n.size " name ", . - " name "\n"
    __asm__(".text\n" FILLER("before", "100") FILLER("bulk", "800000") FILLER("after", "100"));
    static volatile int sink;
"#;

fn a_call_ends_however_the_code_below_the_depth_ends_it(scratch: &Scratch) {
    let program = r#"
        #include <unistd.h>
        alignas(16) static char pool[1 << 20];
        static size_t used;
        extern "C" FUNCTION void *malloc(size_t size) { return pool + (used += (size + 15) & ~15ul) - ((size + 15) & ~15ul); }
        extern "C" FUNCTION void free(void *) { sink++; }
        FUNCTION void thrower() { throw 1; }
        FUNCTION void throws() { thrower(); sink++; }
        FUNCTION void deletes(int *block) { delete block; }
        int main() { deletes(new int); write(1, "between\n", 8); try { throws(); } catch (int) {} write(1, "after\n", 6); }"#;
    scratch.write("ends.cpp", [BULK, program].concat());
    scratch.build("g++ -O2 -g -w -static-libgcc ends.cpp -o program");
    assert_agree(scratch, "", "./program", &["-F throws -D 1", "-F deletes -D 1"]);
}

fn a_cold_part_takes_no_level(scratch: &Scratch) {
    let program = "
        __attribute__((cold, noipa)) void complain(void) { sink += 2; }
        FUNCTION void root(int n) { if (n == 3) { complain(); complain(); sink = 5; } sink++; }
        int main(void) { root(1); root(3); }";
    scratch.write("cold.c", [BULK, program].concat());
    scratch.build("gcc -O2 -fno-asynchronous-unwind-tables -freorder-blocks-and-partition cold.c -o program && nm program | grep -q root.cold");
    assert_agree(scratch, "", "./program", &["-F root -D 2"]);
}

fn frames_outside_a_scope_keep_their_stack(scratch: &Scratch) {
    scratch.fetch("tests/questions/programs/scopes.cpp");
    scratch.build("g++ -O2 -g scopes.cpp -o program");
    for way in ["fork", "fiber", "signal"] {
        assert_agree(scratch, "", &format!("./program {way}"), &["-F root"]);
    }
}

/// A thread's stack, or that of `posix_spawn`, is mapped just below that of the thread which starts it.
fn only_a_fork_starts_among_its_parents_frames(scratch: &Scratch) {
    scratch.write(
        "nested.c",
        r#"#include <pthread.h>
        #include <spawn.h>
        #include <sys/wait.h>
        #include <unistd.h>
        void *inner(void *unused) { return unused; }
        void *outer(void *unused) {
            pthread_t thread;
            pthread_create(&thread, 0, inner, 0), pthread_join(thread, 0);
            posix_spawn(0, "/bin/true", 0, 0, (char *[]){"true", 0}, 0), wait(0);
            if (!fork()) _exit(0);
            return wait(0), unused;
        }
        int main(void) { pthread_t thread; pthread_create(&thread, 0, outer, 0), pthread_join(thread, 0); }"#,
    );
    scratch.build("gcc -g nested.c -o program");
    scratch.observe("trace --module program", "./program");
    let replayed = scratch.succeed("informer replay");
    assert_eq!(replayed.matches("resumed").count(), 1, "{replayed}");
}
