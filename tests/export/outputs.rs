//! No output of any command costs the user a file.

use libtest_mimic::Trial;

use crate::samples::{assert_has, record};
use crate::support::{Scratch, is_root, wait_until};

pub fn trials() -> Vec<Trial> {
    crate::trials![
        no_input_is_replaced,
        no_file_of_a_running_process_is_replaced,
        the_earlier_recording_is_kept,
        no_other_file_is_lost,
        a_second_run_is_not_refused,
        anothers_file_in_a_sticky_folder_stays,
        descriptors_are_written_in_place,
        one_name_has_one_writer,
        an_export_is_as_private_as_its_recordings,
        a_size_limit_is_an_error,
        the_command_inherits_its_signals,
        a_signal_leaves_no_file,
    ]
}

fn no_input_is_replaced(scratch: &Scratch) {
    record(scratch, "trace");
    scratch.succeed(
        "cp sample own; mv -f own sample; ln sample hard; ln -s sample soft
         echo true > plain; printf '#!/bin/sh\\n' > script; mkdir tools; echo true > tools/bare
         chmod +x script tools/bare; cp informer.data run; cp run run.old; ln -s plain alias
         echo all: > Makefile",
    );
    let files =
        || scratch.succeed("cksum Makefile sample.c sample plain script tools/bare run run.old informer.data; ls -A");
    let before = files();
    for (line, role) in [
        ("trace -o sample -- ./sample", "a program"),
        ("heap -o hard -- ./sample", "a program"),
        ("time -o soft -- env ./sample", "a program"),
        ("trace --last 1s -o script -- true", "a script"),
        ("time -o tools/bare -- bare", "the program"),
        ("time -o alias -- sh plain", "named in the command"),
        ("time -o plain -- sh -c 'cat <plain'", "named in the command"),
        ("time -o run -- dd if=run", "an earlier recording, and named in the command\n  Remove it"),
        ("time -o Makefile -- make", "a makefile"),
        ("export --to dot -o sample.c", "a source file"),
        ("time -o plain -- cat <plain", "standard input"),
        ("time -o plain -- echo >>plain", "standard output"),
        ("trace -o new.log --log ./new.log -- true", "--log"),
        ("time -o run -- cat run.old", "run.old\" is an earlier recording"),
        ("export --to dot -o sample", "a program"),
        ("export --to dot -o run", "a recording"),
        ("report >> informer.data", "the recording that is read"),
        ("symbolize -e sample plain >> plain", "the log that is read"),
    ] {
        let ran = scratch.run(&format!("PATH=$PATH:tools informer {line}"));
        assert!([1, 125].contains(&ran.status), "{line}");
        assert_has(&ran.err, role);
    }
    assert_eq!(files(), before);
}

fn no_file_of_a_running_process_is_replaced(scratch: &Scratch) {
    scratch.succeed("echo 'echo up; read line' > serve; mkfifo pipe");
    let mut server = scratch.spawn("exec sh serve <>pipe >log");
    wait_until("it is up", || !scratch.read("log").is_empty());
    let ran = ["serve", "log"].map(|name| scratch.run(&format!("informer time -o {name} -p {}", server.id())));
    server.kill().and_then(|()| server.wait()).unwrap();
    ran.iter().for_each(|ran| assert_has(&ran.err, "in use by the process"));
}

fn the_earlier_recording_is_kept(scratch: &Scratch) {
    let word = |name| scratch.succeed(&format!("informer report --json {name} | grep -m1 -o 'word[0-9]'"));
    let both = || word("informer.data.old") + &word("informer.data");
    scratch.succeed("touch informer.data; informer time -- echo word1; ! test -e informer.data.old");
    scratch.succeed("informer heap -- echo word2");
    assert_eq!(both(), "word1\nword2\n");
    assert_eq!(scratch.run("informer trace -- ./absent").status, 127);
    assert_eq!(both(), "word1\nword2\n");
    scratch.succeed("ln -s informer.data link; informer trace --last 1s -o link -- echo word3; test -L link");
    assert_eq!(both(), "word2\nword3\n");
}

fn no_other_file_is_lost(scratch: &Scratch) {
    scratch.succeed("echo mine > notes");
    let record = || scratch.run("informer time -q -o notes -- true").err;
    assert_has(&record(), "\"notes\" is not a recording. It will be kept as");
    assert_has(&record(), "notes.old.1\", since");
    assert_has(&record(), "notes.old.2\", since");
    assert_eq!(scratch.read("notes.old"), "mine\n");
    scratch.succeed("informer report notes notes.old.1 notes.old.2 && mv notes.old.1 notes.old");
    assert_eq!(record(), "");
}

fn a_second_run_is_not_refused(scratch: &Scratch) {
    scratch.write("Makefile", ".PHONY: check\ncheck:\n\t@echo checked\n");
    for _ in 0..3 {
        assert_eq!(scratch.succeed("informer time -o check -- make -s check"), "checked\n");
        scratch.succeed("informer time -- ls -d *");
    }
    assert_has(&scratch.run("informer time -- cp informer.data copy").err, "is an earlier recording");
}

/// Only root can make the files of a second user.
fn anothers_file_in_a_sticky_folder_stays(scratch: &Scratch) {
    if !is_root() {
        return;
    }
    scratch.succeed("informer time -o mine -- true");
    scratch.build("chmod +t . && cp mine mine.old && cp mine theirs && chmod 644 mine.old theirs");
    assert_has(&scratch.run("informer time -o mine -- true").err, "mine.old\" is another user's");
    scratch.succeed("cmp mine.old mine.old.1");
    let ran = scratch.run("informer trace --last 1s -o theirs -- echo ran");
    assert_eq!((ran.status, &*ran.out), (125, ""));
    assert_has(&ran.err, "Name another file with -o.");
}

fn descriptors_are_written_in_place(scratch: &Scratch) {
    scratch.succeed("informer time -- true");
    for (line, written) in [
        ("time -q -o /dev/stdout -- true >>log", "informer"),
        ("time -q -o /proc/self/fd/4 -- true 4>>log", "informer"),
        ("export --to dot -o /dev/fd/3 3>>log", "digraph"),
        ("export --to dot -o /dev/stderr 2>>log", "digraph"),
        ("probe -o /dev/fd/3 -e 'BEGIN { printf(\"begun\") }' -- true 3>>log", "begun"),
    ] {
        scratch.succeed(&format!("echo before > log; informer {line} && ! test -e log.old"));
        assert!(scratch.read("log").starts_with("before\n"), "{line}");
        assert_has(&scratch.read("log"), written);
    }
    scratch.succeed("{ informer export --to dot -o /dev/fd/3; echo after >&3; } 3>log");
    assert!(scratch.read("log").ends_with("}\nafter\n"));
    assert_has(&scratch.run("informer export --to dot -o /dev/fd/3 3<log").err, "not open for writing");
}

fn one_name_has_one_writer(scratch: &Scratch) {
    for first in ["time", "trace --last 1s"] {
        let inner = "informer time -o ./r\"\".data -- true; echo $?; informer time -o other -- true; echo $?";
        let ran = scratch.run(&format!("informer {first} -o r.data -- sh -c '{inner}'"));
        assert_eq!((ran.status, &*ran.out), (0, "125\n0\n"), "{}", ran.err);
        assert_has(&ran.err, "another informer is writing to \"./r.data\"");
    }
    scratch.succeed("informer time -o /dev/null -- informer time -o /dev/null -- true");
}

fn an_export_is_as_private_as_its_recordings(scratch: &Scratch) {
    scratch.succeed("informer time -o a -- true; cp a b");
    for (setup, mode) in [
        ("chmod 600 a b", "600"),
        ("chmod 644 a b", "644"),
        ("chmod 640 b", "640"),
        ("umask 077", "600"),
        ("chmod 600 b; touch open; chmod 666 open; ln -s open page", "600"),
    ] {
        let line = format!("umask 022; rm -f page; {setup}; informer export --to html -o page a b; stat -Lc %a page");
        assert_eq!(scratch.succeed(&line).trim(), mode, "{setup}");
    }
}

fn a_size_limit_is_an_error(scratch: &Scratch) {
    record(scratch, "trace");
    scratch.succeed("mkdir out; echo kept > out/page");
    for line in [
        "export --to html -o out/page",
        "report --json > json",
        "report -D 9",
        "man --dir out",
        "gotcha install --prefix out",
    ] {
        let ran = scratch.run(&format!("ulimit -f 1; TMPDIR=out informer {line}"));
        assert_eq!(ran.status, 1, "{line}");
        assert_has(&ran.err, "File too large");
    }
    assert_eq!(scratch.succeed("find out -type f; cat out/page"), "out/page\nkept\n");
}

fn the_command_inherits_its_signals(scratch: &Scratch) {
    scratch.observe("time", "grep -E '^Sig(Blk|Ign)' /proc/self/status");
}

/// While the export waits for its second recording, the first turns into a pipe, at which it then blocks for good.
fn a_signal_leaves_no_file(scratch: &Scratch) {
    scratch.succeed("informer time -o a -- true; mkdir out; mkfifo pipe");
    let mut export = scratch.spawn("exec informer export --to html -o out/page a pipe 2>errors");
    scratch.succeed("exec 3>pipe; mv a b; mkfifo a; cat b >&3");
    wait_until("the draft is there", || scratch.path("out").read_dir().unwrap().count() == 1);
    scratch.succeed(&format!("kill {}", export.id()));
    assert_eq!(std::os::unix::process::ExitStatusExt::signal(&export.wait().unwrap()), Some(libc::SIGTERM));
    assert_has(&scratch.read("errors"), "SIGTERM came before");
    assert_eq!(scratch.succeed("ls -A out"), "");
}
