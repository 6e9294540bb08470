//! x86-64: decoding, the idioms of its compilers, and the code of stubs.

pub(crate) mod decode;
pub(crate) mod emit;
pub(crate) mod idioms;
mod newer;
mod step;
pub(crate) mod survey;

pub use emit::{SKIP_SITE, STUB_FRAME, hop_target};
pub use step::{Context, RETURN, Step, step};

/// The size of a jump that reaches a stub.
pub(crate) const NEAR_JUMP: u32 = 5;
/// The size of a jump that reaches `SHORT_REACH` from its end.
pub(crate) const SHORT_JUMP: u32 = 2;
pub(crate) const SHORT_REACH: std::ops::RangeInclusive<i64> = -128..=127;
pub(crate) const LONGEST_INSTRUCTION: u32 = 15;
/// What glibc, librseq and TCMalloc put before an abort handler.
pub(crate) const RSEQ_SIGNATURE: [u8; 4] = 0x5305_3053_u32.to_le_bytes();
