//! Bytes in memory that other processes change at the same time.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release, SeqCst};

/// Offsets are in bytes, and must be in range.
#[derive(Clone, Copy)]
pub struct Memory<'a>(pub &'a [AtomicU64]);

impl<'a> Memory<'a> {
    pub fn word(self, offset: usize) -> &'a AtomicU64 {
        &self.0[offset / 8]
    }

    pub fn get(self, offset: usize) -> u64 {
        self.word(offset).load(Acquire)
    }

    pub fn set(self, offset: usize, value: u64) {
        self.word(offset).store(value, Release);
    }

    /// Gives the old value.
    pub fn add(self, offset: usize, amount: u64) -> u64 {
        self.word(offset).fetch_add(amount, SeqCst)
    }

    /// Changes a word atomically, and gives its old value.
    pub fn change(self, offset: usize, change: impl Fn(u64) -> u64) -> u64 {
        let (Ok(old) | Err(old)) = self.word(offset).fetch_update(SeqCst, SeqCst, |old| Some(change(old)));
        old
    }

    pub fn read(self, offset: usize, length: usize) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(length + 16);
        for word in &self.0[offset / 8..(offset + length).div_ceil(8)] {
            bytes.extend(word.load(Acquire).to_le_bytes());
        }
        bytes.drain(..offset % 8);
        bytes.truncate(length);
        bytes
    }

    pub fn write(self, mut offset: usize, mut bytes: &[u8]) {
        while !bytes.is_empty() {
            let (start, length) = (offset % 8, bytes.len().min(8 - offset % 8));
            let (part, rest) = bytes.split_at(length);
            match part.try_into() {
                Ok(whole) => self.set(offset, u64::from_le_bytes(whole)),
                Err(_) => {
                    _ = self.change(offset, |old| {
                        let mut word = old.to_le_bytes();
                        word[start..start + length].copy_from_slice(part);
                        u64::from_le_bytes(word)
                    })
                }
            }
            (offset, bytes) = (offset + length, rest);
        }
    }

    /// Zeroes whole words.
    pub fn zero(self, offset: usize, length: usize) {
        self.0[offset / 8..(offset + length).div_ceil(8)].iter().for_each(|word| word.store(0, Release));
    }
}
