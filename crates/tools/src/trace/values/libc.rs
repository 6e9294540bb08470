//! What is known of the C library's common functions.

use std::sync::LazyLock;

use rustc_hash::FxHashMap;

use super::{Declared, prototype};

/// What a function may do that shows in a trace.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::trace) enum Effect {
    None,
    /// It may print, or use an allocator that is traced.
    Busy,
    /// It may call any function whose address is known.
    CallsBack,
}

static KNOWN: LazyLock<FxHashMap<&str, (Declared, Effect)>> = LazyLock::new(|| {
    let (mut known, mut effect) = (FxHashMap::default(), Effect::None);
    for line in include_str!("libc.txt").lines() {
        match line {
            "[busy]" => effect = Effect::Busy,
            "[calls back]" => effect = Effect::CallsBack,
            _ => known.extend(prototype::parse(line).map(|(name, declared)| (name, (declared, effect)))),
        }
    }
    known
});

/// Headers redirect some functions to forms with the same parameters.
fn find(symbol: &str) -> Option<&'static (Declared, Effect)> {
    let plain = symbol.trim_start_matches("__isoc99_").trim_start_matches("__isoc23_");
    KNOWN.get(symbol).or_else(|| KNOWN.get(plain.trim_end_matches("_unlocked").trim_end_matches("64")))
}

pub(super) fn declared(symbol: &str) -> Option<&'static Declared> {
    find(symbol).map(|known| &known.0)
}

pub(in crate::trace) fn known_effect(symbol: &str) -> Option<Effect> {
    find(symbol).map(|known| known.1)
}

pub(in crate::trace) fn effect(symbol: &str) -> Effect {
    known_effect(symbol).unwrap_or(Effect::CallsBack)
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_prototype_is_read() {
        assert_eq!(super::KNOWN.len(), include_str!("libc.txt").lines().filter(|line| line.ends_with(')')).count());
    }
}
