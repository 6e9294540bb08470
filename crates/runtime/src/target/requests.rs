//! The moments at which a thread must wait for informer to act.

use core::sync::atomic::Ordering::{Relaxed, SeqCst};

use super::arch::{self, Registers};
use super::thread::Thread;
use crate::layout::system_call::{ARCH_PRCTL, MPROTECT, PRCTL, PTRACE, SECCOMP};
use crate::layout::{Block, Process, Request};

const PTRACE_TRACEME: u64 = 0;
const PTRACE_ATTACH: u64 = 16;
const PTRACE_SEIZE: u64 = 0x4206;
const PR_SET_SECCOMP: u32 = 22;
const SECCOMP_SET_MODE_STRICT: u32 = 0;
const SECCOMP_SET_MODE_FILTER: u32 = 1;
const SECCOMP_MODE_STRICT: u64 = 1;
const WRITE_AND_EXECUTE: u64 = 2 | 4;
const ARCH_SET_GS: u32 = 0x1001;
const ARCH_GET_GS: u32 = 0x1004;

impl Thread<'_> {
    pub fn ask(self, request: Request, arguments: [u64; 2]) {
        self.block.request_arguments.iter().zip(arguments).for_each(|(slot, argument)| slot.store(argument, Relaxed));
        self.block.request.store(request as u32, SeqCst);
        self.control().requests.fetch_add(1, SeqCst);
        self.ring_doorbell();
        while self.block.request.load(SeqCst) != 0 && self.is_attended() {
            self.wait(&self.block.request, request as u32);
        }
    }
}

pub extern "C" fn modules_changed(_: &Registers, block: &Block, process: &Process) {
    Thread { block, process }.ask(Request::ModulesChanged, [0; 2]);
}

pub extern "C" fn before_system_call(registers: &Registers, block: &Block, process: &Process) {
    let (number, [first, second, third]) = (registers.accumulator(), registers.system_call_arguments());
    block.system_call.store(number, Relaxed);
    block.system_call_ticks.store(arch::ticks(), Relaxed);
    // Libraries test for seccomp with calls that lack a filter or have a bad flag.
    let request = match (number, first as u32) {
        (PTRACE, _) if matches!(first, PTRACE_TRACEME | PTRACE_ATTACH | PTRACE_SEIZE) => Request::Ptrace,
        (PRCTL, PR_SET_SECCOMP) if second == SECCOMP_MODE_STRICT || third != 0 => Request::Sandbox,
        (SECCOMP, SECCOMP_SET_MODE_STRICT) if second == 0 => Request::Sandbox,
        (SECCOMP, SECCOMP_SET_MODE_FILTER) if third != 0 => Request::Sandbox,
        (ARCH_PRCTL, ARCH_SET_GS | ARCH_GET_GS) => Request::BlockRegister,
        (MPROTECT, _) if third & WRITE_AND_EXECUTE == WRITE_AND_EXECUTE => Request::CodeWritable,
        _ => return,
    };
    Thread { block, process }.ask(request, [first, second]);
}
