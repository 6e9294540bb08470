//! Has a thread record only while it is under a function that `-F` names, so that the rest of the program runs at nearly
//! its own speed.
//!
//! The filter still decides what is kept. A scope only saves events that it is sure to drop, so in doubt it stays open.

use std::mem::offset_of;
use std::sync::atomic::Ordering::Relaxed;

use abi::entry_points::EntryPoint;
use abi::trace::{JUMPED, KEPT_OPEN, RETURN, SWITCHED, State};
use engine::{Block, ModuleFile, Site};

/// Its changes of stack only land exceptions, and so resume no fiber.
const UNWINDER: &str = "libgcc_s.so.1";

/// Makes the sites for calls and returns do nothing outside a scope. Each keeps its place in the list.
pub(super) fn confine(module: &ModuleFile, sites: &mut Vec<Site>) {
    use EntryPoint::*;
    let has_fibers = module.elf.dynamic.soname.as_deref() != Some(UNWINDER);
    let mut openings = Vec::new();
    for site in sites.iter_mut() {
        // A fiber that is resumed may be within a scope, and a hook may tell of an inlined function that opens one.
        if matches!((site.entry_point, site.argument, has_fibers), (Event, JUMPED | SWITCHED, true) | (Hook, ..)) {
            openings.push(Site { entry_point: KeepScopeOpen, ..*site });
        }
        site.entry_point = match site.entry_point {
            Entry => EntryInScope,
            AwaitingEntry => AwaitingEntryInScope,
            Words => WordsInScope,
            Arguments => ArgumentsInScope,
            Event if site.argument == RETURN => ReturnInScope,
            AwaitedReturn => AwaitedReturnInScope,
            Result => ResultInScope,
            AwaitedResult => AwaitedResultInScope,
            other => other,
        };
    }
    sites.extend(openings);
}

/// For a call that was entered before its thread got this block. The thread is stopped.
pub(super) fn open(block: &Block, stack: u64) {
    let (area, place) = (block.area(), offset_of!(State, scopes) + usize::from(stack as u16));
    let count = &area[offset_of!(State, open_scopes) / 8];
    if !place.is_multiple_of(8) {
        count.fetch_or(KEPT_OPEN, Relaxed);
    } else if area[place / 8].swap(stack, Relaxed) != stack {
        count.fetch_add(1, Relaxed);
    }
}
