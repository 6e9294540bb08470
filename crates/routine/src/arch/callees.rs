//! The pieces of a library that other code calls, each of which is written once.

use std::collections::BTreeMap;

use crate::{Helper, MapId};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Callee {
    Function(usize),
    /// Runs a routine for a site.
    Routine(usize),
    Helper(Helper, Option<MapId>),
    /// Reads as much of the target as it can.
    Fetch {
        is_text: bool,
    },
    /// Reads up to a word of the target into the area's `fetched`. Keeps eBPF's registers.
    Peek,
    /// Fills in the thread's tables of pointers.
    Link,
    /// Notes a hit of this watchpoint, by an access that may be masked.
    Hit(usize, bool),
    /// Looks at a hit that is still pending at a later access.
    Abandoned,
    /// Finds or adds a key.
    Insert(MapId),
}

pub(super) struct Callees<Label> {
    labels: BTreeMap<Callee, Label>,
    unwritten: Vec<Callee>,
}

impl<Label: Copy> Callees<Label> {
    pub fn new() -> Self {
        Self { labels: BTreeMap::new(), unwritten: Vec::new() }
    }

    pub fn label(&mut self, callee: Callee, make: impl FnOnce() -> Label) -> Label {
        *self.labels.entry(callee).or_insert_with(|| {
            self.unwritten.push(callee);
            make()
        })
    }

    /// One that was asked for, and that the caller must now write.
    pub fn next_unwritten(&mut self) -> Option<(Callee, Label)> {
        self.unwritten.pop().map(|callee| (callee, self.labels[&callee]))
    }
}
