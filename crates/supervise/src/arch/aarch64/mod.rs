//! Registers and system calls on aarch64.

mod cover;
mod finisher;
mod registers;
mod sets;
mod signal_frame;
mod trampoline;
mod witness;

use std::arch::asm;

use model::TargetAddress;

use super::{Kernel, Machine, SignalFrame};

const INSTRUCTION_LENGTH: u64 = 4;
/// The procedure call standard has no red zone, but Go keeps its frame pointer below the stack pointer.
const LEFT_ALONE: u64 = 128;
/// `mrs x0, cntvct_el0`
const READ_CLOCK: u32 = 0xd53b_e040;

/// Instructions as they lie in memory.
const fn bytes_of<const BYTES: usize>(instructions: &[u32]) -> [u8; BYTES] {
    assert!(BYTES == size_of_val(instructions));
    let (mut bytes, mut at) = ([0; BYTES], 0);
    while at < BYTES {
        bytes[at] = instructions[at / 4].to_le_bytes()[at % 4];
        at += 1;
    }
    bytes
}

fn has_capability(word: u64, bit: u64) -> bool {
    // SAFETY: it only reads the auxiliary vector.
    unsafe { libc::getauxval(word) & bit != 0 }
}

pub struct Aarch64;

impl Machine for Aarch64 {
    type Registers = registers::Registers;

    const DWARF_REGISTERS: usize = 33;
    const RED_ZONE: u64 = 0;
    const TRAMPOLINE: &[u8] = &trampoline::TRAMPOLINE;
    const READ_CLOCK: &[u8] = &READ_CLOCK.to_le_bytes();
    const COUNTER_CLOCK: &str = "arch_sys_counter";
    const GUEST_CLOCKS: &[&str] = &[];
    const HIDING_BLOCK: &str = "sets its thread pointer at an instruction that can have no site";
    const NO_SHADOW_STACK: &str = "GLIBC_TUNABLES=glibc.cpu.aarch64_gcs=0";

    #[inline]
    fn ticks() -> u64 {
        let ticks;
        // SAFETY: it only reads the counter. The barrier keeps the processor from doing so ahead of earlier instructions.
        unsafe { asm!("isb", "mrs {}, cntvct_el0", out(reg) ticks, options(nostack, preserves_flags)) };
        ticks
    }

    fn is_clock_read(code: &[u8]) -> bool {
        const REGISTER: u32 = 0x1f;
        code.first_chunk().is_some_and(|&bytes| u32::from_le_bytes(bytes) & !REGISTER == READ_CLOCK)
    }

    /// The architecture demands it.
    fn is_counter_invariant() -> bool {
        true
    }

    fn is_thread_pointer_readable() -> bool {
        true
    }

    fn has_scalable_vectors() -> bool {
        has_capability(libc::AT_HWCAP, libc::HWCAP_SVE)
    }

    fn has_streaming_vectors() -> bool {
        const HWCAP2_SME: u64 = 1 << 23;
        has_capability(libc::AT_HWCAP2, HWCAP2_SME)
    }

    fn has_memory_tags() -> bool {
        const HWCAP2_MTE: u64 = 1 << 18;
        has_capability(libc::AT_HWCAP2, HWCAP2_MTE)
    }

    fn offers_shadow_stack() -> bool {
        const HWCAP_GCS: u64 = 1 << 32;
        has_capability(libc::AT_HWCAP, HWCAP_GCS)
    }

    fn has_shadow_stack(thread: libc::pid_t) -> bool {
        const ENABLED: u64 = 1;
        Self::offers_shadow_stack() && sets::word(thread, sets::GUARDED_STACK).is_ok_and(|modes| modes & ENABLED != 0)
    }

    /// A thread stays on its `brk`.
    fn past_breakpoint(_: i32, _: i32) -> u64 {
        0
    }
}

impl Kernel for Aarch64 {
    const EPOLL_WAIT: i64 = -2;
    const GETDENTS: i64 = -3;
    const VFORK: i64 = -4;
    const FORGETS_CALLS: bool = true;
    /// The processor ignores the top byte, where a program may keep a tag.
    const ADDRESS_BITS: u64 = u64::MAX >> 8;
    const LEFT_ALONE: u64 = LEFT_ALONE;
    const VECTOR_REGISTERS: &[(usize, usize)] =
        &[(sets::SCALABLE, sets::MOST_SCALABLE_BYTES), (sets::FLOATING, sets::FLOATING_BYTES)];
    const FRAME_BYTES: u64 = trampoline::FRAME_BYTES;
    const FINISHER: &[u8] = &finisher::FINISHER;
    const FINISHER_BYTES: u64 = finisher::FRAME_BYTES;
    const VDSO_COMMON_ENTRY: Option<&[u8]> = None;
    const SIGNAL_FRAME_OVERLAP: u64 = signal_frame::OVERLAP;
    const INSTRUCTION_FLAGS: u64 = registers::BRANCH_TYPE;
    /// A hit makes an exclusive store fail, so the loop around that store never ends.
    const WATCHES_SAFELY: bool = false;
    const ELF_MACHINE: u16 = libc::EM_AARCH64;
    const WITNESS: &[u8] = &witness::CODE;

    fn signal_frames(start: TargetAddress, stack: &[u8]) -> impl Iterator<Item = SignalFrame> {
        signal_frame::find_all(start, stack)
    }

    fn finisher_unwind_entries(_: i32) -> Option<Vec<u8>> {
        None
    }

    fn set_thread_pointer(thread: libc::pid_t, value: TargetAddress) -> std::io::Result<()> {
        sets::write(thread, sets::THREAD_POINTER, &value.0.to_ne_bytes())
    }
}
