//! Names that stand for one of informer's descriptors, such as `/dev/stdout` and `/dev/fd/3`.

use std::fs::{self, File};
use std::io;
use std::os::fd::{BorrowedFd, RawFd};
use std::path::Path;

use nix::fcntl::{FcntlArg, fcntl};

use crate::dash::{self, is_dash};
use crate::path::{folder_of, links};

/// The descriptor that the name stands for, if that is open on a regular file. The shell has then decided whether the
/// file is emptied, and others may write there too.
pub(crate) fn number(path: &Path) -> Option<RawFd> {
    let own = ["/proc/self/fd", "/proc/thread-self/fd"].map(|folder| fs::canonicalize(folder).ok());
    let is_in_own = |link: &Path| fs::canonicalize(folder_of(link)).is_ok_and(|folder| own.contains(&Some(folder)));
    let link = links(path).find(|link| is_in_own(link)).filter(|link| link.is_file())?;
    link.file_name()?.to_str()?.parse().ok()
}

/// A copy of that descriptor, which shares its position. To open the name would start at the file's first byte.
#[allow(unsafe_code)]
pub(crate) fn open(path: &Path) -> io::Result<Option<File>> {
    let Some(number) = number(path).filter(|_| !is_dash(path)) else { return dash::open(path) };
    // SAFETY: it was just seen to be open, and nothing closes an inherited file. Any other is only asked for its flags.
    let descriptor = unsafe { BorrowedFd::borrow_raw(number) };
    let is_inherited = fcntl(descriptor, FcntlArg::F_GETFD)? & libc::FD_CLOEXEC == 0;
    if !is_inherited || fcntl(descriptor, FcntlArg::F_GETFL)? & libc::O_ACCMODE == libc::O_RDONLY {
        return Err(io::Error::other(format!("descriptor {number} is not open for writing")));
    }
    Ok(Some(descriptor.try_clone_to_owned()?.into()))
}
