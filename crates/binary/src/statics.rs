//! Which source file each static symbol comes from.

use std::collections::{BTreeSet, HashMap};

use model::ModuleAddress;
use object::read::elf::{ElfFile64, Sym};
use object::{Endianness, elf};

use crate::Elf;

/// The source files that have a static function or variable at each address, by their places in the symbol table.
pub type Statics = HashMap<ModuleAddress, BTreeSet<usize>>;

/// A file's static symbols follow its `STT_FILE`. What the linker has made local is hidden, or follows one with no name.
pub fn statics(file: &Elf) -> Statics {
    let (mut statics, mut source) = (Statics::default(), None);
    let Ok(parsed) = ElfFile64::<Endianness>::parse(file.data()) else { return statics };
    let (table, endian) = (parsed.elf_symbol_table(), parsed.endian());
    for (index, symbol) in table.iter().enumerate().filter(|(_, symbol)| symbol.is_local()) {
        match symbol.st_type() {
            elf::STT_FILE => {
                source = table.symbol_name(endian, symbol).is_ok_and(|name| !name.is_empty()).then_some(index)
            }
            elf::STT_FUNC | elf::STT_OBJECT if symbol.st_visibility() == elf::STV_DEFAULT => {
                statics.entry(ModuleAddress(symbol.st_value(endian))).or_default().extend(source)
            }
            _ => {}
        }
    }
    statics
}
