//! Perfetto's protobuf: a slice for each call or process, and counters for live memory and busy cores.

mod calls;
mod samples;
mod schema;

use std::io::{self, Write};

use prost::Message;
use query::merge::Recordings;
use query::processes::Processes;
use query::{Contents, Error};
use recording::Source;
use text::count;

use self::calls::{Calls, Ids};
use self::schema::{Annotation, CounterDescriptor, Packet, Trace, TrackDescriptor, TrackEvent};
use super::{COMMAND_WIDTH, CORE_STEPS, TITLE_WIDTH};

/// The viewer holds a trace in a browser tab's memory.
const MANY_SLICES: u64 = 5_000_000;
const BUFFER_SIZE: usize = 1 << 16;

/// Each recording is one sequence of packets, with its own interned names.
struct Packets<'a> {
    out: &'a mut dyn Write,
    buffer: Vec<u8>,
    sequence: u32,
    /// From the earliest start of the recordings to this one's.
    delay_ns: u64,
    tracks: u64,
}

impl Packets<'_> {
    #[inline]
    fn add(&mut self, packet: Packet) {
        Trace { packet: Packet { trusted_packet_sequence_id: self.sequence, ..packet } }.encode_raw(&mut self.buffer);
    }

    #[inline]
    fn event(&mut self, time_ns: u64, event: TrackEvent) {
        let (timestamp, sequence_flags) =
            (Some(time_ns.saturating_add(self.delay_ns)), if event.name_iid > 0 { schema::NEEDS_STATE } else { 0 });
        self.add(Packet { timestamp, sequence_flags, track_event: Some(event), ..Packet::default() });
    }

    /// A track without a number gets the next.
    fn track(&mut self, mut track: TrackDescriptor) -> u64 {
        if track.uuid == 0 {
            self.tracks += 1;
            track.uuid = self.tracks;
        }
        let uuid = track.uuid;
        self.add(Packet { track_descriptor: Some(track.into()), ..Packet::default() });
        uuid
    }

    fn named_track(&mut self, name: &str, parent_uuid: u64) -> u64 {
        self.track(TrackDescriptor { name: Some(name.into()), parent_uuid, ..TrackDescriptor::default() })
    }

    fn counter(&mut self, name: &str, unit: u32, parent_uuid: u64, step_ns: f64, values: impl Iterator<Item = f64>) {
        let (name, counter) = (Some(name.into()), Some(CounterDescriptor { unit }));
        let track_uuid = self.track(TrackDescriptor { name, counter, parent_uuid, ..TrackDescriptor::default() });
        for (step, double_counter_value) in values.chain([0.0]).map(Some).enumerate() {
            let event = TrackEvent { kind: schema::COUNTER, track_uuid, double_counter_value, ..TrackEvent::default() };
            self.event((step as f64 * step_ns) as u64, event);
        }
    }

    fn write_if_full(&mut self) -> io::Result<()> {
        if self.buffer.len() >= BUFFER_SIZE { self.write() } else { Ok(()) }
    }

    fn write(&mut self) -> io::Result<()> {
        self.out.write_all(&self.buffer)?;
        self.buffer.clear();
        Ok(())
    }
}

pub(super) fn write(recordings: &mut Recordings, out: &mut dyn Write) -> Result<(), Error> {
    let mut packets = Packets { out, buffer: Vec::new(), sequence: 0, delay_ns: 0, tracks: 0 };
    let (mut ids, mut slices) = (Ids::default(), 0);
    for index in 0..recordings.runs.len() {
        let run = &recordings.runs[index];
        let label = (recordings.runs.len() > 1).then(|| run.label.clone());
        (packets.sequence, packets.delay_ns) = (index as u32 + 1, run.delay_ns);
        packets.add(Packet { sequence_flags: schema::STATE_CLEARED, ..Packet::default() });
        let mut calls = Calls::new(label.clone(), &mut ids);
        let contents = recordings.read(index, |contents, chunk| calls.add(contents, chunk, &mut packets))?;
        if contents.has_samples() && recordings.measures.source == contents.source() {
            let (tracks, mut sampled) = (calls.tracks_of_threads(&contents, &mut packets), samples::Slices::default());
            recordings.read_samples(index, &contents, |it| {
                sampled.add(&it, tracks[it.thread as usize], &contents, &mut packets)
            })?;
            sampled.finish(&mut packets);
        }
        slices += calls.finish(&contents, &mut packets);
        if recordings.measures.source != Source::Calls {
            let group = packets.named_track(&label.unwrap_or_else(|| recordings.command(TITLE_WIDTH)), 0);
            if let Some(summary) = contents.heap.summary.as_ref().filter(|_| recordings.runs[index].has_heap) {
                let bytes = summary.timeline.iter().map(|&bytes| bytes as f64);
                packets.counter("Live heap", schema::UNIT_BYTES, group, summary.timeline_step_ns as f64, bytes);
            }
            write_processes(&contents, group, &mut packets)?;
        }
        packets.write()?;
    }
    if let caveats @ [_, ..] = &recordings.caveats()[..] {
        let track_uuid = packets.named_track("Notes", 0);
        packets.delay_ns = 0;
        for name in caveats.iter().cloned().map(Some) {
            packets.event(0, TrackEvent { kind: schema::INSTANT, track_uuid, name, ..TrackEvent::default() });
        }
    }
    if slices > MANY_SLICES {
        let remedy = "Leave out the short ones, as with -t 5us.";
        recordings.note_of_all(format!("{} calls may be too many for Perfetto's viewer. {remedy}", count(slices)));
    }
    Ok(packets.write()?)
}

fn write_processes(contents: &Contents, group: u64, packets: &mut Packets) -> io::Result<()> {
    let processes = Processes::of(contents, Some(COMMAND_WIDTH));
    let (cores, step_ns) = processes.busy_cores(CORE_STEPS);
    packets.counter("Busy cores (an estimate)", schema::UNIT_COUNT, group, step_ns, cores.into_iter());
    // The viewer draws tracks of one name as one.
    let mut lanes = Vec::new();
    for bar in processes.bars() {
        if bar.lane == lanes.len() {
            lanes.push(packets.named_track("Processes", group));
        }
        let mut debug_annotations = vec![
            Annotation::text("command", bar.command),
            Annotation::number("pid", bar.pid.unsigned_abs().into()),
            Annotation::number("cpu_ns", bar.cpu_ns),
            Annotation::number("peak_rss_bytes", bar.peak_rss_bytes),
        ];
        debug_annotations.extend(bar.bounds.map(|_| Annotation::text("figures", "known only in part".to_owned())));
        let event = |kind| TrackEvent { kind, track_uuid: lanes[bar.lane], ..TrackEvent::default() };
        packets.event(
            bar.start_ns,
            TrackEvent { name: Some(bar.program), debug_annotations, ..event(schema::SLICE_BEGIN) },
        );
        packets.event(bar.start_ns + bar.wall_ns, event(schema::SLICE_END));
        packets.write_if_full()?;
    }
    Ok(())
}
