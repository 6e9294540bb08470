//! Which blocks belong to a heap of mimalloc's or an arena of jemalloc's, and so go when that is dropped whole.

use abi::heap::record::NAME_WORDS;
use rustc_hash::{FxHashMap, FxHashSet};

use super::addresses::AddressMap;

/// mimalloc's handle, or jemalloc's number plus 1. 0 is none.
pub(super) type Arena = u64;

/// jemalloc's numbers are below this, and no handle is.
const FIRST_HANDLE: Arena = 1 << 13;

#[derive(Clone, Default)]
pub(super) struct Arenas {
    keys: FxHashMap<Arena, FxHashSet<u64>>,
    homes: AddressMap<Arena>,
    /// What `mallctlnametomib` has said of the controls that matter, with 0 in the place of an arena's number.
    mibs: Vec<([u64; 3], Control)>,
}

#[derive(Clone, Copy)]
enum Control {
    Drop,
    Choose,
}

/// What a control of jemalloc has done.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Effect {
    Dropped(Arena),
    /// The thread's plain calls take from it from now on.
    Chosen(Arena),
}

impl Arenas {
    pub fn make(&mut self, arena: Arena) {
        self.dissolve(arena);
        self.keys.insert(arena, FxHashSet::default());
    }

    /// Says whether the block was added. A thread's first heap is never destroyed, so it needs no list. With
    /// `is_midway` that cannot be told from a heap that was made before informer came.
    pub fn add(&mut self, arena: Arena, key: u64, is_midway: bool) -> bool {
        let is_listed = arena != 0 && (arena < FIRST_HANDLE || is_midway || self.keys.contains_key(&arena));
        if is_listed {
            self.keys.entry(arena).or_default().insert(key);
            self.homes.insert(key, arena);
        }
        is_listed
    }

    pub fn remove(&mut self, key: u64) -> Arena {
        let arena = self.homes.remove(&key).unwrap_or(0);
        self.keys.entry(arena).and_modify(|keys| _ = keys.remove(&key));
        arena
    }

    /// Gives the keys of its blocks, which then belong to no arena.
    pub fn dissolve(&mut self, arena: Arena) -> FxHashSet<u64> {
        let keys = self.keys.remove(&arena).unwrap_or_default();
        keys.iter().for_each(|key| _ = self.homes.remove(key));
        keys
    }

    /// Reads a `record::CONTROLLED`.
    pub fn controlled(&mut self, set: u64, words: &[[u8; 8]], is_look_up: bool) -> Option<Effect> {
        let (name, mib) = words.split_at_checked(NAME_WORDS)?;
        let name = str::from_utf8(name.as_flattened()).ok()?.trim_end_matches('\0');
        let [first, second, third] = mib.first_chunk()?.map(u64::from_ne_bytes);
        let pattern = |control| match control {
            Control::Drop => [first, 0, third],
            Control::Choose => [first, second, 0],
        };
        let (control, number) = match name.split('.').collect::<Vec<_>>()[..] {
            ["arena", number, "reset" | "destroy"] => (Control::Drop, number.parse().ok()?),
            ["thread", "arena"] => (Control::Choose, 0),
            [""] => (self.mibs.iter().find(|(mib, control)| *mib == pattern(*control))?.1, second),
            _ => return None,
        };
        if is_look_up {
            self.mibs.retain(|(mib, _)| *mib != pattern(control));
            self.mibs.push((pattern(control), control));
            return None;
        }
        match control {
            Control::Drop => Some(Effect::Dropped(number.saturating_add(1))),
            Control::Choose => (set != 0).then_some(Effect::Chosen(set)),
        }
    }
}
