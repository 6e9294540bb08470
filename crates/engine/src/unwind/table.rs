//! Makes a module's `abi::unwind::Table`, from its call-frame information and what is known of code that has none.

use std::ops::Range;

use abi::unwind::{Rule, Table};
use binary::{Elf, FrameRow, Symbol, SymbolKind};
use model::{Address, ModuleAddress, ReturnAddress};
use patch::arch::{Inspect, Native};
use rustc_hash::FxHashMap;

use super::{Code, rules};

/// The place of `Rule::UNKNOWN` among a table's rules.
const UNKNOWN: u32 = 0;
/// A C library has one. Each takes a pass over the rows.
const MOST_RESTORERS: usize = 256;

/// The words of the table. With `only`, it is right for that one address, and quick to make.
pub(super) fn make(code: &dyn Code, only: Option<ModuleAddress>) -> Vec<u64> {
    let elf = code.elf();
    let mut builder = Builder { origin: elf.extent().start, ..Builder::default() };
    builder.place_of(Rule::UNKNOWN);
    let mut described = Vec::new();
    elf.frame_rows(
        || code.debug_file(),
        only,
        |row| {
            described.extend(builder.offsets(&row.range).map(|range| (range, builder.place_of_row(row))));
        },
    );
    let debug_file = if only.is_none() || described.is_empty() { code.debug_file() } else { None };
    // A search of the symbols is slow, and can change only an address that has no row or is the last of one.
    let is_inside_row = |at| described.iter().any(|(range, _)| at - builder.origin + 1 < range.end.into());
    let is_settled = only.is_some_and(is_inside_row);
    builder.add_rows(described);

    let symbols = || elf.symbols.iter().chain(debug_file.iter().flat_map(|file| &file.symbols));
    if !is_settled {
        start_up_code(elf, symbols()).into_iter().for_each(|range| builder.fill(&range, Rule::OUTERMOST));
        // It makes a fiber's first function return to the first byte of another.
        for start in symbols().find(|symbol| symbol.name == "makecontext").into_iter().flat_map(|symbol| {
            let bytes = elf.bytes_from(symbol.address).and_then(|bytes| bytes.get(..symbol.size as usize));
            Native::addresses_taken(bytes.unwrap_or_default(), symbol.address)
        }) {
            builder.replace(&(ReturnAddress(start).within_call()..start), Rule::OUTERMOST);
        }
    }
    for restorer in restorers(elf, only).take(MOST_RESTORERS) {
        builder.replace(&(ReturnAddress(restorer.start).within_call()..restorer.end), Rule::SIGNAL);
    }
    builder.finish()
}

/// The code that the kernel enters, which has no caller. glibc's loader calls constructors from there.
fn start_up_code<'a>(elf: &Elf, symbols: impl Iterator<Item = &'a Symbol>) -> Option<Range<ModuleAddress>> {
    const LONGEST: u64 = 128;
    let (mut end, mut is_named) = (elf.entry + LONGEST, false);
    for symbol in symbols.filter(|symbol| (elf.entry..elf.entry + LONGEST).contains(&symbol.address)) {
        is_named |= symbol.address == elf.entry;
        if symbol.address > elf.entry && symbol.kind == SymbolKind::Function {
            end = end.min(symbol.address);
        }
    }
    // A library's entry point means nothing.
    let is_program = elf.entry.0 != 0 && (elf.has_interpreter || elf.dynamic.needed.is_empty());
    (elf.is_glibc_loader() || is_program && is_named).then_some(elf.entry..end)
}

fn restorers(elf: &Elf, near: Option<ModuleAddress>) -> impl Iterator<Item = Range<ModuleAddress>> {
    elf.segments.iter().filter(|segment| segment.executable).flat_map(move |segment| {
        let start =
            near.map_or(segment.address, |near| near.back(Native::LONGEST_RESTORER.min(near - segment.address)));
        let length = if near.is_some() { 2 * Native::LONGEST_RESTORER as usize + 1 } else { usize::MAX };
        let bytes =
            elf.data()[segment.file_range.clone()].get((start - segment.address) as usize..).unwrap_or_default();
        Native::restorers(&bytes[..length.min(bytes.len())], start)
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

    fn finish(mut self) -> Vec<u64> {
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

    /// So what holds for walks from outside holds for the runtime's.
    #[test]
    fn the_table_of_one_address_agrees_with_that_of_its_module() {
        let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
        let path = maps.split_whitespace().find(|word| word.ends_with("/libc.so.6")).unwrap();
        let libc = Elf::open(path.as_ref()).unwrap();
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
