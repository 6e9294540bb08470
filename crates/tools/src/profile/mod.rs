//! `profile`: where each thread's time goes, on a core or blocked, from samples of its stack.

mod counts;
mod generated;
mod locks;
mod places;
mod rows;
mod waits;

use std::ops::Range;
use std::path::PathBuf;
use std::time::Duration;

use engine::session::{Error, Outcome, Run};
use engine::{Activity, ChoosesSites, Event, Pace, Sample, Sink, Spaces, TakesSamples, Tool, Used};
use model::{Gap, GapKind};
use recording::samples::Wait;
use recording::{Measures, Record, Sampling, Unit};
use rustc_hash::FxHashMap;
use supervise::{Memory, Pid, Tracee};
use text::{Wildcard, os_text};

use self::counts::Counts;
use self::generated::Generated;
use self::locks::Locks;
use self::places::Places;
use self::rows::{Rows, Waiting};
use crate::interpreters::Interpreters;
use crate::recorder::{self, Destination, Recorder};

/// A few stacks are cut short in any run, as by a thread that woke while it was looked at. More than this share is a gap.
const NOTABLY_CUT: f64 = 0.001;

pub struct Options {
    /// Samples a second of each running thread.
    pub rate: u32,
    /// With `Some`, calls are counted in the modules that match, or with no pattern in all but the runtime libraries.
    pub counted_modules: Option<Vec<Wildcard>>,
    pub debug_folders: Vec<PathBuf>,
}

/// This must come before any other thread starts.
pub fn record(run: &Run, destination: Destination, options: Options) -> Result<Outcome, Error> {
    let Options { rate, counted_modules, debug_folders } = options;
    let (interval, measures) = (Duration::from_secs(1) / rate, Measures::of_samples(counted_modules.is_some()));
    let (rows_measures, folders) = (measures.clone(), debug_folders.clone());
    let make = |recorder: Recorder, _| {
        recorder.record(Record::Sampled(Sampling { every: interval.as_nanos() as u64, unit: Unit::Nanoseconds }));
        Profile {
            interval,
            debug_folders,
            counts: counted_modules.map(|modules| Counts::new(modules, folders, recorder.clone())),
            places: Places::new(recorder.clone()),
            rows: Rows::new(recorder.clone(), rows_measures),
            recorder,
            interpreters: Interpreters::default(),
            processes: FxHashMap::default(),
            threads: FxHashMap::default(),
            threads_begun: 0,
            last_of_program: FxHashMap::default(),
            stacks_seen: [0; 2],
        }
    };
    let conclude = |profile: Profile| profile.counts.iter().flat_map(Counts::misses).collect::<Vec<_>>();
    let (mut outcome, misses) = recorder::record(run, destination, "profile", measures, make, conclude)?;
    outcome.notices.extend(misses);
    Ok(outcome)
}

struct Profile {
    interval: Duration,
    debug_folders: Vec<PathBuf>,
    recorder: Recorder,
    counts: Option<Counts>,
    places: Places,
    rows: Rows,
    interpreters: Interpreters,
    processes: FxHashMap<Pid, Process>,
    threads: FxHashMap<Pid, Thread>,
    threads_begun: u32,
    /// By the path of an executable: the stack of the last sample of a first thread that ran it.
    last_of_program: FxHashMap<String, u32>,
    /// All, and those that are cut short.
    stacks_seen: [u64; 2],
}

struct Process {
    program: String,
    /// The ids that informer has for its threads, by those that the process has for them.
    threads: FxHashMap<Pid, Pid>,
    locks: Locks,
    names: waits::Names,
    generated: Generated,
}

struct Thread {
    number: u32,
    own_id: Pid,
    name: String,
    /// The stack at which it was last found running.
    last_running: Option<u32>,
    waiting: Option<Waiting>,
}

impl Tool for Profile {
    fn sites(&mut self) -> Option<&mut dyn ChoosesSites> {
        self.counts.as_mut().map(|counts| counts as _)
    }

    fn samples(&mut self) -> Option<&mut dyn TakesSamples> {
        Some(self)
    }

    fn on(&mut self, event: Event<'_>, _: &Spaces, out: &mut dyn Sink) {
        let is_last = matches!(event, Event::Flush { after_reading_all: true } | Event::Concluded);
        if is_last || (matches!(event, Event::Flush { .. }) && self.rows.is_due()) {
            let counts = self.counts.iter_mut().flat_map(|counts| counts.take_changed(&mut self.places, is_last));
            let counts = counts.collect();
            self.rows.write(&mut self.places, counts);
        }
        let [all, cut] = self.stacks_seen;
        if is_last && cut > 1 && cut as f64 > all as f64 * NOTABLY_CUT {
            let reason = format!(
                "{:.1}% of the stacks are cut short, by code with no unwind table or frame pointer, so callers' totals are too low.",
                100.0 * cut as f64 / all as f64
            );
            out.gap(Gap::new(GapKind::Stack, reason));
        }
        self.counts.iter_mut().for_each(|counts| counts.on(&event));
    }

    fn drain(&mut self, _: &mut dyn Sink) -> Pace {
        Pace::Idle
    }
}

impl TakesSamples for Profile {
    fn interval(&self) -> Duration {
        self.interval
    }

    fn wants_waits(&self) -> bool {
        true
    }

    fn debug_folders(&self) -> Vec<PathBuf> {
        self.debug_folders.clone()
    }

    fn thread_began(&mut self, thread @ Tracee { pid, tid }: Tracee) {
        let own_id = |tid| supervise::Status::of(tid).ok().and_then(|status| status.ids().pop()).unwrap_or(tid);
        let process = self.processes.entry(pid).or_insert_with(|| Process {
            program: thread.program_path().map(os_text).unwrap_or_default(),
            threads: FxHashMap::default(),
            locks: Locks::default(),
            names: waits::Names::default(),
            generated: Generated::new(own_id(pid)),
        });
        let (own_id, name) = (own_id(tid), thread.name().map(os_text).unwrap_or_default());
        process.threads.insert(own_id, tid);
        self.recorder.record(Record::Thread(recording::Thread { pid, tid, program: name.clone() }));
        self.threads
            .insert(tid, Thread { number: self.threads_begun, own_id, name, last_running: None, waiting: None });
        self.threads_begun += 1;
    }

    fn sampled(&mut self, sample: &Sample<'_>, out: &mut dyn Sink) {
        let Tracee { pid, tid } = sample.thread;
        let Some((thread, process)) = self.threads.get_mut(&tid).zip(self.processes.get_mut(&pid)) else { return };
        let frames = self.interpreters.weave(sample, out);
        let stack = self.places.stack_of(&frames, sample, &mut process.generated);
        self.stacks_seen[0] += 1;
        self.stacks_seen[1] += u64::from(!sample.stack.end.is_whole());
        process.locks.note_place(thread.own_id, stack, sample.memory.uncached());
        self.rows.close(thread.number, thread.waiting.take());
        let span_ns = sample.span_ns.clone();
        match sample.activity {
            Activity::Running { used, .. } => {
                self.rows.add_running(thread.number, span_ns, stack, used, true);
                thread.last_running = Some(stack);
                if sample.thread.is_leader() {
                    self.last_of_program.insert(process.program.clone(), stack);
                }
            }
            Activity::Ready { ready_ns } => {
                self.rows.add_running(thread.number, span_ns, stack, Used { cpu_ns: 0, ready_ns }, false)
            }
            Activity::Blocked { wait_ns, call } => {
                let (wait, mutex) = call
                    .map(|call| waits::describe(call, sample, &process.threads, &mut process.names))
                    .unwrap_or_default();
                let holder = mutex.and_then(|mutex| process.locks.await_mutex(mutex, sample.memory.uncached()));
                thread.waiting = Some(Waiting::new(span_ns, stack, Wait { holder, ..wait }, mutex, wait_ns));
            }
        }
    }

    fn still_waiting(&mut self, Tracee { pid, tid }: Tracee, span_ns: Range<u64>, wait_ns: u64, memory: &Memory) {
        let Some((thread, process)) = self.threads.get_mut(&tid).zip(self.processes.get_mut(&pid)) else { return };
        let Some(waiting) = &mut thread.waiting else { return };
        process.locks.note_place(thread.own_id, waiting.stack, memory);
        let holder = waiting.mutex.and_then(|mutex| process.locks.await_mutex(mutex, memory));
        self.rows.prolong(thread.number, waiting, span_ns.end, wait_ns, holder);
    }

    fn thread_finished(&mut self, tracee @ Tracee { pid, tid }: Tracee, span_ns: Range<u64>, rest: Used) {
        let Some((thread, process)) = self.threads.remove(&tid).zip(self.processes.get_mut(&pid)) else { return };
        self.rows.close(thread.number, thread.waiting);
        // Most runs of a short program get no sample, and those that do stand for them.
        let of_program = || self.last_of_program.get(&process.program).copied().filter(|_| tracee.is_leader());
        let stack = thread.last_running.or_else(of_program).unwrap_or_else(|| self.places.unsampled(&process.program));
        self.rows.add_running(thread.number, span_ns, stack, rest, false);
        // After an exec, the name is the next program's.
        let is_same_program = || tracee.program_path().is_ok_and(|path| os_text(path) == process.program);
        let name = tracee.name().map(os_text).ok().filter(|name| *name != thread.name && is_same_program());
        name.into_iter().for_each(|name| self.recorder.record(Record::ThreadName(thread.number, name)));
        process.threads.remove(&thread.own_id);
        self.places.name_late(&mut process.generated, tracee);
        if process.threads.is_empty() {
            self.processes.remove(&pid);
            self.interpreters.forget(pid);
        }
    }
}
