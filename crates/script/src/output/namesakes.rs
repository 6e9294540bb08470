//! Adds up the entries of a map whose keys print alike.
//!
//! A symbol or a stack is kept as addresses, which differ from process to process.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use routine::types::Type;

use super::Summary;
use super::value::{Value, word};

fn names_addresses(kind: &Type) -> bool {
    match kind {
        Type::Symbol | Type::Stack(..) => true,
        Type::Tuple(elements) => elements.iter().any(|element| names_addresses(&element.kind)),
        _ => false,
    }
}

/// A plain value stays by itself, since nothing tells whether it counts or holds the latest of something.
pub(super) fn added_up(entries: Vec<(Value, Vec<u8>)>, key: &Type, summary: &Summary) -> Vec<(Value, Vec<u8>)> {
    if !names_addresses(key) || matches!(summary, Summary::Plain(_) | Summary::Series(_)) {
        return entries;
    }
    let mut sums: BTreeMap<Value, Vec<u8>> = BTreeMap::new();
    for (key, value) in entries {
        match sums.entry(key) {
            Entry::Vacant(place) => _ = place.insert(value),
            Entry::Occupied(mut sum) => {
                let both = |index| match (summary, word(sum.get(), index), word(&value, index)) {
                    (Summary::Extreme { .. }, one, other) if index != 0 => one.max(other),
                    (_, one, other) => one.wrapping_add(other),
                };
                *sum.get_mut() = (0..value.len() / 8).map(both).flat_map(u64::to_le_bytes).collect();
            }
        }
    }
    sums.into_iter().collect()
}
