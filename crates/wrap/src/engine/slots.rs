//! Finds the words through which an object refers to wrapped names, and decides what each should hold.

use super::Failure;
use super::code::Code;
use super::detours::Detours;
use super::filter::Chosen;
use super::names::{Name, Names};
use super::objects::{Object, Objects};
use super::search::Prediction;
use super::writer::{Unwritable, Word, Writer};
use crate::arch::relocation::{ABSOLUTE, GLOBAL_DATA, JUMP_SLOT};
use crate::elf::Key;
use crate::list::{List, OutOfMemory};
use crate::loader;
use crate::log::{log, warning};

/// A GOT entry, or a function pointer that the loader filled.
pub struct Slot {
    word: Word,
    pub name: usize,
    symbol: u32,
    lazy: bool,
    /// What it would hold without wrapping.
    natural: usize,
    /// What the engine put there instead.
    written: Option<usize>,
    /// The filter let its object through when the name was wrapped.
    admitted: bool,
    /// For an unbound slot: the definition that it was found to bind to.
    predicted: Option<usize>,
    /// For an unbound slot: nothing in its scope defines the name yet.
    undecided: bool,
    /// It was unbound, so the loader has not noted that its object needs the provider.
    pub unknown_to_loader: bool,
}

pub struct Slots {
    pub list: List<Slot>,
    /// How many of the names the relocations have been searched for, once the object has been seen at all.
    names_searched: Option<usize>,
    /// The filter has kept a wrapper from it.
    pub skipped: bool,
    pub undecided: bool,
}

#[derive(Clone, Copy, Default)]
pub struct Occasion {
    /// Objects that the filter has turned away are put to it again.
    pub retry_skipped: bool,
    /// Some names are `requested`.
    pub wrapping: bool,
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

    fn discover(&mut self, object: &Object, names: &Names) -> Result<(), OutOfMemory> {
        let first_new = self.names_searched.unwrap_or(0);
        // libgotcha's own calls stay direct. A Rust tool's object is also the program, or a part of it.
        if first_new < names.len() && !(cfg!(libgotcha) && loader::holds_this_code(&object.image)) {
            let symbols = &object.dynamic.symbols;
            for (relocation, hash) in object.dynamic.references(|hash| names.may_have(hash)) {
                let (kind, symbol) = (relocation.kind(), relocation.symbol());
                if let Some(name) = names.find(Key { text: symbols.name(symbol), hash })
                    && name >= first_new
                    && matches!((kind, relocation.addend), (JUMP_SLOT | GLOBAL_DATA | ABSOLUTE, 0))
                    && let Some(word) = Word::new(&object.image, object.image.base.wrapping_add(relocation.offset))
                {
                    self.list.push(Slot::new(word, name, symbol, kind == JUMP_SLOT))?;
                }
            }
        }
        self.names_searched = Some(names.len());
        Ok(())
    }

    fn update(&mut self, object: &Object, pass: &Pass, detours: &mut Detours) -> Result<(), Failure> {
        let is_new = self.names_searched.is_none();
        let whole = is_new || (self.skipped && pass.occasion.retry_skipped);
        if !(whole || pass.any_changed || self.undecided || self.list.iter().any(Slot::is_overwritten)) {
            return Ok(());
        }
        self.discover(object, pass.names)?;
        let admits = (whole || pass.occasion.wrapping) && pass.filter.admits(object, pass.objects);
        (self.skipped, self.undecided) = (self.skipped && !whole, false);

        let mut writer = Writer::new(&object.image, pass.objects.page_size);
        let mut code = Code::new(&object.image, pass.objects.page_size);
        let (mut result, mut unguarded) = (Ok(()), None);
        for slot in self.list.iter_mut() {
            let name = &pass.names[slot.name];
            let offered = (whole || name.requested) && !name.stack.is_empty();
            // A slot that the filter let through earlier keeps the wrapper that it has.
            let kept = offered && !admits && slot.admitted && name.requested;
            self.skipped |= offered && !admits;
            slot.admitted = (slot.admitted || (offered && admits)) && !name.stack.is_empty();
            // An entry stub would lead to the new wrapper as well.
            let leaves_stub = kept && slot.written.is_some() && slot.written == name.stack.orders.stub_address();
            if (whole || name.changed || slot.undecided || slot.is_overwritten()) && (!kept || leaves_stub) {
                let replacement = match (leaves_stub, slot.lazy) {
                    (true, _) => name.previous_outermost,
                    (false, true) => name.replacement_for_calls(slot.admitted),
                    (false, false) => name.replacement(slot.admitted),
                };
                let was_natural = slot.written.is_none();
                if slot.update(replacement, name, object, pass.objects, &mut writer).is_err() {
                    log!(1, "cannot make {:?} writable to redirect {:?}", object.image.path(), name.key.text);
                    result = if offered { Err(Failure::UnwritableSlot) } else { result };
                } else if slot.lazy
                    && let Err(reason) = slot.guard(was_natural, name, object, pass.objects, detours, &mut code)
                {
                    unguarded = Some(reason);
                }
            }
            self.undecided |= slot.undecided;
        }
        if let Some(reason) = unguarded {
            let path = object.image.path();
            warning!("another thread's first call from {path:?} may undo a wrapper, as {reason}; set LD_BIND_NOW=1");
        }
        result
    }
}

impl Slot {
    fn new(word: Word, name: usize, symbol: u32, lazy: bool) -> Self {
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
        }
    }

    fn update(
        &mut self,
        replacement: Option<usize>,
        name: &Name,
        object: &Object,
        objects: &Objects,
        writer: &mut Writer,
    ) -> Result<(), Unwritable> {
        self.undecided = false;
        // The loader's lazy binding, or the program, may write at the same moment.
        loop {
            let current = self.word.load();
            if self.written != Some(current) {
                let adopted = name.definition != 0 && name.is_replacement(current);
                (self.natural, self.written) = (if adopted { name.definition } else { current }, None);
            }
            let replacement = replacement.filter(|_| self.means(name, object, objects));
            let wanted = replacement.unwrap_or(self.natural);
            if wanted != current {
                if !writer.swap(self.word, current, wanted)? {
                    continue;
                }
                let (text, path, address) = (name.key.text, object.image.path(), self.word.address());
                log!(3, "{text:?} in {path:?}: slot {address:#x} goes from {current:#x} to {wanted:#x}");
            }
            self.written = replacement;
            self.unknown_to_loader &= replacement.is_some();
            return Ok(());
        }
    }

    /// Keeps the slot's detour in step with it, and makes one if another thread may be binding the slot.
    fn guard(
        &self,
        was_natural: bool,
        name: &Name,
        object: &Object,
        objects: &Objects,
        detours: &mut Detours,
        code: &mut Code,
    ) -> Result<(), &'static str> {
        let slot = self.word.address();
        let Some(target) = self.written else {
            detours.end(slot, if object.image.contains(self.natural) { name.definition } else { self.natural }, code);
            return Ok(());
        };
        let may_race = was_natural && loader::has_had_threads() && object.dynamic.binds_lazily();
        if !detours.update(slot, target, code) && may_race { detours.make(slot, target, code, objects) } else { Ok(()) }
    }

    /// A lazy binding that was under way when the slot was replaced ends by storing the definition in it. That is
    /// harmless with a detour, and is otherwise put right here.
    fn is_overwritten(&self) -> bool {
        self.predicted.is_some() && self.written.is_some() && self.predicted == Some(self.word.load())
    }

    /// Whether the slot, left alone, leads to the name's definition and not to another.
    fn means(&mut self, name: &Name, object: &Object, objects: &Objects) -> bool {
        if self.natural == name.definition {
            return true;
        }
        // An unbound slot points back into its object's PLT.
        let symbols = &object.dynamic.symbols;
        let symbol = symbols.get(self.symbol);
        let bound_to_own = symbol.is_defined() && self.natural == symbol.location();
        if !self.lazy || !object.image.contains(self.natural) || bound_to_own {
            return false;
        }
        if self.predicted == Some(name.definition) {
            return true;
        }
        match objects.predict(object, name.key, symbols.required_version(self.symbol)) {
            Prediction::Certain(address) => {
                self.predicted = Some(address);
                self.unknown_to_loader = address == name.definition;
                address == name.definition
            }
            Prediction::OutOfScope(only) => {
                self.undecided = true;
                only == Some(name.definition)
            }
        }
    }
}

struct Pass<'a> {
    objects: &'a Objects,
    names: &'a Names,
    filter: &'a Chosen,
    occasion: Occasion,
    any_changed: bool,
}

/// Goes on after a failure, so that as much as possible is right.
pub fn update(
    objects: &mut Objects,
    detours: &mut Detours,
    names: &Names,
    filter: &Chosen,
    occasion: Occasion,
) -> Result<(), Failure> {
    let any_changed = names.iter().any(|name| name.changed);
    let mut result = Ok(());
    for index in 0..objects.len() {
        let mut slots = core::mem::replace(&mut objects[index].slots, Slots::new());
        let pass = Pass { objects, names, filter, occasion, any_changed };
        result = result.and(slots.update(&objects[index], &pass, detours));
        objects[index].slots = slots;
    }
    result
}
