//! The script's C types, laid out as the machine's C compiler has them.

use std::sync::Arc;

use routine::Builder;
use routine::arch::{Backend, Native};
use routine::instruction::Size;
use routine::types::{Enumeration, Field, Record, RecordId, Records, Type};
use rustc_hash::{FxHashMap, FxHashSet};

use super::Compiler;
use super::values::{Value, foreign};
use crate::refusal::{Outcome, refuse};
use crate::syntax::{Attributes, Expression, Form, MAX_DEPTH, Member, TypeName};

#[derive(Default)]
pub(super) struct Definitions {
    types: FxHashMap<String, Type>,
    /// The types of the probed files by name, each after the first point of the group that it is for.
    found: FxHashMap<String, Vec<(Option<usize>, Type)>>,
    /// The enumerators.
    pub constants: FxHashMap<String, Value>,
    /// Of each record that the script or a header defines.
    pub alignments: FxHashMap<RecordId, u32>,
    /// Those of typedefs, which may differ from their types'.
    named_alignments: FxHashMap<String, u32>,
    /// The type of `args` in each group.
    pub arguments: FxHashMap<usize, RecordId>,
}

fn depth(kind: &Type) -> u32 {
    std::iter::successors(Some(kind), |kind| {
        if let Type::Pointer(inner) | Type::Array(inner, _) = kind { Some(inner) } else { None }
    })
    .count() as u32
}

/// The records that they hold or point to are compared by name.
fn are_alike(one: &Type, other: &Type, records: &Records) -> bool {
    let layout = |id: RecordId| {
        let fields = records[id].fields.iter().map(|it| (&it.name, it.offset, it.bits, records.name(&it.kind)));
        (records[id].size, fields.collect::<Vec<_>>())
    };
    match (one, other) {
        _ if one == other => true,
        (&Type::Record(one), &Type::Record(other)) => layout(one) == layout(other),
        (Type::Pointer(one), Type::Pointer(other)) => are_alike(one, other, records),
        _ => false,
    }
}

impl<'a> Compiler<'a> {
    pub(super) fn define_types(&mut self) -> Outcome<()> {
        let tree = &self.script.tree;
        self.scopes.push(Default::default());
        self.add_map(routine::maps::Map::cell("constants", routine::maps::Home::Shared, 8));
        let mut own = FxHashSet::default();
        // A struct may point at one that is defined later.
        for definition in &tree.definitions {
            if let TypeName::Record { name, .. } = &definition.kind {
                if definition.origin.source == 0 && !own.insert(name) {
                    return refuse(definition.origin, format!("`{name}` is defined twice"), "remove one definition");
                }
                let id = self.records.add(Record { name: name.clone(), ..Record::default() });
                self.definitions.types.insert(name.clone(), Type::Record(id));
            }
        }
        for definition in &tree.definitions {
            self.code.origin = definition.origin;
            let resolved = self
                .resolve(&definition.kind)
                .and_then(|kind| Ok((kind, self.asked_alignment(&definition.attributes)?)));
            match (resolved, &definition.name) {
                (Ok((kind, asked)), Some(name)) => {
                    let alignment = asked.unwrap_or_else(|| self.written_alignment(&definition.kind, &kind));
                    self.definitions.named_alignments.insert(name.clone(), alignment);
                    self.definitions.types.insert(name.clone(), kind);
                }
                // What a header cannot define matters only if the script uses it.
                (Err(error), _) if !tree.headers.contains(&definition.origin.source) => return Err(error),
                _ => {}
            }
        }
        Ok(())
    }

    /// What an expression would give. Its code is thrown away.
    pub(super) fn unevaluated(&mut self, expression: &'a Expression) -> Outcome<Value> {
        let scratch = Builder::new("", self.code.origin);
        let (code, loops, top) =
            (std::mem::replace(&mut self.code, scratch), std::mem::take(&mut self.loops), self.top);
        let cautions = self.made.outputs.cautions.len();
        let value = self.value(expression);
        self.made.outputs.cautions.truncate(cautions);
        (self.code, self.loops, self.top) = (code, loops, top.max(self.floor));
        value
    }

    pub(super) fn resolve(&mut self, name: &'a TypeName) -> Outcome<Type> {
        let kind = match name {
            TypeName::Named(name) => self.with_argument(name, Self::type_of).unwrap_or_else(|| self.named(name))?,
            TypeName::Of(expression) => self.type_of(expression)?,
            TypeName::Pointer(to) => Type::pointer(self.resolve(to)?),
            TypeName::Array(element, length) => {
                let length = length.as_ref().map_or(Ok(0), |length| self.constant(length))?;
                let length = u32::try_from(length)
                    .or_else(|_| self.refuse("this array's length is out of range", "give zero or more"))?;
                match &**element {
                    TypeName::Named(name) if name == "char" => Type::plain_chars(length),
                    TypeName::Named(name) if name == "string" => Type::String { size: length.max(1), own: true },
                    element => Type::Array(Arc::new(foreign(&self.resolve(element)?)), length),
                }
            }
            TypeName::Record { name, members, attributes } => self.lay_out(name, members, attributes)?,
            TypeName::Enum { name, variants, packed } => self.enumerate(name, variants, *packed)?,
        };
        if depth(&kind) > MAX_DEPTH {
            return self.refuse(format!("this type nests more than {MAX_DEPTH} deep"), "simplify it");
        }
        Ok(kind)
    }

    pub(super) fn named(&mut self, name: &str) -> Outcome<Type> {
        let integer = || {
            Some(Type::integer(
                [1, 2, 4, 8].into_iter().find(|size| name.trim_start_matches('u') == format!("int{}", size * 8))?,
                !name.starts_with('u'),
            ))
        };
        let known = match name {
            "void" => Some(Type::Void),
            "bool" | "_Bool" => Some(Type::Bool),
            "char" => Some(Type::PLAIN_CHAR),
            "float" => Some(Type::Float(4)),
            "double" => Some(Type::Float(8)),
            "username_t" => Some(Type::Username),
            "string" => Some(Type::String { size: 1, own: true }),
            _ => integer().or_else(|| self.definitions.types.get(name).cloned()),
        };
        if let Some(kind) = known {
            return Ok(kind);
        }
        let kind = match self.found(name)? {
            Some(kind) => return Ok(kind),
            None if name.starts_with("enum ") => Type::integer(4, true),
            // As in C, a pointer to it is of use even so.
            None if name.contains(' ') => {
                Type::Record(self.records.add(Record { name: name.into(), ..Record::default() }))
            }
            None => {
                return self.refuse(
                    format!("the type `{name}` is not defined"),
                    "define it at the top of the script, or probe a file that was built with -g",
                );
            }
        };
        self.definitions.types.insert(name.into(), kind.clone());
        Ok(kind)
    }

    /// The type that the probed files have by this name, which must be the same at all points of the group.
    fn found(&mut self, name: &str) -> Outcome<Option<Type>> {
        let (points, earlier) = (&self.group.1.points, self.definitions.found.entry(name.into()).or_default());
        let first = points.first().copied();
        if let Some((_, kind)) = earlier.iter().find(|(point, _)| *point == first) {
            return Ok(Some(kind.clone()));
        }
        let points = [first].into_iter().chain(points.iter().skip(1).copied().map(Some));
        let mut kinds: Vec<_> = points.flat_map(|at| self.target.named_types(at, name, &mut self.records)).collect();
        let Some(kind) = kinds.pop() else { return Ok(None) };
        if !kinds.iter().all(|other| are_alike(&kind, other, &self.records)) {
            return self.refuse(
                format!("the probed code has several types named `{name}`, and they differ"),
                "define it at the top of the script, or give each function a probe of its own",
            );
        }
        // Probes in two files may keep it in one map.
        let alike = earlier.iter().find(|(_, other)| are_alike(&kind, other, &self.records));
        let kind = alike.map_or(kind, |(_, other)| other.clone());
        earlier.push((first, kind.clone()));
        Ok(Some(kind))
    }

    pub(super) fn alignment(&self, kind: &Type) -> u32 {
        match kind {
            Type::Array(element, _) => self.alignment(element),
            Type::Chars { .. } | Type::String { .. } | Type::Buffer(_) | Type::Mac | Type::Void => 1,
            Type::Tuple(elements) => elements.iter().map(|element| self.alignment(&element.kind)).max().unwrap_or(1),
            Type::Record(id) => self
                .definitions
                .alignments
                .get(id)
                .copied()
                .unwrap_or(1 << self.records[*id].size.trailing_zeros().min(3)),
            _ => self.records.size(kind).clamp(1, 8),
        }
    }

    /// That of `kind`, as `name` spells it.
    fn written_alignment(&self, mut name: &TypeName, kind: &Type) -> u32 {
        while let TypeName::Array(element, _) = name {
            name = element;
        }
        let named = if let TypeName::Named(name) = name { self.definitions.named_alignments.get(name) } else { None };
        named.copied().unwrap_or_else(|| self.alignment(kind))
    }

    fn asked_alignment(&mut self, attributes: &'a Attributes) -> Outcome<Option<u32>> {
        let mut strictest = None;
        for asked in &attributes.alignments {
            let alignment = match &asked.form {
                Form::Type(name) => self.resolve(name).map(|kind| self.written_alignment(name, &kind))?.into(),
                _ => self.constant(asked)?,
            };
            if alignment.count_ones() != 1 || !(1..=1 << 28).contains(&alignment) {
                return self.refuse(format!("{alignment} is not an alignment"), "give a power of two");
            }
            strictest = strictest.max(Some(alignment as u32));
        }
        Ok(strictest)
    }

    fn lay_out(&mut self, name: &str, members: &'a [Member], attributes: &'a Attributes) -> Outcome<Type> {
        let (mut fields, mut next_bit, mut end_bit) = (Vec::new(), 0u64, 0);
        let mut strictest = self.asked_alignment(attributes)?.unwrap_or(1);
        for member in members {
            let kind = self.resolve(&member.kind)?;
            if let Type::Record(id) = kind {
                self.complete(id)?;
            }
            let (packed, asked) =
                (attributes.packed || member.attributes.packed, self.asked_alignment(&member.attributes)?);
            let alignment =
                if packed { 1 } else { self.written_alignment(&member.kind, &kind) }.max(asked.unwrap_or(1));
            let size = 8 * u64::from(self.records.size(&kind));
            let width = member.width.as_ref().map(|width| self.constant(width)).transpose()?.map(|width| width as u64);
            if width.is_some_and(|width| kind.number().is_none() || width > size)
                || matches!(kind, Type::String { .. } | Type::Tuple(_))
            {
                return self.refuse(
                    format!("the field `{}` is not valid C", member.name),
                    "give it a C type, and a width that fits that",
                );
            }
            let start = match width {
                _ if name.starts_with("union ") => 0,
                Some(width @ 1..) if asked.is_none() && (packed || next_bit % size + width <= size) => next_bit,
                _ => next_bit.next_multiple_of(8 * u64::from(alignment)),
            };
            next_bit = start + width.unwrap_or(size);
            end_bit = end_bit.max(next_bit);
            let is_field = width.is_none() || !member.name.is_empty();
            if is_field || Native::UNNAMED_BITS_ALIGN {
                strictest = strictest.max(alignment);
            }
            if is_field {
                fields.push(Field {
                    name: member.name.clone(),
                    kind,
                    offset: (start / 8) as u32,
                    bits: width.map(|width| (start as u8 % 8, width as u8)),
                });
            }
        }
        let size = u32::try_from(end_bit.div_ceil(8).next_multiple_of(strictest.into()))
            .or_else(|_| self.refuse(format!("`{name}` is too large"), "shorten its arrays"))?;
        let id = match self.definitions.types.get(name) {
            Some(&Type::Record(id)) if self.point().is_none() => id,
            _ => self.records.add(Record::default()),
        };
        self.records[id] = Record { name: name.into(), size, fields };
        self.definitions.alignments.insert(id, strictest);
        Ok(Type::Record(id))
    }

    fn enumerate(&mut self, name: &str, written: &'a [(String, Option<Expression>)], packed: bool) -> Outcome<Type> {
        let (mut variants, mut next) = (Vec::new(), 0i64);
        for (variant, value) in written {
            let value = value.as_ref().map_or(Ok(next), |value| self.constant(value))?;
            self.definitions.constants.insert(variant.clone(), Value::literal(value as u64, true));
            variants.push((variant.clone(), value));
            next = value.wrapping_add(1);
        }
        let signed = variants.iter().any(|variant| variant.1 < 0);
        let holds_all = |size: &Size| variants.iter().all(|it| size.extend(it.1 as u64, signed) == it.1 as u64);
        let mut sizes = [Size::Byte, Size::Half, Size::Word].into_iter().skip(if packed { 0 } else { 2 });
        let size = sizes.find(holds_all).map_or(8, |size| size.bytes() as u8);
        let kind =
            Type::Enum(Arc::new(Enumeration { name: name.trim_start_matches("enum ").into(), size, signed, variants }));
        if let Type::Enum(enumeration) = &kind
            && self.code.origin.source != self.script.tree.prelude
        {
            self.definitions.constants.extend(
                enumeration
                    .variants
                    .iter()
                    .map(|(name, value)| (name.clone(), Value::constant(kind.clone(), *value as u64))),
            );
        }
        self.definitions.types.insert(name.into(), kind.clone());
        Ok(kind)
    }
}
