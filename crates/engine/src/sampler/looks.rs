//! One look at one thread.

use std::io;
use std::ops::Range;
use std::time::{Duration, Instant};

use abi::arch::{Abi, Native};
use model::{Gap, GapKind};
use supervise::arch::{RegisterSet, Registers};
use supervise::{Blocked, Memory, Pid, Scheduled, Supervisor, SystemCall, Tracee};
use text::os_text;

use super::{Host, Process, Sampler, Thread};
use crate::outside::{CodeMap, Files, Reader, Stack, Walk};
use crate::sample::{Activity, Sample, Used};
use crate::sink::Sink;
use crate::unwind::{End, Frame};

/// A thread that has slept so long gets only the cheaper look, and may have to wait for that.
const QUIET_AFTER_NS: u64 = 250_000_000;
/// A thread that a signal has stopped gives no event, so a request is not waited for for ever.
const ASK_AGAIN_AFTER: Duration = Duration::from_millis(20);
/// A thread that waits for a disk stops only afterwards, and its registers are still the same then.
const LONGEST_WAKING: Duration = Duration::from_millis(500);
/// A thread that has been off its core for less than this has not been to sleep.
const SHORTEST_SLEEP_NS: u64 = 50_000;
/// About the CPU time that a stop itself takes.
const LEAST_RUN_NS: u64 = 30_000;
const MOST_FRAMES: usize = 8192;
const READ_AHEAD: Range<u64> = 2048..64 << 10;

impl Sampler {
    /// Says whether the thread is quiet.
    pub(super) fn look(
        &mut self,
        tid: Pid,
        supervisor: &mut Supervisor,
        host: &mut dyn Host,
        out: &mut dyn Sink,
    ) -> bool {
        let (Some(thread), now_ns) = (self.threads.get_mut(&tid), self.clock.now_ns()) else { return true };
        let patience = if thread.waking.is_some() { LONGEST_WAKING } else { ASK_AGAIN_AFTER };
        if thread.asked.is_some_and(|(asked, _)| asked.elapsed() < patience) {
            return false;
        }
        let (tracee, scheduled) = (thread.tracee, thread.watch.scheduled());
        let is_unchanged = thread.blocked_ns.is_some() && thread.account.is_unchanged(scheduled);
        let is_quiet = is_unchanged && thread.blocked_ns.is_some_and(|since| now_ns - since >= QUIET_AFTER_NS);
        // One that has been woken counts nothing until it gets a core.
        match if is_quiet { Ok(None) } else { thread.watch.blocked().map(Some) } {
            Ok(Some(None)) => {
                (thread.asked, thread.waking) = (Some((Instant::now(), scheduled)), None);
                self.awaited = Some((tid, Instant::now()));
                supervisor.interrupt_running(tracee);
            }
            // That is a wait for informer.
            Ok(Some(Some(_))) if !is_unchanged && supervisor.has_report(tracee) => {}
            Ok(Some(Some(blocked))) if !is_unchanged => {
                if self.sample_blocked(tid, blocked, scheduled, None, host, out).is_none() {
                    supervisor.interrupt(tracee);
                }
            }
            Ok(_) => {
                let mut stretch = thread.account.advance(now_ns, scheduled, false);
                self.wait_on(tracee, &mut stretch.span_ns, stretch.slept_ns, host);
            }
            Err(error) => {
                closed(tracee, &error).into_iter().for_each(|gap| out.gap(gap));
                return true;
            }
        }
        is_quiet
    }

    /// Adds to the thread's last wait, and takes that time off the start of the span.
    pub(super) fn wait_on(&mut self, thread: Tracee, span_ns: &mut Range<u64>, wait_ns: u64, host: &mut dyn Host) {
        let memory = self.processes.get(&thread.pid).and_then(|process| process.memory.as_ref());
        prolong(thread, span_ns, wait_ns, memory, host);
    }

    /// `scheduled` was read first, so the next look sees it if the thread has run since. `None` if there is no sample,
    /// since the thread must be stopped for one.
    fn sample_blocked(
        &mut self,
        tid: Pid,
        blocked: Blocked,
        scheduled: Option<Scheduled>,
        registers: Option<&Registers>,
        host: &mut dyn Host,
        out: &mut dyn Sink,
    ) -> Option<()> {
        let Some(thread) = self.threads.get_mut(&tid) else { return Some(()) };
        let (tracee, now_ns, period_ns) = (thread.tracee, self.clock.now_ns(), self.rounds.period.as_nanos() as u64);
        let Some(Process { memory: Some(memory), code, .. }) =
            self.processes.get_mut(&tracee.pid).filter(|_| self.wants_waits)
        else {
            let (mut span_ns, [before, _]) = thread.begin_wait(now_ns, period_ns, scheduled);
            self.wait_on(tracee, &mut span_ns, before, host);
            return Some(());
        };
        let memory = &Reader::new(memory, blocked.stack, thread.read_ahead(blocked.stack.0));
        let is_restarted = blocked.call.is_some_and(|call| call.number == libc::SYS_restart_syscall);
        let is_resumed = thread.woken.take() == Some((blocked, scheduled.map(|now| now.turns.wrapping_sub(1))));
        let is_taken_up = |(_, stack): &&(SystemCall, Stack)| {
            let is_there = stack.frames.first().is_some_and(|frame| frame.positions[0].1 == blocked.stack);
            code.is_in_vdso(blocked.instruction) || ((is_restarted || is_resumed) && is_there)
        };
        let (call, stack) = match thread.in_call.as_ref().filter(is_taken_up) {
            Some((call, stack)) => (Some(*call), stack.clone()),
            None => {
                let frame = Frame::innermost_at(blocked.instruction, blocked.stack);
                let mut frame = match registers {
                    Some(registers) => Frame::innermost(registers.by_dwarf_number()),
                    None => blocked.call.map_or(frame, |call| frame.with_arguments_of_call(call.arguments)),
                };
                frame.move_to(blocked.instruction, blocked.stack);
                (blocked.call, thread.walk(frame, MOST_FRAMES, code, &mut self.files, memory, host))
            }
        };
        let lacks_link = Native::HAS_LINK_REGISTER && stack.frames.len() == 1 && !stack.end.is_whole();
        if thread.waking.take().is_none()
            && lacks_link
            && !is_resumed
            && !is_restarted
            && !code.is_in_vdso(blocked.instruction)
        {
            (thread.asked, thread.waking) = (Some((Instant::now(), scheduled)), Some(blocked));
            return None;
        }
        let (mut span_ns, [before, wait_ns]) = thread.begin_wait(now_ns, period_ns, scheduled);
        prolong(tracee, &mut span_ns, before, Some(memory.uncached()), host);
        // It may have woken, and changed its stack, during the walk.
        let has_moved = || thread.watch.scheduled() != scheduled || thread.watch.blocked().ok() != Some(Some(blocked));
        let earlier = thread.in_call.as_ref().map(|(_, stack)| stack).filter(|earlier| {
            earlier.frames.first().is_some_and(|frame| frame.positions[0] == (blocked.instruction, blocked.stack))
        });
        let stack = earlier.filter(|_| !stack.end.is_whole() && has_moved()).cloned().unwrap_or(stack);
        let activity = Activity::Blocked { wait_ns, call };
        let sample = Sample { thread: tracee, span_ns, activity, stack: &stack, memory, code };
        host.tool().into_iter().for_each(|tool| tool.sampled(&sample, out));
        thread.in_call = call.map(|call| (call, stack));
        if registers.is_some() {
            thread.woken = Some((blocked, scheduled.map(|now| now.turns)));
            thread.account.resume(self.clock.now_ns());
        }
        Some(())
    }

    pub(super) fn sample_stopped(&mut self, tid: Pid, host: &mut dyn Host, out: &mut dyn Sink) {
        let Some(thread) = self.threads.get_mut(&tid) else { return };
        let Some((_, when_asked)) = thread.asked.take() else { return };
        // A thread that does not answer has been killed.
        let (tracee, Ok(registers)) = (thread.tracee, thread.tracee.registers()) else { return };
        let scheduled = thread.watch.scheduled();
        // A call that is to be made again may have taken the thread back by one instruction.
        let is_still_there =
            |it: &Blocked| it.stack == registers.stack() && it.instruction - registers.instruction().0 <= 4;
        if let Some(blocked) = thread.waking.filter(is_still_there) {
            self.sample_blocked(tid, blocked, scheduled, Some(&registers), host, out);
            return;
        }
        let mut stretch = thread.account.advance(self.clock.now_ns(), scheduled, true);
        let call = registers.system_call().map(|number| SystemCall { number, arguments: registers.arguments() });
        let had_no_core = when_asked.zip(scheduled).is_some_and(|(then, now)| then.turns != now.turns);
        // It may not have moved since its last stop, or since a sleep, which says nothing of where it spends its time.
        let has_not_moved = thread.has_stopped
            || thread.account.unclaimed.cpu_ns < LEAST_RUN_NS
            || (call.is_some() && stretch.slept_ns >= SHORTEST_SLEEP_NS);
        let cpu_ns = match had_no_core && has_not_moved {
            true => None,
            false => thread.skid.allow(thread.account.unclaimed.cpu_ns, call.is_some(), tracee),
        };
        let (period_ns, was_blocked) = (self.rounds.period.as_nanos() as u64, thread.blocked_ns.take().is_some());
        let [before, _] = stretch.waits(period_ns, was_blocked, false);
        let has_paused = was_blocked || stretch.slept_ns >= SHORTEST_SLEEP_NS || !thread.is_sampled;
        let worth_ns = if has_paused { stretch.on_core(period_ns) } else { cpu_ns.unwrap_or(0) };
        thread.is_sampled = true;
        self.wait_on(tracee, &mut stretch.span_ns, before, host);
        let Some((thread, Process { memory: Some(memory), code, .. })) =
            self.threads.get_mut(&tid).zip(self.processes.get_mut(&tracee.pid))
        else {
            return;
        };
        let ready_ns = std::mem::take(&mut thread.account.unclaimed.ready_ns);
        thread.account.unclaimed.cpu_ns -= cpu_ns.unwrap_or(0);
        let activity = cpu_ns.map_or(Activity::Ready { ready_ns }, |cpu_ns| Activity::Running {
            used: Used { cpu_ns, ready_ns },
            worth_ns,
            registers: &registers,
        });
        let memory = &Reader::new(memory, registers.stack(), thread.read_ahead(registers.stack().0));
        let (frame, most) =
            (Frame::innermost(registers.by_dwarf_number()), if registers.is_64_bit() { MOST_FRAMES } else { 1 });
        let mut stack = thread.walk(frame, most, code, &mut self.files, memory, host);
        stack.end = if registers.is_64_bit() { stack.end } else { End::NoRule };
        let sample = Sample { thread: tracee, span_ns: stretch.span_ns, activity, stack: &stack, memory, code };
        host.tool().into_iter().for_each(|tool| tool.sampled(&sample, out));
        if let Some(call) = call.filter(|call| call.number != libc::SYS_restart_syscall) {
            thread.in_call = Some((call, stack));
        }
        thread.account.resume(self.clock.now_ns());
    }
}

fn prolong(thread: Tracee, span_ns: &mut Range<u64>, wait_ns: u64, memory: Option<&Memory>, host: &mut dyn Host) {
    if let Some((tool, memory)) = host.tool().zip(memory).filter(|_| wait_ns > 0) {
        tool.still_waiting(thread, span_ns.start..span_ns.start + wait_ns, wait_ns, memory);
        span_ns.start += wait_ns;
    }
}

impl Thread {
    /// Gives the time since the last look, and the parts of it for the last wait and for this one.
    fn begin_wait(&mut self, now_ns: u64, period_ns: u64, scheduled: Option<Scheduled>) -> (Range<u64>, [u64; 2]) {
        let stretch = self.account.advance(now_ns, scheduled, false);
        let waits = stretch.waits(period_ns, self.blocked_ns.replace(now_ns).is_some(), true);
        self.asked = None;
        (stretch.span_ns, waits)
    }

    fn read_ahead(&self, stack: u64) -> usize {
        Some(self.stack_top.wrapping_sub(stack).wrapping_add(8))
            .filter(|&used| used < 1 << 24)
            .unwrap_or(0)
            .clamp(READ_AHEAD.start, READ_AHEAD.end) as usize
    }

    fn walk(
        &mut self,
        frame: Frame,
        most_frames: usize,
        code: &mut CodeMap,
        files: &mut Files,
        memory: &Reader<'_>,
        host: &dyn Host,
    ) -> Stack {
        let thread = self.tracee;
        let in_program = &|position, memory: &_| host.position_in_program(thread.tid, position, memory);
        let stack = Walk { thread, code, files, memory, in_program, most_frames, may_guess: true }.from(frame);
        if !stack.end.is_whole() {
            let last = stack
                .frames
                .last()
                .map(|frame| (frame.address.shown(), frame.in_file().map(|(it, at)| (&it.elf.path, at.shown()))));
            log::debug!("a stack of thread {} ends at {last:?}: {:?}", thread.tid, stack.end);
        }
        self.stack_top = stack.frames.last().map_or(0, |frame| frame.positions[1].1.0);
        stack
    }
}

/// `None` if the thread has only gone.
fn closed(thread: Tracee, error: &io::Error) -> Option<Gap> {
    let name = thread.name().ok().filter(|_| error.kind() == io::ErrorKind::PermissionDenied)?;
    let reason =
        format!("{} has closed itself to debuggers, so its stacks and waits are missing from then on.", os_text(name));
    Some(Gap::new(GapKind::Process, reason).in_process(thread.pid))
}
