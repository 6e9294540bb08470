//! What informer and the runtime both know of the processor. A port is one folder beside this file, with an [`Abi`] and a
//! module `system_call` of numbers.

#[cfg(target_arch = "aarch64")]
pub mod aarch64;
#[cfg(target_arch = "x86_64")]
pub mod x86_64;

#[cfg(target_arch = "aarch64")]
pub(crate) use aarch64 as native;
#[cfg(target_arch = "x86_64")]
pub(crate) use x86_64 as native;
#[cfg(target_arch = "x86_64")]
pub type Native = x86_64::X86_64;
#[cfg(target_arch = "aarch64")]
pub type Native = aarch64::Aarch64;
pub type Word = <Native as Abi>::Word;
/// The kernel's `struct pt_regs`.
pub type PtRegs = [u64; Word::COUNT];

/// Registers go by their DWARF numbers here.
pub trait Abi {
    type Word: ContextWord;

    /// The sizes of page that a kernel may be built with.
    const SMALLEST_PAGE: usize;
    const LARGEST_PAGE: usize;
    /// How far the stack pointer of a routine is below that of its site, and that of code in a tool's library.
    const STUB_FRAME: usize;
    const LIBRARY_FRAME: usize;
    /// The runtime's code for a read that may fault. informer answers a fault by going on so many bytes into it.
    const PEEK: [u8; 8];
    const PEEK_FAILED: u64;
    /// A line for each system call, with its arguments as the kernel's tracepoints name them. `routine` reads it.
    const SYSTEM_CALL_TABLE: &str;
    /// The layouts of their types, and constants such as `ENOENT`. `scripts/kernel-tables` makes all three.
    const SYSTEM_CALL_TYPES: &str;
    const CONSTANTS: &str;
    /// How many general registers there are, and how many a stack frame has: those and the instruction pointer.
    const GENERAL_REGISTERS: usize;
    const REGISTERS: usize;
    const FRAME_POINTER: usize;
    const STACK_POINTER: usize;
    const INSTRUCTION_POINTER: usize;
    /// The register whose value, once a frame is unwound, is where its caller goes on. Others have a link register.
    const RETURN_ADDRESS: usize;
    /// A call leaves the return address this far below its caller's stack pointer. With 0, it is in a register.
    const RETURN_ADDRESS_SLOT: u64;
    const HAS_LINK_REGISTER: bool = Self::RETURN_ADDRESS_SLOT == 0;
    /// The number by which call-frame information asks for `vector_length`, where that is not fixed.
    const VECTOR_LENGTH: Option<u16> = None;
    const CALLEE_SAVED_COUNT: usize;
    /// What a function keeps for its caller. The frame pointer comes first.
    const CALLEE_SAVED: [usize; Native::CALLEE_SAVED_COUNT];
    /// Each register's offset in the `ucontext_t` that is at the stack pointer when a signal handler returns.
    const IN_SIGNAL_FRAME: [u16; Native::REGISTERS];
    /// Each register's index among the words of the kernel's `struct pt_regs`.
    const IN_PT_REGS: [u8; Native::REGISTERS];
    /// The bits of a pointer that are its address. The others may hold a tag or a signature.
    const ADDRESS_MASK: u64;

    /// Where a return address leads that may be signed.
    #[inline(always)]
    fn code_address(pointer: u64) -> u64 {
        pointer
    }

    /// The words in each of the calling thread's scalable vector registers, if it has any.
    fn vector_length() -> Option<u64> {
        None
    }
    /// If not, a thread finds its block as `threads` says.
    const HAS_BLOCK_REGISTER: bool;
    /// The bits of a pointer that the processor and the kernel heed. A program may keep a tag in the others.
    const UNTAGGED: u64;
    /// Whether a thread needs a system call to learn which processor it is on.
    const ASKS_KERNEL_FOR_PROCESSOR: bool;
    /// Whether C's plain `char` has a sign.
    const IS_CHAR_SIGNED: bool;
    /// Whether stubs themselves use the block, by the templates of `entry_points`.
    const HAS_QUICK_STUBS: bool;
    /// Whether a patch may cover several instructions, so that a signal's handler could return into the middle of one.
    const HAS_LONG_PATCHES: bool;
    /// The C library's name for a thread is an address at most this far below its thread pointer.
    const THREAD_ID_BELOW: u64;
}

/// Whether a system call's result takes the place of its first argument.
pub const RESULT_REPLACES_ARGUMENT: bool = Word::RESULT as usize == Word::SYSTEM_CALL_ARGUMENTS[0] as usize;

/// Whether this is what `pthread_self` gives in the thread with this pointer.
pub fn is_id_of(id: u64, thread_pointer: u64) -> bool {
    (0..=Native::THREAD_ID_BELOW).contains(&thread_pointer.wrapping_sub(id))
}

/// A word of `struct pt_regs`, which is the context of a routine.
pub trait ContextWord: Copy + 'static {
    /// All, in order, with bpftrace's names.
    const NAMES: &[(Self, &str)];
    /// Those that a message offers.
    const USUAL_NAMES: &str;
    const COUNT: usize = Self::NAMES.len();
    const STACK_POINTER: Self;
    const INSTRUCTION_POINTER: Self;
    const ARGUMENTS: &[Self];
    const RESULT: Self;
    const SYSTEM_CALL_NUMBER: Self;
    const SYSTEM_CALL_ARGUMENTS: [Self; 6];

    fn index(self) -> usize;
    /// Takes bpftrace's names and the assembler's.
    fn named(name: &str) -> Option<Self>;

    /// By the number that DWARF gives it.
    fn numbered(number: u16) -> Option<Self> {
        Native::IN_PT_REGS.get(usize::from(number)).map(|&index| Self::NAMES[usize::from(index)].0)
    }

    fn offset(self) -> i32 {
        8 * self.index() as i32
    }

    /// Its place in a set of words.
    fn bit(self) -> u64 {
        1 << self.index()
    }
}
