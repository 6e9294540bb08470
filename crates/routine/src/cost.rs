//! Upper bounds on the time of instructions and helpers, for a core of 2 GHz with warm caches.

use std::fmt;
use std::str::FromStr;

use abi::arch::{Abi, Native};

use crate::Helper;
use crate::instruction::{Atomic, Instruction, Operation};
use crate::maps::{ATTEMPTS, Home, Map, PRIVATE_RANGES, Shape};
use crate::watch::LARGEST_VALUE;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Nanoseconds(pub u64);

const UNITS: [(&str, u64); 4] = [("s", 1_000_000_000), ("ms", 1_000_000), ("us", 1000), ("ns", 1)];

impl fmt::Display for Nanoseconds {
    /// Rounds up, so that a bound stays a bound.
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let (unit, scale) = UNITS.into_iter().find(|&(_, scale)| self.0 >= scale).unwrap_or(("ns", 1));
        let hundredths = (u128::from(self.0) * 100).div_ceil(scale.into());
        out.pad(&format!("{} {unit}", hundredths as f64 / 100.0))
    }
}

impl FromStr for Nanoseconds {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        text::parse_duration(text).map(Self).map_err(|remedy| format!("{text:?} is not a time; {remedy}"))
    }
}

/// The jump to the stub and back, the gate, and saving the flags and the registers.
pub(crate) const SITE: u64 = 15;
/// A call, with the registers that it saves.
pub(crate) const CALL: u64 = 8;
/// A branch that was predicted wrongly.
const BRANCH: u64 = 8;
const LOCKED: u64 = 20;
const SYSTEM_CALL: u64 = 400;
/// `process_vm_readv`, and the search of the private ranges.
const READ: u64 = 2000 + 2 * PRIVATE_RANGES as u64;
/// One step of a walk over a map: a group of slots, or a slot.
pub(crate) const WALK: u64 = 4;

pub(crate) fn instruction(instruction: &Instruction) -> u64 {
    use Operation::*;
    match instruction {
        Instruction::Compute { operation: Divide | SignedDivide | Remainder | SignedRemainder, .. } => 50,
        Instruction::Compute { operation: Multiply, .. } => 2,
        Instruction::Compute {
            operation: MultiplyHigh | SignedMultiplyHigh | LeadingZeros | TrailingZeros | Ones,
            ..
        } => 8,
        Instruction::Fetch { .. } => 2 * CALL + helper(Helper::Read, None, 8) + LOCKED,
        Instruction::Count(_) => LOCKED,
        Instruction::Forget { .. } => 0,
        Instruction::Load { .. } | Instruction::MapValue { .. } => 3,
        Instruction::Atomic { atomic: Atomic::Update { operation: Or | And | Xor, fetch: true }, .. } => 64 * LOCKED,
        Instruction::Atomic { .. } => LOCKED,
        Instruction::Branch { .. } => BRANCH,
        Instruction::Call(_) | Instruction::Helper(_) => CALL,
        _ => 1,
    }
}

/// The time of a helper, less that of its callbacks. `bytes` is the size of the memory that it is given.
pub(crate) fn helper(helper: Helper, map: Option<&Map>, bytes: u64) -> u64 {
    let words = 8 + bytes / 8;
    match helper {
        Helper::Lookup | Helper::Update | Helper::Delete | Helper::Entry => map.map_or(0, |map| on_map(helper, map)),
        Helper::ForEach => map.map_or(0, |map| WALK * u64::from(map.groups()) * 2),
        Helper::Read | Helper::Gather => READ + 3 * words + bytes / 16,
        Helper::ReadString => READ + 4 * words + bytes / 16,
        Helper::Copy | Helper::Zero | Helper::Fill | Helper::Differ | Helper::Terminate => BRANCH + words,
        Helper::CompareStrings | Helper::Move => BRANCH + 2 * bytes,
        Helper::Output | Helper::PerfOutput | Helper::Reserve => 3 * LOCKED + 2 * words,
        Helper::Cpu if Native::ASKS_KERNEL_FOR_PROCESSOR => SYSTEM_CALL,
        Helper::Clock | Helper::Cpu => 30,
        Helper::UidGid => 2 * SYSTEM_CALL,
        Helper::Parent | Helper::ThreadPointer => SYSTEM_CALL,
        Helper::Vector => 24,
        // The site before the instruction has read it, and compared the address.
        Helper::OldValue => READ + SITE + 4 * words + LARGEST_VALUE as u64,
        Helper::DescriptorPath => 12 * SYSTEM_CALL + 2 * words,
        Helper::Name => SYSTEM_CALL + 2 * words,
        // A frame needs a search of the modules and of one table, a step, and may need some pages of the stack.
        Helper::Stack => (bytes / 8) * (700 + abi::probe::PAGES_A_FRAME * (READ + 600)) + words,
        _ => 6,
    }
}

/// What a thread's first routine spends on its copy of a table of pointers.
pub(crate) fn linking(maps: &[Map]) -> u64 {
    maps.iter().filter(|map| map.is_linked()).map(|map| CALL + 4 * u64::from(map.value_size).div_ceil(8)).sum()
}

fn on_map(helper: Helper, map: &Map) -> u64 {
    let (key, value) = (u64::from(map.key_size).div_ceil(8), u64::from(map.value_size).div_ceil(8));
    let Shape::Hash { width, .. } = map.shape else {
        return BRANCH + if helper == Helper::Update { 8 + value } else { 0 };
    };
    let (hash, scan) = (10 + 3 * key, BRANCH + 3 * u64::from(width));
    let attempts = if map.home == Home::Shared { u64::from(ATTEMPTS) } else { 1 };
    // A key is compared only where all 64 bits of its hash match, and at most twice.
    let search = hash + 2 * key + attempts * (scan + LOCKED);
    match helper {
        Helper::Lookup => hash + scan + key,
        Helper::Delete => search + 2 * LOCKED,
        _ => search + (6 + u64::from(width)) * LOCKED + key + 2 * value + 16,
    }
}
