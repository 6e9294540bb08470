//! Names a C++ function by its declaration. gcc gives no linked name to one that is local to its unit, and where it is
//! inlined it has no symbol either.

use gimli::DwLang;

use crate::dwarf::Entry;
use crate::types::underlying;

/// Scopes and types that nest deeper are taken for a loop.
const MOST_LEVELS: usize = 32;
/// From C++98 to C++20.
const CPP: [DwLang; 6] = [DwLang(0x04), DwLang(0x19), DwLang(0x1a), DwLang(0x21), DwLang(0x2a), DwLang(0x2b)];

/// Its name with its scopes, and its parameter list, which is empty if a type cannot be spelt.
pub(crate) fn declared(declaration: Entry<'_>) -> Option<(String, String)> {
    // One that is external and has no linked name is `extern "C"`.
    let is_local = declaration.own(gimli::DW_AT_external).is_none();
    (is_local && CPP.contains(&declaration.language()?)).then_some(())?;
    Some((qualified(declaration)?, parameters(declaration).unwrap_or_default()))
}

fn qualified(entry: Entry<'_>) -> Option<String> {
    let scopes = std::iter::successors(entry.scope(), Entry::scope).take(MOST_LEVELS);
    Some(scopes.fold(entry.name()?, |inner, scope| {
        let nameless = match scope.tag() {
            gimli::DW_TAG_namespace => "(anonymous namespace)",
            _ if inner.starts_with("operator()") => "{lambda}",
            _ => "{unnamed type}",
        };
        format!("{}::{inner}", scope.name().as_deref().unwrap_or(nameless))
    }))
}

fn parameters(declaration: Entry<'_>) -> Option<String> {
    let unpack = |it: Entry<'_>| it.tag() == gimli::DW_TAG_GNU_formal_parameter_pack;
    let entries = declaration.children().into_iter().flat_map(|it| if unpack(it) { it.children() } else { vec![it] });
    let (mut list, mut qualifier) = (Vec::new(), "");
    for entry in entries {
        let kind = underlying(entry.kind());
        match entry.tag() {
            gimli::DW_TAG_unspecified_parameters => list.push("...".into()),
            gimli::DW_TAG_formal_parameter if entry.own(gimli::DW_AT_artificial).is_none() => {
                list.push(spelt(kind, 0)?)
            }
            gimli::DW_TAG_formal_parameter if kind?.kind().is_some_and(|it| it.tag() == gimli::DW_TAG_const_type) => {
                qualifier = " const"
            }
            _ => {}
        }
    }
    let references = [(gimli::DW_AT_reference, " &"), (gimli::DW_AT_rvalue_reference, " &&")];
    let reference = references.iter().find(|it| declaration.own(it.0).is_some()).map_or("", |it| it.1);
    // With only line tables, every function seems to have no parameters.
    let has_types = !list.is_empty() || !qualifier.is_empty() || declaration.kind().is_some();
    has_types.then(|| format!("({}){qualifier}{reference}", list.join(", ")))
}

/// As a demangler would. Arrays and functions are not spelt.
fn spelt(kind: Option<Entry<'_>>, level: usize) -> Option<String> {
    let Some(kind) = kind else { return Some("void".into()) };
    let suffix = match kind.tag() {
        _ if level > MOST_LEVELS => return None,
        gimli::DW_TAG_typedef | gimli::DW_TAG_restrict_type => "",
        gimli::DW_TAG_const_type => " const",
        gimli::DW_TAG_volatile_type => " volatile",
        gimli::DW_TAG_pointer_type => "*",
        gimli::DW_TAG_reference_type => "&",
        gimli::DW_TAG_rvalue_reference_type => "&&",
        _ => return qualified(kind),
    };
    Some(spelt(kind.kind(), level + 1)? + suffix)
}
