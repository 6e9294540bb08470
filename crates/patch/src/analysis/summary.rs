//! What an analysis has found. It is small beside the listing, and is what a cache keeps.

use std::ops::Range;
use std::sync::OnceLock;

use model::ModuleAddress;
use serde::{Deserialize, Serialize};

use crate::listing::Index;

#[derive(Default, Serialize, Deserialize)]
pub struct Summary {
    /// In address order.
    pub functions: Vec<Function>,
    pub system_calls: Vec<SystemCall>,
    /// The numbers of those that control is not known to reach, which take no site.
    pub unreached_system_calls: Vec<Option<u64>>,
    pub stack_switches: Vec<StackSwitch>,
    /// An instruction that uses the register through which a thread finds its block.
    pub block_register_use: Option<ModuleAddress>,
    /// Where threads find their blocks by the thread pointer: each instruction that sets it, with the number of the register
    /// that has the new value. 31 stands for zero.
    pub thread_pointer_writes: Vec<(ModuleAddress, u8)>,
    /// Bytes of the decoded code that are neither padding nor in any function.
    pub unexplained_bytes: u64,
    /// Only the functions in and around `Code::focus` were decoded.
    pub is_partial: bool,
    /// Each part of a function, with that function's place. Sorted.
    pub(super) extents: Vec<(Range<ModuleAddress>, usize)>,
}

/// A function with all of its parts.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Function {
    pub entry: ModuleAddress,
    /// Its place in `binary::Functions::list`, or `None` if it is known only from a call to it.
    pub described_by: Option<usize>,
    pub returns: Vec<ModuleAddress>,
    /// The jumps that leave it, or may do so.
    pub tail_jumps: Vec<ModuleAddress>,
    /// The functions, by their place in `Analysis::functions`, that it jumps or falls into.
    pub continues_in: Vec<usize>,
    /// The slots that it jumps through: of the global offset table, or pointer variables.
    pub continues_through: Vec<ModuleAddress>,
    /// It may jump to any function whose address is known.
    pub continues_anywhere: bool,
    /// Control reaches bytes in it that cannot be decoded, so it takes no site and its exits are not all known. Those
    /// bytes count among its `returns`.
    pub is_cut_short: bool,
    /// It makes a call without having lowered the stack pointer, so its callee starts with the same one.
    pub calls_without_frame: bool,
    pub(super) is_pointed_at: bool,
    pub(super) parts: Vec<Range<Index>>,
    #[serde(with = "if_known")]
    pub(super) details: OnceLock<Box<Details>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Callee {
    Direct(ModuleAddress),
    /// Through this slot, with or without the procedure linkage table.
    Slot(ModuleAddress),
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct SystemCall {
    pub address: ModuleAddress,
    /// The instruction that it returns to. Use `Trigger::FallThrough`, since branches may lead there too.
    pub after: Option<ModuleAddress>,
    pub number: Option<u64>,
}

/// A load of the stack pointer, as in `longjmp`, `swapcontext` or the landing of an exception.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct StackSwitch {
    pub before: ModuleAddress,
    /// The first instruction after the load and the pops that follow it.
    pub after: ModuleAddress,
    /// The old stack pointer is stored, so its frames live on.
    pub saves_old_stack: bool,
    /// A call of this function whose caller has stored the old stack pointer, as where `swapcontext` ends in `setcontext`.
    pub saving_call: Option<ModuleAddress>,
}

/// What tools ask of only some functions, so that it is worked out on request.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Details {
    pub calls: Vec<(ModuleAddress, Callee)>,
    pub has_unnamed_callees: bool,
    pub return_addresses: Vec<ModuleAddress>,
    pub addresses_taken: Vec<ModuleAddress>,
    pub method_offsets: Vec<u64>,
}

mod if_known {
    use std::sync::OnceLock;

    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    pub fn serialize<T: Serialize, S: Serializer>(value: &OnceLock<T>, out: S) -> Result<S::Ok, S::Error> {
        value.get().serialize(out)
    }

    pub fn deserialize<'a, T: Deserialize<'a>, D: Deserializer<'a>>(input: D) -> Result<OnceLock<T>, D::Error> {
        Ok(Option::<T>::deserialize(input)?.map_or_else(OnceLock::new, OnceLock::<T>::from))
    }
}
