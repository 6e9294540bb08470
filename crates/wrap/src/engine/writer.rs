//! Swaps the slots of one object, opening its RELRO pages at most once and closing them again.

use core::ops::Range;
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::{AcqRel, Acquire};

use crate::elf::Image;
use crate::kernel::{self, READ, WRITE};
use crate::log::warning;

/// The address of an aligned word in a data segment of a loaded object.
#[derive(Clone, Copy)]
pub struct Word(usize);

impl Word {
    pub fn new(image: &Image, address: usize) -> Option<Self> {
        (address.is_multiple_of(align_of::<usize>()) && image.has_data_at(address)).then_some(Self(address))
    }

    pub fn address(self) -> usize {
        self.0
    }

    pub fn load(self) -> usize {
        // SAFETY: a word is dropped with its object, and a volatile read, unlike an atomic, suits read-only pages.
        unsafe { (self.0 as *const usize).read_volatile() }
    }
}

pub struct Unwritable;

pub struct Writer {
    page_size: usize,
    relro: Range<usize>,
    opened: bool,
    writable_page: Option<usize>,
}

impl Writer {
    pub fn new(image: &Image, page_size: usize) -> Self {
        Self { page_size, relro: image.relro(page_size), opened: false, writable_page: None }
    }

    /// Tells whether the word still held `old`.
    pub fn swap(&mut self, word: Word, old: usize, new: usize) -> Result<bool, Unwritable> {
        self.unlock(word.0)?;
        // SAFETY: the word is aligned and now writable.
        Ok(unsafe { AtomicUsize::from_ptr(word.0 as *mut usize) }.compare_exchange(old, new, AcqRel, Acquire).is_ok())
    }

    /// The kernel is asked, not the headers: the program may have protected its data, or opened its RELRO.
    fn unlock(&mut self, address: usize) -> Result<(), Unwritable> {
        let (page, in_relro) = (Some(address / self.page_size), self.relro.contains(&address));
        if (in_relro && self.opened) || page == self.writable_page {
            return Ok(());
        }
        if kernel::is_writable(address) {
            self.writable_page = page;
            return Ok(());
        }
        // SAFETY: RELRO pages hold data that the loader has finished with.
        let opened = in_relro && unsafe { kernel::protect(&self.relro, READ | WRITE) };
        self.opened |= opened;
        if opened { Ok(()) } else { Err(Unwritable) }
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        // SAFETY: as when they were opened.
        if self.opened && !unsafe { kernel::protect(&self.relro, READ) } {
            warning!("the RELRO pages at {:#x} stay writable: mprotect was refused", self.relro.start);
        }
    }
}
