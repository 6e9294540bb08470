//! Stepping, the registers that instructions use, and stubs that are larger than a load reaches.

use binary::{Function, Functions};
use model::{Bias, ModuleAddress, TargetAddress};

use super::registers::{STACK_POINTER as SP, Uses, general as x, vector as v};
use super::word::{Control, Word, located};
use super::{Aarch64, PAGE, STUB_FRAME, encode};
use crate::arch::{Cpu, Emulate, Step};
use crate::{Analysis, Code, Placement, Plan, Quick, Region, Site, Trigger};

const ADD: u32 = 0x8b01_0000;
const LDXR: u32 = 0xc85f_7c62;
const STXR: u32 = 0xc804_7c62;
const MOVPRFX: u32 = 0x0420_bc20;
const COPY: [u32; 3] = [0x1d01_0440, 0x1d41_0440, 0x1d81_0440];

fn bytes(words: &[u32]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}

/// Each word of its memory holds its own address.
#[derive(Default)]
struct Thread([u64; 32]);

impl Cpu for Thread {
    fn register(&mut self, number: usize) -> &mut u64 {
        &mut self.0[number]
    }

    fn flags(&self) -> u64 {
        0
    }

    fn read(&self, address: TargetAddress) -> Option<u64> {
        Some(address.0)
    }

    fn write(&self, _: TargetAddress, _: u64) -> Option<()> {
        None
    }
}

#[test]
fn a_step_keeps_sequences_whole() {
    let cases: [(&[u32], usize); 9] = [
        (&[ADD, 0xd400_0001, ADD, encode::RETURN.0], 3),
        (&[ADD, 0x9000_0000], 1),
        (&[ADD, LDXR, STXR], 1),
        (&[LDXR, 0x3500_0082, ADD, STXR, 0x35ff_ff84], 4),
        (&[ADD, MOVPRFX], 1),
        (&[MOVPRFX, 0x0480_0040, MOVPRFX], 2),
        (&[ADD, COPY[0], COPY[1]], 1),
        (&COPY, 3),
        (&COPY[1..], 0),
    ];
    for (words, count) in cases {
        let length = match Aarch64::step(&bytes(words), TargetAddress(0x1000), &mut Thread::default()) {
            Step::Run(length) => length,
            Step::Stuck => 0,
            Step::To(_) => panic!("{words:x?} is emulated"),
        };
        assert_eq!(length, 4 * count, "{words:x?}");
    }
}

#[test]
fn every_way_out_of_a_copy_stops_and_needs_no_other_copy() {
    let (address, place, stop) = (0x10_0000, 0x20_0000, 0x7654_3210_0000);
    // cbnz x2, out; cbz x2, back to the load
    let code = bytes(&[LDXR, 0xb500_0202, 0xb4ff_ffc2, STXR]);
    let copy =
        Aarch64::copy_with_stop(&code, TargetAddress(address), TargetAddress(place), TargetAddress(stop)).unwrap();
    for (start, x2, end) in [(4, 1, address + 68), (8, 0, address), (16, 0, address + 16)] {
        let (mut thread, mut at, mut stops) = (Thread::default(), place + start, 0);
        (thread.0[2], thread.0[31]) = (x2, 0x8000);
        while let Some(code) = copy.get(at.wrapping_sub(place) as usize..) {
            let word = Word::first(code).unwrap();
            if let Some(literal) = word.literal(at) {
                assert_eq!(copy[(literal - place) as usize..][..8], stop.to_le_bytes());
            }
            stops += usize::from(word == encode::CALL_LINK);
            thread.0[31] -= if word == encode::OPEN_FRAME { STUB_FRAME } else { 0 };
            at = match Aarch64::step(code, TargetAddress(at), &mut thread) {
                _ if word == encode::OPEN_FRAME || word == encode::CALL_LINK => at + 4,
                Step::To(next) => next.0,
                _ => panic!("{word:x?} is not emulated"),
            };
        }
        let frame = 0x8000 - STUB_FRAME;
        assert_eq!((at, stops, [16, 30, 31].map(|it| thread.0[it])), (end, 1, [frame, frame + 8, 0x8000]));
    }
}

#[test]
fn a_signed_return_leads_to_the_plain_address() {
    let mut thread = Thread::default();
    thread.0[30] = 0x003b_0000_0040_1234;
    let step = Aarch64::step(&bytes(&[0xd65f_0bff]), TargetAddress(0x1000), &mut thread);
    assert!(matches!(step, Step::To(TargetAddress(0x40_1234))));
}

#[test]
fn instructions_use_the_registers_that_they_name() {
    for (text, word, reads, writes) in [
        ("sub sp, sp, #16", 0xd100_43ff, SP, SP),
        ("cmp x1, #0", 0xf100_003f, x(1), 0),
        ("movk x3, #1, lsl #16", 0xf2a0_0023, x(3), x(3)),
        ("madd x0, x1, x2, x3", 0x9b02_0c20, x(1) | x(2) | x(3), x(0)),
        ("ccmp x1, #2, #4, ne", 0xfa42_1824, x(1), 0),
        ("ldp x29, x30, [sp], #16", 0xa8c1_7bfd, SP, x(29) | x(30) | SP),
        ("str x0, [x1, x2]", 0xf822_6820, x(0) | x(1) | x(2), 0),
        ("stxr w4, x2, [x3]", STXR, x(2) | x(3), x(4)),
        ("cas x0, x1, [x2]", 0xc8a0_7c41, x(0) | x(1) | x(2), x(0)),
        ("mrs x5, tpidr_el0", 0xd53b_d045, 0, x(5)),
        ("fmov x2, d3", 0x9e66_0062, v(3), x(2)),
        ("scvtf d0, w1", 0x1e62_0020, x(1), v(0)),
        ("fadd d0, d1, d2", 0x1e62_2820, v(1) | v(2), v(0)),
        ("umov w0, v1.b[0]", 0x0e01_3c20, v(1), x(0)),
        ("ldr q1, [x0]", 0x3dc0_0001, x(0), v(1)),
        ("addvl sp, sp, #-1", 0x043f_57ff, SP, SP),
        ("paciasp", 0xd503_233f, x(30), x(30)),
    ] {
        let uses = Uses::of(Word(word));
        assert_eq!((uses.reads, uses.writes), (reads, writes), "{text}");
    }
}

/// For one function.
fn plan_for(image: &[u8], sites: &[Site]) -> Plan {
    let range = ModuleAddress(0)..ModuleAddress(image.len() as u64);
    let list = vec![Function { range: range.clone(), ..Function::default() }];
    let functions = Functions { list, code: vec![range.clone()], ..Functions::NONE };
    let regions = vec![Region { address: range.start, bytes: image, writable: false }];
    let code = Code { regions, memory: range, functions: &functions, ..Code::empty() };
    crate::plan(&Analysis::of(&code).unwrap(), sites)
}

#[test]
fn a_long_row_of_sites_finds_its_literals_and_avoids_the_errata() {
    const COUNT: usize = 60_000;
    // adrp x0, .; madd x0, x1, x2, x3
    let image = bytes(&[[0x9000_0000, 0x9b02_0c20, ADD].repeat(COUNT / 3), vec![encode::RETURN.0]].concat());
    let site = |it: u32| Site {
        address: ModuleAddress(4 * u64::from(it)),
        trigger: Trigger::Always,
        routine: it % 3,
        quick: None,
        argument: !it,
    };
    let sites: Vec<_> = (0..COUNT as u32).map(site).collect();
    let plan = plan_for(&image, &sites);
    let stubs =
        plan.stubs(Placement { bias: Bias(1 << 24), island: 0, stubs: TargetAddress(0), routines: TargetAddress(64) });
    assert!(stubs.len() > 1 << 20);
    let word = |at: u32| Word::first(&stubs[at as usize..]).unwrap();
    for (place, site) in sites.iter().enumerate() {
        let call = plan.call_of(place).unwrap();
        let literal = |at: u32| word(word(at).literal(at.into()).unwrap() as u32).0;
        assert_eq!((literal(call + 4), literal(call + 8)), (site.argument, 64 + site.routine));
        assert!(!word(call + 20).is(0xff00_0000, 0x9b00_0000));
        if place % 997 == 0 {
            assert_eq!(plan.stands_for(call + 16), Some((site.address, STUB_FRAME)));
            assert_eq!(plan.stands_for(call + 20), Some((site.address, 0)));
        }
    }
    for origin in &plan.origins {
        let copy = &stubs[origin.copy as usize..][..origin.length.into()];
        for (at, word) in located(copy, ModuleAddress(origin.copy.into())).filter(|(_, word)| word.is_adrp()) {
            assert!(at.0 % PAGE < PAGE - 8 && word.control() == Control::Next);
            assert_eq!(word.address_formed(at.0), Some((1 << 24) + origin.address.0 / PAGE * PAGE));
        }
    }
}

#[test]
fn each_instruction_of_a_quick_site_stands_for_it() {
    // It always takes the slow way, and only that loads the argument: cbz xzr, .
    static QUICK: [[u8; 4]; 3] =
        [encode::OPEN_QUICK_FRAME.bytes(), Word(0xb400_001f).bytes(), encode::CLOSE_QUICK_FRAME.bytes()];
    let quick = Some(Quick { code: QUICK.as_flattened(), base: -8 });
    let site = Site { address: ModuleAddress(0), trigger: Trigger::Entry, routine: 0, argument: 1, quick };
    let mut plan = plan_for(&bytes(&[encode::RETURN.0]), &[site]);
    plan.set_arguments(&[Site { argument: 77, ..site }]);
    let call = plan.call_of(0).unwrap();
    let depths: Vec<_> = (0..12).map(|word| plan.stands_for(call + 4 * word).map(|(_, depth)| depth)).collect();
    // The quick code, the `ret`, the slow way, and the argument.
    assert_eq!(depths[..11], [0, 144, 144, 0, 144, 0, 144, 144, 144, 144, 0].map(Some));
    assert_eq!((depths[11], Word::first(&plan.stubs[call as usize + 44..])), (None, Some(Word(77))));
    assert_eq!(plan.jump_over(call), encode::jump(12).bytes());
}
