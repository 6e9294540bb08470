//! The operands of USDT notes, in the assembler's syntax: `%edi`, `$4` or `16(%rbp)`.

use abi::arch::{ContextWord, Word};

use crate::place::Location;

pub(super) fn operand(text: &str, symbol: &mut dyn FnMut(&str) -> Option<u64>) -> Option<Location> {
    let number = |text: &str| match text.strip_prefix("0x") {
        Some(digits) => u64::from_str_radix(digits, 16).ok().map(|number| number as i64),
        None => text.parse::<i128>().ok().map(|number| number as i64),
    };
    if let Some(constant) = text.strip_prefix('$') {
        return number(constant).map(Location::Constant);
    } else if text.starts_with('%') {
        return of_part(text).map(Location::Register);
    }
    let (displacement, inside) = text.strip_suffix(')').and_then(|text| text.split_once('(')).unwrap_or((text, ""));
    let (mut offset, mut in_file) = (0i64, false);
    for term in displacement.replace('-', "+-").split('+').filter(|term| !term.is_empty()) {
        in_file |= number(term).is_none();
        offset = offset.wrapping_add(number(term).or_else(|| Some(symbol(term)? as i64))?);
    }
    let mut parts = inside.split(',');
    let base = parts.next().filter(|base| !base.is_empty() && *base != "%rip");
    let index = match (parts.next(), parts.next()) {
        (Some(index), scale) => Some((of_part(index)?, scale.map_or(Some(1), |scale| scale.parse().ok())?)),
        (None, _) => None,
    };
    Some(Location::Memory { base: base.map_or(Some(None), |base| of_part(base).map(Some))?, index, offset, in_file })
}

/// The register that an assembler's name for any low part belongs to.
fn of_part(name: &str) -> Option<Word> {
    let name = name.trim().strip_prefix('%')?;
    let numbered = name.strip_suffix(['d', 'w', 'b']).filter(|_| name.starts_with('r'));
    let byte = name.strip_suffix('l').map(|stem| if stem.len() == 1 { format!("{stem}x") } else { stem.to_owned() });
    Word::named(name).or_else(|| Word::named(numbered?)).or_else(|| Word::named(&byte?))
}
