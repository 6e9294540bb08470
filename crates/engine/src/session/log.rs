//! What every part of a session writes to.

use std::sync::mpsc;
use std::thread::{Builder, JoinHandle};
use std::time::Duration;

use model::Gap;
use recording::{Crash, Record};
use rustc_hash::FxHashSet;

use crate::clock::Clock;
use crate::recorder::Recorder;

pub struct Log {
    pub clock: Clock,
    /// `None` for a tool that makes no recording.
    pub recorder: Option<Recorder>,
    /// The sum over the gaps.
    pub lost_events: u64,
    /// All the time that threads of the program have stood waiting for informer.
    pub waited: Duration,
    told: Told,
    known: FxHashSet<Gap>,
    say: fn(&str),
    /// Messages are said on a thread of their own, since a blocked terminal must not hold up the target.
    speaker: Option<(mpsc::Sender<String>, JoinHandle<()>)>,
}

/// What the user is told at the end.
#[derive(Default)]
pub(super) struct Told {
    pub gaps: Vec<Gap>,
    pub notices: Vec<String>,
    pub crashes: Vec<Crash>,
}

impl Log {
    pub fn new(clock: Clock, recorder: Option<Recorder>, say: fn(&str)) -> Self {
        let (waited, told, known) = Default::default();
        Self { clock, recorder, lost_events: 0, waited, told, known, say, speaker: None }
    }

    pub fn record(&mut self, record: Record) {
        if let Some(recorder) = &mut self.recorder {
            recorder.record(record);
        }
    }

    /// Keeps a gap in the recording, and tells the user at the end. The same gap again changes nothing.
    pub fn gap(&mut self, gap: Gap) {
        if gap.events.is_some() || self.known.insert(gap.clone()) {
            self.lost_events += gap.events.unwrap_or(0);
            self.told.gaps.push(gap.clone());
            self.record(Record::Gap(gap));
        }
    }

    /// As `gap`, for something that helps to read the figures and is no gap in them.
    pub fn notice(&mut self, notice: String) {
        if !self.told.notices.contains(&notice) {
            self.record(Record::Notice(notice.clone()));
            self.told.notices.push(notice);
        }
    }

    pub(super) fn crash(&mut self, crash: Crash) {
        self.told.crashes.push(crash.clone());
        self.record(Record::Crash(crash));
    }

    /// Tells the user something now.
    pub fn say(&mut self, message: String) {
        let (say, (messages, inbox)) = (self.say, mpsc::channel::<String>());
        let speak = move || inbox.into_iter().for_each(|message| say(&message));
        self.speaker = self.speaker.take().or_else(|| Some((messages, Builder::new().spawn(speak).ok()?)));
        match &self.speaker {
            // The speaker ends only when this sender is dropped.
            Some((messages, _)) => _ = messages.send(message),
            // The user's limit on processes counts threads too.
            None => say(&message),
        }
    }

    /// The recording is not being written as fast as it is made, so the rings are best left to fill.
    pub fn is_behind(&self) -> bool {
        self.recorder.as_ref().is_some_and(Recorder::is_behind)
    }

    /// Waits until all is said.
    pub(super) fn close(self) -> Told {
        if let Some((messages, speaker)) = self.speaker {
            drop(messages);
            speaker.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        }
        self.told
    }
}
