//! The live blocks and anonymous mappings of one address space.

use std::collections::BTreeMap;
use std::rc::Rc;

use abi::heap::CUT_SHORT;
use engine::ModuleMap;
use model::{ReturnAddress, TargetAddress};
use rustc_hash::FxHashMap;
use supervise::Pid;

use super::addresses::AddressMap;
use super::arenas::Arenas;
use super::roots::Roots;
use super::stacks::{EMPTY, StackId, Stacks, UNKNOWN_PLACE};

/// A block's key is its address, with its family above.
pub(super) const FAMILY_SHIFT: u32 = 48;
/// How many freed blocks are remembered, to tell a double free from an unknown one.
const REMEMBERED: usize = 1 << 12;
const RECENT_STACKS: usize = 1 << 13;
/// The owner of what an allocator holds for its own ends. No space has this number.
pub(super) const ALLOCATOR: u32 = 0;

/// A stack, with a hash of its return addresses.
#[derive(Clone, Copy, Default)]
pub(super) struct Path {
    pub stack: StackId,
    hash: u32,
}

/// What the leak scan has made of a block.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Fate {
    Reachable,
    Lost,
    Suppressed,
    Unscanned,
}

/// A block or a mapping.
#[derive(Clone, Copy)]
pub(super) struct Held {
    pub size: u64,
    pub stack: StackId,
    /// The space that it counts in. That is an ancestor if it came through a fork.
    pub owner: u32,
    /// How many words beyond `size` the program has been told that it may use.
    pub slack_words: u32,
    /// The `Shape::name` of the function that returned it.
    pub allocator: u16,
    pub is_in_arena: bool,
    /// What the last scan has found.
    pub fate: Fate,
}

impl Held {
    pub fn new(size: u64, stack: StackId, owner: u32, allocator: u16) -> Self {
        Self { size, stack, owner, slack_words: 0, allocator, is_in_arena: false, fate: Fate::Unscanned }
    }

    pub fn grant(&mut self, usable_size: u64) {
        let words = (usable_size / 8).saturating_sub(self.size / 8);
        self.slack_words = self.slack_words.max(words.try_into().unwrap_or(u32::MAX));
    }

    /// How far from its start it may hold pointers.
    pub fn usable_size(&self) -> u64 {
        self.size.max((self.size / 8 + u64::from(self.slack_words)).saturating_mul(8))
    }
}

/// What has come of the last attempt to scan a space.
#[derive(Default)]
pub(super) enum Look {
    #[default]
    None,
    Failed(String),
    /// Some blocks are known to be lost, and any other may be too.
    InPart,
    Whole,
}

#[derive(Default)]
pub(super) struct Space {
    pub number: u32,
    pub pid: Pid,
    /// The path of the executable.
    pub program: Rc<str>,
    pub modules: ModuleMap,
    /// The place of their list in the region.
    pub module_list: u64,
    pub has_had_allocator: bool,
    /// It was running before informer attached.
    pub is_midway: bool,
    /// How many calls of each allocator function were not seen to return, by `Shape::name`.
    pub missed: BTreeMap<usize, u64>,
    pub has_dropped_events: bool,
    pub has_cut_stacks: bool,
    pub arenas: Arenas,
    pub blocks: AddressMap<Held>,
    /// By their starts.
    pub mappings: BTreeMap<u64, Held>,
    /// Threads that have not begun to exit.
    pub running: usize,
    pub roots: Roots,
    pub look: Look,
    /// The program has not run on since `look`.
    pub is_look_last: bool,
    /// It has blocks whose allocation informer has not seen, and which are its parent's.
    inherits_unseen_blocks: bool,
    /// By the caller's stack and a return address.
    stacks: FxHashMap<(StackId, u64), StackId>,
    /// Some of those, each with its return address and its caller's, by `Path::hash`.
    recent_stacks: Vec<(u64, StackId, StackId)>,
    freed: Vec<(u64, StackId)>,
}

impl Space {
    pub fn new(number: u32, program: Rc<str>) -> Self {
        Self { number, program, ..Self::default() }
    }

    pub fn has_unseen_blocks(&self) -> bool {
        self.is_midway || self.inherits_unseen_blocks || self.has_dropped_events || !self.missed.is_empty()
    }

    pub fn own_blocks(&self) -> impl Iterator<Item = (u64, &Held)> {
        self.blocks.iter().filter(|(_, block)| block.owner == self.number).map(|(&key, block)| (key, block))
    }

    pub fn forked(&self, number: u32) -> Self {
        Self {
            modules: self.modules.clone(),
            module_list: self.module_list,
            has_had_allocator: self.has_had_allocator,
            is_midway: self.is_midway,
            inherits_unseen_blocks: self.has_unseen_blocks(),
            arenas: self.arenas.clone(),
            blocks: self.blocks.clone(),
            mappings: self.mappings.clone(),
            ..Self::new(number, self.program.clone())
        }
    }

    /// Return addresses may mean other places from now on.
    pub fn forget_addresses(&mut self) {
        self.stacks.clear();
        self.recent_stacks.clear();
    }

    /// The slot of each frame follows from the addresses alone, so the look-ups of one stack need not wait for each other.
    #[inline(always)]
    pub fn extend_path(&mut self, caller: Path, return_address: u64, stacks: &mut Stacks) -> Path {
        let hash = (caller.hash ^ return_address as u32).wrapping_mul(0x9e37_79b1).rotate_left(16);
        let slot = hash as usize % RECENT_STACKS;
        let stack = match self.recent_stacks.get(slot) {
            Some(&(address, known_caller, stack)) if (address, known_caller) == (return_address, caller.stack) => stack,
            _ => self.remember_stack(slot, caller.stack, return_address, stacks),
        };
        Path { stack, hash }
    }

    #[inline(never)]
    fn remember_stack(&mut self, slot: usize, caller: StackId, return_address: u64, stacks: &mut Stacks) -> StackId {
        let stack = self.extend_stack(caller, return_address, stacks);
        // A short process would spend more on the table than it saves.
        if self.stacks.len() > RECENT_STACKS / 64 {
            self.recent_stacks.resize(RECENT_STACKS, (0, EMPTY, EMPTY));
            self.recent_stacks[slot] = (return_address, caller, stack);
        }
        stack
    }

    /// An address in no module is left out. The walk has ended there, so the stack is marked as cut short.
    fn extend_stack(&mut self, caller: StackId, return_address: u64, stacks: &mut Stacks) -> StackId {
        if let Some(&known) = self.stacks.get(&(caller, return_address)) {
            return known;
        }
        let place = if return_address == CUT_SHORT {
            self.has_cut_stacks = true;
            Some(UNKNOWN_PLACE)
        } else {
            stacks.place_at(&self.modules, ReturnAddress(TargetAddress(return_address)))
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
        let end = start.saturating_add(length.checked_next_multiple_of(supervise::page_size())?);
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
