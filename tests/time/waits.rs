//! A signal that a program ignores must not change its system calls, although a tracee is woken for it. Nor must
//! informer's own requests for a stop, or its death.

use std::process::Child;
use std::time::Duration;

use libtest_mimic::Trial;

use crate::records::compile;
use crate::support::{Scratch, is_emulated, trial, wait_until};

const CALLS: &str = "epoll_wait sigtimedwait semtimedop io_getevents io_getevents_in_part io_pgetevents \
                     io_uring_submit_and_wait io_uring_timeout socket_timeout socket_timeout_in_part accept connect \
                     write writev sendmsg sendmmsg sendfile splice recv_all recvmsg_all peek_all low_water_mark \
                     recvmmsg terminal_least terminal_time getrandom urandom undumpable threads handled \
                     writev_many writev_socket write_socket write_dropped writev_dropped recv_reset recv_more_and_reset";
/// Long enough for a wait that starts anew halfway to be told from one on a busy machine.
const LONG_WAIT: Duration = Duration::from_secs(3);

/// The call that the C library makes for `epoll_wait`.
#[cfg(target_arch = "x86_64")]
const EPOLL_WAIT: i64 = libc::SYS_epoll_wait;
#[cfg(not(target_arch = "x86_64"))]
const EPOLL_WAIT: i64 = libc::SYS_epoll_pwait;

pub fn trials() -> Vec<Trial> {
    let mut trials = crate::trials![
        every_call_ends_as_it_does_alone,
        a_timeout_runs_on_through_an_attach_and_a_detach,
        the_rest_of_a_call_needs_no_informer,
        a_call_that_cannot_be_carried_on_is_a_gap,
        a_timeout_that_may_start_anew_is_a_gap,
        a_signal_for_one_thread_is_no_gap,
        a_thread_can_be_cancelled_after_a_detach,
    ];
    trials.push(trial("waits::a_kernel_worker_is_no_obstacle", |scratch| {
        compile(scratch, "ring_worker", "");
        let mut program = scratch.spawn("exec ./ring_worker > out");
        wait_until("it has its worker", || !scratch.read("out").is_empty());
        let ran = scratch.run(&format!("informer trace -p {} --duration 20ms", program.id()));
        program.kill().and_then(|()| program.wait()).unwrap();
        assert_eq!(ran.status, 0, "{ran:?}");
    }));
    trials
}

/// Runs the calls side by side. Each leaves its output in a file of its name.
fn start_all(scratch: &Scratch, calls: &str, line: impl Fn(&str) -> String) -> Vec<Child> {
    calls.split(' ').map(|call| scratch.spawn(&format!("exec {} > {call}", line(call)))).collect()
}

fn outputs(scratch: &Scratch, calls: &str, children: Vec<Child>) -> Vec<String> {
    for mut child in children {
        wait_until("the call has ended", || child.try_wait().unwrap().is_some());
    }
    calls.split(' ').map(|call| format!("{call}: {}", scratch.read(call))).collect()
}

fn every_call_ends_as_it_does_alone(scratch: &Scratch) {
    compile(scratch, "waits", "");
    let [alone, timed] = ["", "informer time -q -o /dev/null --"]
        .map(|tool| outputs(scratch, CALLS, start_all(scratch, CALLS, |call| format!("{tool} ./waits {call}"))));
    for (alone, timed) in alone.iter().zip(&timed) {
        assert!(alone.ends_with("in time\n") || alone.starts_with("handled"), "{alone}");
        assert_eq!(timed, alone);
    }
}

fn a_timeout_runs_on_through_an_attach_and_a_detach(scratch: &Scratch) {
    let calls = "epoll_wait sigtimedwait io_uring_timeout socket_timeout terminal_time write recv_all";
    compile(scratch, "waits", "");
    let children = start_all(scratch, calls, |call| format!("./waits {call} {}", LONG_WAIT.as_millis()));
    std::thread::sleep(LONG_WAIT / 2);
    let ids: Vec<_> = children.iter().map(|child| child.id().to_string()).collect();
    for tool in ["time", "probe -e 'uprobe:./waits:main { @ = count(); }'"] {
        // On a busy machine some may have ended by now.
        scratch.run(&format!("informer {tool} -p {} --duration 20ms", ids.join(",")));
    }
    for output in outputs(scratch, calls, children) {
        let is_timely = output.ends_with("in time\n") || (is_emulated() && output.ends_with("late\n"));
        assert!(is_timely && !output.contains("damaged"), "{output}");
    }
}

fn the_rest_of_a_call_needs_no_informer(scratch: &Scratch) {
    compile(scratch, "waits", "");
    for (call, result) in [("writev", "2097152 "), ("epoll_wait", "0 ")] {
        let line = format!("exec informer time -q -- sh -c 'echo $$ > {call}.pid; exec ./waits {call} 1000 > {call}'");
        let mut informer = scratch.spawn(&line);
        let state =
            || std::fs::read_to_string(format!("/proc/{}/syscall", scratch.read(&format!("{call}.pid")).trim()));
        let is_in_call =
            |line: &str| [libc::SYS_writev, EPOLL_WAIT].iter().any(|it| line.starts_with(&format!("{it} ")));
        let has_ended = || !scratch.read(call).is_empty();
        wait_until("it is in its call", || has_ended() || state().is_ok_and(|line| is_in_call(&line)));
        let before = state().ok();
        scratch.run(&format!("kill -WINCH $(cat {call}.pid)"));
        wait_until("it makes the rest", || {
            has_ended() || state().is_ok_and(|it| is_in_call(&it) && Some(it) != before)
        });
        informer.kill().and_then(|()| informer.wait()).unwrap();
        wait_until("the call has ended", || scratch.read(call).contains('\''));
        assert!(scratch.read(call).lines().last().unwrap().starts_with(result), "{}", scratch.read(call));
    }
}

fn is_disturbed(scratch: &Scratch) -> bool {
    scratch.report()["gaps"].as_array().unwrap().iter().any(|gap| gap["kind"] == "disturbance")
}

fn await_call(pid: u32, number: i64) {
    let calls = || {
        let threads = std::fs::read_dir(format!("/proc/{pid}/task")).unwrap().flatten();
        threads.filter_map(|thread| std::fs::read_to_string(thread.path().join("syscall")).ok())
    };
    wait_until("it is in its call", || calls().any(|line| line.starts_with(&format!("{number} "))));
}

fn a_call_that_cannot_be_carried_on_is_a_gap(scratch: &Scratch) {
    compile(scratch, "waits", "");
    for call in ["writev_uneven", "undumpable_write"] {
        let out = scratch.run(&format!("informer time -- ./waits {call}")).out;
        let words: Vec<_> = out.split_whitespace().collect();
        assert_eq!((words[0], words[2]), (words[3], "whole"), "{call}: {out}");
        // Nothing is closed to root.
        assert!(is_disturbed(scratch) || words[0] == "2097152", "{call}: {out}");
    }
    let mut program = scratch.spawn("exec ./waits linger 0");
    await_call(program.id(), libc::SYS_close);
    scratch.run(&format!("informer time -p {} --duration 20ms", program.id()));
    program.wait().unwrap();
    assert!(is_disturbed(scratch));
}

fn a_timeout_that_may_start_anew_is_a_gap(scratch: &Scratch) {
    compile(scratch, "waits", "");
    let mut program = scratch.spawn("exec ./waits recv_all_timeout 600000");
    await_call(program.id(), libc::SYS_recvfrom);
    scratch.run(&format!("informer time -p {} --duration 20ms", program.id()));
    program.kill().and_then(|()| program.wait()).unwrap();
    assert!(is_disturbed(scratch));
}

fn a_signal_for_one_thread_is_no_gap(scratch: &Scratch) {
    compile(scratch, "broken_pipe", "");
    scratch.succeed("informer time -- ./broken_pipe");
    assert!(!is_disturbed(scratch));
}

fn a_thread_can_be_cancelled_after_a_detach(scratch: &Scratch) {
    compile(scratch, "cancelled", "-fexceptions");
    let mut program = scratch.spawn("exec ./cancelled > out");
    await_call(program.id(), EPOLL_WAIT);
    for _ in 0..2 {
        scratch.run(&format!("informer time -p {} --duration 20ms", program.id()));
        assert!(!is_disturbed(scratch));
    }
    scratch.write("go", "");
    program.wait().unwrap();
    assert_eq!(scratch.read("out"), "cleaned up\n");
}
