//! Generates functions for aarch64. x0 and x1 hold what they work on, and x2 to x4, x8 and x16 live within one step.

use model::ModuleAddress;
use patch::{Quick, Site, Trigger};
use proptest::prelude::*;

use super::program::{COUNTER_ROUTINE, COUNTS, DATA, IMAGE, PAGE, Program};

pub const ALIGNMENT: u64 = 4;
pub const HAS_SHORT_BRANCHES: bool = true;
/// Each backward branch takes one from x9, and calls go only to later functions, so every program ends.
const FUEL: u32 = 60;
/// After a constant and a word for atomic sequences.
const TABLES: u64 = DATA + 16;

const NOP: u32 = 0xd503_201f;
const RET: u32 = 0xd65f_03c0;
const BTI_C: u32 = 0xd503_245f;
const BTI_J: u32 = 0xd503_249f;
const PACIASP: u32 = 0xd503_233f;
const AUTIASP: u32 = 0xd503_23bf;
const SVC: u32 = 0xd400_0001;
const PUSH: u32 = 0xa9bf_7bfd; // stp x29, x30, [sp, #-16]!
const POP: u32 = 0xa8c1_7bfd; // ldp x29, x30, [sp], #16
const ADD_X2: u32 = 0x8b02_0000; // add x0, x0, x2
const BURN: u32 = 0xf100_0529; // subs x9, x9, #1
const JUMP: u32 = 0x1400_0000;
const CALL: u32 = 0x9400_0000;
const BRANCH: u32 = 0x5400_0000;
const ADR: u32 = 0x1000_0000;
const GREATER: u32 = 12;

/// Counts in line if x0 is odd.
static QUICK: [[u8; 4]; 10] = [
    0xa9b7_47f0_u32.to_le_bytes(), // stp x16, x17, [sp, #-144]!
    0x9240_0010_u32.to_le_bytes(), // and x16, x0, #1
    0xb400_0010_u32.to_le_bytes(), // cbz x16, .
    0x5800_0011_u32.to_le_bytes(), // ldr x17, .
    0x1800_0010_u32.to_le_bytes(), // ldr w16, .
    0x8b30_4a31_u32.to_le_bytes(), // add x17, x17, w16, uxtw #2
    0xb940_0230_u32.to_le_bytes(), // ldr w16, [x17]
    0x9100_0610_u32.to_le_bytes(), // add x16, x16, #1
    0xb900_0230_u32.to_le_bytes(), // str w16, [x17]
    0xa8c9_47f0_u32.to_le_bytes(), // ldp x16, x17, [sp], #144
];

#[derive(Clone, Copy, Debug)]
enum Step {
    Mix,
    Add(u16),
    /// Reads the carry that an earlier step left.
    AddCarry,
    MultiplyAdd,
    /// Keeps a value in the register that a stub borrows.
    Borrowed,
    BelowStack,
    LoadFromPage,
    /// Of one of six kinds. The literal looks like instructions.
    LoadLiteral(usize),
    Exclusive {
        may_leave: bool,
    },
    SystemCall,
    /// On the flags, on a register or on a bit.
    Branch(usize, u32),
    Loop(usize),
    LoopToEntry,
    Switch([usize; 2], bool),
    JumpThroughLabel(usize),
    Call(usize),
    CallThroughRegister(usize, u32),
    TailCall(usize),
    Return,
}

#[derive(Clone, Debug)]
pub struct Shape {
    /// Each with whether its instructions have sites, and whether it has one for falling into it.
    steps: Vec<(Step, bool, bool)>,
    padding: usize,
    signs: bool,
    /// That of the first function counts for all.
    is_guarded: bool,
}

pub fn programs() -> impl Strategy<Value = Vec<Shape>> {
    let place = || 0..64usize;
    let step = prop_oneof![
        3 => Just(Step::Mix),
        3 => (0..4096u16).prop_map(Step::Add),
        2 => Just(Step::AddCarry),
        1 => prop::sample::select(&[Step::MultiplyAdd, Step::Borrowed, Step::BelowStack, Step::LoadFromPage][..]),
        2 => (0..6usize).prop_map(Step::LoadLiteral),
        1 => any::<bool>().prop_map(|may_leave| Step::Exclusive { may_leave }),
        1 => Just(Step::SystemCall),
        5 => (place(), 0..22u32).prop_map(|(to, test)| Step::Branch(to, test)),
        2 => place().prop_map(Step::Loop),
        1 => Just(Step::LoopToEntry),
        1 => ([place(), place()], any::<bool>()).prop_map(|(cases, is_gcc)| Step::Switch(cases, is_gcc)),
        1 => place().prop_map(Step::JumpThroughLabel),
        2 => place().prop_map(Step::Call),
        1 => (place(), prop::sample::select(&[2, 16, 30][..])).prop_map(|(to, by)| Step::CallThroughRegister(to, by)),
        1 => place().prop_map(Step::TailCall),
        1 => Just(Step::Return),
    ];
    let shape = (0.0..=1.0f64, prop_oneof![Just(0), 0..16usize], any::<[bool; 2]>());
    let shape = shape.prop_flat_map(move |(density, padding, [signs, is_guarded])| {
        prop::collection::vec((step.clone(), prop::bool::weighted(density), prop::bool::weighted(density / 3.0)), 0..20)
            .prop_map(move |steps| Shape { steps, padding, signs, is_guarded })
    });
    prop::collection::vec(shape, 1..7)
}

/// The function, the step, and a place within that.
type Label = (usize, usize, u8);
const ENTRY: usize = usize::MAX;

/// It goes through the program twice, and knows the labels the second time.
#[derive(Default)]
struct Assembler {
    start: u64,
    words: Vec<u32>,
    labels: std::collections::HashMap<Label, u64>,
    sites: Vec<Site>,
    counts_inline: bool,
    /// Each instruction gets a site.
    is_dense: bool,
}

impl Assembler {
    fn here(&self) -> u64 {
        self.start + 4 * self.words.len() as u64
    }

    fn mark(&mut self, label: Label) {
        self.labels.insert(label, self.here());
    }

    fn at(&self, label: Label) -> u64 {
        self.labels.get(&label).copied().unwrap_or(self.start)
    }

    fn raw(&mut self, words: &[u32]) {
        self.words.extend(words);
    }

    fn site(&mut self, address: u64, trigger: Trigger) {
        let argument = self.sites.len() as u32;
        if self.counts_inline {
            self.raw(&[0xa9b7_7bf0, 0x5280_0010 | argument << 5]); // stp x16, x30, [sp, #-144]!; mov w16, #argument
            self.aimed(CALL, COUNTER_ROUTINE);
            self.raw(&[0xa8c9_7bf0]); // ldp x16, x30, [sp], #144
        }
        let quick = Some(Quick { code: QUICK.as_flattened(), base: (COUNTS - COUNTER_ROUTINE) as i32 });
        let quick = quick.filter(|_| argument % 3 == 1);
        self.sites.push(Site { address: ModuleAddress(address), trigger, routine: 0, argument, quick });
    }

    fn site_if_dense(&mut self) {
        if self.is_dense {
            self.site(self.here(), Trigger::Always);
        }
    }

    fn put(&mut self, words: &[u32]) {
        for &word in words {
            self.site_if_dense();
            self.raw(&[word]);
        }
    }

    /// Fills in the field of an instruction that depends on its address.
    fn aimed(&mut self, word: u32, to: u64) {
        let (bytes, pages) = (to.wrapping_sub(self.here()) as u32, (to / PAGE).wrapping_sub(self.here() / PAGE) as u32);
        let split = |count: u32| (count & 3) << 29 | (count >> 2 & 0x7_ffff) << 5;
        self.raw(&[word
            | match word >> 24 {
                0x14 | 0x94 => bytes >> 2 & 0x3ff_ffff,
                0x36 | 0x37 | 0xb6 | 0xb7 => (bytes >> 2 & 0x3fff) << 5,
                0x10 => split(bytes),
                0x90 => split(pages),
                _ => (bytes >> 2 & 0x7_ffff) << 5,
            }]);
    }

    fn put_to(&mut self, word: u32, to: Label) {
        self.site_if_dense();
        self.aimed(word, self.at(to));
    }

    fn put_address(&mut self, register: u32, address: u64) {
        self.site_if_dense();
        self.aimed(0x9000_0000 | register, address);
        self.put(&[0x9100_0000 | ((address % PAGE) as u32) << 10 | register << 5 | register]);
    }

    fn function(&mut self, shapes: &[Shape], number: usize, tables: &mut Vec<u8>) {
        let (shape, is_guarded) = (&shapes[number], shapes[0].is_guarded);
        let steps: Vec<_> = shape.steps.iter().copied().chain([(Step::Return, true, false)]).collect();
        let ahead = |at: usize, choice: usize| at + 1 + choice % (steps.len() - at - 1);
        let pointed_at = steps.iter().enumerate().flat_map(|(at, &(step, ..))| match step {
            Step::Switch(cases, _) => cases.map(|case| ahead(at, case)).to_vec(),
            Step::JumpThroughLabel(to) => vec![ahead(at, to)],
            _ => Vec::new(),
        });
        let pointed_at: Vec<_> = pointed_at.collect();
        let has_frame = steps.iter().any(|step| matches!(step.0, Step::Call(_) | Step::CallThroughRegister(..)));
        let epilogue: Vec<_> = has_frame.then_some(POP).into_iter().chain(shape.signs.then_some(AUTIASP)).collect();
        let entry = self.here();
        self.mark((number, ENTRY, 0));
        // Assembly often has both pads.
        self.raw((is_guarded && (!shape.signs || shape.padding % 2 == 1)).then_some(BTI_C).as_slice());
        self.raw(shape.signs.then_some(PACIASP).as_slice());
        self.site(entry, Trigger::Entry);
        self.mark((number, ENTRY, 1));
        self.raw(has_frame.then_some(PUSH).as_slice());
        for (at, &(step, is_dense, has_site_for_falling)) in steps.iter().enumerate() {
            // The first step may be at the entry, and a jump through a register passes for falling.
            if has_site_for_falling && at != 0 && !pointed_at.contains(&at) {
                self.site(self.here(), Trigger::FallThrough);
            }
            let (own, start) = (|part| (number, at, part), self.here());
            self.mark(own(0));
            if is_guarded && pointed_at.contains(&at) {
                self.raw(&[BTI_J]);
                is_dense.then(|| self.site(start, Trigger::Always));
            }
            self.is_dense = is_dense;
            let label_ahead = |choice| (number, ahead(at, choice), 0);
            let callee = |choice: usize| Some((number + 1 + choice % 3, ENTRY, 0)).filter(|it| it.0 < shapes.len());
            match step {
                Step::Mix => self.put(&[0xcac0_1c21]), // eor x1, x1, x0, ror #7
                Step::Add(value) => self.put(&[0xb100_0000 | u32::from(value) << 10]), // adds x0, x0, #value
                Step::AddCarry => self.put(&[0xba01_0000]), // adcs x0, x0, x1
                Step::MultiplyAdd => self.put(&[0x9b01_0400]), // madd x0, x0, x1, x1
                Step::Borrowed => self.put(&[0xaa00_03f0, 0x8b10_0021]), // mov x16, x0; add x1, x1, x16
                // stur x1, [sp, #-120]; ldur x2, [sp, #-120]
                Step::BelowStack => self.put(&[0xf818_83e1, 0xf858_83e2, ADD_X2]),
                Step::LoadFromPage => {
                    self.put_address(2, DATA);
                    self.put(&[0xf940_0042, ADD_X2]); // ldr x2, [x2]
                }
                Step::LoadLiteral(kind) => {
                    // ldr w2; ldr x2; ldrsw x2; ldr d2; ldr q2; prfm
                    self.put(&[0xaa01_03e2, 0xaa00_03f0]); // mov x2, x1; mov x16, x0
                    self.put_to(
                        [0x18, 0x58, 0x98, 0x5c, 0x9c, 0xd8][kind] << 24 | 2,
                        own(if kind == 5 { 2 } else { 1 }),
                    );
                    self.put(matches!(kind, 3 | 4).then_some(0x9e66_0042).as_slice()); // fmov x2, d2
                    self.put(&[ADD_X2, 0x8b10_0021]);
                    self.put_to(JUMP, own(2));
                    self.mark(own(1));
                    self.raw(&[RET, SVC, JUMP | 1, PUSH][..[1, 2, 1, 2, 4, 0][kind]]);
                    self.mark(own(2));
                    self.put(&[NOP]);
                }
                Step::Exclusive { may_leave } => {
                    self.put_address(3, DATA + 8);
                    self.put(&[0xf900_0061]); // str x1, [x3]
                    // The processor may need several rounds.
                    is_dense.then(|| self.site(self.here(), Trigger::FallThrough));
                    self.mark(own(1));
                    self.raw(&[0xc85f_7c62, 0x8b00_0042]); // ldxr x2, [x3]; add x2, x2, x0
                    may_leave.then(|| self.aimed(0x3718_0002, self.at(own(2)))); // tbnz x2, #3
                    self.raw(&[0xc804_7c62]); // stxr w4, x2, [x3]
                    self.aimed(0x3500_0004, self.at(own(1))); // cbnz w4
                    self.mark(own(2));
                    self.put(&[0xf940_0062, ADD_X2]); // ldr x2, [x3]
                }
                // mov x3, x0; mov x8, #SYS_getpid; svc; mov x0, x3
                Step::SystemCall => self.put(&[0xaa00_03e3, 0xd280_1588, SVC, 0xaa03_03e0]),
                Step::Branch(to, test) => {
                    let others = [0x3400_0001, 0xb400_0001, 0xb500_0000, 0x3600_0000, 0x3708_0000, 0xb7f8_0000];
                    self.put_to(test.checked_sub(16).map_or(BRANCH | test, |it| others[it as usize]), label_ahead(to));
                }
                Step::Loop(to) => {
                    self.put(&[BURN]);
                    self.put_to(BRANCH | GREATER, (number, to % (at + 1), 0));
                }
                Step::LoopToEntry => {
                    self.put(&[BURN]);
                    self.put_to(BRANCH | (GREATER ^ 1), label_ahead(0));
                    self.put(&epilogue);
                    self.site_if_dense();
                    self.raw((self.counts_inline && shape.signs).then_some(PACIASP).as_slice());
                    self.aimed(JUMP, self.at((number, ENTRY, self.counts_inline.into())));
                }
                Step::Switch(cases, is_gcc) => {
                    let table = TABLES + tables.len() as u64;
                    let base = if is_gcc { self.at(label_ahead(0)) } else { table };
                    let offsets = cases.map(|case| self.at(label_ahead(case)).wrapping_sub(base) as u32);
                    self.put(&[0x9240_0002, 0xf100_045f]); // and x2, x0, #1; cmp x2, #1
                    self.put_to(BRANCH | 8, label_ahead(0));
                    self.put_address(3, table);
                    if is_gcc {
                        tables.extend(offsets.iter().flat_map(|offset| (*offset as u16 / 4).to_le_bytes()));
                        self.put(&[0x7862_5862]); // ldrh w2, [x3, w2, uxtw #1]
                        self.put_to(ADR | 3, label_ahead(0));
                        self.put(&[0x8b22_a862]); // add x2, x3, w2, sxth #2
                    } else {
                        tables.extend(offsets.iter().flat_map(|offset| offset.to_le_bytes()));
                        self.put(&[0xb8a2_7862, 0x8b03_0042]); // ldrsw x2, [x3, x2, lsl #2]; add x2, x2, x3
                    }
                    self.put(&[0xd61f_0040]); // br x2
                }
                Step::JumpThroughLabel(to) => {
                    self.put_to(ADR | 2, label_ahead(to));
                    self.put(&[0xd61f_0040]);
                }
                Step::Call(to) | Step::CallThroughRegister(to, _) | Step::TailCall(to) => match (step, callee(to)) {
                    (Step::Call(_), Some(callee)) => self.put_to(CALL, callee),
                    (Step::CallThroughRegister(_, register), Some(callee)) => {
                        self.put_address(register, self.at(callee));
                        self.put(&[0xd63f_0000 | register << 5]);
                    }
                    (_, Some(callee)) => {
                        self.put(&epilogue);
                        self.put_to(JUMP, callee);
                    }
                    (_, None) => self.put(&[NOP]),
                },
                Step::Return => self.put(&[&epilogue[..], &[RET]].concat()),
            }
        }
    }
}

pub fn assemble(shapes: &[Shape], start: u64, counts_inline: bool) -> Program {
    let mut code = Assembler { start, counts_inline, ..Assembler::default() };
    let (mut functions, mut tables) = (Vec::new(), Vec::new());
    for _ in 0..2 {
        (code.words, code.sites, functions, tables) = Default::default();
        for (number, shape) in shapes.iter().enumerate() {
            let entry = code.here();
            code.function(shapes, number, &mut tables);
            functions.push(entry..code.here());
            code.raw(&vec![NOP; shape.padding]);
        }
    }
    let bytes = |code: &Assembler| code.words.iter().flat_map(|word| word.to_le_bytes()).collect::<Vec<_>>();
    let mut image = [vec![0; (start - IMAGE) as usize], bytes(&code)].concat();
    assert!(image.len() <= (DATA - IMAGE) as usize);
    image.resize((DATA - IMAGE) as usize, 0);
    image.extend(0x0123_4567_89ab_cdef_u128.to_le_bytes().into_iter().chain(tables));

    let mut support = Assembler { start: COUNTER_ROUTINE, ..Assembler::default() };
    support.raw(&[PUSH]);
    support.put_address(30, COUNTS);
    // add x16, x30, w16, uxtw #2; ldr w30, [x16]; add x30, x30, #1; str w30, [x16]
    support.raw(&[0x8b30_4bd0, 0xb940_021e, 0x9100_07de, 0xb900_021e, POP, RET]);
    let way_in = support.here();
    support.raw(&[PUSH, 0xd280_0009 | FUEL << 5, 0xeb01_001f]); // mov x9, #FUEL; cmp x0, x1
    support.aimed(CALL, start);
    support.raw(&[0xba01_0000]);
    // The image is left as it was: str xzr, [x3]
    support.put_address(3, DATA + 8);
    support.raw(&[0xf900_007f, POP, RET]);
    let (support, code_end, is_guarded) = (bytes(&support), code.here(), shapes[0].is_guarded);
    Program { image, code_end, functions, sites: code.sites, support, way_in, is_guarded }
}
