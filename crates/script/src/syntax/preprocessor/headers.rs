//! Takes the defines and the types out of what the C preprocessor prints. Only those that a script uses are parsed.

use routine::{Origin, Source};
use rustc_hash::{FxHashMap, FxHashSet};

use super::defines::Defines;
use super::packing::{self, Packing};
use crate::ABSENT_HEADER;
use crate::syntax::lexer::{Kind, Token, tokens};

/// A machine without this header has none of the C library's.
pub(super) const WITNESS: &str = "errno.h";

pub(super) fn preamble() -> String {
    format!("#if !__has_include(<{WITNESS}>)\n{ABSENT_HEADER}{WITNESS}\n#endif\n")
}

pub(super) fn include_if_present(name: &str) -> String {
    // That folder of the kernel's is what `/usr/include` is made from.
    let installed = name.trim_start_matches("uapi/");
    format!("#if __has_include(<{installed}>)\n#include <{installed}>\n#else\n{ABSENT_HEADER}{name}\n#endif\n")
}

#[derive(Default)]
pub(super) struct Headers {
    /// Those that the script names in quotes, which must be somewhere.
    pub required: Vec<String>,
    /// The declarations of types, in their order, each with the `#pragma pack` that it is under.
    declarations: Vec<(String, Option<u32>)>,
    /// Those that define a tag, a typedef or an enumerator, by that word.
    defining: FxHashMap<String, Vec<usize>>,
    given: FxHashSet<String>,
}

/// Words, strings and single marks.
fn pieces(text: &str) -> impl Iterator<Item = &str> {
    let mut rest = text;
    std::iter::from_fn(move || {
        rest = rest.trim_start();
        let length = match rest.chars().next()? {
            quote @ ('"' | '\'') => {
                // The opening quote is passed over as if it were escaped.
                let mut is_escaped = true;
                let ends = |letter| {
                    let is_end = !is_escaped && letter == quote;
                    is_escaped = !is_escaped && letter == '\\';
                    is_end
                };
                rest.find(ends).map_or(rest.len(), |at| at + 1)
            }
            first if !is_word(first) => first.len_utf8(),
            _ => rest.find(|letter| !is_word(letter)).unwrap_or(rest.len()),
        };
        let piece;
        (piece, rest) = rest.split_at(length);
        Some(piece)
    })
}

fn is_word(letter: char) -> bool {
    letter.is_ascii_alphanumeric() || letter == '_'
}

/// The tags, typedefs and enumerators that a declaration defines.
fn defined_by<'a>(declaration: &[&'a str]) -> Vec<&'a str> {
    let (mut names, mut open, mut is_enum) = (Vec::new(), Vec::new(), false);
    for (index, window) in declaration.windows(3).enumerate() {
        let &[before, word, after] = window else { continue };
        is_enum = before == "enum" || (is_enum && !matches!(before, ";" | "struct" | "union"));
        match before {
            "{" if is_enum => open.push("enum"),
            "{" | "(" | "[" => open.push(before),
            "}" | ")" | "]" => drop(open.pop()),
            _ => {}
        }
        let is_enumerator = open.last() == Some(&"enum") && matches!(before, "{" | ",");
        let is_declarator = match open[..] {
            [] => matches!(after, ";" | "," | "[" | "(" | "__attribute__") && word != "__attribute__",
            ["("] => declaration[..=index].ends_with(&["(", "*"]),
            _ => false,
        };
        let is_tag = after == "{" && !matches!(word, "struct" | "union" | "enum");
        if word.starts_with(is_word) && (is_tag || is_enumerator || (declaration[0] == "typedef" && is_declarator)) {
            names.push(word);
        }
    }
    names
}

impl Headers {
    /// Replaces what earlier runs gave. Returns the names of the headers that are absent.
    pub fn take_in<'a>(&mut self, text: &'a str, defines: &mut Defines) -> Vec<&'a str> {
        (self.declarations, self.defining) = Default::default();
        let (mut absent, mut packing) = (Vec::new(), Packing::default());
        let (mut code, mut words, mut depth) = (String::new(), Vec::new(), 0usize);
        for line in text.lines() {
            if let Some(define) = line.strip_prefix("#define ") {
                defines.define_for_header(define);
            } else if let Some(name) = line.strip_prefix("#undef ") {
                defines.undefine_for_header(name.trim());
            } else if let Some(name) = line.strip_prefix(ABSENT_HEADER) {
                absent.push(name.trim());
            } else if let Some(arguments) = line.strip_prefix("#pragma pack") {
                packing.follow(arguments);
            } else if !line.starts_with('#') {
                // Where the last piece ended, so that operators of several marks stay whole.
                let mut end = None;
                for piece in pieces(line) {
                    let is_apart = end.replace(piece.as_bytes().as_ptr_range().end) != Some(piece.as_ptr());
                    let word = match piece {
                        "__extension__" | "__volatile__" | "__const" | "__restrict__" => continue,
                        "__signed__" | "__signed" => "signed",
                        "__typeof__" => "typeof",
                        word => word,
                    };
                    code.extend([if is_apart { " " } else { "" }, word]);
                    words.push(word);
                    depth = (depth + usize::from(word == "{")).saturating_sub(usize::from(word == "}"));
                    let has_types =
                        || matches!(words[0], "typedef" | "struct" | "union" | "enum") && !is_function(&words);
                    if depth == 0 && (word == ";" || (word == "}" && !has_types())) {
                        if has_types() {
                            self.declare(&code, &words, packing.limit);
                        }
                        code.clear();
                        words.clear();
                    }
                }
            }
        }
        absent
    }

    fn declare(&mut self, code: &str, words: &[&str], packing: Option<u32>) {
        for name in defined_by(words) {
            self.defining.entry(name.into()).or_default().push(self.declarations.len());
        }
        self.declarations.push((code.into(), packing));
    }

    /// The declarations that this code needs, if they have not been given before. They become a source.
    pub fn definitions_for(&mut self, code: &[Token], sources: &mut Vec<Source>) -> Vec<Token> {
        let word = |token: &Token| if let Kind::Word(word) = &token.kind { self.defining.get(word) } else { None };
        let mut pending: Vec<usize> = code.iter().filter_map(word).flatten().copied().collect();
        let mut needed = std::collections::BTreeSet::new();
        while let Some(index) = pending.pop() {
            if needed.insert(index) {
                pending
                    .extend(pieces(&self.declarations[index].0).filter_map(|word| self.defining.get(word)).flatten());
            }
        }
        let (mut text, mut definitions) = (String::new(), Vec::new());
        for (declaration, packing) in needed.into_iter().map(|index| &self.declarations[index]) {
            let start = Origin { source: sources.len() as u32, start: text.len() as u32, end: 0 };
            // One that cannot be read matters only if the script uses its type, which is then not defined.
            let lexed = tokens(declaration, start, false).and_then(|code| packing::apply(*packing, code));
            if let (true, Ok(lexed)) = (self.given.insert(declaration.clone()), lexed) {
                text.extend([declaration, "\n"]);
                definitions.extend(lexed.into_iter().map(|token| Token { is_c: true, ..token }));
            }
        }
        sources.extend((!text.is_empty()).then(|| Source { name: "the headers".into(), text, first_line: 1 }));
        definitions
    }
}

/// Whether a function's body follows its parameters, as in `struct a *first(void) {`.
fn is_function(words: &[&str]) -> bool {
    let head = &words[..words.iter().position(|word| *word == "{").unwrap_or(0)];
    words[0] != "typedef" && head.ends_with(&[")"]) && !head.ends_with(&[")", ")"])
}
