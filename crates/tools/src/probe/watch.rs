//! Prepares the routines again whenever one of their files changes, on a thread of its own.

use std::sync::Arc;
use std::sync::mpsc::{Receiver, channel};
use std::time::Duration;

use super::stamp::Stamp;
use super::{Error, Options, Prepared};

/// A file is read only once it has been the same for this long, so that an editor can finish saving it.
const LOOK_EVERY: Duration = Duration::from_millis(50);

pub(super) struct Watch {
    pub versions: Receiver<Result<Prepared, Error>>,
    /// The thread ends once this is dropped.
    _alive: Arc<()>,
}

impl Watch {
    pub fn start(options: Options, mut read: Vec<Stamp>) -> Self {
        // A later version may need them, and the session must not meet the child that finds them.
        options.program.linked();
        let ((sender, versions), alive) = (channel(), Arc::new(()));
        let (watcher, mut seen) = (Arc::downgrade(&alive), read.clone());
        std::thread::spawn(move || {
            while watcher.strong_count() > 0 {
                std::thread::sleep(LOOK_EVERY);
                let now: Vec<_> = read.iter().map(|stamp| Stamp::of(stamp.path())).collect();
                if now != read && now == seen {
                    let version = Prepared::new(&options);
                    read = version.as_ref().map_or_else(|_| now.clone(), |prepared| prepared.stamps.clone());
                    _ = sender.send(version);
                }
                seen = now;
            }
        });
        Self { versions, _alive: alive }
    }
}
