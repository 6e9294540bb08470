//! Feeds a reader with what libFuzzer makes up. Any input may be refused, and none may cause a panic, a hang or the use
//! of all memory. `scripts/fuzz` builds and runs it.

#![no_main]

mod modules;
mod recordings;
mod routines;

use std::sync::LazyLock;

use libfuzzer_sys::{fuzz_mutator, fuzz_target, fuzzer_mutate};

/// The targets share one executable, so that one build serves all.
static TARGET: LazyLock<String> = LazyLock::new(|| std::env::var("FUZZ_TARGET").unwrap_or_default());

fuzz_target!(|input: &[u8]| match TARGET.as_str() {
    "elf" => _ = modules::elf(input),
    "dwarf" => _ = modules::dwarf(input),
    "recording" => recordings::show(input),
    "script" => routines::script(input),
    "object" | "native" => routines::object(input),
    _ => panic!("set FUZZ_TARGET, or run scripts/fuzz"),
});

fuzz_mutator!(|data: &mut [u8], size: usize, most: usize, seed: u32| {
    let changed = match TARGET.as_str() {
        "dwarf" => modules::mutate_dwarf(&mut data[..size], seed as usize).map(|()| size),
        "recording" => recordings::mutate(&data[..size], seed as usize).and_then(|file| {
            data.get_mut(..most)?.get_mut(..file.len())?.copy_from_slice(&file);
            Some(file.len())
        }),
        _ => None,
    };
    changed.unwrap_or_else(|| fuzzer_mutate(data, size, most))
});
