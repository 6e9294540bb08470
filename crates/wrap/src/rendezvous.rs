//! Makes the copies of this crate in a process share one engine, so that their tools form one stack.
//!
//! libgotcha and every Rust tool hold a copy. Each has an *anchor*, a word that an ELF note points at, so no symbol
//! needs exporting. The first copy to be used writes the address of its engine into all anchors.

use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::{Acquire, Release};

use crate::elf::Image;
use crate::raw::Engine;
use crate::{arch, engine, errno, loader};

/// The note's type. Copies with different versions do not see each other.
pub const VERSION: u32 = 2;

fn anchor_of(image: &Image) -> Option<&AtomicUsize> {
    let note = image.note(c"informer", VERSION)?;
    let distance = i32::from_ne_bytes(note.try_into().ok()?);
    // SAFETY: `anchor_note!` assembles the distance to an aligned word of the same object.
    Some(unsafe { &*note.as_ptr().wrapping_offset(distance as isize).cast() })
}

pub fn has_anchor(image: &Image) -> bool {
    anchor_of(image).is_some()
}

/// Hands this copy's engine to the copy in `image`, if there is one.
pub fn introduce(image: &Image) {
    if let Some(anchor) = anchor_of(image) {
        anchor.store(arch::anchor().load(Acquire), Release);
    }
}

fn connected() -> Option<&'static Engine> {
    // SAFETY: an anchor is 0 or holds the address of an engine, whose object is never unloaded.
    unsafe { (arch::anchor().load(Acquire) as *const Engine).as_ref() }
}

/// The process's engine. The first call chooses it.
pub fn engine() -> &'static Engine {
    connected().unwrap_or_else(elect)
}

#[cold]
fn elect() -> &'static Engine {
    let running = || loader::find_image(|image| Some(anchor_of(image)?.load(Acquire)).filter(|&engine| engine != 0));
    let saved = errno::get();
    if running().is_none() {
        engine::stand();
    }
    loader::locked(|_| arch::anchor().store(running().unwrap_or(&raw const engine::ENGINE as usize), Release));
    errno::set(saved);
    connected().unwrap_or(&engine::ENGINE)
}

/// The loader hook. Nearly every object's `_init` calls this function, if it exists, after relocation and before
/// its constructors. A program built with `-pg` has its own, which comes first and is left alone.
#[unsafe(no_mangle)]
extern "C" fn __gmon_start__() {
    if let Some(engine) = connected() {
        (engine.refresh)();
    }
}
