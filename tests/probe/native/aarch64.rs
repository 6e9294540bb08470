//! What the tests of native routines write in this processor's own terms.

pub const HARDENING: &str = "-mbranch-protection=standard";

/// Counts the calls of `place`, and adds its second argument to a total of 1000.
pub const ASSEMBLY: &str = "
    .section uprobe/./orders:place
    .globl main
    main: mov x9, x30; bl count; ldr w0, [x0, 8]; adr x1, total; ldr w2, [x1]; add w2, w2, w0; str w2, [x1]; mov x30, x9; ret
    .type count, @function
    count: ldr x1, =calls; 1: ldxr x2, [x1]; add x2, x2, 1; stxr w3, x2, [x1]; cbnz w3, 1b; ret
    .data
    total: .long 1000
    .comm calls, 8
";

/// Each is the body of a routine, and what its refusal says.
#[rustfmt::skip]
pub const REFUSED: &[(&str, &str)] = &[
    (r#"__asm__ volatile("b . + 9996");"#, "leads out of the routine's own code"),
    (r#"__asm__ volatile("mov x30, %0; ret" :: "r"(PT_REGS_PARM1(regs)));"#, "returns to an address that the routine has chosen"),
    (r#"__asm__ volatile("bl 1f; b 2f; 1: stp x0, x30, [sp, -16]!; str x0, [sp, 8]; ldp x0, x30, [sp], 16; ret; 2:" ::: "x30");"#, "returns to an address that the routine has chosen"),
    (r#"__asm__ volatile("svc 0");"#, "makes a system call: `svc #0x0` at routine+0x"),
    (r#"__asm__ volatile("msr tpidr_el0, x0");"#, "acts on the processor"),
    (r#"__asm__ volatile("mrs x0, cntvct_el0" ::: "x0");"#, "call bpf_ktime_get_ns"),
    (r#"__asm__ volatile(".arch armv8-a+crc; crc32b w0, w0, w0" ::: "x0");"#, "compile with -march=armv8-a"),
    (r#"__asm__ volatile("ldxr x0, [%0]" :: "r"(row) : "x0");"#, "compile with -moutline-atomics"),
    ("static char small; row[0] = __sync_fetch_and_add(&small, 1);", "not on 4 or 8 bytes"),
];
