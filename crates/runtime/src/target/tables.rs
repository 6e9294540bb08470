//! Finds the unwind tables that informer has put into the tool's region.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::{Acquire, Relaxed};

use abi::layout::{Block, Request};
use abi::unwind::{ALL_STRETCHES, Module, Rule, STRETCH, Table};

use super::thread::Thread;

/// The table of the first of `modules` that holds `address`, and its rule there.
#[inline(always)]
pub fn rule_at<'a>(block: &'a Block, mut modules: impl Iterator<Item = Module>, address: u64) -> (Table<'a>, Rule) {
    let Some(module) = modules.find(|module| module.holds(address)) else { return (Table::default(), Rule::UNKNOWN) };
    let region = block.region.load(Relaxed) as *const u64;
    // SAFETY: informer writes a table before any module leads to it, and never changes it.
    let table =
        Table(unsafe { core::slice::from_raw_parts(region.add(module.table as usize), module.length as usize) });
    (table, table.rule_at(address - module.start))
}

/// Takes the table for an address of the module from its directory, if it has one. It may wait for informer to make it.
pub fn with_table_for(thread: Thread<'_>, module: Module, address: u64) -> Module {
    if module.length != 0 {
        return module;
    }
    let (region, stretch) = (thread.block.region.load(Relaxed) as *const AtomicU64, (address - module.start) / STRETCH);
    // SAFETY: a directory has a word for each stretch of its module.
    let entry = unsafe { &*region.add((module.table + stretch) as usize) };
    if entry.load(Acquire) == 0 {
        // Under a seccomp filter the thread cannot wake informer, so each request takes long.
        thread.ask(Request::Tool, [module.table, if thread.is_sandboxed() { ALL_STRETCHES } else { stretch }]);
    }
    let entry = entry.load(Acquire);
    Module { table: entry >> 32, length: (entry as u32).into(), ..module }
}
