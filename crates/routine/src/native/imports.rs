//! The functions that a native routine may call and does not define: the helpers, and what compilers call by themselves.

use crate::Helper;
use crate::arch::{Lifter, Native};
use crate::instruction::{Operation, Size};
use crate::meaning::{Address, Cell, Meaning, Sequel, Service, Term, Writer};
use crate::watch::Detail;

pub(super) const HELP: &str = "define it in the object; `informer probe --header` lists what else a routine may call";

/// By their names in `bpf-helpers(7)`, without `bpf_`.
const HELPERS: [(&str, Helper); 29] = [
    ("map_lookup_elem", Helper::Lookup),
    ("map_update_elem", Helper::Update),
    ("map_delete_elem", Helper::Delete),
    ("for_each_map_elem", Helper::ForEach),
    ("loop", Helper::Repeat),
    ("probe_read", Helper::Read),
    ("probe_read_user", Helper::Read),
    ("probe_read_kernel", Helper::Read),
    ("copy_from_user", Helper::Read),
    ("probe_read_str", Helper::ReadString),
    ("probe_read_user_str", Helper::ReadString),
    ("probe_read_kernel_str", Helper::ReadString),
    ("strncmp", Helper::CompareStrings),
    ("ktime_get_ns", Helper::Clock),
    ("ktime_get_boot_ns", Helper::Clock),
    ("ktime_get_coarse_ns", Helper::Clock),
    ("get_prandom_u32", Helper::Random),
    ("get_smp_processor_id", Helper::Cpu),
    ("get_current_pid_tgid", Helper::PidTid),
    ("get_current_uid_gid", Helper::UidGid),
    ("get_current_comm", Helper::Name),
    ("get_stack", Helper::Stack),
    ("get_func_ip", Helper::Address),
    ("get_attach_cookie", Helper::Cookie),
    ("ringbuf_output", Helper::Output),
    ("ringbuf_reserve", Helper::Reserve),
    ("ringbuf_submit", Helper::Submit),
    ("ringbuf_discard", Helper::Discard),
    ("perf_event_output", Helper::PerfOutput),
];

/// Where code that is compiled with a stack protector may find its canary.
pub(super) const CANARY: &str = "__stack_chk_guard";

/// Whether it is how a failed check ends a program, in C or in Rust's `core`.
fn is_failure(name: &str) -> bool {
    let is_core = name.contains("4core") && (name.contains("panic") || name.contains("_fail"));
    is_core || matches!(name, "__stack_chk_fail" | "__stack_chk_fail_local" | "__assert_fail")
}

/// The meaning of one stage of an import. A function with a loop has several, which `at` counts with its offset.
pub(super) fn meaning(name: &str, at: Address) -> Option<Meaning> {
    let writer = &Writer::default();
    let arguments = Native::ARGUMENTS.map(|cell| writer.get(cell));
    let [first, second, third, ..] = arguments;
    let helper = HELPERS.iter().find(|(known, _)| name.strip_prefix("bpf_") == Some(known));
    // The verifier does the work of the forms that `_FORTIFY_SOURCE` asks for.
    let result = match (name.strip_prefix("__").and_then(|it| it.strip_suffix("_chk")).unwrap_or(name), helper) {
        (_, Some(&(_, helper))) => writer.helper(helper, &arguments[..helper.arguments().len()]),
        ("bpf_trace_vprintk", _) => writer.call(Service::Printk, &arguments[..4]),
        ("memcpy" | "memmove", _) => {
            writer.helper(Helper::Gather, &[first, third, second]);
            first
        }
        ("memset", _) => {
            writer.helper(Helper::Fill, &[first, third, second.cut(Size::Byte) * (u64::MAX / 255)]);
            first
        }
        ("informer_old_value", _) => writer.helper(Helper::OldValue, &[first, second]),
        ("informer_watched", _) => writer.helper(Helper::Hit, &[writer.constant(Detail::Watched as u64)]),
        ("__popcountdi2", _) => first.apply(Operation::Ones, true, 0),
        ("memcmp" | "bcmp" | "strcmp" | "strncmp" | "strlen" | "strnlen", _) => {
            return Some(scan(name, at, writer, arguments));
        }
        _ if is_failure(name) => return Some(writer.finish(Sequel::Abandon)),
        _ => Native::support(name, writer)?,
    };
    writer.set(Native::RESULT, result);
    Native::leave(writer);
    Some(writer.finish(Sequel::Return))
}

/// A loop over the bytes of one or two arguments. The verifier follows it like the routine's own.
fn scan<'a>(name: &str, at: Address, writer: &'a Writer, [first, second, third, ..]: [Term<'a>; 5]) -> Meaning {
    const INDEX: Cell = Native::SCRATCH[0];
    // The result's own cell may hold an argument.
    const RESULT: Cell = Native::SCRATCH[1];
    const TEST_COUNT: i64 = 1;
    const DONE: i64 = 5;
    let (index, measures) = (writer.get(INDEX), name.ends_with("len"));
    let stage = |offset| writer.address(Address { offset, ..at }).made;
    let byte = |text: Term<'a>| (text + index).load(Size::Byte);
    let done_if = |holds: Term| Sequel::Branch(holds.made, stage(DONE));
    let sequel = match at.offset {
        0 => {
            writer.set(INDEX, 0);
            Sequel::Next
        }
        TEST_COUNT => {
            writer.set(RESULT, if measures { index } else { writer.constant(0) });
            if matches!(name, "strcmp" | "strlen") {
                Sequel::Next
            } else {
                done_if(index.equals(if measures { second } else { third }))
            }
        }
        2 if !measures => {
            writer.set(RESULT, (byte(first) - byte(second)).cut(Size::Word));
            done_if(byte(first).equals(byte(second)).equals(0))
        }
        // The two are equal here, so the end of either string bounds the loop.
        3 if name.starts_with("str") => done_if(byte(first).equals(0)),
        4 => {
            writer.set(INDEX, index + 1);
            Sequel::Jump(stage(TEST_COUNT))
        }
        DONE => {
            writer.set(Native::RESULT, writer.get(RESULT));
            Native::leave(writer);
            Sequel::Return
        }
        _ => Sequel::Next,
    };
    writer.finish(sequel)
}
