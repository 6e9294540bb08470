//! The word by which each copy of this crate knows the process's engine. An ELF note points at it, so no symbol needs
//! exporting.

use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::{Acquire, Release};

use crate::arch;
use crate::elf::Image;
use crate::interface::VERSION;

pub fn anchor_of(image: &Image) -> Option<&AtomicUsize> {
    let note = image.note(c"informer", VERSION)?;
    let distance = i32::from_ne_bytes(note.try_into().ok()?);
    // SAFETY: `anchor_note!` assembles the distance to an aligned word of the same object.
    Some(unsafe { &*note.as_ptr().wrapping_offset(distance as isize).cast() })
}

/// Hands this copy's engine to the copy in `image`, if there is one.
pub fn introduce(image: &Image) {
    if let Some(anchor) = anchor_of(image) {
        anchor.store(arch::anchor().load(Acquire), Release);
    }
}
