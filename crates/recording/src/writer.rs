//! Writes chunks to a file, up to a size limit.

use std::io::{self, Write};

use crate::chunk::{self, Chunk, HEADER_SIZE};
use crate::compressor::Compressor;
use crate::header::{FORMAT_VERSION, MAGIC};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Written {
    Whole,
    /// Nothing was written, since the file would have passed the limit.
    OverLimit,
}

pub struct ChunkWriter<W> {
    output: W,
    compressor: Compressor,
    size: u64,
}

impl<W: Write> ChunkWriter<W> {
    pub fn new(mut output: W) -> io::Result<Self> {
        let header = [&MAGIC[..], &FORMAT_VERSION.to_le_bytes()].concat();
        output.write_all(&header)?;
        Ok(Self { output, compressor: Compressor::new()?, size: header.len() as u64 })
    }

    pub fn size(&self) -> u64 {
        self.size
    }

    pub fn write(&mut self, chunk: &Chunk, limit: u64) -> io::Result<Written> {
        if chunk.bytes.len() > chunk::LARGEST {
            return Err(io::Error::other("a record is larger than the format allows"));
        }
        let stored = self.compressor.compress(chunk)?;
        let size = (HEADER_SIZE + stored.len()) as u64;
        if self.size + size > limit {
            return Ok(Written::OverLimit);
        }
        let fields = [chunk.kind as u32, stored.len() as u32, chunk.bytes.len() as u32].map(u32::to_le_bytes);
        let checksum = chunk::checksum(fields.as_flattened(), stored).to_le_bytes();
        self.output.write_all(&[fields.as_flattened(), &checksum].concat())?;
        self.output.write_all(stored)?;
        self.size += size;
        Ok(Written::Whole)
    }
}
