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
    ("begin { printf(\"%s %d\", 1, 2); }", "read a string from an address with str()"),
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
    rejects(scratch, "begin { unroll(1000) { unroll(1000) { unroll(1000) { @n++; } } } }", "too large");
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
