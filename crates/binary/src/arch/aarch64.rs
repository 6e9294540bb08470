//! aarch64.

use model::BlockTable;
use object::elf;

use super::Platform;

pub struct Aarch64;

impl Platform for Aarch64 {
    const NAME: &str = "aarch64";
    const ELF_MACHINE: u16 = elf::EM_AARCH64;
    const BINDINGS: &[u32] = &[elf::R_AARCH64_GLOB_DAT, elf::R_AARCH64_JUMP_SLOT];
    const VALGRIND_SUFFIX: &str = "-arm64-linux";
    const THREAD_RELOCATIONS: [u32; 3] = [elf::R_AARCH64_TLS_TPREL, elf::R_AARCH64_TLS_DTPMOD, elf::R_AARCH64_TLSDESC];
    const FRAME_DIALECT: gimli::Vendor = gimli::Vendor::AArch64;
    const THREAD_LOCALS_ARE_ABOVE: bool = true;
    const HAS_EXTENDED_FLOATS: bool = false;
    const GLIBC_BLOCKS: BlockTable = BlockTable { address_at: 0, last_at: -16, entry_size: 16 };
    const MUSL_BLOCKS: BlockTable = BlockTable { address_at: -8, last_at: 0, entry_size: 8 };

    /// It follows the two words at the thread pointer, and is as far from being aligned as it is in the file.
    fn executable_block(address: u64, _: u64, alignment: u64) -> i64 {
        (16 + (address.wrapping_sub(16) & alignment.saturating_sub(1))) as i64
    }

    fn thread_offset_returned(code: &[u8]) -> Option<i64> {
        const LANDING_PAD: u32 = 0xd503_245f;
        let words = code.as_chunks().0.iter().map(|&word| u32::from_le_bytes(word));
        match words.skip_while(|&word| word == LANDING_PAD).take(3).collect::<Vec<_>>()[..] {
            // mrs x0, tpidr_el0; sub x0, x0, OFFSET; ret
            [0xd53b_d040, subtract, 0xd65f_03c0] if subtract & 0xffc0_03ff == 0xd100_0000 => {
                Some(-i64::from(subtract >> 10 & 0xfff))
            }
            _ => None,
        }
    }
}
