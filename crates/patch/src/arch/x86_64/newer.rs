//! Instructions that are newer than the decoder: those of APX and AVX10, and any others in the same opcode maps.
//!
//! Their prefixes and maps fix their length and whether they branch, which is all that moving one takes. So each is
//! rewritten as a *stand-in*: an old instruction of the same length, with the same memory operand at the same place.

use iced_x86::{Decoder, DecoderOptions, Instruction};

use super::LONGEST_INSTRUCTION;

/// Does nothing, and so fills the place of a prefix's bytes.
const REX: u8 = 0x40;
const REX2: u8 = 0xd5;
const VEX3: u8 = 0xc4;
const EVEX: u8 = 0x62;
const ESCAPE: u8 = 0x0f;
const OPERAND_SIZE: u8 = 0x66;

/// Old opcodes with a ModRM byte, by the immediate that follows it.
mod with {
    /// `add`
    pub const NO_IMMEDIATE: u8 = 0x03;
    /// `imul`
    pub const BYTE: u8 = 0x6b;
    /// `imul`: four bytes, or two after `OPERAND_SIZE`.
    pub const WORD: u8 = 0x69;
}

/// An instruction, or its stand-in.
pub(super) struct Decoded {
    pub instruction: Instruction,
    /// Where the displacement of its memory operand starts.
    pub displacement_at: usize,
    /// Only its length, its flow and a memory operand that is relative to it can be trusted.
    pub is_stand_in: bool,
}

/// The first instruction of `code`, which is at `address`.
pub(super) fn decode(code: &[u8], address: u64) -> Option<Decoded> {
    let known = |code: &[u8], is_stand_in| {
        let mut decoder = Decoder::with_ip(64, code, address, DecoderOptions::NONE);
        let instruction = Some(decoder.decode()).filter(|instruction| !instruction.is_invalid())?;
        let displacement_at = decoder.get_constant_offsets(&instruction).displacement_offset();
        Some(Decoded { instruction, displacement_at, is_stand_in })
    };
    known(code, false).or_else(|| {
        let mut bytes = [0; LONGEST_INSTRUCTION as usize];
        let bytes = &mut bytes[..code.len().min(LONGEST_INSTRUCTION as usize)];
        bytes.copy_from_slice(&code[..bytes.len()]);
        let prefixes = bytes.iter().take_while(|&&byte| is_prefix(byte)).count();
        rewrite(&mut bytes[prefixes..])?;
        known(bytes, true)
    })
}

fn is_prefix(byte: u8) -> bool {
    matches!(byte, 0x26 | 0x2e | 0x36 | 0x3e | 0x40..=0x4f | 0x64..=0x67 | 0xf0 | 0xf2 | 0xf3)
}

fn rewrite(code: &mut [u8]) -> Option<()> {
    let start: &[u8] = match *code {
        // JMPABS, as `jmp rax`.
        [REX2, payload, 0xa1, ..] if payload & 0x88 == 0 => &[REX, REX, REX, REX, REX, REX, REX, REX, REX, 0xff, 0xe0],
        [REX2, payload, opcode, ..] => {
            // r16 to r31 become r8 to r15, so that none passes for rax, rsp or rbp.
            let rex = REX | payload & 0x0f | payload >> 4 & 7;
            match (payload & 0x80 != 0, opcode) {
                (true, 0x30..=0x3f | 0x80..=0x8f) => return None,
                (true, _) => &[rex, ESCAPE],
                (false, 0x70..=0x7f | 0xa0..=0xaf | 0xe0..=0xef | ESCAPE) => return None,
                (false, _) if is_prefix(opcode) => return None,
                (false, _) => &[REX, rex],
            }
        }
        [EVEX, first, second, _, opcode, modrm, ..] => {
            let is_narrow = first & 7 == 4 && second & 0x83 == 1;
            &[REX, REX, REX, if is_narrow { OPERAND_SIZE } else { REX }, old_opcode(first & 7, opcode, modrm)?]
        }
        [VEX3, first, _, opcode, modrm, ..] if first & 0x1f != 4 => {
            &[REX, REX, REX, old_opcode(first & 0x1f, opcode, modrm)?]
        }
        [ESCAPE, 0x38, ..] => &[REX, REX, with::NO_IMMEDIATE],
        [ESCAPE, 0x3a, ..] => &[REX, REX, with::BYTE],
        _ => return None,
    };
    code.get_mut(..start.len())?.copy_from_slice(start);
    Some(())
}

/// In map 4, where APX puts the old integer instructions, an opcode that is not listed could have any immediate.
fn old_opcode(map: u8, opcode: u8, modrm: u8) -> Option<u8> {
    let is_test = modrm >> 3 & 7 < 2;
    Some(match (map, opcode) {
        (1, 0x70..=0x73 | 0xc2 | 0xc4..=0xc6) | (3, _) => with::BYTE,
        (1 | 2 | 5 | 6, _) => with::NO_IMMEDIATE,
        (4, 0x24 | 0x2c | 0x6b | 0x80 | 0x83 | 0xc0 | 0xc1) => with::BYTE,
        (4, 0x69 | 0x81) | (7, 0xf6 | 0xf8) => with::WORD,
        (4, 0xf6) if is_test => with::BYTE,
        (4, 0xf7) if is_test => with::WORD,
        (4, 0x00..=0x3f) if opcode & 7 < 4 => with::NO_IMMEDIATE,
        (4, 0x40..=0x4f | 0x60 | 0x61 | 0x65 | 0x66 | 0x84 | 0x85 | 0x88 | 0x8a | 0x8b | 0x8f) => with::NO_IMMEDIATE,
        (4, 0xa5 | 0xad | 0xaf | 0xd0..=0xd3 | 0xf0..=0xf2 | 0xf4..=0xf9 | 0xfc | 0xfe | 0xff) => with::NO_IMMEDIATE,
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use iced_x86::FlowControl;

    use super::*;

    /// As LLVM assembles them.
    const SAMPLES: [(&str, &str); 28] = [
        ("d5 10 89 c0", "mov r16d, eax"),
        ("d5 08 53", "pushp rbx"),
        ("d5 fb af 8c ee 00 10 00 00", "imul r17, [r30+8*r29+0x1000]"),
        ("d5 18 bc 88 77 66 55 44 33 22 11", "mov r20, 0x1122334455667788"),
        ("66 d5 10 b8 34 12", "mov r16w, 0x1234"),
        ("d5 48 8d 15 00 01 00 00", "lea r18, [rip+0x100]"),
        ("62 ec fc 10 01 d1", "add r16, r17, r18"),
        ("62 f4 7c 10 81 05 00 01 00 00 45 23 01 00", "add r16d, [rip+0x100], 0x12345"),
        ("62 f4 7d 10 81 c0 34 12", "add r16w, ax, 0x1234"),
        ("62 f4 fc 0c 83 e8 01", "{nf} sub rax, 1"),
        ("62 ec fc 10 24 d1 03", "shld r16, r17, r18, 3"),
        ("62 f4 fc 10 c1 64 24 08 05", "shl r16, [rsp+8], 5"),
        ("62 f4 7c 18 ff f3", "push2 rax, rbx"),
        ("62 f4 94 04 81 f8 e8 03 00 00", "ccmpe {dfv=zf} rax, 1000"),
        ("62 fc 04 05 f6 00 01", "ctestne {dfv=} byte ptr [r16], 1"),
        ("62 f4 04 05 f7 c1 00 00 01 00", "ctestne {dfv=} ecx, 0x10000"),
        ("62 f4 fc 10 f7 d8", "neg r16, rax"),
        ("62 f9 7d 48 70 40 01 01", "vpshufd zmm0, [r16+64], 1"),
        ("62 eb ff 08 f0 c1 03", "rorx r16, r17, 3"),
        ("62 f5 75 48 58 05 00 01 00 00", "vaddbf16 zmm0, zmm1, [rip+0x100]"),
        ("62 f3 75 48 52 c2 04", "vminmaxps zmm0, zmm1, zmm2, 4"),
        ("c4 e2 76 d2 c2", "vpdpwsud ymm0, ymm1, ymm2"),
        ("c4 e5 68 fd c1", "tdpbf8ps tmm0, tmm1, tmm2"),
        ("c4 e7 7b f8 c0 00 1b 00 00", "urdmsr rax, 0x1b00"),
        ("48 0f 38 8b 43 08", "movrs rax, [rbx+8]"),
        ("d5 10 ff d0", "call r16"),
        ("d5 10 ff 61 08", "jmp [r17+8]"),
        ("d5 00 a1 88 77 66 55 44 33 22 11", "jmpabs 0x1122334455667788"),
    ];

    #[test]
    fn a_stand_in_has_the_length_the_flow_and_the_relative_operand() {
        for (hex, text) in SAMPLES {
            let bytes: Vec<_> = hex.split(' ').map(|byte| u8::from_str_radix(byte, 16).unwrap()).collect();
            let Decoded { instruction, displacement_at, .. } = decode(&[&bytes[..], &[0; 9]].concat(), 0).expect(text);
            assert_eq!(instruction.len(), bytes.len(), "{text}");
            let flow = match &text[..3] {
                "cal" => FlowControl::IndirectCall,
                "jmp" => FlowControl::IndirectBranch,
                _ => FlowControl::Next,
            };
            assert_eq!(instruction.flow_control(), flow, "{text}");
            let relative = instruction.is_ip_rel_memory_operand().then(|| &bytes[displacement_at..][..4]);
            assert_eq!(relative, text.contains("rip").then_some(&[0, 1, 0, 0][..]), "{text}");
            assert!(decode(&bytes[..bytes.len() - 1], 0).is_none(), "{text}, cut short");
        }
    }

    #[test]
    fn no_length_is_guessed() {
        // A branch after REX2, an unassigned opcode of map 4, and an unassigned map.
        for start in [&[0xd5, 0, 0x75][..], &[0x62, 0xf4, 0x7c, 0x08, 0x05], &[0xc4, 0xe9, 0x78]] {
            assert!(decode(&[start, &[0; 12]].concat(), 0).is_none(), "{start:x?}");
        }
    }
}
