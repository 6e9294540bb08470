//! `INFORMER_LOG`

use libtest_mimic::Trial;

use crate::assert_holds;
use crate::support::Scratch;

pub fn trials() -> Vec<Trial> {
    crate::trials![the_log_is_by_module_and_off_unless_asked_for, the_targets_text_stays_text_in_the_log]
}

fn log(scratch: &Scratch, setting: &str, program: &str) -> String {
    let ran = scratch.run(&format!("{setting} informer trace -- {program} hello"));
    assert_eq!((ran.status, &*ran.out), (0, "hello\n"));
    ran.err.lines().filter(|line| line.starts_with('[')).map(|line| format!("{line}\n")).collect()
}

fn the_log_is_by_module_and_off_unless_asked_for(scratch: &Scratch) {
    assert_eq!(log(scratch, "env -u INFORMER_LOG", "/bin/echo"), "");
    let all = log(scratch, "INFORMER_LOG=debug", "/bin/echo");
    assert_holds(&all, "DEBUG engine::session");
    assert_holds(&all, "sites placed");
    let one = log(scratch, "INFORMER_LOG=engine::modules=trace", "/bin/echo");
    assert!(one.contains("sites placed") && one.lines().all(|line| line.contains(" engine::modules")), "{one}");
}

fn the_targets_text_stays_text_in_the_log(scratch: &Scratch) {
    scratch.succeed("cp /bin/echo 'clear\x1b[2J'");
    let log = log(scratch, "INFORMER_LOG=trace", "./clear*");
    assert!(log.contains("clear") && !log.contains('\x1b'), "{log}");
}
