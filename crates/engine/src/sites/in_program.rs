//! Tells which of the program's instructions a thread in a stub or in the runtime stands for.

use model::TargetAddress;
use supervise::{Memory, Pid};

use super::Engine;

/// More than any routine takes of the stack.
const DEEPEST_ROUTINE: u64 = 16 << 10;

impl Engine {
    /// The instruction and the stack pointer. `None` if the thread is in the program, or at a stub's jump back to it.
    pub fn position_in_program(
        &self,
        tid: Pid,
        (instruction, stack): (TargetAddress, TargetAddress),
        memory: &Memory,
    ) -> Option<(TargetAddress, TargetAddress)> {
        let space = self.spaces.get(&self.threads.get(&tid)?.space)?;
        let from_stub = |instruction: TargetAddress, stack: TargetAddress| {
            let module = space.modules.iter().find(|module| module.is_in_stubs(instruction))?;
            let offset = instruction - module.stubs.as_ref()?.start;
            let (address, depth) = module.plan()?.stands_for(offset as u32)?;
            Some((module.bias.to_target(address), stack + depth))
        };
        if !space.runtime.contains(instruction) {
            return from_stub(instruction, stack);
        }
        // The runtime has no unwind table. The first address of a stub above it is where its routine returns to.
        let mut slots = (0..DEEPEST_ROUTINE).step_by(8).map(|offset| stack + offset);
        slots.find_map(|slot| from_stub(TargetAddress(memory.read_word(slot).ok()?), slot + 8))
    }
}
