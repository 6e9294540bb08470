//! bpftrace's manual, entry by entry: its `docs/stdlib.md`, its `docs/language.md` and its man page, as of 0.27.
//!
//! Each entry has a case of its name in `manual/`. A case is a list of steps, each followed by all that it must print.
//! Blank lines and spaces at the end of a line do not count.
//!
//! | `## NAME` | Starts a case. |
//! | `> CODE` | Runs as `begin`, in the interpreter, and as a uprobe, in machine code. `HERE` marks the probe in a whole script. |
//! | `@ CODE` | Runs as `ring_up` of `till.c` is entered. |
//! | `x SCRIPT` | Is refused. |
//! | `$ LINE` | Runs in the shell, where `probe` is `informer probe -q`. |
//! | `! TEXT` | Is part of the errors, which must otherwise be empty. |
//! | `? STATUS` | Is the status, which is otherwise 0. |

use libtest_mimic::Trial;

use crate::probing::{ROOT, assert_holds};
use crate::support::{Ran, Scratch, trial};

/// Each file of cases, with the entries that it must have.
const ENTRIES: [(&str, &str); 3] = [
    (
        "library",
        "assert, assert_str, assert_userspace_probe, bswap, buf, cat, cgroup, cgroup_path, cgroupid, check_key, \
        clear, comm, config, container_of, cpid, cpu, curtask, default_str_length, delete, dw_ustack, elapsed, \
        elf_info, elf_is_exe, errorf, exit, fail, find, func, getopt, gid, globmatch, has_cpid, has_key, is_array, \
        is_err, is_integer, is_literal, is_ptr, is_str, is_unsigned_integer, jiffies, join, kaddr, kfunc_allowed, \
        kfunc_exist, kptr, kstack, ksym, leader_comm, leader_tid, len, macaddr, memcmp, memcmp_record, ncpus, nsecs, \
        ntop, numaid, offsetof, override, path, pcomm, percpu_kaddr, pid, ppid, print, printf, probe, probetype, \
        pton, rand, reg, retval, signal, signal_name, signal_thread, sizeof, skboutput, socket_cookie, \
        static_assert, str, str_concat, strcap, strcontains, strerror, strftime, strlen, strncmp, strstr, \
        syscall_name, system, tid, time, typeof, uaddr, uid, unwatch, uptr, usdt_arg, usermode, username, ustack, \
        usym, warnf, write_user, zero, avg, count, hist, lhist, max, min, stats, sum, tseries",
    ),
    (
        "language",
        "action blocks, argN, args, arrays, named parameters, positional parameters, comments, conditionals, \
        config block, data types, predicates, floating-point, identifiers, imports, return, literals, for, while, \
        unroll, macros, arithmetic operators, logical operators, bitwise operators, relational operators, \
        assignment operators, increment and decrement, address operator, block expressions, preamble, pointers, \
        records, structs, tuples, type conversion, array casts, variables, map declarations, maps without keys, \
        map keys, per-thread variables, address spaces, BPFTRACE_HAVE_BTF, map printing, PERCPU types, \
        cache_user_symbols, cpp_demangle, lazy_symbolication, license, log_size, max_bpf_progs, max_cat_bytes, \
        max_map_keys, max_probes, max_strlen, missing_probes, on_stack_limit, perf_rb_pages, print_maps_on_exit, \
        show_debug_info, stack_mode, str_trunc_trailer, unstable features, begin, end, test, bench, self, hardware, \
        interval, iter, fentry, fexit, kprobe, kretprobe, profile, rawtracepoint, software, tracepoint, uprobe, \
        uretprobe, usdt, watchpoint",
    ),
    (
        "options",
        "-B, -c, -d, --debuginfo, --dry-run, -e, -f, --fmt, -h, -I, --include, --info, -k, -l, --no-feature, \
        --no-warnings, --probe-filter, --traceable-functions, -o, -p, -q, --unsafe, --usdt-file-activation, -V, -v, \
        --test, --bench, program files, BPFTRACE_BTF, BPFTRACE_KERNEL_BUILD, BPFTRACE_KERNEL_SOURCE, \
        BPFTRACE_VMLINUX, BPFTRACE_COLOR, C_INCLUDE_PATH",
    ),
];

fn is_step(line: &str) -> bool {
    ["> ", "@ ", "x ", "$ "].iter().any(|mark| line.starts_with(mark))
}

/// Each run that a step stands for.
fn runs(scratch: &Scratch, step: &str) -> Vec<Ran> {
    let probed = |script: &str| scratch.probe(&["-q", "-e", script], &["./till"]);
    match step.split_at(2) {
        ("> ", code) => {
            let script = if code.contains("HERE") { code.into() } else { format!("HERE {{ {code} }}") };
            ["begin", "uprobe:./till:main"].map(|probe| probed(&script.replace("HERE", probe))).into()
        }
        ("@ ", code) => vec![probed(&format!("uprobe:./till:ring_up {{ {code} }}"))],
        ("x ", script) => vec![scratch.execute(&["informer", "probe", "-e", script, "--", "echo", "started"])],
        (_, line) => vec![scratch.run(&format!("probe() {{ informer probe -q \"$@\"; }}; {line}"))],
    }
}

fn check(scratch: &Scratch, case: &str) {
    let lines: Vec<&str> = case.lines().collect();
    assert!(lines.len() > 1 && is_step(lines[0]), "the case has no step, or expects nothing");
    if case.contains("till") || lines.iter().any(|line| line.starts_with("> ") || line.starts_with("@ ")) {
        scratch.fetch("tests/probe/manual/till.c");
        scratch.succeed("cc -g -pthread -Wl,--build-id=sha1 till.c -o till");
    }
    for step in lines.chunk_by(|_, next| !is_step(next)) {
        let marked = |mark| step.iter().filter_map(move |line| line.strip_prefix(mark));
        let usual = if step[0].starts_with('x') { 125 } else { 0 };
        let status = marked("? ").next().map_or(usual, |status| status.parse().unwrap());
        let expected: Vec<_> = step[1..].iter().copied().filter(|line| !line.starts_with(['!', '?'])).collect();
        for ran in runs(scratch, step[0]) {
            let printed: Vec<_> = ran.out.lines().map(str::trim_end).filter(|line| !line.is_empty()).collect();
            assert_eq!((&printed, ran.status), (&expected, status), "{}\n{}", step[0], ran.err);
            marked("! ").for_each(|part| assert_holds(&ran.err, part));
            assert_eq!(ran.err.is_empty(), marked("! ").next().is_none(), "{}\n{}", step[0], ran.err);
        }
    }
}

pub fn trials() -> Vec<Trial> {
    let mut trials = Vec::new();
    for (file, entries) in ENTRIES {
        let text = format!("\n{}", std::fs::read_to_string(format!("{ROOT}/tests/probe/manual/{file}.txt")).unwrap());
        let cases: Vec<_> = text.split("\n## ").filter_map(|case| case.split_once('\n')).collect();
        let entries: Vec<_> = entries.split(", ").collect();
        assert!(cases.iter().all(|(name, _)| entries.contains(name)), "{file}.txt has a case for no entry");
        for entry in entries {
            let case = cases.iter().find(|(name, _)| *name == entry).map_or(String::new(), |(_, case)| (*case).into());
            let name = format!("manual::{file}::{}", entry.replace(' ', "_"));
            trials.push(trial(name, move |scratch| check(scratch, &case)));
        }
    }
    trials
}
