//! Keeps two informers from writing to one name.
//!
//! A name may have no file until the run ends, and a lock file would outlast a killed informer. So the lock is on the
//! folder, at a byte that the name chooses. Hosts that share a folder do not share that lock, so the file that is
//! being written is locked as well.

use std::fs::{File, TryLockError};
use std::path::Path;
use std::time::Duration;

use nix::fcntl::{FcntlArg, fcntl};

use crate::path::{folder_of, open_to_look};

const TRIES: u32 = 5;

/// Says whether the name was free. Where the file system has no locks, every name is.
pub(crate) fn take(path: &Path) -> bool {
    let (Ok(folder), Some(name)) = (File::open(folder_of(path)), path.file_name()) else {
        return !is_being_written(path);
    };
    // FNV-1a, on which every build of informer agrees.
    let step = |hash: u64, &byte: &u8| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
    let byte = (name.as_encoded_bytes().iter().fold(0xcbf2_9ce4_8422_2325, step) >> 2) as i64;
    let lock = |kind: i32| libc::flock { l_type: kind as i16, l_whence: 0, l_start: byte, l_len: 1, l_pid: 0 };
    // A folder takes only shared locks. So each informer sets one, and then looks for another's.
    for _ in 0..TRIES {
        let mut other = lock(libc::F_WRLCK);
        let asked = fcntl(&folder, FcntlArg::F_OFD_SETLK(&lock(libc::F_RDLCK)))
            .and_then(|_| fcntl(&folder, FcntlArg::F_OFD_GETLK(&mut other)));
        if asked.is_err() || i32::from(other.l_type) == libc::F_UNLCK {
            // The kernel lets go of it when informer ends.
            std::mem::forget(folder);
            return !is_being_written(path);
        }
        // Two that came at once have seen each other, and the first to come back wins.
        _ = fcntl(&folder, FcntlArg::F_OFD_SETLK(&lock(libc::F_UNLCK)));
        std::thread::sleep(Duration::from_micros(1000 + u64::from(std::process::id() % 16) * 500));
    }
    false
}

/// By an informer.
pub fn is_being_written(path: &Path) -> bool {
    open_to_look(path).is_ok_and(|file| matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock)))
}

/// For as long as it is open. If that fails, the lock on the folder still holds.
pub(crate) fn mark_as_being_written(file: &File) {
    _ = file.try_lock();
}
