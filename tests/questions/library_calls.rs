//! `trace --libcalls`, beside ltrace.

use std::collections::BTreeMap;

use libtest_mimic::Trial;

use crate::support::Scratch;
use crate::{assert_holds, calls, compile, flat, function};

pub fn trials() -> Vec<Trial> {
    crate::trials![
        counts_equal_ltrace_s_however_the_program_is_linked,
        counts_equal_ltrace_s_on_lua,
        common_functions_have_values,
        a_traced_library_counts_once,
        an_exception_passes_through_a_library_call,
    ]
}

fn ours(scratch: &Scratch, command: &str, program: &str) -> BTreeMap<String, u64> {
    scratch.observe(&format!("trace --libcalls --module {program}"), command);
    let report = scratch.report();
    assert_eq!(calls(&report, |row| row["module"] != program && row["inferred_ends"] != 0), BTreeMap::new());
    calls(&report, |row| row["module"] != program)
}

/// From its lines and not its table, which leaves out the calls that do not return.
fn ltrace_s(scratch: &Scratch, command: &str) -> BTreeMap<String, u64> {
    scratch.succeed(&format!("ltrace -F /dev/null -o ltrace.out {command}"));
    let mut counts = BTreeMap::new();
    for (name, _) in scratch.read("ltrace.out").lines().filter_map(|line| line.split_once('(')) {
        *counts.entry(name.to_owned()).or_default() += 1;
    }
    counts.retain(|name: &String, _| !name.contains(' '));
    counts
}

fn counts_equal_ltrace_s_however_the_program_is_linked(scratch: &Scratch) {
    compile(scratch, "gcc -O2 -fno-builtin -Wl,-z,lazy", "library.c");
    let theirs = ltrace_s(scratch, "./program 12");
    assert_eq!((theirs["strlen"], theirs["free"], theirs["time"]), (100, 50, 100));
    for build in [
        "gcc -O2 -Wl,-z,lazy",
        "gcc -O0 -no-pie",
        "gcc -O2 -fno-plt",
        "gcc -O2 -Wl,-z,relro,-z,now -fcf-protection -Wl,-z,ibtplt",
        "clang -O2 -fno-plt",
        "clang -Os -fuse-ld=lld",
    ] {
        compile(scratch, &format!("{build} -fno-builtin"), "library.c");
        assert_eq!(ours(scratch, "./program 12", "program"), theirs, "{build}");
    }
}

fn counts_equal_ltrace_s_on_lua(scratch: &Scratch) {
    let command = "lua5.4 -e 'print(string.format(\"%5.2f\", math.sin(1)), (\"x\"):rep(50))'";
    let (mut ours, mut theirs) = (ours(scratch, command, "lua5.4"), ltrace_s(scratch, command));
    // Lua seeds its hashes with addresses, so it compares other strings in each run.
    _ = [&mut ours, &mut theirs].map(|counts| counts.remove("memcmp"));
    assert!(theirs["realloc"] > 100);
    assert_eq!(ours, theirs);
}

fn common_functions_have_values(scratch: &Scratch) {
    compile(scratch, "gcc -O2 -fno-builtin", "library.c");
    scratch.observe("trace --libcalls --args 'int _setjmp(void *)'", "./program 12");
    let tree = flat(scratch, "");
    assert_holds(&tree, "strdup(text=\"12\") = \"12\"\nlength() {\nstrlen(text=\"12\") = 2\n} length\n");
    assert_holds(&tree, "compare() {\nstrcmp(left=\"pear\", right=\"apple\") = ");
    assert_holds(&tree, "} compare\n} qsort\n_setjmp(0x");
    assert_holds(&tree, "value=1) (unwound)\n} leap (unwound)\n");
    assert_holds(&tree, "write(fd=1, bytes=\"raw\\n\", count=4) {\nstdout: raw\n} write = 4\ncbrt(x=8) = 2\n");
    assert_holds(&tree, r#"printf(format="%ld %s %.2f %c %.*s%%\n", 1500, "apple", 2, 122 'z', 2, "cu") {"#);
    assert_holds(&tree, "getenv(name=\"NO_SUCH_VARIABLE\") = 0x0\n");
    assert_eq!(function(&scratch.report(), "cbrt")["module"], "libm.so.6");
}

fn a_traced_library_counts_once(scratch: &Scratch) {
    scratch.write("own.c", "#include <unistd.h>\nint own(int n) { return getpid() > n; }");
    scratch.write("main.c", "int own(int); int main(void) { return own(0) + own(0) - 2; }");
    scratch.build("gcc -O2 -shared -fPIC own.c -o libown.so && gcc -O2 main.c -L. -lown -Wl,-rpath,$PWD -o program");
    scratch.observe("trace --libcalls", "./program");
    let wanted = |pairs: &[(&str, u64)]| pairs.iter().map(|&(name, calls)| (name.to_owned(), calls)).collect();
    let counts = || calls(&scratch.report(), |row| row["name"] == "own" || row["name"] == "getpid");
    assert_eq!(counts(), wanted(&[("own", 2), ("getpid", 2)]));
    scratch.observe("trace --libcalls --module program --args 'int own(int n)'", "./program");
    assert_eq!(counts(), wanted(&[("own", 2)]));
    assert_holds(&flat(scratch, ""), "own(n=0) = 1 ×2\n");
}

fn an_exception_passes_through_a_library_call(scratch: &Scratch) {
    scratch.write("throw.cpp", "void after() {} int main() { try { throw 1; } catch (int) { after(); } }");
    scratch.build("g++ throw.cpp -o program");
    scratch.observe("trace --libcalls", "./program");
    assert_holds(
        &flat(scratch, ""),
        "__cxa_throw() (unwound)\n__cxa_begin_catch()\nafter()\n__cxa_end_catch()\n} main\n",
    );
}
