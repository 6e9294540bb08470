//! Registers and system calls on x86-64.

mod finisher;
mod witness;

use std::arch::x86_64::{__cpuid, __cpuid_count, _rdtsc};
use std::io;
use std::mem::MaybeUninit;
use std::sync::LazyLock;

use model::{InstructionPointer, TargetAddress};
use nix::errno::Errno;

use super::{
    Cleanup, Divert, ERESTART_RESTARTBLOCK, EarlyCall, Extended, Kernel, Machine, Native, RegisterSet, SignalFrame,
    Standing, Stopped,
};

const RED_ZONE: u64 = 128;

#[rustfmt::skip]
const TRAMPOLINE: [u8; 35] = [
    0x0f, 0x05, 0x41, 0x8b, 0x01, 0xeb, 0x02,                   // syscall; mov eax, [r9]; skip the next syscall
    0x0f, 0x05, 0x48, 0x89, 0xc7, 0xb8, 0x03, 0x00, 0x00, 0x00, // syscall; mov rdi, rax; mov eax, SYS_close
    0x0f, 0x05, 0x58, 0x5f, 0x5e, 0x5a, 0x41, 0x5a,             // syscall; pop rax, rdi, rsi, rdx, r10
    0x41, 0x58, 0x41, 0x59, 0x59, 0x41, 0x5b, 0xc2, 0x80, 0x00, // pop r8, r9, rcx, r11; ret 128
];
const FRAME_WORDS: usize = 10;
const FRAME_BYTES: u64 = RED_ZONE + 8 * FRAME_WORDS as u64;

/// The results by which a cut call asks the kernel to make it again, from `linux/errno.h`.
const REPEATED: std::ops::RangeInclusive<i64> = -514..=-512;
const CONTINUED: i64 = -ERESTART_RESTARTBLOCK;
const SYSTEM_CALL_LENGTH: u64 = 2;

const CLOSE_32: i32 = 6;

const USER_CODE_SEGMENT: u64 = 0x33;

pub struct X86_64;

impl Machine for X86_64 {
    type Registers = Registers;

    const DWARF_REGISTERS: usize = 17;
    const RED_ZONE: u64 = RED_ZONE;
    const TRAMPOLINE: &[u8] = &TRAMPOLINE;
    /// `rdtsc`
    const READ_CLOCK: &[u8] = &[0x0f, 0x31];
    const COUNTER_CLOCK: &str = "tsc";
    const GUEST_CLOCKS: &[&str] = &["kvm-clock", "hyperv_clocksource_tsc_page", "xen"];
    const HIDING_BLOCK: &str = "uses the GS register, which informer needs";
    const NO_SHADOW_STACK: &str = "GLIBC_TUNABLES=glibc.cpu.hwcaps=-SHSTK";

    #[inline]
    fn ticks() -> u64 {
        // SAFETY: it only reads the counter.
        unsafe { _rdtsc() }
    }

    fn is_clock_read(code: &[u8]) -> bool {
        code.starts_with(Self::READ_CLOCK)
    }

    fn has_scalable_vectors() -> bool {
        false
    }

    fn is_thread_pointer_readable() -> bool {
        const HWCAP2_FSGSBASE: u64 = 2;
        // SAFETY: it only reads the auxiliary vector.
        unsafe { libc::getauxval(libc::AT_HWCAP2) & HWCAP2_FSGSBASE != 0 }
    }

    fn is_counter_invariant() -> bool {
        const POWER_MANAGEMENT: u32 = 0x8000_0007;
        __cpuid(0x8000_0000).eax >= POWER_MANAGEMENT && __cpuid(POWER_MANAGEMENT).edx >> 8 & 1 == 1
    }

    fn offers_shadow_stack() -> bool {
        const FEATURES: u32 = 7;
        // The processor is asked first, since the kernel's list takes long to make.
        static IS_OFFERED: LazyLock<bool> = LazyLock::new(|| {
            __cpuid_count(FEATURES, 0).ecx >> 7 & 1 == 1 && lists("/proc/cpuinfo", "flags", "user_shstk")
        });
        *IS_OFFERED
    }

    /// `int3` has one byte.
    fn past_breakpoint(signal: i32, code: i32) -> u64 {
        (signal == libc::SIGTRAP && code == libc::SI_KERNEL).into()
    }

    fn has_shadow_stack(thread: libc::pid_t) -> bool {
        Self::offers_shadow_stack() && lists(&format!("/proc/{thread}/status"), "x86_Thread_features:", "shstk")
    }
}

/// Whether the line of a file in `/proc` that starts with `key` holds this word.
fn lists(path: &str, key: &str, word: &str) -> bool {
    let text = std::fs::read(path).unwrap_or_default();
    let text = String::from_utf8_lossy(&text);
    text.lines()
        .find_map(|line| line.strip_prefix(key))
        .is_some_and(|rest| rest.split_whitespace().any(|it| it == word))
}

impl Kernel for X86_64 {
    const EPOLL_WAIT: i64 = libc::SYS_epoll_wait;
    const GETDENTS: i64 = libc::SYS_getdents;
    const VFORK: i64 = libc::SYS_vfork;
    const FORGETS_CALLS: bool = false;
    const ADDRESS_BITS: u64 = u64::MAX;
    const LEFT_ALONE: u64 = RED_ZONE;
    /// `NT_X86_XSTATE`, and room for it with AMX.
    const VECTOR_REGISTERS: &[(usize, usize)] = &[(0x202, 16 << 10)];
    const FRAME_BYTES: u64 = FRAME_BYTES;
    const FINISHER: &[u8] = &finisher::FINISHER;
    const FINISHER_BYTES: u64 = 8 * finisher::FRAME_WORDS as u64;
    /// "zR", the usual factors and column, and addresses as 32-bit distances.
    const VDSO_COMMON_ENTRY: Option<&[u8]> = Some(&[1, b'z', b'R', 0, 1, 0x78, 16, 1, 0x1b]);
    const SIGNAL_FRAME_OVERLAP: u64 = 24;
    const INSTRUCTION_FLAGS: u64 = 0;
    const WATCHES_SAFELY: bool = true;
    const ELF_MACHINE: u16 = libc::EM_X86_64;
    const WITNESS: &[u8] = &witness::CODE;

    /// In a `sigcontext`, the stack pointer, the instruction and the flags are followed by the segment registers, whose
    /// values are always the same.
    fn signal_frames(start: TargetAddress, stack: &[u8]) -> impl Iterator<Item = SignalFrame> {
        const SEGMENTS: u64 = 0x2b << 48 | USER_CODE_SEGMENT;
        let skipped = start.0.next_multiple_of(8) - start.0;
        let words = stack.get(skipped as usize..).unwrap_or_default().as_chunks::<8>().0;
        let found = words.windows(4).enumerate().filter(|(_, row)| row[3] == SEGMENTS.to_ne_bytes());
        found.map(move |(place, row)| SignalFrame {
            is_informer_s: false,
            stack: TargetAddress(u64::from_ne_bytes(row[0])),
            instruction: TargetAddress(u64::from_ne_bytes(row[1])),
            saved_at: start + skipped + 8 * (place as u64 + 1),
        })
    }

    fn finisher_unwind_entries(distance: i32) -> Option<Vec<u8>> {
        Some(finisher::unwind_entries(distance))
    }

    fn set_thread_pointer(thread: libc::pid_t, value: TargetAddress) -> io::Result<()> {
        let place = std::mem::offset_of!(libc::user_regs_struct, fs_base);
        // SAFETY: it passes only numbers.
        Ok(Errno::result(unsafe { libc::ptrace(libc::PTRACE_POKEUSER, thread, place, value.0) }).map(drop)?)
    }
}

#[derive(Clone, Copy)]
pub struct Registers(libc::user_regs_struct);

impl RegisterSet for Registers {
    fn is_64_bit(&self) -> bool {
        self.0.cs == USER_CODE_SEGMENT
    }

    fn instruction(&self) -> InstructionPointer<TargetAddress> {
        InstructionPointer(TargetAddress(self.0.rip))
    }

    fn set_instruction(&mut self, address: TargetAddress) {
        self.0.rip = address.0;
    }

    fn stack(&self) -> TargetAddress {
        TargetAddress(self.0.rsp)
    }

    fn set_stack(&mut self, address: TargetAddress) {
        self.0.rsp = address.0;
    }

    fn flags(&self) -> u64 {
        self.0.eflags
    }

    fn thread_pointer(&self) -> TargetAddress {
        TargetAddress(self.0.fs_base)
    }

    fn block(&self) -> TargetAddress {
        TargetAddress(self.0.gs_base)
    }

    fn set_block(&mut self, address: TargetAddress) {
        self.0.gs_base = address.0;
    }

    fn by_dwarf_number(&self) -> [u64; Native::DWARF_REGISTERS] {
        #[rustfmt::skip]
        let libc::user_regs_struct { rax, rdx, rcx, rbx, rsi, rdi, rbp, rsp, r8, r9, r10, r11, r12, r13, r14, r15, rip, .. } = self.0;
        [rax, rdx, rcx, rbx, rsi, rdi, rbp, rsp, r8, r9, r10, r11, r12, r13, r14, r15, rip]
    }

    fn general(&mut self) -> impl Iterator<Item = &mut u64> {
        let libc::user_regs_struct {
            rax, rcx, rdx, rbx, rsp, rbp, rsi, rdi, r8, r9, r10, r11, r12, r13, r14, r15, ..
        } = &mut self.0;
        [rax, rcx, rdx, rbx, rsp, rbp, rsi, rdi, r8, r9, r10, r11, r12, r13, r14, r15].into_iter()
    }

    fn live_at_call(&self, arguments: usize) -> Vec<u64> {
        let libc::user_regs_struct { rbx, rbp, r12, r13, r14, r15, .. } = self.0;
        [&[rbx, rbp, r12, r13, r14, r15], &self.arguments()[..arguments]].concat()
    }

    fn system_call(&self) -> Option<i64> {
        Some(self.0.orig_rax as i64).filter(|&number| number >= 0 && self.is_64_bit())
    }

    fn set_arguments(&mut self, arguments: [u64; 6]) {
        [self.0.rdi, self.0.rsi, self.0.rdx, self.0.r10, self.0.r8, self.0.r9] = arguments;
    }

    fn set_system_call(&mut self, number: u64) {
        self.0.orig_rax = number;
    }

    fn forget_system_call(&mut self) {
        self.0.orig_rax = u64::MAX;
    }

    fn result(&self) -> i64 {
        self.0.rax as i64
    }

    fn set_result(&mut self, result: i64) {
        self.0.rax = result as u64;
    }

    fn arguments(&self) -> [u64; 6] {
        [self.0.rdi, self.0.rsi, self.0.rdx, self.0.r10, self.0.r8, self.0.r9]
    }
}

impl Standing for Registers {
    fn read(thread: impl Stopped) -> io::Result<Self> {
        let mut registers = MaybeUninit::uninit();
        // SAFETY: a 64-bit tracer gets a whole `user_regs_struct`, whatever the tracee is.
        unsafe {
            Errno::result(libc::ptrace(libc::PTRACE_GETREGS, thread.id(), 0usize, registers.as_mut_ptr()))?;
            Ok(Self(registers.assume_init()))
        }
    }

    fn write(&self, thread: impl Stopped) -> io::Result<()> {
        // SAFETY: the kernel reads one `user_regs_struct`.
        Ok(Errno::result(unsafe { libc::ptrace(libc::PTRACE_SETREGS, thread.id(), 0usize, &raw const self.0) })
            .map(drop)?)
    }

    fn returning_call(&self) -> Option<i64> {
        // This also rules out `int 0x80`, which has another numbering.
        self.system_call().filter(|_| self.0.rcx == self.0.rip)
    }

    fn is_cut_in_32_bits(&self) -> bool {
        let number = self.0.orig_rax as i32;
        !self.is_64_bit() && number >= 0 && number != CLOSE_32 && self.0.rax as i32 == -libc::EINTR
    }

    fn word_size(&self) -> u64 {
        if self.is_64_bit() { 8 } else { 4 }
    }

    fn is_entering(&self) -> bool {
        self.result() == -i64::from(libc::ENOSYS)
    }

    fn is_back_from_handler(&self) -> bool {
        self.system_call().is_none()
    }

    fn substitute(mut self, call: EarlyCall, [first, second, third]: [u64; 3]) -> Self {
        let (wide, narrow) = match call {
            EarlyCall::Execve => (libc::SYS_execve, 11),
            EarlyCall::Prctl => (libc::SYS_prctl, 172),
        };
        if self.is_64_bit() {
            (self.0.orig_rax, self.0.rdi, self.0.rsi, self.0.rdx) = (wide as u64, first, second, third);
        } else {
            (self.0.orig_rax, self.0.rbx, self.0.rcx, self.0.rdx) = (narrow, first, second, third);
        }
        self
    }

    fn rewound(mut self) -> Self {
        (self.0.rax, self.0.rip) = (self.0.orig_rax, self.0.rip - SYSTEM_CALL_LENGTH);
        self.forget_system_call();
        self
    }
}

/// A system call changes nothing else.
#[derive(Clone)]
pub(crate) struct Untouched;

impl Extended for Untouched {
    fn read(_: libc::pid_t) -> io::Result<Self> {
        Ok(Self)
    }

    fn restore(&self, _: libc::pid_t) -> io::Result<()> {
        Ok(())
    }
}

impl Divert for Registers {
    type Extended = Untouched;

    fn resumed(mut self) -> Self {
        let number = match (self.system_call(), self.result()) {
            (Some(number), result) if REPEATED.contains(&result) => number,
            (Some(_), CONTINUED) => libc::SYS_restart_syscall,
            _ => return self,
        };
        self.set_result(number);
        self.0.rip -= SYSTEM_CALL_LENGTH;
        self
    }

    fn frames_start(&self, _: &Untouched) -> TargetAddress {
        TargetAddress(self.0.rsp.wrapping_sub(2 * FRAME_BYTES))
    }

    /// The first of the two leads to a call that restores the mask.
    fn frames(&self, _: &Untouched, trampoline: TargetAddress, mask: u64) -> Vec<u64> {
        let mask_at = self.frames_start(&Untouched) + 8 * FRAME_WORDS as u64;
        let arguments = [libc::SIG_SETMASK as u64, mask_at.0, 0, 8, 0, 0];
        let unblock = self.divert(trampoline, Cleanup::Nothing, libc::SYS_rt_sigprocmask, arguments);
        [&unblock.frame()[..], &[mask; RED_ZONE as usize / 8], &self.resumed().frame()].concat()
    }

    fn closing_frame(&self, trampoline: TargetAddress, stored: TargetAddress) -> Vec<u64> {
        self.divert(trampoline, Cleanup::CloseStored, libc::SYS_close, [u64::MAX, 0, 0, 0, 0, stored.0]).frame().into()
    }

    fn divert(mut self, trampoline: TargetAddress, cleanup: Cleanup, number: i64, arguments: [u64; 6]) -> Self {
        self.set_instruction(
            trampoline
                + match cleanup {
                    Cleanup::CloseStored => 0,
                    Cleanup::CloseResult => 7,
                    Cleanup::Nothing => 17,
                },
        );
        self.set_result(number);
        self.set_arguments(arguments);
        self.forget_system_call();
        self
    }
}

impl Registers {
    fn frame(&self) -> [u64; FRAME_WORDS] {
        let libc::user_regs_struct { rax, rdi, rsi, rdx, r10, r8, r9, rcx, r11, rip, .. } = self.0;
        [rax, rdi, rsi, rdx, r10, r8, r9, rcx, r11, rip]
    }
}
