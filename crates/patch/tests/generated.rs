//! Runs generated functions patched and unpatched. The hits of each site are checked against a third copy, which
//! is assembled with the counting already in it. The functions lie across the end of a page, and are also run with
//! every part of the edits that informer's death can leave.

use std::ops::Range;

use binary::{Function, Functions};
use iced_x86::BlockEncoderOptions;
use iced_x86::code_asm::*;
use model::{Bias, ModuleAddress};
use patch::arch::{Isa, Native};
use patch::{Analysis, Code, Placement, Plan, Region, Site, Trigger};
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::{Config, RngSeed};

// Offsets in the one mapping that a program runs in.
const PAGE: u64 = 4096;
const DATA: u64 = 0x8000;
const COUNTER_ROUTINE: u64 = 0xc000;
const COUNTS: u64 = 0xd000;
const STUBS: u64 = 0x10000;
const SIZE: usize = 0x40000;
/// Each backward branch takes one from r8, and calls go only to later functions, so every program ends.
const FUEL: u64 = 200;

#[derive(Clone, Copy, Debug)]
enum Step {
    Short,
    Long(i32),
    /// Reads the carry that an earlier step left.
    AddCarry,
    LoadRelative,
    RedZone,
    Branch(usize),
    BranchIfNoCount(usize),
    Loop(usize),
    Switch([usize; 2]),
    JumpThroughLabel(usize),
    Call(usize),
    CallThroughRegister(usize),
    TailCall(usize),
    Return,
}

#[derive(Clone, Debug)]
struct Shape {
    /// Each with whether it has a site.
    steps: Vec<(Step, bool)>,
    padding: usize,
}

fn programs() -> impl Strategy<Value = Vec<Shape>> {
    let place = || 0..64usize;
    let step = prop_oneof![
        4 => Just(Step::Short),
        3 => any::<i32>().prop_map(Step::Long),
        2 => Just(Step::AddCarry),
        1 => Just(Step::LoadRelative),
        1 => Just(Step::RedZone),
        4 => place().prop_map(Step::Branch),
        1 => place().prop_map(Step::BranchIfNoCount),
        2 => place().prop_map(Step::Loop),
        1 => [place(), place()].prop_map(Step::Switch),
        1 => place().prop_map(Step::JumpThroughLabel),
        3 => place().prop_map(Step::Call),
        1 => place().prop_map(Step::CallThroughRegister),
        1 => place().prop_map(Step::TailCall),
        1 => Just(Step::Return),
    ];
    let shape = (0.0..=1.0f64, prop_oneof![Just(0), 0..16usize]).prop_flat_map(move |(density, padding)| {
        prop::collection::vec((step.clone(), prop::bool::weighted(density)), 0..24)
            .prop_map(move |steps| Shape { steps, padding })
    });
    prop::collection::vec(shape, 1..8)
}

struct Program {
    image: Vec<u8>,
    functions: Vec<Range<u64>>,
    sites: Vec<Site>,
}

fn mark(code: &mut CodeAssembler, label: &mut CodeLabel) -> Result<(), IcedError> {
    code.set_label(label).and_then(|()| code.zero_bytes())
}

fn assemble(shapes: &[Shape], start: u64, counts_inline: bool) -> Result<Program, IcedError> {
    let mut code = CodeAssembler::new(64)?;
    let mut entries: Vec<_> = shapes.iter().map(|_| code.create_label()).collect();
    let (mut ends, mut sites, mut tables) = (Vec::new(), Vec::new(), Vec::new());
    let mut all_labels = Vec::new();
    let relative = |address: u64| iced_x86::MemoryOperand::with_base_displ(iced_x86::Register::RIP, address as i64);
    for (number, shape) in shapes.iter().enumerate() {
        let mut site = |code: &mut CodeAssembler, label, trigger| {
            if counts_inline {
                code.lea(rsp, rsp - 128)?;
                code.push(sites.len() as i32)?;
                code.call(COUNTER_ROUTINE)?;
                code.lea(rsp, rsp + 136)?;
            }
            sites.push((label, trigger));
            Ok::<_, IcedError>(())
        };
        mark(&mut code, &mut entries[number])?;
        site(&mut code, entries[number], Trigger::Entry)?;
        let steps: Vec<_> = shape.steps.iter().copied().chain([(Step::Return, true)]).collect();
        let mut labels: Vec<_> = steps.iter().map(|_| code.create_label()).collect();
        for (at, &(step, has_site)) in steps.iter().enumerate() {
            mark(&mut code, &mut labels[at])?;
            if has_site {
                site(&mut code, labels[at], Trigger::Always)?;
            }
            let place_ahead = |choice: usize| at + 1 + choice % (steps.len() - at - 1);
            let ahead = |choice: usize| labels[place_ahead(choice)];
            let callee = |choice: usize| entries.get(number + 1 + choice % 3).copied();
            match step {
                Step::Short => code.xchg(eax, ecx)?,
                Step::Long(value) => code.add(rax, value)?,
                Step::AddCarry => code.adc(rax, rcx)?,
                Step::LoadRelative => {
                    code.add_instruction(iced_x86::Instruction::with2(
                        iced_x86::Code::Add_r64_rm64,
                        iced_x86::Register::RAX,
                        relative(DATA),
                    )?)?;
                }
                Step::RedZone => {
                    code.mov(qword_ptr(rsp - 120), rax)?;
                    code.add(rcx, qword_ptr(rsp - 120))?;
                }
                Step::Branch(to) if to % 2 == 0 => code.jp(ahead(to))?,
                Step::Branch(to) => code.jc(ahead(to))?,
                Step::BranchIfNoCount(to) => code.jrcxz(ahead(to))?,
                Step::Loop(to) => code.dec(r8).and_then(|()| code.jg(labels[to % (at + 1)]))?,
                Step::Switch(cases) => {
                    let table = DATA + 8 + 8 * tables.len() as u64;
                    tables.push((table, number, cases.map(place_ahead)));
                    code.movzx(edx, al)?;
                    code.and(edx, 1)?;
                    code.add_instruction(iced_x86::Instruction::with2(
                        iced_x86::Code::Lea_r64_m,
                        iced_x86::Register::RSI,
                        relative(table),
                    )?)?;
                    code.movsxd(rdx, dword_ptr(rsi + rdx * 4))?;
                    code.add(rdx, rsi)?;
                    // The sum's flags depend on where the code is.
                    code.cmp(eax, ecx)?;
                    code.jmp(rdx)?;
                }
                Step::JumpThroughLabel(to) => code.lea(rdx, ptr(ahead(to))).and_then(|()| code.jmp(rdx))?,
                Step::Call(to) | Step::CallThroughRegister(to) | Step::TailCall(to) => match (step, callee(to)) {
                    (Step::Call(_), Some(callee)) => code.call(callee)?,
                    (Step::TailCall(_), Some(callee)) => code.jmp(callee)?,
                    (_, Some(callee)) => code.lea(rdx, ptr(callee)).and_then(|()| code.call(rdx))?,
                    (_, None) => code.stc()?,
                },
                Step::Return => code.ret()?,
            }
        }
        // Only a label that has been set knows its address.
        all_labels.push(labels);
        ends.push(code.create_label());
        mark(&mut code, &mut ends[number])?;
        (0..shape.padding).try_for_each(|_| code.nop())?;
    }

    let assembled = code.assemble_options(start, BlockEncoderOptions::RETURN_NEW_INSTRUCTION_OFFSETS)?;
    let address = |label: &CodeLabel| assembled.label_ip(label).unwrap();
    let mut image = [&vec![0; start as usize][..], &assembled.inner.code_buffer].concat();
    assert!(image.len() <= DATA as usize);
    image.resize(DATA as usize, 0);
    image.extend(0x0123_4567_89ab_cdef_u64.to_le_bytes());
    image.extend(
        tables
            .iter()
            .flat_map(|&(table, function, cases)| {
                cases.map(|case| (address(&all_labels[function][case]).wrapping_sub(table) as u32).to_le_bytes())
            })
            .flatten(),
    );
    let sites = (0..).zip(&sites).map(|(argument, (label, trigger))| Site {
        address: ModuleAddress(address(label)),
        trigger: *trigger,
        routine: 0,
        argument,
    });
    let functions = entries.iter().zip(&ends).map(|(entry, end)| address(entry)..address(end));
    Ok(Program { image, functions: functions.collect(), sites: sites.collect() })
}

/// Adds one to the count that its argument names, and keeps every register and the flags. Then the way in from Rust.
fn support_code(first_function: u64) -> Result<(Vec<u8>, u64), IcedError> {
    let mut code = CodeAssembler::new(64)?;
    code.push(rax)?;
    code.pushfq()?;
    code.add_instruction(iced_x86::Instruction::with2(
        iced_x86::Code::Lea_r64_m,
        iced_x86::Register::RAX,
        iced_x86::MemoryOperand::with_base_displ(iced_x86::Register::RIP, COUNTS as i64),
    )?)?;
    (0..4).try_for_each(|_| code.add(rax, qword_ptr(rsp + 24)))?;
    code.inc(dword_ptr(rax))?;
    code.popfq()?;
    code.pop(rax)?;
    code.ret()?;
    let mut start = code.create_label();
    mark(&mut code, &mut start)?;
    code.mov(rax, rdi)?;
    code.mov(rcx, rsi)?;
    code.mov(r8, FUEL)?;
    code.cmp(rax, rcx)?;
    code.call(first_function)?;
    code.adc(rax, rcx)?;
    code.ret()?;
    let assembled = code.assemble_options(COUNTER_ROUTINE, BlockEncoderOptions::RETURN_NEW_INSTRUCTION_OFFSETS)?;
    Ok((assembled.inner.code_buffer.clone(), assembled.label_ip(&start)?))
}

struct Machine {
    memory: &'static mut [u8],
    start: u64,
}

impl Machine {
    fn load(Program { image, functions, .. }: &Program) -> Self {
        let access = libc::PROT_READ | libc::PROT_WRITE | libc::PROT_EXEC;
        // SAFETY: the mapping is new, and only this slice refers to it until `drop`.
        let memory = unsafe {
            let mapped = libc::mmap(std::ptr::null_mut(), SIZE, access, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS, -1, 0);
            assert_ne!(mapped, libc::MAP_FAILED);
            std::slice::from_raw_parts_mut(mapped.cast::<u8>(), SIZE)
        };
        let (support, start) = support_code(functions[0].start).unwrap();
        memory[..image.len()].copy_from_slice(image);
        memory[COUNTER_ROUTINE as usize..][..support.len()].copy_from_slice(&support);
        Self { memory, start }
    }

    /// Undoes the chosen edits as informer does, and checks the results after each write.
    fn undo(&mut self, plan: &Plan, chosen: &[bool], before: &[Vec<u8>], results: &[u64]) {
        for write in writes(plan).into_iter().rev() {
            for place in write.filter(|&place| chosen[place]) {
                self.memory[plan.edits[place].address.0 as usize..][..before[place].len()]
                    .copy_from_slice(&before[place]);
            }
            assert_eq!(self.run(0).0, results);
        }
    }

    /// The results for some inputs, and the hits of each site.
    fn run(&mut self, sites: usize) -> (Vec<u64>, Vec<u32>) {
        self.memory[COUNTS as usize..STUBS as usize].fill(0);
        // SAFETY: the generated code follows the C convention and changes only scratch registers.
        let start: extern "C" fn(u64, u64) -> u64 =
            unsafe { std::mem::transmute(self.memory.as_mut_ptr().add(self.start as usize)) };
        let results = [(0, 0), (1, 2), (u64::MAX, 7), (0x5555_0003, 0)].map(|(first, second)| start(first, second));
        (
            results.into(),
            self.memory[COUNTS as usize..].as_chunks().0[..sites]
                .iter()
                .map(|&count| u32::from_le_bytes(count))
                .collect(),
        )
    }
}

impl Drop for Machine {
    fn drop(&mut self) {
        // SAFETY: nothing refers to the mapping any more.
        unsafe { libc::munmap(self.memory.as_mut_ptr().cast(), SIZE) };
    }
}

/// The places of the edits that take effect together, in the order of writing.
fn writes(plan: &Plan) -> Vec<Range<usize>> {
    let pages =
        plan.edits.chunk_by(|one, next| (one.stage, one.address.0 / PAGE) == (next.stage, next.address.0 / PAGE));
    pages.scan(0, |start, edits| Some(std::mem::replace(start, *start + edits.len())..*start)).collect()
}

/// Gives how many sites that were hit were placed, and how many were hit. `split` chooses
/// the byte of the code with which a page starts.
fn check(shapes: &[Shape], split: Index) -> (usize, usize) {
    // Nearly all that runs is in the first functions.
    let size = assemble(shapes, 0, false).unwrap().functions.iter().take(2).next_back().unwrap().end;
    let start = PAGE - split.index(size as usize) as u64;
    let (plain, counting) = (assemble(shapes, start, false).unwrap(), assemble(shapes, start, true).unwrap());
    let (results, _) = Machine::load(&plain).run(0);
    let (counted_results, hits) = Machine::load(&counting).run(plain.sites.len());
    assert_eq!(results, counted_results, "the oracle is wrong");

    let addresses = |range: &Range<u64>| ModuleAddress(range.start)..ModuleAddress(range.end);
    let code_end = plain.functions.last().unwrap().end + shapes.last().unwrap().padding as u64;
    let list =
        plain.functions.iter().map(|range| Function { range: addresses(range), ..Function::default() }).collect();
    let functions = Functions { list, code: vec![addresses(&(start..code_end))], ..Functions::NONE };
    let code = Code {
        focus: None,
        last_selection: None,
        regions: vec![Region { address: ModuleAddress(0), bytes: &plain.image, writable: false }],
        functions: &functions,
        position_independent: true,
        entry: None,
        pointers: Vec::new(),
        exports: vec![ModuleAddress(start)],
        frozen: Vec::new(),
        data: Vec::new(),
        sequences: Vec::new(),
    };
    let plan = patch::plan(&Analysis::of(&code).unwrap(), &plain.sites);

    let mut machine = Machine::load(&plain);
    let bias = Bias(machine.memory.as_ptr() as u64);
    let [stubs, routines] = [STUBS, COUNTER_ROUTINE].map(|at| bias.to_target(ModuleAddress(at)));
    let placement = Placement { bias, stubs, routines };
    machine.memory[STUBS as usize..][..plan.stubs_size()].copy_from_slice(&plan.stubs(placement));
    let mut before = Vec::new();
    for pair in plan.edits.windows(2).filter(|pair| pair[0].stage == pair[1].stage) {
        assert!(pair[0].address + pair[0].length() as u64 <= pair[1].address, "{pair:x?} overlap");
    }
    for write in writes(&plan) {
        for edit in &plan.edits[write.clone()] {
            assert!(edit.address.0 % PAGE + edit.length() as u64 <= PAGE, "{edit:?} lies on two pages");
            let code = &mut machine.memory[edit.address.0 as usize..][..edit.length()];
            before.push(code.to_vec());
            edit.apply(placement, code);
        }
        assert_eq!(machine.run(0).0, results, "after the edits {write:?}");
    }
    let (patched_results, patched_hits) = machine.run(plain.sites.len());
    assert_eq!(patched_results, results);
    for (place, site) in plain.sites.iter().enumerate() {
        assert_eq!(patched_hits[place], if plan.outcomes[place].is_ok() { hits[place] } else { 0 }, "{site:?}");
    }

    // A function that the program is about to rewrite gets its bytes back, and no stub stands in for it.
    let rewritten = plain.functions[plain.sites.len() % plain.functions.len()].clone();
    let (clearing, patched) = (plan.clear(&addresses(&rewritten), &[]), machine.memory[..plain.image.len()].to_vec());
    machine.undo(&plan, &clearing.edits, &before, &results);
    let bytes = rewritten.start as usize..rewritten.end as usize;
    assert_eq!(machine.memory[bytes.clone()], plain.image[bytes]);
    let is_lost = |site: &Site| rewritten.contains(&site.address.0) || clearing.sites.contains(&site.address);
    let expected = plain.sites.iter().zip(&patched_hits).map(|(site, &hits)| if is_lost(site) { 0 } else { hits });
    assert_eq!(machine.run(hits.len()), (results.clone(), expected.collect()), "with {rewritten:?} cleared");
    machine.memory[..patched.len()].copy_from_slice(&patched);

    // Then the sites of every other function go, and at last all.
    for period in [2, 1] {
        let function_of =
            |site: usize| plain.functions.partition_point(|range| range.end <= plain.sites[site].address.0);
        let is_off = |site: usize| function_of(site) % period == 0;
        for call in (0..plain.sites.len()).filter(|&site| is_off(site)).filter_map(|site| plan.call_of(site)) {
            machine.memory[STUBS as usize + call as usize..][..Native::SKIP_SITE.len()]
                .copy_from_slice(Native::SKIP_SITE);
        }
        let needless = plan.needless_edits(is_off);
        machine.undo(&plan, &needless, &before, &results);
        before.iter_mut().zip(needless).filter(|&(_, is_undone)| is_undone).for_each(|(bytes, _)| bytes.clear());
        let expected = (0..hits.len()).map(|site| if is_off(site) { 0 } else { patched_hits[site] }).collect();
        assert_eq!(machine.run(hits.len()), (results.clone(), expected), "with one function in {period} off");
    }
    assert_eq!(machine.memory[..plain.image.len()], plain.image);
    let count_hit = |hits: &[u32]| hits.iter().filter(|&&count| count > 0).count();
    (count_hit(&patched_hits), count_hit(&hits))
}

#[test]
fn patched_functions_give_the_same_results_and_exact_counts() {
    let config = Config { cases: 1000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() };
    let totals = std::cell::Cell::new((0, 0));
    let outcome =
        proptest::test_runner::TestRunner::new(config).run(&(programs(), any::<Index>()), |(shapes, split)| {
            let (placed, hit) = check(&shapes, split);
            totals.update(|(all_placed, all_hit)| (all_placed + placed, all_hit + hit));
            Ok(())
        });
    outcome.unwrap();
    let (placed, hit) = totals.get();
    assert!(placed * 10 >= hit * 8, "only {placed} of {hit} sites were placed");
}
