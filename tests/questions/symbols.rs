//! A stripped program's recording, read with its symbols from a folder or from debuginfod.

use std::net::TcpListener;
use std::process::{Child, Stdio};

use libtest_mimic::Trial;

use crate::support::{Scratch, wait_until};
use crate::{assert_holds, compile, flat, report, rows};

pub fn trials() -> Vec<Trial> {
    crate::trials![
        a_folder_gives_what_the_unstripped_file_would,
        another_build_is_refused,
        a_heap_recording_gets_names_too,
        debuginfod_gives_names_when_reading_and_recording,
    ]
}

/// Leaves a stripped `program`, and its unstripped file under another name in `desk`.
fn build_and_strip(scratch: &Scratch, source: &str) {
    compile(scratch, "gcc -O2 -g -w", source);
    scratch.build("mkdir -p desk/deep && cp program desk/deep/firmware.elf && strip program");
}

fn a_folder_gives_what_the_unstripped_file_would(scratch: &Scratch) {
    build_and_strip(scratch, "layers.c");
    scratch.succeed("informer trace -o whole.data -- desk/deep/firmware.elf && informer trace -- ./program");
    let described = |options| {
        let report = report(scratch, &format!("-F main --sort name {options}"));
        rows(&report, "/functions")
            .iter()
            .map(|row| ["name", "file", "line", "calls"].map(|key| row[key].clone()))
            .collect()
    };
    let wanted: Vec<_> = described("whole.data");
    assert!(wanted.len() > 10 && wanted.iter().all(|row| row[2].is_u64()));
    assert_eq!(described("--symbols desk"), wanted);
    scratch.build("mkdir split && objcopy --only-keep-debug desk/deep/firmware.elf split/a && cp program split/b");
    assert_eq!(described("--symbols split"), wanted);
    assert_holds(
        &scratch.succeed("informer export --symbols desk --to folded -o out && cat out"),
        "main;parse;token;leaf ",
    );
    assert_holds(&scratch.run("informer report -F main").err, "Give --symbols");
}

fn another_build_is_refused(scratch: &Scratch) {
    build_and_strip(scratch, "library.c");
    scratch.succeed("informer trace -- ./program 1");
    scratch.build("mkdir stale empty && gcc -O1 -g -w library.c -o stale/program -lm");
    let refused = scratch.run("informer replay --symbols stale");
    assert_eq!((refused.status, &*refused.out), (1, ""));
    assert_holds(&refused.err, "stale/program is refused: its build id does not match");
    assert_holds(&flat(scratch, "--symbols stale --symbols desk"), "compare()");
    assert_holds(&scratch.run("informer report --symbols empty").err, "--symbols has no file for any module");
    assert_holds(&scratch.run("informer report --symbols missing").err, "cannot use --symbols \"missing\"");
}

fn a_heap_recording_gets_names_too(scratch: &Scratch) {
    build_and_strip(scratch, "library.c");
    scratch.succeed("informer heap -- ./program 1");
    let has_main = |options| rows(&report(scratch, options), "/heap/functions").iter().any(|row| row["name"] == "main");
    assert_eq!(["", "--symbols desk"].map(has_main), [false, true]);
}

struct Server(Child);

impl Drop for Server {
    fn drop(&mut self) {
        _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

fn debuginfod_gives_names_when_reading_and_recording(scratch: &Scratch) {
    build_and_strip(scratch, "reshaped.c");
    scratch.succeed("informer trace -- ./program 1234");
    let port = TcpListener::bind("127.0.0.1:0").and_then(|listener| listener.local_addr()).unwrap().port();
    let mut command = scratch.command(&format!("exec debuginfod -p {port} -d :memory: -c 1 -F desk"));
    let server = Server(command.env_remove("DEBUGINFOD_URLS").stderr(Stdio::null()).spawn().unwrap());
    let with_server = |cache: &str, line: &str| {
        let variables =
            format!("DEBUGINFOD_URLS=http://127.0.0.1:{port}/ DEBUGINFOD_CACHE_PATH={cache} no_proxy=127.0.0.1");
        scratch.run(&format!("export {variables}; {line}"))
    };
    let is_indexed = || with_server("probe", "rm -rf probe; debuginfod-find debuginfo ./program").status == 0;
    wait_until("debuginfod has read its folder", is_indexed);

    assert_holds(&with_server("cache", "informer replay").out, "inner()  reshaped.c:");
    with_server("second", "informer trace -o typed.data --args parsed -- ./program 1234");
    assert_holds(&flat(scratch, "typed.data"), "parsed(text=\"1234\") = 1234");
    drop(server);
    let cached = with_server("cache", "informer replay");
    assert!(cached.out.contains("inner()") && cached.err.is_empty(), "{cached:?}");
    let down = with_server("third", "informer replay");
    assert!(down.status == 0 && down.out.contains("program+0x"), "{down:?}");
    assert_holds(&down.err, &format!("The debuginfod server http://127.0.0.1:{port} gave no symbols"));
}
