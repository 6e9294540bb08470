//! The Firefox Profiler's processed format: each thread's samples in time, with a last frame for what it waited on.

use std::io::{self, Write};
use std::time::{Duration, SystemTime};

use fxprof_processed_profile::{
    CategoryColor, CategoryHandle, CpuDelta, Frame, FrameFlags, FrameInfo, Profile, SamplingInterval, StackHandle,
    ThreadHandle, Timestamp,
};
use query::merge::Recordings;
use query::{Contents, Error};
use recording::samples::Sample;
use recording::{Measures, Stack};
use rustc_hash::FxHashMap;

use super::{TITLE_WIDTH, WAITING_FOR_A_CORE, wait_remark};

struct Writer {
    profile: Profile,
    /// For running, blocked, and waiting for a core.
    categories: [CategoryHandle; 3],
}

/// The threads of one recording.
struct Threads<'a> {
    contents: &'a Contents,
    delay_ns: u64,
    interval_ns: u64,
    handles: Vec<ThreadHandle>,
    /// By the numbers of a thread and of a stack.
    stacks: FxHashMap<(u32, u32), Option<StackHandle>>,
    /// By thread and category: the time that has not yet made a whole sample.
    left_over: FxHashMap<(u32, usize), i64>,
}

pub(super) fn write(recordings: &mut Recordings, out: &mut dyn Write) -> Result<(), Error> {
    let mut writer = None;
    for index in 0..recordings.runs.len() {
        let contents = recordings.read(index, |_, _| Ok(()))?;
        let interval_ns =
            contents.sampling.filter(|_| contents.has_samples() && recordings.measures.source == contents.source());
        let interval_ns = interval_ns.map(|sampling| sampling.every.max(1)).ok_or_else(|| {
            Error::Refused("this format holds samples, and the recording has none\n  Record with `informer profile`, or export to perfetto.".into())
        })?;
        let run = &recordings.runs[index];
        let writer =
            writer.get_or_insert_with(|| Writer::new(recordings, run.start.unix_time_ns - run.delay_ns, interval_ns));
        let handles = writer.add_threads(&contents, run.delay_ns, (recordings.runs.len() > 1).then_some(&run.label));
        let (stacks, left_over) = Default::default();
        let mut threads =
            Threads { contents: &contents, delay_ns: run.delay_ns, interval_ns, handles, stacks, left_over };
        recordings.read_samples(index, &contents, |sample| {
            threads.add(&sample, writer);
            Ok(())
        })?;
    }
    Ok(writer.map_or(Ok(()), |writer| serde_json::to_writer(out, &writer.profile).map_err(io::Error::from))?)
}

impl Writer {
    fn new(recordings: &Recordings, unix_time_ns: u64, interval_ns: u64) -> Self {
        let start = SystemTime::UNIX_EPOCH + Duration::from_nanos(unix_time_ns);
        let mut profile =
            Profile::new(&recordings.command(TITLE_WIDTH), start.into(), SamplingInterval::from_nanos(interval_ns));
        profile.set_symbolicated(true);
        let kinds = [
            ("Running", CategoryColor::Yellow),
            ("Blocked", CategoryColor::LightBlue),
            ("Waiting for a core", CategoryColor::Red),
        ];
        Self { categories: kinds.map(|(name, colour)| profile.add_category(name, colour)), profile }
    }

    fn add_threads(&mut self, contents: &Contents, delay_ns: u64, label: Option<&String>) -> Vec<ThreadHandle> {
        let (mut processes, start) = (FxHashMap::default(), Timestamp::from_nanos_since_reference(delay_ns));
        let add = |(number, thread): (u32, &recording::Thread)| {
            let is_first = thread.pid == thread.tid;
            // An exec makes another process of it, with the same id.
            if is_first || !processes.contains_key(&thread.pid) {
                let name = label.map_or(thread.program.clone(), |label| format!("{label}: {}", thread.program));
                processes.insert(thread.pid, self.profile.add_process(&name, thread.pid as u32, start));
            }
            let handle = self.profile.add_thread(processes[&thread.pid], thread.tid as u32, start, is_first);
            self.profile.set_thread_name(handle, contents.thread_name(number));
            handle
        };
        (0..).zip(&contents.threads).map(add).collect()
    }

    fn extend(
        &mut self,
        thread: ThreadHandle,
        caller: Option<StackHandle>,
        name: &str,
        category: usize,
    ) -> Option<StackHandle> {
        let (frame, category_pair) = (Frame::Label(self.profile.intern_string(name)), self.categories[category].into());
        let frame = self.profile.intern_frame(thread, FrameInfo { frame, category_pair, flags: FrameFlags::empty() });
        Some(self.profile.intern_stack(thread, caller, frame))
    }
}

impl Threads<'_> {
    fn stack(&mut self, thread: u32, stack: u32, writer: &mut Writer) -> Option<StackHandle> {
        let (stacks, handle) = (&self.contents.stacks, self.handles[thread as usize]);
        let callers = std::iter::successors(Some(stack), |&stack| Some(stacks.list[stack as usize].0));
        let new: Vec<_> =
            callers.take_while(|&stack| stack != 0 && !self.stacks.contains_key(&(thread, stack))).collect();
        for number in new.into_iter().rev() {
            let Stack(caller, place) = stacks.list[number as usize];
            let caller = self.stacks.get(&(thread, caller)).copied().flatten();
            let whole =
                stacks.lines_at(place).rev().fold(caller, |caller, line| writer.extend(handle, caller, line.name(), 0));
            self.stacks.insert((thread, number), whole);
        }
        self.stacks.get(&(thread, stack)).copied().flatten()
    }

    /// The format weighs in whole samples, so a time is rounded, and what is left goes to the thread's next.
    fn add(&mut self, sample: &Sample, writer: &mut Writer) {
        let (measures, handle) = (&self.contents.start.measures, self.handles[sample.thread as usize]);
        let stack = self.stack(sample.thread, sample.stack, writer);
        let moment = |time_ns: u64| Timestamp::from_nanos_since_reference(time_ns.saturating_add(self.delay_ns));
        for (category, key) in [&*measures.list[0].key, Measures::WAIT_KEY, Measures::READY_KEY].into_iter().enumerate()
        {
            let time_ns = measures.weight(key, &sample.weights);
            let left = self.left_over.entry((sample.thread, category)).or_default();
            *left = left.saturating_add_unsigned(time_ns);
            let weight = if time_ns == 0 { 0 } else { (*left as f64 / self.interval_ns as f64).round() as i32 };
            *left = left.saturating_sub(i64::from(weight).saturating_mul(self.interval_ns as i64));
            let stack = match (category, sample.wait) {
                _ if time_ns == 0 || (weight == 0 && category > 0) => continue,
                (0, _) => stack,
                (1, Some(wait)) => {
                    writer.extend(handle, stack, &wait_remark(&self.contents.samples.waits[wait as usize]), category)
                }
                _ => writer.extend(handle, stack, WAITING_FOR_A_CORE, category),
            };
            // The viewer draws from one sample to the next, so a long wait has one at each end.
            let at_start = i32::from(category == 1 && weight > 1);
            if at_start > 0 {
                writer.profile.add_sample(handle, moment(sample.start_ns), stack, CpuDelta::ZERO, at_start);
            }
            let cpu = CpuDelta::from_nanos(if category == 0 { time_ns } else { 0 });
            writer.profile.add_sample(handle, moment(sample.end_ns()), stack, cpu, weight - at_start);
        }
    }
}
