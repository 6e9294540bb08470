//! Finds the copies that compilers have made of a function in its callers.

use std::ops::Range;

use gimli::{AttributeValue, DwAt};
use model::ModuleAddress;
use rustc_hash::FxHashMap;

use super::{Dwarf, Entry, Key, SourceLine, declaration};

/// One inlined call.
#[derive(Clone, Debug)]
pub struct InlinedCall {
    pub key: Key,
    /// Where it starts. A compiler that duplicates code, as in unrolling a loop, gives one call several starts.
    pub entries: Vec<ModuleAddress>,
    pub code: Vec<Range<ModuleAddress>>,
    /// The compiler has said where it starts. Otherwise that is taken to be its lowest address.
    pub is_marked: bool,
    /// It may have further starts, which nothing tells of.
    pub is_doubtful: bool,
}

/// A function's name as linked, or its plain one, and its inlined calls in one unit.
pub(super) type Index = Vec<(String, Vec<Key>)>;

/// A file, a line and a column.
type Position<'a> = (&'a str, u32, u32);

impl<'a> Entry<'a> {
    fn position_by(&self, [file, line, column]: [DwAt; 3]) -> Option<Position<'a>> {
        let column = self.lineage().find_map(|it| it.line(column)).unwrap_or(0);
        Some((self.lineage().find_map(|it| it.file(file))?, self.lineage().find_map(|it| it.line(line))?, column))
    }

    fn declared_at(&self) -> Option<Position<'a>> {
        self.position_by([gimli::DW_AT_decl_file, gimli::DW_AT_decl_line, gimli::DW_AT_decl_column])
    }

    fn code(&self) -> Vec<Range<ModuleAddress>> {
        self.unit.ranges(self.offset).collect()
    }

    fn marked_entry(&self) -> Option<ModuleAddress> {
        match self.own(gimli::DW_AT_entry_pc)? {
            AttributeValue::Udata(distance) => Some(self.code().first()?.start + distance),
            value => self.unit().attr_address(value).ok()?.map(ModuleAddress),
        }
    }

    /// gcc may split a function, and inline the second part again. It then says that the function's heading calls that.
    fn is_second_part(&self) -> bool {
        let called_at = self.position_by([gimli::DW_AT_call_file, gimli::DW_AT_call_line, gimli::DW_AT_call_column]);
        called_at.is_some() && called_at == self.declared_at()
    }

    pub fn definition(&self) -> Option<SourceLine> {
        declaration(self)
    }
}

impl Dwarf {
    /// The first call goes through every unit.
    fn inlined_index(&self) -> &Index {
        self.inlined.get_or_init(|| {
            let of_unit = |root: Entry<'_>| {
                let mut calls: FxHashMap<Key, Vec<Key>> = FxHashMap::default();
                for (offset, ..) in root.unit.below(root.offset).filter(|it| it.2 == gimli::DW_TAG_inlined_subroutine) {
                    let call = Entry::new(self, root.unit, offset);
                    call.lineage()
                        .last()
                        .into_iter()
                        .for_each(|function| calls.entry(function.key()).or_default().push(call.key()));
                }
                let name = |call: &Key| self.entry(*call).and_then(|call| call.linkage_name().or_else(|| call.name()));
                calls.into_values().filter_map(|calls| Some((name(&calls[0])?, calls))).collect::<Vec<_>>()
            };
            self.roots().flat_map(of_unit).collect()
        })
    }

    /// For each function whose name `may_match`, its calls, unit by unit.
    pub(crate) fn inlined_calls(
        &self,
        may_match: impl Fn(&str) -> bool,
    ) -> impl Iterator<Item = (&str, Vec<Entry<'_>>)> {
        let wanted = self.inlined_index().iter().filter(move |(name, _)| may_match(name));
        wanted.map(|(name, calls)| (&**name, calls.iter().filter_map(|&key| self.entry(key)).collect()))
    }

    /// Of one function in one unit.
    pub(crate) fn locate_calls(&self, entries: &[Entry<'_>]) -> Vec<InlinedCall> {
        let located = |call: &Entry<'_>| {
            let (marked, code) = (call.marked_entry(), call.code());
            let entry = marked.or(code.first().map(|first| first.start)).filter(|&it| it >= self.lowest_code)?;
            let is_doubtful = marked.is_none() && self.repeats_its_start(&code);
            Some((
                InlinedCall { key: call.key(), entries: vec![entry], code, is_marked: marked.is_some(), is_doubtful },
                call.is_second_part(),
            ))
        };
        let mut calls: Vec<_> = entries.iter().filter_map(located).collect();
        let mut unclaimed: Vec<ModuleAddress> = calls.iter().map(|it| it.0.entries[0]).collect();
        let host = |address| self.function_holding(address).map(|function| function.key());
        for mark in
            entries.iter().find(|call| call.marked_entry().is_some()).into_iter().flat_map(|call| self.marks(call))
        {
            if let Some(known) = unclaimed.iter().position(|&entry| entry == mark) {
                unclaimed.swap_remove(known);
                continue;
            }
            let distance = |call: &InlinedCall| {
                let from =
                    |code: &Range<ModuleAddress>| if code.contains(&mark) { 0 } else { code.start.0.abs_diff(mark.0) };
                call.code.iter().map(from).chain([call.entries[0].0.abs_diff(mark.0)]).min()
            };
            let beside = calls.iter_mut().filter(|it| host(it.0.entries[0]) == host(mark));
            beside.min_by_key(|it| distance(&it.0)).into_iter().for_each(|it| it.0.entries.push(mark));
        }
        calls.into_iter().filter(|(_, is_second_part)| !is_second_part).map(|it| it.0).collect()
    }

    /// At each start of an inlined call, gcc's table of lines has a statement at the function's heading.
    fn marks(&self, call: &Entry<'_>) -> Vec<ModuleAddress> {
        let Some(((file, line, column @ 1..), unit)) = call.declared_at().zip(self.skeleton_of(call.unit)) else {
            return Vec::new();
        };
        let function = call.lineage().last().map(|it| it.key());
        let is_own_start = |address| {
            let holder = self.function_holding(address).filter(|holder| holder.part_at(address).is_some());
            holder.is_some_and(|holder| holder.lineage().last().map(|it| it.key()) == function)
        };
        let rows = unit.lines(self.lowest_code).statements().filter(|row| (row.line, row.column) == (line, column));
        rows.filter(|row| unit.file_path(row.file.into()) == Some(file) && !is_own_start(row.address))
            .map(|row| row.address)
            .collect()
    }

    /// Whether a later piece starts at the same place in the source as the first, as duplicated code does.
    fn repeats_its_start(&self, code: &[Range<ModuleAddress>]) -> bool {
        let position = |address: ModuleAddress| {
            let row = self
                .units_holding(address)
                .find_map(|place| self.main.unit(place)?.lines(self.lowest_code).row_at(address))?;
            Some((row.file, row.line, row.column))
        };
        let Some((first, later)) = code.split_first() else { return false };
        later.iter().any(|piece| position(piece.start) == position(first.start))
    }
}
