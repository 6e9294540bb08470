//! Counts on real programs, against callgrind's and strace's.

use std::collections::BTreeMap;

use libtest_mimic::Trial;

use crate::support::Scratch;

/// The lines of a map of counts.
fn counts(output: &str) -> BTreeMap<String, u64> {
    let entry = |line: &str| {
        line.strip_prefix("@[")?.split_once("]: ").map(|(key, count)| (key.to_owned(), count.parse().unwrap()))
    };
    output.lines().filter_map(entry).collect()
}

/// SQLite's bytecode engine has thousands of instructions, and a jump table.
fn every_instruction_as_callgrind(scratch: &Scratch) {
    const FUNCTION: &str = "sqlite3VdbeExec";
    let query = "create table t(a, b); with recursive n(i) as (select 1 union all select i + 1 from n where i < 200) \
                 insert into t select i % 7, 'row' || i from n; select a, count(*), max(b) from t group by a order by 2;";
    let command = ["sqlite3", "-init", "/dev/null", ":memory:", query];
    let options = [
        "--tool=callgrind",
        "--callgrind-out-file=profile",
        "--dump-instr=yes",
        "--dump-line=no",
        "--compress-pos=no",
        "--compress-strings=no",
        "--skip-plt=no",
    ];
    assert_eq!(scratch.execute(&[&["valgrind"], &options[..], &command].concat()).status, 0);
    // On aarch64, callgrind takes some jumps for calls, and so gives instructions to the wrong function.
    let symbol =
        scratch.succeed(&format!("nm -DS $(ldd /usr/bin/sqlite3 | grep -o '/.*libsqlite3[^ ]*') | grep -w {FUNCTION}"));
    let [entry, size] = [0, 1].map(|place| u64::from_str_radix(symbol.split(' ').nth(place).unwrap(), 16).unwrap());
    let (mut expected, mut inside, mut is_call) = (BTreeMap::<u64, u64>::new(), false, false);
    for line in scratch.read("profile").lines() {
        inside = line.strip_prefix("ob=").map_or(inside, |object| object.contains("libsqlite3"));
        // The line after `calls=` holds the callee's cost.
        if !std::mem::replace(&mut is_call, line.starts_with("calls="))
            && let Some((address, count)) =
                line.strip_prefix("0x").filter(|_| inside).and_then(|rest| rest.split_once(' '))
        {
            *expected.entry(u64::from_str_radix(address, 16).unwrap()).or_default() += count.parse::<u64>().unwrap();
        }
    }
    expected.retain(|address, _| (entry..entry + size).contains(address));
    let expected: BTreeMap<_, _> =
        expected.into_iter().map(|(address, count)| ((address - entry).to_string(), count)).collect();
    let ran = scratch.probe(
        &["-e", &format!("let @ = hash(20000); uprobe:libsqlite3:{FUNCTION}+* {{ @[probe] = count(); }}")],
        &command,
    );
    let mut counted: BTreeMap<_, _> = counts(&ran.out)
        .into_iter()
        .map(|(probe, count)| (probe.rsplit('+').next().unwrap().to_owned(), count))
        .collect();
    assert!(expected.len() > 1000);
    // For the same reason, it gives a few to the wrong library.
    let before = counted.len();
    counted.retain(|offset, _| expected.contains_key(offset) || !cfg!(target_arch = "aarch64"));
    assert!(before - counted.len() < 8);
    assert_eq!((counted, &*ran.err), (expected, ""));
}

fn system_calls_as_strace(scratch: &Scratch) {
    scratch.succeed("mkdir tree; for n in 1 2 3 4 5; do seq ${n}000 >tree/$n; done");
    for command in [
        &["ls", "-lR", "tree"][..],
        &["sqlite3", "-init", "/dev/null", "", "create table t(a); select 1;"],
        &["sh", "-c", "cat tree/1; wc tree/*"],
    ] {
        assert_eq!(
            scratch.execute(&[&["strace", "-f", "-qq", "-e", "signal=none", "-o", "calls"], command].concat()).status,
            0
        );
        let mut expected = BTreeMap::<String, u64>::new();
        // The first line is the `execve` that starts the command.
        for line in scratch.read("calls").lines().skip(1).filter(|line| !line.contains(" resumed>")) {
            *expected.entry(line.split_whitespace().nth(1).unwrap().split('(').next().unwrap().into()).or_default() +=
                1;
        }
        let is_unseen = cfg!(target_arch = "aarch64") && expected.remove("rt_sigreturn").is_some();
        for script in [
            "t:raw_syscalls:sys_enter { @[syscall_name(args.id)] = count(); }",
            "t:syscalls:sys_enter_* { @[syscall_name(args.__syscall_nr)] = count(); }",
        ] {
            let ran = scratch.probe(&["-e", script], command);
            assert_eq!(
                (counts(&ran.out), ran.err.contains("`rt_sigreturn`")),
                (expected.clone(), is_unseen),
                "{command:?}"
            );
        }
        expected.retain(|call, _| !["execve", "exit_group", "rt_sigreturn"].contains(&&**call));
        assert_eq!(
            counts(
                &scratch.probe(&["-e", "t:raw_syscalls:sys_exit { @[syscall_name(args.id)] = count(); }"], command).out
            ),
            expected
        );
    }
}

pub fn trials() -> Vec<Trial> {
    crate::trials![every_instruction_as_callgrind, system_calls_as_strace]
}
