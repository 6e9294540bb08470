//! Reads the table with which Go's runtime names and unwinds its own code. Stripping leaves it in place.
//!
//! The layouts are those of `runtime/symtab.go` from Go 1.18 on, with 64-bit words.

use std::ops::Range;

use model::ModuleAddress;

use crate::elf::Elf;

/// The first word of the header: a version, the shortest instruction (any) and the size of a pointer.
const VERSION_1_18: u32 = 0xffff_fff0;
const VERSION_1_20: u32 = 0xffff_fff1;
/// The words of `moduledata`.
const TEXT: u64 = 22;
const FUNCTION_DATA: [u64; 2] = [38, 40];
/// The places of the tables of inlined calls among a function's.
const INLINE_INDEX: usize = 2;
const INLINE_TREE: usize = 3;
const IS_OUTERMOST: u8 = 1;
const WRITES_STACK_POINTER: u8 = 2;
/// More than the compiler ever nests.
const DEEPEST_INLINING: usize = 200;

pub struct GoTable {
    start: ModuleAddress,
    text: ModuleAddress,
    /// What the places of the trees of inlined calls count from.
    function_data: Option<ModuleAddress>,
    /// From Go 1.20 on.
    has_first_lines: bool,
}

/// The parts of the table, by the word of the header that has their offset.
#[derive(Clone, Copy)]
enum Part {
    Names = 4,
    Units,
    Files,
    Values,
    Functions,
}

pub struct GoFunction<'a> {
    pub range: Range<ModuleAddress>,
    elf: &'a Elf,
    table: &'a GoTable,
    record: &'a [u8],
}

/// A function, or an inlined call of one.
pub struct GoFrame {
    pub name: String,
    pub file: Option<String>,
    pub line: Option<u32>,
    pub defined: Option<u32>,
}

fn number(bytes: &[u8], at: usize) -> Option<u32> {
    bytes.get(at..)?.first_chunk().map(|&bytes| u32::from_le_bytes(bytes))
}

fn word(bytes: &[u8], place: usize) -> Option<u64> {
    bytes.get(8 * place..)?.first_chunk().map(|&bytes| u64::from_le_bytes(bytes))
}

/// A text of a list that has one after the other.
fn text(list: &[u8], at: u32) -> Option<String> {
    let (before, rest) = list.split_at_checked(at as usize)?;
    let text = &rest[..memchr::memchr(0, rest)?];
    before.last().is_none_or(|&byte| byte == 0).then(|| String::from_utf8_lossy(text).into_owned())
}

fn varint(bytes: &mut &[u8]) -> Option<u32> {
    gimli::leb128::read::unsigned(&mut gimli::EndianSlice::new(bytes, gimli::LittleEndian)).ok().map(|value| {
        *bytes = &bytes[1 + bytes.iter().take_while(|&&byte| byte >= 0x80).count()..];
        value as u32
    })
}

impl GoTable {
    pub fn find(elf: &Elf) -> Option<Self> {
        [".go.buildinfo", ".note.go.buildid", ".gopclntab"].iter().find_map(|name| elf.section(name))?;
        let named = [".gopclntab", ".data.rel.ro.gopclntab"].into_iter().filter_map(|name| elf.section(name));
        // A C linker merges the table into another section.
        let searched = [VERSION_1_20, VERSION_1_18]
            .into_iter()
            .flat_map(|version| places_of(elf, [&version.to_le_bytes()[..], &[0, 0]].concat(), false));
        named.map(|section| section.range.start).chain(searched).find_map(|start| Self::at(elf, start))
    }

    fn at(elf: &Elf, start: ModuleAddress) -> Option<Self> {
        let header = elf.bytes_from(start).filter(|header| header.get(7) == Some(&8))?;
        let version = number(header, 0).filter(|version| [VERSION_1_18, VERSION_1_20].contains(version))?;
        let (names, has_first_lines) = (start + word(header, Part::Names as usize)?, version == VERSION_1_20);
        let pointer = |slot: ModuleAddress| {
            let relocated = elf.relocations().iter().find(|it| it.slot == slot).map(|it| it.addend as u64);
            relocated.or_else(|| word(elf.bytes_from(slot)?, 0)).map(ModuleAddress)
        };
        let relocated = elf.relocations().iter().filter(|it| it.addend as u64 == start.0).map(|it| it.slot);
        let mut pointing = relocated.chain(places_of(elf, start.0.to_le_bytes().into(), true));
        let module_data = pointing.find(|&slot| pointer(slot + 8) == Some(names))?;
        let function_data = pointer(module_data + 8 * FUNCTION_DATA[usize::from(has_first_lines)]);
        Some(Self { start, text: pointer(module_data + 8 * TEXT)?, function_data, has_first_lines })
    }

    fn part<'a>(&self, elf: &'a Elf, part: Part) -> Option<&'a [u8]> {
        let header = elf.bytes_from(self.start)?;
        header.get(word(header, part as usize)? as usize..)
    }

    pub fn function<'a>(&'a self, elf: &'a Elf, address: ModuleAddress) -> Option<GoFunction<'a>> {
        let (count, records) = (word(elf.bytes_from(self.start)?, 1)? as usize, self.part(elf, Part::Functions)?);
        // Each row is a function's offset in the code, and that of its record. The last has the end of the code.
        let rows = records.as_chunks::<8>().0.get(..=count)?;
        let start = |row: &[u8; 8]| self.text + number(row, 0).unwrap_or(0).into();
        let after = rows.partition_point(|row| start(row) <= address);
        let (row, next) = (&rows[after.checked_sub(1)?], rows.get(after)?);
        let record = records.get(number(row, 4)? as usize..)?;
        let function = GoFunction { range: start(row)..start(next), elf, table: self, record };
        // C code may lie between two functions.
        function.frame_size(address).map(|_| function)
    }
}

fn places_of(elf: &Elf, bytes: Vec<u8>, only_writable: bool) -> impl Iterator<Item = ModuleAddress> {
    elf.segments.iter().filter(move |segment| segment.writable || !only_writable).flat_map(move |segment| {
        let found = memchr::memmem::find_iter(&elf.data()[segment.file_range.clone()], &bytes).into_owned();
        found.map(|at| segment.address + at as u64).filter(|address| address.0.is_multiple_of(8))
    })
}

impl GoFunction<'_> {
    fn field(&self, place: usize) -> Option<u32> {
        number(self.record, 4 * place)
    }

    /// The place of the field that has the flags and the count of tables. The tables' offsets follow it.
    fn last_field(&self) -> usize {
        9 + usize::from(self.table.has_first_lines)
    }

    fn flags(&self) -> u8 {
        self.field(self.last_field()).unwrap_or(0).to_le_bytes()[1]
    }

    /// What a table of changes along the code says at an address.
    fn value(&self, table: u32, address: ModuleAddress) -> Option<i32> {
        let mut changes = self.table.part(self.elf, Part::Values)?.get(table as usize..).filter(|_| table != 0)?;
        let step = u64::from(self.elf.bytes_from(self.table.start)?[6]);
        let (mut value, mut end) = (-1i32, self.range.start);
        while end <= address {
            let change = varint(&mut changes).filter(|&change| change != 0 || end == self.range.start)?;
            value = value.wrapping_add((change >> 1) as i32 ^ -((change & 1) as i32));
            end = end + step * u64::from(varint(&mut changes)?);
        }
        Some(value)
    }

    /// How far the stack pointer has moved since the function's entry.
    pub fn frame_size(&self, address: ModuleAddress) -> Option<u64> {
        self.value(self.field(4)?, address)?.try_into().ok()
    }

    /// It has no caller.
    pub fn is_outermost(&self) -> bool {
        self.flags() & IS_OUTERMOST != 0
    }

    /// Its frame's size may be wrong, since it moves to another stack.
    pub fn switches_stacks(&self) -> bool {
        self.flags() & WRITES_STACK_POINTER != 0
    }

    pub fn name(&self) -> Option<String> {
        text(self.table.part(self.elf, Part::Names)?, self.field(1)?)
    }

    fn frame(&self, name: String, defined: Option<u32>, address: ModuleAddress) -> GoFrame {
        let file = || {
            let place = self.field(8)?.checked_add(self.value(self.field(5)?, address)?.try_into().ok()?)?;
            let offset = number(self.table.part(self.elf, Part::Units)?, 4 * place as usize)?;
            text(self.table.part(self.elf, Part::Files)?, offset)
        };
        GoFrame { name, file: file(), line: self.line(address), defined }
    }

    fn line(&self, address: ModuleAddress) -> Option<u32> {
        self.value(self.field(6)?, address)?.try_into().ok()
    }

    /// The innermost inlined call at an address, and an address of the line that makes it.
    fn inlined(&self, address: ModuleAddress) -> Option<(GoFrame, ModuleAddress)> {
        let (tables, data) = (self.field(7)? as usize, self.field(self.last_field())?.to_le_bytes()[3]);
        let index = self.field(self.last_field() + 1 + INLINE_INDEX).filter(|_| tables > INLINE_INDEX)?;
        let tree =
            self.field(self.last_field() + 1 + tables + INLINE_TREE).filter(|_| usize::from(data) > INLINE_TREE)?;
        let (size, name_at) = if self.table.has_first_lines { (16, 4) } else { (20, 12) };
        let place = usize::try_from(self.value(index, address)?).ok()?;
        let call = self.elf.bytes_from(self.table.function_data? + tree.into())?.get(size * place..)?;
        let name = text(self.table.part(self.elf, Part::Names)?, number(call, name_at)?)?;
        let caller = Some(self.range.start + number(call, name_at + 4)?.into()).filter(|it| self.range.contains(it))?;
        Some((self.frame(name, number(call, 12).filter(|_| self.table.has_first_lines), address), caller))
    }

    /// Innermost first. All but the last are inlined.
    pub fn frames(&self, mut address: ModuleAddress) -> Vec<GoFrame> {
        let mut frames = Vec::new();
        while let Some((frame, caller)) = self.inlined(address).filter(|_| frames.len() < DEEPEST_INLINING) {
            frames.push(frame);
            address = caller;
        }
        let defined = if self.table.has_first_lines { self.field(9) } else { self.line(self.range.start) };
        frames.extend(self.name().map(|name| self.frame(name, defined, address)));
        frames
    }
}
