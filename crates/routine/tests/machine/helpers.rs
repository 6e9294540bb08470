//! Each helper's machine code, against the interpreter or against what this process knows of itself.

use std::mem::offset_of;

use abi::arch::{ContextWord, Word};
use routine::instruction::{Condition, FRAME, Instruction, Operation, R0, R1, R2, R3, R4, R6, R7, R8, Size};
use routine::maps::{Area, Home, Map, Memory, Region, Shape};
use routine::{Builder, Context, Function, FunctionId, Helper, MapId, Origin, Program, Routine, Verified};

use crate::interpret;
use crate::native::{BLOCK, Machine, Thread, zeroed};

/// A word for a result, and then two buffers.
const DATA: MapId = MapId(0);
const ROOM: usize = 256;
const DATA_SIZE: usize = 8 + 2 * ROOM;
const FIRST: u32 = 8;
const SECOND: u32 = 8 + ROOM as u32;

pub fn function(body: impl FnOnce(&mut Builder)) -> Function {
    let mut code = Builder::new("test", Origin::UNKNOWN);
    code.set(R0, 0);
    body(&mut code);
    code.push(Instruction::Exit);
    code.finish(&[], 256)
}

/// The first `routines` functions are routines.
pub fn verified(maps: Vec<Map>, functions: Vec<Function>, routines: usize) -> Verified {
    let routine = |id| Routine { name: "test".into(), function: FunctionId(id), context: Context::Registers };
    routine::verify(&Program { maps, functions, routines: (0..routines).map(routine).collect(), sources: Vec::new() })
        .unwrap()
}

/// `body` finds the arguments in r6 and r7, and its r0 is the result.
fn giving(body: impl FnOnce(&mut Builder)) -> Function {
    function(|code| {
        code.load(R6, R1, Word::ARGUMENTS[0].offset());
        code.load(R7, R1, Word::ARGUMENTS[1].offset());
        body(code);
        code.push(Instruction::MapValue { to: R1, map: DATA, offset: 0 });
        code.store(R1, 0, R0);
    })
}

fn data() -> Map {
    Map::cell("data", Home::Shared, DATA_SIZE as u32)
}

/// Calls a helper with the first buffer, the first argument as a size, and what `third` puts into r3.
fn on_buffer(helper: Helper, third: impl FnOnce(&mut Builder)) -> Verified {
    let code = giving(|code| {
        code.push(Instruction::MapValue { to: R1, map: DATA, offset: FIRST });
        code.set(R2, R6);
        code.compute(Operation::And, R2, ROOM as i32 - 1);
        third(code);
        code.helper(helper);
        if matches!(helper, Helper::Copy | Helper::Zero | Helper::Fill | Helper::Terminate) {
            code.set(R0, 0);
        }
    });
    verified(vec![data()], vec![code], 1)
}

struct Running<'a> {
    thread: Thread<'a>,
    region: Memory<'a>,
    start: usize,
}

impl<'a> Running<'a> {
    fn new(verified: &Verified, machine: &'a Machine) -> Self {
        Self { thread: machine.thread(), region: Memory(&machine.region), start: verified.layout().first_value(DATA) }
    }

    /// Gives the result.
    fn run(&self, first: u64, second: u64) -> u64 {
        self.thread.run(0, first, second);
        self.region.get(self.start)
    }

    fn buffer(&self, size: usize) -> Vec<u8> {
        self.region.read(self.start + FIRST as usize, size)
    }
}

/// Runs the first routine both ways on the same data, which must come out the same.
fn compare(verified: &Verified, cases: impl Iterator<Item = ([u64; 2], Vec<u8>)>) {
    let machine = Machine::new(verified);
    let running = Running::new(verified, &machine);
    let (region, area) = (zeroed(verified.layout().region_size), zeroed(verified.layout().area_size));
    verified.layout().initialise(&verified.program().maps, Memory(&region));
    for (arguments, bytes) in cases {
        [running.region, Memory(&region)].iter().for_each(|it| it.write(running.start, &bytes));
        running.run(arguments[0], arguments[1]);
        interpret(verified, 0, Memory(&region), Memory(&area), arguments);
        let [got, expected] = [running.region, Memory(&region)].map(|it| it.read(running.start, DATA_SIZE));
        assert_eq!(got, expected, "{arguments:x?}");
    }
}

#[test]
fn helpers_on_bytes_agree_with_the_interpreter_at_every_size() {
    // The buffers are equal but for one zero in the first.
    let cases = || {
        (0..ROOM as u64).map(|size| {
            let mut bytes: Vec<u8> = (0..DATA_SIZE).map(|at| (at % ROOM % 255 + 1) as u8).collect();
            bytes[FIRST as usize + size as usize * 37 % ROOM] = 0;
            ([size, 0x0807_0605_0403_0201], bytes)
        })
    };
    let from = |offset| move |code: &mut Builder| code.push(Instruction::MapValue { to: R3, map: DATA, offset });
    for helper in [Helper::Copy, Helper::Differ, Helper::Zero, Helper::Terminate] {
        compare(&on_buffer(helper, from(SECOND)), cases());
    }
    for offset in [FIRST - 3, FIRST + 3, FIRST + 70, SECOND] {
        compare(&on_buffer(Helper::Move, from(offset)), cases());
    }
    compare(&on_buffer(Helper::Fill, |code| code.set(R3, R7)), cases());
}

#[test]
fn arithmetic_beyond_ebpf_agrees_with_the_interpreter() {
    use Operation::*;
    const EDGES: [u64; 9] = [0, 1, 0x80, 0x8000_0000, 0xffff_ffff, 1 << 32, 1 << 63, u64::MAX, 0x0123_4567_89ab_cdef];
    let sized = [Size::Byte, Size::Half, Size::Word, Size::Double].map(|it| [MoveSigned(it), Truncate(it), Swap(it)]);
    let others = [MultiplyHigh, SignedMultiplyHigh, LeadingZeros, TrailingZeros, Ones, SignedDivide, SignedRemainder];
    // No instruction swaps less than its whole width and then cuts that.
    let is_written = |&(operation, wide): &(Operation, bool)| wide || operation != Swap(Size::Double);
    let operations = sized.as_flattened().iter().chain(&others).flat_map(|&it| [(it, false), (it, true)]);
    for (operation, wide) in operations.filter(is_written) {
        for with in [R7.into(), (-77_777).into()] {
            let code = giving(|code| {
                code.set(R0, R6);
                code.push(Instruction::Compute { operation, wide, to: R0, with });
            });
            let cases = EDGES.iter().flat_map(|&left| EDGES.map(|right| ([left, right], Vec::new())));
            compare(&verified(vec![data()], vec![code], 1), cases);
        }
    }
}

#[test]
fn callbacks_visit_what_the_interpreter_visits() {
    const TABLE: MapId = MapId(1);
    for (shape, key_size) in [(Shape::Array, 4), (Shape::HASH, 4), (Shape::HASH, 203)] {
        // Stores the second argument under the first, and then walks the map and repeats a function.
        let routine = giving(|code| {
            (1..=26).for_each(|word| {
                if word % 9 == 8 { code.store(FRAME, -8 * word, R6) } else { code.store(FRAME, -8 * word, 0) }
            });
            code.store(FRAME, -216, R7);
            code.push(Instruction::Map { to: R1, map: TABLE });
            code.address(R2, FRAME, -208);
            code.address(R3, FRAME, -216);
            code.set(R4, 0);
            code.helper(Helper::Update);
            code.set(R8, R0);
            for (helper, callback) in [(Helper::ForEach, 1), (Helper::Repeat, 2)] {
                code.push(Instruction::Map { to: R1, map: TABLE });
                if helper == Helper::Repeat {
                    code.set(R1, R6);
                    code.compute(Operation::And, R1, 15);
                }
                code.push(Instruction::Function { to: R2, function: FunctionId(callback) });
                code.push(Instruction::MapValue { to: R3, map: DATA, offset: FIRST });
                code.set(R4, 0);
                code.helper(helper);
                code.compute(Operation::Multiply, R8, 100);
                code.compute(Operation::Add, R8, R0);
            }
            code.set(R0, R8);
        });
        // Each mixes r6 into the word at r7, and stops the walk at 9.
        let mix = |code: &mut Builder| {
            let done = code.label();
            code.load(R8, R7, 0);
            code.compute(Operation::Multiply, R8, 31);
            code.compute(Operation::Add, R8, R6);
            code.store(R7, 0, R8);
            code.set(R0, 0);
            code.branch(R6, Condition::NotEqual, 9, done);
            code.set(R0, 1);
            code.bind(done);
        };
        let visit = function(|code| {
            code.push(Instruction::Load { size: Size::Word, signed: false, to: R6, base: R2, offset: 0 });
            code.load(R3, R3, 0);
            code.compute(Operation::Xor, R6, R3);
            code.set(R7, R4);
            mix(code);
        });
        let round = function(|code| {
            code.set(R6, R1);
            code.set(R7, R2);
            mix(code);
        });
        let maps = vec![data(), Map::new("table", Home::Shared, shape, key_size, 8, 24)];
        compare(&verified(maps, vec![routine, visit, round], 1), (0..60).map(|it| ([it * 7 % 31, it], Vec::new())));
    }
}

#[test]
fn reads_stop_at_unmapped_and_private_bytes() {
    const EFAULT: u64 = -14i64 as u64;
    const LENGTH: usize = 1 << 17;
    let (access, kind) = (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
    // SAFETY: the mapping is new. Its first half is filled, and its second made unreadable.
    let end = unsafe {
        let start = libc::mmap(std::ptr::null_mut(), LENGTH, access, kind, -1, 0).cast::<u8>();
        assert_ne!(start.cast(), libc::MAP_FAILED);
        start.write_bytes(b'a', LENGTH / 2);
        start.add(LENGTH / 2 - 10).write(0);
        assert_eq!(libc::mprotect(start.add(LENGTH / 2).cast(), LENGTH / 2, libc::PROT_NONE), 0);
        start as u64 + LENGTH as u64 / 2
    };
    let text = |letters: usize, size: usize| [vec![b'a'; letters], vec![0; size - letters]].concat();
    for (helper, cases) in [
        (Helper::Read, [(9, 9, 0, 9), (9, 10, EFAULT, 0), (0, 1, EFAULT, 0), (100, 20, 0, 20), (205, 9, EFAULT, 0)]),
        (
            Helper::ReadString,
            [(15, 99, 6, 5), (9, 10, EFAULT, 0), (10, 5, 1, 0), (100, 20, 20, 19), (205, 9, EFAULT, 0)],
        ),
    ] {
        let verified = on_buffer(helper, |code| code.set(R3, R7));
        let machine = Machine::new(&verified);
        let running = Running::new(&verified, &machine);
        let private = [1, end - 200, end - 190].map(u64::to_le_bytes);
        running.thread.area().write(offset_of!(Area, private_count), private.as_flattened());
        for (before_end, size, result, letters) in cases {
            let got = (running.run(size as u64, end - before_end), running.buffer(size));
            assert_eq!(got, (result, text(letters, size)), "{helper:?} of {size} bytes, {before_end} before the end");
        }
        assert_eq!(running.region.get(offset_of!(Region, private_reads)), 1);
        assert_eq!(running.region.get(offset_of!(Region, filtered_reads)), 0);
    }
}

#[test]
fn helpers_that_ask_the_kernel_tell_of_this_thread() {
    use std::os::fd::AsRawFd;
    let file = tempfile::NamedTempFile::new().unwrap();
    let path = file.path().canonicalize().unwrap().into_os_string().into_encoded_bytes();
    let name = std::fs::read("/proc/thread-self/comm").unwrap();
    // SAFETY: these only ask.
    let (uid, gid, parent) = unsafe { (libc::getuid(), libc::getgid(), libc::getppid()) };
    for (helper, result, text) in [
        (Helper::UidGid, u64::from(gid) << 32 | u64::from(uid), &[][..]),
        (Helper::Parent, parent as u64, &[]),
        (Helper::PidTid, 5 << 32 | 6, &[]),
        (Helper::Name, 0, name.trim_ascii_end()),
        (Helper::DescriptorPath, path.len() as u64, &path),
    ] {
        let verified = on_buffer(helper, |code| code.set(R3, R7));
        let machine = Machine::new(&verified);
        let running = Running::new(&verified, &machine);
        running.thread.block().write(BLOCK.pid, &5u32.to_le_bytes());
        running.thread.block().write(BLOCK.tid, &6u32.to_le_bytes());
        assert_eq!(running.run(255, file.as_raw_fd() as u64), result, "{helper:?}");
        assert_eq!(running.buffer(text.len() + 1), [text, &[0]].concat(), "{helper:?}");
    }
}

#[test]
fn the_processor_is_the_one_that_the_thread_is_bound_to() {
    // SAFETY: zeros are an empty set, and the calls change only where this thread may run.
    let processor = unsafe {
        let (mut set, processor) = (std::mem::zeroed(), libc::sched_getcpu());
        libc::CPU_SET(processor as usize, &mut set);
        assert_eq!(libc::sched_setaffinity(0, size_of_val(&set), &set), 0);
        processor
    };
    let verified = on_buffer(Helper::Cpu, |_| {});
    assert_eq!(Running::new(&verified, &Machine::new(&verified)).run(0, 0), processor as u64);
}

#[test]
fn random_numbers_are_the_interpreters() {
    compare(&on_buffer(Helper::Random, |_| {}), (0..5).map(|_| ([0, 0], Vec::new())));
}

#[test]
fn a_site_that_only_adds_one_to_its_threads_word_says_so() {
    let adding = |map, amount| {
        function(|code| {
            code.push(Instruction::MapValue { to: R0, map: MapId(map), offset: 8 });
            code.load(R1, R0, 0);
            code.compute(Operation::Add, R1, amount);
            code.store(R0, 0, R1);
        })
    };
    let maps = vec![data(), Map::cell("far", Home::Thread, 20 << 20), Map::cell("own", Home::Thread, 16)];
    let verified = verified(maps, vec![adding(2, 1), adding(2, 2), adding(0, 1)], 3);
    let (machine, word) = (Machine::new(&verified), BLOCK.area + verified.layout().first_value(MapId(2)) + 8);
    assert_eq!(machine.library.counters, [Some(word as u32), None, None]);
    let thread = machine.thread();
    [0, 1, 0].into_iter().for_each(|site| thread.run(site, 0, 0));
    assert_eq!(thread.block().get(word), 4);
}
