//! `trace --last` writes only the end, as a whole recording.

use std::time::Duration;

use libtest_mimic::Trial;

use crate::running::{Informer, Service, assert_says, function, status};
use crate::support::{Scratch, wait_until};

pub fn trials() -> Vec<Trial> {
    crate::trials![a_crash_writes_the_last_moments, a_signal_writes_them_and_loses_no_earlier_file, its_memory_is_fixed]
}

fn a_crash_writes_the_last_moments(scratch: &Scratch) {
    Service::build(scratch);
    let mut service = Service::run(scratch, "exec informer trace --last 1s -- ./service 2>/dev/null");
    service.ask("early 0");
    std::thread::sleep(Duration::from_millis(1100));
    assert!(!scratch.path("informer.data").exists());
    service.tell("request 70\ncrash 0");
    assert_eq!(service.process.wait(), 128 + libc::SIGSEGV);
    let report = scratch.report();
    assert_eq!(function(&report, "request")["calls"], 70);
    assert_eq!(function(&report, "early")["calls"].as_u64().unwrap_or(0), 0);
    let replay = scratch.run("informer replay");
    ["main() { (resumed)", "SIGSEGV", "crash()"].into_iter().for_each(|wanted| assert_says(&replay.out, wanted));
    assert_says(&replay.err, "only the last 1s");
}

fn a_signal_writes_them_and_loses_no_earlier_file(scratch: &Scratch) {
    let mut service = Service::start(scratch, "");
    let mut informer = Informer::attach(scratch, "trace --last 1h", service.pid());
    service.ask("request 5");
    informer.process.send(libc::SIGUSR1);
    informer.await_message("Wrote the last moments", 1);
    assert_eq!(function(&scratch.report(), "request")["calls"], 5);
    service.ask("worker 2");
    informer.await_message("Wrote the last moments", 2);
    assert_says(&scratch.succeed("informer replay"), "SIGSEGV");
    service.ask("request 1");
    informer.detach();
    for (file, calls) in [("informer.data.1", 5), ("informer.data.2", 7), ("informer.data", 8)] {
        let report = serde_json::from_str(&scratch.succeed(&format!("informer report --json {file}"))).unwrap();
        assert_eq!(function(&report, "request")["calls"], calls, "{file}");
    }
}

fn its_memory_is_fixed(scratch: &Scratch) {
    Service::build(scratch);
    let mut service = Service::run(scratch, "exec informer trace --last 1h --max-size 2M -- ./service 2>/dev/null");
    let [before, after] = [2_000_000, 16_000_000].map(|count| {
        service.ask(&format!("request {count}"));
        status(service.pid(), "VmHWM").parse::<u64>().unwrap()
    });
    // Those calls take 64 MB, and a quarter of that may be queued.
    assert!(after < before + 30_000, "{before} kB, then {after} kB");
    service.tell("exit 0");
    wait_until("it is written", || scratch.path("informer.data").exists());
    assert_says(&scratch.run("informer report").err, "all that the recorder's memory held");
}
