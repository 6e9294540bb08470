//! Real builds, with strace and the kernel's totals as oracles.

use libtest_mimic::Trial;
use serde_json::Value;

use crate::records::cpu_ns;
use crate::support::Scratch;

pub fn trials() -> Vec<Trial> {
    crate::trials![make_with_a_jobserver, cargo_with_a_build_script, a_jobserver_from_outside_reaches_the_command]
}

fn make_with_a_jobserver(scratch: &Scratch) {
    (1..=4).for_each(|part| scratch.write(&format!("part{part}.c"), format!("#include <stdio.h>\nint part{part};\n")));
    scratch.write("main.c", "int main(void) { return 0; }\n");
    scratch.write(
        "Makefile",
        "program: main.o parts\n\tcc *.o -o $@ && ./$@\nparts:\n\t+$(MAKE) part1.o part2.o part3.o part4.o\n",
    );
    agrees_with_oracles(scratch, "rm -f *.o program", "make -j3");
}

fn cargo_with_a_build_script(scratch: &Scratch) {
    scratch.write("Cargo.toml", "[package]\nname = 'tiny'\nedition = '2021'\n[lib]\npath = 'lib.rs'\n[workspace]\n");
    scratch.write("lib.rs", "pub fn nothing() {}\n");
    scratch.write("build.rs", "fn main() {}\n");
    agrees_with_oracles(scratch, "rm -rf built", &format!("{} build --offline --target-dir built", env!("CARGO")));
}

fn agrees_with_oracles(scratch: &Scratch, clean: &str, build: &str) {
    let calls = "execve,fork,vfork,clone,clone3";
    scratch.build(&format!(
        "{clean}; strace -ff --seccomp-bpf -z -e trace={calls} -e signal=none -o calls {build}; cat calls.* > all"
    ));
    let calls = scratch.read("all");
    let is_fork = |line: &&str| {
        ["fork(", "vfork(", "clone"].iter().any(|call| line.starts_with(call)) && !line.contains("CLONE_THREAD")
    };
    let mut seen: Vec<_> = calls.lines().filter_map(|line| line.strip_prefix("execve(")?.split('"').nth(3)).collect();

    scratch.build(&format!("{clean}; informer time -- {build} 2> errors && informer report --json > report"));
    assert!(!scratch.read("errors").contains("jobserver"));
    let report: Value = serde_json::from_str(&scratch.read("report")).unwrap();
    let processes = report["processes"].as_array().unwrap();
    assert_eq!(processes.len(), 1 + calls.lines().filter(is_fork).count());
    // strace shows 32 bytes of a word, and a script's words before its interpreter is put in front.
    let images = processes.iter().flat_map(|process| process["images"].as_array().unwrap());
    let mut recorded: Vec<_> = images
        .map(|image| image["script"].as_str().or(image["argv"][0].as_str()).unwrap())
        // The guest's compiler is a script that is found in PATH.
        .map(|word| if word == "/usr/bin/cc" && crate::support::is_emulated() { "cc" } else { word })
        .map(|word| &word[..word.len().min(32)])
        .collect();
    seen.sort_unstable();
    recorded.sort_unstable();
    assert_eq!(recorded, seen);
    let ratio = processes.iter().map(cpu_ns).sum::<u64>() as f64 / cpu_ns(&report) as f64;
    assert!((0.98..1.02).contains(&ratio), "the records hold {ratio} of the kernel's total");
}

/// The two jobs can only end if they run at once.
fn a_jobserver_from_outside_reaches_the_command(scratch: &Scratch) {
    scratch.write(
        "Makefile",
        "outer:\n\t+informer time -q -- $(MAKE) -s give take\ngive:\n\techo met > pipe\ntake:\n\tcat pipe\n",
    );
    assert_eq!(scratch.succeed("mkfifo pipe; env -u MAKEFLAGS make -sj2 2>&1"), "met\n");
}
