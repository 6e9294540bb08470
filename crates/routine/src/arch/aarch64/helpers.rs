//! The helpers as machine code.

use std::mem::offset_of;

use abi::arch::{ContextWord, Word};
use abi::system_call::{CLOCK_GETTIME, PRCTL};

use super::assembler::{Assembler, If, Place, System, Update, ZERO, at, x};
use super::{BLOCK, Callee, Linker, RESULT, X0, X1, X2, X3, X4, X6, X8, X9, X10, X11, X12, X13, bytes};
use crate::helper::{EAGAIN, ENOENT, UNKNOWN_PROCESSOR};
use crate::instruction::Size;
use crate::maps::{Area, BUSY, Clock, DISCARDED, DONE, FILES, FOLD, Home, MIX, Region};
use crate::{Helper, MapId};

const READLINKAT: u64 = 78;
const GETCPU: u64 = 168;
const GETPPID: u64 = 173;
const GETUID: u64 = 174;
const GETGID: u64 = 176;
const PR_GET_NAME: u32 = 16;
const CLOCK_BOOTTIME: u32 = 7;

/// Ends the record at x0. The reader must see its bytes first.
fn close_record(a: &mut Assembler, state: u8) {
    asm! { a; sub(X0, X0, 1); mov(X6, state); store_releasing(Size::Byte, X6, X0); }
}

impl Linker<'_> {
    pub(super) fn helper(&mut self, a: &mut Assembler, helper: Helper, map: Option<MapId>) {
        let (block, map, [next, done]) = (self.block, map.unwrap_or(MapId(0)), a.labels());
        let element = |a: &mut Assembler, array: usize, length: usize| {
            asm! { a; and(X0, X0, length - 1); add(X0, BLOCK, X0 << 3); ldr(RESULT, X0 + (block.area + array)); }
        };
        match helper {
            Helper::Lookup | Helper::Entry | Helper::Update | Helper::Delete | Helper::Length | Helper::ForEach => {
                self.table_helper(a, helper, map)
            }
            Helper::Read | Helper::ReadString | Helper::Gather => self.read(a, helper == Helper::ReadString),
            Helper::Copy => bytes::copy(a),
            Helper::DescriptorPath => self.descriptor_path(a),
            Helper::OldValue => self.old_value(a),
            Helper::Hit => element(a, offset_of!(Area, watching.details), 4),
            Helper::Move => self.move_bytes(a),
            Helper::Fill => bytes::fill(a, X2),
            Helper::Zero => bytes::fill(a, ZERO),
            Helper::Differ => bytes::differ(a),
            Helper::CompareStrings => bytes::compare_strings(a),
            Helper::Terminate => self.terminate(a),
            Helper::Stack => self.stack(a),
            Helper::Reserve => self.reserve(a, map),
            Helper::Repeat => {
                let kept @ [count, callback, context, index] = [19, 20, 21, 22].map(x);
                let ended = a.label();
                a.keeping(&kept, |a| {
                    asm! { a;
                        mov(count.w(), X0); mov(callback, X1); mov(context, X2); mov(index, 0);
                        bind(next); cmp(index, count); b_if(If::AboveOrEqual, ended);
                        mov(X0, index); add(index, index, 1); mov(X1, context); blr(callback); cbz(RESULT, next);
                        bind(ended); mov(RESULT, index);
                    }
                });
            }
            Helper::Output | Helper::PerfOutput => {
                let (reserve, copy) =
                    (self.label(a, Callee::Helper(Helper::Reserve, Some(map))), self.general(a, Helper::Copy));
                let (data, size) = if helper == Helper::Output { (X1, X2) } else { (X3, X4) };
                asm! { a;
                    mov(X3, data); mov(X1, size); call(reserve); mov(X0, RESULT); mov(RESULT, EAGAIN); cbz(X0, done);
                    mov(X2, X3); call(copy); mov(RESULT, 0);
                }
                close_record(a, DONE);
            }
            Helper::Submit => close_record(a, DONE),
            Helper::Discard => close_record(a, DISCARDED),
            Helper::Clock => self.clock(a),
            Helper::Cpu => {
                a.mov(RESULT, UNKNOWN_PROCESSOR);
                block.jump_if_filtered(a, done);
                block.address(a, X3, Home::Thread, offset_of!(Area, vectors));
                asm! { a; mov(X0, X3); mov(X1, 0); mov(X2, 0); }
                block.system_call(a, GETCPU);
                asm! { a; cbnz(X0, done); ldr(RESULT.w(), at(X3)); at_most(RESULT, UNKNOWN_PROCESSOR); }
            }
            Helper::Random => {
                let state = block.area_word(offset_of!(Area, random));
                asm! { a;
                    ldr(RESULT, state); add(RESULT, RESULT, MIX); str(RESULT, state); eor(X6, RESULT, FOLD);
                    umulh(X8, RESULT, X6); mul(RESULT, RESULT, X6); eor(RESULT.w(), RESULT, X8);
                }
            }
            Helper::PidTid => asm! { a;
                ldr(X6.w(), BLOCK + block.pid); ldr(RESULT.w(), BLOCK + block.tid); orr(RESULT, RESULT, X6 << 32);
            },
            Helper::UidGid => {
                a.ldr(RESULT, block.area_word(offset_of!(Area, uid_gid)));
                block.jump_if_filtered(a, done);
                block.system_call(a, GETGID);
                a.lsl(RESULT, X0, 32);
                block.system_call(a, GETUID);
                a.orr(RESULT, RESULT, X0);
            }
            Helper::Name => {
                let (zero, copy) = (self.general(a, Helper::Zero), self.general(a, Helper::Copy));
                asm! { a; call(zero); mov(RESULT, 0); cbz(X1, done); mov(X9, X0); sub(X10, X1, 1); at_most(X10, 15); }
                block.address(a, X2, Home::Thread, offset_of!(Area, name));
                block.jump_if_filtered(a, next);
                asm! { a; mov(X0, PR_GET_NAME); mov(X1, X2); }
                block.system_call(a, PRCTL);
                asm! { a; bind(next); mov(X0, X9); mov(X1, X10); call(copy); mov(RESULT, 0); }
            }
            Helper::Parent => {
                a.mov(RESULT, 0);
                block.jump_if_filtered(a, done);
                block.system_call(a, GETPPID);
                a.mov(RESULT, X0);
            }
            Helper::ThreadPointer => a.mrs(RESULT, System::ThreadPointer),
            Helper::Vector => {
                block.address(a, X1, Home::Thread, offset_of!(Area, vector_registers));
                (0..16u32).step_by(2).for_each(|first| a.stp_vectors(first, X1 + 16 * first));
                asm! { a; and(X6, X0, 15); add(X1, X1, X6 << 4); and(X6, X0, 16); lsr(X6, X6, 1); ldr(RESULT, X1 + X6); }
            }
            Helper::Address => a.ldr(RESULT, X0 + Word::INSTRUCTION_POINTER.offset()),
            Helper::Cookie => a.ldr(RESULT, block.area_word(offset_of!(Area, cookie))),
            Helper::StackEnd => a.ldr(RESULT, block.area_word(offset_of!(Area, walk.end))),
            Helper::Image => a.ldr(RESULT, block.area_word(offset_of!(Area, image))),
            Helper::Bias => element(a, offset_of!(Area, biases), FILES),
            Helper::Stopped => {
                block.address(a, X6, Home::Shared, offset_of!(Region, stopped));
                asm! { a;
                    cbz(X0, next); update(Update::Or, X12, X0, X6, X13); bind(next); load_acquiring(Size::Double, RESULT, X6);
                }
            }
        }
        a.bind(done);
    }

    fn clock(&mut self, a: &mut Assembler) {
        let (block, [by_counter, done]) = (self.block, a.labels());
        // Under a filter, the counter is all that there is.
        if block.asks_kernel_for_time {
            block.jump_if_filtered(a, by_counter);
            block.address(a, X1, Home::Thread, offset_of!(Area, vectors));
            a.mov(X0, CLOCK_BOOTTIME);
            block.system_call(a, CLOCK_GETTIME);
            asm! { a; ldp(X0, X1, at(X1)); mov(X6, 1_000_000_000); madd(RESULT, X0, X6, X1); b(done); }
        }
        a.bind(by_counter);
        block.address(a, X1, Home::Shared, offset_of!(Region, clock));
        let field = |offset: usize| X1 + (offset_of!(Region, clocks) - offset_of!(Region, clock) + offset);
        asm! { a;
            load_acquiring(Size::Double, X0, X1); mov(X6, size_of::<Clock>()); madd(X1, X0, X6, X1);
            // Without the barrier, the counter may be read before earlier instructions have run.
            isb(); mrs(X0, System::Counter); ldr(X6, field(offset_of!(Clock, ticks))); sub(X0, X0, X6);
            ldr(X6, field(offset_of!(Clock, rate))); smulh(X2, X0, X6); mul(X0, X0, X6); extr(X0, X2, X0, 32);
            ldr(X6, field(offset_of!(Clock, nanoseconds))); add(RESULT, X0, X6); bind(done);
        }
    }

    /// Writes the link's name backwards from the middle of the area's scratch words: the digits, and then the folder.
    fn descriptor_path(&mut self, a: &mut Assembler) {
        const FOLDER: &[u8; 24] = b"////proc/thread-self/fd/";
        let (zero, [digit, done]) = (self.general(a, Helper::Zero), a.labels());
        asm! { a; call(zero); mov(RESULT, ENOENT); subs(X3, X1, 1); b_if(If::BelowOrEqual, done); }
        self.block.jump_if_filtered(a, done);
        self.block.address(a, X1, Home::Thread, offset_of!(Area, vectors) + 40);
        asm! { a;
            strb(ZERO, at(X1)); mov(X2.w(), X2); mov(X6, 10);
            bind(digit); udiv(X8, X2, X6); msub(X9, X8, X6, X2); add(X9, X9, b'0'); strb(X9, Place::Before(X1, -1));
            mov(X2, X8); cbnz(X2, digit);
        }
        for word in FOLDER.as_chunks().0.iter().rev() {
            asm! { a; mov(X6, u64::from_le_bytes(*word)); str(X6, Place::Before(X1, -8)); }
        }
        // The name is absolute, so the first argument does not count.
        a.mov(X2, X0);
        self.block.system_call(a, READLINKAT);
        asm! { a; mov(RESULT, X0); bind(done); }
    }

    /// Takes x1 bytes of the ring. Keeps x1 and x3.
    ///
    /// Both additions acquire and release. The first sees the zeros of all that the reader has given back. The second
    /// passes that on, since a writer that has come later may take the earlier place.
    fn reserve(&mut self, a: &mut Assembler, map: MapId) {
        let (ring, [full, done]) = (self.verified.layout().ring, a.labels());
        let (region, size, word) = (X9, X10, X11);
        asm! { a;
            ldr(region, BLOCK + self.block.region); add(size, X1, 15); and(size, size, -8);
            add(word, region, offset_of!(Region, ring_used)); update(Update::Add, X12, size, word, X13);
            add(X12, X12, size); cmp(X12, ring.capacity); b_if(If::Above, full);
            add(word, region, offset_of!(Region, ring_head)); update(Update::Add, X12, size, word, X13);
            and(X12, X12, ring.capacity.wrapping_sub(1)); add(RESULT, region, X12); add(RESULT, RESULT, ring.start);
            orr(X6, X1, (map.0 as u64) << 32 | u64::from(BUSY) << 56); str(X6, Place::After(RESULT, 8)); b(done);
            bind(full); neg(size, size); update(Update::Add, X12, size, word, X13);
        }
        self.block.count(a, offset_of!(Region, ring_lost));
        asm! { a; mov(RESULT, 0); bind(done); }
    }
}
