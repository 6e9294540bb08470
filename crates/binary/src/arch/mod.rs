//! What marks the files of the architecture that informer runs on. Those of any other can be read, but not patched.

#[cfg(target_arch = "aarch64")]
mod aarch64;
#[cfg(target_arch = "x86_64")]
mod x86_64;

use model::BlockTable;

#[cfg(target_arch = "x86_64")]
pub type Native = x86_64::X86_64;
#[cfg(target_arch = "aarch64")]
pub type Native = aarch64::Aarch64;

/// How many bytes a call pushes, in a file for any machine with 64-bit addresses.
pub(crate) fn pushed_by_call(machine: u16) -> u64 {
    if machine == object::elf::EM_X86_64 { 8 } else { 0 }
}

pub trait Platform {
    /// As users know it.
    const NAME: &str;
    const ELF_MACHINE: u16;
    /// The types of relocation that fill a slot of the global offset table.
    const BINDINGS: &[u32];
    /// How the names of Valgrind's tools end.
    const VALGRIND_SUFFIX: &str;
    /// The types of relocation that give an offset from the thread pointer, a module's number, and a descriptor.
    const THREAD_RELOCATIONS: [u32; 3];
    /// Whose own operations its call-frame information may have.
    const FRAME_DIALECT: gimli::Vendor;
    /// Whether the variables that a thread has from its start lie above its thread pointer, or below.
    const THREAD_LOCALS_ARE_ABOVE: bool;
    /// Whether `long double` has a format of its own, and not IEEE 754's of 16 bytes.
    const HAS_EXTENDED_FLOATS: bool;
    const GLIBC_BLOCKS: BlockTable;
    const MUSL_BLOCKS: BlockTable;

    /// The offset from the thread pointer of the executable's thread-local block, by its segment.
    fn executable_block(address: u64, size: u64, alignment: u64) -> i64;
    /// If a function only adds a constant to the thread pointer, that constant.
    fn thread_offset_returned(code: &[u8]) -> Option<i64>;
}
