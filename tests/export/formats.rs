//! Each format's own reader finds the figures of `report`, and the target's text as text.

use std::collections::BTreeSet;

use libtest_mimic::Trial;
use serde_json::{Value, json};

use crate::readers::{self, Read};
use crate::samples::{
    AWKWARD, AWKWARD_SPELLED, assert_has, build, column, items, named, record, record_awkward, record_samples, sum,
    summed,
};
use crate::support::Scratch;

pub fn trials() -> Vec<Trial> {
    crate::trials![
        profiles_of_a_trace,
        profiles_of_the_heap,
        profiles_of_processes,
        every_format_of_samples,
        timeline_of_a_trace,
        timelines_of_the_heap_and_of_processes,
        small_call_graph_is_whole,
        dashed_arrows_are_exact,
        real_call_graph_is_pruned_and_connected,
        names_stay_text,
        arguments_stay_text,
        filters_apply,
        symbols_come_from_elsewhere,
    ]
}

/// What flame graphs, pprof and `callgrind_annotate` would show.
fn profiles(scratch: &Scratch, measure: &str, unit: &str) -> [Read; 3] {
    let arguments = format!("--measure {measure}");
    [
        readers::folded(scratch, &arguments),
        readers::pprof(scratch, &arguments, unit),
        readers::callgrind(scratch, "", measure),
    ]
}

fn profiles_of_a_trace(scratch: &Scratch) {
    let report = record(scratch, "trace");
    let of = |key| column(items(&report["functions"]), key);
    assert_eq!((of("calls")["odd"], of("calls")["churn"]), (250, 11));
    for read in profiles(scratch, "time", "ns") {
        assert_eq!((read.own, read.total), (of("self_ns"), of("total_ns")));
    }
    profiles(scratch, "calls", "count").into_iter().for_each(|read| assert_eq!(read.own, of("calls")));
    let callers = scratch.succeed("callgrind_annotate --auto=no --threshold=100 --tree=caller profile");
    assert_has(&callers, "< sample.c:even (250x)");
}

fn profiles_of_the_heap(scratch: &Scratch) {
    let heap = &record(scratch, "heap")["heap"];
    assert_eq!(named(&heap["functions"], "leak")["leaked_bytes"], 5000);
    for (measure, key, unit) in
        [("peak", "peak_bytes", "B"), ("allocations", "allocations", "count"), ("leaked", "leaked_bytes", "B")]
    {
        for read in profiles(scratch, measure, unit) {
            assert_eq!(
                (read.own.values().sum::<u64>(), read.total),
                (heap[key].as_u64().unwrap(), column(items(&heap["functions"]), key))
            );
        }
    }
    for (measure, key) in
        [("bytes", "bytes"), ("temporary", "temporary_allocations"), ("lost", "lost_bytes"), ("mapped", "mapped_bytes")]
    {
        assert_eq!(readers::folded(scratch, &format!("-m {measure}")).total, column(items(&heap["functions"]), key));
    }
    assert_eq!(
        column(items(&readers::dot(scratch, "")["objects"]), "total"),
        column(items(&heap["functions"]), "peak_bytes")
    );
    let line = scratch.read("sample.c").lines().position(|line| line.contains("malloc(5000)")).unwrap() + 1;
    scratch.build("informer export --to pprof -m leaked && go tool pprof -top -lines informer.pb.gz > top");
    assert_has(&scratch.read("top"), &format!("sample.c:{line}\n"));
}

fn profiles_of_processes(scratch: &Scratch) {
    let processes = &record(scratch, "time")["processes"];
    let cpu_ns = sum(processes, "user_ns") + sum(processes, "system_ns");
    for read in profiles(scratch, "cpu", "ns") {
        assert_eq!((read.own.values().sum::<u64>(), read.total["dash"]), (cpu_ns, cpu_ns));
    }
    let runs = summed([("dash", 1), ("sample", 3), ("env", 1), ("cat", 1), ("sleep", 1)]);
    profiles(scratch, "runs", "count").into_iter().for_each(|read| assert_eq!(read.own, runs));
    assert_eq!(column(items(&readers::dot(scratch, "")["objects"]), "count"), runs);
}

fn every_format_of_samples(scratch: &Scratch) {
    let report = record_samples(scratch);
    let of = |key| column(items(&report["functions"]), key);
    for read in profiles(scratch, "cpu", "ns") {
        assert_eq!((read.own, read.total), (of("self_ns"), of("total_ns")));
    }
    assert_eq!(readers::folded(scratch, "-m wait").total, of("wait_ns"));
    assert_eq!(column(items(&readers::dot(scratch, "")["objects"]), "total")["hog"], of("total_ns")["hog"]);

    let slices = column(items(&readers::perfetto(scratch, "")["slices"]), "wall_ns");
    assert!(slices["hog"] > 250_000_000 && slices["[blocked in futex on big_lock]"] > 250_000_000, "{slices:?}");

    let firefox = crate::samples::json(scratch, "informer export --to firefox -o -");
    let keeper = named(&firefox["threads"], "keeper");
    let step =
        |table: &str, column: &str, place: &Value| keeper[table][column][place.as_u64().unwrap() as usize].clone();
    let name =
        |stack: &Value| step("funcTable", "name", &step("frameTable", "func", &step("stackTable", "frame", stack)));
    let is_in_hog = |stack: &Value| {
        let callers = std::iter::successors(Some(stack.clone()), |it| {
            Some(step("stackTable", "prefix", it)).filter(Value::is_u64)
        });
        callers.map(|stack| name(&stack)).any(|name| keeper["stringArray"][name.as_u64().unwrap() as usize] == "hog")
    };
    let samples = items(&keeper["samples"]["stack"]).zip(items(&keeper["samples"]["weight"]));
    let in_hog: f64 =
        samples.filter(|(stack, _)| stack.is_u64() && is_in_hog(stack)).filter_map(|(_, weight)| weight.as_f64()).sum();
    let hog = named(&report["functions"], "hog");
    let expected: f64 = ["total_ns", "wait_ns", "ready_ns"].iter().map(|key| hog[key].as_f64().unwrap() / 1e6).sum();
    assert!((in_hog - expected).abs() < 4.0, "{in_hog} samples for {hog}");

    record(scratch, "trace");
    assert_has(&scratch.run("informer export --to firefox").err, "Record with `informer profile`");
}

fn timeline_of_a_trace(scratch: &Scratch) {
    let functions = &record(scratch, "trace")["functions"];
    let trace = readers::perfetto(scratch, "");
    let slices = |flag: &'static str| items(&trace["slices"]).filter(move |slice| slice[flag] == true);
    assert_eq!(
        summed(slices("is_call").map(|slice| (slice["name"].as_str().unwrap(), 1))),
        column(items(functions), "calls")
    );
    assert_eq!(column(slices("is_outermost"), "wall_ns"), column(items(functions), "total_ns"));
    assert_eq!(column(items(&trace["slices"]), "self_ns"), column(items(functions), "self_ns"));
    assert_eq!(trace["instants"], json!([{ "name": "begun, ended", "under": ["say"] }]));
    assert_eq!(items(&trace["processes"]).count(), 2);

    // Two hosts may use one process id.
    let twice = readers::perfetto(scratch, "informer.data informer.data");
    assert_eq!(items(&twice["processes"]).map(|process| process[0].as_i64()).collect::<BTreeSet<_>>().len(), 4);
    assert_eq!(sum(&twice["slices"], "self_ns"), 2 * sum(functions, "self_ns"));
}

fn timelines_of_the_heap_and_of_processes(scratch: &Scratch) {
    let heap = &record(scratch, "heap")["heap"];
    let live = &readers::perfetto(scratch, "")["counters"]["Live heap"];
    assert_eq!(items(live).filter_map(Value::as_f64).reduce(f64::max), heap["peak_bytes"].as_f64());

    let (processes, trace) = (&record(scratch, "time")["processes"], readers::perfetto(scratch, ""));
    assert_eq!(items(&trace["slices"]).count(), items(processes).count());
    for process in items(processes) {
        let slice = items(&trace["slices"]).find(|slice| slice["pid"] == process["pid"]).unwrap();
        let [start_ns, end_ns, user_ns, system_ns] =
            ["start_ns", "end_ns", "user_ns", "system_ns"].map(|key| process[key].as_u64().unwrap());
        assert_eq!(
            [&slice["start_ns"], &slice["wall_ns"], &slice["cpu_ns"]],
            [start_ns, end_ns - start_ns, user_ns + system_ns]
        );
        assert_eq!(slice["self_ns"], slice["wall_ns"], "two processes share a lane");
    }
    assert!(items(&trace["counters"]["Busy cores (an estimate)"]).any(|cores| cores.as_f64() > Some(0.0)));
}

fn small_call_graph_is_whole(scratch: &Scratch) {
    let (report, graph) = (record(scratch, "trace"), readers::dot(scratch, ""));
    for (ours, theirs) in [("total", "total_ns"), ("self", "self_ns"), ("count", "calls")] {
        assert_eq!(column(items(&graph["objects"]), ours), column(items(&report["functions"]), theirs));
    }
    let name = |node: &Value| &graph["objects"][node.as_u64().unwrap() as usize]["name"];
    let drawn = items(&graph["edges"])
        .map(|edge| (format!("{} {}", name(&edge["tail"]), name(&edge["head"])), edge["count"].as_u64().unwrap()));
    let reported = items(&report["edges"])
        .map(|edge| (format!("{} {}", edge["caller"], edge["callee"]), edge["calls"].as_u64().unwrap()));
    assert_eq!(summed(drawn), summed(reported));
}

fn dashed_arrows_are_exact(scratch: &Scratch) {
    scratch.write(
        "fan.c",
        "void leaf(void) {} void relay(int n) { while (n--) leaf(); }
        void left(void) { relay(1); } void right(void) { relay(1); }
        int main(void) { for (int n = 0; n < 100; n++) left(), left(), right(), leaf(), leaf(); }",
    );
    scratch.succeed("cc fan.c -o fan && informer trace -- ./fan");
    let graph = readers::dot(scratch, "-F main --measure calls --nodes 2");
    let [arrow] = &graph["edges"].as_array().unwrap()[..] else { panic!("{graph}") };
    assert_eq!(column(items(&graph["objects"]), "count"), summed([("main", 1), ("leaf", 500)]));
    assert_eq!([&arrow["style"], &arrow["count"], &arrow["total"]], [&json!("dashed"), &json!(500), &json!(500)]);
}

fn real_call_graph_is_pruned_and_connected(scratch: &Scratch) {
    scratch.succeed("informer trace -- sqlite3 :memory: 'select sum(value) from generate_series(1, 2000)'");
    let (totals, graph) =
        (column(items(&scratch.report()["functions"]), "total_ns"), readers::dot(scratch, "--nodes 8"));
    assert!(totals.len() > 300);
    assert_has(graph["label"].as_str().unwrap(), "Shown are 8 of");
    assert!(column(items(&graph["objects"]), "total").iter().all(|(name, total)| totals[name] == *total));
    let called: BTreeSet<_> =
        items(&graph["edges"]).filter(|edge| edge["head"] != edge["tail"]).map(|edge| edge["head"].as_u64()).collect();
    assert!(called.len() >= 6, "only the entry point and a constructor may be without a caller: {graph}");
}

fn names_stay_text(scratch: &Scratch) {
    let functions = &record_awkward(scratch, "trace")["functions"];
    let own_ns = named(functions, AWKWARD)["self_ns"].as_u64().unwrap();
    let [folded, pprof, callgrind] =
        [readers::folded(scratch, ""), readers::pprof(scratch, "", "ns"), readers::callgrind(scratch, "", "time")];
    assert_eq!(folded.own[&AWKWARD_SPELLED.replace(';', r"\x3b").replace(" 12", r"\x2012")], own_ns);
    assert_eq!([pprof.own[AWKWARD_SPELLED], callgrind.own[AWKWARD_SPELLED]], [own_ns; 2]);
    assert_eq!([folded, pprof, callgrind].map(|read| read.own.len()), [items(functions).count(); 3]);

    let graph = readers::dot(scratch, "");
    let node = items(&graph["objects"]).find(|node| node["name"].as_str().unwrap().starts_with("</script>")).unwrap();
    assert_eq!(node["name"], "</script><!--<img src=x onerror=alert(1)>\"'&amp;\\N;(1)\\nfn=x…");
    assert_eq!(items(&graph["objects"]).count(), items(functions).count());
    scratch.succeed("XDG_CACHE_HOME=$PWD dot -Tsvg graph > graph.svg");
    let tooltips =
        "print(*(each.getAttribute('xlink:title') for each in parse('graph.svg').getElementsByTagName('a')))";
    assert_has(
        &scratch.succeed(&format!("python3 -c \"from xml.dom.minidom import parse; {tooltips}\"")),
        AWKWARD_SPELLED,
    );

    let trace = readers::perfetto(scratch, "");
    assert_eq!(named(&trace["slices"], AWKWARD)["self_ns"], own_ns);
    let lines: Vec<_> = items(&trace["instants"]).map(|line| line["name"].as_str().unwrap()).collect();
    assert_eq!(lines.join("\n"), format!("begun, {AWKWARD}"));

    for line in ["diff informer.data informer.data", "report informer.data informer.data", "export --to dot"] {
        assert!(!scratch.succeed(&format!("informer {line}")).contains('\x1b'));
    }
}

fn arguments_stay_text(scratch: &Scratch) {
    record_awkward(scratch, "time");
    let program = AWKWARD_SPELLED.replace('/', "");
    let program: String = program.chars().take(40).collect();
    for read in [readers::pprof(scratch, "", "ns"), readers::callgrind(scratch, "", "cpu")] {
        assert!(
            matches!(&read.own.keys().collect::<Vec<_>>()[..], [only] if only.starts_with(&program)),
            "{:?}",
            read.own
        );
    }
    assert_eq!(readers::folded(scratch, "").total.len(), 1);
    assert_has(&readers::dot(scratch, "")["_ldraw_"].to_string(), "onerror=alert(1)>\\\"");
    assert_has(readers::perfetto(scratch, "")["slices"][0]["command"].as_str().unwrap(), "</script><!--");

    scratch.succeed(r#"informer trace --args say --args fibonacci -- ./sample 10 '</script>"'"#);
    let slices = &readers::perfetto(scratch, "")["slices"];
    assert_eq!(named(slices, "say")["arguments"], r#"text="</script>\"""#);
    assert!(items(slices).any(|slice| slice["arguments"] == "n=10" && slice["result"] == "55"));
}

fn filters_apply(scratch: &Scratch) {
    record(scratch, "trace");
    assert_eq!(
        scratch.succeed("informer export --to folded -m calls -F worker -N fibonacci"),
        "worker 1\nworker;churn 1\n"
    );
    assert_has(&scratch.succeed("informer export --to dot -D 2"), "Only the calls that pass -D 2 are counted.");
}

fn symbols_come_from_elsewhere(scratch: &Scratch) {
    build(scratch);
    scratch.succeed("mkdir desk && cp sample desk && strip -o bare sample && informer trace -- ./bare");
    assert!(!readers::folded(scratch, "-m calls").own.contains_key("churn"));
    assert_eq!(readers::folded(scratch, "-m calls --symbols desk").own["churn"], 11);
    assert_eq!(readers::folded(scratch, "-m calls --symbols desk informer.data informer.data").own["churn"], 22);
}
