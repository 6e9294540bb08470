//! The cache of analysed code changes nothing but the time.

use libtest_mimic::Trial;

use crate::calls;
use crate::support::Scratch;

pub fn trials() -> Vec<Trial> {
    crate::trials![
        a_cached_run_writes_the_same_patches,
        a_plan_serves_other_numbers_of_functions,
        a_file_that_is_rebuilt_in_place_is_analysed_again,
        entries_that_cannot_be_trusted_are_ignored,
        a_folder_that_cannot_be_written_is_no_error,
        many_informers_share_it,
        a_cached_unwind_table_gives_the_same_stacks,
    ]
}

const SOURCE: &str = "
    __attribute__((noipa)) int first(int n) { return n + 1; }
    __attribute__((noipa)) int second(int n) { return n + 2; }
    int main(void) { for (int i = 0; i < 7; i++) CALLED(i); }";

/// A static program is large enough to be cached.
fn build(scratch: &Scratch, called: &str) {
    scratch.write("program.c", SOURCE);
    scratch.succeed(&format!("cc -O2 -static -Wl,--build-id=none -DCALLED={called} program.c -o {called}"));
}

/// Gives the log, and how many entries were used.
fn trace(scratch: &Scratch, rest: &str) -> (String, usize) {
    let log = "INFORMER_LOG=engine::cache=debug,engine::space::changes=trace";
    let ran = scratch.run(&format!("XDG_CACHE_HOME=$PWD/cache {log} informer trace {rest}"));
    assert_eq!(ran.status, 0, "{}", ran.err);
    let used = ran.err.matches(" is used").count();
    (ran.err, used)
}

fn a_cached_run_writes_the_same_patches(scratch: &Scratch) {
    build(scratch, "first");
    let run = |options: &str| {
        let (log, used) = trace(scratch, &format!("{options} -- ./first"));
        let edits: Vec<_> =
            log.lines().filter(|line| line.contains("becomes")).map(|line| line.split_once("] ").unwrap().1).collect();
        assert!(edits.len() > 100 && calls(&scratch.report(), "first") == 7);
        (edits.join("\n"), used)
    };
    let (fresh, _) = run("--no-cache");
    assert!(!scratch.path("cache").exists());
    assert!([run(""), run(""), run("--no-cache")] == [(fresh.clone(), 0), (fresh.clone(), 2), (fresh, 0)]);
    // Other sites need another plan, and more answers.
    let (filtered, _) = run("--no-cache -F main");
    assert!([run("-F main"), run("-F main")] == [(filtered.clone(), 1), (filtered, 2)]);
}

fn a_plan_serves_other_numbers_of_functions(scratch: &Scratch) {
    ["first", "second"].iter().for_each(|called| build(scratch, called));
    trace(scratch, "-- sh -c './first; ./second'");
    let (log, _) = trace(scratch, "-- sh -c './second; ./second; ./first'");
    assert!(!log.contains("is not used"), "an entry was missed");
    assert_eq!(["first", "second"].map(|name| calls(&scratch.report(), name)), [7, 14]);
}

fn a_file_that_is_rebuilt_in_place_is_analysed_again(scratch: &Scratch) {
    ["first", "second"].iter().for_each(|called| build(scratch, called));
    scratch.succeed("test $(stat -c %s first) = $(stat -c %s second) && cp -p first program");
    trace(scratch, "-- ./program");
    scratch.succeed("cat second > program && touch -r first program");
    assert_eq!(trace(scratch, "-- ./program").1, 0);
    assert_eq!(calls(&scratch.report(), "second"), 7);
}

fn entries_that_cannot_be_trusted_are_ignored(scratch: &Scratch) {
    build(scratch, "first");
    trace(scratch, "-- ./first");
    let mut spoilers = vec![
        "for file in *; do printf spoilt | dd of=$file bs=1 seek=999 conv=notrunc status=none; done",
        "truncate -s 9 *",
        "set -- *; mv $1 swap; mv $2 $1; mv swap $2",
        "chmod g+w *",
        "for file in *; do mv $file ../$file; ln -s ../$file .; done",
        "for file in *; do rm $file; mkfifo $file; done",
    ];
    spoilers.extend(crate::support::is_root().then_some("chown 1 * && chmod a+r *"));
    for spoil in spoilers {
        scratch.build(&format!("cd cache/informer && {spoil}"));
        assert_eq!(trace(scratch, "-- ./first").1, 0, "after {spoil}");
        assert_eq!(calls(&scratch.report(), "first"), 7);
        assert_eq!(trace(scratch, "-- ./first").1, 2, "they were not replaced after {spoil}");
    }
}

fn a_folder_that_cannot_be_written_is_no_error(scratch: &Scratch) {
    build(scratch, "first");
    scratch.succeed("mkdir -p closed/informer && chmod a-w closed/informer && touch file");
    for home in ["$PWD/closed", "$PWD/file", "/nonexistent/folder"] {
        let ran = scratch.run(&format!("XDG_CACHE_HOME={home} informer trace -- ./first"));
        assert!(ran.status == 0 && !ran.err.contains("cache"), "{}", ran.err);
        assert_eq!(calls(&scratch.report(), "first"), 7);
    }
}

fn many_informers_share_it(scratch: &Scratch) {
    build(scratch, "first");
    scratch.succeed(
        "for rank in 1 2 3 4 5 6; do XDG_CACHE_HOME=$PWD/cache informer trace -o $rank -- ./first & done; wait",
    );
    let merged = serde_json::from_str(&scratch.succeed("informer report --json 1 2 3 4 5 6")).unwrap();
    assert_eq!(calls(&merged, "first"), 42);
    assert_eq!(scratch.succeed("ls cache/informer | wc -l").trim(), "2");
    assert_eq!(trace(scratch, "-- ./first").1, 2);
}

fn a_cached_unwind_table_gives_the_same_stacks(scratch: &Scratch) {
    scratch.fetch("examples/shop.c");
    scratch.succeed("cc -g shop.c -o shop");
    let log = "INFORMER_LOG=engine::cache=debug";
    let stacks = |options: &str| {
        let ran = scratch.run(&format!("XDG_CACHE_HOME=$PWD/cache {log} informer heap {options} -- ./shop"));
        (scratch.succeed("informer export --to folded"), ran.err.contains(" is used") && !ran.err.contains("not used"))
    };
    let (fresh, _) = stacks("--no-cache");
    assert!(fresh.contains(";main;load "), "{fresh}");
    assert_eq!([stacks(""), stacks("")], [(fresh.clone(), false), (fresh, true)]);
}
