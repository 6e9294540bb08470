//! C's types and declarations.

use super::lexer::Kind;
use super::parser::Parser;
use super::{Attributes, CInteger, Definition, Expression, Form, Member, TypeName};
use crate::refusal::{Outcome, refuse};

const QUALIFIERS: [&str; 6] = ["const", "volatile", "restrict", "__restrict", "__user", "_Atomic"];
const C_WORDS: [&str; 7] = ["unsigned", "signed", "char", "short", "int", "long", "__int128"];
/// Attributes that change a layout in ways that are not followed.
const UNKNOWN_LAYOUTS: [&str; 5] = ["mode", "vector_size", "ext_vector_type", "ms_struct", "scalar_storage_order"];
/// What a bare `aligned` means.
const STRICTEST_ALIGNMENT: u64 = 16;
#[rustfmt::skip]
const OWN_TYPES: [&str; 18] = [
    "void", "bool", "_Bool", "float", "double", "string", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32",
    "uint64", "struct", "union", "enum", "typeof",
];

impl Parser<'_> {
    /// Whether a type starts `ahead`. A name that only the target defines is known by the `*)` that follows it.
    pub fn is_type(&self, ahead: usize) -> bool {
        let word = self.spelling(ahead);
        let stars = (ahead + 1..).take_while(|&next| self.spelling(next) == "*").count();
        [&QUALIFIERS[..], &C_WORDS, &OWN_TYPES].iter().any(|words| words.contains(&word))
            || self.typedefs.contains(word)
            || (word.starts_with(|first: char| first.is_alphabetic() || first == '_')
                && stars > 0
                && self.spelling(ahead + 1 + stars) == ")")
    }

    pub fn type_name(&mut self) -> Outcome<TypeName> {
        let base = self.base_type()?;
        self.declarator(base).map(|(_, kind)| kind)
    }

    pub fn definition(&mut self) -> Outcome<()> {
        let (origin, is_typedef) = (self.origin(), self.accept("typedef"));
        self.attributes = Attributes::default();
        let base = self.base_type()?;
        let base = self.hoist(base, origin);
        if !is_typedef {
            return Ok(());
        }
        let shared = std::mem::take(&mut self.attributes);
        loop {
            self.attributes = shared.clone();
            let (name, kind) = self.declarator(base.clone())?;
            let attributes = std::mem::take(&mut self.attributes);
            self.typedefs.insert(name.clone());
            self.tree.definitions.push(Definition { name: Some(name), kind, attributes, origin });
            if !self.accept(",") {
                return self.expect(";");
            }
        }
    }

    /// Makes a body a definition of its own, and gives its name.
    fn hoist(&mut self, mut kind: TypeName, origin: routine::Origin) -> TypeName {
        let (TypeName::Record { name, .. } | TypeName::Enum { name, .. }) = &mut kind else { return kind };
        if name.ends_with(' ') {
            name.push_str(&format!("(anonymous {})", self.tree.definitions.len()));
        }
        let named = TypeName::Named(name.clone());
        self.tree.definitions.push(Definition { name: None, kind, attributes: Attributes::default(), origin });
        named
    }

    /// Passes over qualifiers, and adds to `attributes`.
    fn decorations(&mut self) -> Outcome<()> {
        loop {
            match self.spelling(0) {
                "__attribute__" | "__attribute" => {
                    self.at += 1;
                    ["(", "("].into_iter().try_for_each(|mark| self.expect(mark))?;
                    self.list(")", Self::attribute)?;
                    self.expect(")")?;
                }
                "_Alignas" | "alignas" => {
                    self.at += 1;
                    self.alignment()?;
                }
                word if QUALIFIERS.contains(&word) => self.at += 1,
                _ => return Ok(()),
            }
        }
    }

    fn attribute(&mut self) -> Outcome<()> {
        let (origin, name) = (self.origin(), self.word(None, "an attribute")?);
        match name.trim_matches('_') {
            "packed" => self.attributes.packed = true,
            "aligned" if self.spelling(0) == "(" => self.alignment()?,
            "aligned" => self
                .attributes
                .alignments
                .push(Expression { form: Form::Number(STRICTEST_ALIGNMENT, CInteger::INT), origin }),
            name if UNKNOWN_LAYOUTS.contains(&name) => {
                return refuse(
                    origin,
                    format!("the attribute `{name}` is not supported"),
                    "write a plain type of that size",
                );
            }
            _ => self.pass_parentheses(),
        }
        Ok(())
    }

    /// A number, a type, or `__alignof__` of a type, in parentheses.
    fn alignment(&mut self) -> Outcome<()> {
        let (origin, outer) = (self.origin(), std::mem::take(&mut self.attributes));
        self.expect("(")?;
        let is_wrapped = ["__alignof__", "__alignof", "_Alignof", "alignof"].into_iter().any(|word| self.accept(word));
        is_wrapped.then(|| self.expect("(")).transpose()?;
        let form = match self.type_or_expression()? {
            TypeName::Of(number) if !is_wrapped => number.form,
            kind => Form::Type(kind),
        };
        is_wrapped.then(|| self.expect(")")).transpose()?;
        self.attributes = outer;
        self.attributes.alignments.push(Expression { form, origin });
        self.expect(")")
    }

    fn pass_parentheses(&mut self) {
        let mut depth = 0;
        while depth > 0 || self.spelling(0) == "(" {
            match self.take() {
                Kind::Mark("(") => depth += 1,
                Kind::Mark(")") => depth -= 1,
                Kind::End => break,
                _ => {}
            }
        }
    }

    fn base_type(&mut self) -> Outcome<TypeName> {
        self.decorations()?;
        let mut words = Vec::new();
        while C_WORDS.contains(&self.spelling(0)) {
            words.push(self.word(None, "a type")?);
            self.decorations()?;
        }
        let has = |word: &str| words.iter().any(|known| known == word);
        if has("__int128") || (has("long") && self.accept("double")) {
            return Ok(TypeName::Named("__int128_t".into()));
        } else if words == ["char"] {
            return Ok(TypeName::Named("char".into()));
        } else if !words.is_empty() {
            let bits = [("char", 8), ("short", 16), ("long", 64)]
                .into_iter()
                .find(|(word, _)| has(word))
                .map_or(32, |(_, bits)| bits);
            return Ok(TypeName::Named(format!("{}int{bits}", if has("unsigned") { "u" } else { "" })));
        }
        let first = self.word(None, "a type")?;
        if first == "typeof" {
            self.expect("(")?;
            let kind = self.type_or_expression()?;
            return self.expect(")").map(|()| kind);
        } else if !matches!(&*first, "struct" | "union" | "enum") {
            return Ok(TypeName::Named(first));
        }
        let outer = std::mem::take(&mut self.attributes);
        self.decorations()?;
        let name =
            format!("{first} {}", if self.spelling(0) == "{" { String::new() } else { self.word(None, "a name")? });
        if !self.accept("{") {
            self.attributes = outer;
            return Ok(TypeName::Named(name));
        }
        let variant = |parser: &mut Self| {
            let name = parser.word(None, "a name")?;
            parser.decorations()?;
            Ok((name, parser.accept("=").then(|| parser.expression()).transpose()?))
        };
        let own = std::mem::take(&mut self.attributes);
        let (variants, members) = if first == "enum" {
            (self.list("}", variant)?, Vec::new())
        } else {
            (Vec::new(), self.nested(Self::members)?)
        };
        self.attributes = own;
        self.decorations()?;
        let attributes = std::mem::replace(&mut self.attributes, outer);
        Ok(match &*first {
            "enum" => TypeName::Enum { name, variants, packed: attributes.packed },
            _ => TypeName::Record { name, members, attributes },
        })
    }

    pub fn type_or_expression(&mut self) -> Outcome<TypeName> {
        self.nested(|parser| {
            if parser.is_type(0) { parser.type_name() } else { Ok(TypeName::Of(Box::new(parser.expression()?))) }
        })
    }

    fn members(&mut self) -> Outcome<Vec<Member>> {
        let mut members = Vec::new();
        while !self.accept("}") {
            let (origin, base) = (self.origin(), self.base_type()?);
            let base = self.hoist(base, origin);
            let shared = std::mem::take(&mut self.attributes);
            loop {
                self.attributes = shared.clone();
                let (name, kind) = self.declarator(base.clone())?;
                let width = self.accept(":").then(|| self.expression()).transpose()?;
                self.decorations()?;
                members.push(Member { name, kind, width, attributes: std::mem::take(&mut self.attributes) });
                if !self.accept(",") {
                    break;
                }
            }
            if self.spelling(0) != "}" {
                self.expect(";")?;
            }
        }
        Ok(members)
    }

    /// Gives the name, which may be empty, and its type.
    fn declarator(&mut self, mut kind: TypeName) -> Outcome<(String, TypeName)> {
        self.nested(|parser| {
            parser.decorations()?;
            while parser.accept("*") {
                parser.deepen()?;
                parser.decorations()?;
                kind = TypeName::Pointer(Box::new(kind));
            }
            let is_function = parser.spelling(0) == "(" && parser.spelling(1) == "*";
            if is_function {
                parser.at += 2;
                kind = TypeName::Pointer(Box::new(TypeName::Named("void".into())));
            }
            let (name, mut lengths) = (parser.word(None, "a name").unwrap_or_default(), Vec::new());
            while parser.accept("[") {
                parser.deepen()?;
                lengths.push((parser.spelling(0) != "]").then(|| parser.expression().map(Box::new)).transpose()?);
                parser.expect("]")?;
            }
            if is_function {
                parser.expect(")")?;
                parser.pass_parentheses();
            }
            parser.decorations()?;
            Ok((
                name,
                lengths.into_iter().rev().fold(kind, |element, length| TypeName::Array(Box::new(element), length)),
            ))
        })
    }
}
