//! Microsoft's convention, for functions that are declared `ms_abi`. Each argument has one word, by its position.

use std::rc::Rc;

use super::{RAX, RCX, RDX, RSP};
use crate::arch::supply::{RETURNED_IN_MEMORY, is_never_copied};
use crate::arch::{Call, Rules};
use crate::location::{Location, Storage};
use crate::types::{Kind, Type};

const REGISTERS: [u8; 4] = [RCX, RDX, 8, 9];

pub(super) fn call(rules: Rules, parameters: &[Rc<Type>], result: Option<&Type>) -> Call {
    let is_word = |kind: &Type| matches!(kind.size, 1 | 2 | 4 | 8) && !is_never_copied(kind, rules);
    let is_float = |kind: &Type| matches!(kind.kind, Kind::Float) && is_word(kind);
    // gcc takes some of these for the number that they hold, and clang does not.
    let is_short_vector = |kind: &Type| matches!(kind.kind, Kind::Array { is_vector: true, .. }) && is_word(kind);
    let result = result.map_or(Location::Unknown, |kind| match kind.size {
        _ if is_short_vector(kind) => Location::Unknown,
        size if is_float(kind) => Location::whole(Storage::Vector(0).at(0), size),
        size if is_word(kind) => Location::whole(Storage::General(RAX).at(0), size),
        // gcc and clang differ on the large scalars.
        _ if kind.is_scalar() && !rules.doubts_mean_memory => Location::Unknown,
        _ => RETURNED_IN_MEMORY,
    });
    let result_pointer = (result == RETURNED_IN_MEMORY).then_some(Storage::General(RCX));
    let pass = |(position, kind): (usize, &Rc<Type>)| {
        let source = match REGISTERS.get(position) {
            Some(_) if is_float(kind) => Storage::Vector(position as u8).at(0),
            Some(&register) => Storage::General(register).at(0),
            None => Storage::Memory(RSP).at(8 + 8 * position as i64),
        };
        match kind.size {
            0 => Location::Unknown,
            size if is_word(kind) => Location::whole(source, size),
            _ => Location::Indirect(source),
        }
    };
    let parameters = (usize::from(result_pointer.is_some())..).zip(parameters).map(pass).collect();
    Call { parameters, result, result_pointer }
}
