//! The relocated objects, in load order.

use core::ops::{Deref, DerefMut};

use super::slots::Slots;
use crate::anchor;
use crate::elf::{Dynamic, Image, Key};
use crate::list::{List, OutOfMemory};
use crate::loader::{self, Counts, Finder, LinkMap, scope::Layout};
use crate::log::log;

/// Rises in load order and is never reused.
pub type ObjectId = u64;

/// Stands for one file at one address, even after its object has had to be read again under a new id.
#[derive(Clone, Copy, PartialEq)]
pub struct Home {
    base: usize,
    path_hash: u32,
}

pub struct Object {
    pub id: ObjectId,
    pub home: Home,
    pub image: Image,
    pub map: LinkMap,
    pub dynamic: Dynamic,
    pub slots: Slots,
}

pub struct Objects {
    list: List<Object>,
    finder: Finder,
    pub layout: Option<Layout>,
    pub page_size: usize,
    pub next_id: ObjectId,
    /// The loader's own id. It and all before it were loaded at the start, so they are global and never unloaded.
    loader: ObjectId,
    counts: Counts,
    /// Some listed object has not been taken in yet.
    incomplete: bool,
}

#[derive(Default)]
pub struct Change {
    pub loaded: bool,
    pub unloaded: bool,
    /// Some objects have to wait for the next update.
    pub out_of_memory: bool,
}

impl Objects {
    pub fn new(finder: Finder) -> Self {
        Self {
            list: List::new(),
            finder,
            layout: None,
            page_size: loader::page_size(),
            next_id: 0,
            loader: 0,
            counts: Counts { loaded: 0, unloaded: 0 },
            incomplete: true,
        }
    }

    pub fn update(&mut self, counts: Counts) -> Result<Change, OutOfMemory> {
        if counts == self.counts && !self.incomplete {
            return Ok(Change::default());
        }
        let mut listed = List::new();
        let full = loader::find_image(|image| listed.push(*image).err());
        full.map_or(Ok(()), Err)?;

        // New objects come last. After an unload, any of them may sit exactly where an old one was.
        let doubtful = if counts.unloaded == self.counts.unloaded { 0 } else { counts.loaded - self.counts.loaded };
        let mut certain = listed.iter().take(listed.len().saturating_sub(doubtful as usize));
        let known = self.list.len();
        self.list.retain(|object| {
            let position = certain.clone().position(|image| *image == object.image);
            position.inspect(|&position| _ = certain.nth(position)).is_some()
        });
        let kept = self.list.len();
        let last_kept = self.list.last().and_then(|last| listed.iter().position(|image| *image == last.image));

        // Another thread's objects become ready all at once, at any moment. Asking about the last first leaves no gap.
        let new = &listed[last_kept.map_or(0, |position| position + 1)..];
        let ready = new.iter().rposition(|image| self.finder.relocated(image).is_some()).map_or(0, |last| last + 1);
        (self.counts, self.incomplete) = (counts, ready < new.len());
        // The next update goes on after the last object that was taken in, so a failure must end this one.
        let taken = new[..ready].iter().try_for_each(|image| match self.finder.relocated(image) {
            Some(map) => self.take_in(image, map),
            None => {
                self.incomplete = true;
                Ok(())
            }
        });
        self.incomplete |= taken.is_err();
        Ok(Change { loaded: self.list.len() > kept, unloaded: kept < known, out_of_memory: taken.is_err() })
    }

    fn take_in(&mut self, image: &Image, map: LinkMap) -> Result<(), OutOfMemory> {
        if loader::is_vdso(image) {
            return Ok(());
        }
        log!(2, "found {:?} at {:#x}", image.path(), image.base);
        anchor::introduce(image);
        let (id, dynamic) = (self.next_id, image.dynamic());
        if id == 0 {
            self.layout = Layout::recognise(map);
            if self.layout.is_none() {
                log!(1, "the loader's search scopes are of an unknown shape");
            }
        } else if self.loader == 0 && loader::is_loader(&dynamic) {
            self.loader = id;
        }
        let home = Home { base: image.base, path_hash: Key::new(image.path()).hash };
        self.list.push(Object { id, home, image: *image, map, dynamic, slots: Slots::new() })?;
        self.next_id += 1;
        Ok(())
    }

    /// The objects whose id is at least `id`.
    pub fn since(&self, id: ObjectId) -> &[Object] {
        &self.list[self.list.partition_point(|object| object.id < id)..]
    }

    pub fn with_id(&self, id: ObjectId) -> Option<&Object> {
        self.since(id).first().filter(|object| object.id == id)
    }

    pub fn containing(&self, address: usize) -> Option<&Object> {
        self.iter().find(|object| object.image.contains(address))
    }

    pub fn home_of(&self, address: usize) -> Option<Home> {
        self.containing(address).map(|object| object.home)
    }

    /// Code with no home was generated, and is taken to stay.
    pub fn has_lost(&self, home: Option<Home>) -> bool {
        home.is_some_and(|home| self.iter().all(|object| object.home != home))
    }

    pub fn is_permanent(&self, id: ObjectId) -> bool {
        id <= self.loader
    }
}

impl Deref for Objects {
    type Target = [Object];

    fn deref(&self) -> &[Object] {
        &self.list
    }
}

impl DerefMut for Objects {
    fn deref_mut(&mut self) -> &mut [Object] {
        &mut self.list
    }
}
