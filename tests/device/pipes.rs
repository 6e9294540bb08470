//! `-o -`, and `-` as the recording to read.

use libtest_mimic::Trial;

use crate::assert_holds;
use crate::support::Scratch;

pub fn trials() -> Vec<Trial> {
    crate::trials![
        each_tool_records_to_standard_output,
        output_keeps_its_place_and_its_stream,
        each_reader_takes_standard_input,
        a_probe_has_standard_output_to_itself,
        the_command_does_not_get_the_pipe,
        a_place_that_would_spoil_the_recording_is_refused,
        the_command_outlasts_the_reader,
        standard_input_may_be_a_socket,
        a_stream_takes_the_last_moments_once,
    ]
}

fn build(scratch: &Scratch) {
    scratch.fetch("tests/device/sensor.c");
    scratch.build("gcc -O2 -g sensor.c -o whole && strip whole -o sensor");
}

fn each_tool_records_to_standard_output(scratch: &Scratch) {
    build(scratch);
    for tool in ["trace", "trace --last 1min", "profile", "heap", "time"] {
        let record = format!("informer {tool} -o - -- ./sensor");
        for line in [format!("{record} >informer.data"), format!("{{ {record}; echo $? >&2; }} | cat >informer.data")] {
            let ran = scratch.run(&line);
            ["reading 0\nreading 1\nreading 2\n", "calibrated\n"].iter().for_each(|part| assert_holds(&ran.err, part));
            assert!(ran.status == 3 || ran.err.ends_with("\n3\n"), "{ran:?}");
            assert_eq!(scratch.report()["complete"], true, "{line}");
            assert_eq!(scratch.succeed("rm informer.data; ls"), "bin\nsensor\nsensor.c\nwhole\n");
        }
    }
}

fn output_keeps_its_place_and_its_stream(scratch: &Scratch) {
    build(scratch);
    let replay = scratch.succeed("informer trace -o - -- ./sensor | informer replay --symbols whole -F main -");
    let mut lines = replay.lines();
    for part in
        ["poll_sensor()", "stdout: reading 0", "poll_sensor()", "stdout: reading 1", "settle()", "stderr: calib"]
    {
        assert!(lines.any(|line| line.contains(part)), "no {part:?} in its place in:\n{replay}");
    }
}

fn each_reader_takes_standard_input(scratch: &Scratch) {
    build(scratch);
    scratch.run("informer trace -- ./whole");
    for reader in ["replay", "report", "report --processes", "export --to folded", "diff informer.data"] {
        let from_file = scratch.succeed(&format!("informer {reader} informer.data"));
        for line in [format!("cat informer.data | informer {reader} -"), format!("informer {reader} - <informer.data")]
        {
            assert_eq!(scratch.succeed(&line).replace("/dev/stdin", "informer.data"), from_file, "{line}");
        }
    }
}

fn a_probe_has_standard_output_to_itself(scratch: &Scratch) {
    build(scratch);
    let ran = scratch.run("informer probe -q -o - -e 'uprobe:./whole:poll_sensor { @ = count(); }' -- ./whole");
    assert_eq!(ran.out.trim(), "@: 3", "{ran:?}");
    assert_holds(&ran.err, "reading 2\n");
}

fn the_command_does_not_get_the_pipe(scratch: &Scratch) {
    let ran =
        scratch.run("{ readlink /proc/self/fd/3 3>&1 >pipe; informer time -q -o - -- ls -l /proc/self/fd; } | cat");
    let pipe = scratch.read("pipe");
    assert!(pipe.starts_with("pipe:") && ran.err.contains(" 1 -> ") && !ran.err.contains(&pipe), "{}", ran.err);
}

fn a_place_that_would_spoil_the_recording_is_refused(scratch: &Scratch) {
    scratch.succeed("echo precious >notes");
    for (line, reason) in [
        ("informer time -o - -- touch ran 2>&1 | cat", "standard error goes where the recording does"),
        ("script --quiet --command 'informer time -o - -- touch ran' /dev/null", "standard output is a terminal"),
        ("informer time -o - -- cp notes ran 2>&1 >>notes", "standard output goes to"),
    ] {
        assert_holds(&scratch.run(line).out, reason);
    }
    assert_eq!(scratch.succeed("ls; cat notes"), "bin\nnotes\nprecious\n");
}

fn the_command_outlasts_the_reader(scratch: &Scratch) {
    let command = "sh -c 'until [ -e left ]; do sleep 0.1; done; echo done'";
    let ran =
        scratch.run(&format!("informer time -o - -- {command} | {{ head -c 16 >/dev/null; exec <&-; : >left; }}"));
    ["done\n", "Broken pipe"].iter().for_each(|part| assert_holds(&ran.err, part));
}

fn standard_input_may_be_a_socket(scratch: &Scratch) {
    build(scratch);
    scratch.run("informer trace -- ./whole");
    for reader in ["report -", "diff --old - --new informer.data"] {
        let (mut near, far) = std::os::unix::net::UnixStream::pair().unwrap();
        std::io::copy(&mut std::fs::File::open(scratch.path("informer.data")).unwrap(), &mut near).unwrap();
        drop(near);
        let ran =
            scratch.command(&format!("informer {reader}")).stdin(std::os::fd::OwnedFd::from(far)).output().unwrap();
        assert!(ran.status.success(), "{ran:?}");
    }
}

fn a_stream_takes_the_last_moments_once(scratch: &Scratch) {
    let line = "informer trace --last 1min -o - -- sh -c 'kill -USR1 $PPID; sleep 1' >informer.data";
    assert_holds(&scratch.run(line).err, "holds the moments that were written before");
    assert!(!scratch.succeed("informer report 2>&1").contains("damaged"));
}
