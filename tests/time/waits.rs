//! A signal that a program ignores must not cut its system calls short, although a tracee is woken for it.

use libtest_mimic::Trial;

use crate::records::compile;
use crate::support::trial;

const WHOLE: &str = "written whole\narrived whole\n";

pub fn trials() -> Vec<Trial> {
    let calls = [
        ("epoll_wait", "timed out, not early\n"),
        ("sigtimedwait", "EAGAIN, not early\n"),
        ("write", WHOLE),
        ("writev", WHOLE),
        ("sendmsg", WHOLE),
        ("handled", "EINTR\n"),
    ];
    let test = |(call, expected): (&'static str, &'static str)| {
        trial(format!("waits::{call}"), move |scratch| {
            compile(scratch, "waits", "");
            assert_eq!(scratch.succeed(&format!("informer time -- ./waits {call}")), expected);
        })
    };
    calls.map(test).into()
}
