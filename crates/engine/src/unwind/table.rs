//! Makes a module's `abi::unwind::Table`, from its call-frame information and what is known of code that has none.

use std::ops::Range;
use std::sync::OnceLock;

use abi::unwind::{Rule, Table};
use binary::{Elf, FrameRow, Symbol, SymbolKind};
use model::{Address, ModuleAddress, ReturnAddress};
use patch::arch::{Inspect, Native};
use rustc_hash::FxHashMap;

use super::{Code, rules, undescribed};

/// The place of `Rule::UNKNOWN` among a table's rules.
const UNKNOWN: u32 = 0;
/// A C library has one. Each takes a pass over the rows.
const MOST_RESTORERS: usize = 256;

/// The longest code that the kernel enters.
const LONGEST_START_UP: u64 = 128;

/// The words of the table. With `only`, it is right for that one address, and quick to make.
pub(super) fn make(code: &dyn Code, only: Option<ModuleAddress>) -> Vec<u64> {
    let (elf, mut described) = (code.elf(), Vec::new());
    let mut builder = Builder::new(elf);
    elf.frame_rows(|| code.debug_file(), only, |row| described.extend(builder.describe(row)));
    let debug_file = if only.is_none() || described.is_empty() { code.debug_file() } else { None };
    // A search of the symbols is slow, and can change only an address that has no row or is the last of one.
    let is_inside_row = |at| described.iter().any(|(range, _)| at - builder.origin + 1 < range.end.into());
    let fresh = KnownEnds::default();
    let ends = match only.is_some_and(is_inside_row) {
        true => &Ends::default(),
        false => code.known_ends().unwrap_or(&fresh).0[usize::from(debug_file.is_some())]
            .get_or_init(|| Ends::of(elf, debug_file)),
    };
    builder.finish(described, ends, restorers(elf, only.map_or(elf.extent(), |at| at..at + 1)))
}

/// A table that is right for some code of a file that has `Elf::size_of_indexed_frames`.
pub(super) fn make_for(elf: &Elf, code: Range<ModuleAddress>, ends: &Ends) -> Vec<u64> {
    let (mut builder, mut described) = (Builder::new(elf), Vec::new());
    let with_start_up = code.start.back(LONGEST_START_UP.min(code.start.0))..code.end;
    elf.indexed_frame_rows(&with_start_up, |row| described.extend(builder.describe(row)));
    // A long function has rows in many stretches.
    let wanted = builder.offsets(&(with_start_up.start.max(builder.origin)..code.end)).unwrap_or_default();
    described.retain(|(range, _)| range.start < wanted.end && wanted.start < range.end);
    builder.finish(described, ends, restorers(elf, code))
}

/// Without the symbols of the debug file, and with them.
#[derive(Default)]
pub struct KnownEnds([OnceLock<Ends>; 2]);

/// What the call-frame information does not say, which is mostly where a stack ends.
#[derive(Default)]
pub(super) struct Ends {
    start_up: Option<Range<ModuleAddress>>,
    /// `makecontext` makes a fiber's first function return to the first byte of one of these.
    after_fibers: Vec<ModuleAddress>,
    undescribed: Vec<(Range<ModuleAddress>, Rule)>,
}

impl Ends {
    pub fn of(elf: &Elf, debug_file: Option<&Elf>) -> Self {
        let symbols = || elf.symbols.iter().chain(debug_file.iter().flat_map(|file| &file.symbols));
        let after_fibers = symbols().find(|symbol| symbol.name == "makecontext").into_iter().flat_map(|symbol| {
            let bytes = elf.bytes_from(symbol.address).and_then(|bytes| bytes.get(..symbol.size as usize));
            let taken: Vec<_> = Native::addresses_taken(bytes.unwrap_or_default(), symbol.address).collect();
            if taken.is_empty() { code_addresses_loaded(elf, symbol) } else { taken }
        });
        Self {
            start_up: start_up_code(elf, symbols()),
            after_fibers: after_fibers.collect(),
            undescribed: undescribed::rules(elf),
        }
    }
}

/// Those that a function takes from the global offset table.
fn code_addresses_loaded(elf: &Elf, function: &Symbol) -> Vec<ModuleAddress> {
    let value = |slot| match elf.relocations().iter().find(|relocation| relocation.slot == slot) {
        Some(relocation) => relocation.symbol.is_none().then_some(relocation.addend as u64),
        None => elf.bytes_from(slot)?.first_chunk().map(|word| u64::from_le_bytes(*word)),
    };
    let (instructions, code) =
        (Native::instructions(elf, function.address..function.address + function.size), elf.code_ranges());
    let values = instructions.filter_map(|at| value(Native::variable_read(elf, at)?)).map(ModuleAddress);
    values.filter(|value| code.iter().any(|code| code.contains(value))).collect()
}

/// The code that the kernel enters, which has no caller. glibc's loader calls constructors from there.
fn start_up_code<'a>(elf: &Elf, symbols: impl Iterator<Item = &'a Symbol>) -> Option<Range<ModuleAddress>> {
    let (mut end, mut is_named) = (elf.entry + LONGEST_START_UP, false);
    for symbol in symbols.filter(|symbol| (elf.entry..elf.entry + LONGEST_START_UP).contains(&symbol.address)) {
        is_named |= symbol.address == elf.entry;
        if symbol.address > elf.entry && symbol.kind == SymbolKind::Function {
            end = end.min(symbol.address);
        }
    }
    // A library's entry point means nothing.
    let is_program = elf.entry.0 != 0 && (elf.has_interpreter || elf.dynamic.needed.is_empty());
    (elf.is_glibc_loader() || is_program && is_named).then_some(elf.entry..end)
}

/// Those whose rule may hold for some of `code`.
fn restorers(elf: &Elf, code: Range<ModuleAddress>) -> impl Iterator<Item = Range<ModuleAddress>> {
    elf.segments.iter().filter(|segment| segment.executable).flat_map(move |segment| {
        let bytes = &elf.data()[segment.file_range.clone()];
        let offset = |address: u64| (address.saturating_sub(segment.address.0) as usize).min(bytes.len());
        let start = offset(code.start.0.saturating_sub(Native::LONGEST_RESTORER));
        let end = offset(code.end.0.saturating_add(Native::LONGEST_RESTORER)).max(start);
        Native::restorers(&bytes[start..end], segment.address + start as u64)
    })
}

#[derive(Default)]
struct Builder {
    /// Rows count from here.
    origin: ModuleAddress,
    /// Each is a start and a place among `rules`.
    rows: Vec<(u32, u32)>,
    rules: Vec<u64>,
    places: FxHashMap<Rule, u32>,
    programs: FxHashMap<Vec<u64>, Rule>,
}

impl Builder {
    fn new(elf: &Elf) -> Self {
        let mut builder = Self { origin: elf.extent().start, ..Self::default() };
        builder.place_of(Rule::UNKNOWN);
        builder
    }

    fn describe(&mut self, row: &FrameRow<'_>) -> Option<(Range<u32>, u32)> {
        self.offsets(&row.range).map(|range| (range, self.place_of_row(row)))
    }

    fn offsets(&self, range: &Range<ModuleAddress>) -> Option<Range<u32>> {
        let offset = |address| u32::try_from(address - self.origin).ok();
        Some(offset(range.start)?..offset(range.end)?).filter(|range| !range.is_empty())
    }

    fn place_of(&mut self, rule: Rule) -> u32 {
        *self.places.entry(rule).or_insert_with(|| {
            self.rules.push(rule.0);
            self.rules.len() as u32 - 1
        })
    }

    fn place_of_row(&mut self, row: &FrameRow<'_>) -> u32 {
        let rule = rules::short_rule(row).or_else(|| {
            Some(*self.programs.entry(rules::program(row)?).or_insert_with_key(|program| {
                self.rules.extend(program);
                Rule::of_program((self.rules.len() - program.len()) as u32, program.len() as u8)
            }))
        });
        self.place_of(rule.unwrap_or(Rule::UNKNOWN))
    }

    /// Of two that overlap, the one that starts first is kept.
    fn add_rows(&mut self, mut described: Vec<(Range<u32>, u32)>) {
        described.sort_by_key(|(range, _)| range.start);
        self.rows.reserve(described.len());
        let mut end = 0;
        for (range, place) in described {
            if range.start > end {
                self.rows.push((end, UNKNOWN));
            }
            if range.start >= end {
                self.rows.push((range.start, place));
                end = range.end;
            }
        }
        self.rows.push((end, UNKNOWN));
    }

    /// Gives a rule to the start of a range, for as far as that has none.
    fn fill(&mut self, range: &Range<ModuleAddress>, rule: Rule) {
        let (before, after) =
            self.rows.split_at(self.rows.partition_point(|row| self.origin + row.0.into() <= range.start));
        if before.last().is_none_or(|row| row.1 == UNKNOWN) {
            let end = after.first().map_or(range.end, |next| range.end.min(self.origin + next.0.into()));
            self.replace(&(range.start..end), rule);
        }
    }

    fn replace(&mut self, range: &Range<ModuleAddress>, rule: Rule) {
        let (Some(range), place) = (self.offsets(range), self.place_of(rule)) else { return };
        let first = self.rows.partition_point(|row| row.0 < range.start);
        let last = self.rows.partition_point(|row| row.0 <= range.end);
        let following = self.rows[..last].last().map_or(UNKNOWN, |row| row.1);
        self.rows.splice(first..last, [(range.start, place), (range.end, following)]);
    }

    fn finish(
        mut self,
        described: Vec<(Range<u32>, u32)>,
        ends: &Ends,
        restorers: impl Iterator<Item = Range<ModuleAddress>>,
    ) -> Vec<u64> {
        self.add_rows(described);
        ends.undescribed.iter().for_each(|(range, rule)| self.fill(range, *rule));
        ends.start_up.iter().for_each(|range| self.fill(range, Rule::OUTERMOST));
        for &start in &ends.after_fibers {
            self.replace(&(ReturnAddress(start).within_call()..start), Rule::OUTERMOST);
        }
        for restorer in restorers.take(MOST_RESTORERS) {
            self.replace(&(ReturnAddress(restorer.start).within_call()..restorer.end), Rule::SIGNAL);
        }
        self.rows.dedup_by_key(|row| row.1);
        let rows = self.rows.iter().map(|&(start, place)| Table::row(start, place));
        [rows.len() as u64].into_iter().chain(rows).chain(self.rules).collect()
    }
}

#[cfg(test)]
mod tests {
    use abi::unwind::Base;

    use super::*;

    impl Code for Elf {
        fn elf(&self) -> &Elf {
            self
        }

        fn debug_file(&self) -> Option<&Elf> {
            None
        }
    }

    fn loaded(name: &str) -> Elf {
        let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
        Elf::open(maps.split_whitespace().find(|word| word.contains(name)).unwrap().as_ref()).unwrap()
    }

    #[test]
    fn the_tables_of_stretches_agree_with_that_of_their_module_at_every_byte() {
        for elf in ["/libc.so.6", "/ld-linux"].map(loaded) {
            let (whole, ends, extent) = (make(&elf, None), Ends::of(&elf, None), elf.extent());
            for start in (0..extent.end - extent.start).step_by(1000) {
                let part = make_for(&elf, extent.start + start..extent.start + start + 1000, &ends);
                for offset in start..start + 1000 {
                    let [expected, found] = [&whole, &part].map(|words| Table(words).rule_at(offset));
                    assert!(
                        expected == found || expected.is(Base::Program) && found.is(Base::Program),
                        "at {offset:#x}"
                    );
                }
            }
        }
    }

    /// So what holds for walks from outside holds for the runtime's.
    #[test]
    fn the_table_of_one_address_agrees_with_that_of_its_module() {
        let libc = loaded("/libc.so.6");
        let whole = make(&libc, None);
        let starts: Vec<u64> = whole[1..][..whole[0] as usize].iter().map(|row| row >> 32).collect();
        let is_rare =
            |start| !Table(&whole).rule_at(start).is_simple() && Table(&whole).rule_at(start) != Rule::UNKNOWN;
        let chosen = starts.iter().enumerate().filter(|&(index, &start)| index % 16 == 1 || is_rare(start));
        for offset in chosen.flat_map(|(_, &start)| [start - 1, start]) {
            let part = make(&libc, Some(libc.extent().start + offset));
            let [expected, found] = [&whole, &part].map(|words| Table(words).rule_at(offset));
            assert!(expected == found || expected.is(Base::Program) && found.is(Base::Program), "at {offset:#x}");
        }
        assert!(starts.iter().any(|&start| Table(&whole).rule_at(start) == Rule::SIGNAL));
    }
}
