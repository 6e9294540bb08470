//! The flight recorder: keeps the latest events in memory, and makes a whole recording of them when asked.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use model::{Gap, GapKind};
use recording::calls::{Decoder, Encoder, Event};
use recording::filter::Span;
use recording::{Chunk, Record};

/// The most memory that events take, unless the size limit is lower.
const MOST_BYTES: u64 = 128 << 20;
/// The window ends with the command, which informer outlives by its grace for descendants.
const SLACK_NS: u64 = 1_500_000_000;
const RECORDS_A_CHUNK: usize = 256;

struct Thread {
    record: recording::Thread,
    /// The frames that were open after the last event that was forgotten.
    open: Vec<u32>,
    has_ended: bool,
}

pub(super) struct Flight {
    window_ns: u64,
    room: usize,
    /// All but those of threads and processes, which are forgotten with their events.
    records: Vec<Record>,
    processes: VecDeque<model::Process>,
    threads: BTreeMap<u32, Thread>,
    threads_seen: u32,
    /// Each with the time at which it came, which none of its events is after.
    chunks: VecDeque<(u64, Chunk)>,
    bytes: usize,
    /// Some events up to this time were forgotten.
    forgotten_ns: u64,
}

fn follow(open: &mut Vec<u32>, event: Event<'_>) {
    match event {
        Event::Enter(function) | Event::Reopen(function) => open.push(function),
        Event::Replace(function) => open.last_mut().into_iter().for_each(|last| *last = function),
        Event::Leave(_) => _ = open.pop(),
        _ => {}
    }
}

impl Flight {
    pub fn new(window: Duration, size_limit: u64) -> Self {
        Self {
            window_ns: window.as_nanos().min((u64::MAX / 2).into()) as u64,
            room: size_limit.min(MOST_BYTES) as usize,
            records: Vec::new(),
            processes: VecDeque::new(),
            threads: BTreeMap::new(),
            threads_seen: 0,
            chunks: VecDeque::new(),
            bytes: 0,
            forgotten_ns: 0,
        }
    }

    pub fn keep_record(&mut self, record: Record) {
        match record {
            Record::Thread(record) => {
                self.threads.insert(self.threads_seen, Thread { record, open: Vec::new(), has_ended: false });
                self.threads_seen += 1;
            }
            Record::Process(process) => self.processes.push_back(process),
            other => self.records.push(other),
        }
    }

    pub fn keep_events(&mut self, chunk: Chunk, now_ns: u64) {
        self.bytes += chunk.bytes.len();
        self.chunks.push_back((now_ns, chunk));
        let oldest_ns = now_ns.saturating_sub(self.window_ns + SLACK_NS);
        while let Some((_, chunk)) =
            self.chunks.pop_front_if(|(came_ns, _)| *came_ns < oldest_ns || self.bytes > self.room)
        {
            self.bytes -= chunk.bytes.len();
            self.forget(&chunk);
        }
        while self.processes.pop_front_if(|process| process.end_ns.is_some_and(|end_ns| end_ns < oldest_ns)).is_some() {
        }
    }

    /// The chunks are an `Encoder`'s, and so decode.
    fn forget(&mut self, chunk: &Chunk) -> Option<()> {
        let decoder = Decoder::new(chunk).ok()?;
        let number = decoder.thread;
        let thread = self.threads.get_mut(&number)?;
        let mut last_ns = 0;
        _ = decoder.for_each(|time_ns, event| {
            follow(&mut thread.open, event);
            (last_ns, thread.has_ended) = (time_ns, thread.has_ended || matches!(event, Event::End { .. }));
            Some(())
        });
        self.forgotten_ns = self.forgotten_ns.max(last_ns);
        thread.has_ended.then(|| _ = self.threads.remove(&number))
    }

    /// Gives the chunks of a recording of the window that ends at `until_ns`, but for its last record.
    pub fn replay(&self, until_ns: u64, now_ns: u64, more: Vec<Record>, mut write: impl FnMut(&Chunk)) {
        let wanted_ns = until_ns.saturating_sub(self.window_ns);
        let start_ns = wanted_ns.max(self.forgotten_ns);
        let span = Duration::from_millis(until_ns.saturating_sub(start_ns).div_ceil(1_000_000));
        let why = if start_ns > wanted_ns { ", which is all that the recorder's memory held" } else { "" };
        let reason =
            format!("This is only the last {span:?} of the run{why}. Calls that were open by then are not counted.");
        let gap = (start_ns > 0).then(|| Record::Gap(Gap::new(GapKind::Interval, reason).until(start_ns)));
        let threads = self.threads.values().map(|thread| Record::Thread(thread.record.clone()));
        let processes = self.processes.iter().cloned().map(Record::Process);
        let records: Vec<_> =
            self.records.iter().cloned().chain(threads).chain(processes).chain(more).chain(gap).collect();
        records.chunks(RECORDS_A_CHUNK).for_each(|records| write(&Chunk::of_records(records)));

        let mut outputs = BTreeMap::new();
        for (new_number, (&number, thread)) in (0..).zip(&self.threads) {
            let (mut span, mut encoder) = (Span::new(start_ns..=now_ns), Encoder::new(new_number));
            let mut out = |time_ns, event: Event<'_>| encoder.push(time_ns, event);
            thread.open.iter().for_each(|&function| span.add(0, Event::Reopen(function), &mut out));
            outputs.insert(number, (span, encoder));
        }
        for decoder in self.chunks.iter().filter_map(|(_, chunk)| Decoder::new(chunk).ok()) {
            let Some((span, encoder)) = outputs.get_mut(&decoder.thread) else { continue };
            _ = decoder.for_each(|time_ns, event| {
                span.add(time_ns, event, &mut |time_ns, event| encoder.push(time_ns, event));
                Some(())
            });
            if encoder.size() > 0 {
                write(&encoder.take_chunk());
            }
        }
        for (span, encoder) in outputs.values_mut() {
            span.add(u64::MAX, Event::End { signal: 0 }, &mut |time_ns, event| encoder.push(time_ns, event));
            if encoder.size() > 0 {
                write(&encoder.take_chunk());
            }
        }
    }
}
