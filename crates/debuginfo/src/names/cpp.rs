//! Demangles C++ names as GCC's and LLVM's demanglers do, since that is where users copy names from. `cpp_demangle`
//! differs from them in a few common cases, and those are put right here.

use cpp_demangle::{DemangleOptions, Symbol};

/// A number as a template's argument has a suffix there, and a cast here.
const LITERALS: [(&str, &str); 5] = [
    ("(unsigned int)", "u"),
    ("(long)", "l"),
    ("(unsigned long)", "ul"),
    ("(long long)", "ll"),
    ("(unsigned long long)", "ull"),
];
/// What an empty parameter pack leaves behind.
const EMPTY_PACKS: [(&str, &str); 3] = [(", >", ">"), (", &&)", ")"), ("(&&)", "()")];

/// Without the return type, the parameters and the qualifiers.
pub(super) fn name(symbol: &str) -> Option<String> {
    let options = DemangleOptions::new().no_params().no_return_type();
    let name = demangle(symbol, options).or_else(|| demangle(readable_start(symbol)?, options))?;
    // The qualifiers of a lambda or a local class's member are left standing, and so is a `&`.
    let qualifiers = [" &&", " &", " restrict", " volatile", " const"];
    let bare = qualifiers.iter().fold(&*name, |name, qualifier| name.strip_suffix(qualifier).unwrap_or(name));
    Some(bare.into())
}

/// With the qualifiers, as in `(int) const`.
pub(super) fn parameters(symbol: &str) -> Option<String> {
    let whole = whole(symbol, DemangleOptions::new().no_return_type())?;
    Some(text::split_parameters(&whole).1.to_owned()).filter(|list| !list.is_empty())
}

/// The whole name of a C++ function, as `c++filt` and the sanitizers print it.
pub fn signature(symbol: &str) -> Option<String> {
    whole(symbol, DemangleOptions::new()).or_else(|| name(symbol))
}

fn whole(symbol: &str, options: DemangleOptions) -> Option<String> {
    let name = demangle(with_constructor_padded(symbol).as_deref().unwrap_or(symbol), options)?;
    let name = EMPTY_PACKS.iter().fold(name, |name, (left, wanted)| name.replace(left, wanted));
    Some(LITERALS.iter().fold(name, |name, (cast, suffix)| with_suffixes(&name, cast, suffix)))
}

fn demangle(symbol: &str, options: DemangleOptions) -> Option<String> {
    // Without the prefix, a C function `f` would be read as the type `float`.
    let name = symbol.starts_with("_Z").then(|| Symbol::new(symbol).ok()?.demangle_with_options(&options).ok())??;
    // A literal operator comes out as `operator_km::operator ""`.
    let literal = name.split_once("::operator \"\"").and_then(|(start, rest)| {
        let (scope, suffix) = start.rsplit_once("operator")?;
        Some(format!("{scope}operator\"\" {suffix}{rest}"))
    });
    literal.or(Some(name))
}

/// The part that holds a template's whole name, where the types after it cannot be read. gcc's spelling of
/// `enable_if<trait<T>::value>` is such a type.
fn readable_start(symbol: &str) -> Option<&str> {
    let (_, rest) = Symbol::with_tail(symbol.as_bytes()).ok()?;
    // Otherwise the name goes on, with arguments or a tag.
    symbol.get(..symbol.len() - rest.len()).filter(|start| start.contains('E') && !matches!(rest, [b'I' | b'B', ..]))
}

/// The first parameter of a constructor that is a template is taken for a return type, and dropped. This puts a
/// `void` in its place.
fn with_constructor_padded(symbol: &str) -> Option<String> {
    let constructor = ["C1I", "C2I", "C4I"].iter().find_map(|mark| symbol.find(mark))?;
    let mut ends = symbol.match_indices('E').map(|(at, _)| at + 1).filter(|&end| end > constructor);
    let with_types = |end: usize, types: &str| demangle(&format!("{}{types}", &symbol[..end]), DemangleOptions::new());
    let end = ends.find(|&end| with_types(end, "ic").is_some())?;
    (with_types(end, "ic") == with_types(end, "lc")).then(|| format!("{}v{}", &symbol[..end], &symbol[end..]))
}

fn with_suffixes(name: &str, cast: &str, suffix: &str) -> String {
    let mut pieces = name.split(cast);
    let first = pieces.next().unwrap_or_default().to_owned();
    pieces.fold(first, |whole, piece| {
        let rest = piece.trim_start_matches(|letter: char| letter == '-' || letter.is_ascii_digit());
        match &piece[..piece.len() - rest.len()] {
            "" => whole + cast + piece,
            number => whole + number + suffix + rest,
        }
    })
}

#[cfg(test)]
mod tests {
    /// The names are those that `c++filt` gives.
    #[test]
    fn names_are_spelt_as_by_the_compilers() {
        for (symbol, wanted) in [
            ("_Z1fl", "f(long)"),
            ("_Z1fRSt5arrayIiLm5EE", "f(std::array<int, 5ul>&)"),
            ("_ZN1AC1IiEET_Pc", "A::A<int>(int, char*)"),
            ("_ZNSt5tupleIJOiEEC1IiLb1ELb1EEEOT_", "std::tuple<int&&>::tuple<int, true, true>(int&&)"),
            ("_ZN1uli3_kmEe", "u::operator\"\" _km(long double)"),
            ("_Z1gIiJEEvT_DpOT0_", "void g<int>(int)"),
        ] {
            assert_eq!(super::signature(symbol).as_deref(), Some(wanted));
        }
        assert_eq!(super::signature("f"), None);
    }
}
