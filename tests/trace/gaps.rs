//! Whatever `trace` does not see is a gap with its scope, and what it can see is not.

use libtest_mimic::Trial;
use serde_json::Value;

use crate::support::{Scratch, wait_until};
use crate::{assert_holds, calls, compile, function, rows};

pub fn trials() -> Vec<Trial> {
    crate::trials![
        a_plain_run_has_no_gap,
        an_untouched_child_is_a_gap_in_its_process,
        the_children_of_an_unreadable_process_are_counted,
        a_run_that_is_left_early_is_not_complete,
        a_wait_for_informer_is_in_the_recording,
        a_library_that_no_loader_announces_is_a_gap,
        libraries_are_found_wherever_they_lie,
        the_kernels_clock_gives_the_same_figures,
        a_tracer_in_a_process_namespace_gets_its_child,
        a_handler_returns_safely_after_informers_death,
        a_fault_under_a_bare_restorer_costs_one_function,
        handlers_still_unwind_once_recording_has_stopped,
        a_program_that_forbids_the_clock_runs_on,
    ]
    .into_iter()
    .map(crate::support::where_the_clock_can_be_forbidden)
    .collect()
}

pub fn gaps<'a>(report: &'a Value, kind: &str) -> Vec<&'a Value> {
    rows(report, "/gaps").iter().filter(|gap| gap["kind"] == kind).collect()
}

fn a_plain_run_has_no_gap(scratch: &Scratch) {
    compile(scratch, "chatty", "");
    scratch.observe("trace", "./chatty");
    let report = scratch.report();
    assert_eq!((rows(&report, "/gaps"), &report["complete"]), (&[][..], &true.into()));
}

fn an_untouched_child_is_a_gap_in_its_process(scratch: &Scratch) {
    scratch.write("narrow.s", ".globl _start\n_start: mov $1, %eax\n xor %ebx, %ebx\n int $0x80\n");
    scratch.build("gcc -m32 -nostdlib -static narrow.s -o narrow");
    let ran = scratch.observe("trace", "sh -c './narrow; ./narrow; true'");
    assert_eq!(ran.err.matches("it is a 32-bit program").count(), 1, "{}", ran.err);
    let report = scratch.report();
    let (children, gaps) = (&rows(&report, "/processes")[1..], gaps(&report, "process"));
    assert_eq!(gaps.iter().map(|gap| &gap["pid"]).collect::<Vec<_>>(), [&children[0]["pid"], &children[1]["pid"]]);
    assert!(gaps[0]["module"].as_str().unwrap().ends_with("/narrow") && report["complete"] == false);
}

fn the_children_of_an_unreadable_process_are_counted(scratch: &Scratch) {
    compile(scratch, "undumpable", "");
    scratch.observe("trace", "sh -c './undumpable; ./undumpable'");
    let report = scratch.report();
    assert_eq!((calls(&report, "step"), &report["complete"]), (10, &true.into()));
}

fn a_run_that_is_left_early_is_not_complete(scratch: &Scratch) {
    scratch.write("wait.sh", "while grep -q 'TracerPid:.[1-9]' /proc/$$/status; do sleep 0.05; done");
    scratch.succeed("informer trace --module none --duration 200ms -- sh wait.sh");
    let report = scratch.report();
    assert!(gaps(&report, "interval")[0]["start_ns"].as_u64().unwrap() >= 200_000_000 && report["complete"] == false);
}

fn a_wait_for_informer_is_in_the_recording(scratch: &Scratch) {
    compile(scratch, "stalls", "");
    let mut informer = scratch.spawn("exec informer trace -- ./stalls 2>/dev/null");
    wait_until("the program has stopped informer", || scratch.path("stopped").exists());
    std::thread::sleep(std::time::Duration::from_millis(1000));
    scratch.succeed(&format!("kill -CONT {}", informer.id()));
    assert!(informer.wait().unwrap().success());
    let report = scratch.report();
    let waited_ns = gaps(&report, "wait")[0]["waited_ns"].as_u64().unwrap();
    assert!((100_000_000..=function(&report, "main")["total_ns"].as_u64().unwrap()).contains(&waited_ns));
    assert_eq!((calls(&report, "step"), &report["complete"]), (200_000, &true.into()));
}

const PLUGIN: &str = "int plugin(int number) { return number + 1; }";
const HOST: &str = "#include <dlfcn.h>\n\
    int main(int count, char **words) { return ((int (*)(int))dlsym(dlopen(words[1], RTLD_NOW), \"plugin\"))(-1); }";

fn a_library_that_no_loader_announces_is_a_gap(scratch: &Scratch) {
    scratch.write("plugin.c", PLUGIN);
    scratch.write("host.c", HOST);
    scratch.build("gcc -shared -fPIC -nostdlib plugin.c -o plugin.so && gcc -static -s host.c -o host");
    assert_eq!(scratch.observe("trace", "./host ./plugin.so").status, 0);
    let report = scratch.report();
    assert!(gaps(&report, "module").iter().any(|gap| gap["module"].as_str().unwrap().ends_with("/plugin.so")));
    assert_eq!(report["complete"], false);
}

fn libraries_are_found_wherever_they_lie(scratch: &Scratch) {
    scratch.write("plugin.c", PLUGIN);
    scratch.write("host.c", HOST);
    scratch.build("gcc -shared -fPIC plugin.c -o plugin.so && gcc -no-pie host.c -o host");
    let layouts = ["setarch -R", "setarch -RL"].map(|layout| (layout, "plain"));
    let names = [r"two\nlines", r"spelled\\012out", r"\377 (deleted)"].map(|name| ("", name));
    for (layout, name) in layouts.into_iter().chain(names) {
        let run = format!("cp plugin.so \"$name\" && {layout} informer trace --module '*' -- ./host \"./$name\"");
        scratch.succeed(&format!("name=$(printf '{name}'); {run}"));
        let report = scratch.report();
        assert_eq!((calls(&report, "plugin"), &report["complete"]), (1, &true.into()), "{layout} {name}");
        assert_eq!(calls(&report, "dlsym"), 1);
    }
}

fn the_kernels_clock_gives_the_same_figures(scratch: &Scratch) {
    scratch.fetch("tests/trace/cases/case.h");
    scratch.fetch("tests/trace/cases/signal_backtraces.c");
    scratch.build("gcc -O2 -g -pthread signal_backtraces.c -o signals");
    scratch.succeed("INFORMER_CLOCK=kernel informer trace -- ./signals");
    assert_eq!(scratch.report()["complete"], true);

    compile(scratch, "chatty", "");
    scratch.succeed("INFORMER_CLOCK=kernel informer trace -- sh -c './chatty; sleep 0.2'");
    let report = scratch.report();
    let longest = rows(&report, "/functions").iter().map(|row| row["self_ns"].as_u64().unwrap()).max().unwrap();
    assert_eq!(calls(&report, "tick"), 2000);
    assert!((190_000_000..=report["wall_ns"].as_u64().unwrap()).contains(&longest), "{longest}");
}

fn a_tracer_in_a_process_namespace_gets_its_child(scratch: &Scratch) {
    compile(scratch, "seizer", "");
    assert_eq!(scratch.observe("trace", "unshare --map-root-user --pid --fork ./seizer").out, "attached\n");
}

fn a_handler_returns_safely_after_informers_death(scratch: &Scratch) {
    for options in ["", "-static"] {
        compile(scratch, "orphaned_handler", options);
        for how in ["retry", "skip"] {
            assert_eq!(scratch.run(&format!("informer trace -- ./orphaned_handler {how} kill | cat")).out, "right\n");
        }
    }
}

fn a_fault_under_a_bare_restorer_costs_one_function(scratch: &Scratch) {
    compile(scratch, "orphaned_handler", "");
    scratch.build("musl-gcc -O2 orphaned_handler.c -o orphaned_handler");
    assert_eq!(scratch.run("informer trace -- ./orphaned_handler retry kill | cat").out, "right\n");
    assert_holds(&scratch.observe("trace", "./orphaned_handler skip").err, "only until it caught a fault there: load.");
    assert_eq!(gaps(&scratch.report(), "function")[0]["function"], "load");
}

fn handlers_still_unwind_once_recording_has_stopped(scratch: &Scratch) {
    scratch.fetch("tests/trace/cases/case.h");
    scratch.fetch("tests/trace/cases/signal_backtraces.c");
    let warm_up = "for (long value = 0; value < 3000000; value++) framed(value); usleep(500000); spin();";
    scratch.write("late.c", scratch.read("signal_backtraces.c").replace("spin();", warm_up));
    scratch.build("gcc -O2 -fno-plt late.c -o late");
    assert_holds(&scratch.run("informer trace --max-size 10k -- ./late; echo status $? >&2").err, "status 0");
    assert_eq!((&scratch.report()["complete"], calls(&scratch.report(), "on_alarm")), (&Value::Bool(false), 0));
}

fn a_program_that_forbids_the_clock_runs_on(scratch: &Scratch) {
    let source = "#include <sys/prctl.h>\n__attribute__((noipa)) int step(int n) { return n + 1; }\n\
                  int main(void) { step(0), prctl(PR_SET_TSC, PR_TSC_SIGSEGV); return step(step(1)); }";
    scratch.write("timeless.c", source);
    scratch.build("gcc -O2 timeless.c -o timeless");
    let ran = scratch.observe("trace", "./timeless");
    assert_eq!(ran.status, 3);
    assert_holds(&ran.err, "it forbade itself the processor's clock");
}
