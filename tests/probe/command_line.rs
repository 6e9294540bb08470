//! bpftrace's command line, option by option.

use libtest_mimic::Trial;

use crate::probing::assert_holds;
use crate::support::{Scratch, wait_until};

const MARKED: &str = "#include <stdio.h>\n#include <sys/prctl.h>\n#include <sys/sdt.h>\n#include <unistd.h>\nstruct order { int id; };\n\
    typedef unsigned weight_t;\nvoid ship(const struct order *order, weight_t weight, char *const *notes) {}\n\
    int main(int count, char **words) { struct order order = { 7 };\n\
    prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY); puts(\"ready\"); fflush(stdout);\n\
    do { ship(&order, 3, words); DTRACE_PROBE1(shop, sold, 5); DTRACE_PROBE(shop, QopenQ); } while (count > 1 && !usleep(5000)); }";

fn build_shop(scratch: &Scratch) {
    scratch.write("shop.c", MARKED);
    scratch.succeed("cc -g shop.c -o plain && LC_ALL=C sed 's/QopenQ/\"open\"/' plain >shop && chmod +x shop");
}

fn printed(scratch: &Scratch, options: &str) -> String {
    scratch.succeed(&format!("informer probe -q {options}")).trim().into()
}

#[track_caller]
fn assert_refused(scratch: &Scratch, options: &str, part: &str) {
    let ran = scratch.run(&format!("informer probe {options}"));
    assert_eq!(ran.status, 125, "{}", ran.err);
    assert_holds(&ran.err, part);
}

fn c_splits_its_command_as_a_shell_does(scratch: &Scratch) {
    assert_eq!(printed(scratch, r#"-e 'end {}' -c "printf '[%s]' 'a b' c\\ d \"e\" ""#), "[a b][c d][e]");
    assert_refused(scratch, r#"-e 'end {}' -c "echo 'a""#, "a quote that never ends");
    assert_refused(scratch, "-e 'end {}' -c true -- -- false", "not both");
    assert_eq!(scratch.run("informer probe -e 'end {}' --cmd ./absent").status, 127);
}

fn c_ends_the_command_with_the_script(scratch: &Scratch) {
    build_shop(scratch);
    let ran = scratch.run("informer probe -q -e 'uprobe:./shop:ship { exit(3); }' -c './shop on'");
    assert_eq!((ran.status, ran.out.trim(), &*ran.err), (3, "ready", ""));
    assert_eq!(scratch.run("informer probe -e 'end {}' -c false").status, 0);
    assert_eq!(scratch.run("informer probe -e 'begin { exit(4); }' -c 'sleep 1000'").status, 4);
}

fn named_parameters(scratch: &Scratch) {
    let script = r#"-e 'begin { print((getopt("n", 1), getopt("on"), $#, str($2))); }'"#;
    assert_eq!(printed(scratch, &format!("{script} a -- --n=5 b --on")), "(5, true, 2, b)");
    assert_eq!(printed(scratch, &format!("{script} -- --n=6 -- echo --on")), "(6, false, 0, )\n--on");
    assert_eq!(printed(scratch, &format!("{script} -c true -- a b --on")), "(1, true, 2, b)");
    assert_eq!(printed(scratch, &format!("{script} -- echo --n=2")), "(1, false, 0, )\n--n=2");
    assert_refused(scratch, &format!("{script} -- --m=1"), "m");
    scratch.succeed(&format!("informer check {script} -- --n=5"));
}

fn a_parameter_may_be_a_probe(scratch: &Scratch) {
    assert_eq!(printed(scratch, "-e '$1 { print(probetype); exit(); }' i:ms:1"), "interval");
    assert_eq!(printed(scratch, "-e 'i:hz:$1 { print(probe); exit(); }' 599"), "interval:hz:599");
}

fn buffering(scratch: &Scratch) {
    for (mode, is_prompt) in [("none", true), ("line", true), ("full", false)] {
        let script = "begin { print(1); } interval:10ms { if (++@ticks == 3) { warnf(\"ticked\"); } }";
        let mut informer =
            scratch.spawn(&format!("exec informer probe -q -B {mode} -e '{script}' >{mode} 2>{mode}.err"));
        wait_until("the third tick", || scratch.read(&format!("{mode}.err")).contains("ticked"));
        assert_eq!(scratch.read(mode), if is_prompt { "1\n" } else { "" });
        scratch.succeed(&format!("kill {}", informer.id()));
        informer.wait().unwrap();
        assert_holds(&scratch.read(mode), "1\n\n\n@ticks: ");
    }
    assert_refused(scratch, "-B some -e 'end {}'", "none, line, full");
}

fn a_dry_run_runs_nothing(scratch: &Scratch) {
    build_shop(scratch);
    let ran =
        scratch.run("informer probe --dry-run -e 'begin { print(1); @a = 1; } u:./shop:ship {}' -o out -c ./shop");
    assert_eq!((ran.status, &*ran.out, &*ran.err, scratch.path("out").exists()), (0, "", "", false));
    assert_refused(scratch, "--dry-run -e 'u:./shop:absent {}'", "has no function");
}

fn a_filter_keeps_some_probes(scratch: &Scratch) {
    build_shop(scratch);
    let script = "-o out -e 'begin { @[probe] = count(); } u:./shop:ship, u:./shop:mai*, usdt:./shop:sold { @[probe] = count(); }'";
    printed(scratch, &format!("--probe-filter ':(main|sold)$' {script} -- ./shop"));
    assert_eq!(scratch.read("out").trim(), "@[begin]: 1\n@[uprobe:./shop:main]: 1\n@[usdt:./shop:shop:sold]: 1");
    assert_refused(scratch, "--probe-filter absent -e 'u:./shop:ship {}' -- ./shop", "no probe matches");
    assert_refused(scratch, "--probe-filter '(' -e 'end {}'", "unclosed group");
}

fn debug_files_in_folders(scratch: &Scratch) {
    build_shop(scratch);
    scratch.succeed("mkdir -p app/kept && objcopy --only-keep-debug shop app/kept/shop.debug && objcopy -S --add-gnu-debuglink=app/kept/shop.debug shop app/shop");
    let script = "-e 'u:app/shop:ship { print((args.order.id, args.weight)); print(ustack(2)); }'";
    assert_refused(scratch, &format!("{script} -- app/shop"), "has no function");
    for folders in ["--debuginfo=kept", "--debuginfo absent:+$PWD/app/kept", "--debuginfo app/kept --debuginfo absent"]
    {
        let out = printed(scratch, &format!("{folders} {script} -- app/shop"));
        ["(7, 3)", " main+"].iter().for_each(|part| assert_holds(&out, part));
    }
}

fn warnings(scratch: &Scratch) {
    let told = |options: &str| {
        let script = "config = { missing_probes = warn } t:syscalls:absent {} begin { @m[1] = 1; print(@m[2]); warnf(\"mine\"); }";
        let err = scratch.run(&format!("informer probe -q {options} -e '{script}'")).err;
        [
            "stdin:1:36-53: WARNING: No matches for tracepoint syscalls:absent. Skipping.\n",
            "WARNING: mine",
            "stdin:1:82-87: WARNING",
        ]
        .map(|part| err.contains(part))
    };
    assert_eq!([told(""), told("-k"), told("--no-warnings")], [[true, true, false], [true; 3], [false; 3]]);
}

fn listing_by_wildcards(scratch: &Scratch) {
    build_shop(scratch);
    let list = |pattern: &str| printed(scratch, &format!("-l '{pattern}'"));
    assert_eq!(
        list("*:./shop:s?*d,u*:./shop:ship"),
        "usdt:./shop:shop:sold\nuprobe:./shop:ship\nuretprobe:./shop:ship"
    );
    assert_eq!(list("*enter_getpid"), "tracepoint:syscalls:sys_enter_getpid");
    assert_eq!(list("i:*"), "interval:hz:\ninterval:ms:\ninterval:s:\ninterval:us:");
    assert_eq!(printed(scratch, "--list -e 'begin, i:s:1, u:./shop:main {}'"), "interval:s:\nuprobe:./shop:main");
    let arguments = "uprobe:./shop:ship\n    const struct order* order\n    weight_t weight\n    char* const* notes";
    assert_eq!(printed(scratch, "-lv u:./shop:ship"), arguments);
    assert_holds(
        &printed(scratch, "-lv 'struct pollfd'"),
        "struct pollfd {\n        int32 fd;\n        int16 events;\n",
    );
    assert_refused(scratch, "-lv 'struct task_struct'", "no system call takes");
    assert_refused(scratch, "-l 'kprobe:*'", "kernel");
    assert_refused(scratch, "-l absent.bt", "absent.bt");
}

fn listing_in_a_process(scratch: &Scratch) {
    build_shop(scratch);
    scratch.with_running("./shop on", |pid| {
        let all = printed(scratch, &format!("-l -p {pid}"));
        ["/shop:ship\n", "/shop:shop:sold\n", ":malloc\n", "sys_enter_read\n"]
            .iter()
            .for_each(|part| assert_holds(&all, part));
        let marks = printed(scratch, &format!("-l 'usdt:*' -p {pid}"));
        assert!(marks.contains("/shop:shop:sold") && marks.lines().all(|line| line.starts_with("usdt:")), "{marks}");
    });
}

fn probes_with_no_file(scratch: &Scratch) {
    build_shop(scratch);
    let probes =
        ["usdt::sold", "usdt::shop:sold", "usdt:*:shop:sold", "usdt:::sold", "uprobe::ship", "uretprobe::ship"];
    scratch.with_running("./shop on", |pid| {
        for probe in probes {
            assert_eq!(printed(scratch, &format!("-p {pid} -e '{probe} {{ @ = 1; exit(); }}'")), "@: 1", "{probe}");
        }
    });
    let script = format!("{} {{ @ = count(); }}", probes.join(", "));
    assert_eq!(scratch.probe(&["-q", "-e", &script], &["./shop"]).out.trim(), "@: 6");
    assert_refused(scratch, "-e 'usdt::sold {}'", "names no file");
}

fn a_probe_keeps_its_spelling(scratch: &Scratch) {
    build_shop(scratch);
    scratch.succeed("ln -s shop link");
    scratch.with_running("./shop on", |pid| {
        #[rustfmt::skip]
        let names = [
            ("u:./shop:ship", "uprobe:./shop:ship"), ("ur:./link:shi*", "uretprobe:./link:ship"), ("u:shop:ship", "uprobe:shop:ship"),
            ("u:./sho?:ship", "uprobe:./shop:ship"), ("U:././shop:sold", "usdt:././shop:shop:sold"),
            (r#"usdt:./shop:shop:"\"open\"""#, r#"usdt:./shop:shop:"open""#),
        ];
        for ((probe, name), subject) in names.iter().flat_map(|it| [(it, format!("-p {pid}")), (it, "-- ./shop".into())]) {
            printed(scratch, &format!("-o out -e '{probe} {{ print(probe); exit(); }}' {subject}"));
            assert_eq!(scratch.read("out").trim(), *name, "{subject}");
        }
    });
}

fn the_other_options(scratch: &Scratch) {
    let harmless = "--unsafe --usdt-file-activation --no-feature uprobe_multi --dwarf-pid 1 --quiet";
    assert_eq!(printed(scratch, &format!("{harmless} -e 'begin {{ print(1); }}' -e 'begin {{ print(2); }}'")), "2");
    assert_eq!(printed(scratch, "-V"), scratch.succeed("informer --version").trim());
    scratch.succeed("informer probe --header | cc -fsyntax-only -Wall -Werror -xc -");
    assert_holds(&printed(scratch, "--header"), "pt_regs");
    assert_holds(&printed(scratch, "--info"), "uretprobe: yes");
    assert_holds(&scratch.run("informer probe -v -e 'end {}'").err, "end takes at most ");
    assert_holds(&scratch.run("BPFTRACE_COLOR=always informer probe -e 'end { absent }'").err, "\x1b[");
    for option in [
        "-d ast",
        "--emit-elf a",
        "--emit-llvm a",
        "--aot a",
        "--mode codegen",
        "--bench",
        "--fmt",
        "--verify-llvm-ir",
        "--traceable-functions a",
    ] {
        assert_refused(scratch, &format!("{option} -e 'end {{}}'"), "is not available");
    }
}

fn a_link_stands_in_for_bpftrace(scratch: &Scratch) {
    scratch.write("hello.bt", "#!/usr/bin/env bpftrace\nbegin { print(($1, getopt(\"n\", 1))); }");
    let line = "ln -s \"$(command -v informer)\" bpftrace && cat hello.bt >hello && chmod +x hello && PATH=$PWD:$PATH ./hello 4 -- --n=2";
    assert_holds(&scratch.succeed(line), "(4, 2)\n");
}

pub fn trials() -> Vec<Trial> {
    crate::trials![
        c_splits_its_command_as_a_shell_does,
        c_ends_the_command_with_the_script,
        named_parameters,
        a_parameter_may_be_a_probe,
        buffering,
        a_dry_run_runs_nothing,
        a_filter_keeps_some_probes,
        debug_files_in_folders,
        warnings,
        listing_by_wildcards,
        listing_in_a_process,
        probes_with_no_file,
        a_probe_keeps_its_spelling,
        the_other_options,
        a_link_stands_in_for_bpftrace
    ]
}
