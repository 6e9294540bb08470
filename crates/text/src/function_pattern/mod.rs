//! Matches a function's name as a user gives it: as the source, `nm -C` or gdb spell it, or by a glob.

mod tokens;

use std::fmt;

use self::tokens::{ANONYMOUS, Token, is_letter, tokens, words};
use crate::Wildcard;

/// What may follow a parameter list.
const QUALIFIERS: &str = "const volatile restrict & noexcept override final ;";

/// A function as it is shown, and its parameter list if that is known. Only a name with a namesake shows its list.
#[derive(Clone, Copy)]
pub struct FunctionName<'a> {
    pub shown: &'a str,
    pub parameters: &'a str,
}

impl<'a> FunctionName<'a> {
    pub fn new(shown: &'a str, parameters: &'a str) -> Self {
        Self { shown, parameters }
    }
}

impl<'a, Text: AsRef<str> + ?Sized> From<&'a Text> for FunctionName<'a> {
    fn from(shown: &'a Text) -> Self {
        Self::new(shown.as_ref(), "")
    }
}

/// A name, with or without a parameter list. Without one it stands for every overload.
#[derive(Clone, Debug)]
pub struct FunctionPattern {
    text: String,
    /// For the name alone.
    glob: Option<Wildcard>,
    /// In `Box<Node*>` the star makes a pointer, and in `Box<No*>` a glob. The name shows which, by having this word.
    pointee: Option<String>,
    name: Vec<Token>,
    parameters: Parameters,
    piece: String,
    /// Text that every matching name holds, which is quick to look for.
    word: String,
}

#[derive(Clone, Debug)]
enum Parameters {
    Any,
    These(Vec<Token>),
    Like(Wildcard),
}

impl FunctionPattern {
    /// `glob` chooses the dialect of globs.
    pub fn new(text: &str, glob: fn(&str) -> Wildcard) -> Self {
        let (whole, piece) = split_piece(text);
        let (name, list) = split_parameters(whole);
        let name = if list.is_empty() { name } else { without_return_type(name) };
        let name = name.strip_prefix("::").unwrap_or(name);
        let tokens = tokens(name);
        let pointee = name.split_once('*').filter(|_| !is_wild(name) && !name.contains("operator"));
        let pointee = pointee.and_then(|(before, _)| words(before).last());
        let is_glob = is_wild(name) || pointee.is_some() || tokens.iter().any(|token| token.is("[ {"));
        // The other words may be spelt otherwise in the name, or abbreviated in its symbol.
        let is_plain = |word: &&String| word.chars().all(|it| it.is_ascii_alphanumeric() || it == '_');
        let word = match &tokens[..] {
            [first, ..] if first.is("std") => None,
            _ if name.contains("operator") || name.contains(['[', '{', '\\']) => None,
            tokens => tokens.rsplit(|token| token.is("::")).next().and_then(|last| {
                let words =
                    last.iter().filter_map(|token| if let Token::Word(word) = token { Some(word) } else { None });
                words.filter(is_plain).filter(|word| name.contains(*word)).max_by_key(|word| word.len())
            }),
        };
        Self {
            text: text.into(),
            glob: is_glob.then(|| glob(if piece.is_empty() || !list.is_empty() { name } else { text })),
            pointee,
            parameters: match list {
                "" => Parameters::Any,
                list if is_wild(list) => Parameters::Like(glob(list)),
                list => Parameters::These(self::tokens(list.trim_end_matches(';'))),
            },
            piece: piece.into(),
            word: word.cloned().unwrap_or_default(),
            name: if is_wild(name) { Vec::new() } else { tokens },
        }
    }

    /// Whether it has a wildcard, and so names no function in particular.
    pub fn is_glob(&self) -> bool {
        self.name.is_empty() || matches!(self.parameters, Parameters::Like(_))
    }

    /// False if the symbol cannot match, which saves demangling it.
    pub fn may_match(&self, symbol: &str) -> bool {
        symbol.contains(&self.word)
    }

    /// Letters, digits and underscores that every matching name holds.
    pub fn required_word(&self) -> &str {
        &self.word
    }

    pub fn has_parameters(&self) -> bool {
        !matches!(self.parameters, Parameters::Any)
    }

    /// A function whose parameters are not known matches any list.
    pub fn matches<'a>(&self, function: impl Into<FunctionName<'a>>) -> bool {
        let FunctionName { shown: function, parameters } = function.into();
        if !self.may_match(function) {
            return false;
        }
        let (whole, piece) = split_piece(function);
        let (name, list) = split_parameters(whole);
        let by_glob = |glob: &Wildcard| match name.split_once("[abi:") {
            _ if self.pointee.as_ref().is_some_and(|pointee| words(name).any(|word| word == *pointee)) => false,
            _ if !piece.is_empty() => glob.matches(&[name, &function[whole.len()..]].concat()),
            Some((before, tag)) => {
                glob.matches(name) || glob.matches(&[before, tag.split_once(']').unwrap_or_default().1].concat())
            }
            None => glob.matches(name),
        };
        let by_tokens = || !self.name.is_empty() && self.piece == piece && agree(&self.name, &tokens(name), &[]);
        (self.glob.as_ref().is_some_and(by_glob) || by_tokens()) && self.admits(name, list, parameters)
    }

    /// `shown` is the list in the function's name.
    fn admits(&self, name: &str, shown: &str, parameters: &str) -> bool {
        let list = if parameters.is_empty() { shown } else { parameters };
        let is_like = |list: &str| match &self.parameters {
            Parameters::Any => true,
            Parameters::These(wanted) => agree(wanted, &tokens(list), &tokens(name)),
            Parameters::Like(glob) => glob.matches(list),
        };
        // The demangler does not spell every template's parameters as the compilers do.
        let is_template = || matches!(tokens(name).last(), Some(Token::Group('<', _)));
        // As in gdb, `const` may be left out where it tells nothing apart.
        let is_like_bare = || list.rfind(')').is_some_and(|close| is_like(&list[..=close]));
        list.is_empty() || is_like(list) || (shown.is_empty() && (is_like_bare() || is_template()))
    }
}

impl fmt::Display for FunctionPattern {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.text)
    }
}

/// Parts a function's name from its parameter list and qualifiers, which are empty if it has none.
pub fn split_parameters(function: &str) -> (&str, &str) {
    let is_qualifier = |word: String| QUALIFIERS.split(' ').any(|it| it == word);
    let Some(close) = function.rfind(')').filter(|&close| words(&function[close + 1..]).all(is_qualifier)) else {
        return (function, "");
    };
    let mut depth = 0;
    let open = function[..=close].rmatch_indices(['(', ')']).find(|(_, bracket)| {
        depth += if *bracket == ")" { 1 } else { -1 };
        depth == 0
    });
    match open.map(|(open, _)| (function[..open].trim_end(), &function[open..])) {
        Some((name, list)) if !name.is_empty() && name.rsplit(|it| !is_letter(it)).next() != Some("operator") => {
            (name, list)
        }
        _ => (&function[..=close], ""),
    }
}

/// Puts a parameter list into a name that has none.
pub fn with_parameters(function: &str, list: &str) -> String {
    let whole = split_piece(function).0;
    if split_parameters(whole).1.is_empty() {
        [whole, list, &function[whole.len()..]].concat()
    } else {
        function.into()
    }
}

/// Whether two lists differ only in their spelling.
pub fn are_same_parameters(one: &str, other: &str) -> bool {
    one == other || tokens(one) == tokens(other)
}

/// Parts a function from the mark of a piece that the compiler has split off it. A copy counts as the function.
fn split_piece(function: &str) -> (&str, &str) {
    let part = function.find(".part.").filter(|_| function.ends_with(|letter: char| letter.is_ascii_digit()));
    let end = function.find(" [clone .").or(part).unwrap_or(function.len());
    let (whole, marks) = function.split_at(end);
    let number = marks.split_once(".part.").and_then(|(_, rest)| rest.split(['.', ']']).next());
    (whole, if marks.contains(".cold") { "cold" } else { number.unwrap_or_default() })
}

fn without_return_type(name: &str) -> &str {
    let (mut depth, mut start) = (0, 0);
    for (at, letter) in name[..name.find("operator").unwrap_or(name.len())].char_indices() {
        depth += i32::from(matches!(letter, '<' | '(' | '{')) - i32::from(matches!(letter, '>' | ')' | '}'));
        let is_within_name = name[at..].trim_start().starts_with([':', '<']) || name[..at].trim_end().ends_with(':');
        if letter == ' ' && depth == 0 && !is_within_name && !name[at..].starts_with(" const::") {
            start = at + 1;
        }
    }
    // As in `non-virtual thunk to f`.
    let is_special = name[..start].ends_with(" to ") || name[..start].ends_with(" for ");
    if start == 0 || is_special { name } else { name[start..].trim_start_matches(['*', '&']) }
}

/// Whether it has a `*` or `?` that is no part of a type or an operator.
fn is_wild(text: &str) -> bool {
    let (mut depth, mut is_conversion, words) = (0, false, words(text).collect::<Vec<_>>());
    let is_wild = words.iter().enumerate().any(|(at, word)| {
        depth += i32::from(word == "<" || word == "(") - i32::from(word == ">" || word == ")");
        let [before, next, after] = [at.wrapping_sub(1), at + 1, at + 2].map(|at| words.get(at).map_or("", |it| it));
        is_conversion |= word == "operator" && !matches!(next, "new" | "delete");
        // As in `int (*)(char)`, and `int (*compare)(char)`.
        let is_pointer_to_function = before == "("
            && ([next, after] == [")", "("] || next.starts_with(is_letter) || next == ")" && after == "[");
        let starts_item = matches!(before, "<" | "(" | ",") || (before == "::" && next == ">");
        word == "?" || (word == "*" && !is_pointer_to_function && (starts_item || (depth <= 0 && !is_conversion)))
    });
    is_wild || (depth != 0 && text.contains('*'))
}

/// `wanted` may leave out a template's arguments, an anonymous namespace, and the parameters of a function that the name is
/// local to. A type may leave out `std`, and the namespaces and classes of the function `within`, unless
/// either spelling of it starts with `::`.
fn agree<'a>(mut wanted: &'a [Token], mut found: &'a [Token], within: &[Token]) -> bool {
    let mut is_after_colons = false;
    for side in [&mut wanted, &mut found] {
        if side.first().is_some_and(|first| first.is("::")) {
            (*side, is_after_colons) = (&side[1..], true);
        }
    }
    loop {
        let is_scope =
            |word: &Token| !within.is_empty() && !is_after_colons && (word.is("std") || within.contains(word));
        match (wanted, found) {
            ([], []) => return true,
            ([Token::Group(kind, items), rest @ ..], [Token::Group(its_kind, its_items), its_rest @ ..])
                if kind == its_kind =>
            {
                if items.len() != its_items.len()
                    || !items.iter().zip(its_items).all(|(one, its)| agree(one, its, within))
                {
                    return false;
                }
                (wanted, found) = (rest, its_rest);
            }
            ([word, rest @ ..], [its_word, its_rest @ ..]) if word == its_word => {
                (wanted, found, is_after_colons) = (rest, its_rest, word.is("::"));
            }
            (_, [Token::Group('<', _), rest @ ..]) => found = rest,
            ([colons, ..], [Token::Group(..), rest @ ..]) if colons.is("::") => found = rest,
            ([colons, ..], [qualifier, rest @ ..]) if colons.is("::") && qualifier.is("const") => found = rest,
            (_, [Token::Word(word), _, rest @ ..]) if word == ANONYMOUS => found = rest,
            (_, [word, colons, rest @ ..] | [word, Token::Group(..), colons, rest @ ..])
                if colons.is("::") && is_scope(word) =>
            {
                found = rest
            }
            _ => return false,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::FunctionPattern;
    use crate::Wildcard;

    const STRING: &str = "std::__cxx11::basic_string<char, std::char_traits<char>, std::allocator<char> >";

    /// Each line has a function's name, the patterns that match it, and after `≠` some that do not.
    const CASES: &str = "
        scale(char const*) | scale | scale(const char *) | int scale (const char *const text); | sc* | scale(*) | ::scale \
            ≠ scale(char *) | scale() | scale(char const*, int) | *char*
        scale(char const*, int) | scale(*, int) | s*(const char*,int) ≠ scale(char const*)
        scale | scale(int) | static char *scale(void) ≠ scaled | geo::scale | (anonymous namespace)::scale
        f(unsigned long, unsigned int, long) | f(size_t, unsigned, long int) | f(long unsigned int n, std::uint32_t, int64_t) \
            ≠ f(unsigned long, int, long) | f(unsigned long, unsigned, long long)
        f(signed char) | f(int8_t) ≠ f(char) | f(unsigned char)
        f(std::nullptr_t, _IO_FILE*) | f(decltype(nullptr), FILE*) | f(nullptr_t none, std::FILE *out) \
            ≠ f(void*, FILE*)
        f(double*, char* const*) | f(double v[], char *const argv[]) | f(double[3], char *const[]) \
            ≠ f(double v, char *argv[])
        f(int (*) [4], int (&) [3]) | f(int rows[][4], int (&row)[3]) \
            ≠ f(int rows[][5], int (&row)[3]) | f(int **, int *)
        q::f(B) | q::f(::B) | q::f(const ::B b) ≠ q::f(q::B)
        q::f(q::B) | q::f(B) | q::f(::q::B) ≠ q::f(::B)
        q::f(::q::B) | q::f(q::B) ≠ q::f(B)
        operator\"\" _km(long double) | operator\"\"_km | operator _km \
            | long double operator \"\" _km(long double v) ≠ operator\"\" _m
        S::operator new[] | S::operator new* | *operator new* ≠ S::operator delete*
        f() | f(void) ≠ f(int) | f(void *)
        f(int (*)(char), ...) | f(int (*each)(char c), ...) ≠ f(int (*)(char))
        hello[abi:cxx11](STRING const&) | hello | hel*o | hello[abi:cxx11] | std::string hello(const std::string &name) \
            | hello(const string&) ≠ hello(std::string) | hello(const std::wstring&)
        f(std::vector<int, std::allocator<int> >&&) | f(std::vector<int> &&) ≠ f(std::vector<long>&&) | f(std::vector<int>&)
        STRING::size | std::string::size | std::basic_string<char>::size() const ≠ std::wstring::size
        (anonymous namespace)::tally | tally | (anonymous namespace)::tally(int) | *::tally ≠ geo::tally
        geo::S::area() const | geo::S::area | double geo::S::area(void) const noexcept ≠ geo::S::area() | area
        geo::S::area() | geo :: S :: area ( ) ≠ geo::S::area() const
        geo::S::operator<(geo::S const&) | geo::S::operator < | bool geo::S::operator<(const S &other) ≠ geo::S::operator<<
        S::operator()(int) | S::operator() | S::operator ()(int) | *operator() ≠ S::operator()() | S::operator[]
        S::operator*(int) | S::operator* | *::operator* ≠ S::operator*=
        S::operator+ | S::operator + | S::op* | S::operator?* | *::operator* ≠ S::operator* | S::operator++
        S::operator char const* | S::operator const char * | S::operator const char*() const ≠ S::operator char*
        operator new[](unsigned long) | operator new [] | void *operator new[](size_t) ≠ operator new
        operator<< <int> | operator<< | operator<< <int>(S, int) ≠ operator< | operator<< <char>
        max<char const*> | max | max<const char *> | char const* max<char const*>(int) | max<*> ≠ max<char*> | max<char const>
        Box<Box<int> >::get | Box<Box<int>>::get | Box::get | Box<Bo* | Box<Bo*>::get ≠ Box<int>::get | Box<Box*>::get
        at<(unsigned long)5, int, > | at<5, int> | at<5ul, int> ≠ at<6, int> | at<5>
        run(int)::{lambda(int)#1}::operator() | run(int)::{lambda(int)#1}::operator()(int) const | *lambda* ≠ run | run(int)
        run(int) const::Local::get | run::Local::get ≠ run
        main::{lambda()#1}::operator() const | main::{lambda()#1}::operator() ≠ main
        non-virtual thunk to S::get | non-virtual thunk to S::get() ≠ S::get | S::get()
        parse(int).part.0 | parse.part.0 | parse(int) [clone .part.0] | parse* | parse.part.* ≠ parse | parse.part.1
        parse(int) | parse(int) [clone .isra.0] ≠ parse(int) [clone .cold]
        <alloc::vec::Vec<T> as core::ops::Drop>::drop | *Drop>::drop | <alloc::vec::Vec<*>::drop ≠ drop";

    #[test]
    fn a_name_matches_in_each_of_its_spellings() {
        for line in CASES.replace("STRING", STRING).trim().lines() {
            let (alike, unlike) = line.trim().split_once(" ≠ ").unwrap();
            let name = alike.split(" | ").next().unwrap();
            for (patterns, wanted) in [(alike, true), (unlike, false)] {
                for pattern in patterns.split(" | ") {
                    assert_eq!(
                        FunctionPattern::new(pattern, Wildcard::new).matches(name),
                        wanted,
                        "{pattern} for {name}"
                    );
                }
            }
        }
    }

    #[test]
    fn a_list_that_the_name_does_not_show_counts_too() {
        let function = super::FunctionName::new("S::side", "(int) const");
        let matches = |pattern| FunctionPattern::new(pattern, Wildcard::new).matches(function);
        assert_eq!(["S::side", "S::side(int)", "S::side(int) const"].map(matches), [true; 3]);
        assert_eq!(["S::side(double)", "S::side()"].map(matches), [false; 2]);
    }

    #[test]
    fn brackets_of_any_depth_are_read() {
        let name = format!("f{}", "<(operator ".repeat(1000));
        assert!(FunctionPattern::new(&name, Wildcard::new).matches(&name));
    }
}
