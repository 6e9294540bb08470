//! The first bytes of a recording.

pub(crate) const MAGIC: [u8; 12] = *b"\x89informer\r\n\x1a";
pub const FORMAT_VERSION: u32 = 3;
