//! What routines see at each kind of site, with every register of the program's set.

use std::arch::naked_asm;
use std::mem::offset_of;

use abi::arch::{ContextWord, Word};
use model::{Access, Extent, IndexWidth, Origin};
use routine::arch::Backend;
use routine::instruction::{Instruction, Operation, R0, R1, R2, R3, R6};
use routine::library::{Calls, Position, Run, Site, Step};
use routine::maps::{Area, Home, Map, Memory, Region};
use routine::place::Location;
use routine::watch::Detail;
use routine::{Builder, Helper, MapId, Verified};

use super::{State, run_in};
use crate::helpers::{function, verified};
use crate::native::{Machine, Thread};

const FILE: usize = 3;
const BIAS: u64 = 0x55_0000_0000;
const SIGNATURE: u64 = 0x2d << 48;
const TAG: u64 = 0xb4 << 56;
const RUN: Run = Run { routine: 0, cookie: 7 };
/// Offsets in the routine's data, after its copy of the context.
const RUNS: usize = 8 * Word::COUNT;
const EXTRA: usize = RUNS + 8;

/// One routine, which copies its context and counts its runs. `more` finds the context in r1 and the data in r6.
fn observer(more: impl FnOnce(&mut Builder)) -> Verified {
    let code = function(|code| {
        code.push(Instruction::MapValue { to: R6, map: MapId(0), offset: 0 });
        for &(word, _) in Word::NAMES {
            code.load(R2, R1, word.offset());
            code.store(R6, word.offset(), R2);
        }
        code.load(R2, R6, RUNS as i32);
        code.compute(Operation::Add, R2, 1);
        code.store(R6, RUNS as i32, R2);
        more(code);
    });
    verified(vec![Map::cell("seen", Home::Shared, EXTRA as u32 + 64)], vec![code], 1)
}

fn keep_result(code: &mut Builder, helper: Helper, index: i32) {
    code.helper(helper);
    code.store(R6, EXTRA as i32 + 8 * index, R0);
}

fn machine(verified: &Verified, steps: impl IntoIterator<Item = Step>) -> Machine {
    let site = |(step, index): (Step, u64)| Site {
        position: Position::Known { file: FILE, address: 0x1000 + 4 * index },
        step,
    };
    Machine::with_sites(verified, &steps.into_iter().zip(0..).map(site).collect::<Vec<_>>())
}

struct Bench<'a> {
    thread: Thread<'a>,
    region: Memory<'a>,
    seen: usize,
}

impl<'a> Bench<'a> {
    fn new(verified: &Verified, machine: &'a Machine) -> Self {
        let thread = machine.thread();
        thread.area().set(offset_of!(Area, biases) + 8 * FILE, BIAS);
        Self { thread, region: Memory(&machine.region), seen: verified.layout().first_value(MapId(0)) }
    }

    /// Gives the program's stack pointer.
    fn run(&self, site: usize, state: State) -> u64 {
        self.run_at(self.thread.entry(site), state)
    }

    fn run_at(&self, entry: usize, state: State) -> u64 {
        // SAFETY: the code is verified, and was written for this block.
        unsafe { run_in(entry, self.thread.block(), state) }
    }

    fn word(&self, word: Word) -> u64 {
        self.region.get(self.seen + word.offset() as usize)
    }

    fn runs(&self) -> u64 {
        self.region.get(self.seen + RUNS)
    }

    fn extra<const N: usize>(&self) -> [u64; N] {
        std::array::from_fn(|index| self.region.get(self.seen + EXTRA + 8 * index))
    }
}

fn with(registers: &[(usize, u64)]) -> State {
    let mut state = State::new();
    registers.iter().for_each(|&(number, value)| state.general[number] = value);
    state
}

#[test]
fn a_routine_sees_every_register_and_no_signature_on_a_return_address() {
    let verified = observer(|_| {});
    let machine = machine(&verified, [Step::Run, Step::Enter, Step::Return].map(|step| step(vec![RUN])));
    let (bench, state) = (Bench::new(&verified, &machine), with(&[(30, SIGNATURE | 0x4444)]));
    for (site, link, address) in
        [(0, SIGNATURE | 0x4444, BIAS + 0x1000), (1, 0x4444, BIAS + 0x1004), (2, 0x4444, 0x4444)]
    {
        let stack = bench.run(site, state);
        let expected =
            [&state.general[..30], &[link, stack, address, state.flags, state.general[0], u64::MAX]].concat();
        assert_eq!(Word::NAMES.iter().map(|it| bench.word(it.0)).collect::<Vec<_>>(), expected);
    }
}

#[test]
fn the_end_of_a_system_call_knows_its_start() {
    let verified = observer(|_| {});
    let calls = Calls { every: Vec::new(), by_number: [63, 101, 435].map(|number| (number, vec![RUN])).into() };
    let start = Step::EnterCall { calls: Calls::default(), awaited: true };
    let machine = machine(&verified, [start, Step::LeaveCall(calls)]);
    let bench = Bench::new(&verified, &machine);
    let listed = [FILE as u64, 0x2000].map(u64::to_le_bytes);
    bench.region.write(offset_of!(Region, listed_sites) + 16 * 9000, listed.as_flattened());
    let start = machine.code + machine.library.listed(0, 9000).unwrap() as usize;
    // A handler makes a call of its own, and the kernel then restarts the sleep under another number.
    bench.run_at(start, with(&[(8, 101), (0, 11)]));
    bench.run_at(start, with(&[(8, 64), (0, 22)]));
    bench.run(1, with(&[(8, 64)]));
    assert_eq!(bench.runs(), 0);
    bench.run(1, with(&[(8, 128), (0, 33)]));
    let words = [Word::SystemCall, Word::OriginalX0, Word::X0, Word::Pc].map(|word| bench.word(word));
    assert_eq!((bench.runs(), words), (1, [101, 11, 33, BIAS + 0x2004]));
    // A new thread comes out of a call that it never made.
    bench.run(1, with(&[(8, 435)]));
    assert_eq!(bench.runs(), 1);
}

#[test]
fn a_deferred_routine_runs_at_the_return_with_its_stack_and_caller() {
    const DEFER: usize = 0;
    const CONTINUE: usize = 1;
    const RESUME: usize = 2;
    let verified = observer(|code| keep_result(code, Helper::Cookie, 0));
    let machine = machine(&verified, [Step::Defer(vec![RUN]), Step::Continue, Step::Resume(None)]);
    let bench = Bench::new(&verified, &machine);
    let at = |site, depth, caller| _ = bench.run(site, State { depth, ..with(&[(30, caller)]) });
    let figures = || (bench.runs(), bench.region.get(offset_of!(Region, lost_returns)));
    at(DEFER, 32, SIGNATURE | 0x4444);
    at(RESUME, 64, 0x5555);
    at(CONTINUE, 32, 0x4444);
    at(DEFER, 32, 0x4444);
    assert_eq!(figures(), (0, 0));
    at(RESUME, 32, 0x4444);
    assert_eq!((figures(), bench.word(Word::Pc), bench.extra()), ((2, 0), 0x4444, [7]));
    // A leaf has its caller's stack pointer, so only the return address tells the two calls apart.
    at(DEFER, 32, 0x4444);
    at(RESUME, 32, 0x4448);
    assert_eq!(figures(), (2, 1));
    // There is room for four.
    for (site, level) in (0..6).map(|level| (DEFER, level)).chain((0..6).rev().map(|level| (RESUME, level))) {
        at(site, 32 + 16 * level, 0x4444);
    }
    assert_eq!(figures(), (6, 3));
}

#[test]
fn a_watched_address_is_found_in_every_form() {
    let verified = observer(|code| {
        for (index, detail) in (0..).zip([Detail::Address, Detail::Size, Detail::Function]) {
            code.set(R1, detail as i32);
            keep_result(code, Helper::Hit, index);
        }
    });
    const WATCHED: u64 = BIAS + 0x8008;
    let (index_width, extent) = (IndexWidth::Whole, Extent::Whole);
    let plain = Access {
        origin: Origin::Zero,
        base: Some(7),
        index: None,
        index_width,
        offset: 0,
        size: 8,
        extent,
        reads: false,
        writes: true,
    };
    let indexed = |base, index, index_width| Access { base: Some(base), index: Some((index, 8)), index_width, ..plain };
    let cases = [
        (Access { offset: -16, ..plain }, with(&[(7, TAG | (WATCHED + 16))]), true),
        (plain, with(&[(7, WATCHED - 8)]), false),
        (plain, with(&[(7, WATCHED + 8)]), false),
        (indexed(16, 30, IndexWidth::Whole), with(&[(16, WATCHED - 24), (30, 3)]), true),
        (indexed(30, 17, IndexWidth::SignedHalf), with(&[(30, WATCHED + 8), (17, 0xffff_ffff)]), true),
        (indexed(17, 6, IndexWidth::UnsignedHalf), with(&[(17, WATCHED - 8), (6, 1 << 40 | 1)]), true),
        (Access { origin: Origin::Module, base: None, offset: 0x8008, ..plain }, State::new(), true),
    ];
    let zeroing = Access { extent: Extent::ZeroedBlock, ..plain };
    let accesses = cases.iter().map(|case| case.0).chain([zeroing]);
    let steps = accesses.map(|access| Step::Access { access, watches: 1, function: 0xf00, is_first: true });
    let machine = machine(&verified, steps.chain([Step::Accessed(vec![RUN])]));
    let (bench, after) = (Bench::new(&verified, &machine), cases.len() + 1);
    let range = [WATCHED, WATCHED + 8].map(u64::to_le_bytes);
    bench.thread.area().write(offset_of!(Area, watching.ranges), range.as_flattened());
    let hits = |site: usize, state: State| {
        let before = bench.runs();
        [site, after].into_iter().for_each(|site| _ = bench.run(site, state));
        bench.runs() - before
    };
    for (site, &(access, state, is_hit)) in cases.iter().enumerate() {
        assert_eq!(hits(site, state), is_hit.into(), "{access:?}");
        if is_hit {
            assert_eq!(
                (bench.word(Word::Pc), bench.extra()),
                (BIAS + 0x1000 + 4 * site as u64, [WATCHED, 8, BIAS + 0xf00])
            );
        }
    }
    assert_eq!(hits(cases.len(), with(&[(7, WATCHED + 8)])), 1);
    let [start, size] = bench.extra();
    assert!(start == WATCHED - 8 && size.is_power_of_two() && size >= 32, "{start:#x} and {size}");
    assert_eq!(bench.region.get(offset_of!(Region, lost_hits)), 0);
}

#[test]
fn a_read_ignores_a_tag() {
    let verified = observer(|code| {
        code.load(R3, R1, Word::X0.offset());
        code.address(R1, R6, EXTRA as i32 + 8);
        code.set(R2, 8);
        keep_result(code, Helper::Read, 0);
    });
    let (machine, word) = (Machine::new(&verified), Box::new(0x1234u64));
    let (bench, address) = (Bench::new(&verified, &machine), &raw const *word as u64);
    bench.run(0, with(&[(0, TAG | address)]));
    assert_eq!(bench.extra(), [0, 0x1234]);
    // The tag is no way into private data.
    let private = [1, address, address + 8].map(u64::to_le_bytes);
    bench.thread.area().write(offset_of!(Area, private_count), private.as_flattened());
    bench.run(0, with(&[(0, TAG | address)]));
    assert_eq!(bench.extra(), [-14i64 as u64, 0]);
}

/// Stands in for the runtime's walk. It fetches the word that the program's x0 points at, and changes all that it may.
#[unsafe(naked)]
unsafe extern "C" fn walk() {
    naked_asm!(
        "stp x17, x30, [sp, -16]!; str xzr, [x3, {end}]",
        "ldr x2, [x0]; mov x0, x1; mov x1, 8; mov x3, x17; mov x17, 0; blr x4",
        ".irp n, 1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,18",
        "mov x\\n, 0",
        ".endr",
        "ldp x17, x30, [sp], 16; ret",
        end = const offset_of!(abi::probe::StackWalk, end),
    )
}

#[test]
fn the_runtime_walks_the_stack_with_the_librarys_reads() {
    let verified = observer(|code| {
        code.address(R2, R6, EXTRA as i32 + 8);
        code.set(R3, 16);
        keep_result(code, Helper::Stack, 0);
    });
    let (machine, word) = (Machine::new(&verified), Box::new(0x1234u64));
    let (bench, state) = (Bench::new(&verified, &machine), with(&[(0, &raw const *word as u64)]));
    let broken = || bench.region.get(offset_of!(Region, broken_stacks));
    bench.run(0, state);
    assert_eq!((bench.extra(), broken()), ([0, 0, 0], 1));
    bench.thread.area().set(offset_of!(Area, walk.entry), walk as *const () as u64);
    bench.run(0, state);
    assert_eq!((bench.extra(), broken()), ([8, 0x1234, 0], 1));
}

#[test]
fn usdt_operands_are_read_as_compilers_write_them() {
    let text = "-4@x0 8@[sp, 16] 1@-5 8@[x29, #-24] 4@xzr -2@[x1, x2, lsl 1] 8@[x3] 4@[x0, #:lo12:total+4] 8f@v0 8@w19";
    let symbol = |name: &str| if name == "total" { Ok(0x4000) } else { Err(format!("no {name}")) };
    let expected = [
        (-4, Location::Register(Word::X0)),
        (8, Location::at(Word::Sp, 16)),
        (1, Location::Constant(-5)),
        (8, Location::at(Word::X29, -24)),
        (4, Location::Constant(0)),
        (-2, Location::Memory { base: Some(Word::X1), index: Some((Word::X2, 2)), offset: 0, in_file: false }),
        (8, Location::at(Word::X3, 0)),
        (4, Location::Memory { base: None, index: None, offset: 0x4004, in_file: true }),
        (8, Location::Vector(0)),
        (8, Location::Register(Word::X19)),
    ];
    assert_eq!(routine::arch::Native::usdt_arguments(text, &symbol), expected);
}
