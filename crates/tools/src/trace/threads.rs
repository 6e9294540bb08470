//! Follows each thread from its start to its end, and reads the rings in an order that fibers allow.

use abi::ring;
use engine::{ModuleMap, NewThread, Sink, ThreadEnd};
use model::{Gap, GapKind};
use recording::Record;
use recording::calls::Event;
use supervise::{Ending, Pid, Snapshot};

use super::stacks::{Frame, Origin};
use super::stream::{Progress, Stream};
use super::{Trace, midway};

impl Trace {
    /// Reads up to `bytes` of a thread's events, and none from after `until_ns`.
    fn read(&mut self, tid: Pid, mut bytes: usize, until_ns: u64) {
        let Some(mut stream) = self.streams.remove(&tid) else { return };
        loop {
            let space = self.spaces.entry(stream.space).or_default();
            let Progress::NeedsOthers(time_ns) =
                stream.read(&mut bytes, until_ns, space, &mut self.catalog, &mut self.clock)
            else {
                break;
            };
            // The fiber that it resumes may have been suspended by another thread.
            let others = self.streams.iter().filter(|(_, other)| other.space == stream.space && other.backlog() > 0);
            for other in others.map(|(&tid, _)| tid).collect::<Vec<_>>() {
                self.read(other, ring::LARGE_SIZE, time_ns);
            }
        }
        self.streams.insert(tid, stream);
    }

    pub(super) fn catch_up(&mut self, tid: Pid) -> Option<&mut Stream> {
        self.read(tid, ring::LARGE_SIZE, u64::MAX);
        self.streams.get_mut(&tid).map(|stream| &mut **stream)
    }

    pub(super) fn read_all(&mut self, bytes: usize) {
        let unread = self.streams.iter().filter(|(_, stream)| stream.backlog() > 0);
        for tid in unread.map(|(&tid, _)| tid).collect::<Vec<_>>() {
            self.read(tid, bytes, u64::MAX);
        }
    }

    pub(super) fn thread_started(&mut self, thread: NewThread) {
        let (pid, tid) = (thread.tracee.pid, thread.tracee.tid);
        if self.totals.threads == 0 {
            self.catalog.recorder.record(Record::SiteCost(self.site_cost_ps));
            let filter = Some(self.catalog.filtering.filter.options()).filter(|options| !options.is_empty());
            self.logs
                .records()
                .chain(filter.map(Record::Filter))
                .for_each(|record| self.catalog.recorder.record(record));
        }
        self.catalog.recorder.record(Record::Thread(recording::Thread {
            pid,
            tid,
            program: thread.program.to_string(),
        }));
        let inherited =
            thread.parent.and_then(|(parent, stack)| Some((self.catch_up(parent)?.stack().clone(), stack.0)));
        let sifting = self.catalog.filtering.add_thread(tid);
        self.streams
            .insert(tid, Box::new(Stream::new(self.totals.threads, thread.space, thread.block, inherited, sifting)));
        self.totals.threads += 1;
    }

    pub(super) fn thread_found(&mut self, snapshot: &Snapshot, out: &mut dyn Sink) {
        let Some(stream) = self.streams.get_mut(&snapshot.thread.tid) else { return };
        let (calls, is_whole) = midway::open_calls(snapshot, &self.spaces.entry(stream.space).or_default().modules);
        if !is_whole {
            let reason = "A thread's stack could not be unwound to its end at the attach, \
                          so some calls that were open then are not shown.";
            out.gap(Gap::new(GapKind::Stack, reason).in_thread(snapshot.thread.pid, snapshot.thread.tid));
        }
        let frame = |call: &midway::OpenCall<'_>| {
            let id = self.catalog.traced_at(call.module, call.function)?;
            let (number, origin) =
                (self.catalog.number(id, &ModuleMap::default())?, Origin::site(call.return_address as u8));
            Some(Frame { stack: call.stack, id, number, origin })
        };
        let frames: Vec<_> = calls.iter().rev().filter_map(frame).collect();
        stream.resume(frames, &self.catalog, self.clock.now_ns());
    }

    pub(super) fn thread_ended(&mut self, tid: Pid, end: ThreadEnd, out: &mut dyn Sink) {
        self.catch_up(tid);
        if let Some(stream) = self.streams.remove(&tid) {
            let signal = if let ThreadEnd::Died(Ending::Killed(signal)) = end { signal } else { 0 };
            self.totals.cost_ns += 2 * stream.calls * self.site_cost_ps / 1000;
            let (calls, garbled) = stream.finish(Event::End { signal }, &mut self.catalog, self.clock.now_ns());
            self.totals.calls += calls;
            if garbled > 0 {
                let reason = "Some events made no sense and are left out. The program may have written over them.";
                out.gap(Gap { tid: Some(tid), ..Gap::new(GapKind::Events, reason).of_events(garbled) });
            }
        }
    }
}
