//! The names in a program's symbol tables, read without loading the whole file.

use std::fs::File;

use object::read::elf::{ElfFile64, Sym};
use object::{Endianness, ReadCache};

use crate::Error;

/// Which of some names a 64-bit program links.
pub struct Imports {
    pub found: Vec<&'static str>,
}

impl Imports {
    /// Looks in the dynamic symbols or, for a static program, in the symbol table.
    pub fn among(file: File, names: &[&'static str]) -> Result<Self, Error> {
        let cache = ReadCache::new(file);
        let elf = ElfFile64::<Endianness, _>::parse(&cache)?;
        let dynamic = elf.elf_dynamic_symbol_table();
        let table = if dynamic.len() > 1 { dynamic } else { elf.elf_symbol_table() };
        if table.is_empty() {
            return Ok(Self { found: Vec::new() });
        }
        // One read of all the strings, where `Sym::name` would make one for each symbol.
        let strings = elf.elf_section_table().section(table.string_section())?;
        let strings = object::read::elf::SectionHeader::data(strings, elf.endian(), &cache)?;
        let is_linked = |name: &&str| {
            let texts = table.iter().filter_map(|symbol| strings.get(symbol.st_name(elf.endian()) as usize..));
            texts.filter_map(|text| text.strip_prefix(name.as_bytes())).any(|rest| rest.first() == Some(&0))
        };
        Ok(Self { found: names.iter().copied().filter(is_linked).collect() })
    }
}
