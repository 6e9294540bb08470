//! The code of each site in the library.
//!
//! The program's x16, x17 and x30 are on the stack, and its other registers are live. A site saves those that it
//! changes, in a frame of one size. Once it has, x30 is free, and is the one register that holds nothing of the program's.

use std::mem::offset_of;

use abi::arch::{Abi, ContextWord, Native, Word};
use abi::system_call::SIGRETURN;
use rustc_hash::FxHashMap;

use super::assembler::{Assembler, If, LINK, Label, Place, Register, SP, SPARE, System, Update, ZERO, at, x};
use super::compute::REGISTERS;
use super::tails::{self, CALLER, ROUTINE, STACK, Tails};
use super::{BLOCK, CHANGED_BY_CALLS, Callee, FRAME, Linker, RESULT, X0, X6, X8, X9, X10, X12, X13};
use crate::arch::counter::counter;
use crate::library::{Calls, Library, Position, Run, Site, Step};
use crate::maps::{Area, Home, LISTED_SITES, PENDING_CALLS, Region};

/// A `mov` of the index and a branch.
const LISTED_ENTRY: u32 = 8;
/// What a site may have to save.
pub(super) const KEPT: u64 =
    CHANGED_BY_CALLS | REGISTERS[6].bit() | REGISTERS[7].bit() | REGISTERS[8].bit() | REGISTERS[9].bit() | FRAME.bit();
pub(super) const SITE_FRAME: i64 = 8 * KEPT.count_ones().next_multiple_of(2) as i64;

pub(super) fn library(mut assembler: Assembler, mut linker: Linker, sites: &[Site]) -> Result<Library, String> {
    let (a, verified, block) = (&mut assembler, linker.verified, linker.block);
    let tails = Tails { defer: a.label(), resume: a.label() };
    // No register has the address of a system call once it has ended, so its start must note it.
    let ends_need_address =
        sites.iter().any(|it| matches!(it.step, Step::LeaveCall(_)) && verified.needs_address(&it.step));
    let counters: Vec<_> = sites.iter().map(|site| counter(verified, &block, &site.step)).collect();
    let (mut written, mut starts, mut listing) = (FxHashMap::default(), Vec::new(), Vec::new());
    for (site, &counter) in sites.iter().zip(&counters) {
        let is_listed = matches!(site.step, Step::EnterCall { awaited, .. }
            if verified.needs_address(&site.step) || (awaited && ends_need_address));
        let shared = *written.entry(verified.essence(site)).or_insert_with(|| {
            let start = a.label();
            a.bind(start);
            match counter {
                Some(offset) => count(a, offset),
                None => linker.site(a, site, is_listed, tails),
            }
            start
        });
        // Code that serves many sites learns from the spare register which this is.
        let names: Vec<u64> = match (&site.step, site.position) {
            _ if is_listed => (0..LISTED_SITES as u64).collect(),
            (&Step::Access { function, .. }, Position::Known { address, .. }) => {
                vec![u64::from(function) << 32 | address]
            }
            _ => Vec::new(),
        };
        let own = a.label();
        a.bind(own);
        names.iter().for_each(|&name| asm! { a; mov(SPARE, name); b(shared); });
        starts.push(if names.is_empty() { shared } else { own });
        listing.extend(is_listed.then_some(own));
    }
    tails::write(a, &block, verified.layout().area_size, tails);
    linker.finish(a);
    let assembled = assembler.finish()?;
    let [entries, listing] =
        [starts, listing].map(|labels| labels.into_iter().map(|it| assembled.offset(it)).collect());
    Ok(Library { code: assembled.code, entries, counters, listing, listed_entry: LISTED_ENTRY })
}

/// The whole site of a counter. It borrows the block's register for the word's address, and so saves nothing.
fn count(a: &mut Assembler, offset: u32) {
    const NEAR: u32 = 0xfff;
    let steps = |a: &mut Assembler, sign: i64| {
        let mut rest = offset & !NEAR;
        while rest != 0 {
            let step = rest.min(NEAR << 12);
            a.add(BLOCK, BLOCK, sign * i64::from(step));
            rest -= step;
        }
    };
    let word = BLOCK + (offset & NEAR);
    steps(a, 1);
    asm! { a; ldr(SPARE, word); add(SPARE, SPARE, 1); str(SPARE, word); }
    steps(a, -1);
    a.ret();
}

impl Linker<'_> {
    pub(super) fn context(&self, word: Word) -> Place {
        self.block.area_word(offset_of!(Area, context) + word.offset() as usize)
    }

    pub(super) fn bias(&self, file: usize) -> Place {
        self.block.area_word(offset_of!(Area, biases) + 8 * file)
    }

    /// Gives the program's register of this DWARF number, which the site has not changed yet. One that is not live is
    /// put into `scratch`.
    pub(super) fn own_register(&self, a: &mut Assembler, number: u8, scratch: Register) -> Register {
        match number {
            17 => a.ldr(scratch, SP + SITE_FRAME),
            16 => a.ldr(scratch, SP + (SITE_FRAME + 16)),
            30 => a.ldr(scratch, SP + (SITE_FRAME + 24)),
            31.. => self.own_stack(a, scratch, 0),
            _ => return x(number),
        }
        scratch
    }

    /// `deeper` is how far the stack pointer has moved since the site's own frame was made.
    pub(super) fn own_stack(&self, a: &mut Assembler, to: Register, deeper: i64) {
        a.add(to, SP, SITE_FRAME + self.block.frame as i64 + deeper);
    }

    /// Without the signature that it may have.
    fn return_address(&self, a: &mut Assembler, to: Register) {
        self.own_register(a, 30, LINK);
        asm! { a; xpaclri(); and(to, LINK, Native::ADDRESS_MASK); }
    }

    fn site(&mut self, a: &mut Assembler, site: &Site, is_listed: bool, tails: Tails) {
        let (file, idle) = (if let Position::Known { file, .. } = site.position { file } else { 0 }, a.label());
        // These two seldom have anything to do.
        match site.step {
            Step::Accessed(_) => {
                asm! { a; ldr(SPARE, self.block.area_word(offset_of!(Area, watching.pending))); cbz(SPARE, idle); }
            }
            Step::Resume(_) => {
                asm! { a; ldr(SPARE, self.block.area_word(offset_of!(Area, tail_count))); cbz(SPARE, idle); }
            }
            _ => {}
        }
        a.keeping_changed(KEPT, Some(SITE_FRAME), |a| {
            if is_listed {
                self.find_listed(a);
            }
            self.store_context(a, site);
            self.step(a, &site.step, file, tails);
        });
        asm! { a; bind(idle); ret(); }
    }

    /// Stores the address of the listed site whose index is in the spare register. Keeps the flags.
    fn find_listed(&self, a: &mut Assembler) {
        a.keeping(&[X6, X8], |a| {
            a.mov(X8, SPARE);
            self.block.address(a, X6, Home::Shared, offset_of!(Region, listed_sites));
            asm! { a;
                add(X6, X6, X8 << 4); ldp(X6, X8, at(X6)); add(X6, BLOCK, X6 << 3);
                ldr(X6, X6 + (self.block.area + offset_of!(Area, biases))); add(X6, X6, X8); str(X6, self.context(Word::Pc));
            }
        });
    }

    fn store_context(&self, a: &mut Assembler, site: &Site) {
        let words = self.verified.words(&site.step);
        let wanted = |word: Word| words & word.bit() != 0;
        let returning = matches!(site.step, Step::Return(_) | Step::Resume(_));
        if wanted(Word::Pc) && !matches!(site.step, Step::EnterCall { .. } | Step::LeaveCall(_)) {
            match site.position {
                _ if returning => self.return_address(a, LINK),
                Position::Known { file, address } => asm! { a; ldr(LINK, self.bias(file)); add(LINK, LINK, address); },
                Position::Anywhere => a.mov(LINK, 0),
            }
            a.str(LINK, self.context(Word::Pc));
        }
        let mut others = Word::NAMES.iter().map(|it| it.0).filter(|&word| wanted(word) && word != Word::Pc).peekable();
        let start = self.block.area + offset_of!(Area, context);
        if others.peek().is_some() {
            a.add(SPARE, BLOCK, start & !0xfff);
        }
        for word in others {
            let mut value = LINK;
            match word {
                // Anywhere else it may be a plain number.
                Word::X30 if returning || matches!(site.step, Step::Enter(_)) => self.return_address(a, LINK),
                Word::State => a.mrs(LINK, System::Flags),
                Word::OriginalX0 => value = X0,
                Word::SystemCall => a.mov(LINK, -1),
                _ => value = self.own_register(a, word.index() as u8, LINK),
            }
            a.str(value, SPARE + ((start & 0xfff) + word.offset() as usize));
        }
    }

    fn step(&mut self, a: &mut Assembler, step: &Step, file: usize, tails: Tails) {
        let (block, done) = (self.block, a.label());
        let mark = block.area_word(offset_of!(Area, tail_mark));
        match step {
            Step::Run(runs) | Step::Enter(runs) | Step::Return(runs) => self.runs(a, runs),
            &Step::Access { access, watches, is_first, .. } => self.access(a, file, access, watches, is_first),
            &Step::Unwatched(bit) => {
                block.address(a, X6, Home::Shared, offset_of!(Region, unwatched));
                asm! { a;
                    ldr(X12, at(X6)); tbnz(X12, u32::from(bit % 64), done);
                    mov(X8, 1u64 << (bit % 64)); update(Update::Or, X12, X8, X6, X13);
                }
            }
            Step::Accessed(runs) => self.accessed(a, file, runs),
            Step::EnterCall { calls, awaited } => {
                asm! { a; extend(RESULT, X8, 32, true); str(RESULT, self.context(Word::SystemCall)); }
                if *awaited {
                    self.open_call(a);
                }
                self.calls(a, calls, done);
            }
            Step::LeaveCall(calls) => {
                self.close_call(a, done);
                self.calls(a, calls, done);
            }
            Step::Resume(_) => {
                self.own_stack(a, STACK, 0);
                self.return_address(a, CALLER);
                asm! { a; call(tails.resume); changes(FRAME.bit()); }
            }
            Step::Continue => {
                self.own_stack(a, LINK, 0);
                a.str(LINK, mark);
            }
            Step::Defer(runs) => {
                // They are run newest first.
                for run in runs.iter().rev() {
                    let entry = self.label(a, Callee::Routine(run.routine));
                    self.own_stack(a, STACK, 0);
                    self.return_address(a, CALLER);
                    asm! { a;
                        adr(ROUTINE, entry); mov(ROUTINE.w(), ROUTINE); orr(ROUTINE, ROUTINE, u64::from(run.cookie) << 32);
                        call(tails.defer);
                    }
                }
                a.str(ZERO, mark);
            }
        }
        a.bind(done);
    }

    /// The places of the number, the first argument and the address of the open call whose count is in x6. x9 has the
    /// area.
    fn pending_call(a: &mut Assembler) -> [Place; 3] {
        asm! { a; and(X6, X6, PENDING_CALLS - 1); add(X10, X9, X6 << 3); add(X6, X9, X6 << 4); }
        let details = offset_of!(Area, call_details);
        [X10 + offset_of!(Area, calls), X6 + details, X6 + (details + 8)]
    }

    /// Notes the call whose number is in the result's register. x8 cannot tell it later: the kernel changes that when
    /// it restarts a sleep.
    fn open_call(&self, a: &mut Assembler) {
        let (count, noted) = (X9 + offset_of!(Area, call_count), a.label());
        self.block.address(a, X9, Home::Thread, 0);
        // This one does not return to where it was made.
        asm! { a; cmp(RESULT, SIGRETURN); b_if(If::Equal, noted); ldr(X6, count); add(X6, X6, 1); str(X6, count); }
        let [number, argument, address] = Self::pending_call(a);
        asm! { a; str(RESULT, number); str(X0, argument); ldr(X12, self.context(Word::Pc)); str(X12, address); bind(noted); }
    }

    /// A new thread comes out of a call that it never made, and goes to `none`.
    fn close_call(&self, a: &mut Assembler, none: Label) {
        let count = X9 + offset_of!(Area, call_count);
        self.block.address(a, X9, Home::Thread, 0);
        asm! { a; ldr(X6, count); cbz(X6, none); sub(X12, X6, 1); str(X12, count); }
        let [number, argument, address] = Self::pending_call(a);
        asm! { a;
            ldr(X12, number); str(X12, self.context(Word::SystemCall));
            ldr(X12, argument); str(X12, self.context(Word::OriginalX0));
            ldr(X12, address); add(X12, X12, 4); str(X12, self.context(Word::Pc));
        }
    }

    pub(super) fn runs(&mut self, a: &mut Assembler, runs: &[Run]) {
        for run in runs {
            if self.verified.needs_cookie(run.routine) {
                asm! { a; mov(RESULT, run.cookie); str(RESULT, self.block.area_word(offset_of!(Area, cookie))); }
            }
            self.run(a, run.routine);
        }
    }

    fn calls(&mut self, a: &mut Assembler, calls: &Calls, done: Label) {
        self.runs(a, &calls.every);
        a.ldr(RESULT, self.context(Word::SystemCall));
        self.choose(a, &calls.by_number.iter().collect::<Vec<_>>(), done);
    }

    /// A binary search for the number in the result's register.
    fn choose(&mut self, a: &mut Assembler, choices: &[(&u32, &Vec<Run>)], done: Label) {
        let (below, [(number, runs), above @ ..]) = choices.split_at(choices.len() / 2) else { return a.b(done) };
        let [lower, higher] = a.labels();
        asm! { a; cmp(RESULT.w(), **number); b_if(If::Below, lower); b_if(If::Above, higher); }
        self.runs(a, runs);
        asm! { a; b(done); bind(lower); }
        self.choose(a, below, done);
        a.bind(higher);
        self.choose(a, above, done);
    }
}
