//! Turns a module's call frame information into the runtime's compact table, and keeps those in the shared region.

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

use abi::heap::FILTER_SLOTS;
use abi::layout::system_call::SIGRETURN;
use abi::unwind::{Base, Rule};
use binary::Elf;
use engine::{LoadedModule, ModuleFile, ModuleMap, Region};
use gimli::{
    BaseAddresses, CfaRule, CieOrFde, DebugFrame, EhFrame, LittleEndian, Operation, RegisterRule, UnwindContext,
    UnwindSection, UnwindTableRow, X86_64,
};
use object::{Object, ObjectSection};
use patch::Analysis;
use rustc_hash::FxHashMap;

use super::stacks::is_loader;

type Bytes<'a> = gimli::EndianSlice<'a, LittleEndian>;
type Rules = Vec<(Range<u64>, Rule)>;

pub(super) const REGION_SIZE: usize = 128 << 20;
const UNKNOWN: Rule = Rule::plain(Base::Unknown);

pub(super) struct Tables {
    pub region: Region,
    used: usize,
    pub is_full: bool,
    /// The place and length of each module's table, by its id.
    tables: FxHashMap<usize, (u64, u64)>,
    /// The place of each list, by its rest and its first module's id and bias.
    lists: FxHashMap<(u64, usize, u64), u64>,
}

impl Tables {
    pub fn new(region: Region) -> Self {
        region.note_used(8 * FILTER_SLOTS);
        Self { region, used: FILTER_SLOTS, is_full: false, tables: FxHashMap::default(), lists: FxHashMap::default() }
    }

    fn append(&mut self, words: &[u64]) -> Option<u64> {
        let room = self.region.words()[self.used..].get(..words.len());
        self.is_full |= room.is_none();
        room?.iter().zip(words).for_each(|(slot, &word)| slot.store(word, Relaxed));
        self.used += words.len();
        self.region.note_used(8 * self.used);
        Some((self.used - words.len()) as u64)
    }

    pub fn add(&mut self, module: &ModuleFile, analysis: Option<&Analysis<'_>>) {
        let rows = rows(module, analysis);
        if let Some(place) = self.append(&rows) {
            self.tables.insert(module.id, (place, rows.len() as u64));
        }
    }

    /// The place of a list of these modules.
    pub fn list(&mut self, modules: &ModuleMap) -> u64 {
        modules.iter().fold(0, |next, LoadedModule { file: module, bias, .. }| {
            let key = (next, module.id, bias.0);
            let place = self.lists.get(&key).copied().or_else(|| {
                let (extent, &(table, rows)) = (module.elf.extent(), self.tables.get(&module.id)?);
                // The fields of an `unwind::Module`.
                let place = self.append(&[
                    bias.to_target(extent.start).0,
                    bias.to_target(extent.end).0,
                    bias.0,
                    table,
                    rows,
                    next,
                ])?;
                Some(*self.lists.entry(key).or_insert(place))
            });
            place.unwrap_or(next)
        })
    }
}

fn rows(module: &ModuleFile, analysis: Option<&Analysis<'_>>) -> Vec<u64> {
    let mut rules = Rules::new();
    if let Some((address, bytes)) = module.elf.eh_frame() {
        read(&EhFrame::new(bytes, LittleEndian), &BaseAddresses::default().set_eh_frame(address.0), &mut rules);
    }
    // Where rules are missing, a stack is cut short, and that is a gap.
    std::iter::once(&*module.elf).chain(module.debug.file()).for_each(|elf| _ = read_debug_frame(elf, &mut rules));
    rules.retain(|(range, _)| !range.is_empty() && range.end <= u32::MAX.into());
    rules.sort_by_key(|(range, _)| range.start);

    let mut rows: Vec<(u64, Rule)> = Vec::with_capacity(rules.len());
    let mut end = 0;
    for (range, rule) in rules {
        if range.start < end {
            continue;
        }
        if range.start > end {
            rows.push((end, UNKNOWN));
        }
        rows.push((range.start, rule));
        end = range.end;
    }
    rows.push((end, UNKNOWN));
    let start_up = start_up_code(module, &rows).map(|range| (range, Base::Outermost));
    for (range, base) in start_up.into_iter().chain(analysis.iter().flat_map(|analysis| undescribed(module, analysis)))
    {
        let [first, last] = [range.start, range.end + 1].map(|bound| rows.partition_point(|row| row.0 < bound));
        let following = rows[..last].last().map_or(UNKNOWN, |row| row.1);
        rows.splice(first..last, [(range.start, Rule::plain(base)), (range.end, following)]);
    }
    rows.dedup_by_key(|row| row.1);
    rows.into_iter().map(|(start, rule)| start << 32 | u64::from(rule.0)).collect()
}

/// The code that the kernel enters, if no table describes it. glibc's loader calls constructors from there.
fn start_up_code(module: &ModuleFile, rows: &[(u64, Rule)]) -> Option<Range<u64>> {
    const LONGEST: u64 = 128;
    let (elf, entry) = (&module.elf, module.elf.entry.0);
    let end = match module.function_holding(elf.entry) {
        _ if is_loader(module) => entry.saturating_add(LONGEST),
        // A library's entry point means nothing.
        Some(function) if elf.has_interpreter || !elf.position_independent => function.range.end.0,
        _ => return None,
    };
    let (before, after) = rows.split_at(rows.partition_point(|row| row.0 <= entry));
    let end = after.first().map_or(end, |next| next.0.min(end));
    (before.last().is_none_or(|row| row.1 == UNKNOWN) && end <= u32::MAX.into()).then_some(entry..end)
}

/// Return addresses that no call has pushed, which C libraries do not always describe.
fn undescribed(module: &ModuleFile, analysis: &Analysis<'_>) -> Vec<(Range<u64>, Base)> {
    /// The instruction that loads the call's number, and the byte before it.
    const BEFORE_SIGRETURN: u64 = 8;
    let handlers = analysis.system_calls.iter().filter(|call| call.number == Some(SIGRETURN));
    let mut found: Vec<_> =
        handlers.map(|call| (call.address.0.saturating_sub(BEFORE_SIGRETURN)..call.address.0, Base::Signal)).collect();
    if let Some(place) = module.symbol("makecontext").and_then(|symbol| analysis.function_at(symbol.address)) {
        let starts = analysis.addresses_taken(&analysis.functions[place]);
        found.extend(starts.map(|start| (start.0.saturating_sub(1)..start.0, Base::Outermost)));
    }
    found.retain(|(range, _)| range.end <= u32::MAX.into());
    found
}

fn read_debug_frame(elf: &Elf, rules: &mut Rules) -> Option<()> {
    let file = object::File::parse(elf.data()).ok()?;
    let bytes = file.section_by_name(".debug_frame")?.uncompressed_data().ok()?;
    read(&DebugFrame::new(&bytes, LittleEndian), &BaseAddresses::default(), rules);
    Some(())
}

/// Damage ends an entry or the section early, and stacks through what is left out are cut short.
fn read<'a, Section: UnwindSection<Bytes<'a>>>(section: &Section, bases: &BaseAddresses, rules: &mut Rules) {
    let (mut context, mut entries) = (UnwindContext::new(), section.entries(bases));
    while let Ok(Some(entry)) = entries.next() {
        let CieOrFde::Fde(partial) = entry else { continue };
        // The linker leaves address 0 in the entry of a function that it has dropped.
        let Some(entry) = partial.parse(Section::cie_from_offset).ok().filter(|entry| entry.initial_address() != 0)
        else {
            continue;
        };
        let Ok(mut table) = entry.rows(section, bases, &mut context) else { continue };
        while let Ok(Some(row)) = table.next_row() {
            let rule = match entry.is_signal_trampoline() {
                true => Some(Rule::plain(Base::Signal)),
                false => rule(row, section, entry.cie().encoding()),
            };
            rules.push((row.start_address()..row.end_address(), rule.unwrap_or(UNKNOWN)));
        }
    }
}

fn rule<'a>(
    row: &UnwindTableRow<usize>,
    section: &impl UnwindSection<Bytes<'a>>,
    encoding: gimli::Encoding,
) -> Option<Rule> {
    match row.register(X86_64::RA) {
        RegisterRule::Undefined => return Some(Rule::plain(Base::Outermost)),
        RegisterRule::Offset(-8) => {}
        _ => return None,
    }
    let (base, offset) = match row.cfa() {
        CfaRule::RegisterAndOffset { register: X86_64::RSP, offset } => (Base::StackPointer, *offset),
        CfaRule::RegisterAndOffset { register: X86_64::RBP, offset } => (Base::FramePointer, *offset),
        CfaRule::RegisterAndOffset { .. } => return None,
        CfaRule::Expression(expression) => {
            let mut operations = expression.get(section).ok()?.operations(encoding);
            return match [(); 3].map(|()| operations.next().ok().flatten()) {
                [
                    Some(Operation::RegisterOffset { register: X86_64::RBP, offset, .. }),
                    Some(Operation::Deref { .. }),
                    None,
                ] => Rule::new(Base::Stored, offset.wrapping_neg() as u64, 0),
                // An entry of the procedure linkage table, which pushes only on its way to the loader.
                [
                    Some(Operation::RegisterOffset { register: X86_64::RSP, offset: 8, .. }),
                    Some(Operation::RegisterOffset { register: X86_64::RA, .. }),
                    _,
                ] => Rule::new(Base::StackPointer, 8, 0),
                _ => None,
            };
        }
    };
    let saved = match row.register(X86_64::RBP) {
        RegisterRule::Offset(offset) => offset.wrapping_neg() as u64,
        RegisterRule::Undefined | RegisterRule::SameValue => 0,
        _ => return None,
    };
    Rule::new(base, offset as u64, saved)
}
