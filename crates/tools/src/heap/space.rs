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
use super::findings::Found;
use super::regions::Regions;
use super::roots::Roots;
use super::scripts::Interpreter;
use super::stacks::{EMPTY, StackId, Stacks, UNKNOWN_PLACE};

/// A block's key is its address, with its family above.
pub(super) const FAMILY_SHIFT: u32 = 48;
/// How many freed blocks are remembered, to tell a double free from an unknown one.
const REMEMBERED: usize = 1 << 12;
/// Most pointers into a block are this close to its start.
const NEAR_START: u64 = 1024;
const RECENT_STACKS: usize = 1 << 13;
/// The owner of what an allocator holds for its own ends. No space has this number.
pub(super) const ALLOCATOR: u32 = 0;

/// In place of the stack of a block from before the attach.
pub(super) const OLDER: StackId = StackId::MAX;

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
    /// The program has told LeakSanitizer to leave it out. No scan changes that.
    Ignored,
}

impl Fate {
    pub fn set(&mut self, found: Self) {
        *self = if *self == Self::Ignored { Self::Ignored } else { found };
    }

    pub fn as_recorded(self) -> Self {
        if self == Self::Ignored { Self::Suppressed } else { self }
    }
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

impl Look {
    /// The fate of a block that has this one from any scan so far.
    pub fn verdict(&self, fate: Fate) -> Fate {
        match (self, fate) {
            // What was lost stays so.
            (Self::None | Self::Failed(_), Fate::Reachable) => Fate::Unscanned,
            // That includes what a thread has allocated in the moment between the look and its end.
            (Self::Whole, Fate::Unscanned) => Fate::Reachable,
            _ => fate,
        }
    }
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Ending {
    #[default]
    Exited,
    /// Another program has taken its place.
    Executed,
    /// It runs on unobserved.
    LetGo,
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
    pub vdso: Option<abi::unwind::Module>,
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
    pub found: Found,
    pub regions: Regions,
    /// The ids of those with `__lsan_default_suppressions`, and why that could not be read.
    pub suppressing_modules: Vec<usize>,
    pub unread_suppressions: Option<String>,
    pub interpreter: Option<Interpreter>,
    pub unknown_object_frees: u64,
    pub ending: Ending,
    /// When it last freed a block from before the attach, for as long as its threads tell the stacks of their releases.
    pub older_freed_ns: Option<u64>,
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
            vdso: self.vdso,
            has_had_allocator: self.has_had_allocator,
            is_midway: self.is_midway,
            inherits_unseen_blocks: self.has_unseen_blocks(),
            arenas: self.arenas.clone(),
            blocks: self.blocks.clone(),
            mappings: self.mappings.clone(),
            regions: self.regions.clone(),
            suppressing_modules: self.suppressing_modules.clone(),
            interpreter: self.interpreter.clone(),
            older_freed_ns: self.older_freed_ns,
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
            match self.interpreter.as_ref().filter(|it| it.extent.contains(&TargetAddress(return_address))) {
                Some(interpreter) => match self.place_in(interpreter, caller, return_address, stacks) {
                    None => return *self.stacks.entry((caller, return_address)).or_insert(caller),
                    place => place,
                },
                None => stacks.place_at(&self.modules, ReturnAddress(TargetAddress(return_address))),
            }
        };
        let Some(place) = place else { return caller };
        *self.stacks.entry((caller, return_address)).or_insert(stacks.extend(caller, place))
    }

    /// `None` for a frame that counts for the script's function above it.
    fn place_in(&self, interpreter: &Interpreter, caller: StackId, address: u64, stacks: &mut Stacks) -> Option<u32> {
        let (Interpreter { python, bias, .. }, address) = (interpreter, ReturnAddress(TargetAddress(address)));
        if python.is_in_loop(bias.to_module(address.within_call())) {
            let whole_loop = ReturnAddress(bias.to_target(python.pieces[0].start) + 1);
            let place = stacks.place_at(&self.modules, if stacks.folds_interpreters { whole_loop } else { address })?;
            stacks.mark_as_loop(place);
            return Some(place);
        }
        let is_folded = stacks.folds_interpreters && stacks.places_of(caller).any(|place| stacks.is_loop(place));
        if is_folded { None } else { stacks.place_at(&self.modules, address) }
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
        self.freed
            .get((key >> 4) as usize % REMEMBERED)
            .filter(|freed| freed.0 == key && freed.1 != OLDER)
            .map(|freed| freed.1)
    }

    /// Says whether a block from before the attach had this key a short while ago, and forgets that.
    pub fn takes_older_place(&mut self, key: u64) -> bool {
        let freed = self.freed.get_mut((key >> 4) as usize % REMEMBERED).filter(|freed| **freed == (key, OLDER));
        freed.map(|freed| freed.0 = 0).is_some()
    }

    /// The address may be anywhere in the block.
    pub fn ignore_block_at(&mut self, address: u64) {
        let holds = |(key, block): (&u64, &Held)| (address.wrapping_sub(*key) < block.size).then_some(*key);
        let near =
            (0..NEAR_START).step_by(8).filter_map(|back| self.blocks.get_key_value(&(address & !7).wrapping_sub(back)));
        let key = self.blocks.contains_key(&address).then_some(address);
        let key = key.or_else(|| near.take(1).chain(&self.blocks).find_map(holds));
        key.into_iter().for_each(|key| _ = self.blocks.entry(key).and_modify(|block| block.fate = Fate::Ignored));
    }

    pub fn has_mapped(&self, address: u64) -> bool {
        let before = self.mappings.range(..=address).next_back();
        before.is_some_and(|(start, mapping)| mapping.owner != ALLOCATOR && address - start < mapping.size)
    }

    /// Takes whole pages away, and gives the first mapping that was among them.
    pub fn unmap(&mut self, start: u64, length: u64) -> Option<Held> {
        let end = start.saturating_add(length.checked_next_multiple_of(supervise::page_size())?);
        self.regions.forget(start, length);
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
