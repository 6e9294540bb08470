//! The entry stubs: each notes a call in its thread's ring, and jumps to the outermost wrapper.

use core::arch::asm;
use core::ops::Range;

use crate::arch::entry_asm;

pub const STUB_BYTES: usize = 16;
/// The bits of a return address that are the same wherever it is saved.
pub const ADDRESS_BITS: usize = usize::MAX;

#[inline(always)]
pub fn stack_pointer() -> usize {
    let pointer;
    // SAFETY: reads a register.
    unsafe { asm!("mov {}, rsp", out(reg) pointer, options(nomem, nostack, preserves_flags)) };
    pointer
}

/// Where the return address is while a call lasts, given the stack pointer at its entry and now.
pub fn return_address_places(at_entry: usize, _now: usize) -> Range<usize> {
    at_entry..at_entry + 8
}

/// A row of stubs. Any function may be behind one, so they change only `r11` and the flags.
#[unsafe(naked)]
pub unsafe extern "C" fn stubs() {
    entry_asm!(
        ".hidden {orders}",
        ".cfi_startproc",
        "2:",
        ".rept {count}",
        // `endbr64; mov r11d, number; jmp 3f; int3`, in bytes so that the assembler cannot shorten it.
        ".byte 0xf3, 0x0f, 0x1e, 0xfa, 0x41, 0xbb",
        ".long (. - 2b) / {stub_bytes}",
        ".byte 0xe9",
        ".long 3f - . - 4",
        ".byte 0xcc",
        ".endr",
        "3: mov [rsp - 8], rax; mov [rsp - 16], rcx; mov [rsp - 24], rdx; mov [rsp - 32], rsi",
        "lea rax, [rip + {orders}]",
        "mov r11, [rax + r11 * 8]",
        // Find this thread's place in rsi, or claim one.
        "mov rdx, fs:0",
        "movabs rsi, {spread}",
        "imul rsi, rdx",
        "shr rsi, {hash_shift}",
        "imul rsi, rsi, {thread_bytes}",
        "add rsi, [r11 + {threads}]",
        "mov ecx, {probes}",
        "4: mov rax, [rsi + {owner}]",
        "cmp rax, rdx",
        "jne 8f",
        // A call from the same depth as the last takes its note.
        "mov rcx, [rsi + {newest}]",
        "cmp rsp, [rsi + rcx + {call_stack}]",
        "jne 5f",
        "22: mov rax, [rsp]",
        "mov [rsi + rcx + {call_return}], rax",
        "mov qword ptr [rsi + rcx + {call_turn}], 0",
        "mov [rsi + rcx + {call_order}], r11",
        "7: mov rax, [rsp - 8]; mov rcx, [rsp - 16]; mov rdx, [rsp - 24]; mov rsi, [rsp - 32]",
        "jmp [r11 + {outermost}]",
        // Drop the calls that have returned.
        "5: mov rax, rsp",
        "sub rax, [rsi + rcx + {call_stack}]",
        "cmp rax, {same_stack}",
        "jae 6f",
        "mov qword ptr [rsi + rcx + {call_stack}], 0",
        "sub ecx, {call_bytes}",
        "and ecx, {ring_mask}",
        "jmp 5b",
        // Take the place before filling it, since a signal handler may come through here meanwhile.
        "6: add ecx, {call_bytes}",
        "and ecx, {ring_mask}",
        "mov [rsi + {newest}], rcx",
        "mov [rsi + rcx + {call_stack}], rsp",
        "jmp 22b",
        "8: test rax, rax",
        "jnz 9f",
        "lock cmpxchg [rsi + {owner}], rdx",
        "jmp 4b",
        "9: add rsi, {thread_bytes}",
        "dec ecx",
        "jnz 4b",
        "mov rax, [r11 + {threads}]",
        "mov byte ptr [rax + {crowded}], 1",
        "jmp 7b",
        ".cfi_endproc";
        stub_bytes = const STUB_BYTES,
    )
}
