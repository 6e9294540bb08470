//! State that only `rt_sigreturn` or the tracer can give back, and this architecture's kinds of pointers and programs.

use std::arch::{asm, global_asm};
use std::fs::File;
use std::io::Write;
use std::os::fd::AsRawFd;
use std::process::Command;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use model::TargetAddress;
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::signal::{SigSet, Signal};
use supervise::arch::{Machine, Native, RegisterSet};
use supervise::{Event, Memory};

use crate::Case;
use crate::calls::{WAIT, new_poll, on_time};
use crate::tracer::{Tracer, announce, die};

pub fn cases() -> Vec<Case> {
    let scalable =
        |name, program, tracer| Case::new(name, program, tracer).needing("SVE", Native::has_scalable_vectors);
    vec![
        Case::new("the_rest_of_a_call_keeps_all_state", poll_with_known_state, |it| {
            it.await_call();
            it.wake();
            it.wake();
            it.await_sleep();
            die();
        }),
        Case::new("an_abandoned_injection_keeps_all_state", poll_with_known_state, |it| {
            it.await_call();
            it.freeze();
            it.inject(true);
        }),
        scalable("an_injection_keeps_scalable_vectors", || spin_with_vectors(32), |it| inject_in_spin(it, false)),
        scalable(
            "an_abandoned_injection_keeps_scalable_vectors",
            || spin_with_vectors(32),
            |it| inject_in_spin(it, true),
        ),
        scalable(
            "an_abandoned_injection_keeps_the_longest_vectors",
            || spin_with_vectors(256),
            |it| inject_in_spin(it, true),
        ),
        Case::new("a_tagged_pointer_can_be_read", poll_with_known_state, |it| {
            it.await_call();
            it.freeze();
            let (memory, stack) = (Memory::of(it.thread).unwrap(), it.thread.registers().unwrap().stack());
            assert_eq!(memory.read_word(stack + (0xa5 << 56)).unwrap(), memory.read_word(stack).unwrap());
            it.supervisor.thaw();
        }),
        Case::new("a_32_bit_program_sleeps_through_wake_ups", || assert_eq!(run_narrow(250), Some(0)), wake_narrow)
            .needing("32-bit programs", || run_narrow(0) == Some(0)),
    ]
}

/// x0 to x30, the flags, and the vector registers.
#[derive(Clone, Debug, PartialEq)]
#[repr(C, align(16))]
struct State([u64; 32], [u128; 32]);

global_asm!(
    ".globl call_with_state",
    "call_with_state:",
    "sub sp, sp, #192",
    ".irp n, 18,19,20,21,22,23,24,25,26,27,28,29,30",
    "str x\\n, [sp, #8 * (\\n - 16)]",
    ".endr",
    ".irp n, 8,9,10,11,12,13,14,15",
    "str d\\n, [sp, #8 * (\\n + 8)]",
    ".endr",
    "str x0, [sp]",
    "ldr x1, [x0, #248]",
    "msr nzcv, x1",
    ".irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31",
    "ldr q\\n, [x0, #256 + 16 * \\n]",
    ".endr",
    ".irp n, 1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,0",
    "ldr x\\n, [x0, #8 * \\n]",
    ".endr",
    "svc #0",
    "str x0, [sp, #8]",
    "ldr x0, [sp]",
    ".irp n, 1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30",
    "str x\\n, [x0, #8 * \\n]",
    ".endr",
    ".irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31",
    "str q\\n, [x0, #256 + 16 * \\n]",
    ".endr",
    "mrs x1, nzcv",
    "str x1, [x0, #248]",
    "ldr x1, [sp, #8]",
    "str x1, [x0]",
    ".irp n, 18,19,20,21,22,23,24,25,26,27,28,29,30",
    "ldr x\\n, [sp, #8 * (\\n - 16)]",
    ".endr",
    ".irp n, 8,9,10,11,12,13,14,15",
    "ldr d\\n, [sp, #8 * (\\n + 8)]",
    ".endr",
    "add sp, sp, #192",
    "ret",
);

unsafe extern "C" {
    /// Makes a system call with this state, and leaves there what it has afterwards.
    fn call_with_state(state: &mut State);
}

fn alternate_stack() -> (usize, i32, usize) {
    let mut stack = libc::stack_t { ss_sp: std::ptr::null_mut(), ss_flags: 0, ss_size: 0 };
    // SAFETY: it only fills `stack`.
    unsafe { libc::sigaltstack(std::ptr::null(), &raw mut stack) };
    (stack.ss_sp as usize, stack.ss_flags, stack.ss_size)
}

fn poll_with_known_state() {
    let mut state = State(
        std::array::from_fn(|at| 0x0101_0101_0101_0101 * at as u64),
        std::array::from_fn(|at| u128::MAX / 255 * (at as u128 + 64)),
    );
    let mut event = libc::epoll_event { events: 0, u64: 0 };
    state.0[..5].copy_from_slice(&[new_poll() as u64, &raw mut event as u64, 1, WAIT.as_millis() as u64, 0]);
    (state.0[8], state.0[31]) = (libc::SYS_epoll_pwait as u64, 0b1011 << 28);
    SigSet::from(Signal::SIGUSR2).thread_block().unwrap();
    let (mut expected, mask, stack) = (state.clone(), SigSet::thread_get_mask().unwrap(), alternate_stack());
    // Rust has set one up.
    assert_ne!(stack.2, 0);
    // SAFETY: there is room for one event.
    on_time(|| unsafe { call_with_state(&mut state) });
    expected.0[0] = 0;
    assert_eq!((state, SigSet::thread_get_mask().unwrap(), alternate_stack()), (expected, mask, stack));
}

/// While the program spins, x9 has this and x10 points at the word that it waits for.
const SPINNING: u64 = 0x5151_5151;

fn spin_with_vectors(most_bytes: u64) {
    const PR_SVE_SET_VL: i32 = 50;
    // SAFETY: no code here depends on the length.
    let length = unsafe { libc::prctl(PR_SVE_SET_VL, most_bytes) } as usize & 0xffff;
    let (before, mut after, go) =
        ((0..768).map(|at| (at % 251) as u8).collect::<Vec<_>>(), vec![0; 768], AtomicU64::new(0));
    announce();
    // SAFETY: each buffer has room for three of the longest vectors.
    unsafe {
        asm!(
            ".arch_extension sve",
            "ldr z0, [x11]", "ldr z31, [x11, #1, mul vl]", "ldr p15, [x11, #16, mul vl]",
            "mov x9, x13",
            "2: ldr x13, [x10]", "cbz x13, 2b",
            "str z0, [x12]", "str z31, [x12, #1, mul vl]", "str p15, [x12, #16, mul vl]",
            inout("x9") 0u64 => _, in("x10") go.as_ptr(), in("x11") before.as_ptr(), in("x12") after.as_mut_ptr(),
            inout("x13") SPINNING => _, clobber_abi("C"),
        );
    }
    assert_eq!(before[..2 * length + length / 8], after[..2 * length + length / 8]);
}

fn inject_in_spin(tracer: &mut Tracer, dies: bool) {
    tracer.await_announcement();
    loop {
        tracer.freeze();
        let registers = tracer.thread.registers().unwrap().by_dwarf_number();
        if registers[9] == SPINNING {
            Memory::of(tracer.thread).unwrap().write_words(TargetAddress(registers[10]), &[1]).unwrap();
            tracer.inject(dies);
            return tracer.supervisor.thaw();
        }
        tracer.supervisor.thaw();
        tracer.run_for(Duration::from_millis(10));
    }
}

/// The status of a 32-bit program that exits with the result of an `epoll_wait` for four times as many milliseconds.
fn run_narrow(quarter: u8) -> Option<i32> {
    const BASE: u32 = 0x1_0000;
    #[rustfmt::skip]
    let code = [
        0xe3a0_0001, 0xe3a0_70fa, 0xef00_0000,                       // epoll_create(1)
        0xe1a0_100d, 0xe3a0_2001, 0xe3a0_3f00 | u32::from(quarter), // onto the stack, one event, that time
        0xe3a0_70fc, 0xef00_0000,                                    // epoll_wait
        0xe3a0_7001, 0xef00_0000,                                    // exit
    ];
    let size = 84 + size_of_val(&code) as u32;
    let header = [0x464c_457f, 0x1_0101, 0, 0, 2 | 40 << 16, 1, BASE + 84, 52, 0, 0x500_0000, 52 | 32 << 16, 1, 0];
    let words = [&header[..], &[1, 0, BASE, BASE, size, size, 5, BASE], &code].concat();
    let mut file = File::from(memfd_create("narrow", MFdFlags::empty()).unwrap());
    file.write_all(&words.into_iter().flat_map(u32::to_le_bytes).collect::<Vec<_>>()).unwrap();
    Command::new(format!("/proc/self/fd/{}", file.as_raw_fd())).status().ok()?.code()
}

fn wake_narrow(tracer: &mut Tracer) {
    let root = tracer.thread;
    tracer.run_until(|tracer, event| {
        let Some(Event::Executed { thread, .. }) = event else { return false };
        tracer.thread = thread;
        thread != root
    });
    assert!(!tracer.thread.registers().unwrap().is_64_bit());
    tracer.await_sleep();
    tracer.wake();
    tracer.wake();
}
