//! A map by address that keeps neighbours close, so that it is as kind to the cache as the program's heap is.

use std::collections::HashMap;
use std::hash::{BuildHasherDefault, Hasher};

pub(super) type AddressMap<T> = HashMap<u64, T, BuildHasherDefault<AddressHasher>>;

/// 2^64 over the golden ratio.
const SCATTER: u64 = 0x9e37_79b9_7f4a_7c15;
const PAGE_BITS: u32 = 12;
/// Few blocks are closer together than 32 bytes.
const SPACING_BITS: u32 = 5;
/// The standard map picks a slot by the low bits of a hash, and tells its neighbours apart by the top seven.
const TAG: u64 = !(u64::MAX >> 7);

#[derive(Default)]
pub(super) struct AddressHasher(u64);

impl Hasher for AddressHasher {
    #[inline]
    fn write_u64(&mut self, address: u64) {
        let page = (address >> PAGE_BITS).wrapping_mul(SCATTER) >> 32;
        self.0 = (page + ((address % (1 << PAGE_BITS)) >> SPACING_BITS)) | (address.wrapping_mul(SCATTER) & TAG);
    }

    fn write(&mut self, bytes: &[u8]) {
        bytes.iter().for_each(|&byte| self.write_u64(self.0 << 8 | u64::from(byte)));
    }

    #[inline]
    fn finish(&self) -> u64 {
        self.0
    }
}
