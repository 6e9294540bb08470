//! A track for each thread, with a slice for each call and an instant for each line of output.

use recording::calls::{Decoder, Event, Leave};
use recording::{Chunk, signal_name};
use rustc_hash::{FxHashMap, FxHashSet};

use super::Packets;
use super::schema::{
    self, Annotation, EventName, InternedData, Packet, ProcessDescriptor, ThreadDescriptor, TrackDescriptor, TrackEvent,
};
use crate::export::lines::{Line, Lines};
use crate::{Contents, Error};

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
    time_ns: u64,
    /// The function of each open slice.
    stack: Vec<u32>,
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
    functions_named: usize,
    slices: u64,
}

impl<'a> Calls<'a> {
    pub fn new(label: Option<String>, ids: &'a mut Ids) -> Self {
        ids.of_recording.clear();
        Self { label, ids, tracks: FxHashMap::default(), threads: Vec::new(), functions_named: 0, slices: 0 }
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
            let (pid, tid, thread_name) =
                (self.ids.unique(known.pid), self.ids.unique(known.tid), known.program.clone());
            let process_name =
                self.label.as_ref().map_or(thread_name.clone(), |label| format!("{label}: {thread_name}"));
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

    pub fn add(&mut self, contents: &Contents, chunk: &Chunk, packets: &mut Packets) -> Result<(), Error> {
        self.describe_what_is_new(contents, packets);
        let (calls, mut written) = (Decoder::new(chunk)?, Ok(()));
        let thread = self.threads.get_mut(calls.thread as usize);
        let thread = thread.ok_or_else(|| recording::Error::Malformed("calls come before their thread".into()))?;
        let decoded = calls.for_each(|time_ns, event| {
            self.slices += u64::from(matches!(event, Event::Enter(_)));
            thread.add(time_ns, event, contents, packets)?;
            written = packets.write_if_full();
            written.is_ok().then_some(())
        });
        if thread.stack.is_empty() {
            thread.release(packets);
        }
        written?;
        Ok(decoded?)
    }

    /// Ends the slices of a cut recording at their thread's last event. Gives the number of calls.
    pub fn finish(self, contents: &Contents, packets: &mut Packets) -> u64 {
        for mut thread in self.threads {
            thread.release(packets);
            thread.lines.rest().iter().for_each(|line| print(thread.track_uuid, line, contents, packets));
            while thread.end(Leave::Unfinished, packets).is_some() {}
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
    /// `None` if the event makes no sense here.
    #[inline]
    fn add(&mut self, time_ns: u64, event: Event, contents: &Contents, packets: &mut Packets) -> Option<()> {
        self.time_ns = (time_ns >= self.time_ns).then_some(time_ns)?;
        if let (Event::Arguments(bytes), Some((_, begin))) = (event, &mut self.held) {
            begin
                .debug_annotations
                .push(Annotation::text("arguments", contents.arguments_text(*self.stack.last()?, bytes)));
        }
        self.release(packets);
        let track_uuid = self.track_uuid;
        match event {
            Event::Enter(function) => self.begin(function, false, contents)?,
            Event::Reopen(function) => self.begin(function, true, contents)?,
            Event::Replace(function) => {
                self.end(Leave::Returned, packets).and_then(|()| self.begin(function, false, contents))?
            }
            Event::Leave(how) => self.end(how, packets)?,
            Event::Result(bytes) => self.result = Some(contents.result_text(*self.stack.last()?, bytes)),
            Event::Output { descriptor, text } => {
                self.lines.add(time_ns, descriptor, text, |line| print(track_uuid, &line, contents, packets));
            }
            Event::Signal(number) => {
                packets.event(time_ns, instant(track_uuid, "signal", format!("{} is caught", signal_name(number))))
            }
            Event::End { signal: signal @ 1.. } => {
                packets.event(time_ns, instant(track_uuid, "signal", format!("killed by {}", signal_name(signal))));
            }
            _ => {}
        }
        Some(())
    }

    /// A slice that is no new call has the category `resumed`.
    fn begin(&mut self, function: u32, is_resumed: bool, contents: &Contents) -> Option<()> {
        contents.functions.get(function as usize)?;
        self.stack.push(function);
        let (name_iid, categories) =
            (u64::from(function) + 1, is_resumed.then(|| "resumed".into()).into_iter().collect());
        let (kind, track_uuid) = (schema::SLICE_BEGIN, self.track_uuid);
        self.held =
            Some((self.time_ns, TrackEvent { kind, track_uuid, name_iid, categories, ..TrackEvent::default() }));
        Some(())
    }

    fn release(&mut self, packets: &mut Packets) {
        self.held.take().into_iter().for_each(|(time_ns, event)| packets.event(time_ns, event));
    }

    fn end(&mut self, how: Leave, packets: &mut Packets) -> Option<()> {
        self.stack.pop()?;
        let mut end = TrackEvent { kind: schema::SLICE_END, track_uuid: self.track_uuid, ..TrackEvent::default() };
        end.debug_annotations.extend(self.result.take().map(|result| Annotation::text("result", result)));
        end.debug_annotations.extend(crate::export::unusual_end(how).map(|remark| Annotation::text("end", remark)));
        packets.event(self.time_ns, end);
        Some(())
    }
}
