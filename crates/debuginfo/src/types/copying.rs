//! Whether a C++ class is "trivial for the purposes of calls", in the Itanium ABI's words.

use gimli::AttributeValue;

use super::{Copying, underlying};
use crate::dwarf::Entry;

/// clang says so. For gcc it follows from what the class declares, and from `of_parts`: its bases and members.
pub(super) fn of_class(class: Entry<'_>, name: &str, of_parts: Copying) -> Copying {
    match class.own(gimli::DW_AT_calling_convention) {
        Some(AttributeValue::CallingConvention(gimli::DW_CC_pass_by_reference)) => return Copying::NonTrivial,
        Some(AttributeValue::CallingConvention(gimli::DW_CC_pass_by_value)) => return Copying::Trivial,
        _ => {}
    }
    let constructor = name.split('<').next().unwrap_or(name);
    let (mut copying, mut is_deleted, mut is_allowed) = (of_parts, false, false);
    for member in class.children() {
        if matches!(member.own(gimli::DW_AT_virtuality), Some(AttributeValue::Virtuality(it)) if it.0 != 0) {
            return Copying::NonTrivial;
        }
        let is_method = member.tag() == gimli::DW_TAG_subprogram;
        let Some(method) = is_method.then(|| member.name()).flatten() else { continue };
        let has = |attribute| member.own(attribute).is_some();
        let is_written = !has(gimli::DW_AT_deleted)
            && !has(gimli::DW_AT_artificial)
            && member.number(gimli::DW_AT_defaulted) != Some(gimli::DW_DEFAULTED_in_class.0.into());
        if method.starts_with('~') && is_written {
            return Copying::NonTrivial;
        } else if method != constructor && method != "operator=" {
            continue;
        }
        let mut parameters = member
            .children()
            .into_iter()
            .filter(|it| it.tag() == gimli::DW_TAG_formal_parameter && it.own(gimli::DW_AT_artificial).is_none());
        let Some(reference) = parameters.next().and_then(|first| underlying(first.kind())) else { continue };
        let moves = reference.tag() == gimli::DW_TAG_rvalue_reference_type;
        let referred =
            underlying(reference.kind()).filter(|_| moves || reference.tag() == gimli::DW_TAG_reference_type);
        let Some(referred) = referred.filter(|it| it.name().is_some_and(|its| its == name)) else { continue };
        if method != constructor {
            // A move assignment deletes the copy constructor that the compiler would have written.
            is_deleted |= moves && !has(gimli::DW_AT_artificial);
        } else if parameters.next().is_some() || referred.key() != class.key() {
            // It copies if the other parameters have defaults, which DWARF does not tell, and if the class is this one.
            copying = copying.max(if is_written { Copying::Doubtful } else { Copying::Trivial });
        } else if is_written {
            return Copying::NonTrivial;
        } else {
            is_deleted |= has(gimli::DW_AT_deleted);
            is_allowed |= !has(gimli::DW_AT_deleted);
        }
    }
    if is_deleted && !is_allowed { Copying::NonTrivial } else { copying }
}

/// gcc leaves a definition to another unit only for a class with virtual parts. clang does so for many more.
pub(super) fn of_declared(class: Entry<'_>, name: &str) -> Copying {
    let is_known = name.starts_with("basic_string<") || class.producer().starts_with("GNU C++");
    if is_known { Copying::NonTrivial } else { Copying::Doubtful }
}
