//! Finds the calls that are open on a thread as informer attaches, by the modules' unwind tables.

use std::sync::Arc;

use binary::{Above, Unwinder};
use engine::{ModuleFile, ModuleMap};
use gimli::X86_64;
use model::{ModuleAddress, TargetAddress};
use supervise::Snapshot;
use supervise::arch::RegisterSet;

const MOST_FRAMES: usize = 4096;

pub(super) struct OpenCall<'a> {
    pub module: &'a Arc<ModuleFile>,
    pub function: ModuleAddress,
    /// The stack pointer at its entry, and what is there.
    pub stack: u64,
    pub return_address: u64,
}

/// Innermost first, as far as the tables lead, and whether that is to the stack's end.
pub(super) fn open_calls<'a>(snapshot: &Snapshot, modules: &'a ModuleMap) -> (Vec<OpenCall<'a>>, bool) {
    let [stack, instruction] = [X86_64::RSP, X86_64::RA].map(|register| usize::from(register.0));
    let mut unwinder = Unwinder::new(X86_64::RSP, |address: u64| {
        let place = address.checked_sub(snapshot.registers.stack().0)?;
        Some(u64::from_ne_bytes(*snapshot.stack.get(place as usize..)?.first_chunk()?))
    });
    let (mut registers, mut calls) = (snapshot.registers.by_dwarf_number(), Vec::new());
    for depth in 0..MOST_FRAMES {
        // A call may be the last instruction of its function.
        let inside = registers[instruction].wrapping_sub((depth > 0).into());
        let Some((module, address)) = modules.locate(TargetAddress(inside)) else { break };
        let caller = match unwinder.step(&module.elf, address, &registers) {
            Some(Above::Caller(caller)) if caller[stack] > registers[stack] => caller,
            Some(Above::Nothing) => return (calls, true),
            _ => break,
        };
        let list = &module.functions.list;
        // A thread on a function's first byte has its entry still to come.
        let function = list[..list.partition_point(|function| function.range.start < address)].last();
        calls.extend(function.filter(|function| function.range.contains(&address)).map(|function| OpenCall {
            module,
            function: function.range.start,
            stack: caller[stack] - 8,
            return_address: caller[instruction],
        }));
        registers = caller;
    }
    (calls, false)
}
