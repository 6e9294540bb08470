//! Suppressions, side by side with LeakSanitizer.

use libtest_mimic::Trial;

use crate::support::Scratch;

pub fn trials() -> Vec<Trial> {
    crate::trials![suppresses_what_leak_sanitizer_does]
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
