//! An attached process runs as it does alone, whatever it is doing and whatever happens to informer.

use std::time::{Duration, Instant};

use libtest_mimic::Trial;

use crate::running::{
    Background, COUNT_REQUESTS, Informer, Service, assert_left_alone, assert_says, changed_files, function, repeats,
    status, stubs_size,
};
use crate::support::{Scratch, wait_until};

const EVERY_INSTRUCTION: &str = "probe -e 'uprobe:./service:tiny+*, uprobe:./service:busy+* { @[tid] = count(); }'";
const TOOLS: [&str; 5] = ["trace", "heap", EVERY_INSTRUCTION, "time", "profile"];

pub fn trials() -> Vec<Trial> {
    crate::trials![
        attaching_again_and_again_leaves_no_trace,
        threads_inside_the_patched_bytes_carry_on,
        a_handler_on_another_stack_returns_where_it_should,
        threads_that_come_and_go_leave_a_whole_recording,
        a_stopped_process_stays_stopped,
        informer_may_be_killed_at_any_moment,
        a_blocked_output_drops_events_and_counts_them,
        a_ring_takes_only_the_memory_of_its_backlog,
        ctrl_z_does_not_freeze_the_process,
    ]
}

fn descriptors(pid: u32) -> usize {
    std::fs::read_dir(format!("/proc/{pid}/fd")).unwrap().count()
}

fn attaching_again_and_again_leaves_no_trace(scratch: &Scratch) {
    let mut service = Service::start(scratch, "busy waits");
    let (pid, mut sizes) = (service.pid(), Vec::new());
    service.ask("progress 100");
    let open = descriptors(pid);
    for _ in 0..repeats(4, 100) {
        for tool in TOOLS {
            scratch.succeed(&format!("informer {tool} -p {pid} --duration 20ms"));
            service.ask("progress 2");
            assert_left_alone(pid);
        }
        sizes.push(stubs_size(pid));
    }
    assert!(sizes[0] > 0 && sizes[sizes.len() - 1] <= sizes[sizes.len() / 2], "{sizes:?}");
    assert_eq!(descriptors(pid), open);
}

fn threads_inside_the_patched_bytes_carry_on(scratch: &Scratch) {
    for is_released_while_attached in [true, false] {
        let mut service = Service::start(scratch, "inside");
        Informer::attach(scratch, "trace", service.pid()).detach();
        let script = "probe -e 'uretprobe:./service:load, uretprobe:./service:spin_until { @sum = sum(retval); } \
                      uprobe:./service:load, uprobe:./service:spin_until { @entries = count(); }'";
        let informer = Informer::attach(scratch, script, service.pid());
        if is_released_while_attached {
            service.ask("release 0");
            assert_says(&informer.detach().out, "@sum: 8");
        } else {
            informer.detach();
            service.ask("release 0");
        }
        assert_left_alone(service.pid());
    }
}

fn a_handler_on_another_stack_returns_where_it_should(scratch: &Scratch) {
    scratch.fetch("tests/attach/programs/preempted.c");
    for compiler in ["gcc", "musl-gcc"] {
        scratch.build(&format!("{compiler} -O2 preempted.c -o preempted"));
        for is_informer_killed in [false, true] {
            let mut service = Service::run(scratch, "exec ./preempted");
            let script = "probe -e 'uprobe:./preempted:spin_until+* { @hits = count(); }'";
            let mut informer = Informer::attach(scratch, script, service.pid());
            if is_informer_killed {
                informer.process.0.kill().unwrap();
                wait_until("it is released", || status(service.pid(), "TracerPid") == "0");
            }
            service.ask("return");
        }
    }
}

fn threads_that_come_and_go_leave_a_whole_recording(scratch: &Scratch) {
    scratch.fetch("tests/attach/programs/brief_threads.c");
    scratch.build("gcc -O1 -pthread brief_threads.c -o brief_threads");
    let service = Service::run(scratch, "exec ./brief_threads");
    for _ in 0..repeats(12, 1000) {
        scratch.succeed(&format!("informer trace -p {} --duration 20ms", service.pid()));
        let report = scratch.report();
        let gaps = report["gaps"].to_string();
        assert!(["made no sense", "CLONE_UNTRACED", "No such process"].iter().all(|it| !gaps.contains(it)), "{gaps}");
    }
}

fn a_stopped_process_stays_stopped(scratch: &Scratch) {
    let mut service = Service::start(scratch, "");
    let (pid, is_stopped) = (service.pid(), |pid| status(pid, "State").eq_ignore_ascii_case("t"));
    service.process.send(libc::SIGSTOP);
    wait_until("it stops", || is_stopped(pid));
    service.tell("request 7");
    for tool in TOOLS {
        scratch.succeed(&format!("informer {tool} -p {pid} --duration 20ms"));
        wait_until("it is stopped as before", || status(pid, "State") == "T");
    }
    let informer = Informer::attach(scratch, COUNT_REQUESTS, pid);
    service.process.send(libc::SIGCONT);
    service.expect_answer();
    service.process.send(libc::SIGSTOP);
    wait_until("it stops again", || is_stopped(pid));
    assert_says(&informer.detach().out, "@n: 7");
    wait_until("it is still stopped", || status(pid, "State") == "T");
    assert_left_alone(pid);
    service.process.send(libc::SIGCONT);
    service.ask("request 1");
}

/// The moments are counted from the seize, so that most fall into the attach or the detach.
fn informer_may_be_killed_at_any_moment(scratch: &Scratch) {
    let mut service = Service::start(scratch, "busy");
    let (pid, mut random, mut left_patched) = (service.pid(), 1u64, 0);
    for round in 0..repeats(24, 400) {
        let mut informer = Informer::start(scratch, &format!("{} -p {pid} --duration 2ms", TOOLS[round % 3]));
        while status(pid, "TracerPid") == "0" && informer.process.0.try_wait().unwrap().is_none() {
            std::thread::yield_now();
        }
        random = random.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        let moment =
            Instant::now() + Duration::from_micros((random >> 33) % if round % 2 == 0 { 4000 } else { 20_000 });
        std::thread::sleep(moment.saturating_duration_since(Instant::now()));
        _ = informer.process.0.kill();
        let ran = informer.end();
        assert!(matches!(ran.status, 0 | 137), "{}", ran.err);
        service.ask("progress 3");
        left_patched += usize::from(!changed_files(pid).is_empty());
    }
    Informer::attach(scratch, "trace", pid).process.0.kill().unwrap();
    wait_until("it is released", || status(pid, "TracerPid") == "0");
    assert!(!changed_files(pid).is_empty(), "{left_patched} earlier kills left it patched");

    let informer = Informer::attach(scratch, COUNT_REQUESTS, pid);
    service.ask("request 33");
    assert_says(&informer.detach().out, "@n: 33");
    assert_eq!(changed_files(pid), [""; 0]);
}

fn a_blocked_output_drops_events_and_counts_them(scratch: &Scratch) {
    const REQUESTS: u64 = 30_000_000;
    let mut service = Service::start(scratch, "");
    scratch.succeed("mkfifo pipe go");
    let mut reader = Background(scratch.spawn("exec <pipe; read line <go; cat >informer.data"));
    let informer = Informer::attach(scratch, "trace -o pipe", service.pid());
    service.ask(&format!("request {REQUESTS}"));
    // A fork needs the supervisor itself.
    service.ask("worker 0");
    scratch.succeed("echo >go");
    assert_says(&informer.detach().err, "Events were dropped");
    assert_eq!(reader.wait(), 0);

    let report = scratch.report();
    let [calls, lost] = [&function(&report, "request")["calls"], &report["lost_events"]].map(|it| it.as_u64().unwrap());
    assert!(calls < REQUESTS && (calls + lost / 2).abs_diff(REQUESTS) < 1000, "{calls} calls, {lost} lost");
}

fn a_ring_takes_only_the_memory_of_its_backlog(scratch: &Scratch) {
    let mut service = Service::start(scratch, "");
    let informer = Informer::attach(scratch, "trace", service.pid());
    // 32 MB of events in all. informer reads the ring up to each fork.
    for _ in 0..20 {
        ["request 50000", "worker 0"].into_iter().for_each(|command| service.ask(command));
    }
    let shared_kb: u64 = status(service.pid(), "RssShmem").parse().unwrap();
    assert!((100..8000).contains(&shared_kb), "{shared_kb} kB");
    informer.detach();
    assert_eq!(function(&scratch.report(), "request")["calls"], 1_000_000);
}

fn ctrl_z_does_not_freeze_the_process(scratch: &Scratch) {
    let mut service = Service::start(scratch, "busy");
    let mut informer = Informer::attach(scratch, COUNT_REQUESTS, service.pid());
    service.ask("request 5");
    informer.process.send(libc::SIGTSTP);
    wait_until("informer stops", || status(informer.process.pid(), "State") == "T");
    ["progress 100", "worker 100"].into_iter().for_each(|command| service.ask(command));
    informer.process.send(libc::SIGCONT);
    informer.await_message("Attached again", 1);
    service.ask("request 6");
    let ran = informer.detach();
    assert_says(&ran.out, "@n: 11");
    assert_says(&ran.err, "informer was stopped for a while");
}
