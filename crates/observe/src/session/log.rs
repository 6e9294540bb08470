//! What every part of a session writes to.

use std::sync::mpsc;
use std::thread::JoinHandle;

use model::Gap;
use recording::{Crash, Record};
use rustc_hash::FxHashSet;

use crate::clock::Clock;
use crate::recorder::Recorder;

pub(crate) struct Log {
    pub clock: Clock,
    /// `None` for a tool that makes no recording.
    pub recorder: Option<Recorder>,
    pub lost_events: u64,
    /// Those of `lost_events` that found a ring full.
    pub(super) dropped: u64,
    told: Told,
    /// The reasons of `told.gaps`.
    reasons: FxHashSet<String>,
    say: fn(&str),
    /// Messages are said on a thread of their own, since a blocked terminal must not hold up the target.
    speaker: Option<(mpsc::Sender<String>, JoinHandle<()>)>,
}

/// What the user is told at the end.
#[derive(Default)]
pub(super) struct Told {
    /// The first gap with each reason.
    pub gaps: Vec<Gap>,
    pub notices: Vec<String>,
    pub crashes: Vec<Crash>,
}

impl Log {
    pub(super) fn new(clock: Clock, recorder: Option<Recorder>, say: fn(&str)) -> Self {
        let (told, reasons) = Default::default();
        Self { clock, recorder, lost_events: 0, dropped: 0, told, reasons, say, speaker: None }
    }

    pub fn record(&mut self, record: Record) {
        if let Some(recorder) = &mut self.recorder {
            recorder.record(record);
        }
    }

    /// Keeps a gap in the recording, and tells the user its reason at the end, once.
    pub fn gap(&mut self, gap: Gap) {
        self.lost_events += gap.events.unwrap_or(0);
        if self.reasons.insert(gap.reason.clone()) {
            self.told.gaps.push(gap.clone());
        }
        self.record(Record::Gap(gap));
    }

    /// As `gap`, for something that helps to read the figures and is no gap in them.
    pub fn notice(&mut self, notice: String) {
        if !self.told.notices.contains(&notice) {
            self.record(Record::Notice(notice.clone()));
            self.told.notices.push(notice);
        }
    }

    /// Tells the user something now.
    pub fn say(&mut self, message: String) {
        let say = self.say;
        let (messages, _) = self.speaker.get_or_insert_with(|| {
            let (messages, inbox) = mpsc::channel::<String>();
            (messages, std::thread::spawn(move || inbox.into_iter().for_each(|message| say(&message))))
        });
        _ = messages.send(message);
    }

    pub fn dropped(&mut self, events: u64) {
        self.lost_events += events;
        self.dropped += events;
    }

    /// The recording is not being written as fast as it is made, so the rings are best left to fill.
    pub fn is_behind(&self) -> bool {
        self.recorder.as_ref().is_some_and(Recorder::is_behind)
    }

    /// Waits until all is said.
    pub(super) fn close(self) -> Told {
        if let Some((messages, speaker)) = self.speaker {
            drop(messages);
            _ = speaker.join();
        }
        self.told
    }
}
