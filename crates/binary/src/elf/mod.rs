//! An ELF file in memory, with its segments, sections and symbols.

mod contents;
mod dynamic;

use std::fs::File;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use model::ModuleAddress;
use object::read::elf::{ElfFile, FileHeader, ProgramHeader, SectionHeader, Sym, SymbolTable};
use object::{Endianness, FileKind, Object, elf};

use self::contents::Contents;
pub use self::dynamic::{Dynamic, Relocation};
use crate::arch::{Native, Platform, pushed_by_call};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("it cannot be read: {0}")]
    Unreadable(#[from] std::io::Error),
    #[error("it is not an ELF file")]
    Foreign,
    #[error("the ELF file is damaged: {0}")]
    Damaged(String),
}

impl From<object::Error> for Error {
    fn from(error: object::Error) -> Self {
        Self::Damaged(error.to_string())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Machine {
    /// That of [`crate::arch::Native`].
    Native,
    /// Any machine with 32-bit addresses.
    Narrow,
    Other,
}

/// A part of the file that the loader maps.
#[derive(Clone, Debug)]
pub struct Segment {
    pub address: ModuleAddress,
    pub memory_size: u64,
    pub file_range: Range<usize>,
    pub writable: bool,
    pub executable: bool,
}

/// A section that the loader maps.
#[derive(Clone, Debug)]
pub struct Section {
    pub name: String,
    pub range: Range<ModuleAddress>,
    pub executable: bool,
}

impl Section {
    /// Whether it is a procedure linkage table.
    pub fn is_linkage(&self) -> bool {
        self.name.starts_with(".plt") || self.name == ".iplt"
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SymbolKind {
    Function,
    /// An IFUNC: the address is that of a resolver, which returns the function.
    Resolver,
    Data,
    Label,
}

/// A symbol that the file defines. The name is as linked, without its version.
#[derive(Clone, Debug)]
pub struct Symbol {
    pub name: String,
    pub address: ModuleAddress,
    pub size: u64,
    pub kind: SymbolKind,
    /// In the dynamic symbol table, so that other modules can bind to it.
    pub exported: bool,
    pub local: bool,
}

impl Symbol {
    /// Among aliases, the name that users would write comes first: `malloc` before `__libc_malloc` and `cfree`.
    pub fn rank(&self) -> impl Ord {
        let name = self.name.as_str();
        let underscores = name.len() - name.trim_start_matches('_').len();
        (self.kind != SymbolKind::Function, !self.exported, self.local, underscores, name.len(), name)
    }

    /// A mapping symbol, such as `$x` or `$d.12`, says what kind of bytes start there, and names nothing.
    fn is_mark(&self) -> bool {
        let is_named_so = matches!(
            self.name.as_bytes(),
            [b'$', b'a' | b'd' | b't' | b'x'] | [b'$', b'a' | b'd' | b't' | b'x', b'.', ..]
        );
        is_named_so && self.local && self.kind == SymbolKind::Label
    }
}

pub struct Elf {
    /// Where the file is known to its users. Debug files are looked for beside it.
    pub path: PathBuf,
    pub machine: Machine,
    pub position_independent: bool,
    pub has_interpreter: bool,
    pub entry: ModuleAddress,
    pub build_id: Option<Vec<u8>>,
    pub segments: Vec<Segment>,
    pub sections: Vec<Section>,
    pub symbols: Vec<Symbol>,
    /// What its mapping symbols mark as data among the code, such as literal pools. Sorted.
    pub data_in_code: Vec<Range<ModuleAddress>>,
    pub dynamic: Dynamic,
    pub eh_frame_header: Option<ModuleAddress>,
    /// The lowest bit of a pointer to code chooses an instruction set, as for Thumb.
    marks_code_pointers: bool,
    /// 0 where a call leaves the return address in a register.
    pub(crate) pushed_by_call: u64,
    /// What is read in the place of `.eh_frame`, if that cannot be read as it is.
    pub(crate) readable_frames: OnceLock<Option<Vec<u8>>>,
    data: Contents,
}

impl Elf {
    pub fn open(path: &Path) -> Result<Self, Error> {
        Self::read(&File::open(path)?, path)
    }

    pub fn read(file: &File, path: &Path) -> Result<Self, Error> {
        Self::with(path, Contents::of(file)?)
    }

    /// Reads only the headers.
    pub fn build_id_of(path: &Path) -> Option<Vec<u8>> {
        let file = object::ReadCache::new(File::open(path).ok()?);
        Some(object::File::parse(&file).ok()?.build_id().ok()??.into())
    }

    pub fn parse(path: &Path, data: Vec<u8>) -> Result<Self, Error> {
        Self::with(path, Contents::Read(data))
    }

    fn with(path: &Path, data: Contents) -> Result<Self, Error> {
        let parsed = match FileKind::parse(&*data) {
            Ok(FileKind::Elf64) => Self::describe::<elf::FileHeader64<Endianness>>(path, &data),
            Ok(FileKind::Elf32) => Self::describe::<elf::FileHeader32<Endianness>>(path, &data),
            _ => Err(Error::Foreign),
        }?;
        Ok(Self { data, ..parsed })
    }

    fn describe<Header: FileHeader<Endian = Endianness>>(path: &Path, data: &[u8]) -> Result<Self, Error> {
        let file = ElfFile::<Header>::parse(data)?;
        let (header, endian, programs) = (file.elf_header(), file.endian(), file.elf_program_headers());
        let program = |kind| programs.iter().find(|program| program.p_type(endian) == kind);
        let loaded = programs.iter().filter(|program| program.p_type(endian) == elf::PT_LOAD);
        let segments = loaded.map(|program| segment(program, endian, data)).collect::<Result<Vec<_>, _>>()?;

        let table = file.elf_section_table();
        let mut sections = Vec::new();
        for section in table.iter() {
            let flags: u64 = section.sh_flags(endian).into();
            if flags & u64::from(elf::SHF_ALLOC) != 0 {
                let start = ModuleAddress(section.sh_addr(endian).into());
                sections.push(Section {
                    name: String::from_utf8_lossy(table.section_name(endian, section)?).into_owned(),
                    range: start..start + section.sh_size(endian).into(),
                    executable: flags & u64::from(elf::SHF_EXECINSTR) != 0,
                });
            }
        }

        let mut symbols = Vec::new();
        defined_symbols(file.elf_dynamic_symbol_table(), endian, true, &mut symbols)?;
        defined_symbols(file.elf_symbol_table(), endian, false, &mut symbols)?;
        let marks: Vec<_> = symbols.extract_if(.., |symbol| symbol.is_mark()).collect();
        Ok(Self {
            path: path.to_owned(),
            machine: match header.e_machine(endian) {
                _ if !header.is_type_64() => Machine::Narrow,
                Native::ELF_MACHINE => Machine::Native,
                _ => Machine::Other,
            },
            position_independent: header.e_type(endian) == elf::ET_DYN,
            has_interpreter: program(elf::PT_INTERP).is_some(),
            entry: ModuleAddress(header.e_entry(endian).into()),
            build_id: file.build_id()?.map(<[u8]>::to_vec),
            dynamic: Dynamic::read(&file, &segments)?,
            eh_frame_header: program(elf::PT_GNU_EH_FRAME).map(|program| ModuleAddress(program.p_vaddr(endian).into())),
            marks_code_pointers: matches!(header.e_machine(endian), elf::EM_ARM | elf::EM_MIPS),
            pushed_by_call: if header.is_type_64() { pushed_by_call(header.e_machine(endian)) } else { 8 },
            data_in_code: data_in_code(marks, &sections),
            segments,
            sections,
            symbols,
            readable_frames: OnceLock::new(),
            data: Contents::Read(Vec::new()),
        })
    }

    /// The whole file.
    pub fn data(&self) -> &[u8] {
        &self.data
    }

    pub fn has_same_bytes(&self, other: &Self) -> bool {
        match (&self.data, &other.data) {
            // Two mappings of one file show the same bytes, even if it was written to in between.
            (Contents::Mapped(_, one), Contents::Mapped(_, another)) if (one.0, one.1) == (another.0, another.1) => {
                one == another
            }
            _ => self.data() == other.data(),
        }
    }

    /// The last part of the path, which is how users name a module.
    pub fn name(&self) -> String {
        self.path.file_name().unwrap_or_default().to_string_lossy().into_owned()
    }

    /// The file's bytes from `address` to the end of its segment.
    pub fn bytes_from(&self, address: ModuleAddress) -> Option<&[u8]> {
        bytes_from(&self.data, &self.segments, address)
    }

    /// Whether it is glibc's dynamic loader. musl's is its C library too.
    pub fn is_glibc_loader(&self) -> bool {
        self.dynamic.soname.as_deref().is_some_and(|name| name.starts_with("ld-linux"))
    }

    pub fn section(&self, name: &str) -> Option<&Section> {
        self.sections.iter().find(|section| section.name == name)
    }

    /// Whether an address is in the procedure linkage table.
    pub fn is_linkage(&self, address: ModuleAddress) -> bool {
        self.sections.iter().any(|section| section.is_linkage() && section.range.contains(&address))
    }

    pub fn symbol(&self, name: &str) -> Option<&Symbol> {
        self.symbols.iter().find(|symbol| symbol.name == name)
    }

    /// As opposed to a library, even one that can be run.
    pub fn is_program(&self) -> bool {
        let stands_alone = self.has_interpreter || (self.entry.0 != 0 && self.dynamic.needed.is_empty());
        !self.position_independent || (stands_alone && self.dynamic.soname.is_none())
    }

    /// The addresses that the loaded module spans.
    pub fn extent(&self) -> Range<ModuleAddress> {
        let start = self.segments.iter().map(|segment| segment.address).min().unwrap_or_default();
        start..self.segments.iter().map(|segment| segment.address + segment.memory_size).max().unwrap_or_default()
    }

    /// The address that a pointer to code leads to.
    pub fn code_address(&self, pointer: ModuleAddress) -> ModuleAddress {
        ModuleAddress(pointer.0 & !u64::from(self.marks_code_pointers))
    }

    /// For the sections that the loader does not map.
    pub fn object(&self) -> Option<object::File<'_>> {
        object::File::parse(&*self.data).ok()
    }
}

pub(crate) fn bytes_from<'a>(data: &'a [u8], segments: &[Segment], address: ModuleAddress) -> Option<&'a [u8]> {
    let segment = segments.iter().find(|segment| address - segment.address < segment.file_range.len() as u64)?;
    data.get(segment.file_range.clone())?.get((address - segment.address) as usize..)
}

fn data_in_code(mut marks: Vec<Symbol>, sections: &[Section]) -> Vec<Range<ModuleAddress>> {
    let is_data = |mark: &Symbol| mark.name.starts_with("$d");
    // An empty pool has its mark where the code goes on.
    marks.sort_unstable_by_key(|mark| (mark.address, !is_data(mark)));
    let ends = marks.iter().skip(1).map(|next| next.address).chain([ModuleAddress(u64::MAX)]);
    let data = marks.iter().zip(ends).filter(|(mark, _)| is_data(mark)).filter_map(|(mark, end)| {
        let section = sections.iter().find(|section| section.executable && section.range.contains(&mark.address))?;
        Some(mark.address..end.min(section.range.end))
    });
    data.filter(|range| !range.is_empty()).collect()
}

fn text_of(name: &[u8]) -> String {
    encoding_rs::UTF_8.decode_without_bom_handling(name).0.into_owned()
}

fn segment(
    program: &impl ProgramHeader<Endian = Endianness>,
    endian: Endianness,
    data: &[u8],
) -> Result<Segment, Error> {
    let (offset, size) = program.file_range(endian);
    let (address, memory_size): (u64, u64) = (program.p_vaddr(endian).into(), program.p_memsz(endian).into());
    // A separate debug file keeps the headers of segments whose bytes it leaves out.
    let offset = if size == 0 { 0 } else { offset };
    let end = offset.checked_add(size).filter(|&end| end <= data.len() as u64);
    let end = end.ok_or_else(|| Error::Damaged("a segment reaches past the end of the file".into()))?;
    if address.checked_add(memory_size.max(size)).is_none() {
        return Err(Error::Damaged("a segment reaches past the end of memory".into()));
    }
    Ok(Segment {
        address: ModuleAddress(address),
        memory_size: memory_size.max(size),
        file_range: offset as usize..end as usize,
        writable: program.p_flags(endian) & elf::PF_W != 0,
        executable: program.p_flags(endian) & elf::PF_X != 0,
    })
}

fn defined_symbols<Header: FileHeader>(
    table: &SymbolTable<'_, Header>,
    endian: Header::Endian,
    exported: bool,
    symbols: &mut Vec<Symbol>,
) -> Result<(), Error> {
    symbols.reserve(table.len());
    for symbol in table.iter().filter(|symbol| !symbol.is_undefined(endian) && !symbol.is_absolute(endian)) {
        let kind = match symbol.st_type() {
            elf::STT_FUNC => SymbolKind::Function,
            elf::STT_GNU_IFUNC => SymbolKind::Resolver,
            elf::STT_OBJECT => SymbolKind::Data,
            elf::STT_NOTYPE => SymbolKind::Label,
            _ => continue,
        };
        let name = symbol.name(endian, table.strings())?;
        symbols.push(Symbol {
            name: text_of(&name[..memchr::memchr(b'@', name).unwrap_or(name.len())]),
            address: ModuleAddress(symbol.st_value(endian).into()),
            size: symbol.st_size(endian).into(),
            kind,
            exported,
            local: symbol.is_local(),
        });
    }
    Ok(())
}
