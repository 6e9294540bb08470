//! Text in, a tree out.

mod declarations;
mod expressions;
mod imports;
mod lexer;
mod parser;
mod preprocessor;
mod probes;

use rustc_hash::{FxHashMap, FxHashSet};

use routine::Origin;
use routine::maps::Shape;

pub(crate) use self::lexer::number;
pub(crate) use self::parser::parse;

/// How deep expressions, blocks and macros may nest.
pub(crate) const MAX_DEPTH: u32 = 256;

#[derive(Debug, Default)]
pub(crate) struct Tree {
    pub clauses: Vec<Clause>,
    /// The clause of each request.
    pub owners: Vec<usize>,
    /// A call means the first of its name that takes its arguments.
    pub macros: FxHashMap<String, Vec<Macro>>,
    pub definitions: Vec<Definition>,
    pub declared_maps: FxHashMap<String, DeclaredMap>,
    /// The maps that something assigns, or may assign.
    pub assigned_maps: FxHashSet<String>,
    /// The names that appear in the script's own macros.
    pub macro_names: FxHashSet<String>,
    /// The source and the start of each cast that a `#define` makes, which is written for any operand.
    pub casts_of_defines: FxHashSet<(u32, u32)>,
    /// The source that holds `prelude.bt`.
    pub prelude: u32,
    /// The sources that are C headers.
    pub headers: FxHashSet<u32>,
}

impl Tree {
    pub fn find_macro(&self, name: &str, arguments: &[Expression]) -> Option<&Macro> {
        let sigil = |argument: &Expression| match argument.form {
            Form::Map(_, None) => "@",
            Form::Variable(_) => "$",
            _ => "",
        };
        self.macros.get(name)?.iter().find(|known| known.takes(arguments.iter().map(sigil)))
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct DeclaredMap {
    pub shape: Shape,
    pub capacity: u32,
    pub origin: Origin,
}

#[derive(Debug)]
pub(crate) struct Clause {
    pub predicate: Option<Expression>,
    pub body: Expression,
    /// The builtins and functions that it mentions.
    pub names: FxHashSet<String>,
}

#[derive(Debug)]
pub(crate) struct Macro {
    /// Each with its `$` or `@`, if it has one.
    pub parameters: Vec<String>,
    pub body: Expression,
    /// A map that it uses and is not given.
    pub stray_map: Option<(String, Origin)>,
}

impl Macro {
    /// Each argument is told by how it starts.
    fn takes<'a>(&self, arguments: impl ExactSizeIterator<Item = &'a str>) -> bool {
        let suits = |(parameter, argument): (&String, &str)| {
            !parameter.starts_with(['$', '@']) || argument.starts_with(&parameter[..1])
        };
        self.parameters.len() == arguments.len() && self.parameters.iter().zip(arguments).all(suits)
    }
}

/// A C declaration outside any probe. With a name, it is a typedef.
#[derive(Debug)]
pub(crate) struct Definition {
    pub name: Option<String>,
    pub kind: TypeName,
    pub attributes: Attributes,
    pub origin: Origin,
}

/// What changes how a type or a member is laid out.
#[derive(Clone, Debug, Default)]
pub(crate) struct Attributes {
    pub packed: bool,
    pub alignments: Vec<Expression>,
}

#[derive(Clone, Debug)]
pub(crate) enum TypeName {
    /// Such as `uint8`, `size_t` or `struct request`.
    Named(String),
    Pointer(Box<TypeName>),
    Array(Box<TypeName>, Option<Box<Expression>>),
    Record {
        name: String,
        members: Vec<Member>,
        attributes: Attributes,
    },
    Enum {
        name: String,
        variants: Vec<(String, Option<Expression>)>,
        packed: bool,
    },
    Of(Box<Expression>),
}

#[derive(Clone, Debug)]
pub(crate) struct Member {
    pub name: String,
    pub kind: TypeName,
    pub width: Option<Expression>,
    pub attributes: Attributes,
}

#[derive(Clone, Debug)]
pub(crate) struct Expression {
    pub form: Form,
    pub origin: Origin,
}

/// The types that C computes in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct CInteger {
    pub is_long: bool,
    pub is_signed: bool,
}

impl CInteger {
    pub const INT: Self = Self { is_long: false, is_signed: true };
    pub const UNSIGNED: Self = Self { is_long: false, is_signed: false };
    pub const LONG: Self = Self { is_long: true, is_signed: true };
    pub const UNSIGNED_LONG: Self = Self { is_long: true, is_signed: false };
    /// Where two meet, the later one wins.
    pub const ALL: [Self; 4] = [Self::INT, Self::UNSIGNED, Self::LONG, Self::UNSIGNED_LONG];

    pub fn holds(self, number: i128) -> bool {
        let limit = 1 << (if self.is_long { 64 } else { 32 } - u32::from(self.is_signed));
        (if self.is_signed { -limit } else { 0 }..limit).contains(&number)
    }
}

type Part = Box<Expression>;

/// Statements are expressions without a value. Operators are kept as they are written.
#[derive(Clone, Debug)]
pub(crate) enum Form {
    /// With its type in C, which counts only in the arithmetic of a header.
    Number(u64, CInteger),
    Text(Vec<u8>),
    Name(String),
    Variable(String),
    /// `$1` and so on. `$#` has no number.
    Parameter(Option<usize>),
    Map(String, Option<Part>),
    Call(String, Vec<Expression>),
    Unary(&'static str, Part),
    Binary(&'static str, Part, Part),
    /// Arithmetic that a C header writes, on one operand or two. It follows C's rules.
    CArithmetic(&'static str, Option<Part>, Part),
    CComparison(&'static str, Part, Part),
    CChoice(Part, Part, Part),
    /// `x += 1` has the operator `+`. `x++` is the same, but gives the old value.
    Assign {
        target: Part,
        operator: Option<&'static str>,
        value: Part,
        gives_old: bool,
    },
    Let(String, Option<TypeName>, Option<Part>),
    If(Part, Part, Option<Part>),
    /// `value ?: otherwise`
    Else(Part, Part),
    Cast(TypeName, Part),
    SizeOf(TypeName),
    OffsetOf(TypeName, Vec<String>),
    Field(Part, String),
    Index(Part, Part),
    Tuple(Vec<Expression>),
    Record(Vec<(String, Expression)>),
    /// The argument of a macro or a builtin.
    Type(TypeName),
    /// It must be known as the script is compiled.
    Comptime(Part),
    /// `_ = value`
    Discard(Part),
    /// Statements, and the value.
    Block(Vec<Expression>, Option<Part>),
    While(Part, Part),
    Unroll(Part, Part),
    /// Over a map, or over a range that has an end.
    For {
        variable: String,
        over: Part,
        end: Option<Part>,
        body: Part,
    },
    Break,
    Continue,
    Return(Option<Part>),
}
