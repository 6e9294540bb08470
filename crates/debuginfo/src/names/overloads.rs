//! Tells whether a function shares its name with another of its module, without demangling every symbol.
//!
//! A mangled name is the function's name followed by its parameters. So once the marks that may come earlier are taken
//! out, sorting brings overloads together:
//!
//! ```text
//! _ZNK3geo5Shape4areaEv    3geo5Shape4areaEv    geo::Shape::area() const
//! _ZN3geo5Shape4areaEi     3geo5Shape4areaEi    geo::Shape::area(int)
//! ```

use std::sync::{Mutex, PoisonError};

use rustc_hash::FxHashMap;

use super::cpp;

pub(crate) struct Overloads {
    /// Each function's key and symbol, sorted.
    list: Vec<(String, String)>,
    /// The parameter lists of the names that have been asked for. An operator may have hundreds.
    parameters: Mutex<FxHashMap<String, Vec<String>>>,
}

impl Overloads {
    pub fn new<'a>(symbols: impl Iterator<Item = &'a str>) -> Self {
        // What follows a dot marks a copy or a piece of a function.
        let whole = symbols.map(|symbol| symbol.split('.').next().unwrap_or(symbol));
        let mut list: Vec<_> = whole.map(|symbol| (key(symbol), symbol.to_owned())).collect();
        list.sort_unstable();
        list.dedup();
        Self { list, parameters: Mutex::default() }
    }

    /// The parameter list of `symbol`, which is named `name`, if a function of that name has another list.
    pub fn distinction(&self, symbol: &str, name: &str) -> Option<String> {
        let mut own = None;
        // The variants of one constructor or destructor have one list.
        let differs = |other| cpp::parameters(other) != *own.get_or_insert_with(|| cpp::parameters(symbol));
        self.namesakes(symbol, name).any(differs).then_some(own)??
    }

    /// A pattern may leave out a function's own scopes from its types, as the source does. That must not make
    /// `geo::f(Point)` stand for `geo::f(geo::Point)` where both exist, so then this gives `(::geo::Point)`.
    pub fn unmistakable(&self, symbol: &str, name: &str, list: String) -> String {
        let scopes = name.rmatch_indices("::").map(|(at, _)| &name[..at + 2]);
        let mut known = self.parameters.lock().unwrap_or_else(PoisonError::into_inner);
        for scope in scopes.filter(|&scope| list.contains(scope)) {
            let all = || self.namesakes(symbol, name).chain([symbol]).filter_map(cpp::parameters).collect();
            let short = list.replace(scope, "");
            let is_confused = |other: &String| *other != list && other.replace(scope, "") == short;
            if known.entry(name.into()).or_insert_with(all).iter().any(is_confused) {
                return list.replace(scope, &format!("::{scope}"));
            }
        }
        list
    }

    /// The other symbols that are named `name`.
    fn namesakes<'a>(&'a self, symbol: &'a str, name: &'a str) -> impl Iterator<Item = &'a str> {
        let mut alike = key(symbol);
        let (before, after) = self.list.split_at(self.list.partition_point(|(key, _)| *key < alike));
        // A namesake's key is the same as far as the name's last word, which spares demangling most neighbours.
        let word = name.rsplit([':', '~']).next().unwrap_or(name);
        alike.truncate(alike.find(word).map_or(0, |at| at + word.len()));
        let sides: [Box<dyn Iterator<Item = &(String, String)>>; 2] =
            [Box::new(before.iter().rev()), Box::new(after.iter())];
        sides.into_iter().flat_map(move |side| {
            let alike = alike.clone();
            let others = side.take_while(move |(key, _)| key.starts_with(&alike)).map(|(_, other)| &**other);
            let others = others.filter(move |other| *other != symbol);
            let named = others.map(|other| (other, cpp::name(other).unwrap_or_else(|| other.into())));
            // `f<int>` may stand between two that are named `f`.
            named.take_while(move |(_, its)| its.starts_with(name)).filter(move |(_, its)| its == name).map(|it| it.0)
        })
    }
}

/// Leaves out whether the name is nested, the function's qualifiers, and the `L` that marks it as `static`.
fn key(symbol: &str) -> String {
    let Some(rest) = symbol.strip_prefix("_Z") else { return format!("{}{symbol}", symbol.len()) };
    let rest = rest.trim_start_matches(['N', 'r', 'V', 'K', 'R', 'O']);
    let is_mark = |at: usize| rest.as_bytes().get(at + 1).is_some_and(u8::is_ascii_digit);
    let key: String =
        rest.char_indices().filter(|&(at, letter)| letter != 'L' || !is_mark(at)).map(|it| it.1).collect();
    // The members of a class that is local to a function have their qualifiers after that function.
    if key.starts_with('Z') { key.replace("ENK", "EN") } else { key }
}
