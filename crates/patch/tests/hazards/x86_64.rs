//! The hazards of x86-64.

use model::ModuleAddress;
use patch::{Plan, Skip};

use super::{Module, assert_untouched};

/// Gives a row of tiny functions that want every spare byte near them for their hops.
pub const MACROS: &str = r"
.macro hungry
  .irp n,1,2,3,4,5,6
    function tiny\@_\n; xor %eax, %eax; ret; end tiny\@_\n
  .endr
.endm
";

const SIGNATURES: [&str; 3] = [".byte 0x0f, 0x1f, 0x05", ".byte 0x0f, 0xb9, 0x3d", ""];

fn sequence(prefix: &str, signature: &str, descriptor: &str) -> String {
    format!(
        "hungry
         function f; push %rbx; retry: mov $1, %eax; lea 0(%rip), %rcx; arm: mov %rcx, (%rdi)
           start: mov (%rsi), %rax; inc %rax; mov %rax, (%rsi); committed: pop %rbx; nopl 0(%rax); ret; end f
         {prefix}; signature: .long {signature}; abort: jmp retry
         hungry
         {descriptor}"
    )
}

/// Control that comes to `address` unseen finds the original instruction, or a landing.
#[track_caller]
fn assert_can_be_entered(plan: &Plan, address: ModuleAddress) {
    assert_eq!(plan.detour(address), None, "{address} is out of reach");
}

#[test]
fn restartable_sequences_stay_as_the_kernel_knows_them() {
    let in_section = |name| format!(".section {name}, \"aw\"; .balign 32; .quad 0, start, committed - start, abort");
    let filled_in = "function fill; lea start(%rip), %rax; lea abort(%rip), %rdx; ret; end fill".to_string();
    let kinds = [
        ("0x53053053", in_section("__rseq_cs"), "-shared"),
        ("0x90909090", in_section(".data"), "-shared"),
        ("0x53053053", in_section(".data"), "-no-pie"),
        ("0x53053053", filled_in, "-shared"),
    ];
    for (signature, descriptor, options) in kinds {
        for prefix in SIGNATURES {
            let module = Module::build(&sequence(prefix, signature, &descriptor), options);
            let (plan, outcomes) = module.plan(&["f", "arm", "start"]);
            assert_eq!(outcomes[1..], [Err(Skip::Restartable); 2], "{prefix} {descriptor}");
            assert_untouched(&plan, module.at("arm")..module.at("committed"));
            assert_untouched(&plan, module.at("signature")..module.at("abort"));
            let is_listed = plan.origins.iter().any(|origin| origin.address == module.at("abort"));
            if !is_listed {
                assert_can_be_entered(&plan, module.at("retry"));
            }
            ["abort", "committed"].iter().for_each(|label| assert_can_be_entered(&plan, module.at(label)));
        }
    }
}

#[test]
fn data_beside_a_function_is_not_taken_for_padding() {
    for data in [
        ".byte 0x0f, 0x1f, 0x80; .long 0x12345678",
        ".p2align 4; .byte 0x90, 0x90, 0x90, 0x90, 0x90, 0xcc, 0x12, 0x34",
        "function __cfi_g; .fill 11, 1, 0x90; mov $0x12345678, %eax; end __cfi_g",
    ] {
        let module = Module::build(&format!("hungry; {data}; function g; ret; end g; hungry"), "-shared");
        let end = module.at("g");
        assert_untouched(&module.plan(&[]).0, ModuleAddress(end.0 - 7)..end);
    }
}

#[test]
fn data_that_a_call_jumps_over_is_left_alone() {
    let source = "hungry; function f; call over; data: .fill 16, 1, 0x50; over: pop %rax; ret; end f; hungry";
    let module = Module::build(source, "-shared");
    assert_untouched(&module.plan(&["data"]).0, module.at("data")..module.at("over"));
}

#[test]
fn a_function_with_undecodable_bytes_is_skipped_and_what_it_may_jump_to_is_kept() {
    // To a sweep, the byte after the unknown one swallows the jump.
    let source = "function g; push %rbx; inside: mov $1, %eax; pop %rbx; ret; end g
                  function f; xor %eax, %eax; .byte 0xd6, 0xb8; jne inside; xchg %ax, %ax; ret; end f; after: .p2align 5
                  hungry";
    let module = Module::build(source, "-shared");
    let (plan, outcomes) = module.plan(&["f"]);
    assert_eq!(outcomes, [Err(Skip::Undecodable)]);
    assert_untouched(&plan, module.at("f")..module.at("after") + 1);
    assert_can_be_entered(&plan, module.at("inside"));
}

#[test]
fn a_branch_that_data_hides_from_the_sweep_is_found() {
    let source = "function f; push %rbx; again: dec %edi; jmp later; .byte 0xb8
                  hidden: jnz again; xchg %ax, %ax; pop %rbx; ret; later: jmp hidden; end f; .p2align 5";
    let module = Module::build(source, "-shared");
    let (plan, _) = module.plan(&[]);
    assert_can_be_entered(&plan, module.at("again"));
    assert_untouched(&plan, module.at("hidden")..module.at("hidden") + 2);
}
