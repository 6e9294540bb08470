//! One unit, and the indexes by address that are built for it on first use.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use gimli::{DwTag, UnitHeader, UnitOffset, UnitRef};
use model::ModuleAddress;

use super::lines::{self, Lines};
use super::{Call, FileId, Reader};
use crate::ranges::Ranges;

pub(super) struct Unit {
    pub file: FileId,
    pub parsed: gimli::Unit<Reader>,
    sections: Arc<gimli::Dwarf<Reader>>,
    functions: OnceLock<Ranges<Function>>,
    files: OnceLock<Vec<Option<String>>>,
    lines: OnceLock<Lines>,
    /// Each type, function and namespace that is within another, with that other, in order.
    scopes: OnceLock<Vec<(UnitOffset, UnitOffset)>>,
}

/// A function, or one of its parts.
pub(super) struct Function {
    pub whole: Scope,
    inner: OnceLock<Ranges<Scope>>,
}

/// A function, or a block or an inlined call in one.
pub(super) struct Scope {
    pub offset: UnitOffset,
    depth: isize,
    /// Kept once it is read, since many addresses are in the same calls. A block has none.
    pub call: OnceLock<Option<Box<Call>>>,
}

impl Unit {
    pub fn parse(file: FileId, sections: &Arc<gimli::Dwarf<Reader>>, header: UnitHeader<Reader>) -> Option<Self> {
        let parsed = sections.unit(header).inspect_err(|error| log::debug!("a unit cannot be read: {error}")).ok()?;
        let (functions, files, lines, scopes) = Default::default();
        Some(Self { file, parsed, sections: sections.clone(), functions, files, lines, scopes })
    }

    pub fn borrow(&self) -> UnitRef<'_, Reader> {
        self.parsed.unit_ref(&self.sections)
    }

    pub fn root(&self) -> UnitOffset {
        UnitOffset(self.parsed.header.header_size())
    }

    /// The entries below `parent` in order, with their depths from 1. It decodes no attributes. Damage ends it early.
    pub fn below(&self, parent: UnitOffset) -> impl Iterator<Item = (UnitOffset, isize, DwTag)> {
        let mut entries = self.parsed.entries_raw(Some(parent)).ok();
        let all = std::iter::from_fn(move || {
            let entries = entries.as_mut()?;
            loop {
                let (offset, depth) = (entries.next_offset(), entries.next_depth());
                if depth <= 0 && offset != parent {
                    return None;
                } else if let Some(abbreviation) = entries.read_abbreviation().ok()? {
                    entries.skip_attributes(abbreviation.attributes()).ok()?;
                    return Some((offset, depth, abbreviation.tag()));
                }
            }
        });
        all.fuse().skip(1)
    }

    /// The code of an entry.
    pub fn ranges(&self, offset: UnitOffset) -> impl Iterator<Item = Range<ModuleAddress>> + use<> {
        let mut ranges = self.parsed.entry(offset).and_then(|entry| self.borrow().die_ranges(&entry)).ok();
        std::iter::from_fn(move || ranges.as_mut()?.next().ok()?).map(range)
    }

    /// The code of the unit. Some assemblers say it only in the table of lines.
    pub fn code(&self, lowest_code: ModuleAddress) -> Vec<Range<ModuleAddress>> {
        let ranges: Vec<_> = self.ranges(self.root()).collect();
        let is_partial = self.parsed.entry(self.root()).is_ok_and(|root| root.tag() == gimli::DW_TAG_partial_unit);
        if ranges.is_empty() && !is_partial { self.lines(lowest_code).code().collect() } else { ranges }
    }

    pub fn functions(&self, lowest_code: ModuleAddress) -> &Ranges<Function> {
        self.functions.get_or_init(|| {
            let functions = self.below(self.root()).filter(|(.., tag)| *tag == gimli::DW_TAG_subprogram);
            let parts = functions.flat_map(|(offset, ..)| {
                self.ranges(offset)
                    .map(move |range| (range, Function { whole: Scope::new(offset, 0), inner: OnceLock::new() }))
            });
            parts.filter(|(range, _)| range.start >= lowest_code).collect()
        })
    }

    pub fn scope_of(&self, offset: UnitOffset) -> Option<UnitOffset> {
        use gimli::{DW_TAG_class_type, DW_TAG_enumeration_type, DW_TAG_structure_type, DW_TAG_union_type};
        let scopes = self.scopes.get_or_init(|| {
            let types = [DW_TAG_class_type, DW_TAG_structure_type, DW_TAG_union_type, DW_TAG_enumeration_type];
            let (mut scopes, mut open) = (Vec::new(), Vec::<(UnitOffset, isize)>::new());
            for (offset, depth, tag) in self.below(self.root()) {
                while open.pop_if(|scope| scope.1 >= depth).is_some() {}
                if types.contains(&tag) || matches!(tag, gimli::DW_TAG_namespace | gimli::DW_TAG_subprogram) {
                    scopes.extend(open.last().map(|scope| (offset, scope.0)));
                    open.push((offset, depth));
                }
            }
            scopes
        });
        Some(scopes[scopes.binary_search_by_key(&offset, |scope| scope.0).ok()?].1)
    }

    /// The paths of the source files, by their numbers.
    pub fn files(&self) -> &[Option<String>] {
        self.files.get_or_init(|| lines::files(self.borrow()))
    }

    pub fn file_path(&self, number: u64) -> Option<&str> {
        self.files().get(number as usize)?.as_deref()
    }

    pub fn lines(&self, lowest_code: ModuleAddress) -> &Lines {
        self.lines.get_or_init(|| Lines::read(&self.parsed, lowest_code))
    }
}

impl Function {
    /// The function, and then each block and inlined call in it that holds `address`.
    pub fn scopes(&self, unit: &Unit, address: ModuleAddress) -> Vec<&Scope> {
        use gimli::{DW_TAG_catch_block, DW_TAG_inlined_subroutine, DW_TAG_lexical_block, DW_TAG_try_block};
        let inner = self.inner.get_or_init(|| {
            let tags = [DW_TAG_inlined_subroutine, DW_TAG_lexical_block, DW_TAG_try_block, DW_TAG_catch_block];
            let scopes = unit.below(self.whole.offset).filter(|(.., tag)| tags.contains(tag));
            scopes
                .flat_map(|(offset, depth, _)| unit.ranges(offset).map(move |it| (it, Scope::new(offset, depth))))
                .collect()
        });
        let mut found: Vec<_> = inner.holding(address).chain([&self.whole]).collect();
        found.sort_unstable_by_key(|scope| scope.offset);
        // Compilers let neighbours overlap now and then.
        found.dedup_by(|scope, outer| scope.depth <= outer.depth);
        found
    }
}

impl Scope {
    fn new(offset: UnitOffset, depth: isize) -> Self {
        Self { offset, depth, call: OnceLock::new() }
    }
}

pub(super) fn range(range: gimli::Range) -> Range<ModuleAddress> {
    ModuleAddress(range.begin)..ModuleAddress(range.end)
}
