//! Finds the calls that are open on a thread as informer attaches, by the modules' unwind tables.

use std::sync::Arc;

use engine::unwind::{Code, Frame, Vdso};
use engine::{ModuleFile, ModuleMap};
use model::{ModuleAddress, TargetAddress};
use patch::arch::{Inspect, Native};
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
    let read = |address: TargetAddress| {
        Some(u64::from_ne_bytes(*snapshot.stack.get((address - snapshot.registers.stack()) as usize..)?.first_chunk()?))
    };
    let code = |address| match modules.locate(address) {
        Some((module, address)) => Some((&**module as &dyn Code, address)),
        None => Vdso::locate(snapshot.thread, address),
    };
    let (frames, end) = Frame::innermost(snapshot.registers.by_dwarf_number()).backtrace(MOST_FRAMES, read, code);
    log::debug!("the stack of thread {} ends after {} frames: {end:?}", snapshot.thread.tid, frames.len());
    // Open calls are told apart by their stack pointers, so those beyond a switch of stacks are left out.
    let on_one_stack = frames.windows(2).take_while(|pair| pair[1].stack_of_callee() >= pair[0].stack());
    let is_whole = end.is_whole() && on_one_stack.clone().count() + 1 == frames.len();
    let calls = on_one_stack.filter(|pair| !pair[1].is_interrupted()).filter_map(|pair| {
        let (module, address) = modules.locate(pair[0].address().for_lookup())?;
        // A thread on a function's first byte, or just past its pads, has its entry still to come.
        let function = module.function_holding(address)?.range.start;
        (Native::past_pads(&module.elf, function) < address).then_some(())?;
        let (stack, return_address) = (pair[1].stack_of_callee().0, pair[1].address().shown().0);
        Some(OpenCall { module, function, stack, return_address })
    });
    (calls.collect(), is_whole)
}
