//! What `replay`, `report` and `--live` show.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use libtest_mimic::Trial;

use crate::support::Scratch;
use crate::{assert_holds, compile, function, rows};

pub fn trials() -> Vec<Trial> {
    crate::trials![
        the_tree_has_output_in_place_and_folds_repeats,
        output_stands_in_place_with_other_c_libraries,
        each_thread_has_its_own_lines_once,
        a_crash_shows_its_signal_and_frames,
        options_add_timestamps_and_undo_folding,
        live_prints_while_the_program_runs,
        times_add_up_and_cover_a_tail_call_into_libc,
        the_table_sorts,
        a_closed_pipe_ends_quietly,
    ]
}

/// The lines of a replay without their durations.
fn tree(scratch: &Scratch) -> String {
    let replay = scratch.succeed("informer replay");
    replay.lines().skip(1).map(|line| line.chars().skip(11).chain(['\n']).collect::<String>()).collect()
}

fn the_tree_has_output_in_place_and_folds_repeats(scratch: &Scratch) {
    compile(scratch, "chatty", "");
    scratch.observe("trace", "./chatty");
    let wanted = r"
  main() {  chatty.c:13
    buffered() {  chatty.c:4
      stdout: buffered 0
    } buffered
    pieces() {  chatty.c:5
      stdout: one 2 three
    } pieces
    hostile() {  chatty.c:6
      stderr: \x1b[2J\r\xff
    } hostile
    raw() {  chatty.c:7
      stdout: raw
    } raw
    pair() ×1,000 {  chatty.c:9
      tick() ×2  chatty.c:8
    } pair
    nap()  chatty.c:10
  } main
";
    let tree = tree(scratch);
    assert_holds(&tree, wanted);
    assert_eq!(tree.matches("stdout:").count(), 3, "the flush shows the lines again:\n{tree}");
}

fn output_stands_in_place_with_other_c_libraries(scratch: &Scratch) {
    compile(scratch, "chatty", "");
    for build in ["gcc -static", "gcc -static -s", "musl-gcc", "musl-gcc -static"] {
        scratch.build(&format!("{build} -O2 chatty.c -o chatty"));
        scratch.observe("trace", "./chatty");
        let tree = tree(scratch);
        let lines: Vec<_> = tree
            .lines()
            .map(str::trim)
            .filter(|line| line.starts_with("stdout:") || line.starts_with("stderr:"))
            .collect();
        assert_eq!(
            lines,
            ["stdout: buffered 0", "stdout: one 2 three", r"stderr: \x1b[2J\r\xff", "stdout: raw"],
            "{build}"
        );
    }
}

fn each_thread_has_its_own_lines_once(scratch: &Scratch) {
    compile(scratch, "chorus", "");
    scratch.succeed("informer trace -- ./chorus");
    let replay = scratch.succeed("informer replay");
    let threads: Vec<_> = replay.split("\n\n").filter(|thread| thread.contains("sing()")).collect();
    assert_eq!(threads.len(), 4);
    for (voice, thread) in threads.iter().enumerate() {
        let lines: Vec<_> = thread.lines().filter_map(|line| line.trim().strip_prefix("stdout: ")).collect();
        assert_eq!(lines, (0..2000).map(|line| format!("voice {voice} line {line}")).collect::<Vec<_>>());
    }
}

fn a_crash_shows_its_signal_and_frames(scratch: &Scratch) {
    compile(scratch, "chatty", "");
    assert_eq!(scratch.observe("trace", "./chatty crash").status, 128 + libc::SIGSEGV);
    let tree: String = tree(scratch).lines().map(|line| format!("{}\n", line.trim())).collect();
    assert_holds(&tree, "crash() {  chatty.c:11\n-- killed by SIGSEGV");
    let frames = tree.lines().filter_map(|line| line.strip_prefix("in ")?.split(' ').next());
    assert_eq!(frames.take(2).collect::<Vec<_>>(), ["crash", "main"]);
    assert_eq!(function(&scratch.report(), "crash")["unfinished"], 1);
}

fn options_add_timestamps_and_undo_folding(scratch: &Scratch) {
    compile(scratch, "chatty", "");
    scratch.observe("trace", "./chatty");
    let replay = scratch.succeed("informer replay --timestamps --no-fold");
    assert_eq!(replay.matches("tick()").count(), 2000);
    let times: Vec<f64> =
        replay.lines().skip(1).map(|line| line.split_whitespace().next().unwrap().parse().unwrap()).collect();
    assert!(times.is_sorted() && times[times.len() - 1] - times[0] >= 0.03, "{times:?}");
}

fn live_prints_while_the_program_runs(scratch: &Scratch) {
    compile(scratch, "steady", "");
    let mut command = scratch.command("exec informer trace --live -- ./steady > out");
    let mut informer = command.stderr(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(informer.stderr.take().unwrap()).lines().map(Result::unwrap);
    // The program ends only after its line has been seen.
    assert!(lines.any(|line| line.ends_with("stdout: running")));
    scratch.write("stop", "");
    assert!(lines.filter(|line| line.contains("step() ×")).count() > 0);
    assert!(informer.wait().unwrap().success());
}

fn times_add_up_and_cover_a_tail_call_into_libc(scratch: &Scratch) {
    compile(scratch, "chatty", "");
    scratch.observe("trace", "./chatty");
    let report = scratch.report();
    let figure = |name, key| function(&report, name)[key].as_u64().unwrap();
    assert!(figure("nap", "total_ns") >= 30_000_000 && figure("nap", "inferred_ends") == 0);
    assert_eq!(figure("pair", "total_ns"), figure("pair", "self_ns") + figure("tick", "total_ns"));
    let own: u64 = rows(&report, "/functions").iter().map(|row| row["self_ns"].as_u64().unwrap()).sum();
    assert_eq!(own, figure("_start", "total_ns"));
    assert!(own <= report["wall_ns"].as_u64().unwrap());
}

fn the_table_sorts(scratch: &Scratch) {
    compile(scratch, "chatty", "");
    scratch.observe("trace", "./chatty");
    for (column, first) in [("calls", "2,000"), ("total", "_start"), ("name", "__do_global_dtors_aux")] {
        assert_holds(scratch.succeed(&format!("informer report --sort {column}")).lines().nth(1).unwrap(), first);
    }
    assert_holds(&scratch.run("informer report --sort size").err, "Sort by one of: total, self, calls, name");
}

fn a_closed_pipe_ends_quietly(scratch: &Scratch) {
    compile(scratch, "chorus", "");
    scratch.succeed("informer trace -- ./chorus");
    let ran = scratch.run("{ informer replay; echo $? > status; } | head -1");
    assert_eq!((ran.err.as_str(), scratch.read("status").as_str()), ("", "0\n"));
}
