//! What `heap` shares with its routines: the shapes of allocator functions, a thread's state and the ring's records.
//!
//! ```text
//! the region    the sampling filter | unwind tables and lists of modules
//! an area       State
//! ```

use crate::python::Layout;
use crate::ring::kind::FIRST_TOOL_KIND;
use crate::unwind::{Module, Pointers, Rule};

/// As many as the smallest frames that fill a stack of 8 MiB.
pub const MOST_FRAMES: usize = 1 << 19;
/// Of a deeper script, the outer frames are left out.
pub const MOST_SCRIPT_FRAMES: usize = 1 << 11;
/// In place of the outermost return address: the stack goes on, but cannot be followed.
pub const CUT_SHORT: u64 = 1;

/// Every record is a unit whose value is an address, two words, and then `Tail::words` more.
/// The first word is a size unless said otherwise, and the second is a `Tail`.
pub mod record {
    use super::FIRST_TOOL_KIND;

    /// More words are return addresses, outermost first, which follow the `Tail::kept` of the stack before.
    pub const ACQUIRED: u32 = FIRST_TOOL_KIND;
    /// The first word is the return address. With `Settings::release_stacks`, it has a stack as `ACQUIRED` does.
    pub const RELEASED: u32 = ACQUIRED + 1;
    /// The last release was that of a `realloc` that has failed.
    pub const RESTORED: u32 = ACQUIRED + 2;
    /// With a stack, as `ACQUIRED`.
    pub const MAPPED: u32 = ACQUIRED + 3;
    pub const UNMAPPED: u32 = ACQUIRED + 4;
    /// What the last `UNMAPPED` took away is now here.
    pub const REMAPPED: u32 = ACQUIRED + 5;
    /// The outer part of a stack that is too deep for one record.
    pub const FRAMES: u32 = ACQUIRED + 6;
    /// The end of a call that acquires was not seen.
    pub const MISSED: u32 = ACQUIRED + 7;
    /// The address is the stack pointer at the call of `exit`.
    pub const EXITING: u32 = ACQUIRED + 8;
    /// For `--log`: the address is the result, the first word the return address, and more words the arguments.
    pub const CALLED: u32 = ACQUIRED + 9;
    /// The block may be used up to this size, which is no less than what was asked for.
    pub const GRANTED: u32 = ACQUIRED + 10;
    /// The thread's next block comes from the heap or arena that the first word names.
    pub const IN_ARENA: u32 = ACQUIRED + 11;
    /// An `Action::Tells` has returned. The address is its argument, and the first word its result.
    pub const TOLD: u32 = ACQUIRED + 12;
    /// A control of jemalloc has succeeded. The first word is the number that it has set, plus 1, or else 0.
    /// More words are `NAME_WORDS` of its name and `MIB_WORDS` of its numbers, with zeros for what the call lacks.
    pub const CONTROLLED: u32 = ACQUIRED + 13;
    /// The address is the first argument of a call that only tells informer something, and the first word the second.
    pub const NOTED: u32 = ACQUIRED + 14;
    /// The script's frames for the stacks that follow. More words are `ScriptFrame`s, as `ACQUIRED` has return addresses.
    pub const SCRIPT_FRAMES: u32 = ACQUIRED + 15;
    /// More words go into the thread's copy of a code object's parts, from the word on that the address counts.
    pub const SCRIPT_BYTES: u32 = ACQUIRED + 16;
    /// That copy is of the code object at the address, and the first word is its first line. More words are the length and
    /// the width of its name, its file and its table of lines. Each of those starts at a whole word of the copy.
    pub const SCRIPT_CODE: u32 = ACQUIRED + 17;

    /// These concern only their own thread, so they go without the cost of the clock.
    pub fn has_no_time(kind: u32) -> bool {
        kind >= SCRIPT_FRAMES
    }

    pub const NAME_WORDS: usize = 3;
    pub const MIB_WORDS: usize = 3;
}

#[derive(Clone, Copy)]
pub struct Tail(pub u64);

impl Tail {
    pub const MOST_WORDS: usize = 1024;

    pub fn new(shape: Shape, kept: usize, words: usize) -> Self {
        Self(u64::from(shape.0) | (words as u64) << 32 | (kept as u64) << 44)
    }

    pub fn shape(self) -> Shape {
        Shape(self.0 as u32)
    }

    pub fn words(self) -> usize {
        (self.0 >> 32) as usize & 0xfff
    }

    pub fn kept(self) -> usize {
        (self.0 >> 44) as usize
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    /// It releases a block, returns one, or both.
    Blocks,
    /// It stores a block through its first argument and returns 0.
    Stores,
    Map,
    Unmap,
    Remap,
    /// `syscall`, which may be any of the three.
    SystemCall,
    /// An exception is on its way, so the open calls will not return.
    Throw,
    /// `exit`, or with a `count` of 1 a call that is only `record::NOTED`.
    Exit,
    /// As `Blocks`, but the block is released even if the call fails: `reallocf`.
    Surrenders,
    /// It resizes a block in place, by up to the argument after the size more, and returns the size that it then has.
    Resizes,
    /// It returns a string in a block of just that size.
    Text,
    /// It allocates nothing for the program, but informer needs its result and its first argument, or with a
    /// `count` of 2 its second.
    Tells,
    /// `mallctl`, `mallctlnametomib` and `mallctlbymib`.
    Control,
    ControlLookUp,
    ControlByMib,
    /// No entry, but a function's last jump, through a pointer such as `__malloc_hook`.
    Jump,
}

/// How to read a function's arguments. It is the argument of the site on its entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(transparent)]
pub struct Shape(pub u32);

impl Shape {
    pub const MOST_FAMILIES: u32 = 16;
    pub const MOST_NAMES: usize = 1 << 12;
    const NESTED: u32 = 1 << 31;

    /// Arguments count from 1, and 0 is none. The size that is asked for is `size` times `count`.
    pub const fn new(action: Action, released: u32, size: u32, count: u32) -> Self {
        Self(action as u32 | released << 4 | size << 7 | count << 10)
    }

    /// The block comes from a heap that can be dropped whole. As argument 1 that is mimalloc's handle, and as argument
    /// 2 or 3 it is among jemalloc's flags.
    pub const fn in_arena(self, argument: u32) -> Self {
        Self(self.0 | argument << 13)
    }

    /// Family 0 is the process's heap, and each other one a pool, whose blocks may lie inside the heap's.
    pub fn named(self, family: u32, name: usize) -> Self {
        Self(self.0 | family << 15 | (name as u32) << 19)
    }

    /// The call was made by an allocator for its own ends.
    pub fn nested(self) -> Self {
        Self(self.0 | Self::NESTED)
    }

    pub fn with_action(self, action: Action) -> Self {
        Self(self.0 & !15 | action as u32)
    }

    pub fn action(self) -> Action {
        use Action::*;
        #[rustfmt::skip]
        const ALL: [Action; 16] = [
            Blocks, Stores, Map, Unmap, Remap, SystemCall, Throw, Exit,
            Surrenders, Resizes, Text, Tells, Control, ControlLookUp, ControlByMib, Jump,
        ];
        ALL[self.0 as usize & 15]
    }

    pub fn released(self) -> usize {
        self.0 as usize >> 4 & 7
    }

    pub fn size(self) -> usize {
        self.0 as usize >> 7 & 7
    }

    pub fn count(self) -> usize {
        self.0 as usize >> 10 & 7
    }

    pub fn arena(self) -> usize {
        self.0 as usize >> 13 & 3
    }

    pub fn family(self) -> u32 {
        self.0 >> 15 & (Self::MOST_FAMILIES - 1)
    }

    pub fn name(self) -> usize {
        (self.0 & !Self::NESTED) as usize >> 19
    }

    pub fn is_nested(self) -> bool {
        self.0 & Self::NESTED != 0
    }

    pub fn allocates(self) -> bool {
        self.size() != 0 || self.action() == Action::Text
    }

    /// Whether it gives a block or a mapping.
    pub fn acquires(self) -> bool {
        self.allocates() || matches!(self.action(), Action::Map | Action::Remap)
    }
}

/// The region starts with a count of live samples for each class of addresses, so that most releases need no record.
/// Threads add to a count, and informer takes away.
pub const FILTER_SLOTS: usize = 1 << 14;

pub fn filter_slot(address: u64) -> usize {
    (address >> 4) as usize % FILTER_SLOTS
}

/// Draws the bytes until the next sample from the exponential distribution. It leaves the floating-point flags alone.
pub fn next_gap(random: &mut u64, mean: u64) -> u64 {
    const FRACTION_BITS: u32 = 32;
    const LN_2: u128 = 0xb172_17f8;
    if mean == 0 {
        return 0;
    }
    // SplitMix64.
    *random = random.wrapping_add(0x9e37_79b9_7f4a_7c15);
    let mixed = (*random ^ *random >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    let uniform = (mixed ^ mixed >> 31) | 1;
    // Each squaring of the mantissa gives one bit of its logarithm.
    let (mut mantissa, mut fraction) = (uniform << uniform.leading_zeros(), 0);
    for _ in 0..FRACTION_BITS {
        let square = u128::from(mantissa) * u128::from(mantissa);
        let carry = (square >> 127) as u64;
        (mantissa, fraction) = ((square >> (63 + carry)) as u64, fraction << 1 | carry);
    }
    let minus_log2 = (u64::from(uniform.leading_zeros() + 1) << FRACTION_BITS) - fraction;
    ((((u128::from(minus_log2) * LN_2) >> FRACTION_BITS) * u128::from(mean)) >> FRACTION_BITS) as u64
}

/// The values of `Call::is_awaited`. The routines in assembly know only the first two.
pub mod awaited {
    /// Its return needs no record.
    pub const NO: u32 = 0;
    pub const YES: u32 = 1;
    /// It has jumped to a hook, whose return may have no site.
    pub const IN_HOOK: u32 = 2;
    /// The hook has jumped back to the function's entry.
    pub const BACK_FROM_HOOK: u32 = 3;
    /// The hook has called an allocator, and that call stands for this one.
    pub const SERVED: u32 = 4;
}

/// A call of an allocator function that has yet to return.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Call {
    /// The stack pointer at its entry, or 0 for no call.
    pub stack: u64,
    pub return_address: u64,
    pub shape: Shape,
    /// One of `awaited`.
    pub is_awaited: u32,
    pub size: u64,
    /// The block that it has released, or 0.
    pub released: u64,
    /// The routines in assembly leave these out.
    pub arguments: [u64; 6],
}

/// What informer tells a thread. It may change all but `sample` and `logs` while the thread runs.
#[repr(C)]
pub struct Settings {
    /// The place in the region of the process's newest `ListedModule`, in words, or 0.
    pub modules: u64,
    pub is_threaded: u64,
    pub stack_top: u64,
    /// The mean bytes between samples, or 0 to record everything.
    pub sample: u64,
    pub logs: u64,
    pub release_stacks: u64,
    /// The address of `_PyRuntime`, or 0. `Script::layout` is set before it.
    pub interpreter: u64,
}

#[repr(C)]
pub struct State {
    pub settings: Settings,
    pub calls: Calls,
    pub aside: Aside,
    pub script: Script,
    pub stack: Stack,
}

/// What a thread knows of the Python that it runs.
#[repr(C)]
pub struct Script {
    pub layout: Layout,
    /// Its `PyThreadState` when it last ran a script, or 0.
    pub state: u64,
    pub depth: usize,
    /// The frames that informer knows, outermost first.
    pub frames: [ScriptFrame; MOST_SCRIPT_FRAMES],
    /// The next ones, innermost first.
    pub gathered: [ScriptFrame; MOST_SCRIPT_FRAMES],
    /// The addresses and fingerprints of code objects that informer has a copy of.
    pub described: [(u64, u64); 1 << 11],
}

#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(C)]
pub struct ScriptFrame {
    pub code: u64,
    /// Twice the offset of its instruction, plus 1 for the outermost frame that a call of the loop runs.
    pub place: i64,
}

/// A signal handler or a hook makes calls of its own while an allocator's are open. Those are set aside meanwhile.
#[repr(C)]
pub struct Aside {
    pub count: usize,
    pub calls: [Calls; 4],
}

#[repr(C)]
pub struct Calls {
    /// A call is recorded if it asks for at least this many bytes.
    pub gap: u64,
    pub random: u64,
    pub innermost: Call,
    pub outer_count: usize,
    pub outer: [Call; 8],
    /// What a nested call has acquired. It needs no record if the outer call returns it.
    pub held_block: u64,
    pub held_size: u64,
    pub held_shape: Shape,
    /// The arena that an open call has named, or 0.
    pub arena: u64,
    /// informer sets this when a signal handler starts while a call is open.
    pub is_signalled: u64,
    /// For a call that is `awaited::SERVED`: what the hook's call has returned, or 0 until then.
    pub served: u64,
}

#[repr(C)]
pub struct Stack {
    /// The `Settings::modules` that the cache and the frames were made with.
    pub modules: u64,
    /// The thread's own stack is known to be readable from here up, and to end above `floor`.
    pub readable_from: u64,
    pub floor: u64,
    pub depth: usize,
    /// The area may end after this many of `frames`.
    pub capacity: usize,
    /// Return addresses and their rules.
    pub cache: [(u64, Rule); 1 << 11],
    /// The last stack, outermost first. The next one is gathered from the far end.
    pub frames: [Frame; MOST_FRAMES],
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct Frame {
    /// The instruction is a return address. One that a signal has interrupted is given as its second byte.
    pub pointers: Pointers,
    pub rule: Rule,
    /// This frame and its callers have simple rules, and each lies above the last. Only then do the next two hold.
    pub is_plain: bool,
    /// The way to its callers depends on its frame pointer.
    pub needs_frame_pointer: bool,
    /// The place of the nearest frame from here outwards that has saved such a pointer for its caller, or 0.
    pub saver: u32,
}

impl Frame {
    pub fn new(pointers: Pointers, rule: Rule) -> Self {
        Self { pointers, rule, is_plain: false, needs_frame_pointer: false, saver: 0 }
    }
}

/// One of a list that never changes, so that threads read it without a lock.
#[repr(C)]
pub struct ListedModule {
    pub module: Module,
    /// A place in the region, in words, or 0 after the last.
    pub next: u64,
}

#[cfg(test)]
mod tests {
    use super::next_gap;

    #[test]
    fn gaps_are_exponential() {
        let (mut random, mean, draws) = (1, 1 << 19, 200_000);
        let (mut sum, mut short, mut long) = (0, 0, 0);
        for _ in 0..draws {
            let gap = next_gap(&mut random, mean);
            sum += gap;
            short += u64::from(gap < mean / 10);
            long += u64::from(gap > 3 * mean);
        }
        assert!((sum / draws).abs_diff(mean) < mean / 100);
        // 1 - e^-0.1 and e^-3 of the draws.
        assert!(short.abs_diff(19_033) < 500 && long.abs_diff(9_957) < 400, "{short} {long}");
    }
}
