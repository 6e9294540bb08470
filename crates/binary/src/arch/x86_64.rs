//! x86-64.

use object::elf;

use super::Platform;

pub struct X86_64;

impl Platform for X86_64 {
    const NAME: &str = "x86-64";
    const ELF_MACHINE: u16 = elf::EM_X86_64;
    const BINDINGS: &[u32] = &[elf::R_X86_64_GLOB_DAT, elf::R_X86_64_JUMP_SLOT];
    const VALGRIND_SUFFIX: &str = "-amd64-linux";
}
