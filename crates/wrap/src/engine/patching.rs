//! Finds the words through which an object refers to wrapped names, and decides what each should hold.

use super::code::Code;
use super::detours::Detours;
use super::filter::Chosen;
use super::names::Names;
use super::objects::{Object, Objects};
use super::slots::{Slot, Slots};
use super::writer::{Word, Writer};
use super::{Failure, Occasion};
use crate::arch::relocation::{ABSOLUTE, GLOBAL_DATA, JUMP_SLOT};
use crate::elf::Key;
use crate::list::OutOfMemory;
use crate::loader;
use crate::log::{log, warning};

impl Slots {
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
                {
                    let Some(word) = Word::new(&object.image, object.image.base.wrapping_add(relocation.offset)) else {
                        let (text, path) = (names[name].key.text, object.image.path());
                        warning!("a reference to {text:?} in {path:?} stays unwrapped: it is unaligned or in code");
                        continue;
                    };
                    // The next attempt starts over.
                    let pushed = self.list.push(Slot::new(word, name, symbol, kind == JUMP_SLOT));
                    pushed.inspect_err(|_| self.list.retain(|slot| slot.name < first_new))?;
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
        self.discover(object, pass.names).inspect_err(|_| self.skipped = true)?;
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
            if kept && let Some(wrapper) = name.previous_outermost {
                name.stack.expose(wrapper);
            }
            // An entry stub would lead to the new wrapper as well.
            let leaves_stub = kept && slot.written.is_some() && slot.written == name.stack.orders.stub_address();
            if (whole || name.changed || slot.undecided || slot.is_overwritten()) && (!kept || leaves_stub) {
                let replacement = match (leaves_stub, slot.lazy) {
                    (true, _) => name.previous_outermost,
                    (false, true) => name.replacement_for_calls(slot.admitted),
                    (false, false) => name.hand_out_replacement(slot.admitted),
                };
                let was_natural = slot.written.is_none();
                if slot.update(replacement, name, object, pass.objects, &mut writer).is_err() {
                    let (path, text) = (object.image.path(), name.key.text);
                    if pass.occasion.answered && name.changed && name.stack.has_had_wrappers() {
                        log!(1, "cannot make {path:?} writable to redirect {text:?}");
                        result = Err(Failure::UnwritableSlot);
                    } else if !core::mem::replace(&mut slot.warned_of, true) {
                        warning!("cannot make {path:?} writable to redirect {text:?}");
                    }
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
