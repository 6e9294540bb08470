//! Routines outlive the processes that they run in, and their own versions.

use libtest_mimic::Trial;

use crate::running::{COUNT_REQUESTS, Informer, Service, assert_left_alone, assert_says};
use crate::support::Scratch;

pub fn trials() -> Vec<Trial> {
    crate::trials![
        maps_carry_on_through_workers_that_crash,
        name_attaches_to_processes_as_they_appear,
        watch_swaps_in_a_script_and_keeps_its_maps,
        watch_misses_no_hit_of_a_running_command,
        watch_verifies_the_callers_of_a_changed_function,
    ]
}

fn maps_carry_on_through_workers_that_crash(scratch: &Scratch) {
    let mut service = Service::start(scratch, "");
    let informer = Informer::attach(scratch, COUNT_REQUESTS, service.pid());
    (0..3).for_each(|_| service.ask("worker 100"));
    assert_says(&informer.detach().out, "@n: 300");
}

fn name_attaches_to_processes_as_they_appear(scratch: &Scratch) {
    Service::build(scratch);
    // Other tests run programs called `service`.
    let name = format!("service-of-process-{}", std::process::id());
    scratch.build(&format!("mv service {name}"));
    let mut informer =
        Informer::start(scratch, &format!("probe --name {name} -e 'u:{name}:request {{ @n = count(); }}'"));
    informer.await_message("Waiting for a process", 1);
    for round in 1..=3 {
        let mut service = Service::run(scratch, &format!("exec ./{name}"));
        informer.await_message("Attached to process", round);
        service.ask("request 10");
        service.tell("crash 0");
        assert_eq!(service.process.wait(), 128 + libc::SIGSEGV);
    }
    assert_says(&informer.detach().out, "@n: 30");
}

fn watch_swaps_in_a_script_and_keeps_its_maps(scratch: &Scratch) {
    let mut service = Service::start(scratch, "busy");
    let script = |body: &str| scratch.write("count.bt", format!("uprobe:./service:request {{ {body} }}"));
    script(r#"@n = count(); @by["a"] = sum(1); @last = arg0; @old = count(); @changed = count();"#);
    let mut informer = Informer::attach(scratch, "probe --watch count.bt", service.pid());
    service.ask("request 10");
    script("@n = count(); while (1) {}");
    informer.await_message("rejected", 1);
    service.ask("request 10");
    script(
        r#"@n = count(); @by["a"] = sum(2); @by["a longer key"] = sum(1); @changed = max(arg0); if (arg0 == 99) { @last = arg0; }"#,
    );
    informer.await_message("Swapped in", 1);
    service.ask("request 5");
    let ran = informer.detach();
    for wanted in [
        "@n: 25\n",
        "@by[a]: 30\n",
        "@by[a longer key]: 5\n",
        "@last: 9\n",
        "@old: 20\n",
        "@changed: 20\n",
        "@changed: 4\n",
    ] {
        assert_says(&ran.out, wanted);
    }
    assert_says(&ran.err, "were printed: @changed, @old.");
    assert_left_alone(service.pid());
}

fn watch_misses_no_hit_of_a_running_command(scratch: &Scratch) {
    Service::build(scratch);
    let script = |version: u32| {
        scratch.write("count.bt", format!("u:./service:request {{ @n = count(); @in[{version}] = count(); }}"));
    };
    script(0);
    let mut service = Service::run(scratch, "exec informer probe --watch count.bt -o out -- ./service 2>err");
    let mut requests = 0u64;
    for version in 1..=3 {
        script(version);
        while scratch.read("err").matches("Swapped in").count() < version as usize {
            service.ask("request 1000000");
            requests += 1_000_000;
        }
    }
    service.tell("exit 0");
    assert_eq!(service.process.wait(), 0);
    assert_says(&scratch.read("out"), &format!("@n: {requests}\n"));
    assert_says(&scratch.read("out"), "@in[2]: ");
}

fn watch_verifies_the_callers_of_a_changed_function(scratch: &Scratch) {
    let mut service = Service::start(scratch, "");
    let compile = |mask: u32, step: u32| {
        let source = format!(
            "long hits[4], total;
             static __attribute__((noinline)) long slot(long *context) {{ return context[14] & {mask}; }}
             __attribute__((section(\"uprobe/./service:request\"))) int hit(long *context) {{
                 hits[slot(context)]++; total += {step}; return 0; }}"
        );
        scratch.write("count.c", source);
        scratch.build("clang -O2 -g -target bpf -c count.c -o count.o");
    };
    compile(3, 1);
    let mut informer = Informer::attach(scratch, "probe --watch count.o", service.pid());
    service.ask("request 8");
    compile(255, 10);
    informer.await_message("rejected", 1);
    service.ask("request 8");
    compile(1, 100);
    informer.await_message("Swapped in", 1);
    service.ask("request 8");
    assert_says(&informer.detach().out, "@total: 816\n");
}
