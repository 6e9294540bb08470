//! Turns linked names into the names of the source.

use cpp_demangle::DemangleOptions;

/// Suffixes that compilers give to a copy of a function, which still is that function to its author.
const COPY_SUFFIXES: [&str; 6] = [".isra.", ".constprop.", ".llvm.", ".lto_priv.", ".localalias", ".__uniq."];

/// The name without parameters or Rust's hash. A piece that gcc split off keeps its `.part.N`,
/// since it is called as well as its function and would count twice.
pub fn demangle(symbol: &str) -> String {
    let part = symbol.find(".part.");
    let end = COPY_SUFFIXES.iter().filter_map(|suffix| symbol.find(suffix)).chain(part).min();
    let base = &symbol[..end.filter(|&end| end > 0).unwrap_or(symbol.len())];
    let mut name = rust_name(base).or_else(|| cpp_name(base)).unwrap_or_else(|| base.to_owned());
    if let Some(start @ 1..) = part {
        let number = symbol[start..].split('.').nth(2).unwrap_or_default();
        name = format!("{name}.part.{number}");
    }
    name
}

fn rust_name(symbol: &str) -> Option<String> {
    let demangled = rustc_demangle::try_demangle(symbol).ok().filter(|_| symbol.starts_with('_'))?;
    Some(format!("{demangled:#}"))
}

fn cpp_name(symbol: &str) -> Option<String> {
    // Without the prefix, the demangler would read a C function `f` as the type `float`.
    let parsed = cpp_demangle::Symbol::new(symbol).ok().filter(|_| symbol.starts_with("_Z"))?;
    parsed.demangle(&DemangleOptions::new().no_params().no_return_type()).ok()
}

#[cfg(test)]
mod tests {
    use super::demangle;

    #[test]
    fn names_read_as_in_the_source() {
        for (linked, wanted) in [
            ("f", "f"),
            ("_Z4tickl", "tick"),
            ("_ZN5GuardD2Ev", "Guard::~Guard"),
            ("_ZNK3geo5Shape4areaEv", "geo::Shape::area"),
            ("_Z3maxIiET_S0_S0_", "max<int>"),
            ("_ZL4scanPKc.constprop.0.isra.0", "scan"),
            ("parse.isra.0", "parse"),
            ("parse.part.3.constprop.0", "parse.part.3"),
            ("_ZN4core3fmt5write17h0123456789abcdefE", "core::fmt::write"),
            ("_RNvCs1234_7mycrate3foo", "mycrate::foo"),
        ] {
            assert_eq!(demangle(linked), wanted);
        }
    }
}
