//! Each file in `examples/probe`, on a real program.

use libtest_mimic::Trial;

use crate::probing::{COMPILE_OBJECT, ROOT, assert_holds};
use crate::support::{Scratch, trial};

/// The example with its parameters, the command, and a part of what is printed.
#[rustfmt::skip]
const RUNS: [(&str, &[&str], &str); 11] = [
    ("opened_files.bt", &["cat", "absent"], "cat              absent: No such file or directory\n"),
    ("write_sizes.bt", &["sh", "-c", "echo hello"], "@bytes[1]:\n[4, 8)                 1 |"),
    ("programs_run.bt", &["sh", "-c", "/bin/echo a b; true"], "sh runs: /bin/echo a b\n"),
    ("sqlite_latency.bt", &["sqlite3", ":memory:", "select 6 * 7"], "@microseconds[select 6 * 7]: "),
    ("bash_lines.bt", &["sh", "-c", "echo 'echo typed' | bash --norc -i 2>/dev/null"], " echo typed\n"),
    ("malloc_stacks.bt", &["sqlite3", ":memory:", "select 1"], "        sqlite3Malloc+"),
    ("environment_reads.bt", &["ls", "/dev/null"], "@reads[QUOTING_STYLE]: 1\n"),
    ("hot_instructions.bt libc getenv", &["ls", "/dev/null"], "libc.so.6:getenv+"),
    ("allocation_sizes.c", &["ls", "/dev/null"], "@calls_by_size["),
    ("variable_names.c", &["ls", "/dev/null"], "@by_letter[Q]: 1\n"),
    ("variable_writers.bt libc optind", &["ls", "-a", "/dev/null"], "1 -> 2 in "),
];

fn run(scratch: &Scratch, file: &str) {
    let (line, command, printed) = RUNS.iter().find(|run| run.0.starts_with(file)).expect("the example has no test");
    scratch.fetch(format!("examples/probe/{file}"));
    let mut path = file;
    if file.ends_with(".c") {
        let is_native = scratch.read(file).contains("informer.h");
        let compile = if is_native {
            "informer probe --header > informer.h && cc -O2 -g -Wall -Wextra -Werror -c"
        } else {
            COMPILE_OBJECT
        };
        scratch.succeed(&format!("{compile} '{path}' -o routine.o"));
        path = "routine.o";
    }
    let ran = scratch.probe(&[path].into_iter().chain(line.split(' ').skip(1)).collect::<Vec<_>>(), command);
    assert_holds(&ran.out, printed);
    assert_eq!(ran.err, "");
}

pub fn trials() -> Vec<Trial> {
    let files = std::fs::read_dir(format!("{ROOT}/examples/probe"))
        .unwrap()
        .map(|entry| entry.unwrap().file_name().into_string().unwrap());
    files.map(|file| trial(format!("examples::{file}"), move |scratch| run(scratch, &file))).collect()
}
