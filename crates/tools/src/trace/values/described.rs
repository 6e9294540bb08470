//! A function's parameters and result, from DWARF.

use binary::{Elf, Segment};
use debuginfo::Dwarf;
use debuginfo::arch::{Architecture, Native};
use debuginfo::calls::{Callee, Signature, Variable};
use debuginfo::location::{Location, Piece, Source, Storage};
use debuginfo::types::{Kind, Types};
use engine::ModuleFile;
use model::ModuleAddress;
use patch::arch::ResultRegister;
use patch::{Analysis, Function, Results};
use recording::values::Type;
use rustc_hash::FxHashSet;

use super::Declared;
use super::plan::LONGEST_TEXT;
use super::shown::{Value, reference, shown};

pub(super) struct Described<'a> {
    dwarf: &'a Dwarf,
    types: Types,
    has_gnu_strings: bool,
    local_symbols: FxHashSet<ModuleAddress>,
    results: Results<'a>,
    module: &'a ModuleFile,
    analysis: &'a Analysis<'a>,
}

impl<'a> Described<'a> {
    pub fn new(module: &'a ModuleFile, analysis: &'a Analysis<'a>) -> Option<Self> {
        let imports = module.elf.relocations().iter().filter_map(|relocation| relocation.symbol.as_deref());
        Some(Self {
            dwarf: module.debug.dwarf()?,
            types: Types::default(),
            has_gnu_strings: imports.chain(module.symbols().map(|it| &*it.name)).any(|name| name.contains("__cxx11")),
            local_symbols: module.symbols().filter(|it| it.local).map(|it| it.address).collect(),
            results: Results::new(&module.elf, analysis),
            module,
            analysis,
        })
    }

    pub fn declared(&self, function: &Function) -> Option<Declared> {
        let callee = Callee {
            entry: function.entry,
            symbol: self.module.symbol_at(function.entry).unwrap_or_default(),
            is_local: self.local_symbols.contains(&function.entry),
            is_address_taken: self.analysis.is_pointed_at(function),
        };
        let mut signature = Signature::of(&callee, &self.module.debug, &self.types)?;
        if let Some(result) = signature.result.as_mut().filter(|_| signature.may_drop_result) {
            let has_result = |at| self.dwarf.function_holding(at).is_none_or(|it| it.kind().is_some());
            let is_left = |piece: &&Piece| {
                let register = match piece.source.storage {
                    Storage::General(number) => {
                        ResultRegister::Integer { is_second: number != Native::RESULT_REGISTERS[0] }
                    }
                    Storage::Vector(number) => ResultRegister::Vector { is_second: number != 0 },
                    _ => return true,
                };
                self.results.is_left(function, register, has_result)
            };
            let pieces = result.location.pieces();
            // If one half is dropped, the other may move to its register.
            match pieces.iter().filter(is_left).count() {
                // Nothing tells whether a value is left in any other register.
                _ if pieces.iter().any(|it| matches!(it.source.storage, Storage::Extended | Storage::Vector(2..))) => {
                    result.location = Location::Unknown
                }
                left if left == pieces.len() => {}
                0 if matches!(result.location, Location::Direct(_)) => result.location = Location::OptimisedOut,
                _ => result.location = Location::Unknown,
            }
        }
        let mut declared = Declared::new(signature, |variable| self.value(variable));
        if let Some(result) = declared.result.as_mut().filter(|it| it.place.iter().any(|piece| piece.1 == 1)) {
            keep_lowest_bits(&mut result.kind);
        }
        Some(declared)
    }

    /// A reference shows what it refers to.
    fn value(&self, Variable { name, kind, location }: Variable) -> Value {
        let kind = match kind.kind {
            Kind::Reference(target) => {
                let target = self.types.get(self.dwarf, target);
                // The search for a definition is slow, and a string needs none.
                reference(match shown(&target, self.has_gnu_strings) {
                    Type::Absent(_) => shown(&self.types.defined(self.dwarf, target), self.has_gnu_strings),
                    known => known,
                })
            }
            _ => shown(&kind, self.has_gnu_strings),
        };
        let value = Value::new(name, kind, &location);
        Value { fixed_text: fixed_text(&self.module.elf, &value), ..value }
    }
}

/// Where Rust returns a field with two values in a register of its own, only the lowest bit is defined.
fn keep_lowest_bits(kind: &mut Type) {
    let Type::Struct { fields, .. } = kind else { return };
    for field in fields.iter_mut().filter(|field| field.bits.is_none()) {
        match &mut field.kind {
            Type::Bool => field.bits = Some((0, 1)),
            Type::Enum { size: 1, signed, variants } if matches!(variants[..], [(_, 0), (_, 1)] | [(_, 1), (_, 0)]) => {
                (*signed, field.bits) = (false, Some((0, 1)))
            }
            other => keep_lowest_bits(other),
        }
    }
}

/// The string that a constant argument points to, if the program cannot change it.
fn fixed_text(elf: &Elf, value: &Value) -> Option<Vec<u8>> {
    let [(Source { storage: Storage::Address(address), .. }, _)] = value.place[..] else { return None };
    let holds = |segment: &Segment| address - segment.address < segment.memory_size;
    elf.segments.iter().find(|segment| holds(segment) && !segment.writable && value.kind == Type::STRING)?;
    Some(elf.bytes_from(address)?.iter().take(LONGEST_TEXT + 1).take_while(|&&byte| byte != 0).copied().collect())
}
