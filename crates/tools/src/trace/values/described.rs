//! A function's parameters and result, from DWARF.
//!
//! The ABI says where they are at the first instruction, which DWARF does not for code that is not optimised. But a
//! compiler that sees every call of a function may pass what it likes, and then only DWARF can tell.

use binary::{Elf, Segment};
use debuginfo::{Dwarf, Entry, Reader, constant};
use engine::ModuleFile;
use gimli::{AttributeValue, Operation, Reader as _};
use model::ModuleAddress;
use patch::{Analysis, Function};
use recording::values::Type;

use super::plan::LONGEST_TEXT;
use super::shapes::{Shape, Shapes, underlying};
use super::{Declared, Value};
use crate::trace::arch::convention::{Convention, Layout, Place, Source};
use crate::trace::arch::results::Results;

const OPTIMISED_OUT: &str = "<optimised out>";
const UNKNOWN: &str = "<unknown>";
/// gcc's names for the copies of a function that have other parameters.
const CLONE_MARKS: [&str; 3] = [".isra", ".constprop", ".part"];

/// What DWARF says of a parameter at the entry.
enum Whereabouts {
    Nowhere,
    /// A piece without a source is optimised out.
    At(Vec<(Option<Source>, u32)>),
    /// It has places, and none of them yet.
    NotYet,
    /// It says where the parameter is once the prologue has run, or in a way that is not understood.
    Later,
}

pub(super) struct Described<'a> {
    debug: &'a Dwarf,
    shapes: Shapes,
    results: Results<'a>,
    module: &'a ModuleFile,
    analysis: &'a Analysis<'a>,
}

impl<'a> Described<'a> {
    pub fn new(module: &'a ModuleFile, analysis: &'a Analysis<'a>) -> Option<Self> {
        let imports = module.elf.dynamic.relocations.iter().filter_map(|relocation| relocation.symbol.as_deref());
        let mut shapes = Shapes::default();
        shapes.has_gnu_strings =
            imports.chain(module.symbols().map(|it| &*it.name)).any(|name| name.contains("__cxx11"));
        Some(Self {
            debug: module.debug.dwarf()?,
            shapes,
            results: Results::new(&module.elf, analysis),
            module,
            analysis,
        })
    }

    pub fn declared(&mut self, function: &Function) -> Option<Declared> {
        let Self { debug, shapes, results, module, analysis } = self;
        let entry = debug.function_holding(function.entry)?;
        let root = entry.root()?;
        let (parameters, is_variadic) = parameters(&entry);
        let returned = underlying(entry.kind()).map(|_| shapes.of_value(entry.kind()));
        // With only line tables, every function looks like this.
        if parameters.is_empty()
            && returned.is_none()
            && !entry.lineage().any(|it| it.own(gimli::DW_AT_prototyped).is_some())
        {
            return None;
        }
        let is_rust = root.own(gimli::DW_AT_language) == Some(AttributeValue::Language(gimli::DW_LANG_Rust));
        let is_rust = is_rust && module.symbol_at(function.entry).is_none_or(|name| name.starts_with('_'));
        let is_llvm =
            root.own(gimli::DW_AT_producer).and_then(|it| root.text(it)).is_some_and(|it| it.contains("clang"));
        let is_clone =
            module.symbol_at(function.entry).is_some_and(|name| CLONE_MARKS.iter().any(|it| name.contains(it)));
        let has_other_convention = matches!(
            entry.lineage().find_map(|it| it.own(gimli::DW_AT_calling_convention)),
            Some(AttributeValue::CallingConvention(it)) if it != gimli::DW_CC_normal && it != gimli::DW_CC_program
        );

        let mut convention = Some(Convention::for_arguments());
        let mut result = returned.map(|shape| result(&shape, is_rust, &mut convention));
        let mut placed = Vec::new();
        for (declaration, concrete) in parameters {
            let shape = shapes.of_value(declaration.kind());
            let (kind, by_convention) = pass(&shape, is_rust, &mut convention);
            let is_indirect = kind != shape.kind;
            let whereabouts =
                concrete.map_or(Whereabouts::Nowhere, |it| locate(&it, &entry, function.entry, &kind, is_indirect));
            placed.push((declaration.name().unwrap_or_default(), kind, by_convention, whereabouts));
        }

        let is_optimised = placed.iter().any(|it| matches!(it.3, Whereabouts::At(_)))
            || [gimli::DW_AT_call_all_calls, gimli::DW_AT_GNU_all_call_sites].iter().any(|&it| entry.own(it).is_some());
        let may_be_reshaped = is_llvm && is_optimised && !analysis.is_pointed_at(function);
        let mut is_conventional =
            !is_clone && !has_other_convention && !placed.iter().any(|it| contradicts(&it.3, it.2.as_ref()));
        let mut values = Vec::new();
        for (name, kind, by_convention, whereabouts) in placed {
            let is_passed = !matches!(&whereabouts, Whereabouts::At(pieces) if pieces.iter().all(|it| matches!(it.0, Some(Source::Constant(_) | Source::Address(_)))));
            // LLVM drops such a parameter and keeps the name, so the later ones may have moved up.
            is_conventional &= !may_be_reshaped || (is_passed && !matches!(whereabouts, Whereabouts::Nowhere));
            values.push(match (whereabouts, by_convention.filter(|_| is_conventional && is_passed)) {
                // Without optimisation, only a parameter that has no name has no place.
                (Whereabouts::Nowhere, _) if is_optimised || is_clone => Value::absent(name, OPTIMISED_OUT),
                (Whereabouts::At(pieces), place)
                    if place.as_ref().is_none_or(|it| is_llvm && !is_all_passed(&pieces, it)) =>
                {
                    with_holes(name, kind, pieces)
                }
                (_, Some(place)) => Value::new(name, kind, place),
                (Whereabouts::NotYet, _) => Value::absent(name, OPTIMISED_OUT),
                _ => Value::absent(name, UNKNOWN),
            });
        }
        // A result that no caller reads may not be computed at all.
        let is_local = !entry.lineage().any(|it| it.own(gimli::DW_AT_external).is_some());
        if let Some(value) = result.as_mut().filter(|_| is_clone || (may_be_reshaped && is_local))
            && let Some(&(source, _)) = value.place.first()
            && !results.is_left(function, source, |at| debug.function_holding(at).is_none_or(|it| it.kind().is_some()))
        {
            let reason = if matches!(value.kind, Type::Reference(_)) { UNKNOWN } else { OPTIMISED_OUT };
            *value = Value::absent(String::new(), reason);
        }
        values.iter_mut().for_each(|value| value.fixed_text = fixed_text(&module.elf, value));
        Some(Declared { parameters: values, is_variadic, has_format: false, result })
    }
}

/// Each parameter as it is declared, with its entry in this copy of the function, and whether more may follow.
fn parameters<'a>(function: &Entry<'a>) -> (Vec<(Entry<'a>, Option<Entry<'a>>)>, bool) {
    let list = |function: &Entry<'a>| -> Vec<Entry<'a>> {
        let unpack =
            |it: Entry<'a>| if it.tag() == gimli::DW_TAG_GNU_formal_parameter_pack { it.children() } else { vec![it] };
        function
            .children()
            .into_iter()
            .flat_map(unpack)
            .filter(|it| it.tag() == gimli::DW_TAG_formal_parameter)
            .collect()
    };
    let origins = std::iter::successors(Some(function.clone()), |it| it.follow(gimli::DW_AT_abstract_origin));
    let (origin, own) = (origins.take(4).last().unwrap_or(function.clone()), list(function));
    let is_variadic = origin.children().iter().any(|it| it.tag() == gimli::DW_TAG_unspecified_parameters);
    let paired = |declared: Entry<'a>| {
        let concrete = own.iter().find(|it| it.lineage().any(|it| it.key() == declared.key())).cloned();
        (declared, concrete)
    };
    let mut all: Vec<_> = list(&origin).into_iter().map(paired).collect();
    // gcc declares constructors and destructors with hidden parameters that most of their copies do not have.
    all.retain(|(declared, concrete)| {
        concrete.is_some() || !declared.name().is_some_and(|it| it == "__in_chrg" || it == "__vtt_parm")
    });
    // gcc may give the members of a pack no origin.
    let is_paired =
        |it: &Entry| all.iter().any(|pair| pair.1.as_ref().is_some_and(|concrete| concrete.key() == it.key()));
    if own.iter().all(is_paired) {
        (all, is_variadic)
    } else {
        (own.iter().map(|it| (it.clone(), Some(it.clone()))).collect(), is_variadic)
    }
}

/// Rust has no fixed ABI. It passes a scalar as C does, a string or a slice as two, and a large value by its address.
fn is_rust_pair(shape: &Shape) -> bool {
    let is_slice = |fields: &[recording::values::Field]| fields.iter().map(|it| &*it.name).eq(["data_ptr", "length"]);
    matches!(&shape.kind, Type::Text { size: 16, .. })
        || matches!(&shape.kind, Type::Struct { fields, .. } if is_slice(fields))
}

/// The type and the place of the next argument. After one whose size is not known, there is no convention to go by.
fn pass(shape: &Shape, is_rust: bool, convention: &mut Option<Convention>) -> (Type, Option<Place>) {
    let mut next = |layout: &Layout| convention.as_mut().map(|convention| convention.next(layout));
    match shape.layout {
        _ if shape.is_pinned => (shape.behind_pointer(), next(&Layout::POINTER)),
        Some(layout) if is_rust && layout.size > 16 => (shape.behind_pointer(), next(&Layout::POINTER)),
        Some(_) if is_rust && is_rust_pair(shape) => (
            shape.kind.clone(),
            next(&Layout::POINTER).zip(next(&Layout::POINTER)).map(|(low, high)| [low, high].concat()),
        ),
        Some(layout) if !is_rust || !shape.is_aggregate || layout.size == 0 => (shape.kind.clone(), next(&layout)),
        _ => {
            *convention = None;
            (shape.kind.clone(), None)
        }
    }
}

fn result(shape: &Shape, is_rust: bool, convention: &mut Option<Convention>) -> Value {
    let is_indirect =
        shape.is_pinned || shape.layout.is_some_and(|it| if is_rust { it.size > 16 } else { it.is_in_memory() });
    match shape.layout {
        _ if is_indirect => {
            convention.iter_mut().for_each(|convention| _ = convention.next(&Layout::POINTER));
            // LLVM returns the address of a Rust value only where it must.
            let kind = if is_rust || matches!(shape.kind, Type::Absent(_)) {
                Type::Absent("{...}".into())
            } else {
                shape.behind_pointer()
            };
            Value::new(String::new(), kind, Convention::result(&Layout::POINTER))
        }
        Some(layout)
            if !is_rust || !shape.is_aggregate || (is_rust_pair(shape) && layout.is_in_integer_registers()) =>
        {
            Value::new(String::new(), shape.kind.clone(), Convention::result(&layout))
        }
        Some(_) => Value::absent(String::new(), "{...}"),
        None => {
            *convention = None;
            Value::absent(String::new(), UNKNOWN)
        }
    }
}

/// Whether DWARF names a register for a parameter that the ABI does not.
fn contradicts(whereabouts: &Whereabouts, by_convention: Option<&Place>) -> bool {
    let (Whereabouts::At(pieces), Some(place)) = (whereabouts, by_convention) else { return false };
    let mut registers =
        pieces.iter().filter_map(|it| it.0).filter(|it| matches!(it, Source::Register(_) | Source::Vector(_)));
    registers.any(|register| place.iter().all(|piece| piece.0 != register))
}

/// LLVM leaves out a register that its callee has no use for, even where the ABI has one.
fn is_all_passed(pieces: &[(Option<Source>, u32)], place: &Place) -> bool {
    place.iter().all(|word| pieces.iter().any(|piece| piece.0 == Some(word.0)))
}

/// A struct may have lost only some of its fields.
fn with_holes(name: String, mut kind: Type, pieces: Vec<(Option<Source>, u32)>) -> Value {
    let mut start = 0;
    for &(source, size) in &pieces {
        let overlaps = |offset: u32, length: u32| source.is_none() && offset < start + size && start < offset + length;
        match &mut kind {
            Type::Struct { fields, .. } => {
                for field in fields {
                    let size =
                        field.bits.map_or(field.kind.size(), |(first, width)| (first + width).div_ceil(8).into());
                    if overlaps(field.offset, size) {
                        field.kind = Type::Absent(OPTIMISED_OUT.into());
                    }
                }
            }
            _ if source.is_none() => return Value::absent(name, OPTIMISED_OUT),
            _ => {}
        }
        start += size;
    }
    Value::new(
        name,
        kind,
        pieces.into_iter().map(|(source, size)| (source.unwrap_or(Source::Constant(0)), size)).collect(),
    )
}

/// `is_indirect`: the value that is recorded is the parameter's address.
fn locate(
    parameter: &Entry<'_>,
    function: &Entry<'_>,
    entry: ModuleAddress,
    kind: &Type,
    is_indirect: bool,
) -> Whereabouts {
    let size = kind.size();
    if let Some(value) = parameter.own(gimli::DW_AT_const_value) {
        let bytes = if let AttributeValue::Block(block) = &value { word_of(block) } else { None };
        let known = bytes.or(constant(value).map(|number| number as u64)).filter(|_| size <= 8 && !is_indirect);
        return known.map_or(Whereabouts::Later, |word| Whereabouts::At(vec![(Some(Source::Constant(word)), size)]));
    }
    if parameter.own(gimli::DW_AT_location).is_none() {
        return Whereabouts::Nowhere;
    }
    if parameter.expression(gimli::DW_AT_location, entry).is_none() {
        return Whereabouts::NotYet;
    }
    let operations = |of: &Entry<'_>, name| of.operations(of.expression(name, entry)?);
    let counts_from_call =
        matches!(operations(function, gimli::DW_AT_frame_base).as_deref(), Some([Operation::CallFrameCFA]));
    let source = |operations: &[Operation<Reader>]| match (operations, is_indirect) {
        ([Operation::RegisterOffset { register, offset: 0, .. }], true)
        | ([Operation::Register { register }], false) => Source::argument_register(register.0),
        (_, true) => None,
        ([Operation::FrameOffset { offset }], _) => {
            u32::try_from(*offset).ok().filter(|_| counts_from_call).map(Source::Stack)
        }
        ([Operation::UnsignedConstant { value }, Operation::StackValue], _) => Some(Source::Constant(*value)),
        ([Operation::SignedConstant { value }, Operation::StackValue], _) => Some(Source::Constant(*value as u64)),
        ([Operation::Address { address }, Operation::StackValue], _) => Some(Source::Address(*address)),
        ([Operation::ImplicitValue { data }], _) => word_of(data).map(Source::Constant),
        ([Operation::EntryValue { expression }, Operation::StackValue], _) => {
            match parameter.operations(gimli::Expression(expression.clone()))?[..] {
                [Operation::Register { register }] => Source::argument_register(register.0),
                _ => None,
            }
        }
        _ => None,
    };
    let pieces = || {
        let (mut pieces, mut left) = (Vec::new(), size);
        for piece in
            operations(parameter, gimli::DW_AT_location)?.split_inclusive(|it| matches!(it, Operation::Piece { .. }))
        {
            let (piece, length) = match piece {
                [piece @ .., Operation::Piece { size_in_bits, bit_offset: None }] => {
                    (piece, (size_in_bits / 8).min(left.into()) as u32)
                }
                _ => (piece, left),
            };
            match if piece.is_empty() { None } else { Some(source(piece)?) } {
                Some(Source::Vector(word)) if length == 16 => {
                    pieces.extend([word, word + 1].map(|it| (Some(Source::Vector(it)), 8)))
                }
                Some(Source::Register(_) | Source::Vector(_) | Source::Constant(_)) if length > 8 => return None,
                source => pieces.push((source, length)),
            }
            left -= length;
        }
        pieces.extend((left > 0).then_some((None, left)));
        pieces.iter().any(|piece| piece.0.is_some()).then_some(pieces)
    };
    let has_another_origin = |operations: Vec<Operation<_>>| {
        operations.iter().any(|it| matches!(it, Operation::ParameterRef { .. } | Operation::ImplicitPointer { .. }))
    };
    match pieces() {
        Some(pieces) => Whereabouts::At(pieces),
        None if operations(parameter, gimli::DW_AT_location).is_some_and(has_another_origin) => Whereabouts::Nowhere,
        None => Whereabouts::Later,
    }
}

/// The string that a constant argument points to, if the program cannot change it.
fn fixed_text(elf: &Elf, value: &Value) -> Option<Vec<u8>> {
    let [(Source::Address(address), _)] = value.place[..] else { return None };
    let holds = |segment: &Segment| ModuleAddress(address) - segment.address < segment.memory_size;
    elf.segments.iter().find(|segment| holds(segment) && !segment.writable && value.kind == Type::STRING)?;
    Some(
        elf.bytes_from(ModuleAddress(address))?
            .iter()
            .take(LONGEST_TEXT + 1)
            .take_while(|&&byte| byte != 0)
            .copied()
            .collect(),
    )
}

fn word_of(bytes: &Reader) -> Option<u64> {
    let bytes = bytes.to_slice().ok().filter(|bytes| bytes.len() <= 8)?;
    Some(bytes.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte)))
}
