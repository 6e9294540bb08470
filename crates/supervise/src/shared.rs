//! Memory that informer shares with targets, and the futexes in it.

use std::fs::File;
use std::io;
use std::marker::PhantomData;
use std::os::fd::{AsFd, BorrowedFd};
use std::ptr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use nix::fcntl::{FallocateFlags, fallocate};
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::resource::{Resource, getrlimit, setrlimit};

/// A sparse file in memory.
pub struct SharedFile(File);

impl SharedFile {
    pub fn new() -> io::Result<Self> {
        Ok(Self(memfd_create(c"informer", MFdFlags::MFD_CLOEXEC)?.into()))
    }

    /// Never makes it smaller, so that views stay valid.
    fn grow_to(&self, size: u64) -> io::Result<()> {
        if self.0.metadata()?.len() >= size {
            return Ok(());
        }
        // The limit on file size counts this memory too, though it is meant for disks.
        let (limit, most) = getrlimit(Resource::RLIMIT_FSIZE)?;
        if size > most {
            return Err(io::Error::other(format!(
                "informer needs {size} bytes of shared memory, which is more than `ulimit -f` allows"
            )));
        }
        setrlimit(Resource::RLIMIT_FSIZE, limit.max(size), most)?;
        let grown = self.0.set_len(size);
        setrlimit(Resource::RLIMIT_FSIZE, limit, most)?;
        grown
    }

    /// Grows the file to hold the view, if need be.
    pub fn view(&self, offset: u64, length: usize) -> io::Result<SharedView> {
        self.grow_to(offset + length as u64)?;
        memmap2::MmapOptions::new().offset(offset).len(length).map_raw(&self.0).map(SharedView)
    }

    /// Frees the pages, which then read as zeros.
    pub fn clear(&self, offset: u64, length: usize) -> io::Result<()> {
        let flags = FallocateFlags::FALLOC_FL_PUNCH_HOLE | FallocateFlags::FALLOC_FL_KEEP_SIZE;
        if length == 0 { Ok(()) } else { Ok(fallocate(&self.0, flags, offset as i64, length as i64)?) }
    }
}

impl AsFd for SharedFile {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// Page-aligned bytes that a target may change at any time.
pub struct SharedView(memmap2::MmapRaw);

impl SharedView {
    pub fn start(&self) -> *mut u8 {
        self.0.as_mut_ptr()
    }

    pub fn size(&self) -> usize {
        self.0.len()
    }

    fn first_word(&self) -> &AtomicU32 {
        // SAFETY: a mapping is at least a page, and aligned.
        unsafe { AtomicU32::from_ptr(self.start().cast()) }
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
}

impl Drop for Gate {
    fn drop(&mut self) {
        self.view.first_word().store(libc::FUTEX_OWNER_DIED, Ordering::SeqCst);
        // SAFETY: a null list is no list.
        unsafe { libc::syscall(libc::SYS_set_robust_list, 0usize, HEAD_SIZE) };
    }
}
