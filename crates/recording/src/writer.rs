//! Compresses chunks into a file, up to a size limit.

use std::io::{self, Write};

use zstd::zstd_safe::{CParameter, ParamSwitch};

use crate::chunk::{self, HEADER_SIZE};
use crate::{Chunk, ChunkKind, FORMAT_VERSION, MAGIC};

const COMPRESSION_LEVEL: i32 = 1;
/// Most of a chunk of calls is noise, in which a search for repeats at every byte takes long and finds little.
const SEARCH_STEP_IN_CALLS: u32 = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Written {
    Whole,
    /// Nothing was written, since the file would have passed the limit.
    OverLimit,
}

pub struct ChunkWriter<W> {
    output: W,
    compressor: zstd::bulk::Compressor<'static>,
    stored: Vec<u8>,
    size: u64,
}

impl<W: Write> ChunkWriter<W> {
    pub fn new(mut output: W) -> io::Result<Self> {
        let header = [&MAGIC[..], &FORMAT_VERSION.to_le_bytes()].concat();
        output.write_all(&header)?;
        let mut compressor = zstd::bulk::Compressor::new(COMPRESSION_LEVEL)?;
        // A search step would otherwise turn off the Huffman coding, which is what shrinks the times.
        compressor.set_parameter(CParameter::LiteralCompressionMode(ParamSwitch::Enable))?;
        Ok(Self { output, compressor, stored: Vec::new(), size: header.len() as u64 })
    }

    pub fn size(&self) -> u64 {
        self.size
    }

    pub fn write(&mut self, chunk: &Chunk, limit: u64) -> io::Result<Written> {
        if chunk.bytes.len() > chunk::LARGEST {
            return Err(io::Error::other("a record is larger than the format allows"));
        }
        self.stored.clear();
        self.stored.reserve(zstd::zstd_safe::compress_bound(chunk.bytes.len()));
        let step = if chunk.kind == ChunkKind::Calls { SEARCH_STEP_IN_CALLS } else { 0 };
        self.compressor.set_parameter(CParameter::TargetLength(step))?;
        self.compressor.compress_to_buffer(&chunk.bytes, &mut self.stored)?;
        let size = (HEADER_SIZE + self.stored.len()) as u64;
        if self.size + size > limit {
            return Ok(Written::OverLimit);
        }
        let fields = [chunk.kind as u32, self.stored.len() as u32, chunk.bytes.len() as u32].map(u32::to_le_bytes);
        let checksum = chunk::checksum(fields.as_flattened(), &self.stored).to_le_bytes();
        self.output.write_all(&[fields.as_flattened(), &checksum].concat())?;
        self.output.write_all(&self.stored)?;
        self.size += size;
        Ok(Written::Whole)
    }
}
