pub mod assembly;
mod sites;

use std::arch::{asm, naked_asm};

use abi::arch::{Abi, Native};
use routine::maps::Memory;

use crate::native::BLOCK;

pub const FRAME: usize = Native::LIBRARY_FRAME;
pub const HARDENING: &str = "-mbranch-protection=standard";
/// Further sets of flags that generated C is compiled with.
pub const VARIANTS: [&str; 2] = ["-O2 -mno-outline-atomics -fpic", "-O1 -fno-pic -mcmodel=large"];

/// The program's state at a site.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub struct State {
    pub general: [u64; 31],
    pub flags: u64,
    /// How far below the test's own stack pointer the program's is.
    pub depth: u64,
    /// The program's stack pointer, which `call` fills in.
    pub stack: u64,
}

impl State {
    /// Each register has a number of its own.
    pub fn new() -> Self {
        let general = std::array::from_fn(|number| 0x0101_0101_0101_0101 * (number as u64 + 1));
        Self { general, flags: 0xa << 28, depth: 0, stack: 0 }
    }
}

/// Does the work of a stub and of the runtime, and stores the state that the site leaves.
#[unsafe(naked)]
unsafe extern "C" fn call(state: &mut State, entry: usize, block: *const u8) {
    naked_asm!(
        "stp x29, x30, [sp, -112]!; stp x19, x20, [sp, 16]; stp x21, x22, [sp, 32]; stp x23, x24, [sp, 48]",
        "stp x25, x26, [sp, 64]; stp x27, x28, [sp, 80]; str x18, [sp, 96]; mov x3, sp",
        "ldr x4, [x0, 256]; sub sp, sp, x4; stp x0, x3, [sp, -16]!; mov x4, sp; str x4, [x0, 264]",
        "ldr x4, [x0, 128]; ldr x5, [x0, 240]; stp x4, x5, [sp, -{stub}]!",
        "ldr x4, [x0, 136]; stp x4, x2, [sp, -16]!",
        "ldr x4, [x0, 248]; msr nzcv, x4; mov x16, x0; mov x30, x1; mov x17, x2",
        ".irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,18,19,20,21,22,23,24,25,26,27,28,29",
        "ldr x\\n, [x16, 8 * \\n]",
        ".endr",
        "blr x30",
        "ldr x16, [sp, {frame}]",
        ".irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,18,19,20,21,22,23,24,25,26,27,28,29",
        "str x\\n, [x16, 8 * \\n]",
        ".endr",
        "mrs x0, nzcv; str x0, [x16, 248]",
        // If the block's register has changed, so does the program's x17.
        "ldp x0, x1, [sp], 16; eor x1, x1, x17; eor x0, x0, x1; str x0, [x16, 136]",
        "ldp x0, x1, [sp], {stub}; str x0, [x16, 128]; str x1, [x16, 240]; ldr x3, [sp, 8]; mov sp, x3",
        "ldp x19, x20, [sp, 16]; ldp x21, x22, [sp, 32]; ldp x23, x24, [sp, 48]; ldp x25, x26, [sp, 64]",
        "ldp x27, x28, [sp, 80]; ldr x18, [sp, 96]; ldp x29, x30, [sp], 112; ret",
        stub = const Native::STUB_FRAME,
        frame = const FRAME,
    )
}

#[unsafe(naked)]
unsafe extern "C" fn system_call() {
    naked_asm!("svc 0", "ret")
}

/// Stands in for the runtime's `read_plainly`, for memory that is known to be there.
#[unsafe(naked)]
pub unsafe extern "C" fn read_plainly() {
    naked_asm!(
        "mov x4, x1; 1: sub x4, x4, 1; ldrb w5, [x2, x4]; strb w5, [x0, x4]; cbnz x4, 1b; mov x0, x1",
        ".irp n, 1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,18",
        "mov x\\n, 0",
        ".endr",
        "ret",
    )
}

/// Makes new code visible to the processor, whose lines have at least 16 bytes.
pub fn publish(start: usize, size: usize) {
    for line in (start..start + size).step_by(16) {
        // SAFETY: the line is mapped, and keeps its contents.
        unsafe { asm!("dc cvau, {0}", "dsb ish", "ic ivau, {0}", in(reg) line) };
    }
    // SAFETY: these only wait.
    unsafe { asm!("dsb ish", "isb") };
}

pub fn adopt(block: Memory) {
    block.set(BLOCK.system_call, system_call as *const () as u64);
}

/// Calls a site, checks that it keeps the state, and gives the program's stack pointer.
///
/// # Safety
/// `entry` is a site of a library for this block.
pub unsafe fn run_in(entry: usize, block: Memory, before: State) -> u64 {
    let mut after = before;
    // SAFETY: the caller vouches for the code.
    unsafe { call(&mut after, entry, block.0.as_ptr().cast()) };
    assert_eq!(State { stack: after.stack, ..before }, after);
    after.stack
}

/// The same, with these first arguments.
///
/// # Safety
/// As for `run_in`.
pub unsafe fn run(entry: usize, block: Memory, arguments: [u64; 2]) {
    let mut state = State::new();
    state.general[..2].copy_from_slice(&arguments);
    state.flags = ((arguments[0] ^ arguments[1]) % 16) << 28;
    // SAFETY: the caller vouches for the code.
    unsafe { run_in(entry, block, state) };
}
