//! Spells types as C does, with their typedefs and qualifiers.

use model::ModuleAddress;

use super::MOST_LEVELS;
use crate::dwarf::{Dwarf, Entry};

/// The name and the type of each parameter and variable in scope at an address, the innermost first.
pub fn declarations_at(dwarf: &Dwarf, address: ModuleAddress) -> Vec<(String, String)> {
    let entries = dwarf.scopes(address).into_iter().rev().flat_map(|scope| scope.children());
    let variables = entries.filter(|it| matches!(it.tag(), gimli::DW_TAG_formal_parameter | gimli::DW_TAG_variable));
    variables.filter_map(|variable| Some((variable.name()?, spelled(variable.kind(), 0)))).collect()
}

fn spelled(kind: Option<Entry<'_>>, level: u32) -> String {
    let Some(kind) = kind.filter(|_| level < MOST_LEVELS) else { return "void".into() };
    let inner = || spelled(kind.kind(), level + 1);
    let tagged = |keyword: &str| format!("{keyword} {}", kind.name().unwrap_or("<anonymous>".into()));
    let qualified = |word: &str| match inner() {
        pointer if pointer.ends_with('*') => format!("{pointer} {word}"),
        value => format!("{word} {value}"),
    };
    match kind.tag() {
        gimli::DW_TAG_pointer_type => inner() + "*",
        gimli::DW_TAG_reference_type => inner() + "&",
        gimli::DW_TAG_rvalue_reference_type => inner() + "&&",
        gimli::DW_TAG_array_type => inner() + "[]",
        gimli::DW_TAG_subroutine_type => inner() + " ()",
        gimli::DW_TAG_const_type => qualified("const"),
        gimli::DW_TAG_volatile_type => qualified("volatile"),
        gimli::DW_TAG_structure_type | gimli::DW_TAG_class_type => tagged("struct"),
        gimli::DW_TAG_union_type => tagged("union"),
        gimli::DW_TAG_enumeration_type => tagged("enum"),
        _ => kind.name().unwrap_or_else(inner),
    }
}
