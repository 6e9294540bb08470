//! Reads which modules of a crate use which others.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use proc_macro2::{Delimiter, TokenStream, TokenTree};

/// The names that lead to a module or an item, from the crate's root.
pub type Route = Vec<String>;

#[derive(Default)]
struct Module {
    /// Each path in its code or its imports, as written, with the name that it brings in.
    paths: Vec<(Route, Option<String>)>,
    defined: BTreeSet<String>,
}

#[derive(Default)]
pub struct Crate(BTreeMap<Route, Module>);

impl Crate {
    pub fn read(root_file: &Path) -> Self {
        let mut this = Self::default();
        this.add(&[], tokens_of(root_file), root_file.parent().unwrap());
        this
    }

    fn add(&mut self, route: &[String], tokens: TokenStream, folder: &Path) {
        let tokens: Vec<_> = tokens.into_iter().collect();
        self.0.entry(route.into()).or_default();
        let (mut rest, mut named_files) = (&tokens[..], Vec::new());
        while let [first, after @ ..] = rest {
            let word = if let TokenTree::Ident(word) = first { word.to_string() } else { String::new() };
            let module = self.0.get_mut(route).unwrap();
            rest = match (&*word, after) {
                ("mod", [name, body, after @ ..]) => {
                    let inner = folder.join(name.to_string());
                    let usual = [inner.with_extension("rs"), inner.join("mod.rs")].into_iter().filter(|it| it.exists());
                    let body = match body {
                        TokenTree::Group(body) => body.stream(),
                        _ => usual.chain(named_files.drain(..)).map(|file| tokens_of(&file)).collect(),
                    };
                    assert!(!body.is_empty(), "{inner:?} was not found");
                    if name.to_string() != "tests" {
                        self.add(&[route, &[name.to_string()]].concat(), body, &inner);
                    }
                    after
                }
                ("use", _) => read_tree(after, Vec::new(), true, &mut module.paths),
                ("crate" | "super", [TokenTree::Punct(colon), ..]) if colon.as_char() == ':' => {
                    read_tree(rest, Vec::new(), false, &mut module.paths)
                }
                ("struct" | "enum" | "trait" | "type" | "fn" | "const" | "static", [name, ..]) => {
                    module.defined.insert(name.to_string());
                    after
                }
                _ => {
                    if let TokenTree::Group(group) = first {
                        let attribute = (group.delimiter() == Delimiter::Bracket).then(|| group.to_string());
                        let file = attribute.as_ref().and_then(|it| it.split_once("path = \"")?.1.split('"').next());
                        named_files.extend(file.map(|file| folder.join(file)));
                        self.add(route, group.stream(), folder);
                    }
                    after
                }
            };
        }
    }

    /// The module that defines what `path` means in `from`, through any imports. `None` in another crate.
    fn resolve(&self, from: &[String], path: &[String]) -> Option<Route> {
        let mut at = from.to_vec();
        for (place, name) in path.iter().enumerate() {
            let child = [&at[..], std::slice::from_ref(name)].concat();
            match &**name {
                "crate" => at.clear(),
                "super" => _ = at.pop(),
                "self" => {}
                _ if self.0.contains_key(&child) => at = child,
                _ if place == 0 => return None,
                _ => {
                    let imports = |wanted: &str| {
                        let wanted = Some(wanted.to_owned());
                        self.0[&at].paths.iter().filter(move |(_, brought)| *brought == wanted).map(|(path, _)| path)
                    };
                    if let Some(import) = imports(name).next() {
                        return self.resolve(&at, &[import, &path[place + 1..]].concat());
                    }
                    let mut globs = imports("*").filter_map(|glob| self.resolve(&at, &glob[..glob.len() - 1]));
                    return globs.find(|module| self.0[module].defined.contains(name)).or(Some(at.clone()));
                }
            }
        }
        Some(at)
    }

    /// A module and its descendants count as one, which may be split into files as it likes. So these are pairs of
    /// siblings, or else of a module and the root, which holds every module. Each comes with an example.
    pub fn uses(&self) -> BTreeMap<(Route, Route), String> {
        let mut uses = BTreeMap::new();
        for (from, module) in &self.0 {
            for (path, to) in module.paths.iter().filter_map(|(path, _)| Some((path, self.resolve(from, path)?))) {
                let shared = from.iter().zip(&to).take_while(|(one, other)| one == other).count();
                let example = format!("{} uses {}", from.join("::"), path.join("::"));
                if shared < from.len() && shared < to.len() {
                    uses.insert((from[..=shared].into(), to[..=shared].into()), example);
                } else if to.is_empty() && !from.is_empty() && !path.last().is_some_and(|name| name.starts_with("__")) {
                    // A hidden macro that is exported has its name in the root, wherever it is defined.
                    uses.insert((from[..1].into(), Vec::new()), example);
                    uses.insert((Vec::new(), from[..1].into()), "the root defines that".into());
                }
            }
        }
        uses
    }

    /// Every use that is part of a circle.
    pub fn circles(&self) -> Vec<String> {
        let uses = self.uses();
        let leads = |from: &Route, to: &Route| {
            let (mut pending, mut seen) = (vec![from], BTreeSet::new());
            while let Some(module) = pending.pop() {
                pending
                    .extend(uses.keys().filter(|pair| pair.0 == *module && seen.insert(&pair.1)).map(|pair| &pair.1));
            }
            seen.contains(to)
        };
        uses.iter().filter(|((from, to), _)| leads(to, from)).map(|(_, example)| example.clone()).collect()
    }
}

fn tokens_of(file: &Path) -> TokenStream {
    std::fs::read_to_string(file).unwrap().parse().unwrap()
}

/// Reads `a::b`, `a::b as c`, `a::*` or `a::{b, c}`, and gives the tokens after it.
fn read_tree<'a>(
    mut tokens: &'a [TokenTree],
    mut path: Route,
    is_import: bool,
    paths: &mut Vec<(Route, Option<String>)>,
) -> &'a [TokenTree] {
    let is = |token: &TokenTree, text: &str| token.to_string() == text;
    while let [TokenTree::Ident(name), first, second, rest @ ..] = tokens
        && is(first, ":")
        && is(second, ":")
    {
        path.push(name.to_string());
        tokens = rest;
    }
    match tokens {
        [TokenTree::Group(list), rest @ ..] if list.delimiter() == Delimiter::Brace => {
            let list: Vec<_> = list.stream().into_iter().collect();
            list.split(|token| is(token, ",")).for_each(|tree| _ = read_tree(tree, path.clone(), is_import, paths));
            rest
        }
        [last, rest @ ..] => {
            path.extend((!is(last, "self")).then(|| last.to_string()));
            let alias = rest.get(1).filter(|_| is(&rest[0], "as")).map(ToString::to_string);
            let brought = alias.or(path.last().cloned()).filter(|_| is_import);
            paths.push((path, brought));
            rest
        }
        [] => tokens,
    }
}
