//! A sampled program behaves as it does alone, and what is missing is said.

use libtest_mimic::Trial;

use crate::support::{Scratch, wait_until};
use crate::{assert_holds, build, milliseconds, profile, row, total};

pub fn trials() -> Vec<Trial> {
    crate::trials![
        no_call_is_cut_short,
        nothing_is_put_into_a_running_process,
        informers_death_leaves_no_thread_stopped,
        a_process_that_closes_itself_is_a_gap,
        a_crash_and_its_status_are_passed_on,
    ]
}

fn no_call_is_cut_short(scratch: &Scratch) {
    build(scratch, "-O2");
    let report = profile(scratch, "--rate 20000", "fragile 2000");
    assert!(report["totals"]["total_samples"].as_u64() > Some((50 / crate::support::slowdown()).into()));
    assert!(!report["gaps"].to_string().contains("disturbance"), "{}", report["gaps"]);
}

fn field(pid: u32, key: &str) -> String {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    status.lines().find_map(|line| line.strip_prefix(key)).unwrap().split_whitespace().next().unwrap().into()
}

fn nothing_is_put_into_a_running_process(scratch: &Scratch) {
    build(scratch, "-O2");
    let mut service = scratch.spawn("exec ./service forever > out");
    let maps = || std::fs::read_to_string(format!("/proc/{}/maps", service.id())).unwrap();
    wait_until("it has started", || {
        maps().contains("/service")
            && maps().contains("libc.so")
            && field(service.id(), "nonvoluntary_ctxt_switches:") != "0"
    });
    let mut informer = scratch.spawn(&format!("exec informer profile -q --duration 500ms -p {}", service.id()));
    wait_until("it is traced", || field(service.id(), "TracerPid:") != "0" || informer.try_wait().unwrap().is_some());
    assert!(!maps().contains("informer") && !maps().contains("rw-s"), "{}", maps());
    assert!(informer.wait().unwrap().success());
    assert_eq!(field(service.id(), "TracerPid:"), "0");
    let report = scratch.report();
    assert!(report["attached"] == true && total(&report, "light") > 0.8 * milliseconds(&report["totals"], "total_ns"));
    assert!(milliseconds(&report["totals"], "total_ns") < milliseconds(&report, "wall_ns"));
    scratch.write("stop", "");
    assert!(service.wait().unwrap().success());
}

fn informers_death_leaves_no_thread_stopped(scratch: &Scratch) {
    build(scratch, "-O2");
    let mut service = scratch.spawn("exec ./service forever > out");
    for round in 0..20 {
        let mut informer =
            scratch.spawn(&format!("exec informer profile -o /dev/null --rate 20000 -p {} 2> err", service.id()));
        wait_until("it is traced", || field(service.id(), "TracerPid:") != "0");
        std::thread::sleep(std::time::Duration::from_micros(5000 + 777 * round));
        informer.kill().unwrap();
        informer.wait().unwrap();
        wait_until("it runs on", || field(service.id(), "State:") == "R" && field(service.id(), "TracerPid:") == "0");
    }
    scratch.write("stop", "");
    assert!(service.wait().unwrap().success());
}

fn a_process_that_closes_itself_is_a_gap(scratch: &Scratch) {
    let program = "#include <sys/prctl.h>
        #include <unistd.h>
        int main(void) { prctl(PR_SET_DUMPABLE, 0); usleep(300000); }";
    scratch.write("shy.c", program);
    scratch.build("gcc shy.c -o shy");
    assert_holds(&scratch.observe("profile", "./shy").err, "shy has closed itself to debuggers");
    assert_eq!(scratch.report()["complete"], false);
}

fn a_crash_and_its_status_are_passed_on(scratch: &Scratch) {
    let program = "#include <time.h>
        int main(void) { while (clock() < 100000) {} return *(volatile int *)0; }";
    scratch.write("crash.c", program);
    scratch.build("gcc -g crash.c -o crash");
    assert_holds(&scratch.observe("profile", "./crash").err, "SIGSEGV");
    assert!(milliseconds(row(&scratch.report(), "functions", "main"), "total_ns") > 50.0);
}
