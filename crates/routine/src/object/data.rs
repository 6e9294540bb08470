//! An object's maps and global variables.

use std::collections::BTreeSet;
use std::sync::Arc;

use object::{Object as _, ObjectSection, ObjectSymbol, SectionIndex, SectionKind, SymbolKind};
use rustc_hash::FxHashMap;

use super::{Content, Elf, Loaded, Object, damaged, refuse};
use crate::MapId;
use crate::arch::{Lifter, Native};
use crate::maps::{Home, Map, Shape};
use crate::types::{Records, Type};

pub(crate) const USDT_SPECIFICATIONS: &str = "__bpf_usdt_specs";
/// For a perf event array, whose size libbpf leaves to its caller.
pub(crate) const DEFAULT_RING: u32 = 8 << 20;

/// One of an object's variables.
#[derive(Clone, Copy)]
pub struct Variable<'a> {
    pub symbol: &'a str,
    pub section: usize,
    pub offset: u64,
    /// The linker would have placed it.
    pub is_common: bool,
}

/// What an object's debug data says of its types.
pub trait Description {
    /// Its name in the source, and its type.
    fn variable(&mut self, variable: Variable, records: &mut Records) -> Option<(String, Type)>;
    /// Whether the optimiser keeps it in another form than its type's, such as a flag for one of two values.
    fn is_reshaped(&self, _: Variable) -> bool {
        false
    }
    /// What a field of a map's definition points at: `__type(name, T)` is a `T *`.
    fn map_field(&mut self, map: Variable, name: &str, records: &mut Records) -> Option<Type>;
    /// The structs that a record of output may be.
    fn structs(&mut self, records: &mut Records) -> Vec<Type>;
}

/// What relocations can lead to.
#[derive(Default)]
pub(crate) struct Data {
    /// By the section and offset of the definition.
    pub maps: FxHashMap<(SectionIndex, u64), MapId>,
    pub sections: FxHashMap<SectionIndex, MapId>,
}

pub(crate) fn add(object: &mut Object, map: Map) -> MapId {
    object.program.maps.push(map);
    MapId(object.program.maps.len() - 1)
}

/// A symbol's section and its offset there. A common one, which the linker would place, counts as a section of its own.
pub(crate) fn section_of(symbol: &object::Symbol) -> Option<(SectionIndex, u64)> {
    let own = || (SectionIndex(usize::MAX - symbol.index().0), 0);
    if symbol.is_common() { Some(own()) } else { symbol.section_index().map(|section| (section, symbol.address())) }
}

/// The sections that `is_taken` holds for are left to the caller.
pub(crate) fn load(
    elf: &Elf,
    description: &mut dyn Description,
    object: &mut Object,
    is_taken: fn(&object::Section) -> bool,
) -> Loaded<Data> {
    let mut data = Data::default();
    for section in elf.sections().filter(|section| section.size() != 0 && !is_taken(section)) {
        let name = section.name().map_err(damaged)?;
        let read_only = matches!(section.kind(), SectionKind::ReadOnlyData | SectionKind::ReadOnlyString);
        if name == "maps" {
            return refuse(
                "the `maps` section is a form that libbpf has dropped",
                "define maps in SEC(\".maps\"), and compile with -g",
            );
        } else if name != ".maps"
            && (read_only || matches!(section.kind(), SectionKind::Data | SectionKind::UninitializedData))
        {
            let size = section.size().min(u32::MAX.into()) as u32;
            let map = Map {
                read_only,
                initial: section.data().map_err(damaged)?.to_vec(),
                ..Map::cell(name, Home::Shared, size)
            };
            data.sections.insert(section.index(), add(object, map));
        }
    }
    // The assembler's labels have no type and no size.
    let is_variable = |symbol: &object::Symbol| {
        matches!(symbol.kind(), SymbolKind::Data | SymbolKind::Label | SymbolKind::Unknown)
            && !symbol.name().is_ok_and(Native::is_mapping_symbol)
    };
    let starts: BTreeSet<_> =
        elf.symbols().filter(is_variable).filter_map(|it| section_of(&it)).map(|it| (it.0.0, it.1)).collect();
    let mut guessed = Vec::new();
    for symbol in elf.symbols().filter(is_variable) {
        let Some((index, offset)) = section_of(&symbol) else { continue };
        let variable = Variable {
            symbol: symbol.name().map_err(damaged)?,
            section: index.0,
            offset,
            is_common: symbol.is_common(),
        };
        let section = elf.section_by_index(index).ok();
        let section = section.map_or(Ok(".bss"), |section| section.name()).map_err(damaged)?;
        if symbol.is_common() {
            let size = symbol.size().clamp(1, u32::MAX.into()) as u32;
            data.sections.insert(index, add(object, Map::cell(variable.symbol, Home::Shared, size)));
        }
        if section == ".maps" {
            data.maps.insert((index, offset), define_map(variable, description, object)?);
        } else if let Some(&map) = data.sections.get(&index)
            && !object.program.maps[map.0].read_only
            && [".data", ".bss"].iter().any(|prefix| section.starts_with(prefix))
        {
            let next = starts.range((index.0, offset.saturating_add(1))..=(index.0, u64::MAX)).next();
            let room = u64::from(object.program.maps[map.0].value_size).saturating_sub(offset);
            let size = if symbol.size() == 0 { next.map_or(room, |next| next.1 - offset) } else { symbol.size() };
            let described = description.variable(variable, &mut object.records);
            if described.is_none() && description.is_reshaped(variable) {
                let name = variable.symbol;
                object.notices.push(format!(
                    "`{name}` is not shown, since the optimiser has reshaped it. Declare it without `static`."
                ));
                continue;
            }
            guessed.extend(described.is_none().then(|| format!("`{}`", variable.symbol)));
            let (name, kind) = described.unwrap_or((variable.symbol.into(), untyped(size.min(room) as u32)));
            object.contents.extend((room != 0).then_some((name, map, Content::Variable(offset as u32, kind))));
        }
    }
    if let [first, others @ ..] = &guessed[..] {
        let subject =
            if others.is_empty() { format!("{first} is") } else { format!("{first} and {} more are", others.len()) };
        object.notices.push(format!(
            "{subject} shown as unsigned, or as bytes, for lack of a type. With -g, a compiler gives one."
        ));
    }
    Ok(data)
}

/// The best guess for something of which only the size is known.
fn untyped(size: u32) -> Type {
    match size {
        1 | 2 | 4 | 8 => Type::integer(size as u8, false),
        _ => Type::Array(Arc::new(Type::integer(1, false)), size),
    }
}

fn define_map(map: Variable, description: &mut dyn Description, object: &mut Object) -> Loaded<MapId> {
    let records = &mut object.records;
    let Some((name, _)) = description.variable(map, records) else {
        return refuse(format!("the map `{}` has no type information", map.symbol), "compile with -g");
    };
    let name = name.as_str();
    // `__uint(name, N)` is an `int (*)[N]`.
    let [number, capacity, key_size, value_size] = ["type", "max_entries", "key_size", "value_size"].map(|field| {
        if let Some(Type::Array(_, number)) = description.map_field(map, field, records) { Some(number) } else { None }
    });
    let [key, value] = [("key", key_size), ("value", value_size)]
        .map(|(field, size)| description.map_field(map, field, records).or(size.map(untyped)));
    let [key_size, value_size] = [&key, &value].map(|kind| kind.as_ref().map_or(0, |kind| records.size(kind)));
    let capacity = capacity.unwrap_or(0);
    // The numbers are those of the kernel's `enum bpf_map_type`. What it keeps for each CPU is kept for each thread.
    let (home, shape) = match number.unwrap_or(0) {
        1 => (Home::Shared, Shape::HASH),
        2 => (Home::Shared, Shape::Array),
        5 => (Home::Thread, Shape::HASH),
        6 => (Home::Thread, Shape::Array),
        9 => (Home::Shared, Shape::EVICTING_HASH),
        10 => (Home::Thread, Shape::EVICTING_HASH),
        number @ (4 | 27) => {
            let mut kinds: Vec<Type> = value.filter(|_| number == 27).into_iter().collect();
            let structs = description.structs(records);
            let is_unique = |kind: &&Type| {
                structs.iter().filter(|other| records.size(other) == records.size(kind)).take(2).count() == 1
            };
            kinds.extend(structs.iter().take(1000).filter(is_unique).cloned());
            let ring = add(object, Map::ring(name, if number == 27 { capacity.max(1) } else { DEFAULT_RING }));
            object.contents.push((name.into(), ring, Content::Structs(kinds)));
            return Ok(ring);
        }
        3 => {
            return refuse(
                format!("`{name}` is a map of programs, through which routines could recurse"),
                "call functions instead",
            );
        }
        number => {
            let help = "use a hash, an array, their per-CPU or LRU forms, a ring buffer or a perf event array";
            return refuse(format!("the map `{name}` has type {number}, which informer does not have"), help);
        }
    };
    let map = add(object, Map::new(name, home, shape, key_size, value_size, capacity));
    if let (Some(key), Some(value), false) = (key, value, name.starts_with("__bpf_usdt")) {
        object.contents.push((name.into(), map, Content::Table { key, value }));
    }
    Ok(map)
}
