//! What the dynamic section tells the loader.

use std::sync::OnceLock;

use model::ModuleAddress;
use object::read::elf::{Dyn, ElfFile, FileHeader, ProgramHeader, Rela, Sym};
use object::{Endianness, ReadRef, elf};

use super::{Elf, Error, Machine, Segment, bytes_from, text_of};
use crate::arch::{Native, Platform};

/// A word that the loader fills in.
#[derive(Clone, Debug)]
pub struct Relocation {
    pub slot: ModuleAddress,
    /// The symbol that it binds to. Without one, `addend` is an address in this module.
    pub symbol: Option<String>,
    pub addend: i64,
    /// As its architecture numbers them.
    pub kind: u32,
}

impl Relocation {
    /// Whether the slot is in the global offset table, and so holds its symbol for good. A variable may change.
    pub fn is_binding(&self) -> bool {
        Native::BINDINGS.contains(&self.kind)
    }
}

#[derive(Default)]
pub struct Dynamic {
    pub soname: Option<String>,
    pub needed: Vec<String>,
    /// The loader rewrites the module's code.
    pub text_relocations: bool,
    /// The addresses and lengths of the tables of relocations.
    relocation_tables: Vec<(ModuleAddress, usize)>,
    strings: ModuleAddress,
    strings_size: usize,
    symbols: ModuleAddress,
    /// A large library has hundreds of thousands, and most tools never ask.
    relocations: OnceLock<Vec<Relocation>>,
}

impl Dynamic {
    /// Goes by the program headers, as the loader does, so that a file without sections works.
    pub(crate) fn read<Header: FileHeader<Endian = Endianness>>(
        file: &ElfFile<'_, Header>,
        segments: &[Segment],
    ) -> Result<Self, Error> {
        let (endian, data) = (file.endian(), file.data());
        let mut tables = file.elf_program_headers().iter().filter(|program| program.p_filesz(endian).into() != 0);
        let Some(entries) = tables.find_map(|program| program.dynamic(endian, data).transpose()).transpose()? else {
            return Ok(Self::default());
        };
        let values = |tag: u32| {
            let live = entries.iter().take_while(move |entry| entry.tag32(endian) != Some(elf::DT_NULL));
            live.filter(move |entry| entry.tag32(endian) == Some(tag)).map(move |entry| entry.d_val(endian).into())
        };
        let value = |tag: u32| -> Option<u64> { values(tag).next() };
        let table = |tag| value(tag).and_then(|at| bytes_from(data, segments, ModuleAddress(at))).unwrap_or_default();
        let damaged = |what: &str| Error::Damaged(format!("the dynamic section points to {what} outside the file"));
        let strings = table(elf::DT_STRTAB);
        let string = |offset: u64| {
            let bytes = strings.read_bytes_at_until(offset..strings.len() as u64, 0).map_err(|()| damaged("a name"))?;
            Ok::<_, Error>(String::from_utf8_lossy(bytes).into_owned())
        };

        let mut relocation_tables = Vec::new();
        let jump_slots =
            (value(elf::DT_PLTREL) == Some(elf::DT_RELA.into())).then_some((elf::DT_JMPREL, elf::DT_PLTRELSZ));
        for (start, size) in jump_slots.into_iter().chain([(elf::DT_RELA, elf::DT_RELASZ)]) {
            let count = value(size).unwrap_or(0) as usize / size_of::<Header::Rela>();
            table(start).read_slice_at::<Header::Rela>(0, count).map_err(|()| damaged("relocations"))?;
            relocation_tables.extend(value(start).map(|address| (ModuleAddress(address), count)));
        }
        Ok(Self {
            soname: value(elf::DT_SONAME).map(string).transpose()?,
            needed: values(elf::DT_NEEDED).map(string).collect::<Result<_, _>>()?,
            text_relocations: value(elf::DT_TEXTREL).is_some()
                || value(elf::DT_FLAGS).is_some_and(|flags| flags & u64::from(elf::DF_TEXTREL) != 0),
            relocation_tables,
            strings: ModuleAddress(value(elf::DT_STRTAB).unwrap_or(0)),
            strings_size: value(elf::DT_STRTAB).map_or(0, |_| value(elf::DT_STRSZ).unwrap_or(u64::MAX) as usize),
            symbols: ModuleAddress(value(elf::DT_SYMTAB).unwrap_or(0)),
            relocations: OnceLock::new(),
        })
    }
}

impl Elf {
    /// A symbol that lies outside the file has an empty name.
    pub fn relocations(&self) -> &[Relocation] {
        self.dynamic.relocations.get_or_init(|| match self.machine {
            Machine::Narrow => self.read_relocations::<elf::FileHeader32<Endianness>>(),
            _ => self.read_relocations::<elf::FileHeader64<Endianness>>(),
        })
    }

    /// A quick test, which also holds for a name that it exports, or that ends a longer one.
    pub fn may_import(&self, name: &str) -> bool {
        let strings = self.bytes_from(self.dynamic.strings).unwrap_or_default();
        let strings = strings.get(..self.dynamic.strings_size).unwrap_or(strings);
        memchr::memmem::find(strings, format!("{name}\0").as_bytes()).is_some()
    }

    fn read_relocations<Header: FileHeader<Endian = Endianness>>(&self) -> Vec<Relocation> {
        let endian = Header::parse(self.data()).and_then(Header::endian).unwrap_or_default();
        let table = |address| self.bytes_from(address).unwrap_or_default();
        let (strings, symbols) = (table(self.dynamic.strings), table(self.dynamic.symbols));
        let name = |index: u32| {
            let symbol = symbols.read_at::<Header::Sym>(u64::from(index) * size_of::<Header::Sym>() as u64)?;
            strings.read_bytes_at_until(symbol.st_name(endian).into()..strings.len() as u64, 0)
        };
        let relocation = |entry: &Header::Rela| Relocation {
            slot: ModuleAddress(entry.r_offset(endian).into()),
            symbol: Some(entry.r_sym(endian, false))
                .filter(|&index| index != 0)
                .map(|index| text_of(name(index).unwrap_or_default())),
            addend: entry.r_addend(endian).into(),
            kind: entry.r_type(endian, false),
        };
        let mut relocations = Vec::new();
        for &(address, count) in &self.dynamic.relocation_tables {
            relocations.extend(table(address).read_slice_at(0, count).unwrap_or_default().iter().map(relocation));
        }
        relocations
    }
}
