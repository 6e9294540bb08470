//! Runs a program on the processor.

use std::ops::Range;

use super::program::{DATA, IMAGE, SIZE};

pub const CASES: u32 = if cfg!(target_arch = "aarch64") { 120 } else { 1000 };
const ALL_ACCESS: i32 = libc::PROT_READ | libc::PROT_WRITE | libc::PROT_EXEC;
const PROT_BTI: i32 = 0x10;

pub struct Machine {
    pub memory: &'static mut [u8],
}

impl Machine {
    pub fn new(is_guarded: bool) -> Self {
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
        // SAFETY: the mapping is new, and only this slice refers to it until `drop`.
        let memory = unsafe {
            let mapped = libc::mmap(std::ptr::null_mut(), SIZE, ALL_ACCESS, flags, -1, 0);
            assert_ne!(mapped, libc::MAP_FAILED);
            // This fails on a processor without BTI, where pads do nothing.
            if is_guarded {
                libc::mprotect(mapped.add(IMAGE as usize), (DATA - IMAGE) as usize, ALL_ACCESS | PROT_BTI);
            }
            std::slice::from_raw_parts_mut(mapped.cast::<u8>(), SIZE)
        };
        Self { memory }
    }

    pub fn bias(&self) -> u64 {
        self.memory.as_ptr() as u64
    }

    pub fn code_changed(&mut self, range: Range<usize>) {
        let _changed = self.memory[range].as_mut_ptr_range();
        #[cfg(target_arch = "aarch64")]
        {
            unsafe extern "C" {
                fn __clear_cache(start: *mut u8, end: *mut u8);
            }
            // SAFETY: the range is mapped.
            unsafe { __clear_cache(_changed.start, _changed.end) };
        }
    }

    pub fn call(&mut self, function: u64, first: u64, second: u64) -> u64 {
        // SAFETY: the generated code follows the C convention and changes only scratch registers.
        let function: extern "C" fn(u64, u64) -> u64 =
            unsafe { std::mem::transmute(self.memory.as_mut_ptr().add(function as usize)) };
        function(first, second)
    }
}

impl Drop for Machine {
    fn drop(&mut self) {
        // SAFETY: nothing refers to the mapping any more.
        unsafe { libc::munmap(self.memory.as_mut_ptr().cast(), SIZE) };
    }
}
