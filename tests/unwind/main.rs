//! The unwinder beside gdb's, and the same stack as each tool sees it.

#[path = "../support/mod.rs"]
mod support;

use std::collections::BTreeMap;

use binary::Elf;
use engine::unwind::{Code, End, Frame};
use model::{Bias, TargetAddress};
use support::Scratch;

fn compile(options: &str) -> Scratch {
    let scratch = Scratch::new();
    scratch.fetch("tests/unwind/frames.c");
    scratch.build(&format!(
        "gcc -g -O2 -fno-optimize-sibling-calls -fno-builtin -Wl,-z,lazy frames.c -o frames {options}"
    ));
    scratch
}

struct Loaded(Elf, Bias);

impl Code for Loaded {
    fn elf(&self) -> &Elf {
        &self.0
    }

    fn debug_file(&self) -> Option<&Elf> {
        None
    }
}

/// That includes prologues, epilogues, the PLT, the loader's lazy binding, the vDSO and the return from a signal.
#[test]
fn backtraces_equal_gdb_s_at_every_instruction() {
    /// The registers, the stack and the backtrace.
    type Stop = (Vec<u64>, Vec<u64>, Vec<u64>);
    let scratch = compile("");
    scratch.fetch("tests/unwind/steps.py");
    scratch.succeed("gdb -batch -nx -x steps.py ./frames");
    let (starts, stops): (BTreeMap<String, u64>, Vec<Stop>) =
        serde_json::from_str(&scratch.read("stops.json")).unwrap();
    let load = |(path, start): (String, u64)| {
        let elf = Elf::open(&scratch.path(&path)).unwrap();
        let bias = Bias::between(elf.extent().start, TargetAddress(start));
        Loaded(elf, bias)
    };
    let modules: Vec<Loaded> = starts.into_iter().map(load).collect();
    let locate = |address| {
        let module = modules.iter().find(|Loaded(elf, bias)| elf.extent().contains(&bias.to_module(address)))?;
        Some((module as &dyn Code, module.1.to_module(address)))
    };
    assert!(stops.len() > 500);
    let mut wrong = Vec::new();
    for (registers, stack, mut expected) in stops {
        // No function here calls itself. On aarch64, gdb shows the caller of a lazy binding twice.
        expected.dedup();
        let innermost = Frame::innermost(registers.try_into().unwrap());
        let read = |address: TargetAddress| stack.get((address - innermost.stack()) as usize / 8).copied();
        let (frames, end) = innermost.backtrace(100, read, locate);
        let found: Vec<u64> = frames.iter().map(|frame| frame.address().shown().0).collect();
        let place = locate(innermost.address().shown()).map(|(code, address)| (code.elf().name(), address));
        if (&found, end) != (&expected, End::Outermost) {
            wrong.push(format!("at {place:?}: {found:x?} and {end:?}, but gdb has {expected:x?}"));
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

/// The callers of `bottom`, but for `next` and the C library's functions.
const CALLERS: &str = "clobbering return_in_register from_expression realigned from_other from_kept handler signalled";

fn assert_each_tool_finds(scratch: &Scratch, mode: &str, outermost: &str) {
    let expected: Vec<&str> = ["bottom"].into_iter().chain(CALLERS.split(' ')).chain(outermost.split(' ')).collect();
    let assert_names = |tool: &str, mut names: Vec<&str>| {
        names.retain(|name| expected.contains(name));
        assert_eq!(names, expected, "{tool}");
    };

    let printed =
        scratch.run(&format!("informer probe -q -e 'uprobe:./frames:bottom {{ print(ustack); }}' -- ./frames {mode}"));
    assert_eq!(printed.err, "");
    assert_names("probe", printed.out.split(['+', ' ', '\n']).collect());

    scratch.observe("heap", &format!("./frames {mode}"));
    let heap = &scratch.report()["heap"];
    let allocates = |name| heap["functions"].as_array().unwrap().iter().any(|function| function["name"] == name);
    assert_eq!(heap["cut_short_allocations"], 0);
    assert_names("heap", expected.iter().copied().filter(|&name| allocates(name)).collect());

    scratch.observe("time -o crash.data", &format!("./frames {mode} crash"));
    let report: serde_json::Value =
        serde_json::from_str(&scratch.succeed("informer report --json crash.data")).unwrap();
    let crash = &report["crashes"][0];
    assert_eq!(crash["cut_short"], false, "{crash}");
    assert_names("time", crash["frames"].as_array().unwrap().iter().filter_map(|it| it["name"].as_str()).collect());
}

#[test]
fn every_tool_follows_every_kind_of_frame() {
    let signing = cfg!(target_arch = "aarch64").then_some("-mbranch-protection=bti+pac-ret+leaf+b-key");
    for options in ["", "-static"].into_iter().chain(signing) {
        let scratch = compile(options);
        assert_each_tool_finds(&scratch, "home", "main");
        assert_each_tool_finds(&scratch, "away", "higher_stack fiber");
    }
}

#[test]
fn every_tool_reads_the_debug_frame_of_a_separate_file() {
    let scratch = compile("-fno-asynchronous-unwind-tables");
    scratch
        .build("objcopy --only-keep-debug frames frames.debug && objcopy -g --add-gnu-debuglink=frames.debug frames");
    assert_each_tool_finds(&scratch, "home", "main");
}
