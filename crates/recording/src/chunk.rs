//! The frame around each chunk.

use crate::error::Error;
use crate::records::Record;

/// The kind, the stored size, the plain size, and a CRC-32 of those and the stored bytes.
pub(crate) const HEADER_SIZE: usize = 16;
/// Above any chunk that is written, so that a damaged size cannot exhaust memory.
pub(crate) const LARGEST: usize = 1 << 28;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ChunkKind {
    /// Lines of JSON.
    Records = 1,
    /// See the `calls` module.
    Calls,
}

impl ChunkKind {
    pub(crate) fn from_code(code: u32) -> Option<Self> {
        [Self::Records, Self::Calls].into_iter().find(|&kind| kind as u32 == code)
    }
}

#[derive(Clone, Debug)]
pub struct Chunk {
    pub kind: ChunkKind,
    pub bytes: Vec<u8>,
}

impl Chunk {
    pub fn of_records<'a>(records: impl IntoIterator<Item = &'a Record>) -> Self {
        let mut bytes = Vec::new();
        for record in records {
            // Records hold only strings and integers, and a vector takes any write.
            _ = serde_json::to_writer(&mut bytes, record);
            bytes.push(b'\n');
        }
        Self { kind: ChunkKind::Records, bytes }
    }

    pub fn records(&self) -> impl Iterator<Item = Result<Record, Error>> {
        let records = serde_json::Deserializer::from_slice(&self.bytes).into_iter();
        records.map(|record| record.map_err(|error| Error::Malformed(error.to_string())))
    }
}

pub(crate) fn checksum(fields: &[u8], stored: &[u8]) -> u32 {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(fields);
    hasher.update(stored);
    hasher.finalize()
}
