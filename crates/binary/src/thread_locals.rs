//! A file's thread-local variables, and how a thread finds them.

use model::{Anchor, ModuleAddress, ThreadLocal};
use object::elf::{FileHeader64, PT_TLS};
use object::read::elf::{ElfFile, ProgramHeader};
use object::{Endianness, Object, ObjectSymbol, SymbolKind};

use crate::Elf;
use crate::arch::{Native, Platform};

/// The name is as linked.
pub struct ThreadSymbol<'a> {
    pub name: &'a str,
    /// In the file's block.
    pub offset: u64,
    pub size: u64,
}

impl Elf {
    fn native_file(&self) -> Option<ElfFile<'_, FileHeader64<Endianness>>> {
        ElfFile::parse(self.data()).ok()
    }

    /// A symbol may come twice.
    pub fn thread_symbols(&self) -> Vec<ThreadSymbol<'_>> {
        let Some(file) = self.native_file() else { return Vec::new() };
        let symbols = file.symbols().chain(file.dynamic_symbols());
        let defined = symbols.filter(|symbol| symbol.kind() == SymbolKind::Tls && !symbol.is_undefined());
        defined
            .filter_map(|it| {
                let name = it.name().ok()?.split('@').next()?;
                Some(ThreadSymbol { name, offset: it.address(), size: it.size() })
            })
            .collect()
    }

    /// The variable at this offset in the file's block. `None` if no code of the file could find it either.
    pub fn thread_local(&self, offset: u64) -> Option<ThreadLocal> {
        let file = self.native_file()?;
        let order = file.endian();
        let segment = file.elf_program_headers().iter().find(|segment| segment.p_type(order) == PT_TLS)?;
        let start = segment.p_vaddr(order);
        let initial = (offset < segment.p_filesz(order)).then(|| ModuleAddress(start.wrapping_add(offset)));
        let (anchor, anchored) = self.anchor(offset).or_else(|| {
            let block = Native::executable_block(start, segment.p_memsz(order), segment.p_align(order));
            self.is_program().then_some((Anchor::ThreadPointer, block.wrapping_neg()))
        })?;
        Some(ThreadLocal { anchor, offset: (offset as i64).wrapping_sub(anchored), initial })
    }

    /// The offset from the thread pointer at which the block of a program's own variables ends.
    pub fn end_of_thread_locals(&self) -> Option<i64> {
        let file = self.native_file().filter(|_| self.is_program())?;
        let order = file.endian();
        let segment = file.elf_program_headers().iter().find(|segment| segment.p_type(order) == PT_TLS)?;
        let size = segment.p_memsz(order);
        Some(Native::executable_block(segment.p_vaddr(order), size, segment.p_align(order)).wrapping_add_unsigned(size))
    }

    /// The best slot that leads into the file's own block, and the offset there that it leads to.
    fn anchor(&self, wanted: u64) -> Option<(Anchor, i64)> {
        let symbols = self.thread_symbols();
        let is_glibc = self.dynamic.needed.iter().any(|name| name.starts_with("ld-linux") || name == "libc.so.6");
        let table = if is_glibc { Native::GLIBC_BLOCKS } else { Native::MUSL_BLOCKS };
        let anchors = self.relocations().iter().filter_map(|relocation| {
            let (slot, kind) =
                (relocation.slot, Native::THREAD_RELOCATIONS.iter().position(|&it| it == relocation.kind)?);
            let symbol = match &relocation.symbol {
                Some(name) => Some(symbols.iter().find(|symbol| symbol.name == name)?.offset),
                None => None,
            };
            let anchored = (symbol.unwrap_or(0) as i64).wrapping_add(relocation.addend);
            let anchor = match kind {
                0 => (Anchor::Offset(slot), anchored),
                1 if symbol.is_some() => (Anchor::Index(slot, table), anchored),
                1 => (Anchor::Index(slot, table), i64::from_le_bytes(*self.bytes_from(slot + 8)?.first_chunk()?)),
                _ => (Anchor::Descriptor(slot + 8, table), anchored),
            };
            // Another module may define a symbol too, and then its slot leads there. That is right only for the wanted one.
            Some(((symbol != Some(wanted), symbol.is_some(), kind == 1, anchor.1 != wanted as i64), anchor))
        });
        anchors.min_by_key(|(rank, _)| *rank).map(|(_, anchor)| anchor)
    }

    /// Where the threads keep `errno`, if this file is or holds the C library.
    pub fn errno(&self) -> Option<ThreadLocal> {
        let code = self.symbol("__errno_location").and_then(|function| self.bytes_from(function.address));
        // A static program has that function only if it calls it.
        if code.is_none() && !self.dynamic.needed.is_empty() {
            return None;
        }
        let fixed = |offset| ThreadLocal { anchor: Anchor::ThreadPointer, offset, initial: None };
        code.and_then(Native::thread_offset_returned)
            .map(fixed)
            .or_else(|| self.thread_local(self.thread_symbols().iter().find(|symbol| symbol.name == "errno")?.offset))
    }
}
