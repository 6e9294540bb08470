//! Reads chunks back, and says exactly what is wrong with a file that is not whole.

use std::io::{self, Read, Seek, SeekFrom};

use crate::chunk::{self, Chunk, ChunkKind, HEADER_SIZE};
use crate::error::Error;
use crate::header::{FORMAT_VERSION, MAGIC};
use crate::migration::migrate;

/// Where a chunk starts in its file.
#[derive(Clone, Copy, Debug)]
pub struct Position(pub u64);

pub struct Reader<R> {
    input: R,
    version: u32,
    position: u64,
    decompressor: zstd::bulk::Decompressor<'static>,
}

impl<R: Read> Reader<R> {
    pub fn new(input: R) -> Result<Self, Error> {
        let mut reader = Self { input, version: 0, position: 0, decompressor: zstd::bulk::Decompressor::new()? };
        let header = reader.read_up_to(MAGIC.len() + 4)?;
        if header.iter().zip(MAGIC).any(|(&found, wanted)| found != wanted) {
            return Err(Error::Foreign);
        }
        let version =
            header.get(MAGIC.len()..).and_then(|version| version.first_chunk()).ok_or(Error::Cut(reader.position))?;
        match u32::from_le_bytes(*version) {
            version @ 1..=FORMAT_VERSION => Ok(Self { version, ..reader }),
            0 => Err(Error::Foreign),
            newer => Err(Error::Newer(newer)),
        }
    }

    pub fn position(&self) -> Position {
        Position(self.position)
    }

    /// `None` at the end of the file.
    pub fn next_chunk(&mut self) -> Result<Option<Chunk>, Error> {
        let start = self.position;
        let header = self.read_up_to(HEADER_SIZE)?;
        let [code, stored_size, size, checksum] = match *header.as_chunks().0 {
            _ if header.is_empty() => return Ok(None),
            [a, b, c, d] => [a, b, c, d].map(u32::from_le_bytes),
            _ => return Err(Error::Cut(self.position)),
        };
        if size as usize > chunk::LARGEST || stored_size as usize > zstd::zstd_safe::compress_bound(size as usize) {
            return Err(Error::Damaged(start));
        }
        let stored = self.read_up_to(stored_size as usize)?;
        if stored.len() < stored_size as usize {
            return Err(Error::Cut(self.position));
        }
        if chunk::checksum(&header[..HEADER_SIZE - 4], &stored) != checksum {
            return Err(Error::Damaged(start));
        }
        let kind =
            ChunkKind::from_code(code).ok_or_else(|| Error::Malformed(format!("a chunk is of unknown kind {code}")))?;
        let bytes = self
            .decompressor
            .decompress(&stored, size as usize)
            .map_err(|error| Error::Malformed(error.to_string()))?;
        let is_old = kind == ChunkKind::Records && self.version < FORMAT_VERSION;
        Ok(Some(Chunk { kind, bytes: if is_old { migrate(self.version, &bytes) } else { bytes } }))
    }

    fn read_up_to(&mut self, length: usize) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::with_capacity(length);
        self.position += self.input.by_ref().take(length as u64).read_to_end(&mut bytes)? as u64;
        Ok(bytes)
    }
}

impl<R: Read + Seek> Reader<R> {
    /// The next chunk of records. The calls before it are passed over, and not checked.
    pub fn next_records(&mut self) -> Result<Option<Chunk>, Error> {
        loop {
            let start = self.position();
            match *self.read_up_to(HEADER_SIZE)?.as_chunks().0 {
                [] => return Ok(None),
                [code, stored_size, _, _] if u32::from_le_bytes(code) == ChunkKind::Calls as u32 => {
                    self.position = self.input.seek(SeekFrom::Current(u32::from_le_bytes(stored_size).into()))?;
                }
                _ => return self.chunk_at(start).map(Some),
            }
        }
    }

    pub fn chunk_at(&mut self, position: Position) -> Result<Chunk, Error> {
        self.position = self.input.seek(SeekFrom::Start(position.0))?;
        self.next_chunk()?.ok_or(Error::Cut(position.0))
    }
}
