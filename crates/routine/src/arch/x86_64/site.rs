//! The code of each site in the library.
//!
//! The engine calls a site's code with the program's rcx above the return address, and restores rcx itself.

use std::mem::offset_of;

use abi::arch::{ContextWord, Word};
use iced_x86::BlockEncoderOptions;
use iced_x86::code_asm::*;
use rustc_hash::FxHashMap;

use super::tails::{self, Tails};
use super::{Block, Callee, Emitted, Labels, Linker, watch};
use crate::Verified;
use crate::arch::counter::counter;
use crate::library::{Calls, Library, Position, Run, Site, Step};
use crate::maps::{Area, LISTED_SITES, PENDING_CALLS, Region};

/// Does not return to where it was made.
const RT_SIGRETURN: u32 = abi::system_call::SIGRETURN as u32;
/// `mov ecx, index` and a jump.
const LISTED_ENTRY: u32 = 10;

pub(super) fn library(verified: &Verified, block: Block, sites: &[Site]) -> Emitted<Library> {
    let a = &mut CodeAssembler::new(64)?;
    let mut linker = Linker::new(verified, block);
    let [defer, resume] = a.labels();
    let tails = Tails { defer, resume };
    let (mut written, mut starts) = (FxHashMap::default(), Vec::new());
    for site in sites {
        let start = a.instructions().len();
        let known = *written.entry(verified.essence(site)).or_insert(start);
        if known == start {
            linker.site(a, site, tails)?;
        }
        starts.push(known);
    }
    tails::write(a, &block, verified.layout().area_size, tails)?;
    linker.finish(a)?;
    let result = a.assemble_options(0, BlockEncoderOptions::RETURN_NEW_INSTRUCTION_OFFSETS)?.inner;
    let entries = starts.into_iter().map(|start| result.new_instruction_offsets[start]).collect();
    let counters = sites.iter().map(|site| counter(verified, &block, &site.step)).collect();
    let mut library =
        Library { code: result.code_buffer, entries, counters, listing: Vec::new(), listed_entry: LISTED_ENTRY };
    for (index, site) in sites.iter().enumerate() {
        if matches!(site.step, Step::EnterCall { .. }) && verified.needs_address(&site.step) {
            add_listing(&mut library, index);
        } else if let (&Step::Access { function, .. }, Position::Known { address, .. }) = (&site.step, site.position) {
            watch::add_entry(&mut library, index, address, function);
        }
    }
    Ok(library)
}

fn add_listing(library: &mut Library, site: usize) {
    let shared = std::mem::replace(&mut library.entries[site], library.code.len() as u32);
    library.listing.push(library.entries[site]);
    for index in 0..LISTED_SITES as u32 {
        let jump = shared.wrapping_sub(library.code.len() as u32 + LISTED_ENTRY);
        library.code.extend([&[0xb9][..], &index.to_le_bytes(), &[0xe9], &jump.to_le_bytes()].concat());
    }
}

impl Linker<'_> {
    fn context(&self, word: Word) -> AsmMemoryOperand {
        self.block.area_word(offset_of!(Area, context) + word.offset() as usize)
    }

    fn site(&mut self, a: &mut CodeAssembler, site: &Site, tails: Tails) -> Emitted {
        use abi::arch::x86_64::words::Word::*;
        let file = if let Position::Known { file, .. } = site.position { file } else { 0 };
        match site.step {
            Step::Access { access, watches, is_first, .. } => return self.access(a, file, access, watches, is_first),
            Step::Accessed(_) => self.return_unless_hit(a)?,
            _ => {}
        }
        let words = self.verified.words(&site.step);
        let wanted = |word: Word| words & word.bit() != 0;
        #[rustfmt::skip]
        let general = [
            (R15, r15), (R14, r14), (R13, r13), (R12, r12), (Bp, rbp), (Bx, rbx), (R11, r11), (R10, r10),
            (R9, r9), (R8, r8), (Ax, rax), (Dx, rdx), (Si, rsi), (Di, rdi),
        ];
        general
            .into_iter()
            .filter(|(word, _)| wanted(*word))
            .try_for_each(|(word, register)| a.mov(self.context(word), register))?;
        for (word, value) in [(OriginalAx, -1), (Cs, 0x33), (Ss, 0x2b)].into_iter().filter(|(word, _)| wanted(*word)) {
            a.mov(self.context(word), value)?;
        }
        if wanted(Flags) {
            asm! { a; pushfq(); pop(self.context(Flags)); }
        }
        let is_plain = matches!(site.step, Step::Run(_) | Step::Enter(_) | Step::Return(_)) && !wanted(Ip);
        let saves_flags = !is_plain || !site.step.routines().into_iter().all(|routine| self.keeps_flags(routine));
        a.push(rax)?;
        // `lahf` and `seto` take a few cycles, and `popfq` some twenty.
        if saves_flags {
            asm! { a; lahf(); seto(al); push(rax); }
        }
        let pushed = if saves_flags { 16 } else { 8 };
        let (own_cx, own_stack) = (rsp + (pushed + 8), rsp + (pushed + self.block.frame as i32));
        let returning = matches!(site.step, Step::Return(_) | Step::Resume(_));
        if wanted(Cx) {
            asm! { a; mov(rax, ptr(own_cx)); mov(self.context(Cx), rax); }
        }
        if wanted(Sp) {
            asm! { a; lea(rax, ptr(own_stack + if returning { 8 } else { 0 })); mov(self.context(Sp), rax); }
        }
        if wanted(Ip) {
            let biases = self.block.area + offset_of!(Area, biases);
            match (&site.step, site.position) {
                _ if returning => a.mov(rax, ptr(own_stack))?,
                // `syscall` leaves the address that follows it in rcx.
                (Step::LeaveCall(_), _) => a.mov(rax, ptr(own_cx))?,
                (Step::EnterCall { .. }, _) => asm! { a;
                    shl(ecx, 4); add(rcx, Block::word(self.block.region)); add(rcx, offset_of!(Region, listed_sites) as i32);
                    mov(rax, ptr(rcx)); mov(rax, qword_ptr(rax * 8 + biases as i64).gs()); add(rax, ptr(rcx + 8));
                },
                (_, Position::Known { file, address }) => {
                    asm! { a; mov(rax, address); add(rax, Block::word(biases + 8 * file)); }
                }
                (_, Position::Anywhere) => a.xor(eax, eax)?,
            }
            a.mov(self.context(Ip), rax)?;
        }
        self.step(a, &site.step, file, tails, own_stack)?;
        if saves_flags {
            asm! { a; pop(rax); add(al, 0x7f); sahf(); }
        }
        asm! { a; pop(rax); ret(); }
        Ok(())
    }

    fn step(
        &mut self,
        a: &mut CodeAssembler,
        step: &Step,
        file: usize,
        tails: Tails,
        own_stack: AsmMemoryOperand,
    ) -> Emitted {
        let (block, [done]) = (self.block, a.labels());
        let open_calls = block.area_word(offset_of!(Area, call_count));
        let open_call = qword_ptr(rcx * 8 + (block.area + offset_of!(Area, calls)) as i64).gs();
        match step {
            Step::Run(runs) | Step::Enter(runs) | Step::Return(runs) => self.runs(a, runs)?,
            Step::Access { .. } => {}
            &Step::Unwatched(bit) => {
                let (bits, bit) = (qword_ptr(rcx + offset_of!(Region, unwatched) as i64), u32::from(bit));
                asm! { a; mov(rcx, Block::word(block.region)); bt(bits, bit); jc(done); lock().bts(bits, bit); }
            }
            Step::Accessed(runs) => self.accessed(a, file, runs, own_stack)?,
            Step::EnterCall { calls, awaited } => {
                asm! { a; movsxd(rax, dword_ptr(rsp + 8)); mov(self.context(Word::OriginalAx), rax); }
                if *awaited {
                    let [noted] = a.labels();
                    asm! { a;
                        cmp(eax, RT_SIGRETURN); je(noted);
                        inc(open_calls); mov(rcx, open_calls); and(ecx, PENDING_CALLS as i32 - 1); mov(open_call, rax); bind(noted);
                    }
                }
                self.calls(a, calls, done)?;
            }
            // A new thread comes out of a call that it never made.
            Step::LeaveCall(calls) => {
                asm! { a;
                    mov(rcx, open_calls); test(rcx, rcx); jz(done); dec(open_calls);
                    and(ecx, PENDING_CALLS as i32 - 1); mov(rax, open_call); mov(self.context(Word::OriginalAx), rax);
                }
                self.calls(a, calls, done)?;
            }
            Step::Resume(_) => asm! { a;
                cmp(block.area_word(offset_of!(Area, tail_count)), 0); je(done);
                lea(rax, ptr(own_stack)); call(tails.resume);
            },
            Step::Continue => {
                asm! { a; lea(rax, ptr(own_stack)); mov(block.area_word(offset_of!(Area, tail_mark)), rax); }
            }
            Step::Defer(runs) => {
                let cookie = block.area + offset_of!(Area, cookie);
                // They are run newest first.
                for run in runs.iter().rev() {
                    let entry = self.label(a, Callee::Routine(run.routine));
                    asm! { a;
                        lea(rax, ptr(entry)); mov(eax, eax); mov(ecx, run.cookie); shl(rcx, 32); or(rax, rcx);
                        mov(Block::word(cookie), rax); lea(rax, ptr(own_stack)); call(tails.defer);
                    }
                }
                a.mov(block.area_word(offset_of!(Area, tail_mark)), 0)?;
            }
        }
        a.bind(done)
    }

    pub(super) fn runs(&mut self, a: &mut CodeAssembler, runs: &[Run]) -> Emitted {
        for run in runs {
            if self.verified.needs_cookie(run.routine) {
                a.mov(self.block.area_word(offset_of!(Area, cookie)), run.cookie as i32)?;
            }
            self.run(a, run.routine)?;
        }
        Ok(())
    }

    fn calls(&mut self, a: &mut CodeAssembler, calls: &Calls, done: CodeLabel) -> Emitted {
        self.runs(a, &calls.every)?;
        a.mov(rax, self.context(Word::OriginalAx))?;
        self.choose(a, &calls.by_number.iter().collect::<Vec<_>>(), done)
    }

    /// A binary search for the number in eax.
    fn choose(&mut self, a: &mut CodeAssembler, choices: &[(&u32, &Vec<Run>)], done: CodeLabel) -> Emitted {
        let (below, [(number, runs), above @ ..]) = choices.split_at(choices.len() / 2) else { return a.jmp(done) };
        let [lower, higher] = a.labels();
        asm! { a; cmp(eax, **number); jb(lower); ja(higher); }
        self.runs(a, runs)?;
        asm! { a; jmp(done); bind(lower); }
        self.choose(a, below, done)?;
        a.bind(higher)?;
        self.choose(a, above, done)
    }
}
