//! Reads the ELF objects that the loader has mapped. The loader has already relied on these tables, so they are
//! trusted.

mod symbols;

use core::ffi::{CStr, c_char};
use core::ops::Range;

use crate::arch::{FINI_BYTES, Landing};
pub use symbols::{Key, Symbol, Symbols, Version};

#[repr(C)]
pub struct Segment {
    kind: u32,
    flags: u32,
    offset: usize,
    address: usize,
    physical_address: usize,
    file_size: usize,
    size: usize,
    alignment: usize,
}

const PT_LOAD: u32 = 1;
const PT_DYNAMIC: u32 = 2;
const PT_NOTE: u32 = 4;
const PT_GNU_RELRO: u32 = 0x6474_e552;
const PF_X: u32 = 1;
const PF_W: u32 = 2;
const PF_R: u32 = 4;

#[repr(C)]
pub struct Relocation {
    pub offset: usize,
    info: u64,
    pub addend: isize,
}

impl Relocation {
    pub fn kind(&self) -> u32 {
        self.info as u32
    }

    pub fn symbol(&self) -> u32 {
        (self.info >> 32) as u32
    }
}

/// The start of a `dl_phdr_info`. It is valid while its object stays loaded, which the loader's lock ensures.
#[repr(C)]
#[derive(Clone, Copy, PartialEq)]
pub struct Image {
    pub base: usize,
    path: *const c_char,
    segments: *const Segment,
    segment_count: u16,
}

impl Image {
    /// Empty for the executable.
    pub fn path(&self) -> &CStr {
        // SAFETY: the loader gives every object a name.
        unsafe { CStr::from_ptr(self.path) }
    }

    /// No two listed objects share this.
    pub fn path_address(&self) -> usize {
        self.path as usize
    }

    /// The address of the program headers, which is known without touching the object.
    pub fn headers(&self) -> usize {
        self.segments as usize
    }

    fn segments(&self, kind: u32) -> impl Iterator<Item = (&Segment, Range<usize>)> {
        // SAFETY: the loader gave the pointer and the count.
        let all = unsafe { core::slice::from_raw_parts(self.segments, self.segment_count.into()) };
        all.iter().filter(move |segment| segment.kind == kind).map(|segment| {
            let start = self.base.wrapping_add(segment.address);
            (segment, start..start + segment.size)
        })
    }

    fn segment_at(&self, address: usize) -> Option<(&Segment, Range<usize>)> {
        self.segments(PT_LOAD).find(|(_, range)| range.contains(&address))
    }

    pub fn contains(&self, address: usize) -> bool {
        self.segment_at(address).is_some()
    }

    pub fn has_data_at(&self, address: usize) -> bool {
        self.segment_at(address).is_some_and(|(segment, _)| segment.flags & PF_W != 0)
    }

    /// The segments of code that can be read.
    pub fn code(&self) -> impl Iterator<Item = Range<usize>> {
        self.segments(PT_LOAD).filter(|(segment, _)| !segment.flags & (PF_R | PF_X) == 0).map(|(_, range)| range)
    }

    /// The pages that the loader made read-only after relocation. Like the loader, this rounds both ends down.
    pub fn relro(&self, page_size: usize) -> Range<usize> {
        let range = self.segments(PT_GNU_RELRO).last().map_or(0..0, |(_, range)| range);
        range.start & !(page_size - 1)..range.end & !(page_size - 1)
    }

    /// The contents of the first note with this owner and type.
    pub fn note(&self, owner: &CStr, kind: u32) -> Option<&[u8]> {
        self.segments(PT_NOTE).find_map(|(segment, range)| {
            self.segment_at(range.start).filter(|(_, mapped)| range.end <= mapped.end)?;
            // SAFETY: the range lies within a mapped segment.
            let mut notes = unsafe { core::slice::from_raw_parts(range.start as *const u8, range.len()) };
            let aligned = |offset: usize| offset.next_multiple_of(segment.alignment.max(4));
            loop {
                let word = |at: usize| Some(u32::from_ne_bytes(*notes.get(at..)?.first_chunk()?) as usize);
                let (owner_end, size) = (12 + word(0)?, word(4)?);
                if word(8)? == kind as usize && notes.get(12..owner_end)? == owner.to_bytes_with_nul() {
                    return notes.get(aligned(owner_end)..)?.get(..size);
                }
                notes = notes.get(aligned(aligned(owner_end) + size)..)?;
            }
        })
    }

    pub fn dynamic_section(&self) -> Option<usize> {
        self.segments(PT_DYNAMIC).next().map(|(_, range)| range.start)
    }

    pub fn dynamic(&self) -> Dynamic {
        let mut found = Dynamic::default();
        found.symbols.base = self.base;
        let Some((segment, range)) = self.segments(PT_DYNAMIC).next() else { return found };
        // glibc adds the base to some entries in place, provided that the section is writable.
        let missing_base = if segment.flags & PF_W == 0 { self.base } else { 0 };
        // SAFETY: the segment is an array of tags and values.
        let entries = unsafe { core::slice::from_raw_parts(range.start as *const [usize; 2], range.len() / 16) };
        for &[tag, value] in entries.iter().take_while(|[tag, _]| *tag != 0) {
            let (adjusted, unadjusted) = (value.wrapping_add(missing_base), value.wrapping_add(self.base));
            match tag {
                tag::PLTRELSZ => found.plt_bytes = value,
                tag::PLTGOT => found.plt_slots = adjusted,
                tag::HASH => found.symbols.sysv_table = adjusted,
                tag::STRTAB => found.symbols.strings = adjusted,
                tag::SYMTAB => found.symbols.entries = adjusted,
                tag::RELA => found.data = adjusted,
                tag::RELASZ => found.data_bytes = value,
                tag::INIT => found.init = Some(unadjusted),
                tag::FINI => found.fini = unadjusted,
                tag::JMPREL => found.plt = adjusted,
                tag::GNU_HASH => found.symbols.gnu_table = adjusted,
                tag::VERSYM => found.symbols.versions = adjusted,
                tag::RELACOUNT => found.relative_count = value,
                tag::FLAGS_1 => found.never_unloaded = value & DF_1_NODELETE != 0,
                tag::VERDEF => found.symbols.defined_versions = unadjusted,
                tag::VERNEED => found.symbols.needed_versions = unadjusted,
                _ => {}
            }
        }
        found
    }

    pub fn landing(&self) -> Option<Landing> {
        let fini = self.dynamic().fini;
        let (_, code) = self.segment_at(fini).filter(|(segment, _)| segment.flags & PF_R != 0)?;
        // SAFETY: the bytes lie within a readable segment.
        Landing::find(unsafe { core::slice::from_raw_parts(fini as *const u8, FINI_BYTES.min(code.end - fini)) })
    }
}

mod tag {
    pub const PLTRELSZ: usize = 2;
    pub const PLTGOT: usize = 3;
    pub const HASH: usize = 4;
    pub const STRTAB: usize = 5;
    pub const SYMTAB: usize = 6;
    pub const RELA: usize = 7;
    pub const RELASZ: usize = 8;
    pub const INIT: usize = 12;
    pub const FINI: usize = 13;
    pub const JMPREL: usize = 23;
    pub const GNU_HASH: usize = 0x6fff_fef5;
    pub const VERSYM: usize = 0x6fff_fff0;
    pub const RELACOUNT: usize = 0x6fff_fff9;
    pub const FLAGS_1: usize = 0x6fff_fffb;
    pub const VERDEF: usize = 0x6fff_fffc;
    pub const VERNEED: usize = 0x6fff_fffe;
}

const DF_1_NODELETE: usize = 8;

/// What an object's dynamic section says. An absent table has the address 0.
#[derive(Default)]
pub struct Dynamic {
    pub symbols: Symbols,
    pub never_unloaded: bool,
    pub init: Option<usize>,
    data: usize,
    data_bytes: usize,
    relative_count: usize,
    plt: usize,
    plt_bytes: usize,
    plt_slots: usize,
    fini: usize,
}

impl Dynamic {
    /// The loader puts its resolver in the third word of the table, unless it has bound every slot at once.
    pub fn binds_lazily(&self) -> bool {
        // SAFETY: the ABI reserves three words there.
        self.plt_slots != 0 && unsafe { (self.plt_slots as *const usize).add(2).read() } != 0
    }

    /// The relocations whose symbol's GNU hash passes `sieve`, with that hash. Its lowest bit is not to be trusted.
    pub fn references(&self, sieve: impl Fn(u32) -> bool) -> impl Iterator<Item = (&Relocation, u32)> {
        let (hash_of, mut previous) = (self.symbols.hashes(), (0, 0));
        self.relocations().into_iter().flatten().filter_map(move |relocation| {
            // Linkers sort by symbol, and some have thousands of references.
            if relocation.symbol() != previous.0 {
                previous = (relocation.symbol(), hash_of(relocation.symbol()));
            }
            sieve(previous.1).then_some((relocation, previous.1))
        })
    }

    /// The relocations that may name a symbol. The leading relative ones, often 95% of all, cannot.
    fn relocations(&self) -> [&[Relocation]; 2] {
        let table = |address: usize, bytes: usize| match bytes / size_of::<Relocation>() {
            0 => &[][..],
            // SAFETY: the dynamic section gave the address and the size.
            count => unsafe { core::slice::from_raw_parts(address as *const Relocation, count) },
        };
        // Some linkers count the PLT's relocations in both tables.
        let overlaps = self.data + self.data_bytes == self.plt + self.plt_bytes;
        let data = table(self.data, self.data_bytes.saturating_sub(if overlaps { self.plt_bytes } else { 0 }));
        [data.get(self.relative_count..).unwrap_or_default(), table(self.plt, self.plt_bytes)]
    }
}
