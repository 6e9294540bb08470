//! An object's maps and global variables.

use std::sync::Arc;

use object::{Object as _, ObjectSection, ObjectSymbol, SectionIndex, SectionKind, SymbolKind};
use rustc_hash::FxHashMap;

use super::btf::Btf;
use super::{Content, Elf, Loaded, Object, damaged, refuse};
use crate::MapId;
use crate::maps::{Home, Map, Shape};
use crate::types::Type;

pub(super) const USDT_SPECIFICATIONS: &str = "__bpf_usdt_specs";
/// For a perf event array, whose size libbpf leaves to its caller.
pub(super) const DEFAULT_RING: u32 = 8 << 20;

/// What relocations can lead to.
#[derive(Default)]
pub(super) struct Data {
    /// By the section and offset of the definition.
    pub maps: FxHashMap<(SectionIndex, u64), MapId>,
    pub sections: FxHashMap<SectionIndex, MapId>,
}

pub(super) fn add(object: &mut Object, map: Map) -> MapId {
    object.program.maps.push(map);
    MapId(object.program.maps.len() - 1)
}

pub(super) fn load(elf: &Elf, mut btf: Option<&mut Btf>, object: &mut Object) -> Loaded<Data> {
    let mut data = Data::default();
    let variables = btf.as_ref().map(|btf| btf.variables()).unwrap_or_default();
    for section in elf.sections().filter(|section| section.size() != 0) {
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
    for symbol in elf.symbols().filter(|symbol| symbol.kind() == SymbolKind::Data) {
        let Some(section) = symbol.section_index().and_then(|index| elf.section_by_index(index).ok()) else { continue };
        let (name, section_name) = (symbol.name().map_err(damaged)?, section.name().map_err(damaged)?);
        let described = btf.as_deref_mut().zip(variables.get(name).copied());
        if section_name == ".maps" {
            let Some((btf, definition)) = described else {
                return refuse(format!("the map `{name}` has no type information"), "compile with -g");
            };
            data.maps.insert((section.index(), symbol.address()), define_map(name, btf, definition, object)?);
        } else if let Some(&map) = data.sections.get(&section.index())
            && !object.program.maps[map.0].read_only
            && [".data", ".bss"].iter().any(|prefix| section_name.starts_with(prefix))
        {
            let size = symbol.size().min(section.size()) as u32;
            let kind = described.map_or_else(|| untyped(size), |(btf, id)| btf.convert(id, &mut object.records));
            object.contents.push((name.into(), map, Content::Variable(symbol.address() as u32, kind)));
        }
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

fn define_map(name: &str, btf: &mut Btf, definition: u32, object: &mut Object) -> Loaded<MapId> {
    let records = &mut object.records;
    let [key, value] = [("key", "key_size"), ("value", "value_size")].map(|(typed, sized)| {
        let kind = btf.map_type(definition, typed).map(|id| btf.convert(id, records));
        kind.or(btf.map_number(definition, sized).map(untyped))
    });
    let [key_size, value_size] = [&key, &value].map(|kind| kind.as_ref().map_or(0, |kind| records.size(kind)));
    let capacity = btf.map_number(definition, "max_entries").unwrap_or(0);
    // The numbers are those of the kernel's `enum bpf_map_type`. What it keeps for each CPU is kept for each thread.
    let (home, shape) = match btf.map_number(definition, "type").unwrap_or(0) {
        1 => (Home::Shared, Shape::HASH),
        2 => (Home::Shared, Shape::Array),
        5 => (Home::Thread, Shape::HASH),
        6 => (Home::Thread, Shape::Array),
        9 => (Home::Shared, Shape::EVICTING_HASH),
        10 => (Home::Thread, Shape::EVICTING_HASH),
        number @ (4 | 27) => {
            let mut kinds: Vec<Type> = value.filter(|_| number == 27).into_iter().collect();
            let structs: Vec<Type> = btf.structs().into_iter().map(|id| btf.convert(id, records)).collect();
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
