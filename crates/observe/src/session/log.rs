//! What every part of a session writes to.

use std::sync::mpsc;
use std::thread::JoinHandle;

use recording::Record;

use crate::clock::Clock;
use crate::recorder::Recorder;

pub(crate) struct Log {
    pub clock: Clock,
    /// `None` for a tool that makes no recording.
    pub recorder: Option<Recorder>,
    pub lost_events: u64,
    /// Those of `lost_events` that found a ring full.
    pub(super) dropped: u64,
    notices: Vec<String>,
    say: fn(&str),
    /// Messages are said on a thread of their own, since a blocked terminal must not hold up the target.
    speaker: Option<(mpsc::Sender<String>, JoinHandle<()>)>,
}

impl Log {
    pub(super) fn new(clock: Clock, recorder: Option<Recorder>, say: fn(&str)) -> Self {
        Self { clock, recorder, lost_events: 0, dropped: 0, notices: Vec::new(), say, speaker: None }
    }

    pub fn record(&mut self, record: Record) {
        if let Some(recorder) = &mut self.recorder {
            recorder.record(record);
        }
    }

    /// Tells the user something at the end, once, and keeps it in the recording.
    pub fn notice(&mut self, notice: String) {
        if !self.notices.contains(&notice) {
            self.record(Record::Notice(notice.clone()));
            self.notices.push(notice);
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

    /// Waits until all is said, and gives the notices.
    pub(super) fn close(self) -> Vec<String> {
        if let Some((messages, speaker)) = self.speaker {
            drop(messages);
            _ = speaker.join();
        }
        self.notices
    }
}
