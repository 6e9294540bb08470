//! Probes go into the file that a process really loads: the loader's choice of a library, or a new build.

use libtest_mimic::Trial;

use crate::probing::{COMPILE_OBJECT, assert_holds};
use crate::support::{Scratch, wait_until};

/// `lib/libz.so.1` has the soname of a library of the system's, and is called 7 times.
fn build_library(scratch: &Scratch) {
    scratch.write("z.c", "int zlibVersion(void) { return 1; } int only_ours(void) { return 2; }");
    scratch.write("user.c", "int zlibVersion(void); void use(void) { for (int i = 0; i < 7; i++) zlibVersion(); }");
    scratch.write("main.c", "void use(void); int main(void) { use(); }");
    scratch.succeed("mkdir lib real && cc -shared -fPIC -Wl,-soname,libz.so.1 z.c -o lib/libz.so.1");
}

fn libraries_are_the_loaders_choice(scratch: &Scratch) {
    build_library(scratch);
    let (direct, middle) =
        ("cc main.c user.c lib/libz.so.1", "cc -shared -fPIC user.c lib/libz.so.1 -o lib/libuser.so");
    let through = "cc main.c -Llib -luser -Wl,-rpath-link,lib -o main";
    let ways = [
        (format!("{direct} -Wl,--enable-new-dtags,-rpath,$PWD/lib -o main"), ""),
        (format!("{direct} -Wl,-rpath,'$ORIGIN/../lib' -o real/main && ln -sf real/main main"), ""),
        (format!("rm main; {direct} -o main"), "LD_LIBRARY_PATH=lib"),
        ("cp lib/libz.so.1 preloaded.so".into(), "LD_PRELOAD=./preloaded.so"),
        (format!("{middle} && {through} -Wl,--disable-new-dtags,-rpath,$PWD/lib"), ""),
        (format!("{middle} -Wl,-rpath,'$ORIGIN' && {through} -Wl,--enable-new-dtags,-rpath,$PWD/lib"), ""),
    ];
    for (build, environment) in ways {
        scratch.succeed(&build);
        for file in ["*", "libz"] {
            let script = format!("uprobe:{file}:zlibVersion, uprobe:{file}:only_ours {{ @ = count(); }}");
            let ran = scratch.run(&format!("{environment} informer probe -q -e '{script}' -- ./main"));
            assert_eq!((ran.out.trim(), &*ran.err), ("@: 7", ""), "{file} after {build}");
        }
    }
}

fn a_child_may_load_another_copy(scratch: &Scratch) {
    build_library(scratch);
    scratch.succeed(
        "cc main.c user.c lib/libz.so.1 -o main && mkdir other && cc -O2 -shared -fPIC z.c -o other/libz.so.1",
    );
    let command = "sh -c './main; LD_LIBRARY_PATH=other ./main'";
    let script = "uprobe:libz:zlibVersion { @ = count(); }";
    let ran = scratch.run(&format!("LD_LIBRARY_PATH=lib informer probe -q -e '{script}' -- {command}"));
    assert_eq!((ran.out.trim(), &*ran.err), ("@: 14", ""));
}

/// Builds `first` and `second`, whose struct, addresses and tail calls differ, and puts the first in place as `app`.
fn build_versions(scratch: &Scratch) {
    scratch.fetch("tests/probe/versions.c");
    scratch.build("cc -g -O1 -fno-section-anchors versions.c -o first && cc -g -O2 -fno-section-anchors -DSECOND versions.c -o second && cp first app");
}

const BOTH_VERSIONS: [&str; 3] = ["sh", "-c", "for build in first second first; do rm app; cp $build app; ./app; done"];

fn a_new_build_gets_its_probes(scratch: &Scratch) {
    build_versions(scratch);
    let script = "uprobe:./app:serve { @open[tid] = args.request; @sizes[func] = sum(args.request->size); }
                  uretprobe:./app:serve { printf(\"%d %d %d\\n\", @open[tid]->size, retval, *uaddr(\"version\")); delete(@open, tid); }
                  usdt:./app:app:done { @done[arg0] = count(); }";
    let ran = scratch.probe(&["-q", "-e", script], &BOTH_VERSIONS);
    let expected = "10 11 1\n20 22 2\n10 11 1\n\n\n@done[2]: 1\n@done[1]: 2\n@sizes[serve]: 40\n";
    assert_eq!((&*ran.out, &*ran.err), (expected, ""));
}

fn a_new_build_gets_an_objects_probes(scratch: &Scratch) {
    build_versions(scratch);
    let source =
        "long calls; __attribute__((section(\"uprobe/./app:serve\"))) int count(void *all) { return ++calls; }";
    scratch.write("count.c", source);
    scratch.build(&format!("{COMPILE_OBJECT} count.c"));
    assert_eq!(scratch.probe(&["-q", "count.o"], &BOTH_VERSIONS).out.trim(), "@calls: 3");
}

fn what_a_new_build_lacks_is_told(scratch: &Scratch) {
    build_versions(scratch);
    let script = "uprobe:./app:only_in_first { @gone = count(); } uprobe:./app:only_* { @[func] = count(); }";
    let ran = scratch.probe(&["-q", "-e", script], &BOTH_VERSIONS);
    assert_eq!(ran.out.trim(), "@[only_in_secon..]: 1\n@[only_in_first]: 2\n@gone: 2");
    assert_holds(&ran.err, "has no function `only_in_first`");
    assert_holds(&ran.err, "are cut, to fit the maps");
}

fn a_program_that_is_yet_to_be_built(scratch: &Scratch) {
    build_versions(scratch);
    let script =
        "config = { missing_probes = ignore } uretprobe:./fresh:serve { @[retval] = count(); print(ustack(1)); }";
    let ran = scratch.probe(&["-q", "-e", script], &["sh", "-c", "cp second fresh; ./fresh; rm fresh"]);
    assert!(ran.out.trim().starts_with("main+") && ran.out.ends_with("@[22]: 1\n") && ran.err.is_empty(), "{ran:?}");
}

fn a_rebuilt_program_under_its_name(scratch: &Scratch) {
    build_versions(scratch);
    let script = "uprobe:./app:serve { print(args.request->size); exit(); }";
    let mut informer = scratch.spawn(&format!("exec informer probe -q --name ./app -e '{script}' >out 2>err"));
    wait_until("informer", || std::fs::read_to_string(scratch.path("err")).is_ok_and(|text| text.contains("Waiting")));
    let mut app = scratch.spawn("rm app; cp second app; exec ./app for-ever");
    wait_until("a hit", || informer.try_wait().unwrap().is_some());
    assert!(app.try_wait().unwrap().is_none());
    app.kill().and_then(|()| app.wait()).unwrap();
    assert_eq!(scratch.read("out").trim(), "20");
}

fn damaged_usdt_notes_are_refused(scratch: &Scratch) {
    scratch.write("marks.c", "#include <sys/sdt.h>\nint main(void) { DTRACE_PROBE(p, one); DTRACE_PROBE(p, two); }");
    scratch.succeed(
        "cc marks.c -o marks && objcopy --dump-section .note.stapsdt=notes marks && truncate -s -8 notes &&
        objcopy --update-section .note.stapsdt=notes marks",
    );
    let ran = scratch.run("informer probe -e 'usdt:./marks:p:* { @ = count(); }' -- ./marks");
    assert_holds(&ran.err, "the USDT notes of ./marks are damaged");
}

pub fn trials() -> Vec<Trial> {
    crate::trials![
        libraries_are_the_loaders_choice,
        a_child_may_load_another_copy,
        a_new_build_gets_its_probes,
        damaged_usdt_notes_are_refused,
        a_new_build_gets_an_objects_probes,
        what_a_new_build_lacks_is_told,
        a_program_that_is_yet_to_be_built,
        a_rebuilt_program_under_its_name
    ]
}
