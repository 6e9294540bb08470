//! A function's arguments, variables and result: their types, and where they are.

mod described;
mod formula;
mod signature;

use std::rc::Rc;

use model::ModuleAddress;

use self::described::{Moment, Site, has_one_location};
pub use self::formula::{Formula, Operator};
pub use self::signature::{Callee, Signature};
use crate::arch::{Architecture, Native};
use crate::dwarf::{Entry, Key};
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
    let site = site_within(*scopes.first()?, address, debug, false);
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

fn site_within<'a>(function: Entry<'a>, address: ModuleAddress, debug: &'a DebugInfo, is_start: bool) -> Site<'a> {
    let frame =
        debug.elf().cfa_at(debug.file(), address).and_then(|(register, offset)| match Native::register(register.0)? {
            (Storage::General(number), _) => Some((number, offset)),
            _ => None,
        });
    Site { elf: debug.elf(), function, address, moment: Moment::Inside { frame, starts_call: is_start } }
}

/// The arguments of an inlined call at one of its starts, in order. One whose location is not known may have a formula.
pub fn inlined_arguments(
    call: Key,
    address: ModuleAddress,
    debug: &DebugInfo,
    types: &Types,
) -> Option<Vec<(Variable, Option<Formula>)>> {
    let (dwarf, is_parameter) = (debug.dwarf()?, |it: &Entry<'_>| it.tag() == gimli::DW_TAG_formal_parameter);
    let (call, site) = (dwarf.entry(call)?, site_within(dwarf.function_holding(address)?, address, debug, true));
    let (given, function) = (call.children(), call.follow(gimli::DW_AT_abstract_origin)?);
    let argument = |declared: Entry<'_>| {
        let own = given.iter().find(|it| it.lineage().any(|origin| origin.key() == declared.key()));
        let kind = types.of(declared.kind());
        let location = own.map_or(Location::OptimisedOut, |&own| site.locate(own, kind.size));
        let formula = own
            .filter(|_| matches!(location, Location::Unknown) && kind.size <= 8)
            .and_then(|&own| site.formula(own, kind.size as u8));
        (Variable { name: declared.name().unwrap_or_default(), kind, location }, formula)
    };
    Some(function.children().into_iter().filter(is_parameter).map(argument).collect())
}
