//! Tells whether a function shares its name with another of its module, without demangling every symbol.
//!
//! A mangled name is the function's name followed by its parameters. So once the marks that may come earlier are taken
//! out, sorting brings overloads together:
//!
//! ```text
//! _ZNK3geo5Shape4areaEv    3geo5Shape4areaEv    geo::Shape::area() const
//! _ZN3geo5Shape4areaEi     3geo5Shape4areaEi    geo::Shape::area(int)
//! ```

use super::cpp;

/// Each function's key and symbol, sorted.
pub(crate) struct Overloads(Vec<(String, String)>);

impl Overloads {
    pub fn new<'a>(symbols: impl Iterator<Item = &'a str>) -> Self {
        // What follows a dot marks a copy or a piece of a function.
        let whole = symbols.map(|symbol| symbol.split('.').next().unwrap_or(symbol));
        let mut list: Vec<_> = whole.map(|symbol| (key(symbol), symbol.to_owned())).collect();
        list.sort_unstable();
        list.dedup();
        Self(list)
    }

    /// The parameter list of `symbol`, which is named `name`, if a function of that name has another list.
    pub fn distinction(&self, symbol: &str, name: &str) -> Option<String> {
        let own_key = key(symbol);
        let (before, after) = self.0.split_at(self.0.partition_point(|(key, _)| *key < own_key));
        // A namesake's key is the same as far as the name's last word, which spares demangling most neighbours.
        let word = name.rsplit([':', '~']).next().unwrap_or(name);
        let alike = own_key.find(word).map_or("", |at| &own_key[..at + word.len()]);
        let mut own = None;
        for side in [&mut before.iter().rev() as &mut dyn Iterator<Item = &(String, String)>, &mut after.iter()] {
            let others = side
                .take_while(|(key, _)| key.starts_with(alike))
                .map(|(_, other)| other)
                .filter(|other| *other != symbol);
            let named = others.map(|other| (other, cpp::name(other).unwrap_or_else(|| other.clone())));
            // `f<int>` may stand between two that are named `f`.
            for (other, _) in named.take_while(|(_, its)| its.starts_with(name)).filter(|(_, its)| its == name) {
                // The variants of one constructor or destructor have one list.
                if cpp::parameters(other) != *own.get_or_insert_with(|| cpp::parameters(symbol)) {
                    return own?;
                }
            }
        }
        None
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
