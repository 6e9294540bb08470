//! Finds a module's restartable sequences (`rseq`), whose addresses and signatures the kernel checks.

use std::cell::LazyCell;

use binary::{Elf, Functions};
use model::{Address, ModuleAddress};

use crate::arch::{Isa, Native};
use crate::code::RestartableSequence;

/// The size and the alignment of `struct rseq_cs`.
const DESCRIPTOR: usize = 32;
const ALL_FLAGS: u8 = 7;
/// A sequence that is long would seldom get to its end.
const LONGEST: u64 = 4096;

/// Descriptors need not be in `__rseq_cs`, and a file need not have sections, so all data is searched for their shape.
pub(crate) fn find(elf: &Elf, functions: &Functions) -> Vec<RestartableSequence> {
    let section = elf.section("__rseq_cs").map(|section| section.range.clone()).unwrap_or_default();
    let relocations = LazyCell::new(|| {
        let mut candidates: Vec<_> = elf.relocations().iter().filter(|it| it.slot.0 % 16 == 8).collect();
        // They come in a few sorted runs.
        candidates.sort_by_key(|relocation| relocation.slot);
        candidates
    });
    // Some linkers leave 0 in a word that the loader fills in.
    let pointer = |slot: ModuleAddress, stored: u64| {
        let relocation = || Some(relocations[relocations.binary_search_by_key(&slot, |it| it.slot).ok()?]);
        let Some(relocation) = (stored == 0).then(relocation).flatten() else {
            return Some(ModuleAddress(stored));
        };
        let base = relocation.symbol.as_ref().map_or(Some(ModuleAddress(0)), |name| Some(elf.symbol(name)?.address))?;
        Some(base + relocation.addend as u64)
    };
    let is_code = |address: &ModuleAddress| address.0 != 0 && functions.code.iter().any(|code| code.contains(address));
    let sequence = |at: ModuleAddress, descriptor: &[u8; DESCRIPTOR]| {
        let [_, start, length, abort] = std::array::from_fn(|word| u64::from_le_bytes(descriptor.as_chunks().0[word]));
        if length == 0 || (length > LONGEST && !section.contains(&at)) {
            return None;
        }
        let (start, abort) = (pointer(at + 8, start).filter(is_code)?, pointer(at + 24, abort).filter(is_code)?);
        let is_signed = || elf.bytes_from(abort.back(4)).is_some_and(|it| it.starts_with(&Native::RSEQ_SIGNATURE));
        // A program may choose its own signature. A table of functions has this shape too, but one of labels hardly.
        let is_label = || functions.list.binary_search_by_key(&start, |function| function.range.start).is_err();
        let critical = start..start + length;
        (!critical.contains(&abort) && (section.contains(&at) || is_signed() || is_label()))
            .then_some(RestartableSequence { critical, abort })
    };
    let mut found = Vec::new();
    for segment in elf.segments.iter().filter(|segment| segment.writable || !elf.position_independent) {
        let first = segment.address + segment.address.0.wrapping_neg() % DESCRIPTOR as u64;
        let bytes = elf.data()[segment.file_range.clone()].get((first - segment.address) as usize..);
        for (place, descriptor) in bytes.unwrap_or_default().as_chunks::<DESCRIPTOR>().0.iter().enumerate() {
            // The version and the flags, and then a length of 32 bits.
            if let [0, 0, 0, 0, 0..=ALL_FLAGS, 0, 0, 0, .., 0, 0, 0, 0, _, _, _, _, _, _, _, _] = descriptor {
                found.extend(sequence(first + (place * DESCRIPTOR) as u64, descriptor));
            }
        }
    }
    found
}
