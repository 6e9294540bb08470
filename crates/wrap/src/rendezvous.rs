//! Makes the copies of this crate in a process share one engine, so that their tools form one stack.
//!
//! libgotcha and every Rust tool hold a copy. The first to be used writes the address of its engine into all anchors.

use core::sync::atomic::Ordering::{Acquire, Release};

use crate::anchor::anchor_of;
use crate::interface::Engine;
use crate::{arch, engine, errno, loader};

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
