//! How a run starts and ends: what the command inherits, signals, and processes that outlive it.

use std::os::unix::process::ExitStatusExt;
use std::process::Child;

use libtest_mimic::Trial;

use crate::records::{compile, process_of, processes, state};
use crate::support::{Scratch, wait_until};

pub fn trials() -> Vec<Trial> {
    crate::trials![
        the_status_is_the_command_s,
        the_command_inherits_what_it_would_alone,
        a_pipe_closes_when_the_command_closes_it,
        a_daemon_is_released_unharmed,
        wait_waits_for_a_daemon,
        a_signal_to_informer_reaches_the_command,
        a_signal_to_the_group_reaches_the_command_once,
        so_it_does_one_that_takes_it_unseen,
        a_continue_cancels_a_stop_however_soon,
        a_full_table_of_descriptors_is_no_obstacle,
        the_tree_outlives_informer,
    ]
}

fn send(target: i32, signal: i32) {
    // SAFETY: it passes no memory, and the target is a child of this test or that child's group.
    assert_eq!(unsafe { libc::kill(target, signal) }, 0);
}

/// Runs `script`, and returns once it has made the file `ready`.
fn start(scratch: &Scratch, options: &str, script: &str) -> Child {
    scratch.write("script.sh", script);
    let child = scratch.spawn(&format!("exec informer time -q {options} -- sh script.sh"));
    wait_until("the script is ready", || std::fs::remove_file(scratch.path("ready")).is_ok());
    child
}

fn the_status_is_the_command_s(scratch: &Scratch) {
    assert_eq!(scratch.observe("time", "sh -c 'exit 42'").status, 42);
    let killed = scratch.spawn("exec informer time -q -- sh -c 'kill -USR1 $$'").wait().unwrap();
    assert_eq!(killed.signal(), Some(libc::SIGUSR1));
    let failures = ["-- ./missing", "-- /dev/null", "-o missing/file -- true"];
    assert_eq!(failures.map(|rest| scratch.run(&format!("informer time {rest}")).status), [127, 126, 125]);
    assert_eq!(scratch.run("mkdir -m 0 closed; PATH=$PWD/closed:$PATH informer time -- missing").status, 127);
}

fn the_command_inherits_what_it_would_alone(scratch: &Scratch) {
    scratch
        .write("show.sh", "grep -E '^Sig(Blk|Ign)' /proc/self/status; ls /proc/self/fd; ulimit -a; env | grep -v ^_=");
    let set_up = "exec 7< show.sh <&-; ulimit -Sn 100; exec env --ignore-signal=HUP,CHLD --block-signal=USR2";
    let [alone, timed] = ["", "informer time --"].map(|tool| scratch.succeed(&format!("{set_up} {tool} bash show.sh")));
    assert_eq!(timed, alone);
}

fn a_pipe_closes_when_the_command_closes_it(scratch: &Scratch) {
    let line = "mkfifo go; informer time -- sh -c 'echo early; exec >&-; read line < go' | { cat; echo > go; }";
    assert_eq!(scratch.succeed(line), "early\n");
}

fn a_daemon_is_released_unharmed(scratch: &Scratch) {
    scratch.write("daemon.sh", "read line < go; grep TracerPid /proc/$$/status > answer");
    let ran = scratch.run("mkfifo go answer; informer time -- setsid -f sh daemon.sh");
    assert_eq!(scratch.succeed("echo > go; cat answer"), "TracerPid:\t0\n");
    assert!(ran.err.contains("1 still running") && ran.err.contains("--wait"), "{ran:?}");
    let daemon = &processes(scratch)[1];
    assert!(daemon["still_running"] == true && daemon["end_ns"].is_null() && daemon["exit"].is_null(), "{daemon:#}");
}

fn wait_waits_for_a_daemon(scratch: &Scratch) {
    scratch.succeed("informer time --wait -- setsid -f sleep 1.3");
    assert_eq!(process_of(scratch, "sleep")["exit"], 0);
}

fn a_signal_to_informer_reaches_the_command(scratch: &Scratch) {
    for signal in [libc::SIGTERM, libc::SIGHUP, libc::SIGUSR1, libc::SIGPIPE, libc::SIGABRT, libc::SIGRTMIN() + 2] {
        let script = format!("trap 'exit 5' {signal}; : > ready; while :; do sleep 0.01; done");
        let mut informer = start(scratch, "", &script);
        send(informer.id() as i32, signal);
        assert_eq!(informer.wait().unwrap().code(), Some(5), "signal {signal}");
        assert_eq!(scratch.report()["complete"], true);
    }
}

/// informer passes signals on in order, so a second USR1 would come before the TERM.
fn a_signal_to_the_group_reaches_the_command_once(scratch: &Scratch) {
    let script = "exec 2>&-; trap 'echo >> seen' USR1; trap exit TERM; : > ready; while :; do sleep 0.01; done";
    let mut informer = start(scratch, "", script);
    send(-(informer.id() as i32), libc::SIGUSR1);
    wait_until("the handler has run", || !scratch.read("seen").is_empty());
    send(informer.id() as i32, libc::SIGTERM);
    informer.wait().unwrap();
    assert_eq!(scratch.read("seen"), "\n");
}

fn so_it_does_one_that_takes_it_unseen(scratch: &Scratch) {
    compile(scratch, "signal_taker", "");
    for (options, main_thread) in [("", "idle"), ("", "busy"), ("--let-go signal_taker", "idle")] {
        let line = format!("exec env --block-signal informer time -q {options} -- ./signal_taker {main_thread} > out");
        let mut informer = scratch.spawn(&line);
        let id = informer.id() as i32;
        let witnesses =
            || scratch.run(&format!("cat /proc/[0-9]*/stat | grep -c '(signal-witness) S [0-9]* {id} '")).out;
        wait_until("informer has its witness", || witnesses() == "1\n");
        let children = scratch.run(&format!("cat /proc/[0-9]*/stat | grep -c ') . {id} '")).out;
        assert_eq!(children, "1\n", "{options}");
        [-id, id, -id].into_iter().for_each(|target| send(target, libc::SIGRTMIN()));
        send(id, libc::SIGRTMIN() + 1);
        informer.wait().unwrap();
        assert_eq!(scratch.read("out"), "3\n", "{options}");
        wait_until("the witness has ended", || witnesses() == "0\n");
    }
}

fn a_continue_cancels_a_stop_however_soon(scratch: &Scratch) {
    let mut informer = start(scratch, "", "trap ': > ready' USR1; : > ready; while :; do sleep 0.01; done");
    let id = informer.id() as i32;
    for pause_ms in [0, 1, 10, 30, 60, 100] {
        send(id, libc::SIGTSTP);
        std::thread::sleep(std::time::Duration::from_millis(pause_ms));
        send(id, libc::SIGCONT);
        std::thread::sleep(std::time::Duration::from_millis(100));
        assert_ne!(state(&id.to_string()), Some('T'), "after {pause_ms} ms");
        send(id, libc::SIGUSR1);
        wait_until("the command answers", || std::fs::remove_file(scratch.path("ready")).is_ok());
    }
    send(id, libc::SIGTERM);
    informer.wait().unwrap();
}

fn a_full_table_of_descriptors_is_no_obstacle(scratch: &Scratch) {
    compile(scratch, "full_table", "");
    let mut program = scratch.spawn("exec ./full_table > out");
    wait_until("its table is full", || !scratch.read("out").is_empty());
    let ran = scratch.run(&format!("informer trace -p {} --duration 20ms", program.id()));
    let threads = std::fs::read_dir(format!("/proc/{}/task", program.id())).unwrap().count();
    scratch.write("go", "");
    program.wait().unwrap();
    assert_eq!((ran.status, threads, scratch.read("out").as_str()), (0, 1, "full\n8\n"), "{ran:?}");
}

fn the_tree_outlives_informer(scratch: &Scratch) {
    let mut informer = start(scratch, "", ": > ready; until [ -e go ]; do /bin/true || exit; done; echo whole > end");
    informer.kill().unwrap();
    informer.wait().unwrap();
    scratch.write("go", "");
    wait_until("the script has ended", || scratch.read("end") == "whole\n");
}
