//! Finds the PLT entries of one object, and changes which word they jump through while other threads run them.

use core::ops::Range;

use crate::arch::plt;
use crate::elf::Image;
use crate::kernel::{self, EXECUTE, READ, WRITE};
use crate::log::warning;

#[derive(Clone, Copy)]
pub struct Jump {
    pub entry: usize,
    operand: usize,
    /// The word that it jumps through.
    pub word: usize,
}

impl Jump {
    pub fn reaches(self, word: usize) -> bool {
        plt::encode(self.operand, word).is_some()
    }
}

pub struct Code<'a> {
    image: &'a Image,
    page_size: usize,
    /// An entry that has been found. The others are near it.
    known_entry: Option<usize>,
    opened: Option<Range<usize>>,
}

impl<'a> Code<'a> {
    pub fn new(image: &'a Image, page_size: usize) -> Self {
        Self { image, page_size, known_entry: None, opened: None }
    }

    pub fn jump_at(&self, entry: usize) -> Option<Jump> {
        self.image.code().find_map(|segment| jump_in(&segment, entry))
    }

    /// No table in memory says where the PLT is. Linkers put it beside `_init`, at either end of the code.
    pub fn jump_through(&mut self, slot: usize) -> Option<Jump> {
        let found = self.image.code().find_map(|segment| {
            let aligned = |address: usize| address - address % plt::ALIGNMENT;
            let known =
                self.known_entry.or_else(|| self.image.dynamic().init.map(aligned)).filter(|at| segment.contains(at));
            let (up, down) = known.map_or((aligned(segment.start), aligned(segment.end)), |entry| (entry, entry));
            let through_slot = |entry: usize| jump_in(&segment, entry).filter(|jump| jump.word == slot);
            (0..segment.len())
                .step_by(plt::ALIGNMENT)
                .find_map(|distance| through_slot(up + distance).or_else(|| through_slot(down.checked_sub(distance)?)))
        })?;
        self.known_entry = Some(found.entry);
        Some(found)
    }

    /// Has the entry jump through `word`, in one atomic step, and tells whether that was allowed.
    pub fn aim(&mut self, jump: Jump, word: usize) -> bool {
        let (Some(old), Some(new)) = (plt::encode(jump.operand, jump.word), plt::encode(jump.operand, word)) else {
            return false;
        };
        (plt::FORCE_FIRST && force(jump.operand, old, new))
            || self.store(jump.operand, new)
            || (!plt::FORCE_FIRST && force(jump.operand, old, new))
    }

    fn store(&mut self, operand: usize, value: u32) -> bool {
        let opened = self.open(operand);
        if opened {
            // SAFETY: the page is writable now, and the value is the architecture's own.
            unsafe { plt::store(operand, value) };
        }
        opened
    }

    /// The page stays executable, because other threads may be running in it.
    fn open(&mut self, address: usize) -> bool {
        let page = address - address % self.page_size;
        // Either it was opened for the previous entry, or the program has made it so.
        if kernel::is_writable(page) {
            return true;
        }
        self.close();
        let pages = page..page + self.page_size;
        // SAFETY: this only adds a permission.
        let allowed = unsafe { kernel::protect(&pages, self.protection() | WRITE) };
        self.opened = allowed.then_some(pages);
        allowed
    }

    fn close(&mut self) {
        // SAFETY: this is how the loader had mapped them.
        if self.opened.take().is_some_and(|pages| !unsafe { kernel::protect(&pages, self.protection()) }) {
            warning!("a page of code in {:?} stays writable: mprotect was refused", self.image.path());
        }
    }

    fn protection(&self) -> usize {
        READ | EXECUTE | plt::extra_protection(|kind| self.image.note(c"GNU", kind))
    }
}

impl Drop for Code<'_> {
    fn drop(&mut self) {
        self.close();
    }
}

/// Has the kernel write as it does for a debugger, with the page's protection as it is. That is atomic for one byte only.
fn force(operand: usize, old: u32, new: u32) -> bool {
    let mut differing = (0..size_of::<u32>()).filter(|&index| (old ^ new).to_ne_bytes()[index] != 0);
    match (differing.next(), differing.next()) {
        // SAFETY: the byte completes the new operand.
        (Some(index), None) => unsafe { kernel::force_byte(operand + index, new.to_ne_bytes()[index]) },
        _ => false,
    }
}

fn jump_in(segment: &Range<usize>, entry: usize) -> Option<Jump> {
    if entry < segment.start || entry + plt::BYTES > segment.end {
        return None;
    }
    // SAFETY: the bytes lie within a readable segment.
    let (operand, word) = plt::decode(unsafe { &*(entry as *const [u8; plt::BYTES]) })?;
    Some(Jump { entry, operand, word })
}
