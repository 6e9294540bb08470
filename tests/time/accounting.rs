//! What the record of a process holds.

use std::os::unix::fs::PermissionsExt;

use libtest_mimic::Trial;
use serde_json::json;

use crate::records::{compile, cpu_ns, number, process_of, processes, program};
use crate::support::Scratch;

pub fn trials() -> Vec<Trial> {
    crate::trials![
        every_way_to_start_and_end_is_timed,
        each_program_has_its_arguments_and_folder,
        bytes_and_memory_are_a_process_s_own,
        the_peak_includes_earlier_programs,
        a_peak_that_a_child_s_hides_is_marked,
        a_child_that_cannot_be_traced_is_a_gap,
        odd_arguments_stay_text,
        the_environment_is_not_recorded,
        a_trace_has_the_same_records,
        processes_that_are_killed_as_they_start_are_all_recorded,
    ]
}

fn every_way_to_start_and_end_is_timed(scratch: &Scratch) {
    let burned_ns = 50_000_000 * u64::from(crate::support::slowdown());
    compile(scratch, "endings", &format!("-DBURNED_NS={burned_ns}"));
    compile(scratch, "endings", &format!("-DBURNED_NS={burned_ns} -static -o static"));
    let ways = "_exit killed static no_environment spawn clone fork_in_thread exec_in_thread leader_first unwaited \
                two_programs daemon large_parent";
    for way in ways.split(' ') {
        scratch.succeed(&format!("informer time --wait -- ./endings {way}"));
        let all = processes(scratch);
        let [.., parent, last] = &all[..] else { panic!("{way}: {all:#?}") };
        assert_eq!(all.len(), if way == "daemon" { 3 } else { 2 }, "{way}");
        assert_eq!(last["parent_pid"], parent["pid"], "{way}");
        let burns = |process| cpu_ns(process) / burned_ns;
        assert_eq!(burns(last), if way == "two_programs" { 2 } else { 1 }, "{way}: {last:#}");
        // Filling its memory takes the large parent some time of its own.
        assert!(burns(parent) == 0 || way == "large_parent", "{way}: {parent:#}");
        assert!(number(&last["peak_rss_bytes"]) < 16 << 20, "{way}: {last:#}");
        assert_eq!(number(&parent["peak_rss_bytes"]) > 64 << 20, way == "large_parent");
        match way {
            "killed" => assert_eq!((&last["exit"], &last["signal"]), (&json!(137), &json!(9))),
            "_exit" | "unwaited" | "daemon" => assert_eq!(last["exit"], 3),
            _ => assert_eq!(last["exit"], 0),
        }
    }
}

fn each_program_has_its_arguments_and_folder(scratch: &Scratch) {
    scratch.succeed("mkdir inner; informer time -- env -C inner nice -n 1 true '' 'a b'");
    let [process] = &processes(scratch)[..] else { panic!("one process") };
    let images = process["images"].as_array().unwrap();
    assert_eq!(images.iter().map(|image| &image["argv"][0]).collect::<Vec<_>>(), ["env", "nice", "true"]);
    assert_eq!(images[2]["argv"], json!(["true", "", "a b"]));
    assert!(images[2]["exe"].as_str().unwrap().ends_with("/bin/true"));
    assert_eq!(images[1]["cwd"], format!("{}/inner", images[0]["cwd"].as_str().unwrap()));
    assert_eq!(images.iter().map(|image| number(&image["cpu_ns"])).sum::<u64>(), cpu_ns(process));
}

fn bytes_and_memory_are_a_process_s_own(scratch: &Scratch) {
    scratch.succeed("informer time -- sh -c 'dd if=/dev/zero of=/dev/null bs=20M count=3 status=none; :'");
    let (dd, shell) = (process_of(scratch, "dd"), process_of(scratch, "sh"));
    assert_eq!([number(&dd["written_bytes"]), number(&shell["written_bytes"])], [60 << 20, 0]);
    assert_eq!([&dd, &shell].map(|process| number(&process["read_bytes"]) >> 20), [60, 0]);
    assert_eq!([&dd, &shell].map(|process| number(&process["peak_rss_bytes"]) / (20 << 20)), [1, 0]);
}

fn the_peak_includes_earlier_programs(scratch: &Scratch) {
    compile(scratch, "hidden", "");
    let large = |command: &str| {
        scratch.succeed(&format!("informer time {command}"));
        processes(scratch)
            .iter()
            .map(|process| process["peak_rss_bytes"].as_u64().unwrap_or(0) > 40 << 20)
            .collect::<Vec<_>>()
    };
    assert_eq!(large("-- ./hidden peak"), [true]);
    assert_eq!(large("-- ./hidden forked_peak"), [false, true]);
    assert_eq!(large("-- sh -c './hidden peak; exec /bin/true'"), [false, true]);
    assert_eq!(scratch.report()["gaps"], json!([]));
    assert!(!large("--let-go hidden -- sh -c './hidden peak; exec /bin/true'")[0]);
}

fn a_peak_that_a_child_s_hides_is_marked(scratch: &Scratch) {
    compile(scratch, "hidden", "");
    scratch.succeed("informer time -- sh -c 'dd if=/dev/zero of=/dev/null bs=80M count=1; exec ./hidden peak'");
    let is_marked = scratch.report()["gaps"].to_string().contains("lower bound");
    assert!(is_marked || number(&processes(scratch)[0]["peak_rss_bytes"]) > 46 << 20);
}

fn a_child_that_cannot_be_traced_is_a_gap(scratch: &Scratch) {
    compile(scratch, "hidden", "");
    let ran = scratch.run("informer time -- ./hidden untraced");
    assert!(ran.err.contains("CLONE_UNTRACED") && scratch.report()["complete"] == false, "{ran:?}");
}

fn odd_arguments_stay_text(scratch: &Scratch) {
    scratch.write(
        "odd.sh",
        r#"name=$(printf 'tr\033[2J\377ue'); cp /bin/true "$name"
           "./$name" "$(printf 'a\377\nb\033]0;title\007')"
           long=$(head -c 100000 /dev/zero | tr '\0' x)
           /bin/true $long $long $long $long $long $long $long $long $long $long $long $long"#,
    );
    let summary = scratch.observe("time", "sh odd.sh").err;
    assert_eq!(process_of(scratch, "./tr\x1b[2J\\xffue")["images"][0]["argv"][1], "a\\xff\nb\x1b]0;title\x07");
    let long = process_of(scratch, "/bin/true")["images"][0]["argv"].as_array().unwrap().clone();
    assert_eq!(long[1..], vec![json!("x".repeat(100_000)); 12]);
    let [report, wide] = ["--no-fold", "--wide"].map(|option| scratch.succeed(&format!("informer report {option}")));
    for text in [&summary, &report, &wide] {
        assert!(text.contains(r"tr\x1b[2J\xffue") && text.chars().all(|letter| letter == '\n' || !letter.is_control()));
    }
    assert!(report.contains(r"'a\xff\nb\x1b]0;title\x07'"), "{report}");
    assert!(summary.lines().chain(report.lines()).all(|line| line.chars().count() < 200));
}

fn the_environment_is_not_recorded(scratch: &Scratch) {
    scratch.succeed("umask 0; touch informer.data; SECRET=swordfish informer time -- sh -c '/bin/true marlin; :'");
    assert_eq!(scratch.path("informer.data").metadata().unwrap().permissions().mode() & 0o777, 0o600);
    let mut reader = recording::Reader::new(std::fs::File::open(scratch.path("informer.data")).unwrap()).unwrap();
    let chunks = std::iter::from_fn(|| reader.next_chunk().unwrap());
    let stored: String = chunks.map(|chunk| String::from_utf8_lossy(&chunk.bytes).into_owned()).collect();
    assert!(stored.contains("marlin") && !stored.contains("swordfish"));
}

fn a_trace_has_the_same_records(scratch: &Scratch) {
    let [timed, traced] = ["time", "trace"].map(|tool| {
        scratch.observe(tool, "sh -c '(:); /bin/true; /bin/false'");
        assert!(scratch.succeed("informer report --tree").contains("false  [exit 1]"));
        processes(scratch)
            .iter()
            .map(|process| (program(process).to_owned(), process["exit"].clone()))
            .collect::<Vec<_>>()
    });
    assert_eq!(timed, traced);
}

fn processes_that_are_killed_as_they_start_are_all_recorded(scratch: &Scratch) {
    scratch.write("storm.sh", "left=300; while [ $((left -= 1)) -ge 0 ]; do sleep 60 & kill -KILL $!; done; wait");
    scratch.succeed("informer time -- sh storm.sh");
    let all = processes(scratch);
    assert_eq!(
        all.iter().filter(|process| process["signal"] == 9 && process["parent_pid"] == all[0]["pid"]).count(),
        300
    );
    assert_eq!(all.len(), 301);
}
