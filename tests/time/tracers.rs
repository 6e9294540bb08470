//! Programs that cannot be traced, and places where nothing can.

use libtest_mimic::Trial;

use crate::records::{compile, cpu_ns, process_of, processes};
use crate::support::{Scratch, is_root, trial};

pub fn trials() -> Vec<Trial> {
    let mut trials = crate::trials![
        gdb_works,
        strace_works,
        informer_works,
        a_leak_checker_works,
        a_process_can_be_traced_by_its_child,
        let_go_frees_a_tracer_that_is_not_recognised,
        without_ptrace_the_command_gets_its_totals,
    ];
    // Only root can give a file to another user.
    trials.push(
        trial("tracers::a_setuid_program_has_its_privileges", a_setuid_program_has_its_privileges)
            .with_ignored_flag(!is_root()),
    );
    // Yama lets a user trace only descendants.
    let is_confined = std::fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope").is_ok_and(|scope| scope != "0\n");
    trials.push(
        trial("tracers::strace_attaches_to_a_sibling", strace_attaches_to_a_sibling).with_ignored_flag(is_confined),
    );
    trials
}

/// Runs a line below a shell, and asserts that `program` is marked and has its status. Gives the output.
fn lets_go(scratch: &Scratch, line: &str, program: &str, status: i32) -> String {
    scratch.write("script.sh", format!("{line}\necho status $?\n/bin/true\n"));
    let ran = scratch.observe("time", "sh script.sh");
    assert!(ran.out.ends_with(&format!("status {status}\n")) && ran.err.contains("let go, because"), "{ran:?}");
    let process = process_of(scratch, program);
    assert!(process["let_go"].is_string() && process["still_running"] == false, "{process:#}");
    // On a busy machine, informer may find the process gone before its parent is told.
    assert!(process["exit"] == status || process["exit"].is_null(), "{process:#}");
    assert!(process_of(scratch, "/bin/true")["let_go"].is_null());
    let report = scratch.report();
    let is_its_gap = |gap: &serde_json::Value| gap["kind"] == "process" && gap["pid"] == process["pid"];
    assert!(report["complete"] == false && report["gaps"].as_array().unwrap().iter().any(is_its_gap), "{report:#}");
    ran.out
}

fn gdb_works(scratch: &Scratch) {
    let first = if cfg!(target_arch = "x86_64") { "rdi" } else { "x0" };
    let line =
        format!("gdb -nx -batch -ex 'catch syscall exit_group' -ex run -ex 'print ${first}' /bin/false 2>&1 | tail -1");
    assert!(lets_go(scratch, &line, "gdb", 0).starts_with("$1 = 1\n"));
}

fn strace_works(scratch: &Scratch) {
    let calls = lets_go(scratch, "strace -qq -e trace=exit_group /bin/false 2>&1", "strace", 1);
    assert!(calls.starts_with("exit_group(1)"), "{calls}");
}

fn strace_attaches_to_a_sibling(scratch: &Scratch) {
    let line =
        "sleep 600 & subject=$!\nstrace -o /dev/null -p $subject 2>&1 | { grep -m1 -c attached; kill $subject; cat; }";
    assert_eq!(lets_go(scratch, line, "strace", 0), "1\nstatus 0\n");
    assert_eq!(processes(scratch)[1]["let_go"], "another tracer took it over");

    // In a PID namespace, where the subject has another id.
    if scratch.run("unshare -Urpf true").status == 0 {
        assert_eq!(scratch.observe("time", "unshare -Urpf --mount-proc sh script.sh").out, "1\nstatus 0\n");
    }
}

fn informer_works(scratch: &Scratch) {
    let line = "informer time -o inner -- sh -c '/bin/false; /bin/false; exit 4'";
    lets_go(scratch, line, "informer", 4);
    assert!(scratch.succeed("informer report inner").contains("2× false"));
}

fn a_leak_checker_works(scratch: &Scratch) {
    scratch.write("clean.c", "int main(void) { return 0; }\n");
    for options in ["-fsanitize=address", "-fsanitize=address -static-libasan", "-fsanitize=leak"] {
        scratch.build(&format!("cc {options} clean.c -o clean"));
        lets_go(scratch, "./clean", "./clean", 0);
    }
    scratch.build("cc clean.c -o clean");
    lets_go(scratch, "LD_PRELOAD=$(cc -print-file-name=libasan.so) ./clean", "./clean", 0);
}

fn a_process_can_be_traced_by_its_child(scratch: &Scratch) {
    compile(scratch, "traced_by_child", "");
    assert!(lets_go(scratch, "./traced_by_child", "./traced_by_child", 7).starts_with("traced"));
}

fn let_go_frees_a_tracer_that_is_not_recognised(scratch: &Scratch) {
    compile(scratch, "traced_by_child", "-DUNLINKED");
    assert_eq!(scratch.observe("time --let-go traced_by_child", "sh -c './traced_by_child; :'").out, "traced\n");
    assert_eq!(scratch.report()["complete"], true);
}

fn a_setuid_program_has_its_privileges(scratch: &Scratch) {
    scratch.build("cp /usr/bin/id other && chown 1:1 other && chmod 6755 other");
    assert_eq!(lets_go(scratch, "./other -u; ./other -g", "./other", 0), "1\n1\nstatus 0\n");
    assert_eq!(scratch.observe("time", "./other -u").out, "1\n");

    scratch.build("chmod 6711 other && cp /usr/bin/id plain && chmod 711 plain");
    assert_eq!(lets_go(scratch, "./other -u", "./other", 0), "1\nstatus 0\n");
    scratch.observe("time", "./plain -u");
    assert!(process_of(scratch, "./plain")["let_go"].is_null());
    scratch.observe("time --let-go plain", "./plain -u");
    assert_eq!(process_of(scratch, "./plain")["let_go"], "--let-go names it");

    scratch.fetch("tests/time/programs/effective_user_32.S");
    let compiler =
        if cfg!(target_arch = "aarch64") { "clang --target=armv7-linux-gnueabi -fuse-ld=lld" } else { "gcc -m32" };
    scratch.build(&format!("{compiler} -nostdlib -static effective_user_32.S -o narrow && chown 7 narrow"));
    for mode in ["4755", "4711"] {
        scratch.build(&format!("chmod {mode} narrow"));
        // Some kernels run no 32-bit programs.
        if scratch.run("./narrow").status == 7 {
            scratch.observe("time", "./narrow");
        }
    }
}

fn without_ptrace_the_command_gets_its_totals(scratch: &Scratch) {
    compile(scratch, "no_ptrace", "");
    compile(scratch, "endings", "");
    let ran = scratch.run("./no_ptrace informer time -- sh -c './endings burn; echo ran; exit 3'");
    assert_eq!((ran.status, ran.out.as_str()), (3, "ran\n"));
    assert!(ran.err.contains("--cap-add=SYS_PTRACE") && ran.err.contains("is in no process's record"), "{ran:?}");
    assert!(cpu_ns(&scratch.report()) >= 50_000_000);
}
