//! x86-64.

pub mod entry;
pub mod plt;

use core::arch::{asm, naked_asm};
use core::sync::atomic::AtomicUsize;

use super::{Landing, anchor_note, thread_byte_storage};

pub mod relocation {
    pub const ABSOLUTE: u32 = 1;
    pub const GLOBAL_DATA: u32 = 6;
    pub const JUMP_SLOT: u32 = 7;
}

pub mod call {
    pub const WRITE: usize = 1;
    pub const OPENAT: usize = 257;
    pub const PWRITE: usize = 18;
    pub const CLOSE: usize = 3;
    pub const MMAP: usize = 9;
    pub const MPROTECT: usize = 10;
    pub const MUNMAP: usize = 11;
    pub const MSYNC: usize = 26;
    pub const NANOSLEEP: usize = 35;
    pub const GETTID: usize = 186;
    pub const FUTEX: usize = 202;
}

/// # Safety
/// The arguments are valid for this system call.
pub unsafe fn system_call(number: usize, [a, b, c, d, e, f]: [usize; 6]) -> isize {
    let result;
    // SAFETY: the kernel changes only the registers named here.
    unsafe {
        asm!("syscall", inlateout("rax") number => result, in("rdi") a, in("rsi") b, in("rdx") c, in("r10") d,
            in("r8") e, in("r9") f, lateout("rcx") _, lateout("r11") _, options(nostack));
    }
    result
}

/// Tells live threads apart, and is the same on both sides of a `fork`.
pub fn thread_pointer() -> usize {
    let pointer;
    // SAFETY: the ABI keeps the thread pointer at this place.
    unsafe { asm!("mov {}, fs:0", out(reg) pointer, options(nostack, readonly, preserves_flags)) };
    pointer
}

/// A byte of this thread's own. The initial-exec model, unlike `thread_local!`, never reaches `malloc`.
#[unsafe(naked)]
pub extern "C" fn thread_byte() -> *mut u8 {
    naked_asm!(
        thread_byte_storage!(),
        "endbr64",
        "mov rax, fs:0",
        "add rax, [rip + .Linformer_wrap_byte@gottpoff]",
        "ret"
    )
}

#[unsafe(naked)]
pub extern "C" fn anchor() -> &'static AtomicUsize {
    naked_asm!(
        anchor_note!(),
        "endbr64",
        "lea rax, [rip + .Linformer_wrap_anchor]",
        "ret",
        version = const crate::interface::VERSION
    )
}

/// # Safety
/// `resolver` is the value of an IFUNC symbol in a relocated object.
pub unsafe fn resolve_ifunc(resolver: usize) -> usize {
    // SAFETY: on this architecture a resolver takes nothing.
    unsafe { core::mem::transmute::<usize, extern "C" fn() -> usize>(resolver)() }
}

/// Defines a function that asks `$decide(&mut Arguments, return_address)` where to go and jumps there, so that the
/// target sees the original caller.
macro_rules! stub {
    ($name:ident, $decide:expr) => {
        #[unsafe(naked)]
        unsafe extern "C" fn $name() {
            core::arch::naked_asm!(
                ".cfi_startproc",
                "endbr64",
                "sub rsp, 72",
                ".cfi_adjust_cfa_offset 72",
                "mov [rsp], rdi; mov [rsp + 8], rsi; mov [rsp + 16], rdx",
                "mov [rsp + 24], rcx; mov [rsp + 32], r8; mov [rsp + 40], r9",
                "mov qword ptr [rsp + 48], 0; mov qword ptr [rsp + 56], 0",
                "mov rdi, rsp",
                "mov rsi, [rsp + 72]",
                "call {decide}",
                "mov rdi, [rsp]; mov rsi, [rsp + 8]; mov rdx, [rsp + 16]",
                "mov rcx, [rsp + 24]; mov r8, [rsp + 32]; mov r9, [rsp + 40]",
                "add rsp, 72",
                ".cfi_adjust_cfa_offset -72",
                "jmp rax",
                ".cfi_endproc",
                decide = sym $decide,
            )
        }
    };
}
pub(crate) use stub;

impl Landing {
    /// Finds `add rsp, 8; ret` in the code of `_fini`.
    pub fn find(fini: &[u8]) -> Option<Self> {
        let epilogue = fini.windows(5).find(|code| matches!(code, [0x48, 0x83, 0xc4, 0x08, 0xc3]))?;
        Some(Self { address: epilogue.as_ptr() as usize, authenticates: false })
    }

    /// Calls `function` with the landing as its return address, unless a shadow stack forbids that.
    ///
    /// # Safety
    /// The arguments are valid for `function`, and the landing's object stays loaded.
    pub unsafe fn call(self, function: usize, [a, b, c]: [usize; 3]) -> Option<usize> {
        let mut shadow_stack = 0_usize;
        // SAFETY: without a shadow stack this instruction does nothing.
        unsafe { asm!("rdsspq {}", inout(reg) shadow_stack, options(nomem, nostack)) };
        // SAFETY: the caller's promise.
        (shadow_stack == 0).then(|| unsafe { call_through(a, b, c, function, self.address, self.authenticates) })
    }
}

/// The landing drops the padding word, which also aligns the stack, and returns to this function's caller.
#[unsafe(naked)]
unsafe extern "C" fn call_through(a: usize, b: usize, c: usize, function: usize, landing: usize, _: bool) -> usize {
    naked_asm!("endbr64", "push 0", "push r8", "jmp rcx")
}
