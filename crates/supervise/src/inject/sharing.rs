//! Maps one of informer's files into a target. That takes descriptors there, which the program must never see.

use std::io::{self, IoSlice};
use std::os::fd::{AsRawFd, BorrowedFd};
use std::os::unix::fs::MetadataExt;

use model::TargetAddress;
use nix::sys::socket::{ControlMessage, MsgFlags, sendmsg};

use super::Injector;
use crate::Tracee;
use crate::arch::{Cleanup, Divert, Kernel, Native, RegisterSet};
use crate::tracee::{self, Order, Report};

/// The two ends of a socket, and the file.
const MOST_OPEN: u64 = 3;
/// Room below the frames for a call's small arguments.
const SCRATCH: u64 = 256;
/// Places in it. A `msghdr` with no data comes first, and then room for one `cmsghdr` and the file's descriptor.
const CONTROL: u64 = 56;
const FILE: u64 = CONTROL + 16;
const PAIR: u64 = 80;
const PATH: u64 = 88;

impl Injector<'_> {
    /// Maps the start of one of informer's files, and leaves no descriptor open.
    pub fn map_shared(&mut self, file: BorrowedFd<'_>, size: u64) -> io::Result<TargetAddress> {
        let start = match self.open_and_map(file, size) {
            Err(error) if error.raw_os_error() == Some(libc::EMFILE) => self.map_in_spare_thread(file, size),
            mapped => mapped,
        }?;
        // A core file would hold every page, touched or not.
        self.call(libc::SYS_madvise, &[start.0, size, libc::MADV_DONTDUMP as u64]).map(|_| start)
    }

    fn scratch(&self) -> TargetAddress {
        TargetAddress((self.frames_start().0 - MOST_OPEN * Native::FRAME_BYTES - SCRATCH) & !15)
    }

    /// Where the descriptors are kept, each at -1 until it is open.
    fn stores(&self) -> [TargetAddress; MOST_OPEN as usize] {
        [FILE, PAIR, PAIR + 4].map(|place| self.scratch() + place)
    }

    fn stored(&self, place: usize) -> io::Result<i32> {
        self.memory.read_word(self.stores()[place]).map(|word| word as i32)
    }

    fn open_and_map(&mut self, file: BorrowedFd<'_>, size: u64) -> io::Result<TargetAddress> {
        let scratch = self.scratch();
        self.memory.write_words(scratch, &[0, 0, 0, 0, scratch.0 + CONTROL, 24, 0, 0, 0, u64::MAX, u64::MAX])?;
        for (below, store) in (1..).zip(self.stores()) {
            let frame_at = TargetAddress(self.frames_start().0 - below * Native::FRAME_BYTES);
            self.memory.write_words(frame_at, &self.registers.closing_frame(self.trampoline, store))?;
        }
        // The path is missing in a container or under another user, and some containers forbid the socket's way.
        let opened = self.open_through_proc(file).or_else(|error| match error.raw_os_error() {
            Some(libc::EMFILE) => Err(error),
            _ => self.receive_through_socket(file),
        });
        let mapped = opened.and_then(|descriptor| {
            let protection = (libc::PROT_READ | libc::PROT_WRITE) as u64;
            self.call(libc::SYS_mmap, &[0, size, protection, libc::MAP_SHARED as u64, descriptor, 0])
        });
        while self.closing_frames > 0 {
            // The call takes the place of the frame, in one change of the registers.
            self.closing_frames -= 1;
            if let Ok(descriptor) = u64::try_from(self.stored(self.closing_frames as usize)?) {
                self.call(libc::SYS_close, &[descriptor])?;
            }
        }
        mapped.map(TargetAddress)
    }

    fn open_through_proc(&mut self, file: BorrowedFd<'_>) -> io::Result<u64> {
        let path = format!("/proc/{}/fd/{}", std::process::id(), file.as_raw_fd());
        let device = |process: &str| std::fs::metadata(format!("/proc/{process}/root/proc/1")).map(|file| file.dev());
        // With another `/proc`, the same path would be some other process's file.
        if device("self")? != device(&self.thread.tid.to_string())? {
            return Err(io::ErrorKind::NotFound.into());
        }
        self.memory.write(self.scratch() + PATH, format!("{path}\0").as_bytes())?;
        let arguments = [libc::AT_FDCWD as u64, self.scratch().0 + PATH, (libc::O_RDWR | libc::O_CLOEXEC) as u64];
        let descriptor = self.call_with(Cleanup::CloseResult, libc::SYS_openat, &arguments)?;
        self.memory.write_words(self.stores()[0], &[descriptor])?;
        self.closing_frames = 1;
        Ok(descriptor)
    }

    fn receive_through_socket(&mut self, file: BorrowedFd<'_>) -> io::Result<u64> {
        let (scratch, kind) = (self.scratch(), (libc::SOCK_DGRAM | libc::SOCK_CLOEXEC) as u64);
        self.closing_frames = MOST_OPEN;
        self.call(libc::SYS_socketpair, &[libc::AF_UNIX as u64, kind, 0, scratch.0 + PAIR])?;
        let (sender, rights) = (self.thread.copy_descriptor(self.stored(1)?)?, [file.as_raw_fd()]);
        let control = [ControlMessage::ScmRights(&rights)];
        sendmsg::<()>(sender.as_raw_fd(), &[IoSlice::new(&[])], &control, MsgFlags::empty(), None)?;
        let flags = (libc::MSG_CMSG_CLOEXEC | libc::MSG_DONTWAIT) as u64;
        self.call(libc::SYS_recvmsg, &[self.stored(2)? as u64, scratch.0, flags])?;
        // The kernel drops a descriptor for which there is no room.
        u64::try_from(self.stored(0)?).map_err(|_| io::Error::from_raw_os_error(libc::EMFILE))
    }

    /// A thread with its own copy of a full table can close some descriptors, and the program's stay open. This needs
    /// no higher limit, which only root could give.
    fn map_in_spare_thread(&mut self, file: BorrowedFd<'_>, size: u64) -> io::Result<TargetAddress> {
        // It returns from the `clone` into these frames, and so ends by itself if informer dies.
        let mut exit = self.registers.divert(self.trampoline, Cleanup::Nothing, libc::SYS_exit, [0; 6]);
        exit.set_stack(self.scratch());
        let frames_start = exit.frames_start(&self.extended);
        self.memory.write_words(frames_start, &exit.frames(&self.extended, self.trampoline, u64::MAX))?;
        let flags = (libc::CLONE_VM | libc::CLONE_FS | libc::CLONE_SIGHAND | libc::CLONE_THREAD) as u64;
        self.call(libc::SYS_clone, &[flags, frames_start.0])?;
        let thread = Tracee { pid: self.thread.pid, tid: self.started.take().ok_or(io::ErrorKind::NotFound)? };
        self.supervisor.await_report(thread, None);
        let mut spare =
            Injector::new(self.supervisor, thread, self.memory, self.trampoline, exit, self.extended.clone());
        let mapped = spare.close_lowest().and_then(|()| spare.open_and_map(file, size));
        // It has no stop of its own to go back to.
        std::mem::forget(spare);
        // These fail only for a thread that was killed.
        _ = thread.set_real_registers(&exit).and_then(|()| thread.order(Order::Continue, 0));
        while let Some(Report::Event(..) | Report::Signal(_)) = self.supervisor.await_report(thread, None) {
            _ = thread.order(Order::Continue, 0);
        }
        tracee::report(Some(thread.tid), true);
        mapped
    }

    fn close_lowest(&mut self) -> io::Result<()> {
        (0..MOST_OPEN).try_for_each(|descriptor| match self.call(libc::SYS_close, &[descriptor]) {
            Err(error) if self.is_lost => Err(error),
            // It is closed whatever the result.
            _ => Ok(()),
        })
    }
}
