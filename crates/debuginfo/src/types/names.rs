//! Finds types by their names. This reads every unit, so it is put off until a name is asked for.

use rustc_hash::FxHashMap;

use super::MOST_LEVELS;
use crate::dwarf::{Dwarf, Entry, Key};

#[derive(Default)]
pub(super) struct Names {
    /// By names such as `struct request` and `request_t`. A class counts as a struct.
    pub plain: FxHashMap<String, Key>,
    /// By names with their scopes, since two namespaces may each have a type of one name.
    defined: FxHashMap<String, Key>,
    declared: FxHashMap<Key, String>,
}

impl Names {
    pub fn new(dwarf: &Dwarf) -> Self {
        let mut names = Self::default();
        dwarf.roots().for_each(|root| names.add(root, "", 0));
        names
    }

    pub fn definition(&self, declaration: Key) -> Option<Key> {
        self.defined.get(self.declared.get(&declaration)?).copied()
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
            let name = entry.name().unwrap_or_default();
            let path = format!("{path}::{name}");
            self.add(entry, &path, level + 1);
            let Some(keyword) = keyword.filter(|_| !name.is_empty()) else { continue };
            if entry.own(gimli::DW_AT_declaration).is_some() {
                self.declared.insert(entry.key(), format!("{keyword}{path}"));
            } else {
                self.plain.entry(format!("{keyword}{name}")).or_insert(entry.key());
                self.defined.entry(format!("{keyword}{path}")).or_insert(entry.key());
            }
        }
    }
}
