//! A damaged ELF file gives an error or a plan, and never a panic, from the first byte read to the last written.

use std::path::Path;
use std::process::Command;
use std::sync::Arc;

use binary::{Elf, Functions};
use debuginfo::{DebugInfo, Store};
use model::{Bias, TargetAddress};
use patch::{Analysis, Code, Placement, Site, Trigger};
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::{Config, RngSeed, TestRunner};

const SOURCE: &str = r#"
struct Guard { ~Guard(); };
int other(int);
int choose(int kind) { Guard guard; switch (kind) { case 0: return other(3); case 1: return 9; case 2: throw 1;
    case 3: return other(kind) + 1; case 4: return -other(7); case 5: return other(other(0)); } return 0; }
int forward(int kind) { return other(kind + 1); }
"#;

fn sample() -> Vec<u8> {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("sample.cpp"), SOURCE).unwrap();
    let options = "-O2 -g -shared -fPIC -Wl,-z,noseparate-code,-z,norelro sample.cpp -o sample";
    assert!(Command::new("g++").args(options.split(' ')).current_dir(&folder).status().unwrap().success());
    std::fs::read(folder.path().join("sample")).unwrap()
}

/// Gives the number of sites that were placed.
fn process(bytes: Vec<u8>) -> Result<usize, Box<dyn std::error::Error>> {
    let elf = Arc::new(Elf::parse(Path::new("sample"), bytes)?);
    let functions = Functions::find(&elf, None)?;
    let debug = DebugInfo::new(elf.clone(), None, &Store::default());
    functions.list.iter().for_each(|function| _ = debug.definition(function.range.start));
    functions.list.iter().flat_map(|function| &function.symbol).for_each(|symbol| _ = debuginfo::demangle(symbol));
    let code = Code::of(&elf, &functions);
    let analysis = Analysis::of(&code)?;
    let addresses = analysis.functions.iter().flat_map(|function| analysis.instructions(function));
    let sites: Vec<_> = addresses
        .step_by(2)
        .map(|address| Site { address, trigger: Trigger::Always, routine: 0, argument: 0, quick: None })
        .collect();
    let plan = patch::plan(&analysis, &sites);
    for island in 0..plan.islands.len() {
        let placement =
            Placement { bias: Bias(1 << 40), island, stubs: TargetAddress(1 << 39), routines: TargetAddress(0) };
        assert_eq!(plan.stubs(placement).len(), plan.stubs_size(island));
    }
    Ok(plan.outcomes.iter().flatten().count())
}

#[test]
fn damage_never_panics() {
    let whole = sample();
    assert!(process(whole.clone()).unwrap() > 20);
    let value = prop_oneof![any::<u8>(), Just(0), Just(0xff), Just(0x7f)];
    let damage = (
        prop::collection::vec((any::<Index>(), value, 1..9usize), 1..12),
        prop::option::weighted(0.05, any::<Index>()),
    );
    let config = Config { cases: 2000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() };
    let outcome = TestRunner::new(config).run(&damage, |(changes, cut)| {
        let mut bytes = whole.clone();
        for (place, value, length) in changes {
            bytes.iter_mut().skip(place.index(whole.len())).take(length).for_each(|byte| *byte = value);
        }
        bytes.truncate(cut.map_or(whole.len(), |cut| cut.index(whole.len())));
        if let Err(error) = process(bytes) {
            prop_assert!(
                ["damaged", "not an ELF file", "1 GiB"].iter().any(|cause| error.to_string().contains(cause)),
                "{error}"
            );
        }
        Ok(())
    });
    outcome.unwrap();
}
