//! What a tracer can see and set of a thread.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use model::TargetAddress;
use supervise::arch::RegisterSet;
use supervise::breakpoint::{Breakpoint, Trigger};
use supervise::{Memory, Snapshot};

use crate::Case;
use crate::calls::{WAIT, new_poll};
use crate::tracer::{Tracer, announce};

pub fn cases() -> Vec<Case> {
    vec![
        Case::new("a_frozen_thread_shows_its_call", wait_with_known_arguments, see_call),
        Case::new("a_thread_pointer_can_be_set", wait_with_known_arguments, move_thread_pointer),
        Case::new("a_running_handler_has_a_context", wait_in_handler, find_context),
        Case::new("a_watchpoint_counts_writes", count_own_writes, |_| {})
            .needing("watchpoints", || Breakpoint::try_one().is_ok()),
    ]
}

const DESCRIPTOR: i32 = 77;

fn wait_with_known_arguments() {
    let mut event = libc::epoll_event { events: 0, u64: 0 };
    // SAFETY: nothing owns that descriptor, and there is room for one event.
    unsafe {
        libc::dup2(new_poll(), DESCRIPTOR);
        announce();
        assert_eq!(libc::epoll_pwait(DESCRIPTOR, &raw mut event, 1, WAIT.as_millis() as i32, std::ptr::null()), 0);
    }
}

fn see_call(tracer: &mut Tracer) {
    tracer.await_call();
    for _ in 0..2 {
        tracer.freeze();
        let registers = tracer.thread.registers().unwrap();
        let [descriptor, _, count, time, ..] = registers.arguments();
        assert_eq!(
            (registers.system_call(), descriptor, count, time),
            (Some(libc::SYS_epoll_pwait), DESCRIPTOR as u64, 1, WAIT.as_millis() as u64)
        );
        tracer.supervisor.thaw();
        tracer.await_sleep();
    }
}

fn move_thread_pointer(tracer: &mut Tracer) {
    tracer.await_call();
    tracer.freeze();
    let own = tracer.thread.registers().unwrap().thread_pointer();
    assert_ne!(own, TargetAddress(0));
    for value in [own + 64, own] {
        tracer.thread.set_thread_pointer(value).unwrap();
        assert_eq!(tracer.thread.registers().unwrap().thread_pointer(), value);
    }
    tracer.supervisor.thaw();
}

fn wait_in_handler() {
    extern "C" fn handle(_: i32) {
        announce();
        std::thread::sleep(Duration::from_secs(1));
    }
    // SAFETY: the handler runs within `raise`.
    unsafe {
        libc::signal(libc::SIGUSR1, handle as *const () as usize);
        libc::raise(libc::SIGUSR1);
    }
}

fn find_context(tracer: &mut Tracer) {
    let mut interrupted = None;
    tracer.run_until(|tracer, event| {
        let is_signalled = matches!(event, Some(supervise::Event::Signalled { .. }));
        interrupted = is_signalled.then(|| tracer.thread.registers().unwrap().instruction().0);
        is_signalled
    });
    tracer.await_call();
    tracer.freeze();
    let (memory, mappings) = (Memory::of(tracer.thread).unwrap(), tracer.thread.mappings().unwrap());
    let contexts = Snapshot::take(tracer.thread, &memory, &mappings).unwrap().contexts(&memory, &mappings);
    let saved = contexts.iter().find(|context| Some(context.instruction) == interrupted).unwrap();
    assert_eq!(memory.read_word(saved.saved_at.unwrap()).unwrap(), saved.instruction.0);
    tracer.supervisor.thaw();
}

fn count_own_writes() {
    static WATCHED: AtomicU64 = AtomicU64::new(0);
    let mut writes = Breakpoint::set(0, TargetAddress(WATCHED.as_ptr() as u64), 8, Trigger::Write).unwrap();
    let function = new_poll as fn() -> i32;
    let mut calls = Breakpoint::set(0, TargetAddress(function as usize as u64), 1, Trigger::Execution).unwrap();
    (0..5).for_each(|value| WATCHED.store(value, SeqCst));
    (0..3).for_each(|_| _ = std::hint::black_box(function)());
    assert_eq!((WATCHED.load(SeqCst), writes.take_hits().unwrap(), calls.take_hits().unwrap()), (4, 5, 3));
}
