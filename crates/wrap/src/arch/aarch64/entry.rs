//! The entry stubs: each notes a call in its thread's ring, and jumps to the outermost wrapper.

use core::arch::asm;
use core::ops::Range;

use crate::arch::entry_asm;

pub const STUB_BYTES: usize = 12;
/// The bits of a return address that are the same wherever it is saved. Higher ones may hold a signature.
pub const ADDRESS_BITS: usize = (1 << 36) - 1;

#[inline(always)]
pub fn stack_pointer() -> usize {
    let pointer;
    // SAFETY: reads a register.
    unsafe { asm!("mov {}, sp", out(reg) pointer, options(nomem, nostack, preserves_flags)) };
    pointer
}

/// Where the return address is while a call lasts, given the stack pointer at its entry and now. The wrapper has saved
/// it somewhere in its frame.
pub fn return_address_places(at_entry: usize, now: usize) -> Range<usize> {
    now..at_entry
}

/// A row of stubs. Any function may be behind one, so they change only `x16`, `x17` and the flags.
#[unsafe(naked)]
pub unsafe extern "C" fn stubs() {
    entry_asm!(
        ".hidden {orders}",
        ".cfi_startproc",
        ".set .Linformer_wrap_stub, 0",
        ".rept {count}",
        "hint 34",
        "mov x17, .Linformer_wrap_stub",
        "b 3f",
        ".set .Linformer_wrap_stub, .Linformer_wrap_stub + 1",
        ".endr",
        "3: mov x16, sp",
        "stp x0, x1, [sp, -48]!",
        ".cfi_def_cfa_offset 48",
        "stp x2, x3, [sp, 16]",
        "str x4, [sp, 32]",
        "adrp x0, {orders}",
        "add x0, x0, :lo12:{orders}",
        "add x0, x0, x17, lsl 3",
        "ldar x17, [x0]",
        // Find this thread's place in x0, or claim one.
        "mrs x2, tpidr_el0",
        "movz x0, {spread} & 0xffff",
        "movk x0, ({spread} >> 16) & 0xffff, lsl 16",
        "movk x0, ({spread} >> 32) & 0xffff, lsl 32",
        "movk x0, ({spread} >> 48) & 0xffff, lsl 48",
        "mul x0, x0, x2",
        "lsr x0, x0, {hash_shift}",
        "mov x1, {thread_bytes}",
        "ldr x3, [x17, {threads}]",
        "madd x0, x0, x1, x3",
        "mov x1, {probes}",
        "4: ldr x3, [x0, {owner}]",
        "cmp x3, x2",
        "b.ne 8f",
        // Drop the calls that have returned.
        "ldr x1, [x0, {newest}]",
        "5: add x2, x0, x1",
        "ldr x3, [x2, {call_stack}]",
        "sub x3, x16, x3",
        "cmp x3, {same_stack}",
        "b.hs 6f",
        "str xzr, [x2, {call_stack}]",
        "sub x1, x1, {call_bytes}",
        "and x1, x1, {ring_mask}",
        "b 5b",
        // Take the place before filling it, since a signal handler may come through here meanwhile.
        "6: add x1, x1, {call_bytes}",
        "and x1, x1, {ring_mask}",
        "str x1, [x0, {newest}]",
        "add x2, x0, x1",
        "str x16, [x2, {call_stack}]",
        "str xzr, [x2, {call_turn}]",
        "str x30, [x2, {call_return}]",
        "str x17, [x2, {call_order}]",
        ".cfi_remember_state",
        "7: ldr x4, [sp, 32]",
        "ldp x2, x3, [sp, 16]",
        "ldp x0, x1, [sp], 48",
        ".cfi_def_cfa_offset 0",
        "ldr x17, [x17, {outermost}]",
        "br x17",
        ".cfi_restore_state",
        "8: cbnz x3, 9f",
        "add x4, x0, {owner}",
        "ldxr x3, [x4]",
        "cbnz x3, 4b",
        "stxr w3, x2, [x4]",
        "b 4b",
        "9: add x0, x0, {thread_bytes}",
        "subs x1, x1, 1",
        "b.ne 4b",
        "ldr x0, [x17, {threads}]",
        "movz x1, {crowded} & 0xffff",
        "movk x1, {crowded} >> 16, lsl 16",
        "mov w2, 1",
        "strb w2, [x0, x1]",
        "b 7b",
        ".cfi_endproc";
    )
}
