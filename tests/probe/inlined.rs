//! Probes and traces of inlined calls, against the figures that the program keeps itself.

use libtest_mimic::Trial;

use crate::probing::assert_holds;
use crate::support::{Scratch, trial};

const NAMES: [&str; 4] = ["add", "clamp", "digits", "mixed"];

fn build(scratch: &Scratch, compiler: &str) {
    scratch.fetch("tests/probe/inlined.c");
    scratch.build(&format!("{compiler} -g -Wall -Wextra -Werror inlined.c -o inlined"));
}

fn each_copy_counts(scratch: &Scratch, compiler: &str) {
    build(scratch, compiler);
    // Its debug data gives an inlined call the instructions that work out addresses for the whole function.
    let is_clang_for_arm = cfg!(target_arch = "aarch64") && compiler.starts_with("clang");
    let is_misleading = is_clang_for_arm && compiler.ends_with("-O0");
    let truth = scratch.succeed("./inlined");
    let probes = NAMES.map(|name| format!("u:./inlined:{name}")).join(", ");
    let lines =
        NAMES.map(|name| format!("printf(\"{name} %d %d\\n\", @calls[\"{name}\"], @sums[\"{name}\"]);")).concat();
    let counts =
        |text: &str| text.lines().filter_map(|line| Some(line.rsplit_once(' ')?.0.to_owned())).collect::<Vec<_>>();
    for argument in ["args.n", "(int32)arg0"] {
        let script = format!(
            "{probes} {{ @calls[func]++; @sums[func] += {argument}; }} end {{ {lines} clear(@calls); clear(@sums); }}"
        );
        let ran = scratch.probe(&["-q", "-e", &script], &["./inlined"]);
        if is_misleading {
            let is_told =
                |line: &String| ran.err.contains(&format!("figures of `{}`", line.split(' ').next().unwrap()));
            assert!(counts(&truth).iter().all(|line| counts(&ran.out).contains(line) || is_told(line)), "{ran:?}");
            return;
        }
        assert_eq!(counts(&ran.out), counts(&truth), "{}", ran.err);
        // Optimised code has not kept each argument of `add` and `mixed`, nor clang's for aarch64 that of `digits`.
        let is_kept = |line: &str| line.starts_with("clamp") || (line.starts_with("digits") && !is_clang_for_arm);
        truth.lines().filter(|line| ran.err.is_empty() || is_kept(line)).for_each(|line| assert_holds(&ran.out, line));
        assert!(
            ran.err.lines().all(|line| line.contains("has not kept this argument") && !compiler.ends_with("-O0"))
                || (is_clang_for_arm && compiler.contains("unroll") && ran.err.contains("`add`")),
            "{}",
            ran.err
        );
    }
    scratch.observe(&format!("trace {}", NAMES.map(|name| format!("-F {name}")).join(" ")), "./inlined");
    let report = scratch.report();
    let calls_of = |name: &str| {
        let rows = report["functions"].as_array().unwrap().iter().filter(|row| row["name"] == name);
        rows.map(|row| row["calls"].as_u64().unwrap()).sum::<u64>()
    };
    truth.lines().zip(NAMES).for_each(|(line, name)| assert_holds(line, &format!("{name} {} ", calls_of(name))));
    assert_eq!(report["gaps"].as_array().unwrap().iter().filter(|gap| gap["function"] == "add").count(), 1);
    assert_eq!(report["complete"], true);
}

fn returns_are_not_made_up(scratch: &Scratch) {
    build(scratch, "gcc -O2");
    let ran = scratch
        .probe(&["-q", "-e", "u:./inlined:mixed, ur:./inlined:mixed { @[probetype] = count(); }"], &["./inlined"]);
    assert_eq!(ran.out.trim(), "@[uprobe]: 100\n@[uretprobe]: 100");
    assert_holds(&ran.err, "`mixed`: an inlined call has no return to probe");
    assert_holds(&scratch.run("informer probe -e 'ur:./inlined:add {}' -- ./inlined").err, "is inlined everywhere");
}

fn a_lost_argument_is_told(scratch: &Scratch) {
    let source = "volatile int sink; int next(void);\n\
                  static inline void note(int unused, int n) { sink = n; }\n\
                  __attribute__((noipa)) int next(void) { return sink + 1; }\n\
                  int main(void) { int first = next(); note(first, next()); }";
    scratch.write("lost.c", source);
    scratch.build("gcc -O2 -g lost.c -o lost");
    let ran = scratch.probe(&["-q", "-e", "u:./lost:note { print((args.unused, args.n)); }"], &["./lost"]);
    assert_eq!(ran.out.trim(), "(0, 1)");
    assert_holds(&ran.err, "the compiler has not kept this argument of an inlined call");
}

fn what_an_optimiser_may_merge_is_told(scratch: &Scratch) {
    let source = "int row[1000];\n\
                  static inline int get(int i) { return row[i]; }\n\
                  __attribute__((noipa)) int sum(int n) { int all = 0; for (int i = 0; i < n; i++) all += get(i); return all; }\n\
                  int main(void) { return sum(1000); }";
    scratch.write("sum.c", source);
    let probe = |level, options: &[&str]| {
        scratch.build(&format!("gcc {level} -g sum.c -o sum"));
        scratch.probe(&[options, &["-e", "u:./sum:get { @ = count(); }"]].concat(), &["./sum"])
    };
    assert_holds(&probe("-O1", &[]).err, "the inlined calls of `get` that the compiler has kept");
    assert_holds(&probe("-O3", &["-q"]).err, "or stand for several calls");
}

fn a_long_jump_ends_an_inlined_call(scratch: &Scratch) {
    let source = "#include <setjmp.h>\njmp_buf back; volatile int sink;\n\
                  __attribute__((noipa)) void jump(void) { longjmp(back, 1); }\n\
                  __attribute__((noipa)) void later(void) {}\n\
                  static inline __attribute__((always_inline)) void escape(void) { sink = 1, jump(), sink = 2; }\n\
                  int main(void) { if (!setjmp(back)) escape(); later(); }";
    scratch.write("escape.c", source);
    scratch.build("gcc -O2 -g escape.c -o escape");
    scratch.observe("trace -F escape", "./escape");
    let replay = scratch.succeed("informer replay");
    assert!(replay.contains("jump()") && !replay.contains("later()"), "{replay}");
}

pub fn trials() -> Vec<Trial> {
    let levels = ["-O0", "-O1", "-O2", "-O3 -funroll-loops", "-Os", "-O2 -gdwarf-4", "-O2 -flto"];
    let compilers = ["gcc", "clang"].into_iter().flat_map(|it| levels.map(|flags| format!("{it} {flags}")));
    let built =
        |it: String| trial(format!("inlined::each_copy_counts::{it}"), move |scratch| each_copy_counts(scratch, &it));
    compilers
        .map(built)
        .chain(crate::trials![
            returns_are_not_made_up,
            a_lost_argument_is_told,
            what_an_optimiser_may_merge_is_told,
            a_long_jump_ends_an_inlined_call
        ])
        .collect()
}
