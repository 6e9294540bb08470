//! Compresses each chunk as hard as is worth the time, since a program may be waiting for its recorder.

use std::io;

use zstd::zstd_safe::{CParameter, ParamSwitch, compress_bound};

use crate::chunk::{Chunk, ChunkKind};

const LEVEL: i32 = 1;
/// Most of a chunk of calls is noise, in which a search for repeats at every byte takes long and finds little.
const SEARCH_STEP_IN_CALLS: u32 = 8;
/// A step of a whole block, which leaves the bytes as they are.
const NO_SEARCH: u32 = 128 << 10;
/// Calls with values that look random hardly shrink. After a large chunk that keeps more than this share of its size,
/// that many are not compressed.
const POOR_SHARE: f64 = 0.5;
const LARGE_CHUNK: usize = 128 << 10;
const CHUNKS_PASSED_OVER: u32 = 15;

pub(crate) struct Compressor {
    zstd: zstd::bulk::Compressor<'static>,
    frame: Vec<u8>,
    to_pass_over: u32,
}

impl Compressor {
    pub fn new() -> io::Result<Self> {
        Ok(Self { zstd: zstd::bulk::Compressor::new(LEVEL)?, frame: Vec::new(), to_pass_over: 0 })
    }

    /// Gives one zstd frame.
    pub fn compress(&mut self, chunk: &Chunk) -> io::Result<&[u8]> {
        let is_bulk = chunk.kind == ChunkKind::Calls && chunk.bytes.len() >= LARGE_CHUNK;
        // A search step would by default turn off the Huffman coding, which is what shrinks the times.
        let (step, huffman) = match (is_bulk, self.to_pass_over) {
            (false, _) => (0, ParamSwitch::Enable),
            (true, 0) => (SEARCH_STEP_IN_CALLS, ParamSwitch::Enable),
            (true, _) => (NO_SEARCH, ParamSwitch::Disable),
        };
        self.zstd.set_parameter(CParameter::TargetLength(step))?;
        self.zstd.set_parameter(CParameter::LiteralCompressionMode(huffman))?;
        self.frame.clear();
        self.frame.reserve(compress_bound(chunk.bytes.len()));
        self.zstd.compress_to_buffer(&chunk.bytes, &mut self.frame)?;
        if is_bulk {
            let is_poor = self.frame.len() as f64 > POOR_SHARE * chunk.bytes.len() as f64;
            self.to_pass_over = self.to_pass_over.checked_sub(1).unwrap_or(u32::from(is_poor) * CHUNKS_PASSED_OVER);
        }
        Ok(&self.frame)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn noise_is_passed_over_for_a_while_and_every_frame_reads_back() {
        let scatter = |place: usize| ((place as u64).pow(2).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 56) as u8;
        let [noise, nibbles] = [0xff, 0x0f].map(|mask| Chunk {
            kind: ChunkKind::Calls,
            bytes: (0..LARGE_CHUNK).map(|place| scatter(place) & mask).collect(),
        });
        let mut compressor = Compressor::new().unwrap();
        let mut has_shrunk = |chunk: &Chunk| {
            let frame = compressor.compress(chunk).unwrap();
            assert_eq!(zstd::bulk::decompress(frame, LARGE_CHUNK).unwrap(), chunk.bytes);
            frame.len() < LARGE_CHUNK * 3 / 4
        };
        assert!(has_shrunk(&nibbles) && !has_shrunk(&noise));
        assert!((0..CHUNKS_PASSED_OVER).all(|_| !has_shrunk(&nibbles)));
        assert!(has_shrunk(&nibbles) && has_shrunk(&nibbles));
    }
}
