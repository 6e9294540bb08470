//! The convention of C and C++: "Parameter passing" in the Procedure Call Standard for the Arm 64-bit Architecture.

use std::rc::Rc;

use super::Aarch64;
use crate::arch::supply::{RETURNED_IN_MEMORY, Supply, is_never_copied};
use crate::arch::{Architecture, Call, Compiler, Rules};
use crate::location::{Location, Piece};
use crate::types::{Form, Kind, Type};

/// What one vector register holds. Short vectors of one size count as one type.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Unit {
    Float(u32),
    Decimal(u32),
    Vector(u32),
}

enum Class {
    /// A register for each part of this size: a float, a short vector, or up to four that are alike.
    Vectors(u32),
    /// A register for each word of so many bytes.
    General(u32),
    /// The address of a copy.
    Address,
}

/// The one unit that fills a type without padding. The inner `None` is for a type with no size.
fn unit(kind: &Type) -> Option<Option<Unit>> {
    match &kind.kind {
        Kind::Float => Some(Some(Unit::Float(kind.size))),
        Kind::Decimal => Some(Some(Unit::Decimal(kind.size))),
        Kind::Array { is_vector: true, .. } => matches!(kind.size, 8 | 16).then_some(Some(Unit::Vector(kind.size))),
        Kind::Array { element, length: Some(1..), .. } => unit(element),
        Kind::Record { form: form @ (Form::Struct | Form::Union), members, .. } => {
            let (mut found, mut filled) = (None, 0u32);
            // An empty base takes no room, and nor does an empty member that has no address of its own.
            for member in members.iter().filter(|member| !is_empty(&member.kind)) {
                let Some(own) = unit(&member.kind)? else { continue };
                Some(()).filter(|()| *found.get_or_insert(own) == own)?;
                filled = member.kind.size.max(if *form == Form::Union { filled } else { filled + member.kind.size });
            }
            (filled == kind.size).then_some(found)
        }
        _ => None,
    }
}

fn is_empty(kind: &Type) -> bool {
    match &kind.kind {
        Kind::Record { members, .. } => members.iter().all(|member| is_empty(&member.kind)),
        Kind::Array { element, is_vector: false, .. } => is_empty(element),
        _ => false,
    }
}

/// `None` if too little is known of the type.
fn classify(kind: &Type, rules: Rules) -> Option<Class> {
    if is_never_copied(kind, rules) && !matches!(kind.kind, Kind::Unknown) || kind.size > 4 * 16 {
        return Some(Class::Address);
    }
    let has_bit_field = kind.all_parts()?.iter().any(|part| part.is_bit_field);
    Some(match (unit(kind).flatten().filter(|_| !has_bit_field), &kind.kind) {
        (Some(Unit::Float(size) | Unit::Decimal(size) | Unit::Vector(size)), _) if kind.size <= 4 * size => {
            Class::Vectors(size)
        }
        // Compilers differ on tiny vectors, and a scalable one has no size.
        (_, Kind::Array { is_vector: true, .. }) if kind.size < 8 => return None,
        // clang gives an empty class one register, however it is aligned.
        _ if matches!(rules.compiler, Compiler::Clang { version: ..21 }) && is_empty(kind) => {
            Class::General(kind.size.min(8))
        }
        _ if kind.size > 16 => Class::Address,
        _ => Class::General(kind.size),
    })
}

/// An alignment that is given to a whole struct does not count. DWARF does not say whether a struct is packed.
fn alignment(kind: &Type, rules: Rules) -> u32 {
    let may_be_packed = rules.doubts_mean_memory && matches!(kind.kind, Kind::Record { .. });
    if kind.natural_alignment >= 16 && !may_be_packed { 16 } else { 8 }
}

fn pass(supply: &mut Supply, kind: &Type, rules: Rules) -> Option<Location> {
    let alignment = alignment(kind, rules);
    // Once an argument has gone to the stack, no later one gets a register of its kind.
    let size = match classify(kind, rules)? {
        Class::Address => return Some(Location::Indirect(supply.word())),
        Class::Vectors(unit) if supply.has(0, (kind.size / unit) as usize) => {
            let piece = |start| Piece { start, size: unit, source: supply.vector(unit) };
            return Some(Location::Direct((0..kind.size).step_by(unit as usize).map(piece).collect()));
        }
        Class::Vectors(_) => {
            supply.vectors = Aarch64::VECTOR_ARGUMENTS;
            kind.size
        }
        Class::General(size) => {
            let is_pair = size > 8 && alignment == 16;
            if if is_pair { supply.has_aligned_pair() } else { supply.has(size.div_ceil(8) as usize, 0) } {
                let piece = |start| Piece { start, size: (size - start).min(8), source: supply.word() };
                return Some(Location::Direct((0..size).step_by(8).map(piece).collect()));
            }
            supply.general = &[];
            size
        }
    };
    Some(Location::whole(supply.stack(size, alignment), size))
}

/// A result is where it would be as the first argument, or else in memory.
pub(super) fn call(rules: Rules, parameters: &[Rc<Type>], result: Option<&Type>) -> Call {
    let returned = |kind| match pass(&mut Supply::for_result(), kind, rules) {
        Some(Location::Indirect(_)) => RETURNED_IN_MEMORY,
        other => other.unwrap_or(Location::Unknown),
    };
    let result = result.map_or(Location::Unknown, returned);
    let is_in_memory = result == RETURNED_IN_MEMORY;
    Supply::call(result, is_in_memory, parameters, |supply, kind| pass(supply, kind, rules))
}
