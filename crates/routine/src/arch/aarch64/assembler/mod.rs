//! A small assembler for the instructions that the library needs.
//!
//! An instruction takes any number and any offset. One that does not fit goes through `SPARE`, so that register holds
//! nothing across such an instruction. A branch takes any distance too, and grows if it must.

mod arithmetic;
mod memory;
mod operands;
#[cfg(test)]
mod tests;

pub use self::memory::Update;
pub use self::operands::{If, LINK, Operand, Place, Register, SP, SPARE, System, ZERO, at, x};

/// Stands for the flags in a set of registers.
pub const FLAGS: u64 = 1 << 63;
const BRANCH: u32 = 0x1400_0000;
/// The most that one `add` with a shift can add.
const LONGEST_STEP: u64 = 0xfff << 12;

#[derive(Clone, Copy, Debug)]
pub struct Label(usize);

#[derive(Clone, Copy)]
enum Item {
    Word(u32),
    Bind(Label),
    Jump(u32, Label),
    /// With the bit that turns its condition round, and the width of its distance.
    Conditional {
        word: u32,
        inverse: u32,
        bits: u32,
        to: Label,
    },
    Address(Register, Label),
}

#[derive(Default)]
pub struct Assembler {
    items: Vec<Item>,
    labels: usize,
    /// The registers that the code so far changes.
    changed: u64,
    mistake: Option<&'static str>,
    /// Whether the processor has the atomic instructions of ARMv8.1.
    has_atomics: bool,
}

pub struct Assembled {
    pub code: Vec<u8>,
    places: Vec<i64>,
}

impl Assembled {
    pub fn offset(&self, label: Label) -> u32 {
        self.places[label.0] as u32
    }
}

fn fits(number: i64, bits: u32) -> bool {
    (-1 << (bits - 1)..1 << (bits - 1)).contains(&number)
}

/// The low bits of a number, as a field of an instruction.
fn low(number: i64, bits: u32) -> u32 {
    number as u32 & ((1 << bits) - 1)
}

impl Item {
    /// In instructions.
    fn length(self, distance: impl Fn(Label) -> i64) -> u8 {
        match self {
            Self::Bind(_) => 0,
            Self::Conditional { bits, to, .. } if !fits(distance(to) / 4, bits) => 2,
            Self::Address(_, of) if !fits(distance(of), 21) => {
                distance(of).unsigned_abs().div_ceil(LONGEST_STEP).min(64) as u8 + 2
            }
            _ => 1,
        }
    }
}

impl Assembler {
    pub fn new(has_atomics: bool) -> Self {
        Self { has_atomics, ..Self::default() }
    }

    fn word(&mut self, word: u32) {
        self.items.push(Item::Word(word));
    }

    /// An instruction with its destination in the lowest field.
    fn writing(&mut self, word: u32, to: Register) {
        self.changed |= to.bit();
        self.word(word | to.field());
    }

    /// Fails the whole assembly unless this holds.
    fn require(&mut self, holds: bool, mistake: &'static str) {
        self.mistake = self.mistake.or((!holds).then_some(mistake));
    }

    /// Gives `SPARE`, which must not hold one of the instruction's inputs.
    fn spare(&mut self, inputs: &[Register]) -> Register {
        self.require(!inputs.iter().any(|it| it.is(SPARE)), "the spare register is in use");
        SPARE
    }

    pub fn label(&mut self) -> Label {
        self.labels += 1;
        Label(self.labels - 1)
    }

    pub fn labels<const N: usize>(&mut self) -> [Label; N] {
        std::array::from_fn(|_| self.label())
    }

    pub fn bind(&mut self, label: Label) {
        self.items.push(Item::Bind(label));
    }

    pub fn b(&mut self, to: Label) {
        self.items.push(Item::Jump(BRANCH, to));
    }

    pub fn bl(&mut self, to: Label) {
        self.changed |= LINK.bit();
        self.items.push(Item::Jump(1 << 31 | BRANCH, to));
    }

    pub fn blr(&mut self, to: Register) {
        self.changed |= LINK.bit();
        self.word(0xd63f_0000 | to.field() << 5);
    }

    pub fn ret(&mut self) {
        self.word(0xd65f_03c0);
    }

    pub fn b_if(&mut self, condition: If, to: Label) {
        self.items.push(Item::Conditional { word: 0x5400_0000 | condition as u32, inverse: 1, bits: 19, to });
    }

    fn on_register(&mut self, word: u32, register: Register, bits: u32, to: Label) {
        self.items.push(Item::Conditional { word: word | register.field(), inverse: 1 << 24, bits, to });
    }

    pub fn cbz(&mut self, register: Register, to: Label) {
        self.on_register(register.width_bit() | 0x3400_0000, register, 19, to);
    }

    pub fn cbnz(&mut self, register: Register, to: Label) {
        self.on_register(register.width_bit() | 0x3500_0000, register, 19, to);
    }

    pub fn tbz(&mut self, register: Register, bit: u32, to: Label) {
        self.on_register(bit >> 5 << 31 | 0x3600_0000 | (bit & 31) << 19, register, 14, to);
    }

    pub fn tbnz(&mut self, register: Register, bit: u32, to: Label) {
        self.on_register(bit >> 5 << 31 | 0x3700_0000 | (bit & 31) << 19, register, 14, to);
    }

    pub fn adr(&mut self, to: Register, of: Label) {
        self.changed |= to.bit();
        self.items.push(Item::Address(to, of));
    }

    pub fn mrs(&mut self, to: Register, from: System) {
        self.writing(0xd530_0000 | (from as u32) << 5, to);
    }

    pub fn msr(&mut self, to: System, from: Register) {
        self.word(0xd510_0000 | (to as u32) << 5 | from.field());
    }

    /// Gives the bytes of a scalable vector.
    pub fn rdvl(&mut self, to: Register) {
        self.writing(0x04bf_5020, to);
    }

    /// Stores a predicate register, which has a bit for each byte of a vector, at the stack pointer.
    pub fn store_predicate(&mut self, predicate: u8) {
        self.word(0xe580_0000 | SP.field() << 5 | u32::from(predicate));
    }

    /// Takes the signature off `LINK`. Only the processor knows where that starts.
    pub fn xpaclri(&mut self) {
        self.changed |= LINK.bit();
        self.word(0xd503_20ff);
    }

    pub fn isb(&mut self) {
        self.word(0xd503_3fdf);
    }

    /// Notes what a callee changes.
    pub fn changes(&mut self, registers: u64) {
        self.changed |= registers;
    }

    /// Runs `inside` between saves and restores of these registers.
    pub fn keeping(&mut self, registers: &[Register], inside: impl FnOnce(&mut Self)) {
        let set = registers.iter().fold(0, |set, register| set | register.bit());
        self.keeping_changed(set, None, |a| {
            a.changes(set);
            inside(a);
        });
    }

    /// Saves and restores those of `among` that `inside` changes, which must leave by its end. If there is a `room`, the
    /// stack pointer moves by just that much, unless nothing is saved. The flags are saved by way of `LINK`.
    pub fn keeping_changed(&mut self, among: u64, room: Option<i64>, inside: impl FnOnce(&mut Self)) {
        let (start, before) = (self.items.len(), std::mem::take(&mut self.changed));
        inside(self);
        let (body, changed) = (self.items.split_off(start), self.changed);
        let has_flags = changed & among & FLAGS != 0;
        let kept = changed & among | if has_flags { LINK.bit() } else { 0 };
        let saved: Vec<_> = (0..31).map(x).filter(|register| kept & register.bit() != 0).collect();
        let (flags, size) = (SP + 8 * saved.len(), Self::room_for(saved.len() + usize::from(has_flags)));
        self.require(room.is_none_or(|room| room >= size), "a frame is too small");
        let size = room.unwrap_or(size);
        let place = |index: usize, first| if index == 0 { first } else { SP + 16 * index };
        for (index, pair) in saved.chunks(2).enumerate() {
            match *pair {
                [first, second] => self.stp(first, second, place(index, Place::Before(SP, -size))),
                _ => self.str(pair[0], place(index, Place::Before(SP, -size))),
            }
        }
        if has_flags {
            asm! { self; mrs(LINK, System::Flags); str(LINK, flags); }
        }
        self.items.extend(body);
        if has_flags {
            asm! { self; ldr(LINK, flags); msr(System::Flags, LINK); }
        }
        for (index, pair) in saved.chunks(2).enumerate().rev() {
            match *pair {
                [first, second] => self.ldp(first, second, place(index, Place::After(SP, size))),
                _ => self.ldr(pair[0], place(index, Place::After(SP, size))),
            }
        }
        self.changed = before | changed & !among;
    }

    /// The bytes of stack that so many saved registers take.
    pub fn room_for(registers: usize) -> i64 {
        8 * registers.next_multiple_of(2) as i64
    }

    pub fn finish(self) -> Result<Assembled, String> {
        let (lengths, places) = self.lay_out();
        let mut out = Self { mistake: self.mistake, ..Self::default() };
        for (&item, length) in self.items.iter().zip(lengths) {
            let here = 4 * out.items.len() as i64;
            let distance = |label: Label| places[label.0].saturating_sub(here);
            match item {
                Item::Word(word) => out.word(word),
                Item::Bind(_) => {}
                Item::Jump(word, to) => out.jump(word, distance(to)),
                Item::Conditional { word, bits, to, .. } if length == 1 => {
                    out.word(word | low(distance(to) / 4, bits) << 5)
                }
                Item::Conditional { word, inverse, to, .. } => {
                    out.word(word ^ inverse | 2 << 5);
                    out.jump(BRANCH, distance(to) - 4);
                }
                Item::Address(to, of) => out.address(to, distance(of), length),
            }
        }
        if let Some(mistake) = out.mistake {
            return Err(mistake.into());
        }
        let words = out.items.iter().filter_map(|item| if let Item::Word(word) = item { Some(word) } else { None });
        Ok(Assembled { code: words.flat_map(|word| word.to_le_bytes()).collect(), places })
    }

    /// The length of each item, and the place of each label. Lengths only grow, so they settle.
    fn lay_out(&self) -> (Vec<u8>, Vec<i64>) {
        let mut lengths: Vec<u8> = self.items.iter().map(|item| item.length(|_| 0)).collect();
        // One that is never bound is out of all reach.
        let mut places = vec![i64::MAX; self.labels];
        loop {
            let offsets =
                lengths.iter().scan(0, |next, &length| Some(std::mem::replace(next, *next + 4 * i64::from(length))));
            let offsets: Vec<i64> = offsets.collect();
            for (item, &offset) in self.items.iter().zip(&offsets) {
                if let Item::Bind(label) = item {
                    places[label.0] = offset;
                }
            }
            let mut is_settled = true;
            for ((item, length), offset) in self.items.iter().zip(&mut lengths).zip(offsets) {
                let needed = item.length(|label| places[label.0] - offset).max(*length);
                is_settled &= std::mem::replace(length, needed) == needed;
            }
            if is_settled {
                return (lengths, places);
            }
        }
    }

    fn jump(&mut self, word: u32, distance: i64) {
        self.require(fits(distance, 28), "the code is larger than a branch can span");
        self.word(word | low(distance / 4, 26));
    }

    /// `adrp` would do only for code that starts at a page, so a far address is its own place plus some steps.
    fn address(&mut self, to: Register, distance: i64, length: u8) {
        let near = if length == 1 { distance } else { 0 };
        self.writing(0x1000_0000 | low(near, 2) << 29 | low(near >> 2, 19) << 5, to);
        let mut rest = (distance - near).unsigned_abs();
        for step in 1..length {
            let part = if step == 1 { rest & 0xfff } else { rest.min(LONGEST_STEP) };
            self.add(to, to, part as i64 * distance.signum());
            rest -= part;
        }
        self.require(rest == 0, "the code is larger than a branch can span");
    }
}
