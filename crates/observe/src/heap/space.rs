//! The live blocks and anonymous mappings of one address space.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

use runtime::layout::PAGE;
use runtime::unwind::CUT_SHORT;
use rustc_hash::FxHashMap;

use super::addresses::AddressMap;
use super::scan::{Fate, Roots};
use super::stacks::{StackId, Stacks, UNKNOWN_PLACE};
use crate::engine::ModuleFile;

/// A block's key is its address, with its family above.
pub(super) const FAMILY_SHIFT: u32 = 48;
/// How many freed blocks are remembered, to tell a double free from an unknown one.
const REMEMBERED: usize = 1 << 12;
/// The owner of what an allocator holds for its own ends. No space has this number.
pub(super) const ALLOCATOR: u32 = 0;

/// A block or a mapping.
#[derive(Clone, Copy)]
pub(super) struct Held {
    pub size: u64,
    pub stack: StackId,
    /// The space that it counts in. That is an ancestor if it came through a fork.
    pub owner: u32,
}

#[derive(Default)]
pub(super) struct Space {
    pub number: u32,
    pub program: Rc<str>,
    /// Each with its bias.
    pub modules: Vec<(Arc<ModuleFile>, u64)>,
    /// The place of their list in the region.
    pub module_list: u64,
    pub has_had_allocator: bool,
    /// It has blocks whose allocation informer has not seen: it attached later, or the event was dropped.
    pub has_unseen_blocks: bool,
    pub blocks: AddressMap<Held>,
    /// By their starts.
    pub mappings: BTreeMap<u64, Held>,
    /// Threads that have not begun to exit.
    pub running: usize,
    pub roots: Roots,
    /// Once the space is scanned, the blocks that nothing reaches.
    pub unreachable: Option<FxHashMap<u64, Fate>>,
    /// By the caller's stack and a return address.
    stacks: FxHashMap<(StackId, u64), StackId>,
    freed: Vec<(u64, StackId)>,
}

impl Space {
    pub fn new(number: u32) -> Self {
        Self { number, ..Self::default() }
    }

    pub fn forked(&self, number: u32) -> Self {
        Self {
            modules: self.modules.clone(),
            module_list: self.module_list,
            has_had_allocator: self.has_had_allocator,
            has_unseen_blocks: self.has_unseen_blocks,
            blocks: self.blocks.clone(),
            mappings: self.mappings.clone(),
            ..Self::new(number)
        }
    }

    pub fn unload(&mut self, module: &ModuleFile, bias: u64) {
        self.modules.retain(|(other, other_bias)| (other.id, *other_bias) != (module.id, bias));
        self.stacks.clear();
    }

    /// An address in no module is left out. The walk has ended there, so the stack is marked as cut short.
    #[inline]
    pub fn extend_stack(&mut self, caller: StackId, return_address: u64, stacks: &mut Stacks) -> StackId {
        if let Some(&known) = self.stacks.get(&(caller, return_address)) {
            return known;
        }
        let place = if return_address == CUT_SHORT {
            Some(UNKNOWN_PLACE)
        } else {
            stacks.place_at(&self.modules, return_address)
        };
        let Some(place) = place else { return caller };
        *self.stacks.entry((caller, return_address)).or_insert(stacks.extend(caller, place))
    }

    #[inline]
    pub fn remember_freed(&mut self, key: u64, stack: StackId) {
        if self.freed.is_empty() {
            self.freed.resize(REMEMBERED, (0, 0));
        }
        self.freed[(key >> 4) as usize % REMEMBERED] = (key, stack);
    }

    /// The stack that had allocated a block that was freed a short while ago.
    pub fn recently_freed(&self, key: u64) -> Option<StackId> {
        self.freed.get((key >> 4) as usize % REMEMBERED).filter(|freed| freed.0 == key).map(|freed| freed.1)
    }

    /// Takes whole pages away, and gives the first mapping that was among them.
    pub fn unmap(&mut self, start: u64, length: u64) -> Option<Held> {
        let end = start.saturating_add(length.checked_next_multiple_of(PAGE as u64)?);
        let touched = self.mappings.range(..end).rev().take_while(|&(&at, held)| at.saturating_add(held.size) > start);
        let touched: Vec<_> = touched.map(|(&at, &held)| (at, held)).collect();
        for &(at, held) in &touched {
            self.mappings.remove(&at);
            let pieces = [(at, start.saturating_sub(at)), (end, at.saturating_add(held.size).saturating_sub(end))];
            self.mappings
                .extend(pieces.into_iter().filter(|piece| piece.1 > 0).map(|(at, size)| (at, Held { size, ..held })));
        }
        touched.last().map(|&(_, held)| held)
    }

    pub fn map(&mut self, start: u64, held: Held) {
        self.unmap(start, held.size);
        self.mappings.insert(start, held);
    }
}
