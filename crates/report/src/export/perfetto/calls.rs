//! A track for each thread, with a slice for each call and an instant for each line of output.

use query::walk::{Step, Walker};
use query::{Contents, Error};
use recording::Chunk;
use rustc_hash::{FxHashMap, FxHashSet};

use super::Packets;
use super::schema::{
    self, Annotation, EventName, InternedData, Packet, ProcessDescriptor, ThreadDescriptor, TrackDescriptor, TrackEvent,
};
use crate::export::lines::{Line, Lines};
use crate::export::{signal_remark, unusual_end};
use crate::values::{arguments_text, result_text};

/// Above any id that Linux gives.
const FIRST_MADE_UP_ID: i32 = 1 << 22;

/// The viewer knows processes and threads by their ids, which two hosts may both use. The later then gets another.
#[derive(Default)]
pub(super) struct Ids {
    taken: FxHashSet<i32>,
    of_recording: FxHashMap<i32, i32>,
}

impl Ids {
    fn unique(&mut self, id: i32) -> i32 {
        *self.of_recording.entry(id).or_insert_with(|| {
            let made_up = FIRST_MADE_UP_ID + self.taken.len() as i32;
            [id, made_up].into_iter().find(|&id| self.taken.insert(id)).unwrap_or(made_up)
        })
    }
}

#[derive(Default)]
struct Thread {
    track_uuid: u64,
    lines: Lines,
    /// The event that is not written yet, since the next may add to it.
    held: Option<(u64, TrackEvent)>,
    result: Option<String>,
}

/// The threads of one recording.
pub(super) struct Calls<'a> {
    label: Option<String>,
    ids: &'a mut Ids,
    /// By process id, and thread id if it is a thread's. A thread keeps its track across an exec.
    tracks: FxHashMap<(i32, Option<i32>), u64>,
    threads: Vec<Thread>,
    walker: Walker,
    functions_named: usize,
    slices: u64,
}

impl<'a> Calls<'a> {
    pub fn new(label: Option<String>, ids: &'a mut Ids) -> Self {
        ids.of_recording.clear();
        let (tracks, threads, walker) = Default::default();
        Self { label, ids, tracks, threads, walker, functions_named: 0, slices: 0 }
    }

    fn describe_what_is_new(&mut self, contents: &Contents, packets: &mut Packets) {
        let functions = (1..).zip(&contents.functions).skip(self.functions_named);
        let event_names: Vec<_> =
            functions.map(|(iid, function)| EventName { iid, name: function.name.clone() }).collect();
        self.functions_named += event_names.len();
        if !event_names.is_empty() {
            let interned_data = Some(InternedData { event_names }.into());
            packets.add(Packet { interned_data, sequence_flags: schema::NEEDS_STATE, ..Packet::default() });
        }
        for known in &contents.threads[self.threads.len()..] {
            let (pid, tid, thread_name) = (
                self.ids.unique(known.pid),
                self.ids.unique(known.tid),
                contents.thread_name(self.threads.len() as u32).to_owned(),
            );
            let process_name =
                self.label.as_ref().map_or(known.program.clone(), |label| format!("{label}: {}", known.program));
            let mut describe = |tid: Option<i32>, track: TrackDescriptor| {
                let uuid = self.tracks.entry((pid, tid)).or_default();
                *uuid = packets.track(TrackDescriptor { uuid: *uuid, ..track });
                *uuid
            };
            let (process, thread) =
                (Some(ProcessDescriptor { pid, process_name }), Some(ThreadDescriptor { pid, tid, thread_name }));
            let parent_uuid = describe(None, TrackDescriptor { process, ..TrackDescriptor::default() });
            let track_uuid = describe(Some(tid), TrackDescriptor { thread, parent_uuid, ..TrackDescriptor::default() });
            self.threads.push(Thread { track_uuid, ..Thread::default() });
        }
    }

    /// By the numbers of the threads.
    pub fn tracks_of_threads(&mut self, contents: &Contents, packets: &mut Packets) -> Vec<u64> {
        self.describe_what_is_new(contents, packets);
        self.threads.iter().map(|thread| thread.track_uuid).collect()
    }

    pub fn add(&mut self, contents: &Contents, chunk: &Chunk, packets: &mut Packets) -> Result<(), Error> {
        self.describe_what_is_new(contents, packets);
        let (walk, mut written) = (self.walker.resume(contents, chunk)?, Ok(()));
        let thread = &mut self.threads[walk.thread];
        let decoded = walk.for_each(|time_ns, step| {
            if written.is_ok() {
                self.slices += u64::from(matches!(step, Step::Enter { call, is_tail_call: false } if !call.is_resumed));
                thread.add(time_ns, step, contents, packets);
                written = packets.write_if_full();
            }
        });
        written?;
        Ok(decoded?)
    }

    /// Ends the slices of a cut recording at their thread's last event. Gives the number of calls.
    pub fn finish(mut self, contents: &Contents, packets: &mut Packets) -> u64 {
        for (number, mut thread) in self.threads.into_iter().enumerate() {
            thread.release(packets);
            thread.lines.rest().iter().for_each(|line| print(thread.track_uuid, line, contents, packets));
            self.walker.finish(number, |time_ns, step| thread.add(time_ns, step, contents, packets));
        }
        self.slices
    }
}

fn instant(track_uuid: u64, category: &str, name: String) -> TrackEvent {
    TrackEvent {
        kind: schema::INSTANT,
        track_uuid,
        categories: vec![category.into()],
        name: Some(name),
        ..TrackEvent::default()
    }
}

fn print(track_uuid: u64, line: &Line, contents: &Contents, packets: &mut Packets) {
    packets.event(line.time_ns, instant(track_uuid, contents.stream_name(line.descriptor), line.text()));
}

impl Thread {
    #[inline]
    fn add(&mut self, time_ns: u64, step: Step, contents: &Contents, packets: &mut Packets) {
        if let (Step::Arguments(function, bytes), Some((_, begin))) = (step, &mut self.held) {
            begin.debug_annotations.push(Annotation::text("arguments", arguments_text(contents, function, bytes)));
        }
        self.release(packets);
        let track_uuid = self.track_uuid;
        let event = |kind| TrackEvent { kind, track_uuid, ..TrackEvent::default() };
        match step {
            Step::Enter { call, .. } => {
                let name_iid = u64::from(call.function) + 1;
                let categories = call.is_resumed.then(|| "resumed".into()).into_iter().collect();
                self.held = Some((time_ns, TrackEvent { name_iid, categories, ..event(schema::SLICE_BEGIN) }));
            }
            Step::Leave { how, .. } => {
                let mut end = event(schema::SLICE_END);
                end.debug_annotations.extend(self.result.take().map(|result| Annotation::text("result", result)));
                end.debug_annotations.extend(unusual_end(how).map(|remark| Annotation::text("end", remark)));
                packets.event(time_ns, end);
            }
            Step::Result(function, bytes) => self.result = Some(result_text(contents, function, bytes)),
            Step::Output { descriptor, text } => {
                self.lines.add(time_ns, descriptor, text, |line| print(track_uuid, &line, contents, packets));
            }
            _ => {
                signal_remark(step).into_iter().for_each(|it| packets.event(time_ns, instant(track_uuid, "signal", it)))
            }
        }
    }

    fn release(&mut self, packets: &mut Packets) {
        self.held.take().into_iter().for_each(|(time_ns, event)| packets.event(time_ns, event));
    }
}
