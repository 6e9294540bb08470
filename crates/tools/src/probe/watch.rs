//! Prepares the routines again whenever one of their files changes, on a thread of its own.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::mpsc::{Receiver, channel};
use std::time::Duration;

use super::{Error, Options, Prepared};

/// A file is read only once it has been the same for this long, so that an editor can finish saving it.
const LOOK_EVERY: Duration = Duration::from_millis(50);

/// A file, and what tells its versions apart.
#[derive(Clone, PartialEq, Eq)]
pub(super) struct Stamp(PathBuf, Option<(u64, u64, i64, i64)>);

impl Stamp {
    pub fn of(path: &Path) -> Self {
        Self(path.into(), path.metadata().ok().map(|file| (file.ino(), file.len(), file.ctime(), file.ctime_nsec())))
    }

    pub fn path(&self) -> &Path {
        &self.0
    }
}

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
                let now: Vec<_> = read.iter().map(|stamp| Stamp::of(&stamp.0)).collect();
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
