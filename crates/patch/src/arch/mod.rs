//! The contract of an instruction set. A port is one folder beside this file that implements [`Isa`] and its five parts.

#[cfg(any(target_arch = "aarch64", test))]
mod aarch64;
#[cfg(target_arch = "x86_64")]
#[cfg_attr(test, allow(dead_code))]
mod x86_64;

use std::ops::Range;

use binary::Elf;
use model::{ModuleAddress, ReturnAddress, TargetAddress};

use crate::code::Code;
use crate::emitter::Emitter;
use crate::layout::{Islands, Layout};
use crate::listing::{Disassembly, Index, Listing, Offset};
use crate::plan::Origin;
use crate::site::{Quick, Site, Skip, Trigger};
use crate::sweep::{InstructionSummary, Sweep};

#[cfg(all(target_arch = "x86_64", not(test)))]
pub type Native = x86_64::X86_64;
/// Planning is pure, so the crate's unit tests plan for aarch64 on any host. Those in `tests` plan for the host.
#[cfg(any(target_arch = "aarch64", test))]
pub type Native = aarch64::Aarch64;

#[expect(private_bounds, reason = "only this crate decodes and emits")]
pub trait Isa: Decode + Idioms + Emit + Emulate + Inspect {
    const LONGEST_INSTRUCTION: u32;
    /// How far stubs may be from any part of `Island::near`.
    const REACH: u64;
    /// No stubs go above this.
    const END_OF_USER_SPACE: u64;
    /// What glibc, librseq and TCMalloc put before the abort handler of a restartable sequence.
    const RSEQ_SIGNATURE: [u8; 4];
    /// How far a routine's stack pointer is below the site's.
    const STUB_FRAME: u64;
    const RETURN: &[u8];
    /// What unwinders expect before the system call of a signal's return, if that has no unwind entry.
    const BARE_RESTORER: &[u8];

    /// Where the hop leads whose bytes are `code`, and are at `address`.
    fn hop_target(code: &[u8], address: TargetAddress) -> Option<TargetAddress>;
}

#[derive(Clone, Copy)]
pub(crate) struct Reference {
    /// A byte of the instruction.
    pub from: ModuleAddress,
    pub to: ModuleAddress,
    /// It is a direct call, jump or branch.
    pub is_branch: bool,
    /// It puts the address into a register.
    pub takes_address: bool,
}

/// Turns bytes into the listing.
pub(crate) trait Decode {
    /// No branch that `references` misses leads further than this.
    const SHORT_REACH: u64;
    /// A reference that is no branch may name bytes up to this far above its `to`.
    const REFERENCE_SLACK: u64;

    /// Adds all of `piece` to the sweep, as instructions or as data. `extent` is that of the module's code.
    fn decode(sweep: &mut Sweep, code: &Code<'_>, piece: Range<ModuleAddress>, extent: &Range<ModuleAddress>);
    /// Decodes one instruction, which need not be in the listing.
    fn summarize(code: &Code<'_>, address: ModuleAddress) -> Option<InstructionSummary>;
    /// The offsets within `part` of a section that may be a system call, or change how a thread finds its block. It must be quick.
    /// `function_start` gives the offset of the function that holds one, if that is known.
    fn kernel_suspects(
        section: &[u8],
        part: Range<usize>,
        function_start: impl Fn(usize) -> Option<usize>,
    ) -> Vec<usize>;
    /// The same for a move into the stack pointer that may switch stacks.
    fn stack_load_suspects(section: &[u8], part: Range<usize>) -> Vec<usize>;
    /// Visits whatever in `from` may be an instruction that names an address which is `wanted`, but for short branches, or
    /// that takes any address.
    /// It does not decode, so most of those that it finds in other instructions' bytes are false.
    fn references(
        code: &Code<'_>,
        from: Range<ModuleAddress>,
        wanted: impl Fn(ModuleAddress) -> bool,
        visit: impl FnMut(Reference),
    );
}

/// Where an indirect jump gets its target.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum JumpKind {
    /// From a table of offsets, as in a `switch`.
    Offsets,
    /// From a pointer that was stored whole, alone or in a table.
    Pointer,
    /// From arithmetic, which could give any address.
    Computed,
    /// Through an instruction whose effect is not known, so in any of those ways.
    Unknown,
}

/// Recognises what compilers mean by short sequences of instructions.
pub(crate) trait Idioms {
    /// What compilers align functions to, and the data that they put before one.
    const FUNCTION_ALIGNMENT: u64;
    /// The size of an entry in a table of offsets.
    const TABLE_ENTRY: u64;

    /// Where a jump would go by each entry, if `table` held offsets from `base`.
    fn table_targets(table: &[u8], base: ModuleAddress) -> impl Iterator<Item = ModuleAddress>;
    fn jump_kind(module: Disassembly<'_>, jump: Index) -> JumpKind;
    /// The cases of the `switch` that ends in `jump`, if its table has a form that `table_targets` does not read. `taken` are
    /// the addresses that the function takes.
    fn cases(
        module: Disassembly<'_>,
        jump: Index,
        function: Range<Index>,
        taken: impl Iterator<Item = ModuleAddress>,
    ) -> Vec<Index>;
    /// Whether the linker has put these instructions there only to lead a branch further than it reaches.
    fn is_veneer(module: Disassembly<'_>, instructions: Range<Index>) -> bool;
    /// Whether a function with these instructions makes a call, and yet never lowers the stack pointer.
    fn calls_without_frame(module: Disassembly<'_>, instructions: impl Iterator<Item = Index>) -> bool;
    /// Whether the target of a call ahead starts by taking the return address for its own use.
    fn takes_return_address(module: Disassembly<'_>, call: Index) -> bool;
    /// The register that the write of the thread pointer at `index` takes its value from.
    fn new_thread_pointer(module: Disassembly<'_>, index: Index) -> Option<u8>;
    /// The number of the system call at `index`, if every path to it sets the same constant.
    fn system_call_number(module: Disassembly<'_>, index: Index) -> Option<u64>;
    /// The slot that a stub of the procedure linkage table jumps through.
    fn linkage_slot(module: Disassembly<'_>, stub: ModuleAddress) -> Option<ModuleAddress>;
    fn starts_like_a_function(module: Disassembly<'_>, index: Index) -> bool;
    /// Whether the load of the stack pointer at `index` leaves the frame, and if so, whether the old stack pointer
    /// is saved for later. A function that only restores its own stack pointer gives `None`.
    fn stack_switch(module: Disassembly<'_>, index: Index, function: Range<Index>) -> Option<bool>;
    fn is_pop(module: Disassembly<'_>, index: Index) -> bool;
    /// The offset in the table of methods that the indirect call at `index` goes through.
    fn method_offset(module: Disassembly<'_>, index: Index) -> Option<u64>;
}

/// Chooses the bytes that a site overwrites, and writes those and the stubs.
pub(crate) trait Emit {
    /// The landings, hops and redirected branches that have been chosen, and the room that is left for more.
    type Jumps;

    /// An island's offsets agree with its addresses up to this.
    const ISLAND_ALIGNMENT: u32;

    /// How far the stack pointer is below the site's, if the instruction `within` `code` is part of the call or the slow way that
    /// `code` starts with.
    fn depth_in_site(code: &[u8], within: u32) -> Option<u64>;
    /// The same for the instruction at this offset in the stubs, if it is part of the copy that `origin` describes.
    fn depth_in_copy(stubs: &[u8], origin: &Origin, offset: u32) -> Option<u64>;
    /// For a plan with sites at these instructions, which are sorted.
    fn islands(code: &Code<'_>, listing: &Listing, sites: impl Iterator<Item = (Index, Option<Quick>)>) -> Islands;
    /// `spare` is the padding that control never reaches. `sequences` start instructions that must stay together.
    fn jumps(layout: &Layout<'_>, spare: &[Range<Offset>], sequences: impl Iterator<Item = Index>) -> Self::Jumps;
    /// Adds what runs it takes to the layout, so that control passes through a stub as it reaches `site`.
    fn cover(layout: &mut Layout<'_>, jumps: &mut Self::Jumps, site: Index, trigger: Trigger) -> Result<(), Skip>;
    fn jump_to_module(out: &mut Emitter<'_>, address: ModuleAddress);
    /// Gives the offset of the call.
    fn call_routine(out: &mut Emitter<'_>, site: &Site) -> u32;
    /// A jump from the start of a call to its end. `call` starts at that offset, here and below.
    fn jump_over(call: &[u8]) -> Vec<u8>;
    fn set_argument(call: &mut [u8], argument: u32);
    /// Does what a call does before it jumps, and gives how many bytes that pushes.
    fn set_return_address(out: &mut Emitter<'_>, address: ModuleAddress) -> u8;
    /// Writes an instruction so that it works in the stubs. A call becomes a jump.
    fn copy(out: &mut Emitter<'_>, index: Index);
    /// May write out `Emitter::literals`. `runs_on` says that control goes on to what is written next.
    fn end_run(out: &mut Emitter<'_>, runs_on: bool);
    /// Writes out the rest of them, and completes the last island's `near`.
    fn end_island(out: &mut Emitter<'_>);
    /// Leads a jump that `copy` has left in `Emitter::pending` to `label`.
    fn bind(out: &mut Emitter<'_>, at: u32, source: Index, label: u32);
    /// Adds the edits, landings and hops to the plan.
    fn edit_module(out: &mut Emitter<'_>, jumps: &Self::Jumps);
    /// Makes an edit lead to the stub that lies `distance` after its first byte.
    fn fix_up_edit(edit: &mut [u8], distance: u64);
    /// `code` starts at one of `Plan::to_module`, and the module's address 0 lies `shift` after the stubs.
    fn fix_up_stub(code: &mut [u8], shift: u64);
}

/// A stopped thread.
pub trait Cpu {
    /// A general register, by its number in instructions.
    fn register(&mut self, number: usize) -> &mut u64;
    fn flags(&self) -> u64;
    fn read(&self, address: TargetAddress) -> Option<u64>;
    fn write(&self, address: TargetAddress, value: u64) -> Option<()>;
}

pub enum Step {
    /// The instruction is done, and this is the address of the next.
    To(TargetAddress),
    /// This many bytes run without a branch, and must run on the processor.
    Run(usize),
    Stuck,
}

/// Advances a stopped thread through a stub. The processor's own single step would kill the thread if informer died
/// with it set, so branches are worked out, and other instructions run in a copy that ends in a stop.
pub trait Emulate {
    /// Does the first instruction of `code`, which is at `address`, or says how much of `code` to run instead.
    fn step(code: &[u8], address: TargetAddress, cpu: &mut impl Cpu) -> Step;
    /// Code for `place` that runs `code`, calls `stop` and then carries on after the original at `address`.
    /// Its instructions keep their offsets.
    fn copy_with_stop(
        code: &[u8],
        address: TargetAddress,
        place: TargetAddress,
        stop: TargetAddress,
    ) -> Option<Vec<u8>>;
}

/// How an instruction passes control on.
pub enum Transfer {
    Call {
        returns_to: ModuleAddress,
    },
    Jump {
        is_indirect: bool,
    },
    /// With the number that encodes its condition.
    Branch(u8),
}

/// The first or the second register of its kind in which a function returns.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ResultRegister {
    Integer { is_second: bool },
    Vector { is_second: bool },
}

/// A variable, and the function that it points to as the program starts.
#[derive(Clone, Copy)]
pub struct FunctionPointer {
    pub variable: ModuleAddress,
    pub target: ModuleAddress,
}

/// Answers questions about a module's instructions, so that no tool needs a decoder.
pub trait Inspect {
    const LONGEST_RESTORER: u64;

    /// The code that signal handlers return to, among the bytes at `start`.
    fn restorers(code: &[u8], start: ModuleAddress) -> impl Iterator<Item = Range<ModuleAddress>>;
    /// The addresses that the function at `start` computes from its own.
    fn addresses_taken(code: &[u8], start: ModuleAddress) -> impl Iterator<Item = ModuleAddress>;
    /// Where the instructions of some code start.
    fn instructions(elf: &Elf, code: Range<ModuleAddress>) -> impl Iterator<Item = ModuleAddress>;
    /// What an instruction may read, write or take the address of.
    fn addresses_named(elf: &Elf, at: ModuleAddress) -> Vec<ModuleAddress>;
    /// The instruction from which the sites of a function's entry run. Those before it must stay for indirect calls.
    fn past_pads(elf: &Elf, entry: ModuleAddress) -> ModuleAddress;
    fn transfer_at(elf: &Elf, address: ModuleAddress) -> Option<Transfer>;
    fn outline(elf: &Elf, address: ModuleAddress) -> Outline;
    /// Each of these instructions that uses memory other than by pushing and popping.
    fn memory_uses(elf: &Elf, addresses: impl Iterator<Item = ModuleAddress>) -> impl Iterator<Item = MemoryUse>;
    /// The fixed address that an instruction has as its operand in memory.
    fn variable_read(elf: &Elf, at: ModuleAddress) -> Option<ModuleAddress>;
    /// Where the direct call goes that returns to this address.
    fn called_before(elf: &Elf, address: ReturnAddress<ModuleAddress>) -> Option<ModuleAddress>;
    /// Where a function's jumps lead outside it. `None` stands for one through a pointer, which may be a `switch`.
    fn jumps_out_of(elf: &Elf, function: Range<ModuleAddress>) -> Vec<Option<ModuleAddress>>;
    /// Whether these bytes may end in a call.
    fn ends_in_call(code: &[u8]) -> bool;
    /// How far the jump leads that these bytes start with, if they do.
    fn jump_distance(code: &[u8]) -> Option<u64>;
    /// How far below its frame pointer the start of a function puts the stack pointer, at least.
    fn bytes_below_frame_pointer(function: &[u8]) -> u64;
    /// A function's calls and jumps through a register that, on every path, was loaded from one slot, each with that
    /// slot. Without a procedure linkage table, compilers do that to call an import in a loop.
    fn calls_through_registers(
        elf: &Elf,
        addresses: impl Iterator<Item = ModuleAddress>,
        is_import: impl Fn(ModuleAddress) -> bool,
    ) -> Vec<(ModuleAddress, ModuleAddress)>;
    /// Addresses within the instructions that may have one of `addresses` as a constant.
    fn places_naming(elf: &Elf, addresses: &[ModuleAddress]) -> Vec<ModuleAddress>;
    /// The instruction after each comparison of one of `pointers` with its usual target, in the function with these parts. With
    /// each, whether the pointer is just called if it is unequal. That is what a compiler puts before an inlined copy.
    fn guards(elf: &Elf, parts: &[Range<ModuleAddress>], pointers: &[FunctionPointer]) -> Vec<(ModuleAddress, bool)>;
    /// Whether any of these instructions may write the register.
    fn may_write_result(elf: &Elf, addresses: impl Iterator<Item = ModuleAddress>, result: ResultRegister) -> bool;
    /// Whether the code from `start` on may read the register before it overwrites it. `has_result` says whether the
    /// function that holds an address returns anything, and `call_may_change` whether a callee may write the register.
    fn may_read_result(
        elf: &Elf,
        start: ModuleAddress,
        result: ResultRegister,
        has_result: impl Fn(ModuleAddress) -> bool,
        call_may_change: impl Fn(ModuleAddress) -> bool,
    ) -> bool;
}

/// What a graph of a function needs of an instruction.
pub struct Outline {
    /// The instructions that are seen to follow it: the next, unless it jumps, and then a direct branch's target.
    pub successors: Vec<ModuleAddress>,
    /// It does nothing, as those do that align a loop.
    pub is_filler: bool,
    /// It works on several numbers at once.
    pub is_packed: bool,
}

pub struct MemoryUse {
    pub address: ModuleAddress,
    /// `None` if their addresses cannot be worked out beforehand, as for a vector of them.
    pub accesses: Option<Vec<model::Access>>,
    pub writes: bool,
    /// The place for a site that finds the registers as the instruction does, and for one that finds its work done.
    pub before: ModuleAddress,
    pub after: (ModuleAddress, Trigger),
    /// Where control may go on instead of getting to `after`. Each needs the same site, for every way to it.
    pub other_exits: Vec<ModuleAddress>,
}
