//! A function's arguments, variables and result: their types, and where they are.

mod described;
mod signature;

use std::rc::Rc;

use model::ModuleAddress;

use self::described::{Moment, Site, has_one_location};
pub use self::signature::{Callee, Signature};
use crate::arch::{Architecture, Native};
use crate::dwarf::Entry;
use crate::location::{Location, Storage};
use crate::symbolizer::DebugInfo;
use crate::types::{Type, Types};

pub struct Variable {
    /// Empty if it has none.
    pub name: String,
    pub kind: Rc<Type>,
    pub location: Location,
}

/// The parameters and variables in scope at an instruction of the function that starts at `entry`, the innermost
/// first. At the entry itself, [`Signature::of`] knows more.
pub fn variables_at(
    address: ModuleAddress,
    entry: ModuleAddress,
    debug: &DebugInfo,
    types: &Types,
) -> Option<Vec<Variable>> {
    let (elf, scopes) = (debug.elf(), debug.dwarf()?.scopes(address));
    let frame = elf.cfa_at(debug.file(), address).and_then(|(register, offset)| match Native::register(register.0)? {
        (Storage::General(number), _) => Some((number, offset)),
        _ => None,
    });
    let site = Site { elf, function: *scopes.first()?, address, moment: Moment::Inside(frame) };
    let is_in_prologue = address - entry < Native::prologue(elf, entry).length;
    let variable = |variable: Entry<'_>| {
        let kind = types.of(variable.kind());
        let location = site.locate(variable, kind.size);
        let is_in_frame = location.pieces().iter().any(|piece| matches!(piece.source.storage, Storage::Memory(_)));
        let is_unset = is_in_prologue && is_in_frame && has_one_location(variable);
        Some(Variable { name: variable.name()?, kind, location: if is_unset { Location::Unknown } else { location } })
    };
    let entries = scopes.iter().rev().flat_map(|scope| scope.children());
    let is_variable = |it: &Entry<'_>| matches!(it.tag(), gimli::DW_TAG_formal_parameter | gimli::DW_TAG_variable);
    Some(entries.filter(is_variable).filter_map(variable).collect())
}
