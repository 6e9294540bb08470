//! `--max-overhead` switches off what is hot, keeps what is not, and says which is which.

use libtest_mimic::Trial;

use crate::running::{Informer, Service, assert_left_alone, assert_says, function};
use crate::support::Scratch;

const REQUESTS: &str = "printf 'request 200000000'";

pub fn trials() -> Vec<Trial> {
    crate::trials![trace_marks_partial_counts, probe_names_what_it_switched_off, an_attached_process_gets_its_code_back]
}

fn trace_marks_partial_counts(scratch: &Scratch) {
    Service::build(scratch);
    assert_eq!(scratch.succeed(&format!("{REQUESTS} | informer trace --max-overhead 10% -- ./service")), "ok\nok\n");
    let report = scratch.report();
    let (hot, rare) = (function(&report, "request"), function(&report, "rare"));
    assert!(hot["partial"] == true && hot["calls"].as_u64().unwrap() < 100_000_000, "{hot}");
    assert!(rare["partial"] != true && rare["calls"] == 200, "{rare}");
    assert_says(&scratch.succeed("informer report 2>&1"), "--max-overhead");
}

fn probe_names_what_it_switched_off(scratch: &Scratch) {
    Service::build(scratch);
    let script = "uprobe:./service:request { @hot = count(); } uprobe:./service:rare { @rare = count(); }";
    let ran = scratch.run(&format!("{REQUESTS} | informer probe --max-overhead 10% -e '{script}' -- ./service"));
    assert_says(&ran.out, "@rare: 200\n");
    assert_says(&ran.err, "switched off the sites of request in service");
    assert!(!ran.out.contains("@hot: 200000000"), "{}", ran.out);
}

fn an_attached_process_gets_its_code_back(scratch: &Scratch) {
    let mut service = Service::start(scratch, "busy waits");
    let informer = Informer::attach(scratch, "trace --max-overhead 5%", service.pid());
    service.ask("request 200000000");
    assert_says(&informer.detach().err, "--max-overhead switched off");
    service.ask("progress 10");
    assert_left_alone(service.pid());
}
