//! How a thread finds its own copy of a variable.

use crate::ModuleAddress;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ThreadLocal {
    pub anchor: Anchor,
    /// From the anchor to the variable.
    pub offset: i64,
    /// Where the file has the value that each thread starts with, unless that is zeros.
    pub initial: Option<ModuleAddress>,
}

/// An address that differs from thread to thread. The loader fills in the slots.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Anchor {
    ThreadPointer,
    /// The thread pointer, plus the word in this slot.
    Offset(ModuleAddress),
    /// Two slots with the number of a module, and an offset in the thread's block for that module.
    Index(ModuleAddress, BlockTable),
    /// A slot with an offset from the thread pointer, or else with the address of an index.
    Descriptor(ModuleAddress, BlockTable),
}

/// The C library's table of a thread's blocks, by the number of their module. A block is added when the thread first
/// uses it, and until then the entry is not positive.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct BlockTable {
    /// Where its address is, from the thread pointer.
    pub address_at: i32,
    /// Where its last number is, from its address.
    pub last_at: i32,
    pub entry_size: i32,
}
