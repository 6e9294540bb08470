//! The operands of USDT notes, in the assembler's syntax: `x0`, `4`, `[sp, 16]` or `[x1, x2, lsl 3]`.

use abi::arch::{ContextWord, Word};

use crate::instruction::Operation;
use crate::place::Location;

fn number(text: &str) -> Option<i64> {
    let text = text.trim_start_matches('#');
    match text.strip_prefix("0x") {
        Some(digits) => u64::from_str_radix(digits, 16).ok().map(|number| number as i64),
        None => text.parse::<i128>().ok().map(|number| number as i64),
    }
}

fn register(name: &str) -> Option<Word> {
    Word::named(name).filter(|word| word.index() <= Word::Sp.index())
}

/// A sum of numbers and symbols, and whether it has a symbol.
fn sum(text: &str, symbol: &mut dyn FnMut(&str) -> Option<u64>) -> Option<(i64, bool)> {
    let (mut sum, mut has_symbol) = (0i64, false);
    for term in text.replace('-', "+-").split('+').filter(|term| !term.is_empty()) {
        has_symbol |= number(term).is_none();
        sum = sum.wrapping_add(number(term).or_else(|| Some(symbol(term)? as i64))?);
    }
    Some((sum, has_symbol))
}

fn computed(operation: Operation, left: Location, right: Location) -> Location {
    Location::Computed(operation, Box::new([left, right]))
}

pub(super) fn operand(text: &str, symbol: &mut dyn FnMut(&str) -> Option<u64>) -> Option<Location> {
    let Some(inside) = text.strip_prefix('[').and_then(|text| text.strip_suffix(']')) else {
        let constant = if matches!(text, "xzr" | "wzr") { Some(0) } else { number(text) };
        // `Helper::Vector` has the first 16.
        let vector = text.strip_prefix(['v', 'd', 's']).and_then(|it| it.parse().ok()).filter(|&number| number < 16);
        return constant
            .map(Location::Constant)
            .or(register(text).map(Location::Register))
            .or(vector.map(Location::Vector));
    };
    let parts: Vec<&str> = inside.split([',', ' ']).filter(|part| !part.is_empty()).collect();
    let (base, rest) = (register(parts.first()?)?, &parts[1..]);
    match *rest {
        [] => Some(Location::at(base, 0)),
        [offset] if number(offset).is_some() => Some(Location::at(base, number(offset)?)),
        // The register has the page of the symbol, so the symbol says it all.
        [low] if low.contains(":lo12:") => {
            let (offset, in_file) = sum(low.split_once(":lo12:")?.1, symbol)?;
            Some(Location::Memory { base: None, index: None, offset, in_file })
        }
        [index, ref change @ ..] => indexed(base, register(index)?, change),
    }
}

fn indexed(base: Word, index: Word, change: &[&str]) -> Option<Location> {
    let shift =
        change.get(1).map_or(Some(0), |by| number(by)).filter(|by| (0..=4).contains(by) && change.len() <= 2)?;
    let down = match change.first().copied().unwrap_or("lsl") {
        "lsl" | "sxtx" => {
            return Some(Location::Memory {
                base: Some(base),
                index: Some((index, 1 << shift)),
                offset: 0,
                in_file: false,
            });
        }
        "sxtw" => Operation::SignedShiftRight,
        "uxtw" => Operation::ShiftRight,
        _ => return None,
    };
    let raised = computed(Operation::ShiftLeft, Location::Register(index), Location::Constant(32));
    let distance = computed(down, raised, Location::Constant(32 - shift));
    Some(Location::Behind(Box::new(computed(Operation::Add, Location::Register(base), distance))))
}
