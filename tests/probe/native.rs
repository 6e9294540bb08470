//! Routines from the machine's ordinary compilers. `crates/routine` compares the lifter with the processor.

#[cfg_attr(target_arch = "aarch64", path = "native/aarch64.rs")]
#[cfg_attr(target_arch = "x86_64", path = "native/x86_64.rs")]
mod processor;

use libtest_mimic::Trial;

use crate::probing::assert_holds;
use crate::support::{Scratch, trial};

const EVERYTHING: &str = "\
@events: { .price = 3, .name = tea }
medium of tea at 3
@events: { .price = 5, .name = coffee }
large of coffee at 5
@by_count: [0,1,1,1,0,0,0,0,0,0]
@by_name[tea]: 2
@by_name[coffee]: 13
@first_letters: 102
@looped: 60
@marked: [-9,5]
@own_ticks[0]: 80000
@parts: 36
@previous: 3
@returned: 170
@teas: 1
@ticks: 80000
@walked: 15
@written: 5
";

fn prepare(scratch: &Scratch) {
    ["orders.c", "order.h", "everything.c", "tally.rs"]
        .iter()
        .for_each(|it| scratch.fetch(format!("tests/probe/native/{it}")));
    scratch.build("gcc -O2 -pthread orders.c -o orders");
    scratch.write("informer.h", &*routine::native::HEADER);
}

fn without_blank_lines(text: &str) -> String {
    text.lines().filter(|line| !line.is_empty()).map(|line| format!("{line}\n")).collect()
}

fn everything(scratch: &Scratch, compiler: &str) {
    prepare(scratch);
    scratch.write("policy.toml", "private = ['secret']");
    scratch.build(&format!("{compiler} -g -Wall -Wextra -Werror -Wno-unused-parameter -c everything.c"));
    let ran = scratch.probe(&["-q", "--policy", "policy.toml", "everything.o"], &["./orders"]);
    assert_eq!(without_blank_lines(&ran.out), EVERYTHING, "{}", ran.err);
    // The private byte and the bad address have both given zero.
    assert_holds(&ran.err, "everything.c:48:5-57: 2 times, the target's memory cannot be read there");
    assert_holds(&ran.err, "1 reads failed: the policy keeps that data private");
}

fn rust(scratch: &Scratch) {
    prepare(scratch);
    for level in ["0", "1", "3", "z"] {
        scratch.build(&format!(
            "rustc --edition 2024 --crate-type lib --emit obj -g -C opt-level={level} -C panic=abort tally.rs"
        ));
        let ran = scratch.probe(&["-q", "tally.o"], &["./orders"]);
        assert_eq!(without_blank_lines(&ran.out), "@BY_COUNT: [0,0,4,0]\n@CALLS: 3\n", "{level}");
        assert_holds(&ran.err, "tally.rs:27:9-101: WARNING: the routine has panicked or trapped");
    }
}

fn assembly(scratch: &Scratch) {
    prepare(scratch);
    scratch.write("plain.s", processor::ASSEMBLY);
    scratch.build("cc -c plain.s");
    assert_eq!(without_blank_lines(&scratch.probe(&["-q", "plain.o"], &["./orders"]).out), "@calls: 3\n@total: 1016\n");
}

/// Each is the body of a routine, and what its refusal says.
#[rustfmt::skip]
const REFUSED: &[(&str, &str)] = &[
    ("*(long *)PT_REGS_PARM1(regs) = 1;", "writes through a pointer that is not the routine's own: `"),
    ("PT_REGS_RC(regs) = 1;", "writes to the context, which is read-only"),
    ("if (PT_REGS_PARM1(regs) <= 4) row[PT_REGS_PARM1(regs)] = 1;", "this can reach bytes 0 to 39 of"),
    ("char text[16]; memcpy(text, row, PT_REGS_PARM1(regs)); row[0] = text[3];", "outside the stack frame"),
    ("memset((void *)PT_REGS_PARM1(regs), 0, 200);", "not the routine's own"),
    ("static const long fixed = 1; long *place = (long *)&fixed; barrier_var(place); *place = 2;", "which is read-only"),
    ("((void (*)(void))PT_REGS_PARM1(regs))();", "may lead out of the routine's own code"),
    ("static void *const to[] = {&&a, &&b}; goto *to[PT_REGS_PARM1(regs)]; a: row[0]++; b: row[1]++;", "outside its table"),
    ("static struct { int (*type)[1], (*max_entries)[4]; long *key, *value; } map SEC(\".maps\"); informer_add(&map, (void *)PT_REGS_PARM1(regs), 1);", "not the routine's own"),
    ("extern int getpid(void); row[0] = getpid();", "`getpid` is an unknown import"),
    ("extern long environ; row[0] = environ;", "`environ` is an unknown import"),
    ("for (const char *volatile at = (char *)PT_REGS_PARM1(regs); *at; at++) row[0]++;", "nothing bounds this loop"),
    ("row[0] = strlen((char *)PT_REGS_PARM1(regs));", "this loop does not end"),
    ("if (PT_REGS_PARM1(regs)) { routine(regs); row[0] *= 3; routine(regs); row[1]--; }", "this call recurses"),
    ("volatile char text[PT_REGS_PARM1(regs)]; text[0] = 1; row[0] = text[0];", "the stack has no fixed size"),
    ("row[0] = PT_REGS_PARM1(regs) * 1.5;", "compile with -mgeneral-regs-only"),
    ("static __thread long own; row[0] = ++own;", "thread-local variable"),
];

fn refusals(scratch: &Scratch) {
    scratch.write("informer.h", &*routine::native::HEADER);
    for (compiler, (body, message)) in ["gcc -O0", "clang -O2"]
        .into_iter()
        .flat_map(|it| REFUSED.iter().chain(processor::REFUSED).map(move |case| (it, case)))
    {
        let head = "#include <string.h>\n#include \"informer.h\"\nlong row[4];\nSEC(\"uprobe\") void routine(struct pt_regs *regs)";
        scratch.write("bad.c", format!("{head} {{ {body} }}\n"));
        scratch.build(&format!("{compiler} -w -g -c bad.c"));
        let ran = scratch.execute(&["informer", "check", "bad.o"]);
        assert_eq!(ran.status, 1, "{compiler}: {body}");
        [message, "bad.c:4:1", "void routine("].iter().for_each(|part| assert_holds(&ran.err, part));
    }
    scratch.succeed("echo 'int main(void) { return 0; }' > idle.c && cc idle.c -o idle && cc -c idle.c && gcc -flto -c idle.c -o slim.o && clang -flto -c idle.c -o bitcode.o");
    for (file, message) in [
        ("idle", "compile with -c"),
        ("idle.o", "has no routine"),
        ("slim.o", "without -flto"),
        ("bitcode.o", "without -flto"),
    ] {
        assert_holds(&scratch.execute(&["informer", "check", file]).err, message);
    }
}

/// Each is what comes before a routine on `place`, its body, and what is printed for the program's three calls.
#[rustfmt::skip]
const PLAIN_C: &[(&str, &str, &str)] = &[
    (
        "long letters;",
        "const char *name = (char *)PT_REGS_PARM1(regs); if (name) for (int i = 0; i < 12; i++) if (name[i] > 'a') letters++;",
        "@letters: 8\n",
    ),
    (
        "struct key { char small; long large; };
         struct { __uint(type, 1); __uint(max_entries, 64); __type(key, struct key); __type(value, long); } keys SEC(\".maps\");
         __attribute__((noinline)) static long litter(long n) { volatile long words[12]; for (int i = 0; i < 12; i++) words[i] = n << 8; return words[3]; }
         __attribute__((noinline)) static void count(void) { struct key key; key.small = 1, key.large = 2; informer_add(&keys, &key, 1); }",
        "litter(PT_REGS_PARM2(regs)); count();",
        "@keys[{ .small = 1, .large = 2 }]: 3\n",
    ),
    ("long debt;", "debt--;", "@debt: -3\n"),
];

fn plain_c(scratch: &Scratch) {
    prepare(scratch);
    for (head, body, printed) in PLAIN_C {
        let routine = "SEC(\"uprobe/./orders:place\") void routine(struct pt_regs *regs)";
        scratch.write("plain.c", format!("#include \"informer.h\"\n{head}\n{routine} {{ {body} }}\n"));
        for compiler in ["gcc -O0", "gcc -O1 -fcommon", "gcc -O2", "clang -O2"] {
            scratch.build(&format!("{compiler} -g -c plain.c"));
            let ran = scratch.probe(&["-q", "plain.o"], &["./orders"]);
            assert_eq!((&*without_blank_lines(&ran.out), &*ran.err), (*printed, ""), "{compiler}");
        }
    }
}

fn a_reshaped_variable_is_not_shown(scratch: &Scratch) {
    prepare(scratch);
    let source = "#include \"informer.h\"\nstatic int limit = 100; long sum;\n\
                  SEC(\"uprobe/./orders:place\") void routine(void *regs) { sum += limit, limit = 20; }";
    scratch.write("flag.c", source);
    scratch.build("clang -O2 -g -c flag.c");
    let ran = scratch.probe(&["-q", "flag.o"], &["./orders"]);
    assert_eq!(ran.out.trim(), "@sum: 140");
    assert_holds(&ran.err, "`limit` is not shown");
}

/// The reader of a sequence lock must see a change between its two reads of the number.
fn a_word_is_read_anew(scratch: &Scratch) {
    scratch.write("informer.h", &*routine::native::HEADER);
    let program = "#include <pthread.h>\nvolatile long words[3];\n\
        void *change(void *unused) { for (;;) words[0]++, words[1]++, words[2]++, words[0]++; }\n\
        __attribute__((noipa)) void look(volatile long *at) {}\n\
        int main(void) { pthread_t it; pthread_create(&it, 0, change, 0); while (!words[0]);\n\
        for (int i = 0; i < 300000; i++) look(words); }";
    let routine = "#include \"informer.h\"\nlong torn;\nSEC(\"uprobe/./lock:look\") void check(struct pt_regs *regs) {\n\
        volatile long *at = (long *)PT_REGS_PARM1(regs); long number = at[0];\n\
        if (number <= 0) return;\n\
        long one = at[1], other = at[2];\n\
        if (!(number & 1) && at[0] == number && one != other) torn++; }\n\
        long counts[8];\nSEC(\"uprobe/./lock:main\") void count(struct pt_regs *regs) {\n\
        volatile unsigned long *at = (unsigned long *)PT_REGS_PARM2(regs); if (*at < 8) counts[*at]++; }";
    scratch.write("lock.c", program);
    scratch.write("check.c", routine);
    scratch.build("cc -O2 -pthread lock.c -o lock && cc -O2 -g -c check.c");
    assert_holds(&scratch.probe(&["-q", "check.o"], &["./lock"]).out, "@torn: 0\n");
    let checked = scratch.run("informer check check.o 2>&1").out;
    assert!(checked.contains("In `count`, a word") && !checked.contains("In `check`"), "{checked}");
}

fn budgets(scratch: &Scratch) {
    prepare(scratch);
    scratch.build("cc -O2 -g -c everything.c");
    scratch.write("policy.toml", "[budgets]\nplace = '1us'\ntick = '1us'");
    let ran = scratch.execute(&["informer", "check", "--policy", "policy.toml", "everything.o"]);
    assert_holds(&ran.err, "a site in `place` could take");
}

/// Damage may be harmless or refused, and must cause no panic.
fn damage(scratch: &Scratch) {
    prepare(scratch);
    scratch.build("cc -O2 -g -c everything.c");
    let object = std::fs::read(scratch.path("everything.o")).unwrap();
    let judge = |bytes: Vec<u8>| {
        let mut sources = Vec::new();
        let verdict =
            tools::probe::load_object(bytes, &mut sources).and_then(|object| routine::verify(&object.program));
        verdict.map_err(|refusal| refusal.render(&sources, false)).is_ok()
    };
    let damaged = (0..object.len()).step_by(41).map(|at| {
        let mut copy = object.clone();
        copy[at] ^= [0xff, 0x80, 1][at % 3];
        copy
    });
    assert!(judge(object.clone()) && !judge(object[..object.len() / 2].into()));
    assert!(damaged.map(judge).filter(|is_accepted| !is_accepted).count() > 10);
}

pub fn trials() -> Vec<Trial> {
    let hardened = &*format!("-O2 -fno-pic -fstack-protector-all -D_FORTIFY_SOURCE=2 {}", processor::HARDENING);
    let compilers = ["gcc", "clang"]
        .into_iter()
        .flat_map(|it| ["-O0", "-O1", "-O3", "-Os -fPIC", hardened].map(|flags| format!("{it} {flags}")));
    let built = |compiler: String| {
        trial(format!("native::everything::{compiler}"), move |scratch| everything(scratch, &compiler))
    };
    let cpp = "g++ -O2 -x c++".into();
    compilers
        .chain([cpp])
        .map(built)
        .chain(crate::trials![
            rust,
            assembly,
            plain_c,
            a_reshaped_variable_is_not_shown,
            a_word_is_read_anew,
            refusals,
            budgets,
            damage
        ])
        .collect()
}
