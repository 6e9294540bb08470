//! What the dynamic section tells the loader.

use model::ModuleAddress;
use object::read::elf::{Dyn, ElfFile, FileHeader, ProgramHeader, Rela, Sym};
use object::{Endianness, ReadRef, elf};

use super::{Error, Segment, bytes_from};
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
    pub relocations: Vec<Relocation>,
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
        let (strings, symbols) = (table(elf::DT_STRTAB), table(elf::DT_SYMTAB));
        let string = |offset: u64| {
            let bytes = strings.read_bytes_at_until(offset..strings.len() as u64, 0).map_err(|()| damaged("a name"))?;
            Ok::<_, Error>(String::from_utf8_lossy(bytes).into_owned())
        };

        let mut relocations = Vec::new();
        let jump_slots =
            (value(elf::DT_PLTREL) == Some(elf::DT_RELA.into())).then_some((elf::DT_JMPREL, elf::DT_PLTRELSZ));
        for (start, size) in jump_slots.into_iter().chain([(elf::DT_RELA, elf::DT_RELASZ)]) {
            let count = value(size).unwrap_or(0) as usize / size_of::<Header::Rela>();
            for entry in table(start).read_slice_at::<Header::Rela>(0, count).map_err(|()| damaged("relocations"))? {
                let symbol = match u64::from(entry.r_sym(endian, false)) {
                    0 => None,
                    index => {
                        let symbol = symbols.read_at::<Header::Sym>(index * size_of::<Header::Sym>() as u64);
                        Some(string(symbol.map_err(|()| damaged("a symbol"))?.st_name(endian).into())?)
                    }
                };
                let slot = ModuleAddress(entry.r_offset(endian).into());
                relocations.push(Relocation {
                    slot,
                    symbol,
                    addend: entry.r_addend(endian).into(),
                    kind: entry.r_type(endian, false),
                });
            }
        }
        Ok(Self {
            soname: value(elf::DT_SONAME).map(string).transpose()?,
            needed: values(elf::DT_NEEDED).map(string).collect::<Result<_, _>>()?,
            text_relocations: value(elf::DT_TEXTREL).is_some()
                || value(elf::DT_FLAGS).is_some_and(|flags| flags & u64::from(elf::DF_TEXTREL) != 0),
            relocations,
        })
    }
}
