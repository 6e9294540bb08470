//! Where a leak scan starts: the threads' registers, and the parts of mappings that are in use.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::path::Path;

use abi::arch::Abi;
use binary::arch::Platform;
use engine::ModuleMap;
use model::TargetAddress;
use supervise::arch::{Machine, Native, RegisterSet, Registers};
use supervise::{Mapping, Memory, Pid, Tracee};

use super::last_call::LastCall;

/// A read-only mapping that is larger than this is a reservation.
const LARGEST_PROTECTED: u64 = 4 << 30;
/// Below the call of `exit`, this much holds the registers of its callers. The rest is what earlier calls left.
const SAVED_BY_EXIT: u64 = 64;
const ARE_LOCALS_ABOVE: bool = binary::arch::Native::THREAD_LOCALS_ARE_ABOVE;
/// More than a C library keeps above the thread pointer for itself.
const THREAD_CONTROL_BLOCK: u64 = if ARE_LOCALS_ABOVE { 16 } else { 2560 };
/// Beside the thread pointer, this much is taken for thread-local variables. It only names roots.
const THREAD_LOCALS: u64 = 1024;
/// More of a stack than an allocator uses to resize a block.
const RESIZING_STACK: usize = 8192;
/// More than an allocator keeps before a block.
const BLOCK_HEADER: u64 = 64;

/// What the threads of a space held as they ended or were stopped.
#[derive(Clone, Default)]
pub(super) struct Roots {
    registers: Vec<u64>,
    /// The lowest live address of each stack, and its thread.
    stacks: BTreeMap<u64, Pid>,
    thread_pointers: BTreeSet<u64>,
    /// Memory that may be the allocator's, and yet holds the program's data.
    pub in_transit: Vec<Range<u64>>,
}

impl Roots {
    /// `exit_stack` is the stack pointer at the thread's call of `exit`.
    pub fn add(&mut self, thread: Tracee, registers: &Registers, exit_stack: Option<u64>, last_call: Option<LastCall>) {
        let stack = registers.stack().0;
        self.thread_pointers.insert(registers.thread_pointer().0);
        let (live_from, words) = match (registers.system_call(), exit_stack) {
            _ if let Some(call) = last_call => (call.stack, call.words),
            (Some(libc::SYS_exit_group), Some(exit)) if exit > stack => (exit.saturating_sub(SAVED_BY_EXIT), vec![]),
            (Some(libc::SYS_exit), _) => (stack.saturating_sub(Native::RED_ZONE), vec![]),
            (Some(libc::SYS_exit_group), _) => (stack, registers.live_at_call(0)),
            (Some(libc::SYS_execve), _) => (stack, registers.live_at_call(3)),
            (Some(libc::SYS_execveat), _) => (stack, registers.live_at_call(4)),
            _ => (stack.saturating_sub(Native::RED_ZONE), registers.by_dwarf_number().to_vec()),
        };
        self.stacks.insert(live_from, thread.tid);
        self.registers.extend(words);
        // No vector register outlives a call, and a thread that has no registers has been killed.
        if registers.system_call().is_none()
            && let Ok(bytes) = thread.vector_registers()
        {
            self.registers.extend(bytes.as_chunks().0.iter().map(|word| u64::from_ne_bytes(*word)));
        }
    }

    /// For a thread inside `realloc`. The data is in the old block, or in a new one that is not known yet, and whose
    /// address is in a register or near the top of the stack.
    pub fn add_resized(&mut self, old: Range<u64>, registers: &Registers, memory: &Memory) {
        let (mut bytes, top) =
            ([0; RESIZING_STACK], TargetAddress(registers.stack().0.saturating_sub(Native::RED_ZONE)));
        let stack = memory.read_some(top, &mut bytes).unwrap_or_default().as_chunks().0;
        let starts = stack.iter().map(|word| u64::from_ne_bytes(*word)).chain(registers.by_dwarf_number());
        let starts = starts.map(|pointer| pointer & abi::arch::Native::ADDRESS_MASK);
        let size = old.end - old.start + BLOCK_HEADER;
        self.in_transit.extend(starts.chain([old.start]).map(|start| start..start.saturating_add(size)));
    }

    /// Each may point into a block.
    pub fn words(&self) -> impl Iterator<Item = u64> {
        self.registers.iter().chain(&self.thread_pointers).chain(self.stacks.keys()).copied()
    }

    /// The thread whose stack a `live_part` is.
    pub fn thread_on(&self, part: Range<u64>) -> Option<Pid> {
        self.stacks.get(&part.start).copied()
    }

    pub fn thread_locals_in(&self, range: Range<u64>) -> impl Iterator<Item = Range<u64>> {
        let pointers = self.thread_pointers.range(range.clone());
        pointers.map(move |&pointer| match ARE_LOCALS_ABOVE {
            true => pointer..pointer.saturating_add(THREAD_LOCALS).min(range.end),
            false => pointer.saturating_sub(THREAD_LOCALS).max(range.start)..pointer,
        })
    }

    /// The part of a mapping that may hold roots. `below` is the mapping before it.
    pub fn live_part(&self, mapping: &Mapping, below: Option<&Mapping>, modules: &ModuleMap) -> Range<u64> {
        let whole = mapping.range.start.0..mapping.range.end.0;
        let is_guarded = below.is_some_and(|below| below.range.end == mapping.range.start && !below.writable);
        // What is read-only now may have been written before, as the data that the loader protects is.
        let was_writable = !mapping.executable && !mapping.shared && whole.end - whole.start <= LARGEST_PROTECTED;
        if !(mapping.writable || was_writable) || mapping.is_shared_with_informer() {
            0..0
        } else if mapping.name.to_string_lossy().starts_with("[v") {
            // The kernel's own pages.
            0..0
        } else if mapping.name == Path::new("[heap]") {
            // A static program has its first thread's storage at the start of the heap.
            let locals = || modules.iter().find_map(|it| u64::try_from(it.file.elf.end_of_thread_locals()?).ok());
            let pointer = self.thread_pointers.range(whole.clone()).next();
            let end = pointer.map(|it| it.saturating_add(locals().unwrap_or(0).max(THREAD_CONTROL_BLOCK)));
            whole.start..end.unwrap_or(0).min(whole.end)
        } else if mapping.name == Path::new("[stack]") || (is_guarded && mapping.file.inode == 0) {
            self.stacks.range(whole.clone()).next().map_or(whole.start, |(&lowest, _)| lowest)..whole.end
        } else {
            whole
        }
    }
}
