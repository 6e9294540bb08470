//! The expression of an `#if`.

use routine::{Diagnostic, Origin};

use super::defines::Defines;
use crate::refusal::{Outcome, refuse};
use crate::syntax::MAX_DEPTH;
use crate::syntax::lexer::{Kind, LEVELS, Token, tokens};

pub(super) fn holds(text: &str, origin: Origin, defines: &mut Defines) -> Outcome<bool> {
    let written = tokens(text, origin, false).map_err(|error| Diagnostic { origin, ..error })?;
    let (mut rest, mut tested, mut expanded) = (&written[..], Vec::new(), Vec::new());
    while let Some(token) = rest.split_off_first() {
        let kind = match (&token.kind, rest) {
            (Kind::Word(word), [Token { kind: Kind::Word(name), .. }, after @ ..])
            | (
                Kind::Word(word),
                [Token { kind: Kind::Mark("("), .. }, Token { kind: Kind::Word(name), .. }, _, after @ ..],
            ) if word == "defined" => {
                rest = after;
                Kind::Number(defines.has(name).into())
            }
            (kind, _) => kind.clone(),
        };
        tested.push(Token::new(kind, origin));
    }
    defines.expand(&tested, &mut expanded)?;
    let mut reader = Reader(&expanded);
    match reader.choice(0) {
        Some(value) if reader.0.is_empty() => Ok(value != 0),
        _ => {
            refuse(origin, "this condition is not an expression of integers", "write it like `#if defined(A) && B > 2`")
        }
    }
}

struct Reader<'a>(&'a [Token]);

impl Reader<'_> {
    fn accept(&mut self, marks: &[&str]) -> Option<&'static str> {
        let &[Token { kind: Kind::Mark(mark), .. }, ref rest @ ..] = self.0 else { return None };
        self.0 = marks.contains(&mark).then_some(rest)?;
        Some(mark)
    }

    fn choice(&mut self, depth: u32) -> Option<i64> {
        let condition = self.binary(0, depth)?;
        if self.accept(&["?"]).is_none() {
            return Some(condition);
        }
        let (first, _, second) = (self.choice(depth + 1)?, self.accept(&[":"])?, self.choice(depth + 1)?);
        Some(if condition != 0 { first } else { second })
    }

    fn binary(&mut self, level: usize, depth: u32) -> Option<i64> {
        let Some(marks) = LEVELS.get(level) else { return self.unary(depth) };
        let mut left = self.binary(level + 1, depth)?;
        while let Some(mark) = self.accept(marks) {
            let right = self.binary(level + 1, depth)?;
            left = match mark {
                "||" => (left != 0 || right != 0).into(),
                "&&" => (left != 0 && right != 0).into(),
                "|" => left | right,
                "^" => left ^ right,
                "&" => left & right,
                "==" => (left == right).into(),
                "!=" => (left != right).into(),
                "<" => (left < right).into(),
                ">" => (left > right).into(),
                "<=" => (left <= right).into(),
                ">=" => (left >= right).into(),
                "<<" => left.wrapping_shl(right as u32),
                ">>" => left.wrapping_shr(right as u32),
                "+" => left.wrapping_add(right),
                "-" => left.wrapping_sub(right),
                "*" => left.wrapping_mul(right),
                // It may be on the side of an `&&` that does not count.
                "/" => left.checked_div(right).unwrap_or(0),
                _ => left.checked_rem(right).unwrap_or(0),
            };
        }
        Some(left)
    }

    fn unary(&mut self, depth: u32) -> Option<i64> {
        match self.0.split_off_first().filter(|_| depth < MAX_DEPTH / 4)?.kind {
            Kind::Number(number) => Some(number as i64),
            // A name that is left is not defined.
            Kind::Word(_) => Some(0),
            Kind::Mark("!") => Some((self.unary(depth + 1)? == 0).into()),
            Kind::Mark("~") => Some(!self.unary(depth + 1)?),
            Kind::Mark("-") => Some(self.unary(depth + 1)?.wrapping_neg()),
            Kind::Mark("+") => self.unary(depth + 1),
            Kind::Mark("(") => self.choice(depth + 1).filter(|_| self.accept(&[")"]).is_some()),
            _ => None,
        }
    }
}
