//! Redirects one slot, and puts it back.

use super::code::Code;
use super::detours::Detours;
use super::names::Name;
use super::objects::{Object, Objects};
use super::search::Prediction;
use super::slots::Slot;
use super::writer::{Unwritable, Writer};
use crate::loader;
use crate::log::log;

impl Slot {
    pub fn update(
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
    pub fn guard(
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
    pub fn is_overwritten(&self) -> bool {
        self.lazy && self.written.is_some() && self.word.load() == self.predicted.unwrap_or(self.natural)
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
