//! Tells which of the program's instructions a thread in a stub or in the runtime stands for.

use abi::arch::Abi;
use model::{ModuleAddress, TargetAddress};
use patch::arch::{Inspect, Native};
use rustc_hash::FxHashMap;
use supervise::{Memory, Pid};

use super::Engine;
use crate::outside::Linked;

/// More than any routine takes of the stack.
const DEEPEST_ROUTINE: u64 = 16 << 10;

/// What `Plan::stands_for` has said, by module and offset. It goes through all sites, and samples ask it often.
pub(super) type Origins = FxHashMap<(usize, u64), Option<(ModuleAddress, u64)>>;

impl Engine {
    /// `None` if the thread is in the program.
    pub fn position_in_program(
        &self,
        tid: Pid,
        ((instruction, stack), link): Linked,
        memory: &Memory,
    ) -> Option<Linked> {
        let space = self.spaces.get(&self.threads.get(&tid)?.space)?;
        let is_in_runtime = space.runtime.contains(instruction);
        let from_stub = |instruction: TargetAddress, stack: TargetAddress| {
            let module = space.modules.iter().find(|module| module.is_in_stubs(instruction))?;
            let offset = u64::from(module.stub_offset(instruction)?);
            let (mut known, plan) = (self.stub_origins.borrow_mut(), module.plan()?);
            let (address, depth) =
                (*known.entry((module.module.file.id, offset)).or_insert_with(|| plan.stands_for(offset as u32)))?;
            // A stub that calls a routine has the program's link register as the second word of its frame. A copy of
            // a routine leaves that register alone.
            let saved = || memory.read_word(stack + 8).ok().map(abi::arch::Native::code_address).map(TargetAddress);
            let is_taken = is_in_runtime || link.is_none_or(|it| space.runtime.contains(it) || module.is_in_stubs(it));
            let link = if abi::arch::Native::HAS_LINK_REGISTER && depth != 0 && is_taken { saved() } else { link };
            Some(((module.bias.to_target(address), stack + depth), link))
        };
        if !is_in_runtime {
            let jumped = || {
                let mut code = [0; 8];
                space.modules.iter().find(|module| module.is_in_stubs(instruction))?;
                Some(instruction + Native::jump_distance(memory.read_some(instruction, &mut code).ok()?)?)
            };
            return from_stub(instruction, stack)
                .or_else(|| jumped().map(|to| from_stub(to, stack).unwrap_or(((to, stack), link))));
        }
        // At a routine's first and last instructions, only the link register leads to the stub.
        let unsaved = link.filter(|link| memory.read_word(stack + 8).ok() != Some(link.0));
        if let Some(found) = unsaved.and_then(|link| from_stub(link, stack)) {
            return Some(found);
        }
        // The runtime has no unwind table. The first address of a stub above it is where its routine returns to.
        let mut slots = (0..DEEPEST_ROUTINE).step_by(8).map(|offset| stack + offset);
        slots.find_map(|slot| from_stub(TargetAddress(memory.read_word(slot).ok()?), slot + 8))
    }
}
