//! A quick look for the few instructions that make a module worth analysing when no tool wants sites in it.

use iced_x86::{Decoder, DecoderOptions, Mnemonic, Register};

use crate::Code;

const GS_PREFIX: u8 = 0x65;

/// `false` if the code is sure to hold no system call and no use of the block register.
pub(crate) fn may_concern_the_engine(code: &Code<'_>) -> bool {
    code.pieces().into_iter().any(|piece| {
        let bytes = code.bytes_from(piece.start).get(..(piece.end - piece.start) as usize).unwrap_or_default();
        // The prefix, `syscall`, and the group that has `wrgsbase`. Most of these are parts of other instructions.
        let is_suspect = |pair: &[u8]| matches!(pair, [GS_PREFIX, _] | [0x0f, 0x05 | 0xae]);
        let Some(last) = bytes.windows(2).rposition(is_suspect) else { return false };
        let (mut decoder, mut decoded) = (Decoder::new(64, bytes, DecoderOptions::NONE), Default::default());
        while decoder.position() <= last {
            decoder.decode_out(&mut decoded);
            if matches!(decoded.mnemonic(), Mnemonic::Syscall | Mnemonic::Wrgsbase | Mnemonic::Rdgsbase)
                || decoded.segment_prefix() == Register::GS
                || decoded.is_invalid()
            {
                return true;
            }
        }
        false
    })
}
