//! C's types and declarations.

use super::lexer::Kind;
use super::parser::Parser;
use super::{Definition, Member, TypeName};
use crate::refusal::Outcome;

const QUALIFIERS: [&str; 6] = ["const", "volatile", "restrict", "__restrict", "__user", "_Atomic"];
const C_WORDS: [&str; 6] = ["unsigned", "signed", "char", "short", "int", "long"];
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
        let base = self.base_type()?;
        let base = self.hoist(base, origin);
        if !is_typedef {
            return Ok(());
        }
        loop {
            let (name, kind) = self.declarator(base.clone())?;
            self.typedefs.insert(name.clone());
            self.tree.definitions.push(Definition { name: Some(name), kind, origin });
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
        self.tree.definitions.push(Definition { name: None, kind, origin });
        named
    }

    /// Passes over qualifiers and attributes, and says whether one was `packed`.
    fn decorations(&mut self) -> bool {
        let mut packed = false;
        while QUALIFIERS.contains(&self.spelling(0)) || self.spelling(0) == "__attribute__" {
            if self.take() == Kind::Word("__attribute__".into()) {
                packed |= self.parenthesised().iter().any(|word| word.contains("packed"));
            }
        }
        packed
    }

    /// Passes over a part in parentheses, and gives its words.
    fn parenthesised(&mut self) -> Vec<String> {
        let (mut depth, mut words) = (0, Vec::new());
        while depth > 0 || (words.is_empty() && self.spelling(0) == "(") {
            words.push(self.spelling(0).to_owned());
            match self.take() {
                Kind::Mark("(") => depth += 1,
                Kind::Mark(")") => depth -= 1,
                Kind::End => break,
                _ => {}
            }
        }
        words
    }

    fn base_type(&mut self) -> Outcome<TypeName> {
        self.decorations();
        let mut words = Vec::new();
        while C_WORDS.contains(&self.spelling(0)) {
            words.push(self.word(None, "a type")?);
            self.decorations();
        }
        let has = |word: &str| words.iter().any(|known| known == word);
        if words == ["char"] {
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
        let packed = self.decorations();
        let name =
            format!("{first} {}", if self.spelling(0) == "{" { String::new() } else { self.word(None, "a name")? });
        if !self.accept("{") {
            Ok(TypeName::Named(name))
        } else if first == "enum" {
            let variant = |parser: &mut Self| {
                Ok((parser.word(None, "a name")?, parser.accept("=").then(|| parser.expression()).transpose()?))
            };
            Ok(TypeName::Enum { name, variants: self.list("}", variant)? })
        } else {
            let members = self.nested(Self::members)?;
            Ok(TypeName::Record { name, members, packed: self.decorations() || packed })
        }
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
            loop {
                let (name, kind) = self.declarator(base.clone())?;
                members.push(Member { name, kind, width: self.accept(":").then(|| self.expression()).transpose()? });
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
            parser.decorations();
            while parser.accept("*") {
                parser.deepen()?;
                parser.decorations();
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
                parser.parenthesised();
            }
            parser.decorations();
            Ok((
                name,
                lengths.into_iter().rev().fold(kind, |element, length| TypeName::Array(Box::new(element), length)),
            ))
        })
    }
}
