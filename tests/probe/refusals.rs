//! Scripts that `informer check` rejects, and what it says.

use libtest_mimic::Trial;

use crate::probing::{COMPILE_OBJECT, assert_holds};
use crate::support::Scratch;

#[rustfmt::skip]
const MISTAKES: &[(&str, &str)] = &[
    ("kprobe:vfs_read { }", "`kprobe:vfs_read` is not available: it runs in a kernel function"),
    ("tracepoint:sched:sched_switch { }", "it is an event in the kernel"),
    ("software:faults:99 { }", "performance events"),
    ("t:syscalls:sys_enter_nothing { }", "no system call matches"),
    ("u:./x:f { override(0); }", "`override` is not available: it would change the target"),
    ("u:./x:f { signal(9); }", "`signal` is not available"),
    ("u:./x:f { system(\"ls\"); }", "`system` is not available"),
    ("u:./x:f { @[kstack] = count(); }", "it needs the kernel's memory"),
    ("u:./x:f { *(int32 *)arg0 = 1; }", "would change the target"),
    ("u:./x:f { while (1) { @n++; } }", "nothing bounds this loop"),
    ("u:./x:f { $i = 0; while ($i < arg0) { $i++; } }", "nothing bounds this loop"),
    ("u:./x:f { for ($i : 0..arg0) { @n++; } }", "nothing bounds this loop"),
    ("u:./x:f { $i = 0; while ($i < 1e9) { $i++; } }", "does not end within"),
    ("macro a() { b() } macro b() { a() } begin { a(); }", "recurses"),
    ("u:./x:f { @a = retval; }", "`retval` belongs to a uretprobe"),
    ("ur:./x:f { @a = arg0; }", "save it in a uprobe"),
    ("begin { @a = 1; @a = \"s\"; }", "@a holds uint8, and cannot take string"),
    ("begin { @a[1] = 1; @a = 2; }", "@a has no key here"),
    ("begin { print($x); }", "$x is not defined"),
    ("begin { print(@typo); }", "@typo is never assigned"),
    ("u:./x:f { @a = strlen(arg0); }", "read a string from an address with str()"),
    ("begin { print(strcontains(\"abc\", 66)); }", "expected a string, and found uint8"),
    ("begin { print(strstr((1, 2), \"a\")); }", "expected a string"),
    ("begin { print(strncmp((int32 *)0, \"a\", 1)); }", "expected a string, and found int32 *"),
    ("begin { print(str(0, \"a\")); }", "expected an integer"),
    ("begin { $s = \"a\"; print($s[2]); }", "outside the array"),
    ("begin { print(((void *)0)[1]); }", "a pointer to void has no elements"),
    ("begin { print((int8 *)8 * 2); }", "`*` cannot be used so on a pointer"),
    ("begin { print((int8[8])\"abc\"); }", "cannot cast from string to int8[8]"),
    ("begin { print((string[2])\"abc\"); }", "cannot cast"),
    ("begin { print((int8[2])(int32)1); }", "cannot cast from int32 to int8[2]"),
    ("enum e { A } begin { print((enum e)4); }", "has no variant with the value 4"),
    ("begin { let $a: uint8 = 256; }", "does not fit $a"),
    ("begin { let $a: uint64 = -1; }", "does not fit $a"),
    ("begin { let $a = 1; if (pid) { let $a = 2; } }", "$a is already declared"),
    ("begin { $i = 1; for ($i : 0..2) { } }", "$i is already declared"),
    ("begin { if (pid) { let $a = 2; } print($a); }", "$a is not defined here"),
    ("begin { $r = (a = 1, a = 2); }", "two fields named `a`"),
    ("begin { $r = (a = 1); $r = (b = 1); }", "cannot take (b = uint8)"),
    ("begin { print((a = 1).b); }", "has no field `b`"),
    ("begin { $p = &(1 + 2); }", "only a variable or a map has an address"),
    ("begin { if comptime (pid) { } }", "not known as the script is compiled"),
    ("begin { print(typeinfo(1)); }", "unstable_typeinfo = enable"),
    ("begin { @a = count(); @b = @a; }", "count() cannot be assigned from one map to another"),
    ("begin { @a = sum((int8 *)1); }", "expected an integer"),
    ("begin { @a = tseries(1, 0, 5); }", "an interval of 1 ns or more"),
    ("begin { @a = tseries(1, 1s, 5, \"median\"); }", "choose from avg, max, min and sum"),
    ("begin { @a = tseries(1, 1s, 5); @a = tseries(1, 2s, 5); }", "cannot take tseries"),
    ("begin { print(strftime(\"%H\", -1)); }", "this time is negative"),
    ("begin { $t = nsecs(monotonic); print(strftime(\"%H\", $t)); }", "a monotonic time has no date"),
    ("begin { print(pid(other)); }", "choose from curr_ns and init"),
    ("begin { return \"a\"; }", "expected an integer"),
    ("begin { fail(\"no %d\", 7); }", "no 7"),
    ("begin { static_assert(sizeof(int8) == 2, \"too small\"); }", "too small"),
    ("begin { print((getopt(\"a\", 1), getopt(\"a\", \"b\"))); }", "defaults of two types"),
    ("begin { print(errno); }", "`errno` has no meaning in begin"),
    ("u:./x:f { printf(\"%f\", arg0); }", "expected a floating-point number"),
    ("macro m() { @a++ } begin { m(); }", "uses @a, and is not given it"),
    ("macro m(a) { 1 } macro m(b) { 2 } begin { }", "is already defined"),
    ("macro m($a) { $a++ } begin { m(1); }", "do not match m($a)"),
    ("begin { print(0xffffffffffffffff + 1); }", "this overflows 64 bits"),
    ("begin { print(-9223372036854775809); }", "this overflows 64 bits"),
    ("begin { print((int32 *)8 - (int32 *)4); }", "`-` cannot be used so on a pointer"),
    ("begin { $a = count(); }", "count() gathers values in a map"),
    ("begin { @a = { count(); 1 }; }", "count() gathers values in a map"),
    ("begin { unroll(101) { } }", "a count from 1 to 100"),
    ("begin { print(func); }", "`func` has no meaning in begin"),
    ("macro m() { return; } begin { m(); }", "a macro cannot `return`"),
    ("struct s { int a; } struct s { int b; } begin { }", "`struct s` is defined twice"),
    ("import \"absent.bt\"; begin { }", "absent.bt"),
    ("begin { } config = { max_strlen = 9 }", "comes after a probe"),
    ("config = { license = \"Mine\" } begin { }", "choose from GPL"),
    ("begin { printf(\"%d\"); }", "the format takes 1 values"),
    ("begin { $a = 1\n  $b = 2; }", "stdin:2:3"),
    ("begin { print(“a”); }", "use straight double quotes"),
    ("config = { max_strlen = 0 } begin { }", "give a number from 1 to"),
    ("", "the script has no probe"),
];

fn rejects(scratch: &Scratch, script: impl AsRef<[u8]>, message: &str) {
    scratch.write("stdin", script);
    let ran = scratch.execute(&["informer", "check", "stdin"]);
    assert_eq!((ran.status, &*ran.out), (1, ""), "{message}: {}", ran.err);
    assert_holds(&ran.err, message);
}

fn mistakes(scratch: &Scratch) {
    MISTAKES.iter().for_each(|(script, message)| rejects(scratch, script, message));
}

fn past_the_limits(scratch: &Scratch) {
    let doubling = |line: fn(usize) -> String| (0..40).map(line).collect::<String>();
    rejects(scratch, format!("begin {{ {} }}", "@n++; ".repeat(200_000)), "larger than 1024 KiB");
    for (open, close) in [("(", ")"), ("{", "}"), ("-(", ")"), ("1 + ", ""), ("@m[", "]"), ("if (1) {", "}")] {
        rejects(
            scratch,
            format!("begin {{ {}1{} }}", open.repeat(50_000), close.repeat(50_000)),
            "nests more than 256 deep",
        );
    }
    rejects(scratch, "begin { unroll(100) { unroll(100) { unroll(100) { unroll(100) { @n++; } } } } }", "too large");
    rejects(
        scratch,
        doubling(|n| format!("macro m{n}() {{ m{0}; m{0}; }} ", n + 1)) + "macro m40() { 1 } begin { m0; }",
        "too large",
    );
    rejects(scratch, doubling(|n| format!("#define D{n} D{0} D{0}\n", n + 1)) + "begin { D0 }", "too much text");
    rejects(scratch, "let @m = hash(10000000); begin { @m[str(0)] = 1; }", "the maps need more than");
    rejects(scratch, "b\0e\0g\0i\0n\0", "Save it as UTF-8");
}

/// Damage may be harmless or refused, and must cause no panic.
fn damaged_objects(scratch: &Scratch) {
    ["routine.h", "conventions.c"].iter().for_each(|file| scratch.fetch(format!("tests/probe/objects/{file}")));
    scratch.build(&format!("{COMPILE_OBJECT} conventions.c"));
    let object = std::fs::read(scratch.path("conventions.o")).unwrap();
    let judge = |bytes: &[u8]| {
        let mut sources = Vec::new();
        let verdict = routine::object::load(bytes, &mut sources).and_then(|object| routine::verify(&object.program));
        verdict.map_err(|refusal| refusal.render(&sources, false)).is_ok()
    };
    let damaged = (0..object.len()).step_by(7).map(|at| {
        let mut copy = object.clone();
        copy[at] ^= [0xff, 0x80, 1][at % 3];
        copy
    });
    assert!(judge(&object) && !judge(&object[..object.len() / 2]));
    assert!(damaged.filter(|copy| !judge(copy)).count() > 50);
}

pub fn trials() -> Vec<Trial> {
    crate::trials![mistakes, past_the_limits, damaged_objects]
}
