//! Finds the unwind tables that informer has put into the tool's region.

use core::sync::atomic::Ordering::Relaxed;

use abi::layout::Block;
use abi::unwind::{Module, Rule, Table};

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
