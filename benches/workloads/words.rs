//! Counts and sorts made-up words, so that time is spread over inlined and generic code.

use std::collections::{BTreeMap, HashMap};

fn main() {
    let (mut counts, mut state) = (HashMap::<String, u64>::new(), 1u64);
    for _ in 0..10_000_000 {
        state = (state * 1_103_515_245 + 12_345) % (1 << 31);
        *counts.entry(format!("{:x}", state % 200_003)).or_default() += 1;
    }
    println!("{:?}", counts.into_iter().collect::<BTreeMap<_, _>>().first_key_value());
}
