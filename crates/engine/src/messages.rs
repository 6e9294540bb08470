//! Tells the user something while a run goes on.

use std::sync::mpsc;
use std::thread::{Builder, JoinHandle};

/// Says messages on a thread of its own, since a blocked terminal must not hold up the target. Dropped, it waits until
/// all are said.
pub struct Messages {
    say: fn(&str),
    speaker: Option<(mpsc::Sender<String>, JoinHandle<()>)>,
}

impl Messages {
    pub fn new(say: fn(&str)) -> Self {
        Self { say, speaker: None }
    }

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
}

impl Drop for Messages {
    fn drop(&mut self) {
        if let Some((messages, speaker)) = self.speaker.take() {
            drop(messages);
            // A panic has been printed by its own thread.
            _ = speaker.join();
        }
    }
}
