//! Statements and expressions.

use routine::Origin;
use rustc_hash::FxHashSet;

use super::lexer::{Kind, LEVELS};
use super::parser::Parser;
use super::{CInteger, Expression, Form};
use crate::refusal::{Outcome, refuse};

const ARITHMETIC: [&str; 10] = ["+", "-", "*", "/", "%", "&", "|", "^", "<<", ">>"];

impl Parser<'_> {
    fn node(&self, start: Origin, form: Form) -> Expression {
        Expression { form, origin: self.since(start) }
    }

    fn part(&mut self, parse: fn(&mut Self) -> Outcome<Expression>) -> Outcome<Box<Expression>> {
        parse(self).map(Box::new)
    }

    pub fn block(&mut self) -> Outcome<Expression> {
        let (start, mut statements, mut value) = (self.origin(), Vec::new(), None);
        self.expect("{")?;
        while !self.accept("}") {
            if self.accept(";") {
                continue;
            } else if *self.peek(0) == Kind::End {
                return refuse(start, "this block never ends", "close it with `}`");
            }
            let is_compound = matches!(self.spelling(0), "if" | "while" | "for" | "unroll" | "{");
            let statement = self.nested(Self::statement)?;
            if self.spelling(0) == "}" {
                value = Some(Box::new(statement));
            } else if self.accept(";") || is_compound {
                statements.push(statement);
            } else {
                return self.unexpected("`;`");
            }
        }
        Ok(self.node(start, Form::Block(statements, value)))
    }

    fn statement(&mut self) -> Outcome<Expression> {
        let start = self.origin();
        let form = match self.spelling(0) {
            "if" | "{" => return self.primary(),
            "let" | "while" | "unroll" | "for" | "break" | "continue" | "return" => {
                match &*self.word(None, "a statement")? {
                    "let" => {
                        let name = self.word(Some('$'), "a variable")?;
                        let kind = self.accept(":").then(|| self.type_name()).transpose()?;
                        Form::Let(name, kind, self.accept("=").then(|| self.part(Self::expression)).transpose()?)
                    }
                    "while" => Form::While(self.part(Self::expression)?, self.part(Self::block)?),
                    "unroll" => Form::Unroll(self.part(Self::expression)?, self.part(Self::block)?),
                    "for" => {
                        let parenthesised = self.accept("(");
                        let variable = self.word(Some('$'), "a variable")?;
                        if !self.accept(":") {
                            return refuse(
                                self.origin(),
                                "expected `:`",
                                "write `for ($i : 0..10)` or `for ($pair : @map)`",
                            );
                        }
                        let over = self.part(Self::expression)?;
                        let end = self.accept("..").then(|| self.part(Self::expression)).transpose()?;
                        parenthesised.then(|| self.expect(")")).transpose()?;
                        Form::For { variable, over, end, body: self.part(Self::block)? }
                    }
                    "break" => Form::Break,
                    "continue" => Form::Continue,
                    _ => Form::Return(
                        (!matches!(self.spelling(0), ";" | "}")).then(|| self.part(Self::expression)).transpose()?,
                    ),
                }
            }
            "import" => {
                return refuse(start, "`import` cannot be inside a block", "put it at the top of the script");
            }
            "_" if self.spelling(1) == "=" => {
                self.at += 2;
                Form::Discard(self.part(Self::expression)?)
            }
            _ => return self.assignment(),
        };
        Ok(self.node(start, form))
    }

    fn assignment(&mut self) -> Outcome<Expression> {
        let (start, first) = (self.origin(), self.at);
        let target = self.expression()?;
        let length = self.at - first;
        let operator = match *self.peek(0) {
            Kind::Mark("=") => None,
            Kind::Mark(mark) if mark.ends_with('=') => mark.strip_suffix('='),
            _ => return Ok(target),
        };
        self.at += 1;
        let (repeated, value) = (self.alike(first, self.at, length), self.expression()?);
        // `@x = @x + n` is taken as `@x += n`, which no other thread can come between.
        let (operator, value) = match (operator, &target.form, value.form) {
            (None, Form::Map(..), Form::Binary(operator @ ("+" | "-"), left, right))
                if repeated && matches!(left.form, Form::Map(..)) =>
            {
                (Some(operator), *right)
            }
            (.., form) => (operator, Expression { form, ..value }),
        };
        self.assign(start, target, operator, value, false)
    }

    fn assign(
        &mut self,
        start: Origin,
        target: Expression,
        operator: Option<&'static str>,
        value: Expression,
        gives_old: bool,
    ) -> Outcome<Expression> {
        if let Form::Map(name, _) = &target.form {
            self.tree.assigned_maps.insert(name.clone());
        }
        Ok(self.node(start, Form::Assign { target: Box::new(target), operator, value: Box::new(value), gives_old }))
    }

    fn step(&mut self, start: Origin, target: Expression, mark: &'static str, gives_old: bool) -> Outcome<Expression> {
        let one = self.node(start, Form::Number(1, CInteger::INT));
        self.assign(start, target, Some(&mark[1..]), one, gives_old)
    }

    pub fn expression(&mut self) -> Outcome<Expression> {
        self.nested(|parser| {
            let (start, condition) = (parser.origin(), parser.binary(0)?);
            let is_c = parser.token(parser.at).is_c;
            if !parser.accept("?") {
                return Ok(condition);
            }
            if parser.accept(":") {
                let otherwise = parser.part(Self::expression)?;
                return Ok(parser.node(start, Form::Else(Box::new(condition), otherwise)));
            }
            let chosen = parser.part(Self::expression)?;
            parser.expect(":")?;
            let otherwise = parser.part(Self::expression)?;
            let condition = Box::new(condition);
            let form = if is_c {
                Form::CChoice(condition, chosen, otherwise)
            } else {
                Form::If(condition, chosen, Some(otherwise))
            };
            Ok(parser.node(start, form))
        })
    }

    /// Operators of this level and tighter ones.
    fn binary(&mut self, least: usize) -> Outcome<Expression> {
        let (start, mut left) = (self.origin(), self.unary()?);
        // A slash before a brace closes a predicate.
        while let Kind::Mark(operator) = *self.peek(0)
            && let Some(level) =
                LEVELS.iter().position(|level| level.contains(&operator)).filter(|&level| level >= least)
            && !(operator == "/" && self.spelling(1) == "{")
        {
            let is_c = self.token(self.at).is_c;
            self.at += 1;
            self.deepen()?;
            let (first, second) = (Box::new(left), Box::new(self.binary(level + 1)?));
            let form = if is_c && ARITHMETIC.contains(&operator) {
                Form::CArithmetic(operator, Some(first), second)
            } else if is_c && !matches!(operator, "&&" | "||") {
                Form::CComparison(operator, first, second)
            } else {
                Form::Binary(operator, first, second)
            };
            left = self.node(start, form);
        }
        Ok(left)
    }

    /// At a parenthesis. A name that only the target or a macro's caller defines is a type if an operand follows it.
    fn is_cast(&self) -> bool {
        let is_name = self.spelling(1).starts_with(|first: char| first.is_alphabetic() || first == '_');
        let is_operand = matches!(self.peek(3), Kind::Word(_) | Kind::Number(_) | Kind::Text(_) | Kind::Mark("("));
        (self.is_type(1) && self.spelling(2) != "=") || (is_name && self.spelling(2) == ")" && is_operand)
    }

    fn unary(&mut self) -> Outcome<Expression> {
        let start = self.origin();
        let form = match *self.peek(0) {
            Kind::Mark(mark @ ("-" | "+" | "!" | "~" | "*" | "&" | "++" | "--")) => {
                let is_c = self.token(self.at).is_c && matches!(mark, "-" | "+" | "~");
                self.at += 1;
                let operand = self.nested(Self::unary)?;
                if mark.len() == 2 {
                    return self.step(start, operand, mark, false);
                }
                if is_c { Form::CArithmetic(mark, None, operand.into()) } else { Form::Unary(mark, operand.into()) }
            }
            Kind::Mark("(") if self.is_cast() => {
                self.at += 1;
                let kind = self.type_name()?;
                // All the tokens of a define's body have the place where it is used.
                self.tree.casts_of_defines.extend((self.origin() == start).then_some((start.source, start.start)));
                self.expect(")")?;
                Form::Cast(kind, Box::new(self.nested(Self::unary)?))
            }
            _ => {
                let depth = self.depth;
                return self.postfix().inspect(|_| self.depth = depth);
            }
        };
        Ok(self.node(start, form))
    }

    fn postfix(&mut self) -> Outcome<Expression> {
        let (start, mut value) = (self.origin(), self.primary()?);
        while let Kind::Mark(mark @ ("." | "->" | "[" | "++" | "--")) = *self.peek(0) {
            self.at += 1;
            self.deepen()?;
            let form = match (mark, self.peek(0)) {
                ("++" | "--", _) => {
                    value = self.step(start, value, mark, true)?;
                    continue;
                }
                ("[", _) => {
                    let index = self.part(Self::expression)?;
                    self.expect("]")?;
                    Form::Index(Box::new(value), index)
                }
                (_, Kind::Number(_)) => Form::Index(Box::new(value), self.part(Self::primary)?),
                _ => Form::Field(Box::new(value), self.word(None, "a field")?),
            };
            value = self.node(start, form);
        }
        Ok(value)
    }

    fn primary(&mut self) -> Outcome<Expression> {
        let start = self.origin();
        let form = match self.peek(0).clone() {
            Kind::Mark("{") => return self.block(),
            Kind::Mark("(") if self.spelling(2) == "=" => self.record()?,
            Kind::Mark("(") => {
                self.at += 1;
                let mut elements = self.list(")", Self::expression)?;
                self.at -= 2;
                let has_comma = self.spelling(0) == ",";
                self.at += 2;
                if elements.len() == 1 && !has_comma { elements.remove(0).form } else { Form::Tuple(elements) }
            }
            Kind::Number(number) => {
                self.at += 1;
                Form::Number(number, self.token(self.at - 1).c_type)
            }
            Kind::Text(_) => {
                let mut text = Vec::new();
                while let Kind::Text(more) = self.peek(0) {
                    text.extend(more);
                    self.at += 1;
                }
                Form::Text(text)
            }
            Kind::Word(word) => {
                self.at += 1;
                self.after_word(word, start)?
            }
            _ => return self.unexpected("a value"),
        };
        Ok(self.node(start, form))
    }

    fn record(&mut self) -> Outcome<Form> {
        self.expect("(")?;
        let mut names = FxHashSet::default();
        let field = |parser: &mut Self| {
            let (origin, name) = (parser.origin(), parser.word(None, "a field's name")?);
            if !names.insert(name.clone()) {
                return refuse(origin, format!("this record has two fields named `{name}`"), "rename one");
            }
            parser.expect("=")?;
            Ok((name, parser.expression()?))
        };
        self.list(")", field).map(Form::Record)
    }

    fn argument(&mut self) -> Outcome<Expression> {
        let start = self.origin();
        let is_call = self.spelling(1) == "(" && self.spelling(0) != "typeof";
        if !self.is_type(0) || is_call || self.parameters.iter().any(|name| name == self.spelling(0)) {
            return self.expression();
        }
        self.type_name().map(|kind| self.node(start, Form::Type(kind)))
    }

    /// `word` has just been taken, at `origin`.
    fn after_word(&mut self, word: String, origin: Origin) -> Outcome<Form> {
        let start = self.origin();
        if word.starts_with('@') {
            self.maps.push((word.clone(), origin));
        }
        Ok(match &*word {
            "$#" => Form::Parameter(None),
            _ if word.starts_with('$') => match word[1..].parse() {
                Ok(0) => return refuse(origin, "there is no parameter $0", "they count from $1"),
                Ok(number) => Form::Parameter(Some(number)),
                Err(_) => Form::Variable(word),
            },
            _ if word.starts_with('@') && self.accept("[") => {
                let mut parts = self.list("]", Self::expression)?;
                let key = if parts.len() == 1 { parts.remove(0) } else { self.node(start, Form::Tuple(parts)) };
                Form::Map(word, Some(Box::new(key)))
            }
            _ if word.starts_with('@') => Form::Map(word, None),
            "comptime" => Form::Comptime(Box::new(self.nested(Self::unary)?)),
            "if" => {
                let (condition, chosen) = (self.part(Self::expression)?, self.part(Self::block)?);
                let otherwise = |parser: &mut Self| {
                    parser.nested(if parser.spelling(0) == "if" { Self::primary } else { Self::block })
                };
                Form::If(condition, chosen, self.accept("else").then(|| otherwise(self).map(Box::new)).transpose()?)
            }
            "sizeof" | "offsetof" => {
                self.expect("(")?;
                let (kind, mut path) = (self.type_or_expression()?, Vec::new());
                while word == "offsetof" && self.accept(if path.is_empty() { "," } else { "." }) {
                    path.push(self.word(None, "a field")?);
                }
                self.expect(")")?;
                if word == "sizeof" { Form::SizeOf(kind) } else { Form::OffsetOf(kind, path) }
            }
            _ => {
                self.names.insert(word.trim_start_matches("__builtin_").trim_start_matches("dw_").into());
                if !self.accept("(") {
                    return Ok(Form::Name(word));
                }
                Form::Call(word, self.list(")", Self::argument)?)
            }
        })
    }
}
