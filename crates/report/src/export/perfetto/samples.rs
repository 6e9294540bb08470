//! Slices for a thread's samples: one for as long as the samples in a row have a function at the same depth.

use query::{Contents, Error};
use recording::samples::Sample;
use rustc_hash::FxHashMap;

use super::Packets;
use super::schema::{self, EventName, InternedData, Packet, TrackEvent};
use crate::export::wait_remark;

#[derive(Default)]
pub(super) struct Slices {
    names: FxHashMap<String, u64>,
    /// By track: the names of its open slices, outermost first, and the end of its last sample.
    open: FxHashMap<u64, (Vec<u64>, u64)>,
}

impl Slices {
    fn name(&mut self, name: &str, packets: &mut Packets) -> u64 {
        self.names.get(name).copied().unwrap_or_else(|| {
            let iid = self.names.len() as u64 + 1;
            let interned_data = Some(InternedData { event_names: vec![EventName { iid, name: name.into() }] }.into());
            packets.add(Packet { interned_data, sequence_flags: schema::NEEDS_STATE, ..Packet::default() });
            *self.names.entry(name.into()).or_insert(iid)
        })
    }

    pub fn add(
        &mut self,
        sample: &Sample,
        track_uuid: u64,
        contents: &Contents,
        packets: &mut Packets,
    ) -> Result<(), Error> {
        let wait = sample.wait.map(|wait| wait_remark(&contents.samples.waits[wait as usize]));
        let names = wait.as_deref().into_iter().chain(contents.stacks.lines(sample.stack).map(|line| line.name()));
        let mut names: Vec<_> = names.map(|name| self.name(name, packets)).collect();
        names.reverse();
        let (open, end_ns) = self.open.entry(track_uuid).or_default();
        let longest_pause_ns = contents.sampling.map_or(0, |sampling| sampling.every);
        let is_next = sample.start_ns <= end_ns.saturating_add(longest_pause_ns);
        let shared = open.iter().zip(&names).take_while(|(one, other)| is_next && one == other).count();
        let event = |kind| TrackEvent { kind, track_uuid, ..TrackEvent::default() };
        (shared..open.len()).for_each(|_| packets.event(*end_ns, event(schema::SLICE_END)));
        let start_ns = sample.start_ns.max(*end_ns);
        names[shared..]
            .iter()
            .for_each(|&name_iid| packets.event(start_ns, TrackEvent { name_iid, ..event(schema::SLICE_BEGIN) }));
        (*open, *end_ns) = (names, sample.end_ns().max(start_ns));
        Ok(packets.write_if_full()?)
    }

    pub fn finish(self, packets: &mut Packets) {
        for (track_uuid, (open, end_ns)) in self.open {
            open.iter().for_each(|_| {
                packets.event(end_ns, TrackEvent { kind: schema::SLICE_END, track_uuid, ..TrackEvent::default() })
            });
        }
    }
}
