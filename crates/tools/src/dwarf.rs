//! Walks a module's DWARF, for the tools that read parameters and types. Damaged DWARF counts as missing.

use std::cell::{OnceCell, RefCell};
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use binary::{DwarfReader, SourceIndex};
use gimli::{AttributeValue, DwAt, DwTag, Expression, Operation, Reader, Unit, UnitHeader, UnitOffset, UnitRef};
use model::ModuleAddress;
use routine::arch::x86_64::Row;
use routine::types::RecordId;
use rustc_hash::FxHashMap;

/// A definition refers to its abstract form, and that to its declaration. Longer chains are loops.
const MOST_REFERENCES: usize = 8;
/// More than a small struct in pieces needs.
const MOST_OPERATIONS: usize = 64;

/// Whether it is in the supplementary file, and an offset in `.debug_info`.
pub(crate) type Key = (bool, usize);

/// The start and the end of a part of a function, and the function's entry.
type Part = (u64, u64, UnitOffset);

pub(crate) struct Debug {
    index: SourceIndex,
    /// Of the file and of its supplementary file, in order.
    headers: [OnceCell<Vec<UnitHeader<DwarfReader>>>; 2],
    units: RefCell<FxHashMap<Key, Rc<Unit<DwarfReader, usize>>>>,
    /// For each unit that was searched.
    functions: RefCell<FxHashMap<usize, Vec<Part>>>,
    /// What `probe` has made of it.
    pub names: OnceCell<FxHashMap<String, Key>>,
    pub records: RefCell<FxHashMap<Key, RecordId>>,
    pub rows: OnceCell<Vec<Row>>,
}

#[derive(Clone)]
pub(crate) struct Entry<'a> {
    pub debug: &'a Debug,
    supplementary: bool,
    unit: Rc<Unit<DwarfReader, usize>>,
    offset: UnitOffset,
}

fn start(header: &UnitHeader<DwarfReader>) -> usize {
    header.offset().as_debug_info_offset().map_or(0, |offset| offset.0)
}

pub(crate) fn constant(value: AttributeValue<binary::DwarfReader>) -> Option<i64> {
    value.udata_value().map(|number| number as i64).or(value.sdata_value())
}

impl Debug {
    pub fn new(index: SourceIndex) -> Self {
        let (headers, units, functions, names, records, rows) = Default::default();
        Self { index, headers, units, functions, names, records, rows }
    }

    fn dwarf(&self, supplementary: bool) -> &gimli::Dwarf<DwarfReader> {
        self.index.dwarf().sup().filter(|_| supplementary).unwrap_or(self.index.dwarf())
    }

    fn headers(&self, supplementary: bool) -> &[UnitHeader<DwarfReader>] {
        self.headers[usize::from(supplementary)].get_or_init(|| {
            let mut headers = self.dwarf(supplementary).units();
            std::iter::from_fn(|| headers.next().ok()?).collect()
        })
    }

    pub fn entry(&self, (supplementary, offset): Key) -> Option<Entry<'_>> {
        let headers = self.headers(supplementary);
        let header = headers[..headers.partition_point(|header| start(header) <= offset)].last()?;
        let mut units = self.units.borrow_mut();
        let unit = match units.entry((supplementary, start(header))) {
            std::collections::hash_map::Entry::Occupied(known) => known.get().clone(),
            std::collections::hash_map::Entry::Vacant(free) => {
                free.insert(Rc::new(self.dwarf(supplementary).unit(header.clone()).ok()?)).clone()
            }
        };
        Some(Entry {
            debug: self,
            supplementary,
            unit,
            offset: UnitOffset((offset - start(header)).max(header.header_size())),
        })
    }

    pub fn roots(&self, supplementary: bool) -> impl Iterator<Item = Entry<'_>> {
        self.headers(supplementary).iter().filter_map(move |header| self.entry((supplementary, start(header))))
    }

    pub fn function_holding(&self, address: ModuleAddress) -> Option<Entry<'_>> {
        let root =
            self.entry((false, start(&self.index.context().find_dwarf_and_unit(address.0).skip_all_loads()?.header)))?;
        let mut functions = self.functions.borrow_mut();
        let parts = functions.entry(start(&root.unit.header)).or_insert_with(|| {
            let all = root.descendants().into_iter().filter(|entry| entry.tag() == gimli::DW_TAG_subprogram);
            all.flat_map(|function| {
                function.ranges().into_iter().map(move |range| (range.begin, range.end, function.offset))
            })
            .collect()
        });
        parts.iter().find(|part| (part.0..part.1).contains(&address.0)).map(|part| Entry { offset: part.2, ..root })
    }

    /// The function that holds `address`, and then each block and inlined call in it that does.
    pub fn scopes(&self, address: ModuleAddress) -> Vec<Entry<'_>> {
        let holds = |entry: &Entry| entry.ranges().iter().any(|range| (range.begin..range.end).contains(&address.0));
        std::iter::successors(self.function_holding(address), |scope| scope.children().into_iter().find(holds))
            .collect()
    }

    /// The first statement of a line in each function or inlined call that has one. The error names the next line that does.
    pub fn addresses_of_line(&self, source: &str, line: u32) -> Result<Vec<ModuleAddress>, String> {
        let (mut firsts, mut next, mut is_known) = (BTreeMap::new(), None, false);
        for root in self.roots(false) {
            let Some(program) = root.unit.line_program.clone() else { continue };
            let header = program.header();
            let is_source = |index: &u64| {
                header.file(*index).is_some_and(|file| {
                    let parts =
                        file.directory(header).into_iter().chain([file.path_name()]).filter_map(|part| root.text(part));
                    let path: PathBuf = root
                        .unit
                        .comp_dir
                        .iter()
                        .filter_map(|home| Some(home.to_string_lossy().ok()?.into_owned()))
                        .chain(parts)
                        .collect();
                    path.ends_with(Path::new(source.trim_start_matches("./")))
                })
            };
            let files: Vec<u64> = (0..=header.file_names().len() as u64).filter(is_source).collect();
            is_known |= !files.is_empty();
            let mut rows = program.rows();
            while let Some((_, row)) = rows.next_row().ok().flatten().filter(|_| !files.is_empty()) {
                let number = row
                    .line()
                    .filter(|_| row.is_stmt() && !row.end_sequence() && files.contains(&row.file_index()))
                    .map_or(0, u64::from);
                if number == u64::from(line) && line != 0 {
                    let address = ModuleAddress(row.address());
                    let call =
                        self.scopes(address).into_iter().rfind(|scope| scope.tag() != gimli::DW_TAG_lexical_block);
                    let first = firsts.entry(call.map(|call| call.key())).or_insert(address);
                    *first = address.min(*first);
                } else if number > line.into() {
                    next = Some(number.min(next.unwrap_or(number)));
                }
            }
        }
        match (firsts.is_empty(), next) {
            (false, _) => Ok(firsts.into_values().collect()),
            _ if !is_known => Err(format!("no code comes from a file {source:?}")),
            (_, Some(next)) => Err(format!("{source}:{line} has no code, and line {next} is the next that has")),
            (_, None) => Err(format!("{source} has no code at or after line {line}")),
        }
    }
}

impl<'a> Entry<'a> {
    pub fn key(&self) -> Key {
        (self.supplementary, start(&self.unit.header) + self.offset.0)
    }

    fn unit(&self) -> UnitRef<'_, DwarfReader> {
        self.unit.unit_ref(self.debug.dwarf(self.supplementary))
    }

    pub fn tag(&self) -> DwTag {
        self.unit.entry(self.offset).map_or(gimli::DW_TAG_null, |entry| entry.tag())
    }

    pub fn own(&self, name: DwAt) -> Option<AttributeValue<DwarfReader>> {
        self.unit.entry(self.offset).ok()?.attr_value(name).ok()?
    }

    pub fn number(&self, name: DwAt) -> Option<u64> {
        self.own(name)?.udata_value()
    }

    pub fn text(&self, value: AttributeValue<DwarfReader>) -> Option<String> {
        Some(self.unit().attr_string(value).ok()?.to_string_lossy().ok()?.into_owned())
    }

    pub fn follow(&self, name: DwAt) -> Option<Self> {
        match self.own(name)? {
            AttributeValue::UnitRef(offset) => Some(Self { offset, ..self.clone() }),
            AttributeValue::DebugInfoRef(offset) => self.debug.entry((self.supplementary, offset.0)),
            AttributeValue::DebugInfoRefSup(offset) => self.debug.entry((true, offset.0)),
            _ => None,
        }
    }

    /// This entry, and then those that it takes its other attributes from.
    pub fn lineage(&self) -> impl Iterator<Item = Self> {
        let origin = |entry: &Self| {
            entry.follow(gimli::DW_AT_abstract_origin).or_else(|| entry.follow(gimli::DW_AT_specification))
        };
        std::iter::successors(Some(self.clone()), origin).take(MOST_REFERENCES)
    }

    pub fn name(&self) -> Option<String> {
        self.lineage().find_map(|entry| entry.text(entry.own(gimli::DW_AT_name)?))
    }

    /// `None` is `void`.
    pub fn kind(&self) -> Option<Self> {
        self.lineage().find_map(|entry| entry.follow(gimli::DW_AT_type))
    }

    fn ranges(&self) -> Vec<gimli::Range> {
        let mut ranges = self.unit.entry(self.offset).and_then(|entry| self.unit().die_ranges(&entry)).ok();
        std::iter::from_fn(|| ranges.as_mut()?.next().ok()?).collect()
    }

    pub fn children(&self) -> Vec<Self> {
        let (mut children, Ok(mut tree)) = (Vec::new(), self.unit.entries_tree(Some(self.offset))) else {
            return Vec::new();
        };
        let mut nodes = tree.root().map(|root| root.children());
        while let Some(node) = nodes.as_mut().ok().and_then(|nodes| nodes.next().ok()?) {
            children.push(Self { offset: node.entry().offset(), ..self.clone() });
        }
        children
    }

    pub fn expression(&self, name: gimli::DwAt, address: ModuleAddress) -> Option<Expression<DwarfReader>> {
        let value = self.own(name)?;
        value.exprloc_value().or_else(|| {
            let mut list = self.unit().attr_locations(value).ok()??;
            std::iter::from_fn(|| list.next().ok()?)
                .find(|entry| (entry.range.begin..entry.range.end).contains(&address.0))
                .map(|entry| entry.data)
        })
    }

    pub fn operations(&self, expression: Expression<DwarfReader>) -> Option<Vec<Operation<DwarfReader>>> {
        let mut operations = expression.operations(self.unit.encoding());
        std::iter::from_fn(|| operations.next().transpose()).take(MOST_OPERATIONS).collect::<Result<_, _>>().ok()
    }

    /// The address of a variable that has the same one for the whole run.
    pub fn static_address(&self) -> Option<ModuleAddress> {
        match self.operations(self.own(gimli::DW_AT_location)?.exprloc_value()?)?[..] {
            [Operation::Address { address }] => Some(ModuleAddress(address)),
            [Operation::AddressIndex { index }] => self.unit().address(index).ok().map(ModuleAddress),
            _ => None,
        }
    }

    /// A member's offset, and for a bit-field its first bit from there and its width. A virtual base has none.
    pub fn position(&self, size: u32) -> Option<(u32, Option<(u8, u8)>)> {
        let offset = self.own(gimli::DW_AT_data_member_location).map_or(Some(0), |offset| offset.udata_value())?;
        let width = self.number(gimli::DW_AT_bit_size);
        // Before DWARF 4, bits count from the top of the word that holds them.
        let from_top = self.own(gimli::DW_AT_bit_offset).and_then(constant).map(|above| {
            let word = self.number(gimli::DW_AT_byte_size).unwrap_or(size.into());
            word.wrapping_mul(8).wrapping_sub(above as u64).wrapping_sub(width.unwrap_or(0))
        });
        let bit =
            offset.wrapping_mul(8).wrapping_add(self.number(gimli::DW_AT_data_bit_offset).or(from_top).unwrap_or(0));
        Some(((bit / 8) as u32, width.map(|width| (bit as u8 % 8, width.clamp(1, 64) as u8))))
    }

    /// The entry of its unit.
    pub fn root(&self) -> Option<Self> {
        self.debug.entry((self.supplementary, start(&self.unit.header)))
    }

    /// Every entry of the unit.
    pub fn descendants(&self) -> Vec<Self> {
        let mut entries = self.unit.entries();
        std::iter::from_fn(|| Some(Self { offset: entries.next_dfs().ok()??.1.offset(), ..self.clone() })).collect()
    }
}
