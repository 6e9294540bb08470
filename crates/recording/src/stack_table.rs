//! Numbers stacks as a recording does.

use std::ops::Deref;

use rustc_hash::FxHashMap;

use crate::records::Stack;

/// It derefs to the stacks by their numbers, of which the first is the empty one.
pub struct StackTable {
    list: Vec<Stack>,
    numbers: FxHashMap<Stack, u32>,
    taken: usize,
}

impl Default for StackTable {
    fn default() -> Self {
        Self { list: vec![Stack::default()], numbers: FxHashMap::default(), taken: 1 }
    }
}

impl StackTable {
    pub fn extend(&mut self, caller: u32, place: u32) -> u32 {
        *self.numbers.entry(Stack(caller, place)).or_insert_with(|| {
            self.list.push(Stack(caller, place));
            self.list.len() as u32 - 1
        })
    }

    /// Those that have come since the last call, for a `Record::Stacks`.
    pub fn take_new(&mut self) -> Vec<Stack> {
        self.list[std::mem::replace(&mut self.taken, self.list.len())..].to_vec()
    }
}

impl Deref for StackTable {
    type Target = [Stack];

    fn deref(&self) -> &[Stack] {
        &self.list
    }
}
