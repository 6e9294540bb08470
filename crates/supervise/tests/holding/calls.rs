//! A call is cut by just the signals that cut it alone, and otherwise ends on time.

use std::io::{self, Read, Write};
use std::os::fd::AsRawFd;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::time::{Duration, Instant};

use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, sigaction};
use nix::sys::signalfd::{SfdFlags, SignalFd};

use crate::Case;
use crate::tracer::{Tracer, announce, die, slowdown};

/// Long enough for a wait that starts anew halfway to be told from one on a busy machine.
pub const WAIT: Duration = Duration::from_secs(3);
const MUCH: usize = 1 << 20;

static HANDLED: AtomicU32 = AtomicU32::new(0);

pub fn cases() -> Vec<Case> {
    let mut cases = vec![
        Case::new("a_timeout_runs_on_through_wake_ups", timed_poll, |it| {
            it.await_call();
            it.keep_waking();
        }),
        Case::new("a_timeout_runs_on_through_an_injection", timed_poll, inject_halfway),
        Case::new("a_sleep_runs_on_through_an_injection", timed_sleep, inject_halfway),
        Case::new("a_timeout_runs_on_if_the_tracer_dies_in_an_injection", timed_poll, die_halfway),
        Case::new("a_sleep_runs_on_if_the_tracer_dies_in_an_injection", timed_sleep, die_halfway),
        Case::new("a_timeout_runs_on_after_a_release", timed_poll, |it| {
            go_halfway(it);
            it.supervisor.finish();
        }),
        Case::new("a_write_goes_on_if_the_tracer_dies", whole_write, |it| {
            it.await_call();
            it.wake();
            it.await_sleep();
            die();
        }),
        Case::new("a_stop_and_a_continue_cut_a_wait", cut_poll, |it| {
            it.await_call();
            it.send(libc::SIGSTOP);
            it.run_until(|it, _| it.supervisor.is_stopped_by_signal(it.thread));
            it.send(libc::SIGWINCH);
            it.send(libc::SIGCONT);
        }),
        Case::new("a_handler_that_restarts_calls_does_not_cut_a_read", restarted_read, signal_in_injection),
        Case::new("a_wait_is_mended_after_one_that_a_handler_has_cut", cut_and_timed_polls, |it| {
            signal_in_call(it);
            it.keep_waking();
        }),
        Case::new("only_handlers_cut_calls_in_a_storm", calls_in_storm, storm),
    ];
    let programs: [(fn(), _); 3] = [
        (
            cut_poll,
            [
                "a_handler_cuts_a_poll",
                "a_handler_cuts_a_woken_poll",
                "a_handler_cuts_a_poll_after_an_injection",
                "a_handler_cuts_a_poll_at_a_release",
            ],
        ),
        (
            cut_read,
            [
                "a_handler_cuts_a_read",
                "a_handler_cuts_a_woken_read",
                "a_handler_cuts_a_read_after_an_injection",
                "a_handler_cuts_a_read_at_a_release",
            ],
        ),
        (
            cut_write,
            [
                "a_handler_cuts_a_write",
                "a_handler_cuts_a_woken_write",
                "a_handler_cuts_a_write_after_an_injection",
                "a_handler_cuts_a_write_at_a_release",
            ],
        ),
    ];
    let tracers: [fn(&mut Tracer); 4] = [signal_in_call, signal_after_wake_up, signal_in_injection, signal_at_release];
    for (program, names) in programs {
        cases.extend(names.into_iter().zip(tracers).map(|(name, tracer)| Case::new(name, program, tracer)));
    }
    cases
}

fn go_halfway(tracer: &mut Tracer) {
    tracer.await_call();
    tracer.run_for(WAIT / 2);
}

fn inject_halfway(tracer: &mut Tracer) {
    go_halfway(tracer);
    for _ in 0..2 {
        tracer.freeze();
        tracer.inject(false);
        tracer.supervisor.thaw();
        tracer.run_for(Duration::from_millis(20));
    }
}

fn die_halfway(tracer: &mut Tracer) {
    go_halfway(tracer);
    tracer.freeze();
    tracer.inject(true);
}

fn signal_in_call(tracer: &mut Tracer) {
    tracer.await_call();
    tracer.send(libc::SIGUSR1);
}

fn signal_after_wake_up(tracer: &mut Tracer) {
    tracer.await_call();
    tracer.wake();
    tracer.await_sleep();
    tracer.send(libc::SIGUSR1);
}

fn signal_in_injection(tracer: &mut Tracer) {
    tracer.await_call();
    tracer.freeze();
    tracer.send(libc::SIGUSR1);
    tracer.inject(false);
    tracer.supervisor.thaw();
}

fn signal_at_release(tracer: &mut Tracer) {
    tracer.await_call();
    tracer.freeze();
    tracer.send(libc::SIGUSR1);
    tracer.supervisor.finish();
}

/// The handler leaves an ignored signal pending, for which the thread stops just as the handler has returned.
fn catch(flags: SaFlags) {
    extern "C" fn handle(_: i32) {
        HANDLED.fetch_add(1, SeqCst);
        // SAFETY: both are async-signal-safe.
        unsafe {
            libc::raise(libc::SIGWINCH);
            libc::getppid();
        }
    }
    let action = SigAction::new(SigHandler::Handler(handle), flags, SigSet::all());
    // SAFETY: the handler touches only an atomic variable.
    unsafe { sigaction(Signal::SIGUSR1, &action) }.unwrap();
}

pub fn new_poll() -> i32 {
    // SAFETY: it passes no memory.
    unsafe { libc::epoll_create1(0) }
}

fn poll(descriptor: i32, milliseconds: i32) -> Result<i32, i32> {
    let mut event = libc::epoll_event { events: 0, u64: 0 };
    // SAFETY: there is room for one event.
    let result = unsafe { libc::epoll_wait(descriptor, &raw mut event, 1, milliseconds) };
    if result < 0 { Err(nix::errno::Errno::last_raw()) } else { Ok(result) }
}

pub fn on_time(wait: impl FnOnce()) {
    announce();
    let start = Instant::now();
    wait();
    let took = start.elapsed();
    // Under emulation a wake-up takes so long that the tracer cannot tell when the wait began.
    assert!(took >= WAIT && (took < WAIT * 4 / 3 || slowdown() > 1), "it took {took:?}");
}

fn timed_poll() {
    let descriptor = new_poll();
    on_time(|| assert_eq!(poll(descriptor, WAIT.as_millis() as i32), Ok(0)));
}

fn timed_sleep() {
    // SAFETY: it passes no memory.
    on_time(|| assert_eq!(unsafe { libc::usleep(WAIT.as_micros() as u32) }, 0));
}

fn cut_poll() {
    catch(SaFlags::SA_RESTART);
    let descriptor = new_poll();
    announce();
    assert_eq!(poll(descriptor, -1), Err(libc::EINTR));
}

fn cut_and_timed_polls() {
    catch(SaFlags::empty());
    let descriptor = new_poll();
    announce();
    let results = [(); 2].map(|()| poll(descriptor, WAIT.as_millis() as i32));
    assert_eq!(results, [Err(libc::EINTR), Ok(0)]);
}

fn cut_read() {
    catch(SaFlags::empty());
    let (mut reader, _writer) = io::pipe().unwrap();
    announce();
    assert_eq!(reader.read(&mut [0]).unwrap_err().kind(), io::ErrorKind::Interrupted);
}

fn restarted_read() {
    catch(SaFlags::SA_RESTART);
    let (mut reader, mut writer) = io::pipe().unwrap();
    later(move || writer.write_all(&[7]).unwrap());
    announce();
    assert_eq!(reader.read(&mut [0; 2]).unwrap(), 1);
}

fn cut_write() {
    catch(SaFlags::SA_RESTART);
    let ((_reader, mut writer), data) = (io::pipe().unwrap(), vec![0; 4 * MUCH]);
    // SAFETY: it passes no memory.
    let room = unsafe { libc::fcntl(writer.as_raw_fd(), libc::F_GETPIPE_SZ) };
    announce();
    assert_eq!(writer.write(&data).unwrap(), room as usize);
}

fn whole_write() {
    let ((mut reader, mut writer), data) =
        (io::pipe().unwrap(), (0..4 * MUCH).map(|at| (at % 251) as u8).collect::<Vec<_>>());
    let draining = later(move || {
        let mut received = Vec::new();
        reader.read_to_end(&mut received).map(|_| received).unwrap()
    });
    announce();
    assert_eq!(writer.write(&data).unwrap(), data.len());
    drop(writer);
    assert!(draining.join().unwrap() == data);
}

/// Each kind of stop follows each other kind, at once or after a pause. SIGUSR2 tells the program of the end.
fn storm(tracer: &mut Tracer) {
    tracer.await_announcement();
    let (start, mut random) = (Instant::now(), 0x2545_f491_u32);
    while start.elapsed() < 2 * WAIT {
        random = random.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
        match random >> 29 {
            0 | 1 => tracer.send(libc::SIGUSR1),
            2 | 3 => tracer.send(libc::SIGWINCH),
            4..=6 => tracer.supervisor.interrupt(tracer.thread),
            _ => {
                tracer.freeze();
                tracer.inject(false);
                tracer.supervisor.thaw();
            }
        }
        for _ in 0..(random >> 20) % 12 {
            tracer.supervisor.next(Duration::from_micros(200));
        }
    }
    tracer.send(libc::SIGUSR2);
}

fn calls_in_storm() {
    catch(SaFlags::empty());
    let ((mut reader, mut writer), data) =
        (io::pipe().unwrap(), (0..251 * 1000).map(|at| (at % 251) as u8).collect::<Vec<_>>());
    let draining = on_quiet_thread(move || {
        let (mut piece, mut received) = ([0; 16 << 10], 0);
        while let length @ 1.. = reader.read(&mut piece).unwrap() {
            assert_eq!([piece[0], piece[length - 1]], [received, received + length - 1].map(|at| (at % 251) as u8));
            received += length;
            std::thread::sleep(Duration::from_micros(300));
        }
        received
    });
    SigSet::from(Signal::SIGUSR2).thread_block().unwrap();
    let ending = SignalFd::with_flags(&Signal::SIGUSR2.into(), SfdFlags::SFD_NONBLOCK).unwrap();
    let (descriptor, mut sent) = (new_poll(), 0);
    announce();
    while ending.read_signal().unwrap().is_none() {
        let handled = HANDLED.load(SeqCst);
        let polled = poll(descriptor, 3);
        assert!(polled == Ok(0) || (polled == Err(libc::EINTR) && HANDLED.load(SeqCst) != handled), "{polled:?}");
        let (handled, rest) = (HANDLED.load(SeqCst), &data[sent % 251..]);
        let written =
            writer.write(rest).inspect_err(|error| assert_eq!(error.kind(), io::ErrorKind::Interrupted)).unwrap_or(0);
        assert!(written == rest.len() || HANDLED.load(SeqCst) != handled, "only {written} bytes");
        sent += written;
    }
    drop(writer);
    assert_eq!(draining.join().unwrap(), sent);
    assert!(HANDLED.load(SeqCst) > 0);
}

fn later<T: Send + 'static>(act: impl FnOnce() -> T + Send + 'static) -> std::thread::JoinHandle<T> {
    on_quiet_thread(|| {
        std::thread::sleep(WAIT / 2);
        act()
    })
}

/// On a thread that takes no signals.
fn on_quiet_thread<T: Send + 'static>(act: impl FnOnce() -> T + Send + 'static) -> std::thread::JoinHandle<T> {
    let before = SigSet::all().thread_swap_mask(nix::sys::signal::SigmaskHow::SIG_BLOCK).unwrap();
    let thread = std::thread::spawn(act);
    before.thread_set_mask().unwrap();
    thread
}
