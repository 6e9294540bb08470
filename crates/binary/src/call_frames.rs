//! Reads call-frame information: `.eh_frame`, its index, and `.debug_frame`.
//!
//! Each of those sections has an *entry* for each function. An entry is a list of *rows*, and each row says, for a run of
//! instructions, where the caller's stack pointer (the canonical frame address, or CFA) and its registers are.

use std::ops::Range;

use gimli::{
    BaseAddresses, CallFrameInstruction, CfaRule, CieOrFde, CommonInformationEntry, DebugFrame, EhFrame, EhFrameHdr,
    LittleEndian, Operation, ParsedEhFrameHdr, Register, RegisterRule, UnwindContext, UnwindExpression, UnwindOffset,
    UnwindSection, UnwindTableRow,
};
use model::ModuleAddress;
use object::{Object, ObjectSection};

use crate::arch::{Native, Platform};
use crate::augmentation::without_unknown_letters;
use crate::elf::{Elf, Machine};

pub(crate) type Bytes<'a> = gimli::EndianSlice<'a, LittleEndian>;
pub(crate) type Entry<'a> = gimli::FrameDescriptionEntry<Bytes<'a>>;

pub struct FrameRow<'a> {
    pub range: Range<ModuleAddress>,
    pub rules: &'a UnwindTableRow<usize>,
    /// It says that there is no caller.
    pub is_outermost: bool,
    entry: &'a Entry<'a>,
    section: &'a [u8],
}

impl<'a> FrameRow<'a> {
    /// The caller was interrupted, and has made no call.
    pub fn is_signal_frame(&self) -> bool {
        self.entry.is_signal_trampoline()
    }

    /// The register whose rule gives the return address.
    pub fn return_register(&self) -> Register {
        self.entry.cie().return_address_register()
    }

    /// Those of an expression in `rules`. `None` if it is damaged.
    pub fn operations(&self, expression: &UnwindExpression<usize>) -> Option<Vec<Operation<Bytes<'a>>>> {
        let bytes = self.section.get(expression.offset..)?.get(..expression.length)?;
        let mut operations = gimli::Expression(Bytes::new(bytes, LittleEndian)).operations(self.entry.cie().encoding());
        std::iter::from_fn(|| operations.next().transpose()).map(Result::ok).collect()
    }
}

impl Elf {
    /// The address and bytes of `.eh_frame`.
    pub fn eh_frame(&self) -> Option<(ModuleAddress, &[u8])> {
        if let Some(section) = self.section(".eh_frame") {
            let size = (section.range.end - section.range.start) as usize;
            return Some((section.range.start, self.bytes_from(section.range.start)?.get(..size)?));
        }
        let start = ModuleAddress(index_of(self)?.eh_frame_ptr().direct().ok()?);
        Some((start, self.bytes_from(start)?))
    }

    /// Visits the row that holds `at`, or with `None` every row, those of `.eh_frame` first. Damaged entries are left
    /// out. `debug_file` is called only if it is needed, since finding one can take long.
    pub fn frame_rows<'a>(
        &'a self,
        debug_file: impl FnOnce() -> Option<&'a Elf>,
        at: Option<ModuleAddress>,
        mut visit: impl FnMut(&FrameRow<'_>),
    ) {
        let mut is_found = Section::eh_frame(self).is_some_and(|section| section.rows(at, &mut visit));
        // Code that is built with `-g` and without unwind tables has only `.debug_frame`.
        let mut files = std::iter::once(self).chain(std::iter::once_with(debug_file).flatten());
        while let Some(file) = if is_found { None } else { files.next() } {
            let bytes = file.object().and_then(|it| it.section_by_name(".debug_frame")?.uncompressed_data().ok());
            is_found = bytes.is_some_and(|bytes| Section::debug_frame(self, &bytes).rows(at, &mut visit));
        }
    }

    /// The size of `.eh_frame`, if it has an index and is all the call-frame information that there is.
    pub fn size_of_indexed_frames(&self, debug_file: Option<&Elf>) -> Option<usize> {
        let has_more = |file: &Elf| file.object().is_some_and(|it| it.section_by_name(".debug_frame").is_some());
        let section = Section::eh_frame(self).filter(|_| !has_more(self) && !debug_file.is_some_and(has_more))?;
        section.index.as_ref()?.0.table().map(|_| section.bytes.len())
    }

    /// Visits the rows of each entry that the index has for some code.
    pub fn indexed_frame_rows(&self, code: &Range<ModuleAddress>, mut visit: impl FnMut(&FrameRow<'_>)) {
        let (Some(section), mut context) = (Section::eh_frame(self), UnwindContext::new()) else { return };
        for entry in section.indexed(code).into_iter().filter_map(|offset| section.entry_from(offset).ok()) {
            section.rows_of(&entry, None, &mut context, &mut visit);
        }
    }

    /// The code of the entry that holds an address, if the file has an index that finds one.
    pub fn unwind_entry_at(&self, address: ModuleAddress) -> Option<Range<ModuleAddress>> {
        let section = Section::eh_frame(self)?;
        let entry = section.entry_from(section.look_up(address)?).ok().filter(|entry| entry.contains(address.0))?;
        // Unwinders look up the byte before a return address, so a signal trampoline's entry starts one early.
        let start = ModuleAddress(entry.initial_address()) + u64::from(entry.is_signal_trampoline());
        Some(start..ModuleAddress(entry.end_address())).filter(|range| range.contains(&address))
    }

    /// The register and the offset whose sum is the CFA at an instruction, unless it takes an expression.
    pub fn cfa_at(&self, debug_file: Option<&Elf>, address: ModuleAddress) -> Option<(Register, i64)> {
        let mut cfa = None;
        self.frame_rows(|| debug_file, Some(address), |row| cfa = Some(row.rules.cfa().clone()));
        if let CfaRule::RegisterAndOffset { register, offset } = cfa? { Some((register, offset)) } else { None }
    }
}

fn bases_of(elf: &Elf) -> BaseAddresses {
    BaseAddresses::default().set_eh_frame_hdr(elf.eh_frame_header.unwrap_or_default().0)
}

fn index_of(elf: &Elf) -> Option<ParsedEhFrameHdr<Bytes<'_>>> {
    EhFrameHdr::new(elf.bytes_from(elf.eh_frame_header?)?, LittleEndian).parse(&bases_of(elf), 8).ok()
}

pub(crate) struct Section<'a, Kind> {
    pub kind: Kind,
    pub bases: BaseAddresses,
    bytes: &'a [u8],
    /// With the section's address, from which the index's pointers are turned into offsets.
    index: Option<(ParsedEhFrameHdr<Bytes<'a>>, ModuleAddress)>,
    /// A call leaves the return address in a register, so that it needs no rule.
    has_link: bool,
}

impl<'a> Section<'a, EhFrame<Bytes<'a>>> {
    pub fn eh_frame(elf: &'a Elf) -> Option<Self> {
        let (address, bytes) = elf.eh_frame()?;
        // Only a link register is signed.
        let rewrite = || (elf.pushed_by_call == 0).then(|| without_unknown_letters(bytes)).flatten();
        let bytes = elf.readable_frames.get_or_init(rewrite).as_deref().unwrap_or(bytes);
        let mut kind = EhFrame::new(bytes, LittleEndian);
        kind.set_address_size(if elf.machine == Machine::Narrow { 4 } else { 8 });
        kind.set_vendor(Native::FRAME_DIALECT);
        let index = index_of(elf).map(|index| (index, address));
        Some(Self {
            kind,
            bases: bases_of(elf).set_eh_frame(address.0),
            bytes,
            index,
            has_link: elf.pushed_by_call == 0,
        })
    }
}

impl<'a> Section<'a, DebugFrame<Bytes<'a>>> {
    fn debug_frame(elf: &Elf, bytes: &'a [u8]) -> Self {
        let mut kind = DebugFrame::new(bytes, LittleEndian);
        kind.set_vendor(Native::FRAME_DIALECT);
        Self { kind, bases: BaseAddresses::default(), bytes, index: None, has_link: elf.pushed_by_call == 0 }
    }
}

impl<'a, Kind: UnwindSection<Bytes<'a>>> Section<'a, Kind> {
    /// Visits each entry in the order of the section, or the reason why it cannot be read.
    pub fn entries(&self, mut visit: impl FnMut(gimli::Result<Entry<'a>>) -> gimli::Result<()>) -> gimli::Result<()> {
        let (mut entries, mut count, mut last_offset) = (self.kind.entries(&self.bases), 0, 0);
        // Nearly all entries share a few common ones, which take as long to parse.
        let mut last_common: Option<CommonInformationEntry<_>> = None;
        let mut common = |section: &Kind, bases: &BaseAddresses, offset: Kind::Offset| match last_common
            .as_ref()
            .filter(|last| last.offset() == UnwindOffset::into(offset))
        {
            Some(last) => Ok(last.clone()),
            None => Ok(last_common.insert(section.cie_from_offset(bases, offset)?).clone()),
        };
        while let Some(entry) = entries.next()? {
            let CieOrFde::Fde(partial) = entry else { continue };
            (count, last_offset) = (count + 1, partial.offset());
            visit(partial.parse(&mut common))?;
        }
        // A stray terminator ends the list early. The program's own unwinder goes by the index, and finds the rest.
        let Some((table, start)) = self.index.as_ref().and_then(|(index, start)| Some((index.table()?, *start))) else {
            return Ok(());
        };
        let (mut rows, mut rest) = (table.iter(&self.bases), Vec::new());
        if matches!(table.iter(&self.bases).nth(count), Ok(Some(_))) {
            while let Some((_, entry)) = rows.next()? {
                rest.push((ModuleAddress(entry.direct()?) - start) as usize);
            }
        }
        rest.retain(|&offset| offset > last_offset);
        rest.sort_unstable();
        rest.into_iter().try_for_each(|offset| visit(self.entry_from(offset)))
    }

    /// The offset of the last entry that starts at or before `address`, by the index.
    fn look_up(&self, address: ModuleAddress) -> Option<usize> {
        let (index, start) = self.index.as_ref()?;
        let entry = index.table()?.lookup(address.0, &self.bases).ok()?.direct().ok()?;
        Some((ModuleAddress(entry) - *start) as usize)
    }

    fn entry_from(&self, offset: usize) -> gimli::Result<Entry<'a>> {
        self.kind.fde_from_offset(&self.bases, offset.into(), Kind::cie_from_offset)
    }

    /// The offsets of the entries that start in `code`, and of the last one before.
    fn indexed(&self, code: &Range<ModuleAddress>) -> Vec<usize> {
        let Some((table, start)) = self.index.as_ref().and_then(|(index, start)| Some((index.table()?, *start))) else {
            return Vec::new();
        };
        let row = |number: usize| {
            let (function, entry) = table.iter(&self.bases).nth(number).ok()??;
            Some((ModuleAddress(function.direct().ok()?), (ModuleAddress(entry.direct().ok()?) - start) as usize))
        };
        // The index does not tell its length, but has fewer rows than the section has bytes.
        let (mut first, mut end) = (0, self.bytes.len());
        while end - first > 1 {
            let middle = first.midpoint(end);
            *if row(middle).is_some_and(|row| row.0 <= code.start) { &mut first } else { &mut end } = middle;
        }
        (first..).map_while(row).take_while(|row| row.0 < code.end).map(|row| row.1).collect()
    }

    /// From where on an entry says that there is no return address. gimli does not tell that from saying nothing.
    fn first_without_caller(&self, entry: &Entry<'a>) -> Option<u64> {
        let (common, mut address) = (entry.cie(), entry.initial_address());
        let mut lists = [common.instructions(&self.kind, &self.bases), entry.instructions(&self.kind, &self.bases)];
        for instruction in lists.iter_mut().flat_map(|list| std::iter::from_fn(|| list.next().ok()?)) {
            match instruction {
                CallFrameInstruction::AdvanceLoc { delta } => {
                    address = address.wrapping_add(common.code_alignment_factor().wrapping_mul(delta.into()));
                }
                CallFrameInstruction::Undefined { register } if register == common.return_address_register() => {
                    return Some(address);
                }
                _ => {}
            }
        }
        None
    }

    /// Says whether it has found the row at `at`.
    fn rows_of(
        &self,
        entry: &Entry<'a>,
        at: Option<ModuleAddress>,
        context: &mut UnwindContext<usize>,
        visit: &mut impl FnMut(&FrameRow<'_>),
    ) -> bool {
        // The linker leaves address 0 in the entry of a function that it has dropped.
        if entry.initial_address() == 0 || at.is_some_and(|at| !entry.contains(at.0)) {
            return false;
        }
        let (Ok(mut table), mut is_found) = (entry.rows(&self.kind, &self.bases, context), false) else { return false };
        let first_without_caller = if self.has_link { self.first_without_caller(entry) } else { Some(0) };
        while !is_found && let Ok(Some(rules)) = table.next_row() {
            let range = ModuleAddress(rules.start_address())..ModuleAddress(rules.end_address());
            is_found = at.is_some_and(|at| range.contains(&at));
            if is_found || at.is_none() {
                let is_outermost = first_without_caller.is_some_and(|first| first <= range.start.0)
                    && rules.register(entry.cie().return_address_register()) == RegisterRule::Undefined;
                visit(&FrameRow { range, rules, is_outermost, entry, section: self.bytes });
            }
        }
        is_found
    }

    /// As `rows_of`, for all entries.
    fn rows(&self, at: Option<ModuleAddress>, visit: &mut impl FnMut(&FrameRow<'_>)) -> bool {
        let (mut context, mut is_found) = (UnwindContext::new(), false);
        let mut visit_entry = |entry: gimli::Result<Entry<'a>>| {
            is_found = is_found || entry.is_ok_and(|entry| self.rows_of(&entry, at, &mut context, visit));
            Ok(())
        };
        let outcome = match at.and_then(|at| self.look_up(at)) {
            Some(offset) => visit_entry(self.entry_from(offset)),
            None => self.entries(visit_entry),
        };
        outcome.unwrap_or_else(|error| log::debug!("call-frame information ends early: {error}"));
        is_found
    }
}
