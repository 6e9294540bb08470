//! aarch64: decoding, the idioms of its compilers and linkers, and the code of stubs.
//!
//! Only a few classes of instruction depend on their address, and the encoding keeps them apart. So they are told by masks,
//! and any other instruction can be copied, however new it is.

mod accesses;
mod addresses;
mod calls;
mod cover;
mod decode;
mod definitions;
mod emit;
mod encode;
mod guards;
mod idioms;
mod inspect;
mod linker;
mod memory;
mod reach;
mod registers;
mod scalable;
mod search;
mod sequences;
mod stacks;
mod step;
mod switches;
#[cfg(test)]
mod tests;
mod values;
mod word;

use model::TargetAddress;

use self::word::{Control, Word};
use super::Isa;

pub struct Aarch64;

/// The size of every instruction.
const WORD: u64 = 4;
/// What `adrp` counts in, whatever the size of the kernel's pages.
const PAGE: u64 = 4096;
/// How far `b` and `bl` lead.
const BRANCH_REACH: u64 = 1 << 27;
/// Room for x16 and x30, below 128 bytes that are left alone.
const STUB_FRAME: u64 = 128 + 16;
/// The size of a site's call.
const SITE: u64 = 5 * WORD;

impl Isa for Aarch64 {
    const LONGEST_INSTRUCTION: u32 = WORD as u32;
    const REACH: u64 = BRANCH_REACH - PAGE;
    const END_OF_USER_SPACE: u64 = 1 << 48;
    /// `brk #0x45e0`
    const RSEQ_SIGNATURE: [u8; 4] = 0xd428_bc00_u32.to_le_bytes();
    const STUB_FRAME: u64 = STUB_FRAME;
    const RETURN: &[u8] = &encode::RETURN.bytes();
    const BARE_RESTORER: &[u8] = &encode::RESTORER[0].bytes();

    fn hop_target(code: &[u8], address: TargetAddress) -> Option<TargetAddress> {
        let Control::Jump(distance) = Word::first(code)?.control() else { return None };
        Some(address + distance)
    }
}
