//! C's macros, and their expansion.

use std::rc::Rc;

use abi::arch::{Abi, Native};
use routine::system_calls::is_kernel_field;
use routine::{Diagnostic, Origin};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::MAX_SIZE;
use crate::refusal::{Outcome, refuse};
use crate::syntax::lexer::{Kind, Token, tokens};

const MAX_EXPANSION_DEPTH: usize = 64;
/// Words of the language that headers define for C.
#[rustfmt::skip]
const OWN_WORDS: [&str; 20] = [
    "bool", "true", "false", "NULL", "offsetof", "typeof", "min", "max", "print", "printf", "time", "exit", "len",
    "count", "linux", "unix", "stdin", "stdout", "stderr", "bswap",
];
/// The lexer knows neither of these, so they cannot come from a script's code.
const PASTE: Kind = Kind::Mark("##");
const QUOTE: Kind = Kind::Mark("#");

struct Define {
    parameters: Option<Vec<Kind>>,
    /// Its last parameter takes all the arguments that are left.
    is_variadic: bool,
    body: Vec<Token>,
}

pub(super) struct Defines {
    own: FxHashMap<String, Rc<Define>>,
    /// Each as it is written, since headers have thousands and a script uses a few.
    of_headers: FxHashMap<String, String>,
    /// The names that a header's define must not take from the language or the script.
    reserved: FxHashSet<String>,
    /// The defines that are being expanded, which C does not expand again.
    expanding: Vec<String>,
    /// Whether the clause in hand is a tracepoint's, and has named no struct so far.
    has_kernel_types: bool,
    tokens_left: usize,
}

fn name_of(definition: &str) -> &str {
    definition.split(|letter: char| !letter.is_ascii_alphanumeric() && letter != '_').next().unwrap_or_default()
}

fn lexed(text: &str, origin: Origin) -> Outcome<Vec<Token>> {
    let all = tokens(text, origin, false).map_err(|error| Diagnostic { origin, ..error })?;
    Ok(all.into_iter().map(|token| Token { origin, ..token }).collect())
}

/// For a body that has `#` or `##`.
fn lexed_around_operators(text: &str, origin: Origin) -> Outcome<Vec<Token>> {
    let (mut all, mut start) = (Vec::new(), 0);
    for (at, _) in text.match_indices('#') {
        // What comes before one in a string or a comment is not whole.
        let Ok(before) = lexed(&text[start..at], origin) else { continue };
        all.extend(before);
        let operator = if all.pop_if(|last| last.kind == QUOTE).is_some() { PASTE } else { QUOTE };
        all.push(Token::new(operator, origin));
        start = at + 1;
    }
    all.extend(lexed(&text[start..], origin)?);
    Ok(all)
}

impl Define {
    /// `text` follows `#define`.
    fn parse(text: &str, origin: Origin, is_c: bool) -> Outcome<Self> {
        let text = &text[name_of(text).len()..];
        let mut all = lexed(text, origin).or_else(|_| lexed_around_operators(text, origin))?;
        all.retain(|token| token.kind != Kind::Word("__extension__".into()));
        all.iter_mut().for_each(|token| token.is_c = is_c);
        let Some(close) = all.iter().position(|token| token.kind == Kind::Mark(")")).filter(|_| text.starts_with('('))
        else {
            return Ok(Self { parameters: None, is_variadic: false, body: all });
        };
        let named = |Token { kind, .. }: &Token| {
            if let Kind::Word(_) = kind { kind.clone() } else { Kind::Word("__VA_ARGS__".into()) }
        };
        let parameters = all[1..close].split(|token| token.kind == Kind::Mark(",")).filter_map(<[_]>::first).map(named);
        let is_variadic = all[close - 1].kind == Kind::Mark("...");
        Ok(Self { parameters: Some(parameters.collect()), is_variadic, body: all[close + 1..].to_vec() })
    }

    fn position_of(&self, kind: &Kind) -> Option<usize> {
        self.parameters.as_ref()?.iter().position(|parameter| parameter == kind)
    }
}

fn spelling(kind: &Kind) -> String {
    match kind {
        Kind::Number(number) => number.to_string(),
        Kind::Text(text) => format!("\"{}\"", text.escape_ascii()),
        Kind::Word(word) | Kind::Probe(word) => word.clone(),
        Kind::Mark(mark) => (*mark).into(),
        _ => String::new(),
    }
}

impl Defines {
    pub fn new() -> Self {
        let (own, of_headers, reserved, expanding) = Default::default();
        let mut defines =
            Self { own, of_headers, reserved, expanding, has_kernel_types: false, tokens_left: 2 * MAX_SIZE };
        for name in [std::env::consts::OS, std::env::consts::ARCH] {
            defines.define_for_header(&format!("__{name}__ 1"));
        }
        // What a return adds to the stack pointer, by which a script can pair it with its call.
        defines.define_for_header(&format!("__RETURN_ADDRESS_SIZE__ {}", Native::RETURN_ADDRESS_SLOT));
        defines
    }

    pub fn has(&self, name: &str) -> bool {
        self.own.contains_key(name) || self.of_headers.contains_key(name)
    }

    pub fn undefine(&mut self, name: &str) {
        self.own.remove(name);
        self.of_headers.remove(name);
    }

    pub fn define(&mut self, text: &str, origin: Origin, is_c: bool) -> Outcome<()> {
        let name = name_of(text);
        if !name.starts_with(|first: char| !first.is_ascii_digit()) {
            return refuse(origin, "this `#define` has no name", "write `#define NAME VALUE`");
        }
        match Define::parse(text, origin, is_c) {
            Ok(define) => drop(self.own.insert(name.into(), Rc::new(define))),
            Err(error) if origin.source == 0 => return Err(error),
            // A header may define things that only C could use.
            Err(_) => {}
        }
        Ok(())
    }

    pub fn define_for_header(&mut self, text: &str) {
        self.of_headers.insert(name_of(text).into(), text.into());
    }

    pub fn undefine_for_header(&mut self, name: &str) {
        self.of_headers.remove(name);
    }

    /// What the C library has as functions, and a few macros for machines that have no headers.
    pub fn define_usual(&mut self) {
        for text in include_str!("usual.h").lines().filter_map(|line| line.strip_prefix("#define ")) {
            self.of_headers.entry(name_of(text).into()).or_insert_with(|| text.into());
        }
    }

    pub fn reserve_macro_names(&mut self, code: &[Token]) {
        for pair in code.windows(2) {
            if let [Kind::Word(keyword), Kind::Word(name)] = [&pair[0].kind, &pair[1].kind]
                && keyword == "macro"
            {
                self.reserved.insert(name.clone());
            }
        }
    }

    fn find(&self, name: &str, before: Option<&Token>, origin: Origin) -> Option<Rc<Define>> {
        let of_header = || {
            let text =
                self.of_headers.get(name).filter(|_| !OWN_WORDS.contains(&name) && !self.reserved.contains(name))?;
            // The C library makes `st_mtime` a path in its own struct, and the kernel's has a field of that name.
            let is_field = before.is_some_and(|token| matches!(token.kind, Kind::Mark("." | "->")));
            if is_field && self.has_kernel_types && is_kernel_field(name) {
                return None;
            }
            Define::parse(text, origin, true).ok().map(Rc::new)
        };
        self.own.get(name).cloned().or_else(of_header).filter(|_| self.expanding.iter().all(|open| open != name))
    }

    pub fn expand(&mut self, mut code: &[Token], out: &mut Vec<Token>) -> Outcome<()> {
        while let Some(token) = code.split_off_first() {
            self.spend(1, token.origin)?;
            match &token.kind {
                Kind::Probe(probe) => self.has_kernel_types = probe.starts_with('t'),
                Kind::Word(word) if word == "struct" => self.has_kernel_types = false,
                _ => {}
            }
            let start = out.len();
            self.expand_one(token, &mut code, out)?;
            // What it has become may take the arguments that follow.
            let is_call = code.first().is_some_and(|next| next.kind == Kind::Mark("("));
            if let Some(last) = out[start..].last().filter(|last| is_call && last.kind != token.kind).cloned() {
                out.pop();
                self.expand_one(&last, &mut code, out)?;
            }
        }
        Ok(())
    }

    /// Its arguments are taken from `code`.
    fn expand_one(&mut self, token: &Token, code: &mut &[Token], out: &mut Vec<Token>) -> Outcome<()> {
        let is_call = code.first().is_some_and(|next| next.kind == Kind::Mark("("));
        let name = if let Kind::Word(name) = &token.kind { name } else { "" };
        let Some(define) = self.find(name, out.last(), token.origin).filter(|it| is_call || it.parameters.is_none())
        else {
            out.push(token.clone());
            return Ok(());
        };
        let mut arguments = Vec::new();
        if let Some(parameters) = &define.parameters {
            arguments =
                take_arguments(code, if define.is_variadic { parameters.len() } else { usize::MAX }, token.origin)?;
            arguments.extend((define.is_variadic && arguments.len() + 1 == parameters.len()).then_some(&[][..]));
            if arguments.len() != parameters.len().max(1) {
                let message =
                    format!("{name}() takes {} arguments, and is given {}", parameters.len(), arguments.len());
                return refuse(token.origin, message, "see its `#define`");
            }
        }
        let body = self.substitute(&define, &arguments, token.origin)?;
        self.nested(name.into(), &body, token.origin, out)
    }

    fn substitute(&mut self, define: &Define, arguments: &[&[Token]], origin: Origin) -> Outcome<Vec<Token>> {
        let mut body: Vec<Token> = Vec::new();
        // Where the left side of a `##` would start.
        let mut left = 0;
        for (index, token) in define.body.iter().enumerate().filter(|(_, it)| ![PASTE, QUOTE].contains(&it.kind)) {
            let [before, after] = [index.wrapping_sub(1), index + 1].map(|at| define.body.get(at).map(|it| &it.kind));
            let mut part = Vec::new();
            match define.position_of(&token.kind).map(|position| arguments[position]) {
                None => part.push(Token { origin, ..token.clone() }),
                Some(argument) if before == Some(&QUOTE) => {
                    let text: String = argument.iter().map(|token| spelling(&token.kind)).collect();
                    part.push(Token::new(Kind::Text(text.into()), origin));
                }
                Some(argument) if [before, after].contains(&Some(&PASTE)) => part.extend_from_slice(argument),
                Some(argument) => self.nested(String::new(), argument, origin, &mut part)?,
            }
            self.spend(part.len(), origin)?;
            if before != Some(&PASTE) {
                left = body.len();
            } else if let (Some(first), Some(last)) = (part.first(), body[left..].last()) {
                let joined = spelling(&last.kind) + &spelling(&first.kind);
                self.spend(joined.len(), origin)?;
                body.pop();
                part.splice(..1, lexed(&joined, origin)?.into_iter().map(|it| Token { is_c: token.is_c, ..it }));
            } else {
                // As in GNU C, `, ## __VA_ARGS__` loses its comma if there are none.
                body.pop_if(|last| define.is_variadic && part.is_empty() && last.kind == Kind::Mark(","));
            }
            body.append(&mut part);
        }
        Ok(body)
    }

    fn nested(&mut self, name: String, code: &[Token], origin: Origin, out: &mut Vec<Token>) -> Outcome<()> {
        if self.expanding.len() == MAX_EXPANSION_DEPTH {
            return refuse(origin, format!("defines nest more than {MAX_EXPANSION_DEPTH} deep"), "simplify them");
        }
        self.expanding.push(name);
        self.expand(code, out)?;
        self.expanding.pop();
        Ok(())
    }

    fn spend(&mut self, tokens: usize, origin: Origin) -> Outcome<()> {
        let Some(left) = self.tokens_left.checked_sub(tokens) else {
            return refuse(origin, "the defines expand to too much text", "simplify them");
        };
        self.tokens_left = left;
        Ok(())
    }
}

/// Takes a list in parentheses off the front of `code`. The last of the `most` arguments may hold commas.
fn take_arguments<'a>(code: &mut &'a [Token], most: usize, origin: Origin) -> Outcome<Vec<&'a [Token]>> {
    let (mut arguments, mut start, mut depth) = (Vec::new(), 1, 0);
    for (index, token) in code.iter().enumerate() {
        depth += i32::from(matches!(token.kind, Kind::Mark("(" | "[" | "{")));
        depth -= i32::from(matches!(token.kind, Kind::Mark(")" | "]" | "}")));
        if depth == 0 || (depth == 1 && token.kind == Kind::Mark(",") && arguments.len() + 1 < most) {
            arguments.push(&code[start..index]);
            start = index + 1;
        }
        if depth == 0 {
            *code = &code[start..];
            return Ok(arguments);
        }
    }
    refuse(origin, "these arguments never end", "close them with `)`")
}
