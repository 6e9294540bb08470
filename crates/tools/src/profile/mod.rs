//! `profile`: where each thread's time goes, on a core or blocked, from samples of its stack.

mod counts;
mod doubts;
mod generated;
mod locks;
mod places;
mod rows;
mod shares;
mod waits;

use std::ops::Range;
use std::path::PathBuf;
use std::time::Duration;

use engine::session::{Error, Outcome, Run};
use engine::{Activity, ChoosesSites, Event, Pace, Sample, Sink, Spaces, TakesSamples, Tool, Used};
use recording::samples::Wait;
use recording::{Measures, Record, Sampling, Unit};
use rustc_hash::FxHashMap;
use supervise::{Memory, Pid, Tracee};
use text::{Wildcard, os_text};

use self::counts::Counts;
use self::doubts::Doubts;
use self::generated::Generated;
use self::locks::Locks;
use self::places::Places;
use self::rows::{Rows, Waiting};
use self::shares::{Pool, Portion, Reserve, Unsampled};
use crate::interpreters::Interpreters;
use crate::recorder::{self, Destination, Recorder};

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
            pools: FxHashMap::default(),
            doubts: Doubts::default(),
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
    /// By the path of an executable.
    pools: FxHashMap<String, Pool>,
    doubts: Doubts,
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
    reserve: Reserve,
    waiting: Option<Waiting>,
}

impl Profile {
    fn settle_pools(&mut self, is_last: bool) {
        for (program, mut pool) in self.pools.extract_if(|_, pool| is_last || pool.is_ripe()) {
            for (Unsampled { thread, span_ns, used }, mut portions) in pool.settle() {
                let cpu_ns = used.cpu_ns - portions.iter().map(|portion| portion.cpu_ns).sum::<u64>();
                if cpu_ns > 0 || portions.is_empty() {
                    portions.push(Portion { stack: self.places.unsampled(&program), cpu_ns, worth_ns: cpu_ns });
                }
                self.rows.add_rest(thread, span_ns, portions, used.ready_ns);
            }
        }
    }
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
            self.settle_pools(is_last);
            let counts = self.counts.iter_mut().flat_map(|counts| counts.take_changed(&mut self.places, is_last));
            let counts = counts.collect();
            self.rows.write(&mut self.places, counts);
        }
        if is_last {
            std::mem::take(&mut self.doubts).gaps(self.interval).into_iter().for_each(|gap| out.gap(gap));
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
        self.threads.insert(
            tid,
            Thread { number: self.threads_begun, own_id, name, reserve: Reserve::default(), waiting: None },
        );
        self.threads_begun += 1;
    }

    fn sampled(&mut self, sample: &Sample<'_>, out: &mut dyn Sink) {
        let Tracee { pid, tid } = sample.thread;
        let Some((thread, process)) = self.threads.get_mut(&tid).zip(self.processes.get_mut(&pid)) else { return };
        let frames = self.interpreters.weave(sample, out);
        let stack = self.places.stack_of(&frames, sample, &mut process.generated);
        self.doubts.note_stack(sample.stack.end);
        process.locks.note_place(thread.own_id, stack, sample.memory.uncached());
        self.rows.close(thread.number, thread.waiting.take());
        let span_ns = sample.span_ns.clone();
        match sample.activity {
            Activity::Running { used, worth_ns, .. } => {
                let cpu_ns = Reserve::unseen_ns(used.cpu_ns, worth_ns);
                if cpu_ns > 0 {
                    let portion = Portion { stack: self.places.unsampled(&process.program), cpu_ns, worth_ns };
                    self.rows.add_running(thread.number, span_ns.start..span_ns.start, portion, 0, false);
                }
                let portion = thread.reserve.take(stack, used.cpu_ns - cpu_ns, worth_ns);
                self.rows.add_running(thread.number, span_ns, portion, used.ready_ns, true);
                (self.doubts.samples, self.doubts.cpu_ns) = (self.doubts.samples + 1, self.doubts.cpu_ns + used.cpu_ns);
            }
            Activity::Ready { ready_ns } => {
                let portion = Portion { stack, cpu_ns: 0, worth_ns: 0 };
                self.rows.add_running(thread.number, span_ns, portion, ready_ns, false)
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
        self.doubts.cpu_ns += rest.cpu_ns;
        let pool = self.pools.entry(process.program.clone()).or_default();
        match thread.reserve.close(rest.cpu_ns, pool) {
            none if none.is_empty() => pool.unsampled.push(Unsampled { thread: thread.number, span_ns, used: rest }),
            portions => self.rows.add_rest(thread.number, span_ns, portions, rest.ready_ns),
        }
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
