//! x86-64.

use model::BlockTable;
use object::elf;

use super::Platform;

pub struct X86_64;

impl Platform for X86_64 {
    const NAME: &str = "x86-64";
    const ELF_MACHINE: u16 = elf::EM_X86_64;
    const BINDINGS: &[u32] = &[elf::R_X86_64_GLOB_DAT, elf::R_X86_64_JUMP_SLOT];
    const VALGRIND_SUFFIX: &str = "-amd64-linux";
    const THREAD_RELOCATIONS: [u32; 3] = [elf::R_X86_64_TPOFF64, elf::R_X86_64_DTPMOD64, elf::R_X86_64_TLSDESC];
    const FRAME_DIALECT: gimli::Vendor = gimli::Vendor::Default;
    const THREAD_LOCALS_ARE_ABOVE: bool = false;
    const HAS_EXTENDED_FLOATS: bool = true;
    const GLIBC_BLOCKS: BlockTable = BlockTable { address_at: 8, last_at: -16, entry_size: 16 };
    const MUSL_BLOCKS: BlockTable = BlockTable { address_at: 8, last_at: 0, entry_size: 8 };

    /// It ends below the thread pointer, and is as far from being aligned as it is in the file.
    fn executable_block(address: u64, size: u64, alignment: u64) -> i64 {
        let padding = address.wrapping_add(size).wrapping_neg() & alignment.saturating_sub(1);
        size.wrapping_add(padding).wrapping_neg() as i64
    }

    fn thread_offset_returned(code: &[u8]) -> Option<i64> {
        const ENDBR64: &[u8] = &[0xf3, 0x0f, 0x1e, 0xfa];
        const LOAD_THREAD_POINTER: &[u8] = &[0x64, 0x48, 0x8b, 0x04, 0x25, 0, 0, 0, 0];
        match *code.strip_prefix(ENDBR64).unwrap_or(code).strip_prefix(LOAD_THREAD_POINTER)? {
            // add rax, OFFSET; ret
            [0x48, 0x83, 0xc0, offset, 0xc3, ..] => Some((offset as i8).into()),
            _ => None,
        }
    }
}
