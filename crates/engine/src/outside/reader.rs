//! Reads a target's memory with few system calls, for the moment of one look at a thread.

use std::cell::RefCell;

use model::TargetAddress;
use rustc_hash::FxHashMap;
use supervise::Memory;

/// It divides every size of page, so a piece can be read whole or not at all.
const PIECE: usize = 1024;

pub struct Reader<'a> {
    memory: &'a Memory,
    ahead: (TargetAddress, Vec<u8>),
    pieces: RefCell<FxHashMap<u64, Option<Box<[u8; PIECE]>>>>,
}

impl<'a> Reader<'a> {
    /// It reads `length` bytes at `start` at once, as far as they are there.
    pub fn new(memory: &'a Memory, start: TargetAddress, length: usize) -> Self {
        let mut bytes = vec![0; length];
        let read = if length == 0 { 0 } else { memory.read_some(start, &mut bytes).map_or(0, <[u8]>::len) };
        bytes.truncate(read);
        Self { memory, ahead: (start, bytes), pieces: RefCell::default() }
    }

    pub fn uncached(&self) -> &'a Memory {
        self.memory
    }

    pub fn word(&self, address: TargetAddress) -> Option<u64> {
        self.array(address).map(u64::from_ne_bytes)
    }

    pub fn pointer(&self, address: TargetAddress) -> Option<TargetAddress> {
        self.word(address).map(TargetAddress)
    }

    pub fn array<const LENGTH: usize>(&self, address: TargetAddress) -> Option<[u8; LENGTH]> {
        if let Some(bytes) = self.ahead.1.get((address - self.ahead.0) as usize..).and_then(<[u8]>::first_chunk) {
            return Some(*bytes);
        }
        let (mut bytes, mut pieces, mut filled) = ([0; LENGTH], self.pieces.borrow_mut(), 0);
        while filled < LENGTH {
            let at = address + filled as u64;
            let within = at.0 as usize % PIECE;
            let piece = pieces.entry(at.0 - within as u64).or_insert_with_key(|&start| {
                let mut piece = Box::new([0; PIECE]);
                self.memory.read(TargetAddress(start), &mut *piece).ok().map(|()| piece)
            });
            let length = (PIECE - within).min(LENGTH - filled);
            bytes[filled..][..length].copy_from_slice(&piece.as_ref()?[within..][..length]);
            filled += length;
        }
        Some(bytes)
    }

    pub fn bytes(&self, address: TargetAddress, length: usize) -> Option<Vec<u8>> {
        let mut bytes = vec![0; length];
        self.memory.read(address, &mut bytes).ok().map(|()| bytes)
    }
}
