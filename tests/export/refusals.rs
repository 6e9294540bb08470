//! What `export` does when something is wrong.

use libtest_mimic::Trial;

use crate::samples::{assert_has, record};
use crate::support::Scratch;

pub fn trials() -> Vec<Trial> {
    crate::trials![a_failure_loses_nothing, cut_and_damaged_recordings, closed_pipe_is_quiet]
}

const FORMATS: [&str; 6] = ["html", "perfetto", "pprof", "folded", "callgrind", "dot"];

fn a_failure_loses_nothing(scratch: &Scratch) {
    record(scratch, "trace");
    scratch.succeed("informer heap --sample 1 -o sampled -- ./sample && echo kept > earlier");
    let files = || scratch.succeed("cksum earlier informer.data; ls");
    let before = files();
    for (options, message) in [
        ("--to html -o informer.data", "\"informer.data\" is a recording, which the export would replace"),
        ("--to html -o earlier absent", "cannot open \"absent\""),
        ("--to html -o earlier sample.c", "it is not an informer recording"),
        ("--to html -o earlier bin", "cannot read \"bin\""),
        ("--to html -o earlier informer.data sampled", "Name recordings of one tool"),
        ("--to dot -o earlier -m peak", "has no measure \"peak\"\n  Choose one of: time, calls, net."),
        ("--to folded -o earlier -m lost sampled", "the bytes lost are not known"),
        ("--to html -o absent/page", "cannot write \"absent/page\""),
        ("--to perfetto -o /dev/full", "No space left on device"),
        ("--to svg", "possible values: html, perfetto"),
    ] {
        let ran = scratch.run(&format!("informer export {options}"));
        assert_eq!(ran.status, 1, "{options}");
        assert_has(&ran.err, message);
    }
    assert_eq!(files(), before);
}

fn cut_and_damaged_recordings(scratch: &Scratch) {
    record(scratch, "trace");
    let mut bytes = std::fs::read(scratch.path("informer.data")).unwrap();
    let last = bytes.len() - 1;
    scratch.write("cut", &bytes[..last]);
    bytes[last] ^= 1;
    scratch.write("damaged", bytes);
    for format in FORMATS {
        for (recording, status, message) in [("cut", 0, "ends early"), ("damaged", 1, "fails its checksum")] {
            let ran = scratch.run(&format!("informer export --to {format} -o {format}.{recording} {recording}"));
            assert_eq!(ran.status, status);
            assert_has(&ran.err, message);
            // Folded stacks have no place for a note.
            let exported = scratch.succeed(&format!("zcat -f {format}.{recording}"));
            assert!(format == "folded" || exported.contains(message), "{format} does not say it");
        }
    }
}

fn closed_pipe_is_quiet(scratch: &Scratch) {
    record(scratch, "trace");
    let lines = FORMATS
        .iter()
        .map(|format| format!("export --to {format} -o -"))
        .chain(["completions zsh".into(), "man".into()]);
    for line in lines {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let ran = scratch.command(&format!("informer {line}")).stdout(writer).output().unwrap();
        assert_eq!((ran.status.code(), &*String::from_utf8_lossy(&ran.stderr)), (Some(0), ""), "{line}");
    }
}
