//! Lines of a log file and of `syslog` in the tree.

use libtest_mimic::Trial;

use crate::support::Scratch;
use crate::{assert_holds, compile, flat};

pub fn trials() -> Vec<Trial> {
    crate::trials![each_line_stands_once_where_it_was_printed, a_log_that_gets_no_line_says_so]
}

fn each_line_stands_once_where_it_was_printed(scratch: &Scratch) {
    for build in ["gcc", "gcc -D_FORTIFY_SOURCE=2 -w", "gcc -static", "musl-gcc", "musl-gcc -static"] {
        compile(scratch, &format!("{build} -O2"), "logger.c");
        scratch.observe("trace --log app.log", "./program");
        let tree = flat(scratch, "-F main -D 2");
        let lines = [
            ("first", "first 1"),
            ("second", "second"),
            ("raw", "raw"),
            ("placed", "placed"),
            ("unclosed", "unclosed"),
        ];
        for (function, line) in lines {
            assert_holds(&tree, &format!("{function}() {{\napp.log: {line}\n}} {function}\n"));
        }
        assert_holds(&tree, "reported() {\nsyslog: short 42: No such file or directory\n} reported\n");
        // musl cuts a message at about 1,000 bytes.
        let long = if build.starts_with("musl") { "x".repeat(900) } else { "x".repeat(1500) + " 42: No such" };
        assert_holds(&tree, &format!("reported() {{\nsyslog: {long}"));
        assert_eq!((tree.matches("app.log: ").count(), tree.matches("syslog: ").count()), (5, 2), "{build}\n{tree}");
        assert_eq!(scratch.read("app.log.1"), "first 1\nsecond\n");
    }
}

fn a_log_that_gets_no_line_says_so(scratch: &Scratch) {
    compile(scratch, "gcc -O2", "logger.c");
    let ran = scratch.observe("trace --log ap.log --log other.txt", "./program");
    assert_holds(&ran.err, "--log ap.log got no line");
    assert!(!ran.err.contains("other.txt got"), "{}", ran.err);
    let tree = flat(scratch, "");
    assert!(tree.contains("other.txt: secret") && !tree.contains("first 1"), "{tree}");
}
