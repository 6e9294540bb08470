//! The helpers as machine code.

use std::mem::offset_of;

use abi::arch::{ContextWord, Word};
use iced_x86::code_asm::*;

use super::{Block, Callee, Emitted, Labels, Linker, bytes};
use crate::helper::{EAGAIN, ENOENT};
use crate::maps::{Area, BUSY, Clock, DISCARDED, DONE, FILES, FOLD, Home, MIX, Region};
use crate::{Helper, MapId};

const GETUID: u32 = 102;
const GETGID: u32 = 104;
const READLINK: u32 = 89;
const GETPPID: u32 = 110;
const ARCH_PRCTL: u32 = 158;
const ARCH_GET_FS: u32 = 0x1003;
const PRCTL: u32 = 157;
const PR_GET_NAME: u32 = 16;
const CLOCK_GETTIME: u32 = 228;
const CLOCK_BOOTTIME: u32 = 7;

/// A field of the region, whose address is in `base`.
fn field(base: AsmRegister64, offset: usize) -> AsmMemoryOperand {
    qword_ptr(base + offset as i64)
}

impl Linker<'_> {
    pub(super) fn helper(&mut self, a: &mut CodeAssembler, helper: Helper, map: Option<MapId>) -> Emitted {
        let block = self.block;
        let (region, map) = (Block::word(block.region), map.unwrap_or(MapId(0)));
        let [next, done] = a.labels();
        match helper {
            Helper::Lookup | Helper::Entry | Helper::Update | Helper::Delete | Helper::Length | Helper::ForEach => {
                return self.table_helper(a, helper, map);
            }
            Helper::Read | Helper::ReadString | Helper::Gather => return self.read(a, helper == Helper::ReadString),
            Helper::Copy => return bytes::copy(a),
            Helper::DescriptorPath => return self.descriptor_path(a),
            Helper::OldValue => return self.old_value(a),
            Helper::Hit => asm! { a;
                and(edi, 3); mov(rax, qword_ptr(rdi * 8 + (block.area + offset_of!(Area, watching.details)) as i64).gs());
            },
            Helper::Move => return self.move_bytes(a),
            Helper::Fill => return bytes::fill(a),
            Helper::Zero => return bytes::zero(a),
            Helper::Differ => return bytes::differ(a),
            Helper::CompareStrings => return bytes::compare_strings(a),
            Helper::Terminate => return self.terminate(a),
            Helper::Stack => return self.stack(a),
            Helper::Reserve => return self.reserve(a, map),
            Helper::Repeat => asm! { a;
                mov(edi, edi); push(rdi); push(rsi); push(rdx); push(0);
                bind(next); mov(rdi, ptr(rsp)); cmp(rdi, ptr(rsp + 24)); jae(done);
                inc(qword_ptr(rsp)); mov(rsi, ptr(rsp + 8)); call(qword_ptr(rsp + 16)); test(rax, rax); jz(next);
                bind(done); pop(rax); add(rsp, 24);
            },
            Helper::Output | Helper::PerfOutput => {
                let (reserve, copy) =
                    (self.label(a, Callee::Helper(Helper::Reserve, Some(map))), self.general(a, Helper::Copy));
                let (data, size) = if helper == Helper::Output { (rsi, rdx) } else { (r9, r8) };
                asm! { a;
                    mov(r9, data); mov(rsi, size); call(reserve); mov(rdi, rax); mov(rax, i64::from(EAGAIN)); test(rdi, rdi); jz(done);
                    mov(rdx, r9); call(copy); mov(byte_ptr(rdi - 1), u32::from(DONE)); xor(eax, eax); bind(done);
                }
            }
            Helper::Submit => a.mov(byte_ptr(rdi - 1), u32::from(DONE))?,
            Helper::Discard => a.mov(byte_ptr(rdi - 1), u32::from(DISCARDED))?,
            Helper::Clock => {
                let clock = |offset: usize| field(rsi, offset_of!(Region, clocks) + offset);
                // Under a filter, the counter is all that there is.
                if block.asks_kernel_for_time {
                    block.jump_if_filtered(a, next)?;
                    block.address(a, rsi, Home::Thread, offset_of!(Area, vectors))?;
                    asm! { a;
                        mov(edi, CLOCK_BOOTTIME); mov(eax, CLOCK_GETTIME); syscall();
                        imul_3(rax, ptr(rsi), 1_000_000_000); add(rax, ptr(rsi + 8)); ret(); bind(next);
                    }
                }
                asm! { a;
                    mov(rsi, region); imul_3(rcx, field(rsi, offset_of!(Region, clock)), size_of::<Clock>() as i32); add(rsi, rcx);
                    rdtscp(); shl(rdx, 32); or(rax, rdx); sub(rax, clock(offset_of!(Clock, ticks)));
                    imul(clock(offset_of!(Clock, rate))); shrd(rax, rdx, 32); add(rax, clock(offset_of!(Clock, nanoseconds)));
                }
            }
            // Linux keeps the processor's number in the low 12 bits of what `rdtscp` puts in ecx.
            Helper::Cpu => asm! { a; rdtscp(); mov(eax, ecx); and(eax, 4095); },
            Helper::Random => asm! { a;
                mov(rax, MIX); add(rax, block.area_word(offset_of!(Area, random))); mov(block.area_word(offset_of!(Area, random)), rax);
                mov(rcx, FOLD); xor(rcx, rax); mul(rcx); xor(eax, edx);
            },
            Helper::PidTid => asm! { a;
                mov(eax, dword_ptr(block.pid as u64).gs()); shl(rax, 32); mov(ecx, dword_ptr(block.tid as u64).gs()); or(rax, rcx);
            },
            Helper::UidGid => {
                a.mov(rax, block.area_word(offset_of!(Area, uid_gid)))?;
                block.jump_if_filtered(a, done)?;
                asm! { a; mov(eax, GETGID); syscall(); mov(edx, eax); shl(rdx, 32); mov(eax, GETUID); syscall(); or(rax, rdx); bind(done); }
            }
            Helper::Name => {
                let (zero, copy) = (self.general(a, Helper::Zero), self.general(a, Helper::Copy));
                asm! { a; call(zero); sub(rsi, 1); jb(done); mov(r8, rdi); mov(r9d, 15); cmp(rsi, r9); cmovb(r9, rsi); }
                block.address(a, rdx, Home::Thread, offset_of!(Area, name))?;
                block.jump_if_filtered(a, next)?;
                asm! { a;
                    mov(edi, PR_GET_NAME); mov(rsi, rdx); mov(eax, PRCTL); syscall();
                    bind(next); mov(rdi, r8); mov(rsi, r9); call(copy); bind(done); xor(eax, eax);
                }
            }
            Helper::Parent => {
                a.xor(eax, eax)?;
                block.jump_if_filtered(a, done)?;
                asm! { a; mov(eax, GETPPID); syscall(); bind(done); }
            }
            // A load through the segment would fault in a thread that has not set it yet.
            Helper::ThreadPointer if block.asks_kernel_for_thread_pointer => {
                block.address(a, rsi, Home::Thread, offset_of!(Area, vectors))?;
                a.mov(qword_ptr(rsi), 0)?;
                block.jump_if_filtered(a, done)?;
                asm! { a; mov(edi, ARCH_GET_FS); mov(eax, ARCH_PRCTL); syscall(); bind(done); mov(rax, ptr(rsi)); }
            }
            Helper::ThreadPointer => a.rdfsbase(rax)?,
            Helper::Vector => {
                #[rustfmt::skip]
                let registers =
                    [xmm0, xmm1, xmm2, xmm3, xmm4, xmm5, xmm6, xmm7, xmm8, xmm9, xmm10, xmm11, xmm12, xmm13, xmm14, xmm15];
                block.address(a, rsi, Home::Thread, offset_of!(Area, vector_registers))?;
                (0..).step_by(16).zip(registers).try_for_each(|(at, register)| a.movups(ptr(rsi + at), register))?;
                asm! { a; mov(eax, edi); shr(eax, 1); and(eax, 8); and(edi, 15); shl(edi, 4); add(eax, edi); mov(rax, ptr(rsi + rax)); }
            }
            Helper::Address => a.mov(rax, ptr(rdi + Word::Ip.offset()))?,
            Helper::Cookie => a.mov(rax, block.area_word(offset_of!(Area, cookie)))?,
            Helper::StackEnd => a.mov(rax, block.area_word(offset_of!(Area, walk.end)))?,
            Helper::Image => a.mov(rax, block.area_word(offset_of!(Area, image)))?,
            Helper::Bias => asm! { a;
                and(edi, FILES as i32 - 1); mov(rax, qword_ptr(rdi * 8 + (block.area + offset_of!(Area, biases)) as i64).gs());
            },
            Helper::Stopped => asm! { a;
                mov(rax, region); test(rdi, rdi); jz(done); lock().or(field(rax, offset_of!(Region, stopped)), rdi);
                bind(done); mov(rax, field(rax, offset_of!(Region, stopped)));
            },
        }
        a.ret()
    }

    /// Writes the link's name backwards from the middle of the area's scratch words: the digits, and then the folder.
    fn descriptor_path(&mut self, a: &mut CodeAssembler) -> Emitted {
        const FOLDER: &[u8; 24] = b"////proc/thread-self/fd/";
        let (zero, [digit, done]) = (self.general(a, Helper::Zero), a.labels());
        asm! { a; call(zero); mov(rax, i64::from(ENOENT)); sub(rsi, 1); jbe(done); }
        self.block.jump_if_filtered(a, done)?;
        self.block.address(a, r8, Home::Thread, offset_of!(Area, vectors) + 40)?;
        asm! { a;
            mov(byte_ptr(r8), 0); mov(eax, edx); mov(ecx, 10);
            bind(digit); xor(edx, edx); div(ecx); add(edx, i32::from(b'0')); dec(r8); mov(ptr(r8), dl); test(eax, eax); jnz(digit);
            sub(r8, FOLDER.len() as i32);
        }
        for (at, word) in (0..).step_by(8).zip(FOLDER.as_chunks().0) {
            asm! { a; mov(rax, u64::from_le_bytes(*word)); mov(ptr(r8 + at), rax); }
        }
        asm! { a; mov(rdx, rsi); mov(rsi, rdi); mov(rdi, r8); mov(eax, READLINK); syscall(); bind(done); ret(); }
        Ok(())
    }

    /// Takes rsi bytes of the ring. Keeps rsi and r9.
    fn reserve(&mut self, a: &mut CodeAssembler, map: MapId) -> Emitted {
        let (ring, [full]) = (self.verified.layout().ring, a.labels());
        let used = field(r10, offset_of!(Region, ring_used));
        asm! { a;
            mov(r10, Block::word(self.block.region)); lea(rcx, ptr(rsi + 15)); and(rcx, -8);
            mov(rdx, (map.0 as u64) << 32 | u64::from(BUSY) << 56); or(rdx, rsi);
            mov(rax, rcx); lock().xadd(used, rax); add(rax, rcx); cmp(rax, ring.capacity as i32); ja(full);
            lock().xadd(field(r10, offset_of!(Region, ring_head)), rcx); and(ecx, ring.capacity as i32 - 1);
            lea(rax, ptr(r10 + rcx + (ring.start as i64 + 8))); mov(ptr(rax - 8), rdx); ret();
            bind(full); lock().sub(used, rcx); lock().inc(field(r10, offset_of!(Region, ring_lost))); xor(eax, eax); ret();
        }
        Ok(())
    }
}
