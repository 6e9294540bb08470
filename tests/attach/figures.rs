//! Each tool counts exactly what happens between the attach and the detach.

use libtest_mimic::Trial;

use crate::running::{COUNT_REQUESTS, Informer, Service, assert_left_alone, assert_says, children, function};
use crate::support::Scratch;

pub fn trials() -> Vec<Trial> {
    crate::trials![
        trace_counts_calls_and_shows_those_that_were_open,
        heap_leaves_out_older_blocks,
        time_counts_from_the_attach,
        the_status_is_that_of_a_process_that_ends,
        a_replaced_executable_is_read_from_the_process,
        a_process_in_other_namespaces_is_measured,
        a_duration_lets_a_command_run_on_alone,
    ]
}

fn trace_counts_calls_and_shows_those_that_were_open(scratch: &Scratch) {
    let mut service = Service::start(scratch, "");
    service.ask("request 5");
    let informer = Informer::attach(scratch, "trace", service.pid());
    service.ask("request 1000");
    // The first answer is recorded as its `write` returns, which the second shows to have happened.
    service.ask("request 0");
    assert_says(&informer.detach().err, "It was stopped for");
    service.ask("request 5");
    assert_left_alone(service.pid());

    let report = scratch.report();
    assert_eq!((&report["attached"], &report["lost_events"]), (&true.into(), &0.into()));
    assert_eq!(function(&report, "request")["calls"], 1000);
    let edges = report["edges"].as_array().unwrap();
    assert!(edges.iter().any(|edge| edge["caller"] == "main" && edge["callee"] == "answer"), "{edges:?}");
    assert_says(&scratch.run("informer report").err, "began midway");
    assert_says(&scratch.succeed("informer replay"), "stdout: ok");
}

fn heap_leaves_out_older_blocks(scratch: &Scratch) {
    let mut service = Service::start(scratch, "");
    service.ask("hold 500");
    let informer = Informer::attach(scratch, "heap", service.pid());
    ["free 500", "hold 30", "free 10"].into_iter().for_each(|command| service.ask(command));
    let ran = informer.detach();
    assert!(!ran.err.contains("unknown"), "{}", ran.err);
    let heap = &scratch.report()["heap"];
    assert_eq!(["allocations", "peak_bytes", "leaked_bytes"].map(|key| heap[key].as_u64().unwrap()), [30, 3000, 2000]);
    assert_eq!(heap["lost_bytes"], 0, "a variable holds every block that is left");
    let main = heap["functions"].as_array().unwrap().iter().find(|function| function["name"] == "main");
    assert_eq!(main.unwrap()["bytes"], 3000);
}

fn time_counts_from_the_attach(scratch: &Scratch) {
    let mut service = Service::start(scratch, "");
    service.ask("request 200000000");
    let informer = Informer::attach(scratch, "time", service.pid());
    ["worker 1", "worker 1"].into_iter().for_each(|command| service.ask(command));
    informer.detach();
    let report = scratch.report();
    let [own, workers @ ..] = &report["processes"].as_array().unwrap()[..] else { panic!("{report}") };
    assert_eq!((&own["pid"], &own["written_bytes"], workers.len()), (&service.pid().into(), &6.into(), 2));
    assert!(own["user_ns"].as_u64().unwrap() < 50_000_000, "{own}");
}

fn the_status_is_that_of_a_process_that_ends(scratch: &Scratch) {
    let mut service = Service::start(scratch, "");
    let informer = Informer::attach(scratch, COUNT_REQUESTS, service.pid());
    service.ask("request 12");
    service.tell("exit 3");
    let ran = informer.end();
    assert_eq!((ran.status, service.process.wait()), (3, 3));
    assert_says(&ran.out, "@n: 12");
}

fn assert_measured(scratch: &Scratch, service: &mut Service, pid: u32, probe: &str) {
    let informer = Informer::attach(scratch, probe, pid);
    service.ask("request 21");
    assert_says(&informer.detach().out, "@n: 21");
    let informer = Informer::attach(scratch, "trace", pid);
    service.ask("request 22");
    informer.detach();
    assert_eq!(function(&scratch.report(), "request")["calls"], 22);
}

fn a_replaced_executable_is_read_from_the_process(scratch: &Scratch) {
    let mut service = Service::start(scratch, "");
    scratch.build("gcc -O0 -pthread service.c -o newer && mv newer service");
    let pid = service.pid();
    assert_measured(scratch, &mut service, pid, COUNT_REQUESTS);
}

fn a_process_in_other_namespaces_is_measured(scratch: &Scratch) {
    Service::build(scratch);
    let inside = "mount -t tmpfs none /mnt && cp service /mnt/hidden && exec /mnt/hidden";
    let mut service = Service::run(scratch, &format!("exec unshare -Urmpf --mount-proc sh -c '{inside}'"));
    let pid = children(service.pid())[0];
    assert_measured(scratch, &mut service, pid, "probe -e 'uprobe:/mnt/hidden:request { @n = count(); }'");
}

fn a_duration_lets_a_command_run_on_alone(scratch: &Scratch) {
    Service::build(scratch);
    let mut service = Service::run(scratch, "exec informer trace --duration 1ms -- ./service 2>/dev/null");
    let pid = children(service.pid())[0];
    crate::support::wait_until("it is let go", || crate::running::status(pid, "TracerPid") == "0");
    assert_left_alone(pid);
    service.ask("request 9");
    service.tell("exit 4");
    assert_eq!(service.process.wait(), 4);
    assert!(function(&scratch.report(), "request").is_null());
    assert_says(&scratch.run("informer report").err, "--duration");
}
