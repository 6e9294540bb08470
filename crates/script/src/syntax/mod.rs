//! Text in, a tree out.

mod declarations;
mod expressions;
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
    /// By name and number of parameters.
    pub macros: FxHashMap<(String, usize), Macro>,
    pub definitions: Vec<Definition>,
    pub declared_maps: FxHashMap<String, (Shape, u32)>,
    /// The maps that something assigns, or may assign.
    pub assigned_maps: FxHashSet<String>,
    /// The names that appear in the script's own macros.
    pub macro_names: FxHashSet<String>,
    /// The source that holds `prelude.bt`.
    pub prelude: u32,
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
}

/// A C declaration outside any probe. With a name, it is a typedef.
#[derive(Debug)]
pub(crate) struct Definition {
    pub name: Option<String>,
    pub kind: TypeName,
    pub origin: Origin,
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
        packed: bool,
    },
    Enum {
        name: String,
        variants: Vec<(String, Option<Expression>)>,
    },
    Of(Box<Expression>),
}

#[derive(Clone, Debug)]
pub(crate) struct Member {
    pub name: String,
    pub kind: TypeName,
    pub width: Option<Expression>,
}

#[derive(Clone, Debug)]
pub(crate) struct Expression {
    pub form: Form,
    pub origin: Origin,
}

type Part = Box<Expression>;

/// Statements are expressions without a value. Operators are kept as they are written.
#[derive(Clone, Debug)]
pub(crate) enum Form {
    Number(u64),
    Text(Vec<u8>),
    Name(String),
    Variable(String),
    /// `$1` and so on. `$#` has no number.
    Parameter(Option<usize>),
    Map(String, Option<Part>),
    Call(String, Vec<Expression>),
    Unary(&'static str, Part),
    Binary(&'static str, Part, Part),
    /// `x += 1` has the operator `+`. `x++` is the same, but gives the old value.
    Assign {
        target: Part,
        operator: Option<&'static str>,
        value: Part,
        gives_old: bool,
    },
    Let(String, Option<TypeName>, Option<Part>),
    If(Part, Part, Option<Part>),
    Cast(TypeName, Part),
    SizeOf(TypeName),
    OffsetOf(TypeName, Vec<String>),
    Field(Part, String),
    Index(Part, Part),
    Tuple(Vec<Expression>),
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
