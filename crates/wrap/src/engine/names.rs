//! The names that have ever been wrapped, and what each of them means.

use core::ffi::CStr;
use core::ops::{Deref, DerefMut};

use super::hooks::Hook;
use super::objects::{ObjectId, Objects};
use super::orders::Stubs;
use super::stack::Stack;
use super::tools::Tools;
use crate::elf::{Key, Version};
use crate::list::{List, OutOfMemory, leak_text};
use crate::log::log;

pub struct Name {
    pub key: Key<'static>,
    /// The address of the first definition in load order, or 0.
    pub definition: usize,
    pub provider: Option<ObjectId>,
    /// Objects with a lower id are known not to define it.
    searched: ObjectId,
    pub stack: Stack,
    /// The engine's own interest in the function.
    pub hook: Option<Hook>,
    /// The outermost wrapper, unless there is none or it is the function itself.
    outermost: Option<usize>,
    /// What that was before the last change.
    pub previous_outermost: Option<usize>,
    /// The definition or the stack has changed since the slots were last updated.
    pub changed: bool,
    /// The table that is being wrapped has this name.
    pub requested: bool,
}

impl Name {
    pub fn is_found(&self) -> bool {
        self.definition != 0 || self.hook == Some(Hook::Main)
    }

    /// What the innermost wrapper calls.
    pub fn bottom(&self) -> usize {
        self.hook.filter(|_| self.is_found()).map_or(self.definition, Hook::inner)
    }

    /// What stands in for the definition, if anything does. The engine's own hooks do not obey the filter.
    fn replacement(&self, admitted: bool) -> Option<usize> {
        let wrapped = self.outermost.filter(|_| admitted).map(|wrapper| self.outer_hook().unwrap_or(wrapper));
        wrapped.or(self.hook.map(Hook::inner)).filter(|_| self.definition != 0)
    }

    /// The same for an address that the program may keep, which must be the wrapper's own, as in GOTCHA.
    pub fn hand_out_replacement(&self, admitted: bool) -> Option<usize> {
        self.replacement(admitted).inspect(|&address| self.stack.expose(address))
    }

    /// The same for a slot that is only ever called through.
    pub fn replacement_for_calls(&self, admitted: bool) -> Option<usize> {
        let is_outermost = |address| Some(address) == self.outermost;
        self.replacement(admitted).map(|address| self.entry().filter(|_| is_outermost(address)).unwrap_or(address))
    }

    /// Where a call of the wrappers begins.
    fn entry(&self) -> Option<usize> {
        self.outermost.map(|wrapper| self.stack.orders.entry().unwrap_or(wrapper))
    }

    fn outer_hook(&self) -> Option<usize> {
        self.hook?.outer()
    }

    fn is_own_hook(&self, address: usize) -> bool {
        self.hook.map(Hook::inner) == Some(address) || self.outer_hook() == Some(address)
    }

    pub fn is_replacement(&self, address: usize) -> bool {
        self.is_own_hook(address)
            || self.stack.has_wrapper(address)
            || self.stack.orders.stub_address() == Some(address)
    }

    /// Whether a "wrapper" is one of the addresses under which programs know the function itself.
    pub fn is_the_function(&self, address: usize, objects: &Objects) -> bool {
        let in_executable = objects.first().and_then(|first| first.dynamic.symbols.find(self.key, Version::Any));
        address == self.definition
            || self.is_own_hook(address)
            || in_executable.is_some_and(|plt_entry| plt_entry.location() == address)
    }

    pub fn forget_unloaded(&mut self, objects: &Objects) {
        if self.provider.is_some_and(|provider| objects.with_id(provider).is_none()) {
            (self.definition, self.provider, self.searched, self.changed) = (0, None, 0, true);
        }
        if self.stack.remove(|binding| objects.has_lost(binding.home)) {
            log!(2, "{:?} lost a wrapper whose library was unloaded", self.key.text);
            self.changed = true;
        }
    }

    pub fn resolve(&mut self, objects: &Objects) {
        if self.provider.is_some() {
            return;
        }
        // A library's `main` reaches the start routine through a slot, and so would be wrapped twice.
        let candidates = objects.since(self.searched).iter();
        let found = candidates.filter(|object| self.hook != Some(Hook::Main) || object.id == 0).find_map(|object| {
            let symbol = object.dynamic.symbols.definition(self.key, Version::Any)?;
            symbol.is_code().then(|| (object, symbol.address()))
        });
        self.searched = objects.next_id;
        if let Some((object, address)) = found {
            log!(2, "{:?} is defined at {address:#x} by {:?}", self.key.text, object.image.path());
            (self.definition, self.provider, self.changed) = (address, Some(object.id), true);
        }
    }

    pub fn relink(&mut self, tools: &Tools, stubs: &mut Stubs) -> Result<(), OutOfMemory> {
        if let Some(hook) = self.hook {
            hook.set_definition(self.definition);
        }
        let (outermost, result) = self.stack.link(self.bottom(), tools, stubs);
        self.previous_outermost = core::mem::replace(&mut self.outermost, outermost);
        if let Some(hook) = self.hook {
            hook.set_outermost(self.entry());
        }
        result
    }
}

/// Names keep their index for good. The table that finds them ignores the lowest bit of a hash, as ELF's does.
pub struct Names {
    list: List<Name>,
    /// Open addressing, at most half full.
    table: List<Option<(u32, u32)>>,
    /// One bit for each name. Nearly every look-up is a miss, which this settles with a predictable branch.
    sieve: [u64; 128],
}

impl Names {
    pub const fn new() -> Self {
        Self { list: List::new(), table: List::new(), sieve: [0; _] }
    }

    fn places(&self, hash: u32) -> impl Iterator<Item = usize> + use<> {
        let (size, spread) = (self.table.len(), (hash >> 1).wrapping_mul(0x9e37_79b1));
        let first = (spread as usize * size) >> 32;
        (first..first + size).map(move |place| place & (size - 1))
    }

    fn sieve_bit(&self, hash: u32) -> (usize, u64) {
        ((hash >> 7) as usize % self.sieve.len(), 1 << (hash >> 1 & 63))
    }

    #[inline]
    pub fn may_have(&self, hash: u32) -> bool {
        let (word, bit) = self.sieve_bit(hash);
        self.sieve[word] & bit != 0
    }

    pub fn find(&self, Key { text, hash }: Key) -> Option<usize> {
        let mut entries = self.places(hash).map_while(|place| self.table[place]);
        let found = entries.find(|&(known, index)| known == hash | 1 && self.list[index as usize].key.text == text);
        found.map(|(_, index)| index as usize)
    }

    pub fn find_or_create(&mut self, text: &CStr) -> Result<usize, OutOfMemory> {
        if let Some(index) = self.find(Key::new(text)) {
            return Ok(index);
        }
        let index = self.list.len();
        if index * 2 >= self.table.len() {
            self.table = List::collect(core::iter::repeat_n(None, (self.table.len() * 2).max(256)))?;
            (0..index).for_each(|index| self.enter(index));
        }
        self.list.push(Name {
            key: Key::new(leak_text(text)?),
            definition: 0,
            provider: None,
            searched: 0,
            stack: Stack::new(),
            hook: Hook::named(text),
            outermost: None,
            previous_outermost: None,
            changed: true,
            requested: false,
        })?;
        self.enter(index);
        Ok(index)
    }

    fn enter(&mut self, index: usize) {
        let hash = self.list[index].key.hash;
        let (word, bit) = self.sieve_bit(hash);
        self.sieve[word] |= bit;
        if let Some(place) = self.places(hash).find(|&place| self.table[place].is_none()) {
            self.table[place] = Some((hash | 1, index as u32));
        }
    }
}

impl Deref for Names {
    type Target = [Name];

    fn deref(&self) -> &[Name] {
        &self.list
    }
}

impl DerefMut for Names {
    fn deref_mut(&mut self) -> &mut [Name] {
        &mut self.list
    }
}
