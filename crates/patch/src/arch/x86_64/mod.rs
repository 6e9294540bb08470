//! x86-64: decoding, the idioms of its compilers, and the code of stubs.

mod accesses;
mod cover;
mod decode;
mod emit;
mod guards;
mod idioms;
mod inspect;
mod newer;
mod search;
mod step;
mod values;

use model::TargetAddress;

use super::Isa;

pub struct X86_64;

const LONGEST_INSTRUCTION: u32 = 15;
/// A write that crosses a page can be cut in two by informer's death.
const PAGE: u64 = 4096;
/// The opcode and the size of a jump that reaches a stub.
const JUMP: u8 = 0xe9;
const NEAR_JUMP: u32 = 5;
/// The same of a jump that reaches 128 bytes.
const SHORT: u8 = 0xeb;
const SHORT_JUMP: u32 = 2;
/// `lea rsp, [rsp - 128]`
const SKIP_RED_ZONE: [u8; 5] = [0x48, 0x8d, 0x64, 0x24, 0x80];
/// `lea rsp, [rsp + 32-bit displacement]`, without the displacement.
const ADD_TO_STACK: [u8; 4] = [0x48, 0x8d, 0xa4, 0x24];
/// A jump from the start of a site's call to its end.
const SKIP_SITE: &[u8] = &[SHORT, (SKIP_RED_ZONE.len() + 5 + 6 + ADD_TO_STACK.len() + 4) as u8 - SHORT_JUMP as u8];

impl Isa for X86_64 {
    const LONGEST_INSTRUCTION: u32 = LONGEST_INSTRUCTION;
    const REACH: u64 = (1 << 31) - (1 << 20);
    const END_OF_USER_SPACE: u64 = (1 << 47) - PAGE;
    const RSEQ_SIGNATURE: [u8; 4] = 0x5305_3053_u32.to_le_bytes();
    /// The red zone, the argument and the return address.
    const STUB_FRAME: u64 = 128 + 8 + 8;
    const RETURN: &[u8] = &[0xc3];
    /// `mov rax, SYS_rt_sigreturn`
    const BARE_RESTORER: &[u8] = &[0x48, 0xc7, 0xc0, 0x0f, 0, 0, 0];

    fn hop_target(code: &[u8], address: TargetAddress) -> Option<TargetAddress> {
        let displacement = i32::from_le_bytes(*code.strip_prefix(&[JUMP])?.first_chunk()?);
        Some(address + u64::from(NEAR_JUMP) + i64::from(displacement) as u64)
    }
}
