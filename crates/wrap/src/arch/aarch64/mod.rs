//! aarch64. Hints stand for `bti c` (34), `paciasp` (25) and `chkfeat` (40), which older processors skip.

pub mod entry;
pub mod plt;

use core::arch::{asm, naked_asm};
use core::sync::atomic::AtomicUsize;

use super::{Landing, anchor_note, thread_byte_storage};

unsafe extern "C" {
    safe fn getauxval(kind: usize) -> usize;
}

pub mod relocation {
    pub const ABSOLUTE: u32 = 257;
    pub const GLOBAL_DATA: u32 = 1025;
    pub const JUMP_SLOT: u32 = 1026;
}

pub mod call {
    pub const WRITE: usize = 64;
    pub const OPENAT: usize = 56;
    pub const PWRITE: usize = 68;
    pub const CLOSE: usize = 57;
    pub const MMAP: usize = 222;
    pub const MPROTECT: usize = 226;
    pub const MUNMAP: usize = 215;
    pub const MSYNC: usize = 227;
    pub const NANOSLEEP: usize = 101;
    pub const GETTID: usize = 178;
    pub const FUTEX: usize = 98;
}

/// # Safety
/// The arguments are valid for this system call.
pub unsafe fn system_call(number: usize, [a, b, c, d, e, f]: [usize; 6]) -> isize {
    let result;
    // SAFETY: the kernel changes only `x0`.
    unsafe {
        asm!("svc 0", in("x8") number, inlateout("x0") a => result, in("x1") b, in("x2") c, in("x3") d, in("x4") e,
            in("x5") f, options(nostack));
    }
    result
}

/// Tells live threads apart, and is the same on both sides of a `fork`.
pub fn thread_pointer() -> usize {
    let pointer;
    // SAFETY: reads a register.
    unsafe { asm!("mrs {}, tpidr_el0", out(reg) pointer, options(nomem, nostack, preserves_flags)) };
    pointer
}

/// A byte of this thread's own. The initial-exec model, unlike `thread_local!`, never reaches `malloc`.
#[unsafe(naked)]
pub extern "C" fn thread_byte() -> *mut u8 {
    naked_asm!(
        thread_byte_storage!(),
        "hint 34",
        "adrp x0, :gottprel:.Linformer_wrap_byte",
        "ldr x0, [x0, :gottprel_lo12:.Linformer_wrap_byte]",
        "mrs x1, tpidr_el0",
        "add x0, x0, x1",
        "ret"
    )
}

#[unsafe(naked)]
pub extern "C" fn anchor() -> &'static AtomicUsize {
    naked_asm!(
        anchor_note!(),
        "hint 34",
        "adrp x0, .Linformer_wrap_anchor",
        "add x0, x0, :lo12:.Linformer_wrap_anchor",
        "ret",
        version = const crate::interface::VERSION
    )
}

/// # Safety
/// `resolver` is the value of an IFUNC symbol in a relocated object.
pub unsafe fn resolve_ifunc(resolver: usize) -> usize {
    const AT_HWCAP: usize = 16;
    const AT_HWCAP2: usize = 26;
    const SECOND_ARGUMENT_PRESENT: usize = 1 << 62;
    let features = [size_of::<[usize; 3]>(), getauxval(AT_HWCAP), getauxval(AT_HWCAP2)];
    // SAFETY: this is the signature in <sys/ifunc.h>.
    let resolver = unsafe { core::mem::transmute::<usize, extern "C" fn(usize, &[usize; 3]) -> usize>(resolver) };
    resolver(features[1] | SECOND_ARGUMENT_PRESENT, &features)
}

/// Defines a function that asks `$decide(&mut Arguments, return_address)` where to go and jumps there, so that the
/// target sees the original caller.
macro_rules! stub {
    ($name:ident, $decide:expr) => {
        #[unsafe(naked)]
        unsafe extern "C" fn $name() {
            core::arch::naked_asm!(
                ".cfi_startproc",
                "hint 34",
                "stp x29, x30, [sp, -80]!",
                ".cfi_def_cfa_offset 80; .cfi_offset x29, -80; .cfi_offset x30, -72",
                "mov x29, sp",
                "stp x0, x1, [sp, 16]; stp x2, x3, [sp, 32]; stp x4, x5, [sp, 48]; stp x6, x7, [sp, 64]",
                "add x0, sp, 16",
                "mov x1, x30",
                "bl {decide}",
                "mov x16, x0",
                "ldp x0, x1, [sp, 16]; ldp x2, x3, [sp, 32]; ldp x4, x5, [sp, 48]; ldp x6, x7, [sp, 64]",
                "ldp x29, x30, [sp], 80",
                ".cfi_def_cfa_offset 0; .cfi_restore x29; .cfi_restore x30",
                "br x16",
                ".cfi_endproc",
                decide = sym $decide,
            )
        }
    };
}
pub(crate) use stub;

impl Landing {
    /// Finds `ldp x29, x30, [sp], 16`, perhaps `autiasp`, and `ret` in the code of `_fini`.
    pub fn find(fini: &[u8]) -> Option<Self> {
        const POP: [u8; 4] = 0xa8c1_7bfd_u32.to_le_bytes();
        const AUTHENTICATE: [u8; 4] = 0xd503_23bf_u32.to_le_bytes();
        const RETURN: [u8; 4] = 0xd65f_03c0_u32.to_le_bytes();
        let (instructions, _) = fini.as_chunks();
        (0..instructions.len()).find_map(|start| {
            let epilogue = instructions.get(start..)?;
            let authenticates = match epilogue {
                [POP, RETURN, ..] => false,
                [POP, AUTHENTICATE, RETURN, ..] => true,
                _ => return None,
            };
            Some(Self { address: epilogue.as_ptr() as usize, authenticates })
        })
    }

    /// Calls `function` with the landing as its return address, unless a guarded control stack forbids that.
    ///
    /// # Safety
    /// The arguments are valid for `function`, and the landing's object stays loaded.
    pub unsafe fn call(self, function: usize, [a, b, c]: [usize; 3]) -> Option<usize> {
        let mut unguarded = 1_usize;
        // SAFETY: this clears the bit if the guarded control stack is on, and does nothing else.
        unsafe { asm!("hint 40", inout("x16") unguarded, options(nomem, nostack)) };
        // SAFETY: the caller's promise.
        (unguarded == 1).then(|| unsafe { call_through(a, b, c, function, self.address, self.authenticates) })
    }
}

/// Builds the frame that the landing pops to return to this function's caller.
#[unsafe(naked)]
unsafe extern "C" fn call_through(a: usize, b: usize, c: usize, function: usize, landing: usize, sign: bool) -> usize {
    naked_asm!(
        "hint 34",
        "tbz w5, 0, 2f",
        "hint 25",
        "2: stp x29, x30, [sp, -16]!",
        "mov x29, sp",
        "mov x30, x4",
        "mov x16, x3",
        "br x16"
    )
}
