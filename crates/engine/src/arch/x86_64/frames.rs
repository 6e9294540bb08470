//! Finds return addresses that no call has pushed. C libraries do not always describe those.

use std::ops::Range;

use iced_x86::{Decoder, DecoderOptions, Mnemonic};
use model::ModuleAddress;

/// `mov eax, SYS_rt_sigreturn; syscall` after the opcode, of which there are two. glibc and musl use the longer.
const RESTORER_END: [u8; 6] = [0x0f, 0, 0, 0, 0x0f, 0x05];
const RESTORER_STARTS: [&[u8]; 2] = [&[0x48, 0xc7, 0xc0], &[0xb8]];
pub(crate) const LONGEST_RESTORER: u64 = 9;

/// The code that signal handlers return to, among the bytes at `start`.
pub(crate) fn restorers(code: &[u8], start: ModuleAddress) -> impl Iterator<Item = Range<ModuleAddress>> {
    memchr::memmem::find_iter(code, &RESTORER_END).filter_map(move |at| {
        let opcode = RESTORER_STARTS.iter().find(|opcode| code[..at].ends_with(opcode))?;
        Some(start + (at - opcode.len()) as u64..start + (at + RESTORER_END.len()) as u64)
    })
}

/// The addresses that the function at `start` computes from its own.
pub(crate) fn addresses_taken(code: &[u8], start: ModuleAddress) -> impl Iterator<Item = ModuleAddress> {
    let instructions = Decoder::with_ip(64, code, start.0, DecoderOptions::NONE).into_iter();
    instructions.filter_map(|instruction| match instruction.mnemonic() {
        Mnemonic::Lea if instruction.is_ip_rel_memory_operand() => {
            Some(ModuleAddress(instruction.ip_rel_memory_address()))
        }
        _ => None,
    })
}
