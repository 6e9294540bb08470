//! The hits of each site are checked against a third copy of the functions, which is assembled with the counting already in
//! it. The functions lie across the end of a page, and are also run with every part of the edits that informer's death can leave.

use std::ops::Range;

use binary::{Function, Functions};
use model::{Bias, ModuleAddress};
use patch::arch::{Isa, Native};
use patch::{Analysis, Code, Placement, Plan, Region, Site};
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::{Config, RngSeed, TestRunner};

use super::generator::{ALIGNMENT, HAS_SHORT_BRANCHES, Shape, assemble, programs};
use super::machine::{CASES, Machine};
use super::program::{COUNTER_ROUTINE, COUNTS, IMAGE, PAGE, Program, STUBS};

/// What the planner leaves between a module and its islands.
const SLACK: u64 = 16 << 20;

struct Loaded {
    machine: Machine,
    way_in: u64,
}

impl Loaded {
    fn new(program: &Program) -> Self {
        let mut loaded = Self { machine: Machine::new(program.is_guarded), way_in: program.way_in };
        loaded.write(IMAGE, &program.image);
        loaded.write(COUNTER_ROUTINE, &program.support);
        loaded
    }

    fn read(&self, range: Range<u64>) -> &[u8] {
        &self.machine.memory[range.start as usize..range.end as usize]
    }

    fn write(&mut self, at: u64, bytes: &[u8]) {
        self.machine.memory[at as usize..][..bytes.len()].copy_from_slice(bytes);
        self.machine.code_changed(at as usize..at as usize + bytes.len());
    }

    fn undo(&mut self, plan: &Plan, chosen: &[bool], before: &[Vec<u8>], results: &[u64]) {
        for write in writes(plan).into_iter().rev() {
            for place in write.filter(|&place| chosen[place]) {
                self.write(plan.edits[place].address.0, &before[place]);
            }
            assert_eq!(self.run(0).0, results);
        }
    }

    /// The results for some inputs, and the hits of each site.
    fn run(&mut self, sites: usize) -> (Vec<u64>, Vec<u32>) {
        self.machine.memory[COUNTS as usize..][..4 * sites].fill(0);
        let inputs = [(0, 0), (1, 2), (u64::MAX, 7), (0x5555_0003, 0)];
        let results = inputs.map(|(first, second)| self.machine.call(self.way_in, first, second));
        let counts = self.read(COUNTS..COUNTS + 4 * sites as u64).as_chunks().0;
        (results.into(), counts.iter().map(|&count| u32::from_le_bytes(count)).collect())
    }
}

/// The places of the edits that take effect together, in the order of writing.
fn writes(plan: &Plan) -> Vec<Range<usize>> {
    let pages =
        plan.edits.chunk_by(|one, next| (one.stage, one.address.0 / PAGE) == (next.stage, next.address.0 / PAGE));
    pages.scan(0, |start, edits| Some(std::mem::replace(start, *start + edits.len())..*start)).collect()
}

#[derive(Default)]
struct Totals {
    /// Sites that were hit, and those of them that were placed.
    hit: usize,
    placed: usize,
    hops: usize,
    with_two_islands: usize,
}

/// `split` chooses the byte of the code with which a page starts. With `limits`, the module spans so much that islands
/// reach only the code before the first and after the second.
fn check(shapes: &[Shape], split: Index, limits: Option<[Index; 2]>, totals: &mut Totals) {
    // Nearly all that runs is in the first functions.
    let size = assemble(shapes, IMAGE, false).functions.iter().take(2).next_back().unwrap().end - IMAGE;
    let within = |choice: Index| choice.index(size as usize) as u64 / ALIGNMENT * ALIGNMENT;
    let start = IMAGE + PAGE - within(split);
    let (plain, counting) = (assemble(shapes, start, false), assemble(shapes, start, true));
    let (results, _) = Loaded::new(&plain).run(0);
    let (counted_results, hits) = Loaded::new(&counting).run(plain.sites.len());
    assert_eq!(results, counted_results, "the oracle is wrong");

    let addresses = |range: &Range<u64>| ModuleAddress(range.start)..ModuleAddress(range.end);
    let list =
        plain.functions.iter().map(|range| Function { range: addresses(range), ..Function::default() }).collect();
    let functions = Functions { list, code: vec![addresses(&(start..plain.code_end))], ..Functions::NONE };
    let image = IMAGE..IMAGE + plain.image.len() as u64;
    let limits = limits.map(|limits| limits.map(|limit| start + within(limit))).map(|[a, b]| a.min(b)..a.max(b));
    let wide = |limits: Range<u64>| limits.start - (Native::REACH - SLACK)..limits.end + (Native::REACH - SLACK);
    let code = Code {
        regions: vec![Region { address: ModuleAddress(IMAGE), bytes: &plain.image, writable: false }],
        memory: addresses(&limits.clone().map_or(image.clone(), wide)),
        functions: &functions,
        exports: vec![ModuleAddress(start)],
        ..Code::empty()
    };
    // A plan from the cache gets its arguments afterwards.
    let without_arguments: Vec<_> = plain.sites.iter().map(|&site| Site { argument: u32::MAX, ..site }).collect();
    let mut plan = patch::plan(&Analysis::of(&code).unwrap(), &without_arguments);
    plan.set_arguments(&plain.sites);

    let mut loaded = Loaded::new(&plain);
    let bias = Bias(loaded.machine.bias());
    // An island lies as far away as it may.
    let place_of = |island: usize| match (&limits, &plan.islands[island].near) {
        (None, _) => STUBS,
        (Some(limits), near) if near.end.0 <= limits.start + 1 => (near.end.0 - Native::REACH).next_multiple_of(PAGE),
        (_, near) => (near.start.0 + Native::REACH - plan.stubs_size(island) as u64) / PAGE * PAGE,
    };
    let placement = |island: usize| {
        let [stubs, routines] = [place_of(island), COUNTER_ROUTINE].map(|at| bias.to_target(ModuleAddress(at)));
        Placement { bias, island, stubs, routines }
    };
    for island in 0..plan.islands.len() {
        assert!(!code.memory.contains(&ModuleAddress(place_of(island))), "an island lies within its module");
        loaded.write(place_of(island), &plan.stubs(placement(island)));
    }
    let mut before = Vec::new();
    for pair in plan.edits.windows(2).filter(|pair| pair[0].stage == pair[1].stage) {
        assert!(pair[0].address + pair[0].length() as u64 <= pair[1].address, "{pair:x?} overlap");
    }
    for write in writes(&plan) {
        for edit in &plan.edits[write.clone()] {
            assert!(edit.address.0 % PAGE + edit.length() as u64 <= PAGE, "{edit:?} lies on two pages");
            let mut code = loaded.read(edit.address.0..edit.address.0 + edit.length() as u64).to_vec();
            before.push(code.clone());
            edit.apply(placement(edit.island.into()), &mut code);
            loaded.write(edit.address.0, &code);
        }
        assert_eq!(loaded.run(0).0, results, "after the edits {write:?}");
    }
    let (patched_results, patched_hits) = loaded.run(plain.sites.len());
    assert_eq!(patched_results, results);
    for (place, site) in plain.sites.iter().enumerate() {
        assert_eq!(patched_hits[place], if plan.outcomes[place].is_ok() { hits[place] } else { 0 }, "{site:?}");
    }

    // A function that the program is about to rewrite gets its bytes back, and no stub stands in for it.
    let rewritten = plain.functions[plain.sites.len() % plain.functions.len()].clone();
    let (clearing, patched) = (plan.clear(&addresses(&rewritten), &[]), loaded.read(image.clone()).to_vec());
    loaded.undo(&plan, &clearing.edits, &before, &results);
    let bytes = (rewritten.start - IMAGE) as usize..(rewritten.end - IMAGE) as usize;
    assert_eq!(*loaded.read(rewritten.clone()), plain.image[bytes]);
    let is_lost = |site: &Site| rewritten.contains(&site.address.0) || clearing.sites.contains(&site.address);
    let expected = plain.sites.iter().zip(&patched_hits).map(|(site, &hits)| if is_lost(site) { 0 } else { hits });
    assert_eq!(loaded.run(hits.len()), (results.clone(), expected.collect()), "with {rewritten:?} cleared");
    loaded.write(IMAGE, &patched);

    // Then the sites of every other function go, and at last all.
    for period in [2, 1] {
        let function_of =
            |site: usize| plain.functions.partition_point(|range| range.end <= plain.sites[site].address.0);
        let is_off = |site: usize| function_of(site) % period == 0;
        for call in (0..plain.sites.len()).filter(|&site| is_off(site)).filter_map(|site| plan.call_of(site)) {
            let island = plan.islands.iter().position(|island| island.offsets.contains(&call)).unwrap();
            loaded
                .write(place_of(island) + u64::from(call - plan.islands[island].offsets.start), &plan.jump_over(call));
        }
        let needless = plan.needless_edits(is_off);
        loaded.undo(&plan, &needless, &before, &results);
        before.iter_mut().zip(needless).filter(|&(_, is_undone)| is_undone).for_each(|(bytes, _)| bytes.clear());
        let expected = (0..hits.len()).map(|site| if is_off(site) { 0 } else { patched_hits[site] }).collect();
        assert_eq!(loaded.run(hits.len()), (results.clone(), expected), "with one function in {period} off");
    }
    assert_eq!(loaded.read(image), plain.image);
    for island in 0..plan.islands.len() {
        let silenced = loaded.read(place_of(island)..place_of(island) + plan.stubs_size(island) as u64);
        assert!(plan.has_stubs(placement(island), silenced.to_vec()));
    }
    let count_hit = |hits: &[u32]| hits.iter().filter(|&&count| count > 0).count();
    totals.placed += count_hit(&patched_hits);
    totals.hit += count_hit(&hits);
    totals.hops += plan.hops.len();
    totals.with_two_islands += usize::from(plan.islands.len() == 2);
}

#[test]
fn patched_functions_give_the_same_results_and_exact_counts() {
    let run = |is_wide: bool| {
        let config =
            Config { cases: CASES, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() };
        let totals = std::cell::RefCell::new(Totals::default());
        let outcome =
            TestRunner::new(config).run(&(programs(), any::<[Index; 3]>()), |(shapes, [split, limits @ ..])| {
                check(&shapes, split, is_wide.then_some(limits), &mut totals.borrow_mut());
                Ok(())
            });
        outcome.unwrap();
        totals.into_inner()
    };
    let Totals { placed, hit, .. } = run(false);
    println!("{placed} of {hit} sites were placed");
    assert!(placed * 10 >= hit * 8);
    if HAS_SHORT_BRANCHES {
        let Totals { placed, hit, hops, with_two_islands } = run(true);
        println!("{placed} of {hit} sites were placed, with {hops} hops and {with_two_islands} times two islands");
        assert!(placed * 10 >= hit * 4 && hops > CASES as usize / 4 && with_two_islands > CASES as usize / 4);
    }
}
