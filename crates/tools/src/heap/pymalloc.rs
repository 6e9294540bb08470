//! Finds Python's own allocator, which has no symbols in a stripped interpreter.
//!
//! Python calls it through tables of `{context, malloc, calloc, realloc, free}`. A build that is optimised with a profile
//! compares the pointer at each call, and runs an inlined copy if it is the usual one. A site makes that comparison fail.

use std::collections::BTreeSet;

use abi::heap::Shape;
use engine::ModuleFile;
use model::ModuleAddress;
use patch::arch::{FunctionPointer, Inspect, Native};
use rustc_hash::FxHashMap;

use super::known::blocks;
use crate::interpreters::python::Python;

/// In the order of a table, each with how many arguments it has.
pub(super) const FUNCTIONS: [(&str, Shape, usize); 4] = [
    ("PyObject_Malloc", blocks(0, 2, 0), 2),
    ("PyObject_Calloc", blocks(0, 3, 2), 3),
    ("PyObject_Realloc", blocks(2, 3, 0), 3),
    ("PyObject_Free", blocks(2, 0, 0), 2),
];
const TABLE_SIZE: u64 = 40;
/// From 3.12 on, the tables are within this much of the start of `_PyRuntime`.
const RUNTIME_START: u64 = 4096;
/// Python itself asks which allocator it has in no more places than this.
pub(super) const OWN_COMPARISONS: usize = 3;

type Table = [FunctionPointer; 4];

/// Those for objects and for other memory, which may be the same.
pub(super) fn tables(module: &ModuleFile, python: &Python) -> Option<[Table; 2]> {
    let elf = &module.elf;
    let relocated = elf.relocations().iter().filter(|it| it.symbol.is_none());
    let relocated: FxHashMap<_, _> = relocated.map(|it| (it.slot, it.addend as u64)).collect();
    let word = |at| {
        let stored = || elf.bytes_from(at)?.first_chunk().map(|&bytes| u64::from_ne_bytes(bytes));
        relocated.get(&at).copied().or_else(stored)
    };
    let table_at = |at: ModuleAddress| {
        let pointer = |variable| FunctionPointer { variable, target: ModuleAddress(word(variable).unwrap_or(0)) };
        let table: Table = [8, 16, 24, 32].map(|offset| pointer(at + offset));
        let is_function = |entry| module.function_holding(entry).is_some_and(|it| it.range.start == entry);
        (word(at) == Some(0) && table.iter().all(|it| is_function(it.target))).then_some(table)
    };
    if python.layout.minor >= 12 {
        // The table for raw memory comes first.
        let three = |at| table_at(at).and(Some([table_at(at + 2 * TABLE_SIZE)?, table_at(at + TABLE_SIZE)?]));
        return (0..RUNTIME_START).step_by(8).find_map(|offset| three(python.runtime + offset));
    }
    let read_by = |name| {
        let function = elf.symbol(name)?;
        let code = Native::instructions(elf, function.address..function.address + function.size);
        code.flat_map(|at| Native::addresses_named(elf, at)).find_map(table_at)
    };
    Some([read_by("PyObject_Malloc")?, read_by("PyMem_Malloc")?])
}

/// The instruction after each comparison that leads to an inlined copy, and how many other comparisons there are.
pub(super) fn guards(module: &ModuleFile, pointers: &[FunctionPointer]) -> (Vec<ModuleAddress>, usize) {
    let (functions, callees) = (module.functions(), pointers.iter().map(|it| it.target).collect::<Vec<_>>());
    let owners: FxHashMap<_, _> =
        functions.parts.iter().map(|&(owner, at)| (functions.list[at].range.start, owner)).collect();
    let holding = Native::places_naming(&module.elf, &callees).into_iter().filter_map(|at| module.function_holding(at));
    let entries: BTreeSet<_> = holding.map(|it| *owners.get(&it.range.start).unwrap_or(&it.range.start)).collect();
    let guards_in = |entry| {
        let parts = module.function_holding(entry).into_iter().chain(functions.parts_of(entry));
        Native::guards(&module.elf, &parts.map(|part| part.range.clone()).collect::<Vec<_>>(), pointers)
    };
    let (guards, others): (BTreeSet<_>, _) = entries.into_iter().flat_map(guards_in).partition(|guard| guard.1);
    log::debug!("Python's allocator is inlined in {} places, and compared at {others:x?}", guards.len());
    (guards.into_iter().map(|(after, _)| after).collect(), others.len())
}
