//! The helpers on arrays and hash maps, each specialised to one map. `maps::table` explains the protocol.
//!
//! While a hash map is searched: rsi is the key, r8 its hash, r9 the group, r10 the table, r11 the group's first word
//! as it was seen, rdi the slot, and edx the slot's bit.

use iced_x86::code_asm::*;

use super::body::keeping;
use super::{Callee, Emitted, Labels, Linker};
use crate::helper::{EEXIST, EINVAL, ENOENT, FULL, ONLY_NEW, ONLY_OLD};
use crate::maps::{ATTEMPTS, BLOCK, FOLD, Geometry, Home, MIX, Shape, VERSION};
use crate::{Helper, MapId};

/// One map's code.
struct Search {
    geometry: Geometry,
    shared: bool,
}

impl Search {
    /// Makes the next instruction atomic, unless only one thread has the map.
    fn locked<'a>(&self, a: &'a mut CodeAssembler) -> &'a mut CodeAssembler {
        if self.shared { a.lock() } else { a }
    }

    fn control(&self, word: usize) -> AsmMemoryOperand {
        qword_ptr(r9 + (Geometry::GROUPS + 8 * word) as i64)
    }

    /// Runs `step` with the place of each whole block of the key from `first` on in rcx. Gives the word after those.
    fn each_block(
        &self,
        a: &mut CodeAssembler,
        first: usize,
        step: impl FnOnce(&mut CodeAssembler) -> Emitted,
    ) -> Emitted<usize> {
        let (end, [next]) = (first + (self.geometry.key_size / 8).saturating_sub(first) / BLOCK * BLOCK, a.labels());
        if end > first {
            asm! { a; mov(ecx, first as u32); bind(next); }
            step(a)?;
            asm! { a; add(ecx, BLOCK as u32); cmp(ecx, end as u32); jb(next); }
        }
        Ok(end)
    }

    /// Runs `step` with each word of the key from `first` on in r11, and its place in the slot. Changes rcx.
    fn each_word(
        &self,
        a: &mut CodeAssembler,
        first: usize,
        mut step: impl FnMut(&mut CodeAssembler, AsmMemoryOperand) -> Emitted,
    ) -> Emitted {
        let (words, rest) = (self.geometry.key_size / 8, self.geometry.key_size % 8);
        let in_slot = |word: usize| qword_ptr(rdi + (Geometry::KEY + 8 * word) as i64);
        let after_blocks = self.each_block(a, first, |a| {
            (0..BLOCK).try_for_each(|word| {
                a.mov(r11, ptr(rsi + rcx * 8 + 8 * word as i64))?;
                step(a, qword_ptr(rdi + rcx * 8 + (Geometry::KEY + 8 * word) as i64))
            })
        })?;
        for word in after_blocks..words {
            a.mov(r11, ptr(rsi + 8 * word as i64))?;
            step(a, in_slot(word))?;
        }
        if rest != 0 && words >= first {
            self.last_word(a, r11, r11d, r11b)?;
            step(a, in_slot(words))?;
        }
        Ok(())
    }

    /// Loads the bytes that follow the key's whole words.
    fn last_word(
        &self,
        a: &mut CodeAssembler,
        quad: AsmRegister64,
        word: AsmRegister32,
        byte: AsmRegister8,
    ) -> Emitted {
        let (start, end) = (self.geometry.key_size / 8 * 8, self.geometry.key_size);
        if end - start == 4 {
            return a.mov(word, ptr(rsi + start as i64));
        }
        a.xor(word, word)?;
        for at in (start..end).rev() {
            asm! { a; shl(quad, 8); mov(byte, ptr(rsi + at as i64)); }
        }
        Ok(())
    }

    /// Needs the table in r10. Sets r8 and r9, and leaves the group's first slot in rax.
    fn locate(&self, a: &mut CodeAssembler) -> Emitted {
        if self.geometry.key_size < 8 { self.last_word(a, rax, eax, al) } else { a.mov(rax, ptr(rsi)) }?;
        a.mov(r8, MIX)?;
        if self.geometry.key_size > 8 {
            a.mov(r9, FOLD)?;
            let fold = |a: &mut CodeAssembler| {
                asm! { a; xor(rax, r8); mul(r9); xor(rax, rdx); }
                a.xor(rax, r11)
            };
            let word = |word: usize| qword_ptr(rsi + rcx * 8 + 8 * word as i64);
            let after_blocks = self.each_block(a, 1, |a| {
                let [is_zero] = a.labels();
                a.mov(r11, word(0))?;
                (1..BLOCK).try_for_each(|place| a.or(r11, word(place)))?;
                asm! { a; jz(is_zero); add(rax, rcx); }
                (0..BLOCK).try_for_each(|place| a.mov(r11, word(place)).and_then(|()| fold(a)))?;
                a.bind(is_zero)
            })?;
            self.each_word(a, after_blocks, |a, _| fold(a))?;
        }
        asm! { a;
            imul_2(rax, r8); mov(rcx, rax); shr(rcx, 32); xor(rax, rcx); imul_2(r8, rax);
            mov(r9, r8); shr(r9, 64 - self.geometry.groups.ilog2());
            imul_3(rax, r9, self.geometry.slot_size() as i32);
            lea(rax, ptr(r10 + rax + (self.geometry.slots() - self.geometry.start) as i64));
            shl(r9, 4); add(r9, r10);
        }
        Ok(())
    }

    /// Needs the group's first slot in rdi. Falls through if the key is there, with the word that was seen in rax.
    fn scan(&self, a: &mut CodeAssembler, absent: CodeLabel, mismatch: CodeLabel) -> Emitted {
        let [next, first] = a.labels();
        asm! { a;
            mov(rax, self.control(0)); movzx(ecx, ax); mov(edx, 1); jmp(first);
            bind(next); add(rdi, self.geometry.plane() as i32); add(edx, edx);
            bind(first); cmp(edx, ecx); ja(absent); test(edx, ecx); jz(next); cmp(ptr(rdi), r8); jne(next);
        }
        // The hash of one word is one to one, so it stands for the key.
        if self.geometry.key_size > 8 {
            self.each_word(a, 0, |a, stored| a.cmp(stored, r11).and_then(|()| a.jne(mismatch)))?;
        }
        Ok(())
    }

    /// Gives back the slot whose bit is in `bit`, which it changes.
    fn release(&self, a: &mut CodeAssembler, bit: AsmRegister64) -> Emitted {
        a.not(bit)?;
        self.locked(a).and(self.control(1), bit)?;
        self.locked(a).dec(qword_ptr(r10 + Geometry::LENGTH as i64))
    }

    /// Tries to unpublish the slot whose bit is in rdx, with the word that was seen in rax. Leaves the new word in rcx.
    fn remove(&self, a: &mut CodeAssembler, failed: CodeLabel) -> Emitted {
        asm! { a; mov(rcx, rax); xor(rcx, rdx); }
        self.locked(a).cmpxchg(self.control(0), rcx)?;
        a.jnz(failed)?;
        self.release(a, rdx)
    }

    fn count_loss(&self, a: &mut CodeAssembler) -> Emitted {
        self.locked(a).inc(qword_ptr(r10 + Geometry::LOST as i64))
    }
}

impl Linker<'_> {
    fn open(&self, a: &mut CodeAssembler, map: MapId) -> Emitted<Search> {
        let (home, geometry) = self.verified.layout().geometry(map);
        self.block.address(a, r10, home, geometry.start)?;
        Ok(Search { geometry, shared: home == Home::Shared })
    }

    pub(super) fn table_helper(&mut self, a: &mut CodeAssembler, helper: Helper, map: MapId) -> Emitted {
        let geometry = self.verified.layout().geometry(map).1;
        let array = geometry.shape == Shape::Array;
        let [again, absent, done] = a.labels();
        match helper {
            Helper::Lookup if array => {
                self.open(a, map)?;
                asm! { a;
                    mov(eax, ptr(rsi)); cmp(eax, geometry.capacity as u32); jae(absent);
                    imul_3(rax, rax, geometry.slot_size() as i32); add(rax, r10); ret();
                    bind(absent); xor(eax, eax);
                }
            }
            Helper::Lookup => {
                let search = self.open(a, map)?;
                search.locate(a)?;
                a.mov(rdi, rax)?;
                search.scan(a, absent, absent)?;
                asm! { a; lea(rax, ptr(rdi + geometry.value() as i64)); ret(); bind(absent); xor(eax, eax); }
            }
            Helper::Entry => {
                let insert = self.label(a, Callee::Insert(map));
                asm! { a; xor(edx, edx); jmp(insert); }
            }
            Helper::Update => return self.update(a, map, geometry),
            Helper::Delete if array => a.mov(rax, i64::from(EINVAL))?,
            Helper::Delete => {
                let (search, [retry]) = (self.open(a, map)?, a.labels());
                search.locate(a)?;
                asm! { a; push(rax); push(ATTEMPTS as i32); bind(again); mov(rdi, ptr(rsp + 8)); }
                search.scan(a, absent, absent)?;
                search.remove(a, retry)?;
                asm! { a; xor(eax, eax); jmp(done); bind(retry); dec(qword_ptr(rsp)); jnz(again); }
                search.count_loss(a)?;
                asm! { a; bind(absent); mov(rax, i64::from(ENOENT)); bind(done); add(rsp, 16); }
            }
            Helper::ForEach => self.for_each(a, map, geometry)?,
            _ => {
                self.open(a, map)?;
                a.mov(rax, ptr(r10 + Geometry::LENGTH as i64))?;
            }
        }
        a.ret()
    }

    fn update(&mut self, a: &mut CodeAssembler, map: MapId, geometry: Geometry) -> Emitted {
        let (lookup, copy) = (self.label(a, Callee::Helper(Helper::Lookup, Some(map))), self.general(a, Helper::Copy));
        let [add, present, overwrite, stored, done] = a.labels();
        asm! { a;
            push(rdx); push(r9); cmp(r9, ONLY_OLD); jne(add);
            call(lookup); mov(rdi, rax); mov(rax, i64::from(ENOENT)); test(rdi, rdi); jz(done); jmp(overwrite);
            bind(add);
        }
        if geometry.shape == Shape::Array {
            asm! { a; call(lookup); xor(ecx, ecx); }
        } else {
            let insert = self.label(a, Callee::Insert(map));
            a.call(insert)?;
        }
        asm! { a;
            mov(rdi, rax); mov(rax, i64::from(FULL)); test(rdi, rdi); jz(done); test(ecx, ecx); jnz(stored);
            bind(present); mov(rax, i64::from(EEXIST)); cmp(qword_ptr(rsp), ONLY_NEW); je(done);
            bind(overwrite); mov(esi, geometry.value_size as u32); mov(rdx, ptr(rsp + 8)); call(copy);
            bind(stored); xor(eax, eax);
            bind(done); add(rsp, 16); ret();
        }
        Ok(())
    }

    /// Takes the key in rsi, and in rdx its first value or null for zeros. Gives the value, and in ecx whether it is new.
    pub(super) fn insert(&mut self, a: &mut CodeAssembler, map: MapId) -> Emitted {
        let (copy, zero) = (self.general(a, Helper::Copy), self.general(a, Helper::Zero));
        let search = self.open(a, map)?;
        let (geometry, length) = (search.geometry, qword_ptr(r10 + Geometry::LENGTH as i64));
        let [again, absent, mismatch, room, claim, claimed, zeros, filled, publish, no_room, failed, give_back, done] =
            a.labels();
        // rbx is the group's first slot, r12 the slot that is claimed, r13 its bit, r14 the attempts and r15 the value.
        keeping(a, &[rbx, r12, r13, r14, r15], |a| {
            a.mov(r15, rdx)?;
            search.locate(a)?;
            asm! { a; mov(rbx, rax); xor(r13d, r13d); mov(r14d, ATTEMPTS); bind(again); mov(rdi, rbx); }
            search.scan(a, absent, mismatch)?;
            asm! { a;
                lea(rax, ptr(rdi + geometry.value() as i64)); jmp(give_back);
                bind(mismatch); sub(r14d, ATTEMPTS / 2); jg(again); jmp(failed);
                bind(absent); test(r13d, r13d); jnz(publish); mov(ecx, 1);
            }
            search.locked(a).xadd(length, rcx)?;
            asm! { a; cmp(rcx, geometry.capacity as i32); jb(room); }
            if let Shape::Hash { evicts: true, .. } = geometry.shape {
                let [kept] = a.labels();
                asm! { a; movzx(ecx, ax); mov(edx, ecx); neg(edx); and(edx, ecx); jz(room); mov(r11, rax); }
                search.remove(a, kept)?;
                asm! { a; mov(r11, rcx); bind(kept); mov(rax, r11); }
            } else {
                a.jmp(no_room)?;
            }
            asm! { a; bind(room); mov(r12, rbx); xor(ecx, ecx); bind(claim); }
            search.locked(a).bts(search.control(1), rcx)?;
            asm! { a; jnc(claimed); add(r12, geometry.plane() as i32); inc(ecx); cmp(ecx, geometry.width() as u32); jb(claim); bind(no_room); }
            search.locked(a).dec(length)?;
            asm! { a; jmp(failed); bind(claimed); bts(r13d, ecx); mov(rdi, r12); }
            search.each_word(a, 0, |a, stored| a.mov(stored, r11))?;
            asm! { a;
                push(rax); push(rsi); mov(ptr(rdi), r8); add(rdi, geometry.value() as i32); mov(esi, geometry.value_size as u32);
                mov(rdx, r15); test(rdx, rdx); jz(zeros); call(copy); jmp(filled); bind(zeros); call(zero);
                bind(filled); pop(rsi); pop(rax);
                bind(publish); lea(rdx, ptr(rax + VERSION as i64)); or(rdx, r13);
            }
            search.locked(a).cmpxchg(search.control(0), rdx)?;
            let [retry] = a.labels();
            asm! { a;
                jnz(retry); lea(rax, ptr(r12 + geometry.value() as i64)); mov(ecx, 1); jmp(done);
                bind(retry); dec(r14d); jg(again);
                bind(failed);
            }
            search.count_loss(a)?;
            asm! { a; xor(eax, eax); bind(give_back); xor(ecx, ecx); test(r13d, r13d); jz(done); }
            search.release(a, r13)?;
            a.bind(done)
        })?;
        a.ret()
    }

    /// Takes the callback in rsi and its context in rdx.
    fn for_each(&mut self, a: &mut CodeAssembler, map: MapId, geometry: Geometry) -> Emitted {
        let most = self.verified.program().maps[map.0].most_entries() as i32;
        let [group, slot, visit, done] = a.labels();
        // rbx is the table, r12 the group, r13 its live bits, r14 the slot and r15 the number of calls.
        keeping(a, &[rbx, r12, r13, r14, r15], |a| {
            self.open(a, map)?;
            asm! { a; push(rsi); push(rdx); push(0); mov(rbx, r10); xor(r15d, r15d); }
            if geometry.shape == Shape::Array {
                asm! { a;
                    bind(slot); mov(ptr(rsp), r15); mov(rsi, rsp); imul_3(rdx, r15, geometry.slot_size() as i32); add(rdx, rbx);
                }
            } else {
                asm! { a;
                    mov(r12, -1i64);
                    bind(group); inc(r12); cmp(r12, geometry.groups as i32); jae(done);
                    lea(rax, ptr(r12 + r12)); movzx(r13d, word_ptr(rbx + rax * 8 + Geometry::GROUPS as i64));
                    imul_3(r14, r12, geometry.slot_size() as i32);
                    lea(r14, ptr(r14 + rbx + ((geometry.slots() - geometry.start) as i64 - geometry.plane() as i64)));
                    bind(slot); add(r14, geometry.plane() as i32); shr(r13d, 1); jc(visit); jz(group); jmp(slot);
                    bind(visit); lea(rsi, ptr(r14 + Geometry::KEY as i64)); lea(rdx, ptr(r14 + geometry.value() as i64));
                }
            }
            asm! { a;
                mov(edi, map.0 as u32); mov(r9, ptr(rsp + 8)); call(qword_ptr(rsp + 16));
                inc(r15); test(rax, rax); jnz(done); cmp(r15, most); jb(slot);
                bind(done); mov(rax, r15); add(rsp, 24);
            }
            Ok(())
        })
    }
}
