//! A process that cannot be attached to is left alone, with the cause and the remedy.

use libtest_mimic::Trial;

use crate::running::{Informer, Service, assert_says, changed_files, status};
use crate::support::{Scratch, wait_until};

pub fn trials() -> Vec<Trial> {
    crate::trials![
        no_permission,
        a_seccomp_filter,
        another_tracer,
        a_process_that_has_exited,
        options_that_make_no_sense
    ]
}

fn assert_refused(scratch: &Scratch, arguments: &str, wanted: [&str; 2]) {
    scratch.write("informer.data", "earlier");
    let ran = scratch.run(&format!("informer {arguments}"));
    assert_eq!((ran.status, scratch.read("informer.data")), (125, "earlier".into()), "{}", ran.err);
    wanted.into_iter().for_each(|wanted| assert_says(&ran.err, wanted));
}

fn no_permission(scratch: &Scratch) {
    let service = Service::start(scratch, "undumpable");
    assert_refused(scratch, &format!("trace -p {}", service.pid()), ["no permission", "as root"]);
    assert_refused(scratch, "time -p 1", ["belongs to user 0", "as that user"]);
}

fn a_seccomp_filter(scratch: &Scratch) {
    let mut service = Service::start(scratch, "filtered");
    assert_refused(scratch, &format!("heap -p {}", service.pid()), ["seccomp filter", "Start it under informer"]);
    assert_eq!(changed_files(service.pid()), [""; 0]);
    scratch.succeed(&format!("informer time -p {} --duration 1ms", service.pid()));
    service.ask("request 1");
}

fn another_tracer(scratch: &Scratch) {
    let service = Service::start(scratch, "");
    let first = Informer::attach(scratch, "time -o first.data", service.pid());
    let cause = format!("already traced by \"informer\" (process {})", first.process.pid());
    assert_refused(scratch, &format!("trace -p {}", service.pid()), [&cause, "Detach or end that tracer"]);
}

fn a_process_that_has_exited(scratch: &Scratch) {
    let mut service = Service::start(scratch, "");
    let pid = service.pid();
    service.tell("exit 0");
    wait_until("it is a zombie", || status(pid, "State") == "Z");
    assert_refused(scratch, &format!("trace -p {pid}"), ["exited before informer could attach", "--name"]);
    service.process.wait();
    assert_refused(scratch, &format!("probe -e 'u:libc:free {{}}' -p {pid}"), ["there is no process", "pgrep"]);
}

fn options_that_make_no_sense(scratch: &Scratch) {
    assert_refused(scratch, "trace", ["nothing to measure", "-p PID"]);
    assert_refused(scratch, "trace -p 1 -- true", ["a command or a process", "not both"]);
    assert_refused(scratch, "trace --max-overhead 10 -- true", ["percentage", "such as 10%"]);
    assert_refused(scratch, "trace --duration 5 -- true", ["a number and a unit", "2s"]);
    assert_refused(scratch, "heap --fail-on-leak -p 1", ["needs the whole run", "Start the program"]);
}
