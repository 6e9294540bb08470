//! Turns verified routines into x86-64 code.
//!
//! The code changes only general registers and uses no string instruction, so vector state and the direction flag need no
//! saving. It finds everything through the GS base, and is position-independent.

/// Appends instructions to an assembler, returning any error.
macro_rules! asm {
    ($assembler:expr; $($($name:ident($($operand:expr),*)).+;)*) => {{ $($assembler$(.$name($($operand),*))+?;)* }};
}

mod body;
mod bytes;
mod helpers;
mod lift;
mod pointers;
mod site;
mod table;
mod tails;
mod unwind;
mod usdt;
mod watch;

use std::mem::offset_of;

use iced_x86::code_asm::*;

use super::Backend;
use super::callees::{Callee, Callees};
use crate::library::{Block, Library, Site};
use crate::maps::{Area, Home};
use crate::place::Location;
use crate::{Helper, Verified};

type Emitted<T = ()> = Result<T, IcedError>;

pub struct X86_64;

impl Backend for X86_64 {
    const UNNAMED_BITS_ALIGN: bool = false;
    const TAKES_THREAD_OFFSET: Option<u32> = None;

    fn library(verified: &Verified, block: Block, sites: &[Site]) -> Result<Library, String> {
        site::library(verified, block, sites).map_err(|error| error.to_string())
    }

    fn usdt_operand(text: &str, symbol: &mut dyn FnMut(&str) -> Option<u64>) -> Option<Location> {
        usdt::operand(text, symbol)
    }
}

impl Block {
    fn word(offset: usize) -> AsmMemoryOperand {
        qword_ptr(offset as u64).gs()
    }

    fn area_word(&self, offset: usize) -> AsmMemoryOperand {
        Self::word(self.area + offset)
    }

    /// Puts the address of an offset in the region or the area into `to`.
    fn address(&self, a: &mut CodeAssembler, to: AsmRegister64, home: Home, offset: usize) -> Emitted {
        let (base, offset) =
            if home == Home::Shared { (self.region, offset) } else { (self.own_address, self.area + offset) };
        asm! { a; mov(to, Self::word(base)); lea(to, ptr(to + offset as i64)); }
        Ok(())
    }

    /// Adds one to a word of the region. Changes rcx.
    fn count(&self, a: &mut CodeAssembler, offset: usize) -> Emitted {
        asm! { a; mov(rcx, Self::word(self.region)); lock().inc(qword_ptr(rcx + offset as i64)); }
        Ok(())
    }

    /// Changes rcx.
    fn jump_if_filtered(&self, a: &mut CodeAssembler, label: CodeLabel) -> Emitted {
        asm! { a; mov(rcx, self.area_word(offset_of!(Area, filter_flag))); cmp(byte_ptr(rcx), 0); jne(label); }
        Ok(())
    }
}

trait Labels {
    fn labels<const N: usize>(&mut self) -> [CodeLabel; N];
    /// Unlike `set_label`, lets several labels name one instruction.
    fn bind(&mut self, label: CodeLabel) -> Emitted;
}

impl Labels for CodeAssembler {
    fn labels<const N: usize>(&mut self) -> [CodeLabel; N] {
        std::array::from_fn(|_| self.create_label())
    }

    fn bind(&mut self, mut label: CodeLabel) -> Emitted {
        self.set_label(&mut label)?;
        self.zero_bytes()
    }
}

/// Assembles the callees that are asked for. Like a helper, a callee takes rdi, rsi, rdx, r9 and r8, gives rax, and may
/// change rcx, r10 and r11.
struct Linker<'a> {
    verified: &'a Verified,
    block: Block,
    callees: Callees<CodeLabel>,
}

impl<'a> Linker<'a> {
    fn new(verified: &'a Verified, block: Block) -> Self {
        Self { verified, block, callees: Callees::new() }
    }

    fn label(&mut self, a: &mut CodeAssembler, callee: Callee) -> CodeLabel {
        self.callees.label(callee, || a.create_label())
    }

    fn general(&mut self, a: &mut CodeAssembler, helper: Helper) -> CodeLabel {
        self.label(a, Callee::Helper(helper, None))
    }

    fn finish(&mut self, a: &mut CodeAssembler) -> Emitted {
        while let Some((callee, label)) = self.callees.next_unwritten() {
            a.bind(label)?;
            match callee {
                Callee::Function(function) => self.function(a, function)?,
                Callee::Helper(helper, map) => self.helper(a, helper, map)?,
                Callee::Routine(routine) => self.entry(a, routine)?,
                Callee::Fetch { is_text } => self.fetch(a, is_text)?,
                Callee::Peek => self.peek(a)?,
                Callee::Hit(watch, is_masked) => self.note_hit(a, watch, is_masked)?,
                Callee::Abandoned => self.drop_abandoned(a)?,
                Callee::Link => self.fill_tables(a)?,
                Callee::Insert(map) => self.insert(a, map)?,
            }
        }
        Ok(())
    }
}
