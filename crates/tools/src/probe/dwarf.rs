//! What a probed file's DWARF says of parameters and types, as a script sees it.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

use abi::arch::{ContextWord, Word};
use binary::Elf;
use debuginfo::Dwarf;
use debuginfo::calls::{Callee, Formula, Operator, Signature, Variable, inlined_arguments, variables_at};
use debuginfo::location::{self, Source, Storage};
use debuginfo::types::{self, Form, Kind, Member, TypeId, Types};
use engine::ModuleFile;
use model::ModuleAddress;
use patch::Analysis;
use routine::instruction::Operation;
use routine::place::{Location, Piece};
use routine::types::{Enumeration, Field, Record, RecordId, Records, Type};
use rustc_hash::{FxHashMap, FxHashSet};
use script::{Parameter, Returned};

/// Pointers and arrays that nest deeper are taken for a loop.
const MOST_LAYERS: usize = 64;

/// What has been made of a module's DWARF.
pub(super) struct Debug {
    module: Arc<ModuleFile>,
    types: Types,
    local_symbols: FxHashSet<ModuleAddress>,
    records: RefCell<FxHashMap<TypeId, RecordId>>,
}

impl Debug {
    pub fn new(module: &Arc<ModuleFile>) -> Option<Self> {
        module.debug.dwarf().map(|_| Self {
            module: module.clone(),
            types: Types::default(),
            local_symbols: module.symbols().filter(|it| it.local).map(|it| it.address).collect(),
            records: RefCell::default(),
        })
    }

    pub fn dwarf(&self) -> &Dwarf {
        self.module.debug.dwarf().expect("it was there for `new`")
    }

    /// At a function's entry, its parameters. Elsewhere the variables in scope too, the innermost first.
    pub fn parameters(
        &self,
        analysis: &Analysis,
        address: ModuleAddress,
        records: &mut Records,
    ) -> Option<Vec<Parameter>> {
        let (debug, function) =
            (&self.module.debug, analysis.function_holding(address).map(|it| &analysis.functions[it]));
        let variables = match function {
            Some(function) if function.entry == address => {
                let signature = self.signature(analysis, address).map(|signature| signature.parameters);
                signature.or_else(|| self.dwarf().function_holding(address).map(|_| Vec::new()))?
            }
            _ => variables_at(address, function.map_or(address, |it| it.entry), debug, &self.types)?,
        };
        let parameter = |Variable { name, kind, location }| Parameter {
            name,
            location: located(&location, &kind, &self.module.elf),
            kind: self.convert(kind, records),
        };
        Some(variables.into_iter().filter(|variable| !variable.name.is_empty()).map(parameter).collect())
    }

    /// At one start of an inlined call.
    pub fn inlined_parameters(
        &self,
        call: debuginfo::Key,
        address: ModuleAddress,
        records: &mut Records,
    ) -> Option<Vec<Parameter>> {
        let known = |location| if let Location::Unknown(_) = location { Location::Lacking } else { location };
        let parameter = |(Variable { name, kind, location }, formula): (_, Option<Formula>)| {
            let mut location =
                formula.as_ref().and_then(computed).unwrap_or_else(|| located(&location, &kind, &self.module.elf));
            if let Location::Pieces(pieces) = &mut location {
                pieces.iter_mut().for_each(|piece| piece.location = known(piece.location.clone()));
            }
            Parameter { name, location: known(location), kind: self.convert(kind, records) }
        };
        Some(inlined_arguments(call, address, &self.module.debug, &self.types)?.into_iter().map(parameter).collect())
    }

    pub fn type_of_variable(&self, address: ModuleAddress, records: &mut Records) -> Option<Type> {
        Some(self.type_of(self.dwarf().variable_at(address)?.kind()?, records))
    }

    /// Of the function that holds an address.
    fn signature(&self, analysis: &Analysis, address: ModuleAddress) -> Option<Signature> {
        let function = &analysis.functions[analysis.function_holding(address)?];
        let callee = Callee {
            entry: function.entry,
            symbol: self.module.symbol_at(function.entry).unwrap_or_default(),
            is_local: self.local_symbols.contains(&function.entry),
            is_address_taken: analysis.is_pointed_at(function),
        };
        Signature::of(&callee, &self.module.debug, &self.types)
    }

    pub fn returned(&self, analysis: &Analysis, address: ModuleAddress) -> Option<Returned> {
        let Some(result) = self.signature(analysis, address)?.result else { return Some(Returned::Other) };
        let is_float = matches!(result.kind.kind, Kind::Float) && matches!(result.kind.size, 4 | 8);
        let is_elsewhere =
            |piece: &location::Piece| matches!(piece.source.storage, Storage::Vector(_) | Storage::Extended);
        Some(match &result.location {
            _ if is_float => Returned::Float(result.kind.size as u8),
            location::Location::Indirect(Source { storage: Storage::AtEntry(_), .. }) => Returned::Unreadable,
            location::Location::Direct(pieces) if pieces.first().is_some_and(is_elsewhere) => Returned::Unreadable,
            _ => Returned::Other,
        })
    }

    pub fn named_types(&self, name: &str, address: Option<ModuleAddress>, records: &mut Records) -> Vec<Type> {
        self.types.named(self.dwarf(), name, address).into_iter().map(|kind| self.convert(kind, records)).collect()
    }

    pub fn type_of(&self, entry: debuginfo::Entry, records: &mut Records) -> Type {
        self.convert(self.types.of(Some(entry)), records)
    }

    fn convert(&self, kind: Rc<types::Type>, records: &mut Records) -> Type {
        let mut conversion = Conversion { debug: self, records, unfilled: Vec::new() };
        let kind = conversion.kind(kind, 0);
        while let Some((record, id)) = conversion.unfilled.pop() {
            // Which variant of an enum is in use is not known, so none is offered.
            if let Kind::Record { form: Form::Struct | Form::Union, members, .. } = &record.kind {
                conversion.records[id].fields = members.iter().filter_map(|member| conversion.field(member)).collect();
            }
        }
        kind
    }
}

fn located(location: &location::Location, kind: &types::Type, elf: &Elf) -> Location {
    let optimised_out = || Location::Unknown("it is optimised out".into());
    let piece = |&location::Piece { start, size, source: Source { storage, offset } }: &_| {
        let skipped = if storage.is_register() { offset } else { 0 };
        Piece { start, size, location: source(storage.at(offset - skipped), elf), skipped: skipped as u8 }
    };
    match location {
        location::Location::Direct(pieces) => {
            let mut all: Vec<_> = pieces.iter().map(piece).collect();
            if let [Piece { size, skipped: 0, location, .. }] = &all[..]
                && *size == kind.size
                && !matches!(location, Location::Constant(_))
            {
                return location.clone();
            }
            let missing = |(start, size)| Piece { start, size, location: optimised_out(), skipped: 0 };
            all.extend(kind.parts_outside(pieces).into_iter().map(missing));
            Location::Pieces(all)
        }
        &location::Location::Indirect(address) => Location::Behind(Box::new(source(address, elf))),
        location::Location::OptimisedOut => optimised_out(),
        location::Location::Unknown => Location::Unknown("nothing tells for certain where it is".into()),
    }
}

fn computed(formula: &Formula) -> Option<Location> {
    Some(match formula {
        &Formula::Register(number) => Location::Register(Word::numbered(number.into())?),
        &Formula::Constant(number) => Location::Constant(number as i64),
        Formula::Address(address) => Location::InFile(address.0),
        Formula::Load(size @ (1 | 2 | 4 | 8), address) => Location::Loaded(*size, Box::new(computed(address)?)),
        Formula::Load(..) => return None,
        Formula::Binary(operator, operands) => {
            let operation = match operator {
                Operator::Add => Operation::Add,
                Operator::Subtract => Operation::Subtract,
                Operator::Multiply => Operation::Multiply,
                Operator::SignedDivide => Operation::SignedDivide,
                Operator::Remainder => Operation::Remainder,
                Operator::And => Operation::And,
                Operator::Or => Operation::Or,
                Operator::Xor => Operation::Xor,
                Operator::ShiftLeft => Operation::ShiftLeft,
                Operator::ShiftRight => Operation::ShiftRight,
                Operator::SignedShiftRight => Operation::SignedShiftRight,
            };
            Location::Computed(operation, Box::new([computed(&operands[0])?, computed(&operands[1])?]))
        }
    })
}

fn source(Source { storage, offset }: Source, elf: &Elf) -> Location {
    let word = |number: u8| Word::numbered(number.into());
    let location = match storage {
        Storage::General(number) => word(number).filter(|_| offset == 0).map(Location::Register),
        Storage::Vector(number) => (number < 16 && offset == 0).then_some(Location::Vector(number)),
        Storage::Extended => Some(Location::Unknown("it is in a register that routines cannot read".into())),
        Storage::ThreadLocal(start) => Some(super::thread_locals::at_offset(elf, start.wrapping_add_signed(offset))),
        Storage::Memory(base) => word(base).map(|base| Location::at(base, offset)),
        Storage::Static(address) => {
            Some(Location::Memory { base: None, index: None, offset: address.0 as i64, in_file: true })
        }
        Storage::Constant(number) => Some(Location::Constant(number as i64)),
        Storage::Address(_) | Storage::AtEntry(_) => None,
    };
    location.unwrap_or(Location::Unknown("the compiler keeps it in no one place".into()))
}

/// Records get their fields afterwards, so that a long chain of them needs no deep recursion.
struct Conversion<'a> {
    debug: &'a Debug,
    records: &'a mut Records,
    unfilled: Vec<(Rc<types::Type>, RecordId)>,
}

impl Conversion<'_> {
    fn kind(&mut self, kind: Rc<types::Type>, layers: usize) -> Type {
        let (types, dwarf) = (&self.debug.types, self.debug.dwarf());
        let kind = types.defined(dwarf, kind);
        let size = kind.size as u8;
        match &kind.kind {
            _ if layers > MOST_LAYERS => Type::Void,
            Kind::Unknown => Type::Void,
            Kind::Bool => Type::Bool,
            &(Kind::Integer { signed } | Kind::Character { signed }) if matches!(size, 1 | 2 | 4 | 8) => {
                Type::integer(size, signed)
            }
            Kind::Float if matches!(size, 4 | 8) => Type::Float(size),
            Kind::Enum { signed, variants } => Type::Enum(Arc::new(Enumeration {
                name: kind.name.clone(),
                size,
                signed: *signed,
                variants: variants.clone(),
            })),
            &(Kind::Pointer { target, .. } | Kind::Reference(target)) => {
                Type::pointer(self.kind(types.get(dwarf, target), layers + 1))
            }
            Kind::Array { element, length, .. } => match element.kind {
                // A plain `char` has no sign on some machines.
                Kind::Character { signed } if signed || element.name == "char" => {
                    Type::Chars { length: length.unwrap_or(0), signed }
                }
                _ => Type::Array(Arc::new(self.kind(element.clone(), layers + 1)), length.unwrap_or(0)),
            },
            &(Kind::Declared(id) | Kind::Record { id, .. }) => {
                Type::Record(*self.debug.records.borrow_mut().entry(id).or_insert_with(|| {
                    let keyword =
                        if matches!(kind.kind, Kind::Record { form: Form::Union, .. }) { "union" } else { "struct" };
                    let name = format!("{keyword} {}", kind.name).trim_end().into();
                    let record = self.records.add(Record { name, size: kind.size, fields: Vec::new() });
                    self.unfilled.push((kind.clone(), record));
                    record
                }))
            }
            _ => Type::Array(Arc::new(Type::integer(1, false)), kind.size),
        }
    }

    fn field(&mut self, member: &Member) -> Option<Field> {
        let (offset, kind) = (member.offset?, self.kind(member.kind.clone(), 0));
        Some(Field { name: member.name.clone(), kind, offset, bits: member.bits })
    }
}
