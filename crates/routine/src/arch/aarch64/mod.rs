//! Turns verified routines into aarch64 code.
//!
//! The code writes no vector register and has no `svc`, either of which would clear part of the program's SVE state. It
//! finds everything through the block in x17, and is position-independent.
//!
//! | Registers | Hold |
//! |---|---|
//! | x0 to x4 | eBPF's r1 to r5, and so a helper's arguments |
//! | x7 | r0, and so a helper's result |
//! | x19 to x22, x25 | r6 to r9, and r10 |
//! | x5, x6, x8 to x15 | Nothing across a call, or from one eBPF instruction to the next |
//! | x16 | The assembler's own |

/// Appends instructions to an assembler.
macro_rules! asm {
    ($assembler:expr; $($name:ident($($operand:expr),*);)*) => {{ $($assembler.$name($($operand),*);)* }};
}

mod assembler;
mod body;
mod bytes;
mod compute;
mod helpers;
mod lift;
mod pointers;
mod reads;
mod site;
mod table;
mod tails;
mod usdt;
mod watch;

use std::mem::offset_of;

use self::assembler::{Assembler, FLAGS, LINK, Label, Place, Register, Update, at, x};
use super::Backend;
use super::callees::{Callee, Callees};
use crate::library::{Block, Library, Site};
use crate::maps::{Area, Home};
use crate::place::Location;
use crate::{Helper, Verified};

pub struct Aarch64;

macro_rules! registers {
    ($($name:ident = $number:literal),*) => { $(const $name: Register = x($number);)* };
}

registers!(X0 = 0, X1 = 1, X2 = 2, X3 = 3, X4 = 4, X5 = 5, X6 = 6, RESULT = 7, X8 = 8, X9 = 9, X10 = 10, X11 = 11);
registers!(X12 = 12, X13 = 13, X14 = 14, X15 = 15, BLOCK = 17, FRAME = 25);

/// What a callee may change: x0 to x15, the way back and the flags.
const CHANGED_BY_CALLS: u64 = 0xffff | LINK.bit() | FLAGS;
const UNTAGGED: u64 = <abi::arch::Native as abi::arch::Abi>::UNTAGGED;

impl Backend for Aarch64 {
    const UNNAMED_BITS_ALIGN: bool = true;
    /// `ldr x0, [x0, 8]`, in glibc and in musl.
    const TAKES_THREAD_OFFSET: Option<u32> = Some(0xf940_0400);

    fn library(verified: &Verified, block: Block, sites: &[Site]) -> Result<Library, String> {
        // The code runs on the machine that writes it.
        let assembler = Assembler::new(std::arch::is_aarch64_feature_detected!("lse"));
        let has_memory_tags = std::arch::is_aarch64_feature_detected!("mte");
        site::library(assembler, Linker { verified, block, callees: Callees::new(), has_memory_tags }, sites)
    }

    fn usdt_operand(text: &str, symbol: &mut dyn FnMut(&str) -> Option<u64>) -> Option<Location> {
        usdt::operand(text, symbol)
    }
}

impl Block {
    fn area_word(&self, offset: usize) -> Place {
        BLOCK + (self.area + offset)
    }

    /// Puts the address of an offset in the region or the area into `to`.
    fn address(&self, a: &mut Assembler, to: Register, home: Home, offset: usize) {
        match home {
            Home::Shared => asm! { a; ldr(to, BLOCK + self.region); add(to, to, offset); },
            Home::Thread => a.add(to, BLOCK, self.area + offset),
        }
    }

    /// Adds to a word of the region. Changes x12 and x13, and `amount` is none of x12 to x15.
    fn add_to_region(&self, a: &mut Assembler, offset: usize, amount: Register) {
        a.keeping(&[X14, X15], |a| {
            self.address(a, X14, Home::Shared, offset);
            a.update(Update::Add, X12, amount, X14, X13);
        });
    }

    /// Adds one to a word of the region. That is rare, so it keeps the registers itself.
    fn count(&self, a: &mut Assembler, offset: usize) {
        a.keeping(&[X10, X11, X12, X13], |a| {
            self.address(a, X10, Home::Shared, offset);
            asm! { a; mov(X11, 1); update(Update::Add, X12, X11, X10, X13); }
        });
    }

    /// Changes x6.
    fn jump_if_filtered(&self, a: &mut Assembler, label: Label) {
        asm! { a; ldr(X6, self.area_word(offset_of!(Area, filter_flag))); ldrb(X6, at(X6)); cbnz(X6, label); }
    }

    /// Changes x0, x8 and the way back.
    fn system_call(&self, a: &mut Assembler, number: u64) {
        asm! { a; mov(X8, number); ldr(LINK, BLOCK + self.system_call); blr(LINK); changes(X0.bit()); }
    }
}

impl Assembler {
    fn call(&mut self, callee: Label) {
        asm! { self; bl(callee); changes(CHANGED_BY_CALLS); }
    }

    /// A whole callee, which saves its way back if it makes calls of its own.
    fn callee(&mut self, body: impl FnOnce(&mut Self)) {
        self.keeping_changed(LINK.bit(), None, body);
        self.ret();
    }
}

/// Assembles the callees that are asked for.
struct Linker<'a> {
    verified: &'a Verified,
    block: Block,
    callees: Callees<Label>,
    /// Whether the processor can check the tags of addresses against those of memory.
    has_memory_tags: bool,
}

impl Linker<'_> {
    fn label(&mut self, a: &mut Assembler, callee: Callee) -> Label {
        self.callees.label(callee, || a.label())
    }

    fn general(&mut self, a: &mut Assembler, helper: Helper) -> Label {
        self.label(a, Callee::Helper(helper, None))
    }

    fn finish(&mut self, a: &mut Assembler) {
        while let Some((callee, label)) = self.callees.next_unwritten() {
            a.bind(label);
            a.callee(|a| match callee {
                Callee::Function(function) => self.function(a, crate::FunctionId(function)),
                Callee::Helper(helper, map) => self.helper(a, helper, map),
                Callee::Routine(routine) => self.entry(a, routine),
                Callee::Fetch { is_text } => self.fetch(a, is_text),
                Callee::Peek => self.peek(a),
                Callee::Hit(watch, is_masked) => self.note_hit(a, watch, is_masked),
                Callee::Abandoned => self.drop_abandoned(a),
                Callee::Link => self.fill_tables(a),
                Callee::Insert(map) => self.insert(a, map),
            });
        }
    }
}
