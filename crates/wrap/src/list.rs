//! A growable array on memory from `mmap`, since `malloc` may be the function that is being wrapped.
//!
//! Lists are created, grown and dropped only under the loader's lock, which therefore guards the pool.

use core::cell::UnsafeCell;
use core::ffi::CStr;
use core::ops::{Deref, DerefMut};
use core::ptr::NonNull;

use crate::kernel;

#[derive(Debug)]
pub struct OutOfMemory;

/// Smaller blocks are cut from mappings of this size, and larger ones are mappings of their own.
const CHUNK: usize = 1 << 18;
const ALIGNMENT: usize = 16;

/// Hands out blocks whose size is a power of two. A free block holds the link to the next of its size.
struct Pool {
    free: [Option<NonNull<u8>>; CHUNK.ilog2() as usize],
    unused: NonNull<u8>,
    unused_bytes: usize,
}

struct Shared(UnsafeCell<Pool>);

// SAFETY: the loader's lock guards it.
unsafe impl Sync for Shared {}

static POOL: Shared = Shared(UnsafeCell::new(Pool { free: [None; _], unused: NonNull::dangling(), unused_bytes: 0 }));

fn block_size(bytes: usize) -> usize {
    bytes.max(ALIGNMENT).next_power_of_two()
}

fn allocate(bytes: usize) -> Result<NonNull<u8>, OutOfMemory> {
    let size = block_size(bytes);
    // SAFETY: the loader's lock is held, and the engine does not re-enter itself.
    let pool = unsafe { &mut *POOL.0.get() };
    let Some(free) = pool.free.get_mut(size.ilog2() as usize) else { return kernel::map(size).ok_or(OutOfMemory) };
    if let Some(block) = *free {
        // SAFETY: `release` wrote the link.
        *free = unsafe { block.cast().read() };
        return Ok(block);
    }
    if pool.unused_bytes < size {
        (pool.unused, pool.unused_bytes) = (kernel::map(CHUNK).ok_or(OutOfMemory)?, CHUNK);
    }
    let block = pool.unused;
    // SAFETY: the chunk has this much left.
    (pool.unused, pool.unused_bytes) = (unsafe { block.add(size) }, pool.unused_bytes - size);
    Ok(block)
}

/// # Safety
/// The block came from `allocate(bytes)` and is no longer used.
unsafe fn release(block: NonNull<u8>, bytes: usize) {
    let size = block_size(bytes);
    // SAFETY: the pool is guarded as in `allocate`, and the block is large enough and aligned for a link.
    unsafe {
        match (&mut *POOL.0.get()).free.get_mut(size.ilog2() as usize) {
            Some(free) => block.cast().write(free.replace(block)),
            None => kernel::unmap(block, size),
        }
    }
}

/// Moves a value to memory that is never freed.
pub fn leak<T>(value: T) -> Result<&'static T, OutOfMemory> {
    const { assert!(align_of::<T>() <= ALIGNMENT) };
    let place = allocate(size_of::<T>())?.cast();
    // SAFETY: the block is new, aligned and large enough.
    unsafe {
        place.write(value);
        Ok(place.as_ref())
    }
}

/// Copies a string to memory that is never freed.
pub fn leak_text(text: &CStr) -> Result<&'static CStr, OutOfMemory> {
    let text = text.to_bytes_with_nul();
    let copy = allocate(text.len())?.as_ptr();
    // SAFETY: the block is new and large enough, and the bytes are those of a C string.
    unsafe {
        copy.copy_from_nonoverlapping(text.as_ptr(), text.len());
        Ok(CStr::from_bytes_with_nul_unchecked(core::slice::from_raw_parts(copy, text.len())))
    }
}

pub struct List<T> {
    items: NonNull<T>,
    length: usize,
    capacity: usize,
}

impl<T> List<T> {
    pub const fn new() -> Self {
        const { assert!(align_of::<T>() <= ALIGNMENT && size_of::<T>() > 0) };
        Self { items: NonNull::dangling(), length: 0, capacity: 0 }
    }

    pub fn collect(items: impl IntoIterator<Item = T>) -> Result<Self, OutOfMemory> {
        let mut list = Self::new();
        items.into_iter().try_for_each(|item| list.push(item))?;
        Ok(list)
    }

    pub fn push(&mut self, item: T) -> Result<(), OutOfMemory> {
        if self.length == self.capacity {
            let capacity = block_size((self.capacity * 2).max(1) * size_of::<T>()) / size_of::<T>();
            let items = allocate(capacity * size_of::<T>())?.cast();
            let length = core::mem::take(&mut self.length);
            // SAFETY: the new block is larger. The old list is empty now, so dropping it frees only its block.
            unsafe { self.items.copy_to_nonoverlapping(items, length) };
            *self = Self { items, length, capacity };
        }
        // SAFETY: there is room.
        unsafe { self.items.add(self.length).write(item) };
        self.length += 1;
        Ok(())
    }

    /// Keeps the items for good.
    pub fn leak(self) -> &'static [T] {
        let list = core::mem::ManuallyDrop::new(self);
        // SAFETY: as in `deref`, and the block is never released.
        unsafe { core::slice::from_raw_parts(list.items.as_ptr(), list.length) }
    }

    /// Keeps the items, in order, for which `keep` holds. It sees each once, from first to last.
    pub fn retain(&mut self, mut keep: impl FnMut(&T) -> bool) {
        let mut kept = 0;
        for index in 0..self.length {
            if keep(&self[index]) {
                if kept != index {
                    self.swap(kept, index);
                }
                kept += 1;
            }
        }
        let rest: *mut [T] = &mut self[kept..];
        self.length = kept;
        // SAFETY: these items are initialised, and no longer part of the list.
        unsafe { rest.drop_in_place() };
    }
}

impl<T> Deref for List<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        // SAFETY: the first `length` items are initialised.
        unsafe { core::slice::from_raw_parts(self.items.as_ptr(), self.length) }
    }
}

impl<T> DerefMut for List<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: as in `deref`.
        unsafe { core::slice::from_raw_parts_mut(self.items.as_ptr(), self.length) }
    }
}

impl<T> Drop for List<T> {
    fn drop(&mut self) {
        self.retain(|_| false);
        if self.capacity > 0 {
            // SAFETY: `push` allocated this many bytes.
            unsafe { release(self.items.cast(), self.capacity * size_of::<T>()) };
        }
    }
}
