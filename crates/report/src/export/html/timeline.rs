//! The timeline's tracks, as the page gets them.

use std::collections::BTreeMap;

use query::Contents;
use query::walk::Walker;
use recording::Chunk;
use serde::Serialize;
use text::{count, counted, duration, escape};

use super::log::{Entry, Log};
use super::longest::{DEEPEST, Drawing, Kept, Span, Thread};

/// One thread. The lists have an item for each call that is drawn, in the order of their starts.
#[derive(Default, Serialize)]
struct Track {
    run: usize,
    title: String,
    start_ns: Option<u64>,
    end_ns: u64,
    calls: u64,
    /// From the start before.
    gaps: Vec<u64>,
    durations: Vec<u64>,
    depths: Vec<usize>,
    frames: Vec<u32>,
    /// The calls that are left out between its start and the sibling before it, or else its caller's start.
    hidden_before: Vec<u64>,
    /// Those after its last callee that is drawn.
    hidden_after: Vec<u64>,
    /// Those after the thread's last call that is drawn.
    hidden_last: u64,
    remarks: BTreeMap<usize, Box<str>>,
}

#[derive(Serialize)]
pub(super) struct Drawn {
    /// By number, without those that have nothing to draw.
    tracks: BTreeMap<usize, Track>,
    log: Vec<Entry>,
    left_out: Vec<String>,
}

#[derive(Default)]
pub(super) struct Timeline {
    /// Those of the recordings that have been read.
    tracks: Vec<Track>,
    runs: usize,
    /// Of the recording that is being read.
    threads: Vec<Thread>,
    walker: Walker,
    frame_of: Vec<u32>,
    kept: Kept,
    log: Log,
}

impl Timeline {
    pub fn add(&mut self, contents: &Contents, frame_of: &[u32], chunk: &Chunk) -> Result<(), recording::Error> {
        self.frame_of.extend(&frame_of[self.frame_of.len()..]);
        self.threads.resize_with(contents.threads.len(), Default::default);
        let (walk, kept, log) = (self.walker.resume(contents, chunk)?, &mut self.kept, &mut self.log);
        let (thread, track) = (&mut self.threads[walk.thread], self.tracks.len() + walk.thread);
        let mut drawing = Drawing { contents, frame_of, track, kept, log };
        walk.for_each(
            #[inline(always)]
            |time_ns, step| drawing.add(thread, time_ns, step),
        )
    }

    /// Ends the frames of a cut recording at their thread's last event.
    pub fn recording_ended(&mut self, contents: &Contents) {
        let (frame_of, mut walker) = (&std::mem::take(&mut self.frame_of), std::mem::take(&mut self.walker));
        for (number, (mut thread, known)) in self.threads.drain(..).zip(&contents.threads).enumerate() {
            let (track, kept, log) = (self.tracks.len(), &mut self.kept, &mut self.log);
            let mut drawing = Drawing { contents, frame_of, track, kept, log };
            walker.finish(number, |time_ns, step| drawing.add(&mut thread, time_ns, step));
            thread.lines.rest().iter().for_each(|line| drawing.print(line));
            let within = if known.tid == known.pid { String::new() } else { format!(", thread {}", known.tid) };
            let title = format!("{}, process {}{within}", escape(&known.program), known.pid);
            let (run, start_ns, end_ns, calls) = (self.runs, thread.first_ns, thread.time_ns, thread.calls);
            self.tracks.push(Track { run, title, start_ns, end_ns, calls, hidden_last: calls, ..Track::default() });
        }
        self.runs += 1;
    }

    pub fn finish(mut self) -> Drawn {
        self.kept.thin_out();
        let Kept { mut spans, least_ns, is_too_deep, .. } = self.kept;
        spans.sort_unstable_by_key(|span| (span.track, span.call.ordinal));
        spans.chunk_by(|one, next| one.track == next.track).for_each(|spans| self.tracks[spans[0].track].fill(spans));
        let all: u64 = self.tracks.iter().map(|track| track.calls).sum();
        let drawn = spans.iter().filter(|span| !span.call.is_resumed).count() as u64;
        let (log, lines_left_out) = self.log.finish();
        let (mut is_shown, threads) =
            (vec![false; self.tracks.len()], self.tracks.iter().filter(|track| track.calls > 0).count());
        spans
            .iter()
            .map(|span| span.track)
            .chain(log.iter().map(|entry| entry.track))
            .for_each(|track| is_shown[track] = true);
        let tracks: BTreeMap<_, _> =
            self.tracks.into_iter().enumerate().filter(|(number, _)| is_shown[*number]).collect();

        let causes = [
            (least_ns > 0).then(|| format!("shorter than {}", duration(least_ns))),
            is_too_deep.then(|| format!("deeper than {DEEPEST} frames")),
        ];
        let calls_left_out = causes.into_iter().flatten().reduce(|one, other| format!("{one} or {other}")).map(|cause| {
            format!(
                "{} of {} are drawn. Those {cause} are left out here, and hatched where they were; the other views count them. \
                 To see them, export a part with --time.",
                count(drawn),
                counted(all, "call")
            )
        });
        let threads_left_out = threads - tracks.values().filter(|track| track.calls > 0).count();
        let threads_left_out = (threads_left_out > 0)
            .then(|| format!("That is all the calls of {}.", counted(threads_left_out as u64, "thread")));
        Drawn {
            tracks,
            log,
            left_out: [calls_left_out, threads_left_out, lines_left_out].into_iter().flatten().collect(),
        }
    }
}

impl Track {
    fn fill(&mut self, spans: &[Span]) {
        // The places of the open spans, and the calls that have been drawn or counted as hidden.
        let (mut open, mut counted, mut last_start_ns) = (Vec::<usize>::new(), 0, 0);
        let mut count_up_to = |calls: u64| calls - std::mem::replace(&mut counted, calls);
        self.hidden_after = vec![0; spans.len()];
        for place in 0..=spans.len() {
            let span = spans.get(place);
            for ended in open.drain(span.map_or(0, |span| span.depth)..).rev() {
                self.hidden_after[ended] = count_up_to(spans[ended].calls_through);
            }
            let Some(Span { depth, frame, call, calls_before, duration_ns, remark, .. }) = span else { break };
            self.hidden_before.push(count_up_to(*calls_before));
            count_up_to(calls_before + u64::from(!call.is_resumed));
            self.gaps.push(call.start_ns - std::mem::replace(&mut last_start_ns, call.start_ns));
            self.durations.push(*duration_ns);
            self.depths.push(*depth);
            self.frames.push(*frame);
            self.remarks.extend(remark.clone().map(|remark| (place, remark)));
            open.push(place);
        }
        self.hidden_last = count_up_to(self.calls);
    }
}
