//! The closing summary and `informer report`.

use libtest_mimic::Trial;

use crate::support::Scratch;

pub fn trials() -> Vec<Trial> {
    crate::trials![
        report_repeats_the_summary,
        the_summary_needs_no_file,
        an_interpreter_is_listed_with_its_script,
        tables_sort_by_any_column
    ]
}

/// The runs and the name in each row of the table of programs.
fn programs(text: &str) -> Vec<String> {
    let rows = text.lines().skip_while(|line| !line.ends_with("  program")).skip(1).take_while(|line| !line.is_empty());
    rows.map(|row| format!("{} {}", row.split_whitespace().next().unwrap(), row.rsplit("  ").next().unwrap())).collect()
}

fn report_repeats_the_summary(scratch: &Scratch) {
    let summary = scratch.observe("time", "sh -c '/bin/true; /bin/true; /bin/false'").err;
    let views = summary.split("informer: ").nth(1).unwrap();
    let report = scratch.succeed("informer report");
    assert!(views.contains("Slowest commands") && views.contains("Cores busy"), "{views}");
    let rest = report.strip_prefix(views).unwrap_or_else(|| panic!("{views}{report}"));
    assert!(rest.contains("2× true") && rest.contains("decided the wall time (an estimate"), "{rest}");
}

fn the_summary_needs_no_file(scratch: &Scratch) {
    let summary = scratch.observe("time -o /dev/null", "sh -c '/bin/true; /bin/true; :'").err;
    assert!(programs(&summary).contains(&"2 true".into()) && !summary.contains("Wrote"), "{summary}");
    assert_eq!(scratch.observe("time --quiet", "true").err, "");
}

fn an_interpreter_is_listed_with_its_script(scratch: &Scratch) {
    scratch.write("direct", "#!/bin/bash -e\n");
    scratch.write("a_name_longer_than_a_thread_s", "#!/usr/bin/env bash\n");
    scratch.write("all.sh", "./direct; ./direct x; ./a_name_*; bash -o errexit direct; bash -c : direct; :");
    scratch.build("chmod +x direct a_name_*");
    scratch.succeed("informer time -- bash all.sh");
    let rows = programs(&scratch.succeed("informer report --sort name"));
    assert_eq!(rows, ["1 bash", "1 bash a_name_longer_than_a_thread_s", "1 bash all.sh", "3 bash direct", "1 env"]);
}

fn tables_sort_by_any_column(scratch: &Scratch) {
    scratch.write("all.sh", "/bin/true; /bin/true; dd if=/dev/zero of=/dev/null bs=20M count=1; :");
    scratch.succeed("informer time -- bash all.sh");
    let first = |column| programs(&scratch.succeed(&format!("informer report --top 1 --sort {column}"))).remove(0);
    let columns = ["runs", "peak", "written", "start", "wall"];
    assert_eq!(columns.map(first), ["2 true", "1 dd", "1 dd", "1 bash all.sh", "1 bash all.sh"]);
    let refused = scratch.run("informer report --sort calls");
    assert!(refused.status == 1 && refused.err.contains("runs, user, system, share, peak"), "{refused:?}");
}
