//! Rust's own convention. It is not specified and has changed, so this is what rustc does today, and an argument's place
//! counts only where DWARF or the code bears it out.
//!
//! A value that is one or two scalars is passed as those. Any other goes as an integer if it fits a word, and else by
//! its address. A value with no size is not passed, and the argument that `#[track_caller]` adds comes last.

use std::rc::Rc;

use super::supply::{RETURNED_IN_MEMORY, Supply};
use super::{Call, Rules};
use crate::location::{Location, Piece};
use crate::types::{Form, Kind, Part, Type};

fn is_float(part: &Part<'_>) -> bool {
    matches!(part.kind.kind, Kind::Float)
}

/// The one or two scalars that make up a value, if rustc sees it so.
fn scalars(kind: &Type, rules: Rules) -> Option<Vec<Part<'_>>> {
    let mut parts = kind.all_parts()?;
    parts.retain(|part| part.size > 0);
    // A struct with one field is passed as that field, unless it is `repr(C)`, which a tuple never is.
    let is_in_doubt = |part: &Part<'_>| match &part.kind.kind {
        Kind::Record { form: Form::Struct | Form::Union, members, .. } if !part.kind.name.starts_with('(') => {
            members.iter().any(|it| it.kind.size == part.size && it.kind.is_scalar())
        }
        _ => false,
    };
    let is_array = |part: &Part<'_>| matches!(part.kind.kind, Kind::Array { .. });
    let is_enum = matches!(kind.kind, Kind::Record { form: Form::Variants, .. });
    if parts.iter().any(|part| is_array(part) || (rules.doubts_mean_memory && !is_enum && is_in_doubt(part))) {
        return None;
    }
    // The variants of an enum share their scalars.
    parts.retain(|part| part.kind.is_scalar());
    parts.sort_by_key(|part| part.offset);
    parts.dedup_by_key(|part| (part.offset, part.size, is_float(part)));
    let is_unpadded = match parts[..] {
        [only] => only.size == kind.size,
        [first, second] => {
            let widest = first.size.max(second.size);
            (first.offset, second.offset, kind.size, kind.alignment) == (0, widest, 2 * widest, widest)
        }
        _ => false,
    };
    is_unpadded.then_some(parts)
}

/// `None` if the value goes by its address.
fn by_value(supply: &mut Supply, kind: &Type, scalars: Option<Vec<Part<'_>>>) -> Option<Vec<Piece>> {
    let mut pass = |part: Part<'_>| {
        let source = match part.size {
            size if is_float(&part) => supply.vector(size),
            16 if supply.has_aligned_pair() => return supply.halves(part.offset),
            16 => supply.stack(16, 16),
            _ => supply.word(),
        };
        vec![Piece { start: part.offset, size: part.size, source }]
    };
    match (scalars, kind.size) {
        (Some(scalars), _) => Some(scalars.into_iter().flat_map(&mut pass).collect()),
        (None, 0) => Some(Vec::new()),
        (None, size @ ..=8) => Some(vec![Piece { start: 0, size, source: supply.word() }]),
        (None, _) => None,
    }
}

pub(super) fn call(rules: Rules, parameters: &[Rc<Type>], result: Option<&Type>) -> Call {
    let returned = |kind: &Type| {
        let scalars = scalars(kind, rules).filter(|_| kind.size <= 16);
        match by_value(&mut Supply::for_result(), kind, scalars) {
            _ if !kind.has_layout() => (Location::Unknown, rules.doubts_mean_memory),
            Some(pieces) => (Location::Direct(pieces), false),
            None => (RETURNED_IN_MEMORY, true),
        }
    };
    let (result, is_in_memory) = result.map_or((Location::Unknown, false), returned);
    Supply::call(result, is_in_memory, parameters, |supply, kind| {
        let pieces = by_value(supply, kind, scalars(kind, rules));
        kind.has_layout().then(|| pieces.map_or_else(|| Location::Indirect(supply.word()), Location::Direct))
    })
}
