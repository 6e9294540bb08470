//! `#define`, `#include` and conditions, on tokens.

use std::rc::Rc;

use routine::{Origin, Source};
use rustc_hash::FxHashMap;

use super::lexer::{Kind, Token, tokens};
use crate::refusal::{Outcome, refuse};
use crate::{FindHeader, MAX_SIZE};

const MAX_EXPANSION_DEPTH: usize = 64;
const MAX_INCLUDE_DEPTH: usize = 16;

struct Define {
    parameters: Option<Vec<Kind>>,
    body: Vec<Token>,
}

pub(super) struct Preprocessor<'a> {
    pub sources: &'a mut Vec<Source>,
    header: Option<&'a FindHeader<'a>>,
    defines: FxHashMap<String, Rc<Define>>,
    /// The defines that are being expanded, which C does not expand again.
    expanding: Vec<String>,
    tokens_left: usize,
}

impl<'a> Preprocessor<'a> {
    pub fn new(sources: &'a mut Vec<Source>, header: Option<&'a FindHeader<'a>>) -> Self {
        Self { sources, header, defines: FxHashMap::default(), expanding: Vec::new(), tokens_left: 2 * MAX_SIZE }
    }

    pub fn file(&mut self, source: usize, depth: usize, out: &mut Vec<Token>) -> Outcome<()> {
        if self.sources.iter().map(|source| source.text.len()).sum::<usize>() > MAX_SIZE {
            return refuse(
                Origin::UNKNOWN,
                format!("the script is larger than {} KiB", MAX_SIZE >> 10),
                "split it, or use wildcards and macros",
            );
        }
        let is_script = source == 0 || super::imports::is_script(&self.sources[source]);
        let all = tokens(&self.sources[source].text, Origin { source: source as u32, start: 0, end: 0 }, is_script)?;
        // For each open condition: whether this branch is taken, whether any was, and where it starts.
        let mut conditions: Vec<(bool, bool, Origin)> = Vec::new();
        for run in all.split_inclusive(|token| matches!(token.kind, Kind::Directive(_))) {
            let (code, directive) = match run {
                [code @ .., Token { kind: Kind::Directive(line), origin }] => {
                    (code, Some((line.trim_start(), *origin)))
                }
                code => (code, None),
            };
            let active = conditions.last().is_none_or(|condition| condition.0);
            if active {
                self.expand(code, out)?;
            }
            let Some((line, origin)) = directive else { continue };
            let (name, rest) =
                line.split_at(line.find(|letter: char| !letter.is_ascii_alphabetic()).unwrap_or(line.len()));
            let subject = rest.split_whitespace().next().unwrap_or_default();
            match name {
                "if" | "ifdef" | "ifndef" => {
                    let holds = active
                        && if name == "if" {
                            self.holds(rest, origin)?
                        } else {
                            self.defines.contains_key(subject) == (name == "ifdef")
                        };
                    conditions.push((holds, holds || !active, origin));
                }
                "elif" | "else" | "endif" => {
                    let Some((_, taken, start)) = conditions.pop() else {
                        return refuse(origin, format!("this `#{name}` has no `#if`"), "remove it");
                    };
                    if name != "endif" {
                        let holds = !taken && (name == "else" || self.holds(rest, origin)?);
                        conditions.push((holds, taken || holds, start));
                    }
                }
                _ if !active || line.starts_with('!') => {}
                "define" => self.define(rest.trim_start(), origin)?,
                "undef" => drop(self.defines.remove(subject)),
                "include" => self.include(rest.trim(), origin, depth, out)?,
                "pragma" => {}
                _ => return refuse(origin, format!("`#{name}` is not a directive"), "a comment starts with `//`"),
            }
        }
        conditions
            .pop()
            .map_or(Ok(()), |(.., origin)| refuse(origin, "this condition never ends", "close it with `#endif`"))
    }

    fn holds(&mut self, text: &str, origin: Origin) -> Outcome<bool> {
        let text = text.trim();
        let (negated, test) = text.strip_prefix('!').map_or((false, text), |rest| (true, rest.trim()));
        let name = test.strip_prefix("defined").unwrap_or(test).trim_matches(['(', ')', ' ']);
        if !name.chars().all(|letter| letter.is_ascii_alphanumeric() || letter == '_') {
            return refuse(
                origin,
                "this condition is too complex",
                "test one name or number, as in `#if defined(NAME)`",
            );
        }
        let is_zero = |define: &Rc<Define>| {
            !test.starts_with("defined") && define.body.first().is_some_and(|token| token.kind == Kind::Number(0))
        };
        Ok(negated
            ^ super::number(name)
                .map_or_else(|| self.defines.get(name).is_some_and(|define| !is_zero(define)), |number| number != 0))
    }

    /// The system's headers are not read: the prelude and the target's DWARF stand in for them.
    fn include(&mut self, operand: &str, origin: Origin, depth: usize, out: &mut Vec<Token>) -> Outcome<()> {
        let (Some(name), Some(find)) = (operand.strip_prefix('"').and_then(|rest| rest.split('"').next()), self.header)
        else {
            return Ok(());
        };
        if depth == MAX_INCLUDE_DEPTH || self.sources.len() > 256 {
            return refuse(origin, "there are too many headers", "guard each with `#ifndef`");
        }
        let header = find(name).or_else(|why| refuse(origin, why, "give its path from the script's folder"))?;
        if self.sources.iter().any(|known| known.name == header.name) {
            return Ok(());
        }
        self.sources.push(header);
        self.file(self.sources.len() - 1, depth + 1, out)
    }

    fn define(&mut self, text: &str, origin: Origin) -> Outcome<()> {
        let all = match tokens(text, origin, false) {
            // A header may define things that only C could use.
            Err(_) if origin.source != 0 => return Ok(()),
            all => all.map_err(|error| routine::Diagnostic { origin, ..error })?,
        };
        let [Token { kind: Kind::Word(name), .. }, rest @ ..] = &all[..] else {
            return refuse(origin, "this `#define` has no name", "write `#define NAME VALUE`");
        };
        let close =
            rest.iter().position(|token| token.kind == Kind::Mark(")")).filter(|_| text[name.len()..].starts_with('('));
        let parameters = close.map(|close| rest[1..close].iter().step_by(2).map(|token| token.kind.clone()).collect());
        self.defines.insert(
            name.clone(),
            Rc::new(Define { parameters, body: rest[close.map_or(0, |close| close + 1)..].to_vec() }),
        );
        Ok(())
    }

    fn expand(&mut self, mut code: &[Token], out: &mut Vec<Token>) -> Outcome<()> {
        while let Some(token) = code.split_off_first() {
            self.spend(1, token.origin)?;
            let known = if let Kind::Word(name) = &token.kind { self.defines.get_key_value(name) } else { None };
            let is_call = code.first().is_some_and(|next| next.kind == Kind::Mark("("));
            let Some((name, define)) = known
                .filter(|(name, define)| !self.expanding.contains(name) && (is_call || define.parameters.is_none()))
            else {
                out.push(token.clone());
                continue;
            };
            let (name, define) = (name.clone(), define.clone());
            let mut arguments = Vec::new();
            for argument in
                if define.parameters.is_some() { take_arguments(&mut code, token.origin)? } else { Vec::new() }
            {
                let mut expanded = Vec::new();
                self.nested(String::new(), argument, token.origin, &mut expanded)?;
                arguments.push(expanded);
            }
            let mut body = Vec::new();
            for part in &define.body {
                match define.parameters.iter().flatten().zip(&arguments).find(|(parameter, _)| **parameter == part.kind)
                {
                    Some((_, argument)) => {
                        self.spend(argument.len(), token.origin).map(|()| body.extend_from_slice(argument))?
                    }
                    None => body.push(Token { origin: token.origin, ..part.clone() }),
                }
            }
            self.nested(name, &body, token.origin, out)?;
        }
        Ok(())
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

/// Takes a list in parentheses off the front of `code`.
fn take_arguments<'a>(code: &mut &'a [Token], origin: Origin) -> Outcome<Vec<&'a [Token]>> {
    let (mut arguments, mut start, mut depth) = (Vec::new(), 1, 0);
    for (index, token) in code.iter().enumerate() {
        depth += i32::from(token.kind == Kind::Mark("(")) - i32::from(token.kind == Kind::Mark(")"));
        if depth == 0 || (depth == 1 && token.kind == Kind::Mark(",")) {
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
