//! The commands themselves: their output, their statuses, and files as people save them.

use libtest_mimic::Trial;

use crate::probing::assert_holds;
use crate::support::{Scratch, wait_until};

fn whole_output(scratch: &Scratch) {
    scratch.build_calls();
    let script = "BEGIN { printf(\"begun\\n\"); } uprobe:./calls:step { @n = count(); } END { printf(\"ended\\n\"); }";
    let ran = scratch.execute(&["informer", "probe", "-e", script, "--", "sh", "-c", "./calls 5; ./calls 2; exit 3"]);
    assert_eq!(
        (ran.status, &*ran.out, &*ran.err),
        (3, "Attached 3 probes\nbegun\n5 calls\n2 calls\nended\n\n\n@n: 7\n", "")
    );
    assert_eq!(scratch.execute(&["informer", "probe", "-e", script, "--", "./absent"]).status, 127);
    assert_holds(&scratch.probe(&["-e", script], &["true"]).err, "No process loaded");
    assert_holds(&scratch.execute(&["informer", "probe", "-e", script]).err, "no command is given");
}

fn exit_leaves_the_program_running(scratch: &Scratch) {
    scratch.build_calls();
    let ran =
        scratch.probe(&["-q", "-e", "uprobe:./calls:step { if (++@n == 10) { exit(); } }"], &["./calls", "1000000"]);
    assert_eq!(ran.out.trim(), "@n: 10");
    let alone = scratch.execute(&["informer", "probe", "-q", "-e", "interval:ms:1 { if (++@n == 3) { exit(7); } }"]);
    assert_eq!((alone.status, alone.out.trim()), (7, "@n: 3"));
}

fn a_full_ring_is_counted(scratch: &Scratch) {
    scratch.build_calls();
    let script = "config = { perf_rb_pages = 1 } uprobe:./calls:step { unroll(2) { printf(\"%s\\n\", str(0)); } print(buf(0, 1024)); }";
    let ran = scratch.probe(&["-f", "json", "-q", "-e", script], &["./calls", "20000", "2"]);
    let records = ran.out.lines().map(|line| serde_json::from_str::<serde_json::Value>(line).unwrap());
    let records = records.filter(|record| record["type"] != "gap");
    assert_eq!(records.map(|record| record["count"].as_u64().unwrap_or(1)).sum::<u64>(), 120_000);
    assert_holds(&ran.err, "events were lost: the output ring was full");
}

fn a_closed_pipe_is_quiet(scratch: &Scratch) {
    scratch.build_calls();
    let line =
        "informer probe -q -e 'u:./calls:step { print(1); }' -- sh -c './calls 200000 >result' 2>errors | head -n 1";
    assert_eq!(
        (&*scratch.succeed(line), &*scratch.read("result"), &*scratch.read("errors")),
        ("1\n", "200000 calls\n", "")
    );
}

fn listing(scratch: &Scratch) {
    scratch.build_calls();
    assert_eq!(
        scratch.succeed("informer probe -lv 'uprobe:./calls:ste*'"),
        "uprobe:./calls:step\n    long unsigned int state\n"
    );
    assert_eq!(scratch.succeed("informer probe -l 'u:./calls:step+*' | head -n 1"), "uprobe:./calls:step+0\n");
    assert_holds(&scratch.succeed("informer probe -lv 't:syscalls:sys_enter_read'"), "    size_t count\n");
    assert_holds(&scratch.succeed("informer probe -l 'uprobe:libc:mallo*'"), "libc.so.6:malloc\n");
    let address = scratch.succeed("nm calls | sed -n 's/ T step$//p'");
    let ran = scratch.probe(
        &["-q", "-e", &format!("uprobe:./calls:0x{} {{ @[func] = count(); }}", address.trim())],
        &["./calls", "4"],
    );
    assert_eq!(ran.out.trim(), "@[step]: 4");
}

fn files_as_people_save_them(scratch: &Scratch) {
    scratch.write(
        "shape.h",
        "#ifndef SHAPE\r\n#define SHAPE\r\ntypedef struct { int w, h; } shape;\r\nint area(shape *);\r\n#endif\r\n",
    );
    let script = "\u{feff}#!/usr/bin/env bpftrace\n#include <stdio.h>\n#include \"shape.h\"\n#define N \\\n 2 // größe\n/* 大小 */\nBEGIN\n{\n\tprint(sizeof(shape) * N);\n}";
    scratch.write("script.bt", script.replace('\n', "\r\n"));
    scratch.write("policy.toml", "\u{feff}# für Kunden\r\nbudget = \"1µs\"\r\n");
    assert_eq!(scratch.succeed("informer probe -q --policy policy.toml script.bt").trim(), "16");
}

fn check_needs_no_target(scratch: &Scratch) {
    scratch.write("policy.toml", "forbid = [\"sign_*\"]\n[budgets]\n\"spin_*\" = \"40ns\"");
    let check = |script| scratch.execute(&["informer", "check", "--policy", "policy.toml", "-e", script]);
    let ran = check("uprobe:./absent:spin_lock { @n = count(); }");
    assert_eq!(ran.status, 0);
    assert_holds(&ran.out, " ns  uprobe:./absent:spin_lock\n");
    assert_eq!(check("uprobe:./absent:spin_lock { @[str(arg0)] = count(); }").status, 1);
    assert_eq!(check("uprobe:./absent:sig* { }").status, 1);
}

fn the_clock_is_the_kernels(scratch: &Scratch) {
    let source = "#include <time.h>\n#include <unistd.h>\n__attribute__((noipa)) void mark(long ns) {}\nint main(void) { struct timespec t; \
                  for (int i = 0; i < 2; i++) { clock_gettime(CLOCK_BOOTTIME, &t); usleep(20000); mark(t.tv_sec * 1000000000 + t.tv_nsec); usleep(20000); } }";
    scratch.write("clock.c", source);
    scratch.succeed("cc clock.c -o clock");
    // Each hit lies between the reading that it is given and the next.
    let script = "uprobe:./clock:mark { print((@last < arg0, arg0 < nsecs, elapsed < nsecs, pid == cpid)); @last = nsecs; } end { clear(@last); }";
    for clock in ["tsc", "kernel"] {
        let printed = scratch.succeed(&format!("INFORMER_CLOCK={clock} informer probe -q -e '{script}' -- ./clock"));
        assert_eq!(printed.trim_end(), ["(true, true, true, true)"; 2].join("\n"), "{clock}");
    }
}

fn a_signal_ends_a_script_without_a_command(scratch: &Scratch) {
    for signal in ["INT", "TERM", "HUP"] {
        let script = "interval:10ms { @ticks = 1; print(\"tick\"); } end { print(\"last words\"); }";
        let mut informer =
            scratch.spawn(&format!("exec env --default-signal informer probe -q -e '{script}' >{signal}"));
        wait_until("a tick", || std::fs::read_to_string(scratch.path(signal)).is_ok_and(|text| text.contains("tick")));
        scratch.succeed(&format!("kill -{signal} {}", informer.id()));
        assert!(informer.wait().unwrap().success());
        assert_holds(&scratch.read(signal), "last words\n\n\n@ticks: 1\n");
    }
}

fn the_output_replaces_no_input(scratch: &Scratch) {
    scratch.build_calls();
    let inputs = ["script.bt", "names.h", "policy.toml"];
    let texts = ["#include \"names.h\"\nuprobe:./calls:step { @ = count(); }", "#define N 1", "budget = \"1ms\""];
    // informer may run as another user, who must be able to write them.
    let write = |name: &str, text: &str| {
        scratch.write("draft", text);
        scratch.succeed(&format!("cat draft >{name}"));
    };
    inputs.iter().zip(texts).for_each(|(name, text)| write(name, text));
    let run = |output: &str, command: &str| {
        scratch.run(&format!("informer probe -q -o {output} --policy policy.toml script.bt -- {command}")).status
    };
    for output in inputs.into_iter().chain(["calls"]) {
        assert_eq!(run(output, "./calls 3"), 125, "{output}");
    }
    assert_eq!(inputs.map(|name| scratch.read(name)), texts);

    write("result", "a longer and earlier result");
    assert_eq!((run("result", "./absent"), &*scratch.read("result")), (127, "a longer and earlier result"));
    assert_eq!((run("result", "./calls 3"), scratch.read("result").trim()), (0, "@: 3"));
}

fn the_targets_text_stays_text(scratch: &Scratch) {
    let source = r#"void greet(const char *text) __asm__("greet\u202e"); void greet(const char *text) {}
                    int main(void) { greet("a\x1b\x7f\xc2\x9b\u202e\u2066z"); }"#;
    scratch.write("greet.c", source);
    scratch.succeed("cc -g greet.c -o greet");
    let script = r#"uprobe:./greet:greet* { $text = str(arg0); printf("%s %s\n", $text, func); print(($text, probe));
                    warnf("%s", $text); @[$text, ustack(1), usym(reg("ip"))] = $text; print(*(typeof("the script's own") *)arg0); }"#;
    let outputs = ["text", "json"].map(|style| scratch.probe(&["-q", "-f", style, "-e", script], &["./greet"]));
    let messages = ["-lv 'u:./greet:*'", "-e 'u:./greet:greet* { print(args.absent); }' -- ./greet"]
        .map(|options| scratch.run(&format!("informer probe {options}")));
    for ran in outputs.iter().chain(&messages) {
        let all = ran.out.clone() + &ran.err;
        assert!(all.contains("202e") && !all.contains(['\x1b', '\x7f', '\u{9b}', '\u{202e}', '\u{2066}']), "{all}");
    }
    let first: serde_json::Value = serde_json::from_str(outputs[1].out.lines().next().unwrap()).unwrap();
    assert_eq!(first["data"], "a\x1b\x7f\u{9b}\u{202e}\u{2066}z greet\u{202e}\n");
}

fn the_user_has_a_name(scratch: &Scratch) {
    let printed = scratch.succeed("informer probe -q -e 'begin { print(username); }'");
    assert_eq!(printed.trim(), scratch.succeed("id -un").trim());
}

pub fn trials() -> Vec<Trial> {
    crate::trials![
        the_user_has_a_name,
        whole_output,
        exit_leaves_the_program_running,
        a_full_ring_is_counted,
        a_closed_pipe_is_quiet,
        listing,
        files_as_people_save_them,
        check_needs_no_target,
        the_clock_is_the_kernels,
        a_signal_ends_a_script_without_a_command,
        the_output_replaces_no_input,
        the_targets_text_stays_text
    ]
}
