//! Finds types by their names. This reads every unit, so it is put off until a name is asked for.

use std::cell::OnceCell;

use rustc_hash::{FxHashMap, FxHashSet};

use super::{MOST_LEVELS, underlying};
use crate::dwarf::{Dwarf, Entry, Key, constant};

#[derive(Default)]
pub(super) struct Names {
    /// By names such as `struct request` and `request_t`. A class counts as a struct.
    plain: FxHashMap<String, Namesakes>,
    /// By names with their scopes, since two namespaces may each have a type of one name.
    defined: FxHashMap<String, Namesakes>,
    declared: FxHashMap<Key, String>,
}

/// Most are one type that many units repeat, but each unit is free to mean its own.
#[derive(Default)]
struct Namesakes {
    all: Vec<Key>,
    by_layout: OnceCell<Vec<Vec<Key>>>,
}

impl Namesakes {
    fn by_layout(&self, dwarf: &Dwarf) -> &[Vec<Key>] {
        self.by_layout.get_or_init(|| {
            let mut entries: Vec<_> = self.all.iter().filter_map(|&key| dwarf.entry(key)).collect();
            // A typedef may lead to a mere declaration in some units.
            let is_defined = |entry: &Entry<'_>| underlying(Some(*entry)).is_none_or(|it| !is_declaration(it));
            if entries.iter().any(is_defined) {
                entries.retain(is_defined);
            }
            let (mut groups, mut places) = (Vec::new(), FxHashMap::default());
            for entry in entries {
                let place = *places.entry(layout(entry)).or_insert(groups.len());
                groups.resize(groups.len().max(place + 1), Vec::new());
                groups[place].push(entry.key());
            }
            groups
        })
    }
}

fn is_declaration(entry: Entry<'_>) -> bool {
    entry.own(gimli::DW_AT_declaration).or_else(|| entry.own(gimli::DW_AT_signature)).is_some()
}

/// A text that is the same for two types whose members have the same names, places and sorts.
fn layout(entry: Entry<'_>) -> String {
    // Compilers have different names for the base types.
    let sort = |kind: Option<Entry<'_>>| match underlying(kind) {
        Some(base) if base.tag() == gimli::DW_TAG_base_type => {
            format!("{:?} {:?}", base.own(gimli::DW_AT_encoding), base.number(gimli::DW_AT_byte_size))
        }
        other => other.and_then(|it| it.name()).unwrap_or_default(),
    };
    let Some(kind) = underlying(Some(entry)) else { return String::new() };
    let parts = kind.children().into_iter().filter(|part| {
        matches!(part.tag(), gimli::DW_TAG_member | gimli::DW_TAG_inheritance | gimli::DW_TAG_enumerator)
            && !is_declaration(*part)
            && part.own(gimli::DW_AT_artificial).is_none()
    });
    let part =
        |it: Entry<'_>| (it.name(), it.position(0), it.own(gimli::DW_AT_const_value).map(constant), sort(it.kind()));
    // Only some compilers give a pointer its size.
    let size = kind.number(gimli::DW_AT_byte_size).unwrap_or(8);
    format!("{} {size} {:?}", sort(Some(kind)), parts.map(part).collect::<Vec<_>>())
}

impl Names {
    pub fn new(dwarf: &Dwarf) -> Self {
        let mut names = Self::default();
        dwarf.roots().for_each(|root| names.add(root, "", 0));
        names
    }

    /// `None` also if the units do not agree on one.
    pub fn definition(&self, dwarf: &Dwarf, declaration: Key) -> Option<Key> {
        let groups = self.defined.get(self.declared.get(&declaration)?)?.by_layout(dwarf);
        if let [only] = groups { Some(only[0]) } else { None }
    }

    /// One type for each layout that the name may mean in `function`.
    pub fn meanings(&self, dwarf: &Dwarf, name: &str, function: Option<Entry<'_>>) -> Vec<Key> {
        let namesakes = self.plain.get(name).or_else(|| self.plain.get(&format!("struct {name}")));
        let groups = namesakes.map_or(&[][..], |it| it.by_layout(dwarf));
        let unit = |entry: Entry<'_>| Some(entry.root()?.key());
        let within = |units: FxHashSet<Option<Key>>| {
            let is_within =
                |group: &&Vec<Key>| group.iter().any(|&key| units.contains(&dwarf.entry(key).and_then(unit)));
            Some(groups.iter().filter(is_within).map(|group| group[0]).collect::<Vec<_>>()).filter(|it| !it.is_empty())
        };
        // After link-time optimisation, a function's origin is in the unit of its source.
        let root = function.filter(|_| groups.len() > 1).and_then(|function| function.lineage().last()?.root());
        let near = root.and_then(|root| {
            // `dwz` and type units move a unit's types to others.
            let used = |entry: Entry<'_>| {
                [gimli::DW_AT_type, gimli::DW_AT_import].into_iter().find_map(|name| entry.follow(name)).and_then(unit)
            };
            within([unit(root)].into_iter().collect()).or_else(|| within(root.descendants().map(used).collect()))
        });
        near.unwrap_or_else(|| groups.iter().map(|group| group[0]).collect())
    }

    fn add(&mut self, scope: Entry<'_>, path: &str, level: u32) {
        for entry in scope.children().into_iter().take_while(|_| level < MOST_LEVELS) {
            let keyword = match entry.tag() {
                gimli::DW_TAG_structure_type | gimli::DW_TAG_class_type => Some("struct "),
                gimli::DW_TAG_union_type => Some("union "),
                gimli::DW_TAG_enumeration_type => Some("enum "),
                gimli::DW_TAG_typedef => Some(""),
                gimli::DW_TAG_subprogram if entry.own(gimli::DW_AT_declaration).is_some() => continue,
                gimli::DW_TAG_namespace | gimli::DW_TAG_subprogram | gimli::DW_TAG_lexical_block => None,
                _ => continue,
            };
            let name = entry.name().or_else(|| entry.follow(gimli::DW_AT_signature)?.name()).unwrap_or_default();
            // gcc's type units define a class at their top level, and declare it in its namespace.
            let declared = entry.follow(gimli::DW_AT_specification).and_then(|it| self.declared.get(&it.key()));
            let declared = declared.and_then(|declared| declared.strip_prefix(keyword?));
            let path = declared.map_or_else(|| format!("{path}::{name}"), String::from);
            self.add(entry, &path, level + 1);
            let Some(keyword) = keyword.filter(|_| !name.is_empty()) else { continue };
            if is_declaration(entry) {
                self.declared.insert(entry.key(), format!("{keyword}{path}"));
            } else {
                self.plain.entry(format!("{keyword}{name}")).or_default().all.push(entry.key());
                self.defined.entry(format!("{keyword}{path}")).or_default().all.push(entry.key());
            }
        }
    }
}
