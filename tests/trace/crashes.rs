//! Where a program stood when a signal killed it, in every tool that records.

use libtest_mimic::Trial;
use model::{Crash, Place};

use crate::compile;
use crate::support::Scratch;

pub fn trials() -> Vec<Trial> {
    crate::trials![
        every_tool_gives_the_faulting_line_and_address,
        a_fault_is_found_under_the_handler_that_raises_it_again,
        a_fault_is_found_when_another_thread_or_moment_takes_its_signal,
        a_trap_and_a_forbidden_call_have_their_own_lines,
        an_abort_is_followed_through_libc,
        a_call_through_a_null_pointer_has_its_caller,
        an_overflowed_stack_is_cut,
        a_fault_that_the_program_survives_is_no_crash,
    ]
}

fn crashes(scratch: &Scratch, tool: &str, how: &str) -> Vec<Crash> {
    scratch.observe(&format!("{tool} -o crash.data"), &format!("./crasher {how}"));
    query::Contents::survey(std::fs::File::open(scratch.path("crash.data")).unwrap()).unwrap().crashes
}

fn crash(scratch: &Scratch, tool: &str, how: &str) -> Crash {
    let [crash] = crashes(scratch, tool, how).try_into().unwrap();
    crash
}

/// The frames in the program's own source, each with the comment on its line.
fn own_frames(scratch: &Scratch, crash: &Crash) -> Vec<String> {
    let source = scratch.read("crasher.c");
    let frames = crash.places.iter().flat_map(|place| &place.frames);
    let own = frames.filter(|frame| frame.file.as_ref().is_some_and(|file| file.ends_with("crasher.c")));
    own.map(|frame| {
        let line = source.lines().nth(frame.line.unwrap() as usize - 1).unwrap();
        let comment = line.split_once("/* ").map(|(_, comment)| format!(": {}", comment.trim_end_matches(" */")));
        frame.name.clone() + &comment.unwrap_or_default()
    })
    .collect()
}

fn is_cut(crash: &Crash) -> bool {
    crash.places.last() == Some(&Place::default())
}

const STORE: [&str; 4] = ["inlined: the store", "store: the inlined call", "crash: the call", "main"];

fn every_tool_gives_the_faulting_line_and_address(scratch: &Scratch) {
    for options in ["", "-O0 -static", "-fno-asynchronous-unwind-tables"] {
        compile(scratch, "crasher", options);
        for tool in ["trace", "heap", "time"] {
            let crash = crash(scratch, tool, "store");
            assert_eq!((crash.signal, crash.fault_address, is_cut(&crash)), (libc::SIGSEGV, Some(0x123), false));
            assert_eq!(own_frames(scratch, &crash), STORE, "{tool} {options}");
        }
    }
    let crash = crash(scratch, "time", "thread,store");
    assert_eq!(own_frames(scratch, &crash), STORE[..3]);
    assert!(crash.tid != crash.pid && !is_cut(&crash));
}

fn a_fault_is_found_under_the_handler_that_raises_it_again(scratch: &Scratch) {
    compile(scratch, "crasher", "");
    for tool in ["trace", "time"] {
        let crash = crash(scratch, tool, "caught,store");
        assert_eq!(own_frames(scratch, &crash), [&["again: the raise"][..], &STORE].concat());
        assert_eq!(crash.fault_address, Some(0x123));
    }
}

fn a_fault_is_found_when_another_thread_or_moment_takes_its_signal(scratch: &Scratch) {
    compile(scratch, "crasher", "");
    for (tool, how) in [("time", "thread,caught,passed,store"), ("trace", "caught,deferred,store")] {
        let crash = crash(scratch, tool, how);
        assert!(own_frames(scratch, &crash).contains(&STORE[0].into()), "{how}");
        assert_eq!(crash.fault_address, Some(0x123), "{how}");
    }
}

fn a_trap_and_a_forbidden_call_have_their_own_lines(scratch: &Scratch) {
    compile(scratch, "crasher", "");
    for tool in ["trace", "time"] {
        assert_eq!(own_frames(scratch, &crash(scratch, tool, "trap"))[0], "trap: the trap");
        assert_eq!(own_frames(scratch, &crash(scratch, tool, "forbid"))[0], "forbid: the forbidden call");
    }
}

fn an_abort_is_followed_through_libc(scratch: &Scratch) {
    compile(scratch, "crasher", "");
    let crash = crash(scratch, "trace", "caught,recovered,store,abort");
    assert_eq!((crash.signal, crash.fault_address, is_cut(&crash)), (libc::SIGABRT, None, false));
    assert_eq!(own_frames(scratch, &crash), ["crash", "main"]);
}

fn a_call_through_a_null_pointer_has_its_caller(scratch: &Scratch) {
    compile(scratch, "crasher", "");
    let crash = crash(scratch, "trace", "null");
    assert_eq!((crash.fault_address, &*crash.places[0].frames[0].name), (Some(0), "0x0"));
    assert_eq!(own_frames(scratch, &crash), ["crash", "main"]);
}

/// Under `trace` it is a stub or a routine that first reaches past the end.
fn an_overflowed_stack_is_cut(scratch: &Scratch) {
    for options in ["", "-O0"] {
        compile(scratch, "crasher", options);
        for (tool, how) in [("time", "overflow"), ("trace", "overflow"), ("trace", "thread,caught,overflow")] {
            let crash = crash(scratch, tool, how);
            let levels = own_frames(scratch, &crash).iter().filter(|frame| *frame == "recurse").count();
            assert!((200..300).contains(&levels) && is_cut(&crash), "{tool} {how}: {crash:?}");
            assert!(crash.fault_address.is_some());
        }
    }
}

fn a_fault_that_the_program_survives_is_no_crash(scratch: &Scratch) {
    compile(scratch, "crasher", "");
    assert_eq!(crashes(scratch, "time", "caught,recovered,store"), []);
}
