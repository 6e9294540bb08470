//! Turns linked names into the names of the source.

mod cpp;
mod declared;
mod overloads;

pub use self::cpp::signature;
pub(crate) use self::declared::declared;
pub(crate) use self::overloads::Overloads;

/// Suffixes that compilers give to a copy of a function, which still is that function to its author.
const COPY_SUFFIXES: [&str; 6] = [".isra.", ".constprop.", ".llvm.", ".lto_priv.", ".localalias", ".__uniq."];

/// The name without parameters or Rust's hash. A piece that gcc split off keeps its `.part.N`,
/// since it is called as well as its function and would count twice.
pub fn demangle(symbol: &str) -> String {
    named(symbol, |_, _| None)
}

/// As `demangle`, with the parameter list of a C++ function.
pub fn with_parameters(symbol: &str) -> String {
    named(symbol, |whole, _| cpp::parameters(whole))
}

/// `parameters` is asked for a C++ function's list, given its symbol and its name.
pub(crate) fn named(symbol: &str, parameters: impl FnOnce(&str, &str) -> Option<String>) -> String {
    let part = symbol.find(".part.");
    let end = COPY_SUFFIXES.iter().filter_map(|suffix| symbol.find(suffix)).chain(part).min();
    let base = &symbol[..end.filter(|&end| end > 0).unwrap_or(symbol.len())];
    let cpp_name = || {
        let (name, whole) = (cpp::name(base)?, base.split('.').next()?);
        let (name, clone) = name.split_at(name.find(" [clone .").unwrap_or(name.len()));
        Some([name, &parameters(whole, name).unwrap_or_default(), clone].concat())
    };
    let mut name = rust_name(base).or_else(cpp_name).unwrap_or_else(|| base.to_owned());
    if let Some(start @ 1..) = part {
        let number = symbol[start..].split('.').nth(2).unwrap_or_default();
        name = format!("{name}.part.{number}");
    }
    name
}

/// The parameter list of a C++ function, or nothing. `spell` is given its symbol, its name and that list.
pub(crate) fn parameters(symbol: &str, spell: impl FnOnce(&str, &str, String) -> String) -> String {
    let mut list = None;
    named(symbol, |whole, name| {
        list = cpp::parameters(whole).map(|list| spell(whole, name, list));
        None
    });
    list.unwrap_or_default()
}

fn rust_name(symbol: &str) -> Option<String> {
    let demangled = rustc_demangle::try_demangle(symbol).ok().filter(|_| symbol.starts_with('_'))?;
    Some(format!("{demangled:#}"))
}

#[cfg(test)]
mod tests {
    use super::{Overloads, demangle, named};

    #[test]
    fn names_read_as_in_the_source() {
        for (linked, wanted) in [
            ("f", "f"),
            ("_Z4tickl", "tick"),
            ("_ZN5GuardD2Ev", "Guard::~Guard"),
            ("_ZNK3geo5Shape4areaEv", "geo::Shape::area"),
            ("_Z3maxIiET_S0_S0_", "max<int>"),
            ("_ZL4scanPKc.constprop.0.isra.0", "scan"),
            ("_ZZ4mainENKUliE_clEi", "main::{lambda(int)#1}::operator()"),
            ("_ZNO1S4takeEv", "S::take"),
            ("_Z5twiceIiENSt9enable_ifIXsrSt11is_integralIT_E5valueES2_E4typeES2_", "twice<int>"),
            ("_ZN1A3setIiEENSt9enable_ifIXsrSt11is_integralIT_E5valueEvE4typeES3_", "A::set<int>"),
            ("_Z1fIiEviPNSt9enable_ifIXsrSt11is_integralIT_E5valueEvE4typeE", "f<int>"),
            ("parse.isra.0", "parse"),
            ("parse.part.3.constprop.0", "parse.part.3"),
            ("_ZN4core3fmt5write17h0123456789abcdefE", "core::fmt::write"),
            ("_RNvCs1234_7mycrate3foo", "mycrate::foo"),
        ] {
            assert_eq!(demangle(linked), wanted);
        }
    }

    #[test]
    fn only_a_function_with_a_namesake_gains_its_parameters() {
        let names = [
            ("_Z5scalei", "scale(int)"),
            ("_Z5scalei.part.0", "scale(int).part.0"),
            ("_Z5scaleIlEvT_", "scale<long>"),
            ("_ZL5scale5Point.isra.0", "scale(Point)"),
            ("_Z6scaledi", "scaled"),
            ("_ZN1S4areaEv", "S::area()"),
            ("_ZNK1S4areaEv", "S::area() const"),
            ("_ZN1S5areasEv", "S::areas"),
            ("_ZN1SC1Ei", "S::S(int)"),
            ("_ZN1SC2Ei", "S::S(int)"),
            ("_ZN1SC2Ev", "S::S()"),
            ("_ZN1SD0Ev", "S::~S"),
            ("_ZN1SD2Ev", "S::~S"),
            ("_ZN3geo4nearEd", "geo::near(double)"),
            ("_ZN3geo4openEv", "geo::open"),
            ("_ZN3geoL4nearEi", "geo::near(int)"),
            ("abs", "abs"),
            ("_Z3absd", "abs(double)"),
        ];
        let overloads = Overloads::new(names.iter().map(|(symbol, _)| *symbol));
        for (symbol, wanted) in names {
            assert_eq!(named(symbol, |whole, name| overloads.distinction(whole, name)), wanted);
        }
    }
}
