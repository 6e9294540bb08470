//! Suppressions, side by side with LeakSanitizer.

use libtest_mimic::Trial;

use crate::support::Scratch;
use crate::{assert_in_order, heap_of};

pub fn trials() -> Vec<Trial> {
    crate::trials![
        suppresses_what_leak_sanitizer_does,
        heeds_what_the_program_tells_leak_sanitizer,
        follows_a_fork_and_does_not_guess_between_texts
    ]
}

/// Each with the sum of the leaks that it hides.
const PATTERNS: [(&str, u64); 23] = [
    ("fetch(int)", 1),
    ("^fetch(char const*)$", 2),
    ("fetch$", 0),
    (" fetch", 0),
    ("calloc", 2),
    ("^int* fonts::load<int>(std::vector<int, std::allocator<int> > const&, unsigned long)$", 4),
    ("^fonts::load", 0),
    ("Cache::operator()(*) const$", 8),
    ("*(anonymous namespace)::FontCache*", 0),
    ("operator new(unsigned long)", 4),
    ("operator new[]", 8),
    ("libstdc++", 0),
    ("strdup", 16),
    ("^inlined(char)", 32),
    ("aligned_alloc$ignored", 32),
    ("^held$", 64),
    ("make_make", 128 + 64),
    ("make$", 0),
    ("recurse", 256),
    ("far_above", 0),
    ("libtiles.so.1$", 512),
    ("libtiles-0.42", 0),
    ("plugin.so", 0),
];

fn suppresses_what_leak_sanitizer_does(scratch: &Scratch) {
    scratch.fetch("tests/heap/programs/suppressed.cpp");
    scratch.build(
        "c++ -g -DLIBRARY -shared -fPIC suppressed.cpp -o plugin.so && \
         c++ -g -DLIBRARY -shared -fPIC suppressed.cpp -Wl,-soname,libtiles.so.1 -o libtiles-0.42.so && \
         ln -s libtiles-0.42.so libtiles.so.1 && c++ -g -c suppressed.cpp && \
         c++ suppressed.o libtiles.so.1 -Wl,-rpath,$PWD -o plain && \
         c++ -fsanitize=leak suppressed.o libtiles.so.1 -Wl,-rpath,$PWD -o sanitized",
    );
    for (pattern, hidden) in PATTERNS {
        let line = format!("leak:{pattern}\n");
        scratch.write("known", &line);
        let told = scratch.run("LSAN_OPTIONS=suppressions=known:fast_unwind_on_malloc=0 ./sanitized").err;
        let lost = told.split_once("LeakSanitizer: ").and_then(|(_, rest)| rest.rsplit_once("LeakSanitizer: "));
        assert_eq!(
            lost.and_then(|(_, rest)| rest.split(' ').next()?.parse().ok()),
            Some(2047 - hidden),
            "{line}{told}"
        );
        scratch.succeed("informer heap --suppressions known -- ./plain");
        assert_eq!(scratch.report()["heap"]["lost_bytes"], 2047 - hidden, "{line}");
    }
    // LeakSanitizer knows that name for an unloaded module only in versions after GCC 12's.
    scratch.write("known", "leak:far_above\nleak:<unknown module>");
    scratch.succeed("informer heap --suppressions known --suppression-depth 31 -- ./plain");
    assert_eq!(scratch.report()["heap"]["suppressed_bytes"], 256 + 1024);
}

fn heeds_what_the_program_tells_leak_sanitizer(scratch: &Scratch) {
    scratch.fetch("tests/heap/programs/sanitizer.c");
    scratch.write("known", "leak:from_file\nleak:stale\n");
    scratch.build("cc -g -O1 -fsanitize=leak -DSANITIZED sanitizer.c -o sanitized");
    assert_in_order(&scratch.run("LSAN_OPTIONS=suppressions=known ./sanitized").err, &["2560 byte(s) leaked in 2"]);
    for options in ["-O0", "-O2 -DLITERAL", "-O2 -fno-pie -no-pie -DLITERAL", "-O2 -fPIC -rdynamic"] {
        scratch.build(&format!("cc -g {options} sanitizer.c -o plain"));
        let summary = scratch.observe("heap --suppressions known", "./plain").err;
        assert_in_order(
            &summary,
            &["suppressed leak:from_file, leak:built_in", "unused     leak:stale, leak:never_matches"],
        );
        let heap = heap_of(scratch, "");
        assert_eq!([&heap["lost_bytes"], &heap["suppressed_bytes"]], [2560, 16 + 32 + 64 + 128 + 256], "{options}");
        let listed = scratch.succeed("informer report --show suppressions");
        assert_in_order(
            &listed,
            &["32 B", "1 block  leak:from_file", "leak:built_in  the program's own", "unused", "leak:stale"],
        );
    }
}

fn follows_a_fork_and_does_not_guess_between_texts(scratch: &Scratch) {
    scratch.write(
        "forks.c",
        r#"#include <stdlib.h>
        #include <sys/wait.h>
        #include <unistd.h>
        void __lsan_disable(void) {}
        const char *__lsan_default_suppressions(void) { return getenv("STRICT") ? "leak:other" : "leak:main"; }
        void *volatile sink;
        int main(void) {
            __lsan_disable();
            if (fork()) return wait(0) < 0;
            sink = malloc(100), sink = 0;
        }"#,
    );
    scratch.build("cc -g forks.c -o forks");
    assert_in_order(&scratch.observe("heap", "./forks").err, &["__lsan_default_suppressions is passed over"]);
    assert_eq!(heap_of(scratch, "")["suppressed_bytes"], 100);
}
