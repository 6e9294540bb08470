//! The top level of a script, and the means that the rest of the parser shares.

use routine::maps::Shape;
use routine::place::{Probe, Request};
use routine::{Origin, Source};
use rustc_hash::FxHashSet;

use super::lexer::{Kind, Token, is_script};
use super::preprocessor::Preprocessor;
use super::{Attributes, Clause, DeclaredMap, MAX_DEPTH, Macro, Tree, imports, probes};
use crate::refusal::{Outcome, refuse};
use crate::{Config, FindHeader, Inputs};

const MAX_REQUESTS: usize = 100_000;

pub(super) struct Parser<'a> {
    /// Ends with `End`.
    tokens: Vec<Token>,
    pub at: usize,
    pub depth: u32,
    pub tree: Tree,
    pub typedefs: FxHashSet<String>,
    /// The names that the clause in hand mentions.
    pub names: FxHashSet<String>,
    /// The maps that the macro in hand mentions, and its parameters.
    pub maps: Vec<(String, Origin)>,
    pub parameters: Vec<String>,
    /// Those of the declaration in hand.
    pub attributes: Attributes,
    inputs: &'a Inputs,
    requests: Vec<Request>,
    config: Config,
}

pub(crate) fn parse(
    sources: &mut Vec<Source>,
    inputs: &Inputs,
    header: Option<&FindHeader>,
) -> Outcome<(Tree, Vec<Request>, Config)> {
    let end = sources.first().map_or(0, |script| script.text.trim_end().len() as u32);
    let prelude = sources.len();
    sources.push(Source { name: "prelude".into(), text: include_str!("../prelude.bt").into(), first_line: 1 });
    let (mut preprocessor, mut tokens) = (Preprocessor::new(sources, header, inputs), Vec::new());
    preprocessor.file(prelude, 0, &mut tokens)?;
    imports::script(&mut preprocessor, header, 0, &mut tokens)?;
    tokens.push(Token::new(Kind::End, Origin { source: 0, start: end, end }));
    let headers = (prelude + 1..sources.len()).filter(|&source| !is_script(&sources[source]));
    let tree =
        Tree { prelude: prelude as u32, headers: headers.map(|source| source as u32).collect(), ..Tree::default() };
    let (typedefs, names, maps, parameters, attributes, requests, config) = Default::default();
    let mut parser = Parser {
        tokens,
        at: 0,
        depth: 0,
        tree,
        typedefs,
        names,
        maps,
        parameters,
        attributes,
        inputs,
        requests,
        config,
    };
    while *parser.peek(0) != Kind::End {
        parser.item()?;
    }
    if inputs.runs_tests && !parser.requests.iter().any(|request| matches!(request.probe, Probe::Test(_))) {
        return refuse(parser.origin(), "the script has no test", "write one like `test:sums { return 1 + 1 != 2; }`");
    } else if parser.requests.is_empty() && !parser.tree.clauses.is_empty() {
        return refuse(parser.origin(), "the script has only test and bench probes", "run its tests with --test");
    } else if parser.requests.is_empty() {
        return refuse(
            parser.origin(),
            "the script has no probe",
            "write one like `uprobe:./program:main { @calls = count(); }`",
        );
    }
    Ok((parser.tree, parser.requests, parser.config))
}

impl Parser<'_> {
    pub fn token(&self, index: usize) -> &Token {
        &self.tokens[index.min(self.tokens.len() - 1)]
    }

    pub fn peek(&self, ahead: usize) -> &Kind {
        &self.token(self.at + ahead).kind
    }

    /// The mark or the word that is `ahead`, or nothing.
    pub fn spelling(&self, ahead: usize) -> &str {
        match self.peek(ahead) {
            Kind::Mark(mark) => mark,
            Kind::Word(word) => word,
            _ => "",
        }
    }

    pub fn origin(&self) -> Origin {
        self.token(self.at).origin
    }

    /// From `start` through the last token that was taken.
    pub fn since(&self, start: Origin) -> Origin {
        start.through(self.token(self.at.saturating_sub(1)).origin)
    }

    /// Whether two runs of tokens are spelled alike.
    pub fn alike(&self, first: usize, second: usize, length: usize) -> bool {
        (0..length).all(|index| self.token(first + index).kind == self.token(second + index).kind)
    }

    pub fn take(&mut self) -> Kind {
        self.at += 1;
        self.token(self.at - 1).kind.clone()
    }

    pub fn accept(&mut self, spelling: &str) -> bool {
        let found = self.spelling(0) == spelling;
        self.at += usize::from(found);
        found
    }

    pub fn expect(&mut self, spelling: &str) -> Outcome<()> {
        if self.accept(spelling) { Ok(()) } else { self.unexpected(&format!("`{spelling}`")) }
    }

    pub fn unexpected<T>(&self, wanted: &str) -> Outcome<T> {
        let found = match self.peek(0) {
            Kind::End => "the end of the script".into(),
            Kind::Number(_) => "a number".into(),
            Kind::Text(_) => "a string".into(),
            Kind::Probe(_) | Kind::Directive(_) => "a probe".into(),
            _ => format!("`{}`", self.spelling(0)),
        };
        refuse(self.origin(), format!("expected {wanted}, and found {found}"), format!("put {wanted} before this"))
    }

    /// Takes a word that starts with `sigil`, or with a letter if there is none.
    pub fn word(&mut self, sigil: Option<char>, wanted: &str) -> Outcome<String> {
        match self.peek(0).clone() {
            Kind::Word(word) if word.chars().next().filter(|first| "$@".contains(*first)) == sigil => {
                self.at += 1;
                Ok(word)
            }
            _ => self.unexpected(wanted),
        }
    }

    /// Items with commas between them, and `close` after them.
    pub fn list<T>(&mut self, close: &str, mut item: impl FnMut(&mut Self) -> Outcome<T>) -> Outcome<Vec<T>> {
        let mut items = Vec::new();
        while !self.accept(close) {
            items.push(item(self)?);
            if self.spelling(0) != close && !self.accept(",") {
                return self.unexpected(&format!("`,` or `{close}`"));
            }
        }
        Ok(items)
    }

    /// Counts one more level of the tree, until the enclosing `nested` ends.
    pub fn deepen(&mut self) -> Outcome<()> {
        self.depth += 1;
        if self.depth > MAX_DEPTH {
            return refuse(
                self.origin(),
                format!("this nests more than {MAX_DEPTH} deep"),
                "split it up with variables",
            );
        }
        Ok(())
    }

    pub fn nested<T>(&mut self, inside: impl FnOnce(&mut Self) -> Outcome<T>) -> Outcome<T> {
        let depth = self.depth;
        let result = self.deepen().and_then(|()| inside(self));
        self.depth = depth;
        result
    }

    fn item(&mut self) -> Outcome<()> {
        let origin = self.origin();
        let in_header = self.tree.headers.contains(&origin.source);
        match self.spelling(0) {
            ";" => self.at += 1,
            _ if in_header => self.header_item(),
            "struct" | "union" | "enum" | "typedef" => self.definition()?,
            "config" if origin.source != 0 => {
                return refuse(origin, "an imported script cannot have a `config` block", "move it to the main script");
            }
            "config" if self.tree.clauses.iter().any(|clause| clause.body.origin.source == 0) => {
                return refuse(origin, "the `config` block comes after a probe", "move it to the top of the script");
            }
            "config" => self.config()?,
            "let" => self.map_declaration()?,
            "macro" => self.macro_definition()?,
            "fn" => return refuse(origin, "`fn` is not supported", "write a macro"),
            _ => self.clause()?,
        }
        Ok(())
    }

    /// Takes a header's types, and passes over whatever else it declares.
    fn header_item(&mut self) {
        let (start, source) = (self.at, self.origin().source);
        if matches!(self.spelling(0), "struct" | "union" | "enum" | "typedef") && self.definition().is_ok() {
            return;
        }
        self.at = start;
        let mut depth = 0;
        while self.origin().source == source {
            match self.take() {
                Kind::Mark("{") => depth += 1,
                Kind::Mark("}") if depth > 1 => depth -= 1,
                Kind::Mark("}") => break,
                Kind::Mark(";") if depth == 0 => break,
                _ => {}
            }
        }
    }

    fn config(&mut self) -> Outcome<()> {
        ["config", "=", "{"].into_iter().try_for_each(|spelling| self.expect(spelling))?;
        while !self.accept("}") {
            let (origin, name) = (self.origin(), self.word(None, "a setting")?);
            self.expect("=")?;
            let value = match self.take() {
                Kind::Number(number) => number.to_string(),
                Kind::Text(text) => String::from_utf8_lossy(&text).into(),
                Kind::Word(word) => word,
                _ => String::new(),
            };
            self.config
                .set(&name, &value)
                .or_else(|help| refuse(self.since(origin), format!("{name} cannot be `{value}`"), help))?;
            self.accept(";");
        }
        Ok(())
    }

    fn map_declaration(&mut self) -> Outcome<()> {
        self.expect("let")?;
        let name = self.word(Some('@'), "a map")?;
        self.expect("=")?;
        let (origin, kind) = (self.origin(), self.word(None, "a kind of map")?);
        self.expect("(")?;
        let (shape, capacity) = match (kind.trim_start_matches("percpu"), self.take()) {
            ("hash" | "array", Kind::Number(capacity @ 1..=0x100_0000)) => (Shape::HASH, capacity),
            ("lruhash", Kind::Number(capacity @ 1..=0x100_0000)) => (Shape::EVICTING_HASH, capacity),
            _ => {
                return refuse(
                    self.since(origin),
                    "this is not a kind of map with a size",
                    "write hash(N) or lruhash(N), with N from 1 to 16777216",
                );
            }
        };
        let declared = DeclaredMap { shape, capacity: capacity as u32, origin };
        if self.tree.declared_maps.insert(name.clone(), declared).is_some() {
            return refuse(origin, format!("{name} is declared twice"), "remove one declaration");
        }
        self.expect(")")
    }

    fn macro_definition(&mut self) -> Outcome<()> {
        self.expect("macro")?;
        let (origin, name) = (self.origin(), self.word(None, "the macro's name")?);
        self.expect("(")?;
        let parameters = self.list(")", |parser| {
            parser.word(parser.spelling(0).chars().next().filter(|first| "$@".contains(*first)), "a parameter")
        })?;
        if let Some(twice) = (1..parameters.len()).find(|&index| parameters[..index].contains(&parameters[index])) {
            return refuse(origin, format!("`{name}` has two parameters named {}", parameters[twice]), "rename one");
        }
        (self.maps, self.parameters) = (Vec::new(), parameters);
        let body = self.block()?;
        let (parameters, prelude) = (std::mem::take(&mut self.parameters), self.tree.prelude);
        let stray_map = self.maps.drain(..).find(|(map, _)| !parameters.contains(map));
        let is_prelude = origin.source == prelude;
        self.tree.macro_names.extend(self.names.drain().filter(|_| !is_prelude));
        // The script's own macros come before the prelude's.
        let namesakes = self.tree.macros.entry(name.clone()).or_default();
        let place = namesakes.iter().take_while(|known| is_prelude || known.body.origin.source != prelude).count();
        if namesakes[..place].iter().any(|known| known.takes(parameters.iter().map(String::as_str))) {
            let help = "rename it, or put the one that takes variables or maps first";
            return refuse(origin, format!("the macro `{name}` is already defined for such arguments"), help);
        }
        namesakes.insert(place, Macro { parameters, body, stray_map });
        Ok(())
    }

    fn clause(&mut self) -> Outcome<()> {
        loop {
            if self.spelling(1) == "=" {
                self.at += 2;
            }
            let origin = self.origin();
            let (Kind::Probe(text) | Kind::Word(text)) = self.peek(0).clone() else {
                return self.unexpected("a probe");
            };
            self.at += 1;
            let mut probes = probes::parse(&text, origin, &self.inputs.positional)?;
            probes.retain(|probe| {
                matches!(probe, Probe::Begin | Probe::End) || matches!(probe, Probe::Test(_)) == self.inputs.runs_tests
            });
            self.requests.extend(probes.into_iter().map(|probe| Request { probe, text: text.clone(), origin }));
            if self.requests.len() > MAX_REQUESTS {
                return refuse(origin, format!("the script has more than {MAX_REQUESTS} probes"), "use fewer");
            } else if !self.accept(",") || self.spelling(0) == "{" {
                break;
            }
        }
        let predicate = self
            .accept("/")
            .then(|| self.expression().and_then(|predicate| self.expect("/").map(|()| predicate)))
            .transpose()?;
        let body = self.block()?;
        self.tree.owners.resize(self.requests.len(), self.tree.clauses.len());
        self.tree.clauses.push(Clause { predicate, body, names: std::mem::take(&mut self.names) });
        Ok(())
    }
}
