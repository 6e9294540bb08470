//! The steps that a case's tracer is made of.

use std::time::{Duration, Instant};

use supervise::{Event, Memory, Supervisor, Tracee, Watch};

/// It only turns a hang into a failure.
const PATIENCE: Duration = Duration::from_secs(60);

/// How many times as long things may take. The emulated guest sets it.
pub fn slowdown() -> u32 {
    std::env::var("INFORMER_TEST_SLOWDOWN").map_or(1, |factor| factor.parse().unwrap())
}

/// In the program: tells the tracer that what comes next is the subject.
pub fn announce() {
    // SAFETY: the signal is ignored.
    unsafe { libc::raise(libc::SIGURG) };
}

pub struct Tracer {
    pub supervisor: Supervisor,
    pub thread: Tracee,
    started: Instant,
}

impl Tracer {
    pub fn new(supervisor: Supervisor) -> Self {
        Self { thread: supervisor.root().unwrap(), supervisor, started: Instant::now() }
    }

    pub fn run_until(&mut self, mut is_done: impl FnMut(&mut Self, Option<Event>) -> bool) {
        loop {
            if self.started.elapsed() > PATIENCE * slowdown().min(3) {
                self.send(libc::SIGKILL);
                panic!("the program hangs");
            }
            let event = self.supervisor.next(Duration::from_millis(2));
            if is_done(self, event) {
                return;
            }
        }
    }

    pub fn run_for(&mut self, time: Duration) {
        let start = Instant::now();
        self.run_until(|_, _| start.elapsed() >= time);
        // On a slow machine, all of the time may have gone into one stop.
        self.supervisor.resume();
        std::thread::sleep(Duration::from_millis(5));
    }

    pub fn run_to_end(&mut self) {
        self.run_until(|tracer, _| tracer.supervisor.root().is_none());
    }

    pub fn await_announcement(&mut self) {
        self.run_until(
            |_, event| matches!(event, Some(Event::Signalled { signal, .. }) if signal.number == libc::SIGURG),
        );
    }

    pub fn await_sleep(&mut self) {
        let path = format!("/proc/{}/stat", self.thread.tid);
        self.run_until(|_, _| std::fs::read_to_string(&path).unwrap().contains(") S "));
        assert!(Watch::new(self.thread).blocked().unwrap().is_some_and(|blocked| blocked.call.is_some()));
    }

    pub fn await_call(&mut self) {
        self.await_announcement();
        self.await_sleep();
    }

    pub fn send(&self, signal: i32) {
        // SAFETY: it passes no memory.
        unsafe { libc::kill(self.thread.pid, signal) };
    }

    /// Wakes the program in both of the ways that it must not notice.
    pub fn wake(&mut self) {
        self.send(libc::SIGWINCH);
        self.run_for(Duration::from_millis(10));
        self.supervisor.interrupt(self.thread);
        self.run_for(Duration::from_millis(10));
    }

    pub fn keep_waking(&mut self) {
        while self.supervisor.root().is_some() {
            self.wake();
        }
    }

    pub fn freeze(&mut self) {
        self.supervisor.freeze(self.thread.pid);
        self.run_until(|tracer, _| tracer.supervisor.frozen(tracer.thread.pid).is_some());
    }

    /// Makes a call in the frozen program. With `dies`, this process ends before it has put anything back.
    pub fn inject(&mut self, dies: bool) {
        let memory = Memory::of(self.thread).unwrap();
        let trampoline = memory.place_trampoline(&self.thread.mappings().unwrap()).unwrap();
        let mut injector = self.supervisor.injector(self.thread, &memory, trampoline).unwrap();
        assert_eq!(injector.call(libc::SYS_getpid, &[1, 2, 3, 4, 5, 6]).unwrap(), self.thread.pid as u64);
        if dies {
            die();
        }
    }
}

pub fn die() -> ! {
    std::process::exit(0)
}
