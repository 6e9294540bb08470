//! The words through which an object refers to wrapped names.

use super::writer::Word;
use crate::list::List;

/// A GOT entry, or a function pointer that the loader filled.
pub struct Slot {
    pub word: Word,
    pub name: usize,
    pub symbol: u32,
    pub lazy: bool,
    /// What it would hold without wrapping.
    pub natural: usize,
    /// What the engine put there instead.
    pub written: Option<usize>,
    /// The filter let its object through when the name was wrapped.
    pub admitted: bool,
    /// For an unbound slot: the definition that it was found to bind to.
    pub predicted: Option<usize>,
    /// For an unbound slot: nothing in its scope defines the name yet.
    pub undecided: bool,
    /// It was unbound, so the loader has not noted that its object needs the provider.
    pub unknown_to_loader: bool,
    /// The user has been told that it cannot be written.
    pub warned_of: bool,
}

impl Slot {
    pub fn new(word: Word, name: usize, symbol: u32, lazy: bool) -> Self {
        let (admitted, undecided, unknown_to_loader) = (false, false, false);
        Self {
            word,
            name,
            symbol,
            lazy,
            natural: 0,
            written: None,
            admitted,
            predicted: None,
            undecided,
            unknown_to_loader,
            warned_of: false,
        }
    }
}

pub struct Slots {
    pub list: List<Slot>,
    /// How many of the names the relocations have been searched for, once the object has been seen at all.
    pub names_searched: Option<usize>,
    /// The filter, or a lack of memory, has kept a wrapper from it.
    pub skipped: bool,
    pub undecided: bool,
}

impl Slots {
    pub const fn new() -> Self {
        Self { list: List::new(), names_searched: None, skipped: false, undecided: false }
    }

    /// Whether the engine has redirected the word at this address, as a reference to this name.
    pub fn has_redirected(&self, address: usize, name: usize) -> bool {
        let is_it = |slot: &&Slot| slot.word.address() == address && slot.name == name;
        self.list.iter().find(is_it).is_some_and(|slot| slot.written == Some(slot.word.load()))
    }
}
