//! The hazards of aarch64, and the idioms of its compilers and linkers.

use model::{Extent, IndexWidth, ModuleAddress, Origin};
use patch::arch::{FunctionPointer, Inspect, Native};
use patch::{Analysis, Callee, Function, Plan, Skip};

use super::{Module, assert_untouched};

pub const MACROS: &str = r"
.arch armv8.8-a+sve+memtag
.macro address register, label
  adrp \register, \label; add \register, \register, :lo12:\label
.endm
";

impl Module {
    /// Mapping symbols tell its code from its data.
    fn marked(source: &str, options: &str) -> Self {
        let mut module = Self::build(source, options);
        module.stripped.data_in_code = module.labels.data_in_code.clone();
        module
    }

    fn all(&self, labels: &[&str]) -> Vec<ModuleAddress> {
        labels.iter().map(|label| self.at(label)).collect()
    }

    fn function<'a>(&self, analysis: &'a Analysis<'_>, name: &str) -> &'a Function {
        &analysis.functions[analysis.function_at(self.at(name)).expect(name)]
    }

    fn returns_of(&self, name: &str) -> Vec<ModuleAddress> {
        self.analysed(|analysis| self.function(analysis, name).returns.clone())
    }
}

fn is_edited(plan: &Plan, address: ModuleAddress) -> bool {
    plan.edits.iter().any(|edit| edit.address == address)
}

#[test]
fn restartable_sequences_stay_as_the_kernel_knows_them() {
    let in_section = |name| format!(".section {name}, \"aw\"; .balign 32; .quad 0, start, committed - start, abort");
    let filled_in = "function fill; address x0, start; adr x1, abort; ret; end fill".to_string();
    for (signature, descriptor, options) in [
        ("0xd428bc00", in_section("__rseq_cs"), "-shared"),
        ("0xd503201f", in_section(".data"), "-shared"),
        ("0xd428bc00", in_section(".data"), "-no-pie"),
        ("0xd428bc00", filled_in, "-shared"),
    ] {
        let source = format!(
            "function f; retry: mov x2, 1; arm: str x3, [x0]; start: ldr x2, [x1]; add x2, x2, 1; str x2, [x1]
             committed: nop; ret; end f; signature: .inst {signature}; abort: b retry; {descriptor}"
        );
        let module = Module::build(&source, options);
        let (plan, outcomes) = module.plan(&["f", "arm", "start"]);
        assert_eq!(outcomes, [Ok(()), Err(Skip::Restartable), Err(Skip::Restartable)], "{descriptor}");
        assert_untouched(&plan, module.at("arm")..module.at("committed"));
        assert_untouched(&plan, module.at("signature")..module.at("abort"));
        assert_untouched(&plan, module.at("abort")..module.at("abort") + 4);
    }
}

#[test]
fn data_in_code_is_left_alone() {
    // Each word of it looks like `ret`.
    let data = "data: .word 0xd65f03c0, 0xd65f03c0; after:";
    let build = |body: &str, build: fn(&str, &str) -> Module| {
        let module = build(&format!("function g; brk 0; end g; function f; {body}; end f"), "-shared");
        let (plan, outcomes) = module.plan(&["f", "data"]);
        assert!(outcomes[0].is_ok() && outcomes[1].is_err(), "{body}: {outcomes:?}");
        assert_untouched(&plan, module.at("data")..module.at("after"));
        assert_eq!(module.returns_of("f"), [module.at("exit")], "{body}");
    };
    for body in [
        format!("ldr x0, data; cbz x0, exit; bl g; {data}; exit: ret"),
        format!("b 1f; {data}; 1: ldr d0, data; exit: ret"),
        format!("adr x1, data; ldp w0, w1, [x1]; cbz x0, exit; bl g; nop; {data}; exit: ret"),
        format!("address x1, data; ldr x0, [x1]; cbz x0, exit; br x2; {data}; exit: ret"),
        format!("mov x9, x30; bl after; {data}; mov x0, x30; exit: ret x9"),
        format!("nop; exit: ret; {data}"),
    ] {
        build(&body, Module::build);
    }
    build(&format!("cbnz x0, 1f; exit: ret; 1: bl g; {data}"), Module::marked);
}

#[test]
fn an_instruction_that_is_spelled_as_data_stays_and_control_goes_on() {
    let module = Module::marked("function f; nop; data: .word 0x8b010000; exit: ret; end f", "-shared");
    let (plan, outcomes) = module.plan(&["f", "exit"]);
    assert_eq!(outcomes, [Ok(()); 2]);
    assert_untouched(&plan, module.at("data")..module.at("exit"));
}

#[test]
fn a_function_with_undecodable_bytes_is_skipped() {
    let module = Module::build("function f; mov x0, 0; .inst 0x02000000; ret; end f; after:", "-shared");
    let (plan, outcomes) = module.plan(&["f"]);
    assert_eq!(outcomes, [Err(Skip::Undecodable)]);
    assert_untouched(&plan, module.at("f")..module.at("after"));
}

#[test]
fn a_sequence_has_no_site_inside_and_moves_whole() {
    for (sequence, length) in [
        ("ldaxr w1, [x0]; inside: cmp w1, w2; b.ne after; stlxr w3, w4, [x0]", 4),
        ("ldxp x1, x2, [x0]; inside: stxp w3, x2, x1, [x0]", 2),
        ("movprfx z0, z1; inside: add z0.s, p0/m, z0.s, z2.s", 2),
        ("movprfx z0.s, p0/z, z1.s; inside: add z0.s, p0/m, z0.s, z2.s", 2),
        ("cpyp [x0]!, [x1]!, x2!; cpym [x0]!, [x1]!, x2!; inside: cpye [x0]!, [x1]!, x2!", 3),
        ("setp [x0]!, x1!, x2; inside: setm [x0]!, x1!, x2; sete [x0]!, x1!, x2", 3),
    ] {
        let module = Module::build(&format!("function f; {sequence}; after: ret; end f"), "-shared");
        let (plan, outcomes) = module.plan(&["f", "inside", "after"]);
        assert_eq!(outcomes, [Ok(()), Err(Skip::InSequence), Ok(())], "{sequence}");
        let copies = &plan.origins[..length];
        assert!(copies.windows(2).all(|two| two[0].copy + u32::from(two[0].length) == two[1].copy), "{sequence}");
        assert_eq!(plan.edits.iter().map(|edit| edit.address).collect::<Vec<_>>(), module.all(&["f", "after"]));
    }
}

#[test]
fn a_sequence_whose_store_comes_first_stays_in_place() {
    let source = "function f; nop; b load; store: stxr w3, w2, [x0]; cbz w3, done
                  load: ldxr w1, [x0]; test: cmp w1, w4; b.eq store; failed: clrex; done: ret; end f";
    let module = Module::build(source, "-shared");
    let (plan, outcomes) = module.plan(&["store", "test", "load", "failed"]);
    assert_eq!(outcomes, [Err(Skip::InSequence), Err(Skip::InSequence), Ok(()), Ok(())]);
    assert_untouched(&plan, module.at("load")..module.at("failed"));
}

#[test]
fn pads_stay_and_their_sites_follow_them() {
    for pad in ["bti c", "paciasp", "pacibsp", "bti c; paciasp", "bti jc"] {
        let source = format!("function f; {pad}; body: subs x0, x0, 1; again: b.ne body; exit: retaa; end f");
        let module = Module::build(&source, "-shared");
        let (plan, outcomes) = module.plan(&["f"]);
        assert_eq!((outcomes, module.returns_of("f")), (vec![Ok(())], vec![module.at("exit")]));
        assert_untouched(&plan, module.at("f")..module.at("body"));
        // The loop must get past the entry's site.
        assert!(module.all(&["body", "again", "exit"]).into_iter().all(|address| is_edited(&plan, address)), "{pad}");
    }
    let module = Module::build("function f; bti c; end f; function g; bti c; ret; end g", "-shared");
    assert_eq!(module.plan(&["f", "g"]).1, [Err(Skip::Immovable), Ok(())]);
}

#[test]
fn a_system_call_stays_and_has_its_number() {
    let source = "function f; mov w8, 63; cbz x0, first; mov x1, 0; first: svc 0; after: cmn x0, 4; b.eq first
                  mov x19, 64; mov x8, x19; second: svc 0; cbz x0, 1f; mov x8, 65; 1: nop; third: svc 0; ret; end f
                  function restorer; mov x8, 139; last: svc 0; end restorer
                  function set; write: msr tpidr_el0, x3; ret; end set";
    let module = Module::build(source, "-shared");
    let (plan, outcomes) = module.plan(&["first", "after", "second", "third", "write", "restorer", "last"]);
    assert_eq!(outcomes, [&[Ok(()); 5][..], &[Err(Skip::Immovable); 2]].concat());
    let calls = module.all(&["first", "second", "third", "last"]);
    calls.iter().for_each(|&call| assert_untouched(&plan, call..call + 4));
    module.analysed(|analysis| {
        let found: Vec<_> = analysis.system_calls.iter().map(|call| (call.address, call.number)).collect();
        assert_eq!(found, calls.iter().copied().zip([Some(63), Some(64), None, Some(139)]).collect::<Vec<_>>());
        assert_eq!(analysis.thread_pointer_writes, [(module.at("write"), 3)]);
    });
    assert_eq!(patch::kernel_suspects(&module.stripped), [calls, module.all(&["write"])].concat());
}

#[test]
fn each_form_of_jump_table_leads_to_its_cases() {
    let scaled = "(a - base) / 4, (b - base) / 4";
    let gcc = |load, extend| format!("{load}; adr x2, base; add x1, x2, w1, {extend} 2");
    let llvm = |load| format!("adr x1, base; {load}; add x1, x1, x2, lsl 2");
    for (dispatch, entries) in [
        (gcc("ldrb w1, [x19, w0, uxtw]", "sxtb"), format!(".byte {scaled}")),
        (gcc("ldrh w1, [x19, w0, uxtw 1]", "sxth"), format!(".hword {scaled}")),
        (gcc("ldr w1, [x19, w0, uxtw 2]", "sxtw"), format!(".word {scaled}")),
        (llvm("ldrb w2, [x19, x0]").replace("base", "a"), ".byte 0, (b - a) / 4".into()),
        (llvm("ldrh w2, [x19, x0, lsl 1]").replace("base", "a"), ".hword 0, (b - a) / 4".into()),
        ("adr x1, base; ldrsw x2, [x19, x0, lsl 2]; add x1, x1, x2".into(), ".word a - base, b - base".into()),
        ("add x1, x19, x0, lsl 2; ldr w2, [x1]; add x1, x1, w2, sxtw".into(), ".word a - ., b - .".into()),
        ("ldrsw x1, [x19, x0, lsl 2]; add x1, x1, x19".into(), ".word a - table, b - table".into()),
    ] {
        for way in ["", "str x19, [sp]; bl g; ldr x19, [sp]"] {
            let source = format!(
                "function g; ret; end g
                 function f; adrp x19, table; cbz x3, 1f; b 1f; a: ret; 1: add x19, x19, :lo12:table; {way}
                 cmp w0, 1; b.hi other; {dispatch}; br x1; base: brk 0; b: ret; other: ret; end f
                 .section .rodata; table: {entries}; .fill 16, 1, 0x7f"
            );
            let module = Module::build(&source, "-shared");
            assert_eq!(module.returns_of("f"), module.all(&["a", "b", "other"]), "{dispatch} {way}");
        }
    }
}

#[test]
fn an_address_is_seen_when_its_halves_are_apart() {
    for taker in [
        "adrp x0, g; mov x1, 1; cbz x2, 1f; add x0, x0, :lo12:g; 1: ret",
        "b 2f; 1: add x0, x19, :lo12:g; ret; 2: adrp x19, g; b 1b",
        "adrp x0, g; str x0, [sp]; bl h; ldr x1, [sp]; add x0, x1, :lo12:g; ret",
    ] {
        let local = |name| format!(".type {name}, @function; {name}: .cfi_startproc; ret; .cfi_endproc");
        let module = Module::build(&format!("function f; {taker}; end f; {}; {}", local("g"), local("h")), "-shared");
        let is_pointed_at = |name| module.analysed(|analysis| analysis.is_pointed_at(module.function(analysis, name)));
        assert_eq!(["g", "h"].map(is_pointed_at), [true, false], "{taker}");
    }
}

#[test]
fn calls_of_imports_name_their_slots() {
    let source = "function f; bti c; bl import; adrp x1, :got:import; ldr x1, [x1, :got_lo12:import]; blr x1
                  adrp x19, :got:import; ldr x19, [x19, :got_lo12:import]; looped: blr x19; cbnz x0, looped; b import; end f";
    for options in ["-shared", "-shared -Wl,-z,force-bti,-z,pac-plt 2>/dev/null"] {
        let module = Module::build(source, options);
        let elf = &module.stripped;
        let is_import = |slot| elf.relocations().iter().any(|it| it.slot == slot && it.symbol.is_some());
        module.analysed(|analysis| {
            let function = module.function(analysis, "f");
            let calls: Vec<_> = analysis.calls(function).map(|(_, callee)| callee).collect();
            assert!(calls.len() == 3 && calls.iter().all(|&it| matches!(it, Callee::Slot(slot) if is_import(slot))));
            assert_eq!((function.continues_through.len(), function.calls_without_frame), (1, true));
            let hoisted = Native::calls_through_registers(elf, analysis.instructions(function), is_import);
            assert!(hoisted.iter().any(|&(call, _)| call == module.at("looped")));
        });
    }
}

#[test]
fn what_the_linker_moves_for_an_erratum_stays_part_of_its_function() {
    let source = ".balign 4096; function f; .fill 1022, 4, 0xd503201f
                  adrp x0, far; ldr x1, [x2]; moved: ldr x0, [x0, :lo12:far]; exit: ret; end f; .data; far: .quad 0";
    let mut module = Module::build(source, "-shared -Wl,--fix-cortex-a53-843419=adrp");
    for _ in ["stripped", "with symbols"] {
        module.analysed(|analysis| {
            let [function] = &analysis.functions[..] else { panic!("{:x?}", analysis.functions) };
            assert!(function.tail_jumps.is_empty() && function.returns == [module.at("exit")]);
            assert_eq!(analysis.instructions(function).filter(|&address| address > module.at("exit")).count(), 2);
        });
        std::mem::swap(&mut module.labels, &mut module.stripped);
        module.labels.symbols = module.stripped.symbols.clone();
    }
}

#[test]
fn a_short_function_that_jumps_to_just_after_its_caller_stays_one() {
    let source = "function f; add x0, x0, 1; b g; end f; function h; ret; end h; function g; mov x1, 3; b h; end g";
    Module::build(source, "-shared").analysed(|analysis| assert_eq!(analysis.functions.len(), 3));
}

#[test]
fn a_function_that_is_marked_as_a_signal_s_frame_is_one() {
    let module = Module::build("function f; .cfi_signal_frame; mov x0, 1; ret; end f", "-shared");
    let entries = module.analysed(|analysis| analysis.functions.iter().map(|it| it.entry).collect::<Vec<_>>());
    assert_eq!(entries, [module.at("f")]);
}

#[test]
fn a_module_too_large_for_one_branch_has_two_islands() {
    let source = "function low; mov x0, 1; b high; end low; .balign 64
                  .section .near, \"ax\"; function hopping; mov x1, 1; ret; end hopping
                  .section .middle, \"ax\"; function lost; mov x1, 1; ret; end lost
                  .section .far, \"ax\"; function high; mov x1, 1; ret; end high";
    let starts = "-shared -Wl,--section-start=.near=0x7800000,--section-start=.middle=0x11000000,--section-start=.far=0x22000000";
    let mut module = Module::build(source, starts);
    module.stripped.symbols = module.labels.symbols.clone();
    let (plan, outcomes) = module.plan(&["low", "hopping", "lost", "high"]);
    assert_eq!(outcomes, [Ok(()), Ok(()), Err(Skip::OutOfReach), Ok(())]);
    assert_eq!((plan.islands.len(), plan.hops.len()), (2, 2));
    assert!(plan.islands[0].near.end < module.at("hopping") && plan.islands[1].near.start == module.at("high"));
    // The linker's veneer is no function.
    module.analysed(|analysis| {
        assert_eq!(analysis.functions.len(), 4);
        assert_eq!(module.function(analysis, "low").continues_in, [3]);
    });
}

#[test]
fn a_switch_of_stacks_is_told_from_the_end_of_a_frame() {
    for (body, saves) in [
        ("ldr x4, [x0, 104]; eor x5, x4, x3; mov sp, x5", Some(false)),
        ("mov x2, sp; str x2, [x0]; ldr x2, [x1]; mov sp, x2", Some(true)),
        ("mov x4, sp; mov sp, x0; ldp x19, x20, [sp]; add sp, sp, 16", Some(true)),
        ("mov x4, 0; cbz x0, 1f; ldr x4, [x0]; 1: add sp, sp, x4", Some(false)),
        ("ldr x0, [x29, 24]; ldr x0, [x0, 16]; mov sp, x0", Some(false)),
        ("ldp x0, x1, [sp]; mov x2, sp; str x2, [x0]; ldr x2, [x1]; mov sp, x2", Some(true)),
        ("mov x0, sp; bl f; mov sp, x0", Some(false)),
        ("mov sp, x29", None),
        ("mov x19, sp; sub sp, sp, x0; bl f; mov sp, x19", None),
        ("mov x8, sp; sub x8, x8, x0; and x8, x8, -16; mov sp, x8", None),
        ("ldur x8, [x29, -24]; mov sp, x8", None),
        ("mov x12, 8192; sub sp, sp, x12; bl f; mov x12, 8192; add sp, sp, x12", None),
    ] {
        let module = Module::build(&format!("function f; {body}; exit: ret; end f"), "-shared");
        let found = module.analysed(|it| it.stack_switches.iter().map(|it| (it.after, it.saves_old_stack)).next());
        assert_eq!(found, saves.map(|saves| (module.at("exit"), saves)), "{body}");
        assert!(saves.is_none() || !patch::stack_switch_suspects(&module.stripped).is_empty(), "{body}");
    }
    let source = "function set; ldr x2, [x0]; mov sp, x2; br x30; end set
                  function swap; adr x3, resumed; mov x2, sp; str x2, [x0]; mov x0, x1; call: bl set; b .
                  resumed: ret; end swap";
    let module = Module::build(source, "-shared");
    assert_eq!(module.analysed(|analysis| analysis.stack_switches[0].saving_call), Some(module.at("call")));
    assert_eq!(module.returns_of("swap"), [module.at("resumed")]);
}

#[test]
fn each_form_of_address_is_described() {
    let (read, write, both) = ((true, false), (false, true), (true, true));
    let forms = [
        ("ldrb w0, [x1, 5]", Some((5, 1, read))),
        ("str x0, [x1, 4088]", Some((4088, 8, write))),
        ("ldursh x0, [x1, -3]", Some((-3, 2, read))),
        ("str q0, [x1, -16]!", Some((-16, 16, write))),
        ("ldr s0, [x1], 4", Some((0, 4, read))),
        ("stp w0, w2, [x1, -8]", Some((-8, 8, write))),
        ("ldp q0, q1, [x1, 64]", Some((64, 32, read))),
        ("ldpsw x0, x2, [x1, 8]", Some((8, 8, read))),
        ("st4 {v0.4s-v3.4s}, [x1], x2", Some((0, 64, write))),
        ("ld1 {v0.8b-v2.8b}, [x1]", Some((0, 24, read))),
        ("ld2 {v0.h, v1.h}[3], [x1]", Some((0, 4, read))),
        ("st1 {v0.d}[1], [x1]", Some((0, 8, write))),
        ("ld1r {v0.4s}, [x1]", Some((0, 4, read))),
        ("stlrh w0, [x1]", Some((0, 2, write))),
        ("ldapr x0, [x1]", Some((0, 8, read))),
        ("stlur w0, [x1, -4]", Some((-4, 4, write))),
        ("ldaddal w0, w2, [x1]", Some((0, 4, both))),
        ("swpb w0, w2, [x1]", Some((0, 1, both))),
        ("casp x2, x3, x4, x5, [x1]", Some((0, 16, both))),
        ("ldraa x0, [x1, -16]", Some((-16, 8, read))),
        ("prfm pldl1keep, [x1]", None),
        ("stg x0, [x1]", None),
        ("stp x29, x30, [sp, -16]!", None),
        ("add x0, x1, x2", None),
        ("ld1sh z0.s, p1/z, [x1]", Some((0, 2, read))),
        ("st3w {z0.s-z2.s}, p0, [x1, 3, mul vl]", Some((0, 12, write))),
        ("str p3, [x1]", Some((0, 1, write))),
        (".arch_extension memtag; stz2g x0, [x1, 32]", Some((32, 32, write))),
        ("stzg x0, [x1], 16", Some((0, 16, write))),
    ];
    let others =
        "indexed: ldr w0, [x1, w2, sxtw 2]; literal: ldr x0, f; zero: dc zva, x3; scatter: st1b z0.d, p0, [x1, z1.d]
                  swap: ldaxr w0, [x1]; cbnz w0, failed; stxr w3, w2, [x1]; stored: nop; failed: ret";
    let module = Module::build(&format!("f: {}; {others}", forms.map(|form| form.0).join(";")), "-shared");
    let uses = |at: ModuleAddress, count| Native::memory_uses(&module.labels, (0..count).map(move |it| at + 4 * it));
    for (place, (form, expected)) in (0..).zip(forms) {
        let access = uses(module.at("f") + 4 * place, 1).next().map(|used| used.accesses.unwrap()[0]);
        assert!(access.is_none_or(|access| access.base == Some(1) && access.index.is_none()), "{form}");
        assert_eq!(access.map(|it| (it.offset, it.size, (it.reads, it.writes))), expected, "{form}");
    }
    let [indexed, literal, zero, scatter, swap] = &uses(module.at("indexed"), 9).collect::<Vec<_>>()[..] else {
        panic!()
    };
    let [indexed, literal, zero] = [indexed, literal, zero].map(|used| used.accesses.as_ref().unwrap()[0]);
    assert_eq!((indexed.index, indexed.index_width), (Some((2, 4)), IndexWidth::SignedHalf));
    assert_eq!((literal.origin, literal.offset as u64), (Origin::Module, module.at("f").0));
    assert_eq!((zero.base, zero.extent), (Some(3), Extent::ZeroedBlock));
    assert!(scatter.accesses.is_none() && scatter.writes);
    assert_eq!((swap.before, swap.accesses.as_ref().map(Vec::len)), (module.at("swap"), Some(2)));
    assert_eq!([&swap.other_exits[..], &[swap.after.0]].concat(), module.all(&["stored", "failed"]));
}

#[test]
fn the_test_before_an_inlined_copy_is_found() {
    let source = "function f; adrp x20, table; add x20, x20, :lo12:table; adrp x21, usual
                  1: read: ldr x2, [x20, 8]; named: add x1, x21, :lo12:usual; cmp x2, x1; guard: b.ne 2f; b 1b
                  2: mov x3, x2; blr x3; address x1, usual; cmp x0, x1; other: cset w0, eq; ret; end f
                  usual: ret; .data; table: .quad 0, usual";
    let module = Module::build(source, "-shared");
    let (elf, [variable, target]) = (&module.labels, [module.at("table") + 8, module.at("usual")]);
    let guards =
        Native::guards(elf, std::slice::from_ref(&(module.at("f")..target)), &[FunctionPointer { variable, target }]);
    assert_eq!(guards, [(module.at("guard"), true), (module.at("other"), false)]);
    assert!(Native::places_naming(elf, &[target]).contains(&module.at("named")));
    assert_eq!(Native::variable_read(elf, module.at("read")), Some(variable));
    assert_eq!(Native::addresses_named(elf, module.at("named")), [target]);
}
