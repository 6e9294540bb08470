//! Memory that informer shares with targets, and the futexes in it.

mod segment;

use std::fs::File;
use std::io;
use std::marker::PhantomData;
use std::os::fd::{AsFd, BorrowedFd};
use std::ptr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use model::TargetAddress;
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::resource::{Resource, getrlimit, setrlimit};

use self::segment::Segment;
use crate::{Injector, Mapping, Tracee};

/// A sparse file in memory.
pub struct SharedFile(File);

impl SharedFile {
    pub fn new() -> io::Result<Self> {
        Ok(Self(memfd_create(c"informer", MFdFlags::MFD_CLOEXEC)?.into()))
    }

    /// Says whether the file has that size now. It never gets smaller, so that views stay valid.
    fn grow_to(&self, size: u64) -> io::Result<bool> {
        if self.0.metadata()?.len() >= size {
            return Ok(true);
        }
        // The limit on file size counts this memory too, though it is meant for disks.
        let (limit, most) = getrlimit(Resource::RLIMIT_FSIZE)?;
        if size > most {
            return Ok(false);
        }
        setrlimit(Resource::RLIMIT_FSIZE, limit.max(size), most)?;
        let grown = self.0.set_len(size);
        setrlimit(Resource::RLIMIT_FSIZE, limit, most)?;
        grown.map(|()| true)
    }

    /// Grows the file to hold the view. Where `ulimit -f` forbids that, the view is of memory apart from the file.
    pub fn view(&self, offset: u64, size: usize) -> io::Result<SharedView> {
        let backing = if self.grow_to(offset + size as u64)? {
            Backing::File(memmap2::MmapOptions::new().offset(offset).len(size).map_raw(&self.0)?)
        } else {
            let refused = |error| format!("`ulimit -f` leaves no room for shared memory, nor does System V: {error}");
            Backing::Segment(Segment::new(size).map_err(|error| io::Error::other(refused(error)))?)
        };
        let start = match &backing {
            Backing::File(map) => map.as_mut_ptr() as usize,
            Backing::Segment(segment) => segment.start,
        };
        Ok(SharedView { backing, start, size })
    }
}

impl AsFd for SharedFile {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// Page-aligned bytes that a target may change at any time.
pub struct SharedView {
    backing: Backing,
    start: usize,
    size: usize,
}

enum Backing {
    File(memmap2::MmapRaw),
    Segment(Segment),
}

impl SharedView {
    pub fn start(&self) -> *mut u8 {
        self.start as *mut u8
    }

    pub fn size(&self) -> usize {
        self.size
    }

    /// Maps the whole view into a target if it is apart from its file. Otherwise the file is what to map.
    pub fn map_if_apart(&self, thread: Tracee, injector: &mut Injector<'_>) -> io::Result<Option<TargetAddress>> {
        let Backing::Segment(segment) = &self.backing else { return Ok(None) };
        let start = segment.attach_in(thread, injector)?;
        // A core file would hold every page, touched or not.
        injector.call(libc::SYS_madvise, &[start.0, self.size as u64, libc::MADV_DONTDUMP as u64])?;
        injector.call(libc::SYS_munlock, &[start.0, self.size as u64]).map(|_| Some(start))
    }

    /// Frees these whole pages, which then read as zeros.
    pub fn clear(&self, offset: usize, length: usize) -> io::Result<()> {
        assert!(offset + length <= self.size);
        // SAFETY: the range is within the view, whose bytes may change at any time.
        let result = unsafe { libc::madvise(self.start().add(offset).cast(), length, libc::MADV_REMOVE) };
        Ok(nix::errno::Errno::result(result).map(drop)?)
    }

    fn first_word(&self) -> &AtomicU32 {
        // SAFETY: a mapping is at least a page, and aligned.
        unsafe { AtomicU32::from_ptr(self.start().cast()) }
    }
}

impl Mapping {
    pub fn is_shared_with_informer(&self) -> bool {
        let name = self.name.as_os_str().as_encoded_bytes();
        name.starts_with(b"/memfd:informer") || name.starts_with(segment::NAME_PREFIX.as_bytes())
    }
}

/// Returns at once unless `word` holds `value`.
pub fn futex_wait(word: &AtomicU32, value: u32) {
    // SAFETY: the kernel only reads the word.
    unsafe { libc::syscall(libc::SYS_futex, word.as_ptr(), libc::FUTEX_WAIT, value, 0usize) };
}

pub fn futex_wake(word: &AtomicU32) {
    // SAFETY: the kernel uses the address only as a key.
    unsafe { libc::syscall(libc::SYS_futex, word.as_ptr(), libc::FUTEX_WAKE, i32::MAX) };
}

/// A `robust_list_head`, followed by its one entry.
#[repr(C)]
struct RobustList {
    first: usize,
    futex_offset: isize,
    pending: usize,
    entry: usize,
}

const HEAD_SIZE: usize = std::mem::offset_of!(RobustList, entry);

/// A robust futex held by this thread. The kernel sets it to `FUTEX_OWNER_DIED` however the thread ends.
pub struct Gate {
    view: Arc<SharedView>,
    _list: Box<RobustList>,
    _this_thread: PhantomData<*const ()>,
}

impl Gate {
    /// The futex is the view's first word. The list takes the place of glibc's, so this thread must use no robust
    /// mutex and no other gate.
    pub fn open(view: Arc<SharedView>) -> io::Result<Self> {
        let word = view.first_word();
        let mut list = Box::new(RobustList { first: 0, futex_offset: 0, pending: 0, entry: 0 });
        (list.first, list.entry) = (ptr::from_ref(&list.entry) as usize, ptr::from_ref(&*list) as usize);
        list.futex_offset = (word.as_ptr() as isize).wrapping_sub(list.first as isize);
        word.store(nix::unistd::gettid().as_raw() as u32, Ordering::SeqCst);
        // SAFETY: the list and the word outlive their registration, which `drop` ends.
        nix::errno::Errno::result(unsafe { libc::syscall(libc::SYS_set_robust_list, &raw const *list, HEAD_SIZE) })?;
        Ok(Self { view, _list: list, _this_thread: PhantomData })
    }

    /// Adds `FUTEX_OWNER_DIED` to the futex, which keeps the thread's id until the gate is dropped or the thread ends.
    pub fn close_but_stay(&self) {
        self.view.first_word().fetch_or(libc::FUTEX_OWNER_DIED, Ordering::SeqCst);
    }
}

impl Drop for Gate {
    fn drop(&mut self) {
        self.view.first_word().store(libc::FUTEX_OWNER_DIED, Ordering::SeqCst);
        // SAFETY: a null list is no list.
        unsafe { libc::syscall(libc::SYS_set_robust_list, 0usize, HEAD_SIZE) };
    }
}
