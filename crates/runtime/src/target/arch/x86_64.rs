//! Registers, the clock and system calls on x86-64, and the assembly that stubs call.

use core::arch::asm;

use abi::arch::{self, Abi};
use abi::layout::{self, Request};
use abi::trace;
use abi::unwind::{self, Pointers};

use super::{Machine, SavedRegisters};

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

impl SavedRegisters for Registers {
    fn system_call(&self) -> u64 {
        self.rax
    }

    fn set_system_call(&mut self, number: u64) {
        self.rax = number;
    }

    fn result(&self) -> u64 {
        self.rax
    }

    fn set_first_argument(&mut self, value: u64) {
        self.rdi = value;
    }

    fn system_call_arguments(&self) -> [u64; 3] {
        [self.rdi, self.rsi, self.rdx]
    }

    fn past_system_call_arguments(&self) -> [u64; 3] {
        self.system_call_arguments()
    }

    fn fourth_system_call_argument(&self) -> u64 {
        self.r10
    }

    fn call_arguments(&self) -> [u64; 6] {
        [self.rdi, self.rsi, self.rdx, self.rcx, self.r8, self.r9]
    }

    fn stack_pointer(&self) -> u64 {
        &raw const self.stub as u64 + layout::STUB_FRAME as u64
    }

    fn caller(&self) -> Pointers {
        let stack = self.stack_pointer() + arch::Native::RETURN_ADDRESS_SLOT;
        Pointers { instruction: self.return_address(), stack, frame: self.rbp }
    }

    fn callers_registers(&self) -> unwind::Registers {
        let mut registers = unwind::Registers::from(self.caller());
        registers.set(arch::Native::CALLEE_SAVED[1], Some(self.rbx));
        registers
    }

    fn return_address(&self) -> u64 {
        // SAFETY: a call has pushed it there.
        unsafe { (self.stack_pointer() as *const u64).read_volatile() }
    }
}

/// Gives the routines in assembly to `global_asm!`, with the operands of every architecture and then their own. The
/// paths count from `entry_points`.
macro_rules! assembly {
    ($($operands:tt)*) => {
        core::arch::global_asm!(
            include_str!("arch/x86_64.s"),
            include_str!("arch/x86_64_values.s"),
            include_str!("arch/x86_64_scopes.s"),
            $($operands)*
            CLOSED = const layout::GATE_CLOSED,
            THIS = const offset_of!(Block, this),
            HAS_DETOURS = const offset_of!(Process, has_detours),
            JOURNAL_BELOW = const layout::JOURNAL_BELOW,
            JOURNAL_COUNT = const offset_of!(layout::Journal, count),
            JOURNAL_ENTRIES = const offset_of!(layout::Journal, entries),
            ENTRY_SIZE = const size_of::<layout::JournalEntry>(),
            ENTRY_RANGE = const offset_of!(layout::JournalEntry, range),
            ENTRY_CODE = const offset_of!(layout::JournalEntry, code),
            ENTRY_CHANGES = const offset_of!(layout::JournalEntry, changes),
            SAVED_INSTRUCTION = const super::arch::x86_64::SAVED_INSTRUCTION,
        );
    };
}
pub(crate) use assembly;

pub const SAVED_INSTRUCTION: u16 = arch::Native::IN_SIGNAL_FRAME[arch::Native::INSTRUCTION_POINTER];

pub struct X86_64;

impl Machine for X86_64 {
    type Registers = Registers;

    const ARGUMENTS: &[usize] = &[5, 4, 1, 2, 8, 9];
    const MODE_IN_STAT: usize = 3;
    const HAS_COARSE_CLOCK: bool = false;

    fn counter() -> u64 {
        // SAFETY: it only reads the counter. Where that is forbidden, informer takes the fault.
        unsafe { core::arch::x86_64::_rdtsc() }
    }

    fn await_earlier_instructions() {
        // SAFETY: every x86-64 processor has the fence.
        unsafe { core::arch::x86_64::_mm_lfence() }
    }

    fn request_for_thread_control(option: u32) -> Option<Request> {
        const ARCH_SET_GS: u32 = 0x1001;
        const ARCH_GET_GS: u32 = 0x1004;
        const ARCH_SHSTK_ENABLE: u32 = 0x5001;
        match option {
            ARCH_SET_GS | ARCH_GET_GS => Some(Request::BlockRegister),
            ARCH_SHSTK_ENABLE => Some(Request::ShadowStack),
            _ => None,
        }
    }

    #[inline(always)]
    fn peek(address: u64) -> Option<u64> {
        let (word, is_read): (u64, u64);
        // SAFETY: the code only reads, and changes only these registers.
        unsafe {
            asm!(".quad {}", const u64::from_le_bytes(arch::Native::PEEK), in("rdi") address, out("rax") word,
            inout("rdx") 1u64 => is_read, options(readonly, nostack));
        }
        (is_read != 0).then_some(word)
    }

    #[inline(always)]
    unsafe fn load_if_open(address: u64) -> Option<u64> {
        let (word, is_open): (u64, u64);
        // SAFETY: the caller vouches for the word, and the routine changes only these registers.
        unsafe { asm!("call load_if_open", in("rdi") address, out("rax") word, out("rcx") is_open) };
        (is_open != 0).then_some(word)
    }

    fn extended_result(state: &mut trace::State) -> [u64; 2] {
        // SAFETY: the room is large enough and aligned, and saving changes no register.
        unsafe { core::arch::x86_64::_fxsave64(state.floating_point.as_mut_ptr().cast()) };
        [state.floating_point[4], state.floating_point[5] & 0xffff]
    }

    unsafe fn thread_pointer() -> u64 {
        let pointer;
        // SAFETY: the ABI puts the pointer at the start of that storage.
        unsafe { asm!("mov {}, fs:[0]", out(reg) pointer, options(nostack, readonly, preserves_flags)) };
        pointer
    }

    unsafe fn system_call(number: u64, [first, second, third, fourth]: [u64; 4]) -> i64 {
        let result;
        // SAFETY: the caller vouches for the call, and the kernel changes only the registers named here.
        unsafe {
            asm!("syscall", inlateout("rax") number => result, in("rdi") first, in("rsi") second, in("rdx") third,
            in("r10") fourth, out("rcx") _, out("r11") _, options(nostack));
        }
        result
    }

    fn trap() -> ! {
        // SAFETY: it ends the thread's run here.
        unsafe { asm!("ud2", options(noreturn)) }
    }
}
