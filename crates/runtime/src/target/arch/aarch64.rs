//! Registers, the clock and system calls on aarch64, and the assembly that stubs call.

use core::arch::asm;
use core::mem::offset_of;

use abi::arch::{self, Abi};
use abi::layout::{self, Request};
use abi::trace;
use abi::unwind::{self, Pointers};

use super::{Machine, SavedRegisters};

/// What `call_rust` saves, from the lowest address, and above that what `ENTER` and the stub have saved.
#[repr(C)]
#[allow(dead_code, reason = "each routine reads the registers that it needs")]
pub struct Registers {
    /// x0 to x15.
    low: [u64; 16],
    /// The site's argument.
    pub argument: u64,
    block: u64,
    x18: u64,
    x29: u64,
    flags: u64,
    padding: u64,
    x17: u64,
    /// An address in the site's stub.
    stub: u64,
    x16: u64,
    x30: u64,
}

impl SavedRegisters for Registers {
    fn system_call(&self) -> u64 {
        // The kernel looks at the lower half alone.
        (self.low[8] as u32).into()
    }

    fn set_system_call(&mut self, number: u64) {
        self.low[8] = number;
    }

    fn result(&self) -> u64 {
        self.low[0]
    }

    fn set_first_argument(&mut self, value: u64) {
        self.low[0] = value;
    }

    fn system_call_arguments(&self) -> [u64; 3] {
        [self.low[0], self.low[1], self.low[2]]
    }

    fn past_system_call_arguments(&self) -> [u64; 3] {
        let kept = self.block + layout::kept_argument(self.stack_pointer()) as u64;
        // SAFETY: that is an aligned word of the thread's own block, where `KEEP_FIRST_ARGUMENT` stores.
        [unsafe { (kept as *const u64).read_volatile() }, self.low[1], self.low[2]]
    }

    fn fourth_system_call_argument(&self) -> u64 {
        self.low[3]
    }

    fn call_arguments(&self) -> [u64; 6] {
        [self.low[0], self.low[1], self.low[2], self.low[3], self.low[4], self.low[5]]
    }

    fn stack_pointer(&self) -> u64 {
        &raw const *self as u64 + (offset_of!(Self, x16) + layout::STUB_FRAME) as u64
    }

    fn caller(&self) -> Pointers {
        Pointers { instruction: self.return_address(), stack: self.stack_pointer(), frame: self.x29 }
    }

    fn callers_registers(&self) -> unwind::Registers {
        self.caller().into()
    }

    fn return_address(&self) -> u64 {
        arch::Native::code_address(self.x30)
    }
}

/// Gives the routines in assembly to `global_asm!`, with the operands of every architecture and then their own. The
/// paths count from `entry_points`.
macro_rules! assembly {
    ($($operands:tt)*) => {
        core::arch::global_asm!(
            include_str!("arch/aarch64.s"),
            include_str!("arch/aarch64_values.s"),
            include_str!("arch/aarch64_scopes.s"),
            include_str!("arch/aarch64_quick.s"),
            $($operands)*
            ADDRESS_MASK = const <abi::arch::Native as abi::arch::Abi>::ADDRESS_MASK,
            CLOSED_BIT = const layout::GATE_CLOSED.ilog2(),
            HAS_STREAMING_VECTORS = const offset_of!(Process, has_streaming_vectors),
            HAS_MEMORY_TAGS = const offset_of!(Process, has_memory_tags),
            HAS_SCALABLE_VECTORS = const offset_of!(Process, has_scalable_vectors),
            THREADS_BELOW = const layout::THREADS_BELOW,
            HASH_SHIFT = const abi::threads::HASH_SHIFT,
            HASH_BITS = const abi::threads::PLACES.ilog2(),
            ALONE = const offset_of!(abi::threads::Table, alone),
            CHAINS = const offset_of!(abi::threads::Table, chains),
            KEY = const offset_of!(Block, link.thread_pointer),
            SHARER = const offset_of!(Block, link.sharer),
            NEXT = const offset_of!(Block, link.next),
            ABANDONED = const offset_of!(Block, abandoned),
            CONTROL = const offset_of!(Process, control),
            UNLISTED = const offset_of!(layout::Control, unlisted),
            MOST_UNLISTED = const abi::threads::MOST_UNLISTED,
            GETTID = const abi::system_call::GETTID,
            SIGPROCMASK = const abi::system_call::SIGPROCMASK,
        );
    };
}
pub(crate) use assembly;

// The assembly commits with an instruction that takes no offset, and reads the table's first word so too.
const _: () = assert!(offset_of!(layout::Block, cursor) == 0 && offset_of!(abi::threads::Table, removals) == 0);

pub struct Aarch64;

impl Machine for Aarch64 {
    type Registers = Registers;

    const ARGUMENTS: &[usize] = &[0, 1, 2, 3, 4, 5, 6, 7];
    const MODE_IN_STAT: usize = 2;
    const HAS_COARSE_CLOCK: bool = true;

    fn counter() -> u64 {
        let ticks;
        // SAFETY: Linux lets every program read the counter.
        unsafe { asm!("mrs {}, cntvct_el0", out(reg) ticks, options(nostack, preserves_flags)) };
        ticks
    }

    fn await_earlier_instructions() {
        // SAFETY: they only wait.
        unsafe { asm!("dsb ishld", "isb", options(nostack, preserves_flags)) }
    }

    fn request_for_thread_control(option: u32) -> Option<Request> {
        const PR_SET_SHADOW_STACK_STATUS: u32 = 75;
        (option == PR_SET_SHADOW_STACK_STATUS).then_some(Request::ShadowStack)
    }

    #[inline(always)]
    fn peek(address: u64) -> Option<u64> {
        const CODE: u64 = u64::from_le_bytes(arch::Native::PEEK);
        let (word, is_read): (u64, u64);
        // SAFETY: the code only reads, and changes only these registers.
        unsafe {
            asm!(".inst {}, {}", const CODE as u32, const CODE >> 32, inout("x0") address => word,
            inout("x1") 0u64 => is_read, options(readonly, nostack, preserves_flags));
        }
        (is_read != 0).then_some(word)
    }

    #[inline(always)]
    unsafe fn load_if_open(address: u64) -> Option<u64> {
        let (word, is_open): (u64, u64);
        // SAFETY: the caller vouches for the word, and the routine changes only these registers.
        unsafe { asm!("bl load_if_open", inout("x0") address => word, out("x1") is_open, out("x30") _) };
        (is_open != 0).then_some(word)
    }

    fn extended_result(state: &mut trace::State) -> [u64; 2] {
        [state.vectors[0], state.vectors[1]]
    }

    unsafe fn thread_pointer() -> u64 {
        let pointer;
        // SAFETY: it only reads the register.
        unsafe { asm!("mrs {}, tpidr_el0", out(reg) pointer, options(nostack, nomem, preserves_flags)) };
        pointer
    }

    unsafe fn system_call(number: u64, [first, second, third, fourth]: [u64; 4]) -> i64 {
        let result;
        // SAFETY: the caller vouches for the call, and the routine changes only the registers named here.
        unsafe {
            asm!("bl system_call", in("x8") number, inlateout("x0") first => result, in("x1") second, in("x2") third,
            in("x3") fourth, out("x30") _);
        }
        result
    }

    fn trap() -> ! {
        // SAFETY: it ends the thread's run here.
        unsafe { asm!("udf #0", options(noreturn)) }
    }
}
