//! Interprets as much of aarch64 as the generated programs and their stubs use. `Emulate` does its share, and so is tested too.
//!
//! It is stricter than a processor: any other store or an indirect branch breaks an exclusive sequence, and the program's code
//! must never see an address of the stubs in x30.

use std::cell::Cell;
use std::ops::Range;

use model::TargetAddress;
use patch::arch::{Cpu, Emulate, Native, Step};

use super::program::{DATA, IMAGE, SIZE, STUBS};

pub const CASES: u32 = 150;
/// It is aligned only as far as `adrp` needs.
const BIAS: u64 = 0x5500_0000_3000;
const STACK: u64 = BIAS + STUBS + 0x10_0000;
const MOST_STEPS: usize = 50_000_000;

thread_local! {
    /// Fresh memory of this size is slow to come by.
    static SPARE: Cell<Vec<u8>> = const { Cell::new(Vec::new()) };
}

pub struct Machine {
    pub memory: Vec<u8>,
    written: Vec<Range<usize>>,
    is_guarded: bool,
    /// x0 to x30, and sp.
    registers: [u64; 32],
    /// The lower half of v2.
    vector: u64,
    flags: u64,
    is_exclusive: bool,
}

impl Cpu for Machine {
    fn register(&mut self, number: usize) -> &mut u64 {
        &mut self.registers[number]
    }

    fn flags(&self) -> u64 {
        self.flags
    }

    fn read(&self, address: TargetAddress) -> Option<u64> {
        Some(u64::from_le_bytes(*self.memory.get(address.0.wrapping_sub(BIAS) as usize..)?.first_chunk()?))
    }

    fn write(&self, _: TargetAddress, _: u64) -> Option<()> {
        None
    }
}

impl Drop for Machine {
    fn drop(&mut self) {
        self.written.iter().for_each(|range| self.memory[range.clone()].fill(0));
        SPARE.set(std::mem::take(&mut self.memory));
    }
}

impl Machine {
    pub fn new(is_guarded: bool) -> Self {
        let memory = Some(SPARE.take()).filter(|spare| !spare.is_empty()).unwrap_or_else(|| vec![0; SIZE]);
        Self { memory, written: Vec::new(), is_guarded, registers: [0; 32], vector: 0, flags: 0, is_exclusive: false }
    }

    pub fn bias(&self) -> u64 {
        BIAS
    }

    pub fn code_changed(&mut self, range: Range<usize>) {
        self.written.push(range);
    }

    pub fn call(&mut self, function: u64, first: u64, second: u64) -> u64 {
        self.registers = std::array::from_fn(|number| [first, second].get(number).copied().unwrap_or(0));
        self.registers[31] = STACK;
        let (mut address, program) = (BIAS + function, BIAS + IMAGE..BIAS + DATA);
        for _ in 0..MOST_STEPS {
            let word = self.load(address, 4) as u32;
            let next = match Native::step(&word.to_le_bytes(), TargetAddress(address), self) {
                Step::To(next) => next.0,
                Step::Run(_) | Step::Stuck => {
                    self.execute(word, address);
                    address + 4
                }
            };
            if next == 0 {
                assert_eq!(self.registers[31], STACK);
                return self.registers[0];
            }
            self.is_exclusive &= word >> 24 != 0xd6;
            if program.contains(&next) && !program.contains(&address) {
                let link = (self.registers[30] << 16 >> 16).wrapping_sub(BIAS);
                assert!((IMAGE..STUBS).contains(&link), "x30 is {link:#x} at {next:#x}");
            }
            if self.is_guarded && program.contains(&next) && word & 0xffdf_fc1f == 0xd61f_0000 {
                let is_call = word & 1 << 21 != 0;
                let is_lenient = !program.contains(&address) || matches!(word >> 5 & 31, 16 | 17);
                let is_let_in = match self.load(next, 4) {
                    0xd503_245f | 0xd503_233f => is_call || is_lenient,
                    0xd503_249f => !is_call,
                    _ => false,
                };
                assert!(is_let_in, "no pad at {next:#x}");
            }
            address = next;
        }
        panic!("the program does not end");
    }

    fn load(&self, address: u64, size: usize) -> u64 {
        self.read(TargetAddress(address)).expect("a load from nowhere") & u64::MAX >> (64 - 8 * size)
    }

    fn store(&mut self, address: u64, size: usize, value: u64) {
        self.memory[(address - BIAS) as usize..][..size].copy_from_slice(&value.to_le_bytes()[..size]);
        self.is_exclusive = false;
    }

    fn add_with_flags(&mut self, left: u64, right: u64, carry: bool) -> u64 {
        let wide = u128::from(left) + u128::from(right) + u128::from(carry);
        let (sum, carry) = (wide as u64, (wide >> 64) as u64);
        let overflow = ((left ^ sum) & (right ^ sum)) >> 63;
        self.flags = (sum >> 63) << 31 | u64::from(sum == 0) << 30 | carry << 29 | overflow << 28;
        sum
    }

    fn execute(&mut self, word: u32, address: u64) {
        let field = |lowest: u32, width: u32| u64::from(word >> lowest & ((1 << width) - 1));
        let signed = |lowest: u32, width: u32| ((field(lowest, width) << (64 - width)) as i64 >> (64 - width)) as u64;
        let value = |lowest| if field(lowest, 5) == 31 { 0 } else { self.registers[field(lowest, 5) as usize] };
        let ([d, n, a, m], base) = ([0, 5, 10, 16].map(value), self.registers[field(5, 5) as usize]);
        let is = |mask: u32, pattern: u32| word & mask == pattern;
        let result = match () {
            // paciasp and autiasp
            _ if is(0xffff_ff7f, 0xd503_233f) => {
                return self.registers[30] ^= (self.registers[31] >> 4 & 0x3f | 0x40) << 48;
            }
            _ if word == 0xd400_0001 => return self.registers[0] = self.registers[8],
            _ if is(0xffc0_0000, 0xb100_0000) => self.add_with_flags(n, field(10, 12), false),
            _ if is(0xffc0_0000, 0xf100_0000) => self.add_with_flags(n, !field(10, 12), true),
            _ if is(0xffe0_fc00, 0xeb00_0000) => self.add_with_flags(n, !m, true),
            _ if is(0xffe0_fc00, 0xba00_0000) => self.add_with_flags(n, m, self.flags >> 29 & 1 == 1),
            _ if is(0xffe0_fc00, 0x8b00_0000) => n.wrapping_add(m),
            _ if is(0xffe0_fc00, 0x8b20_4800) => n + (u64::from(m as u32) << 2),
            _ if is(0xffe0_fc00, 0x8b20_a800) => n.wrapping_add_signed(i64::from(m as i16) << 2),
            _ if is(0xffe0_0000, 0xcac0_0000) => n ^ m.rotate_right(field(10, 6) as u32),
            _ if is(0xffe0_8000, 0x9b00_0000) => n.wrapping_mul(m).wrapping_add(a),
            _ if is(0xffff_fc00, 0x9240_0000) => n & 1,
            _ if is(0xffff_fc00, 0x9e66_0000) => self.vector,
            _ if is(0xffff_fc00, 0xf940_0000) => self.load(base, 8),
            _ if is(0xffff_fc00, 0xb940_0000) => self.load(base, 4),
            _ if is(0xffff_fc00, 0xb980_0000) => self.load(base, 4) as i32 as u64,
            _ if is(0xffe0_fc00, 0x7860_5800) => self.load(base + 2 * m, 2),
            _ if is(0xffe0_fc00, 0xb8a0_7800) => self.load(base + 4 * m, 4) as i32 as u64,
            _ if is(0xffff_fc00, 0xfd40_0000) || is(0xffff_fc00, 0x3dc0_0000) => {
                return self.vector = self.load(base, 8);
            }
            _ if is(0x3f00_0000, 0x1c00_0000) => {
                return self.vector = self.load(address.wrapping_add(signed(5, 19) << 2), 8);
            }
            _ if is(0xbfff_fc00, 0xb900_0000) => return self.store(base, 4 << field(30, 1), d),
            _ if is(0xffe0_0c00, 0xf800_0000) => return self.store(base.wrapping_add(signed(12, 9)), 8, d),
            _ if is(0xffc0_03e0, 0xa980_03e0) => {
                self.registers[31] = base.wrapping_add(signed(15, 7) << 3);
                self.store(self.registers[31], 8, d);
                return self.store(self.registers[31] + 8, 8, a);
            }
            _ if is(0xffff_fc00, 0xc85f_7c00) => {
                self.is_exclusive = true;
                self.load(base, 8)
            }
            _ if is(0xffe0_fc00, 0xc800_7c00) => {
                assert!(self.is_exclusive, "the sequence at {address:#x} is broken");
                self.registers[field(16, 5) as usize] = 0;
                return self.store(base, 8, d);
            }
            _ => panic!("{word:#010x} at {address:#x} is not known"),
        };
        if field(0, 5) != 31 {
            self.registers[field(0, 5) as usize] = result;
        }
    }
}
