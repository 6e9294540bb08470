//! Registers, the clock and system calls on x86-64, and the assembly that stubs call.

use core::arch::asm;

use abi::arch::frames;
use abi::unwind::{self, Pointers};
use abi::{layout, trace};

/// What `call_rust` saves, from the lowest address.
#[repr(C)]
#[allow(dead_code, reason = "each routine reads the registers that it needs")]
pub struct Registers {
    pub rdi: u64,
    pub rsi: u64,
    pub rdx: u64,
    pub r8: u64,
    pub r9: u64,
    pub r10: u64,
    pub r11: u64,
    pub rbx: u64,
    pub rbp: u64,
    pub flags: u64,
    pub rax: u64,
    pub rcx: u64,
    /// An address in the site's stub.
    pub stub: u64,
    /// The site's argument.
    pub argument: u64,
}

impl Registers {
    /// The number, or after the call the result, of a system call.
    pub fn accumulator(&self) -> u64 {
        self.rax
    }

    pub fn set_accumulator(&mut self, value: u64) {
        self.rax = value;
    }

    pub fn set_first_argument(&mut self, value: u64) {
        self.rdi = value;
    }

    pub fn system_call_arguments(&self) -> [u64; 3] {
        [self.rdi, self.rsi, self.rdx]
    }

    pub fn fourth_system_call_argument(&self) -> u64 {
        self.r10
    }

    /// At the entry of a function.
    pub fn call_arguments(&self) -> [u64; 6] {
        [self.rdi, self.rsi, self.rdx, self.rcx, self.r8, self.r9]
    }

    /// The site's.
    pub fn stack_pointer(&self) -> u64 {
        &raw const self.stub as u64 + layout::STUB_FRAME as u64
    }

    /// Its caller's, at the entry of a function or its return.
    pub fn caller(&self) -> Pointers {
        let stack = self.stack_pointer() + frames::RETURN_ADDRESS_SLOT;
        Pointers { instruction: self.return_address(), stack, frame: self.rbp }
    }

    /// The same with rbx. The other callee-saved registers are not saved here, and are known once a frame has them.
    pub fn callers_registers(&self) -> unwind::Registers {
        let mut registers = unwind::Registers::from(self.caller());
        registers.set(frames::CALLEE_SAVED[1], Some(self.rbx));
        registers
    }

    /// At the entry of a function or its return.
    pub fn return_address(&self) -> u64 {
        // SAFETY: a call has pushed it there.
        unsafe { (self.stack_pointer() as *const u64).read_volatile() }
    }
}

/// The routines in assembly. `entry_points` gives them their operands, and the paths count from that file.
macro_rules! assembly {
    () => {
        concat!(include_str!("arch/x86_64.s"), "\n", include_str!("arch/x86_64_values.s"))
    };
}
pub(crate) use assembly;

#[cfg(not(kernel_clock))]
pub fn ticks() -> u64 {
    // SAFETY: it only reads the counter. Where that is forbidden, informer takes the fault.
    unsafe { core::arch::x86_64::_rdtsc() }
}

/// The nanoseconds of `CLOCK_MONOTONIC`.
#[cfg(kernel_clock)]
pub fn ticks() -> u64 {
    let mut time = [0u64; 2];
    // SAFETY: the kernel fills a `timespec`, which has this size.
    unsafe { system_call(layout::system_call::CLOCK_GETTIME, [1, time.as_mut_ptr() as u64, 0, 0]) };
    time[0] * 1_000_000_000 + time[1]
}

/// The clock, read only after every earlier instruction has completed.
pub fn ordered_ticks() -> u64 {
    // SAFETY: every x86-64 processor has the fence.
    unsafe { core::arch::x86_64::_mm_lfence() };
    ticks()
}

/// Whether a word can be read. `rt_sigprocmask` copies its set before it rejects a bad request.
pub fn can_read(address: u64) -> bool {
    const RT_SIGPROCMASK: u64 = 14;
    const EINVAL: i64 = 22;
    // SAFETY: with this request the call changes nothing.
    unsafe { system_call(RT_SIGPROCMASK, [u64::MAX, address, 0, 8]) == -EINVAL }
}

/// By their DWARF numbers.
pub const STACK_POINTER: usize = 7;
pub const ARGUMENTS: [usize; 6] = [5, 4, 1, 2, 8, 9];

/// `None` if the read faults, which informer then hides.
#[inline(always)]
pub fn peek(address: u64) -> Option<u64> {
    let (word, is_read): (u64, u64);
    // SAFETY: the routine only reads, and changes only these registers.
    unsafe { asm!("call peek_word", in("rdi") address, out("rax") word, out("rdx") is_read, options(readonly)) };
    (is_read != 0).then_some(word)
}

pub fn top_of_x87(state: &mut trace::State) -> [u64; 2] {
    // SAFETY: the room is large enough and aligned, and saving changes no register.
    unsafe { core::arch::x86_64::_fxsave64(state.floating_point.as_mut_ptr().cast()) };
    [state.floating_point[4], state.floating_point[5] & 0xffff]
}

/// The device and the inode of an open file, and its mode.
pub fn identify_open(descriptor: u64) -> Option<((u64, u64), u32)> {
    const FSTAT: u64 = 5;
    let mut status = [0u64; 18];
    // SAFETY: the kernel fills a `struct stat`, which has this size.
    let result = unsafe { system_call(FSTAT, [descriptor, status.as_mut_ptr() as u64, 0, 0]) };
    (result == 0).then_some(((status[0], status[1]), status[3] as u32))
}

/// Whether an open file is one of `/proc`.
pub fn is_in_proc(descriptor: u64) -> bool {
    const FSTATFS: u64 = 138;
    const PROC_SUPER_MAGIC: u64 = 0x9fa0;
    let mut status = [0u64; 15];
    // SAFETY: the kernel fills a `struct statfs`, which has this size.
    unsafe {
        system_call(FSTATFS, [descriptor, status.as_mut_ptr() as u64, 0, 0]) == 0 && status[0] == PROC_SUPER_MAGIC
    }
}

/// The device and the inode behind a path, which ends with a zero byte.
pub fn identify_path(path: &[u8]) -> Option<(u64, u64)> {
    identify_path_at(path.as_ptr() as u64)
}

/// The same for any address, which only the kernel reads.
pub fn identify_path_at(path: u64) -> Option<(u64, u64)> {
    const NEWFSTATAT: u64 = 262;
    const AT_FDCWD: i64 = -100;
    let mut status = [0u64; 18];
    // SAFETY: as above, and the kernel only reads the path.
    let result = unsafe { system_call(NEWFSTATAT, [AT_FDCWD as u64, path, status.as_mut_ptr() as u64, 0]) };
    (result == 0).then_some((status[0], status[1]))
}

/// The value that glibc knows this thread by.
///
/// # Safety
/// The thread has its thread-local storage.
pub unsafe fn thread_pointer() -> u64 {
    let pointer;
    // SAFETY: the ABI puts the pointer at the start of that storage.
    unsafe { asm!("mov {}, fs:[0]", out(reg) pointer, options(nostack, readonly, preserves_flags)) };
    pointer
}

/// # Safety
/// The call must be sound with these arguments.
pub unsafe fn system_call(number: u64, [first, second, third, fourth]: [u64; 4]) -> i64 {
    let result;
    // SAFETY: the caller vouches for the call, and the kernel changes only the registers named here.
    unsafe {
        asm!("syscall", inlateout("rax") number => result, in("rdi") first, in("rsi") second, in("rdx") third,
            in("r10") fourth, out("rcx") _, out("r11") _, options(nostack));
    }
    result
}

pub const FUTEX: u64 = 202;

pub fn trap() -> ! {
    // SAFETY: it ends the thread's run here.
    unsafe { asm!("ud2", options(noreturn)) }
}
