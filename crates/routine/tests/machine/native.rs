//! Runs a library's code in this process, as a stub would in a target.

use std::mem::offset_of;
use std::sync::atomic::AtomicU64;

use routine::Verified;
use routine::arch::{Backend, Native};
use routine::library::{Block, Library, Position, Run, Site, Step, TAIL_SIZE};
use routine::maps::{Area, Memory};

use crate::arch;

pub const BLOCK: Block = Block {
    own_address: 0,
    region: 8,
    pid: 16,
    tid: 20,
    system_call: 24,
    area: 0x11000,
    frame: arch::FRAME,
    tails: 4,
    asks_kernel_for_time: false,
    asks_kernel_for_thread_pointer: true,
};

pub fn zeroed(bytes: usize) -> Vec<AtomicU64> {
    // SAFETY: zeros are a valid `AtomicU64`.
    unsafe { Box::new_zeroed_slice(bytes.div_ceil(8)).assume_init() }.into_vec()
}

pub struct Machine {
    pub code: usize,
    pub library: Library,
    area_size: usize,
    pub region: Vec<AtomicU64>,
}

/// The calling thread's block.
pub struct Thread<'a> {
    machine: &'a Machine,
    block: Vec<AtomicU64>,
}

impl Machine {
    /// With a site for each routine.
    pub fn new(verified: &Verified) -> Self {
        let site = |routine| Site { position: Position::Anywhere, step: Step::Run(vec![Run { routine, cookie: 0 }]) };
        Self::with_sites(verified, &(0..verified.program().routines.len()).map(site).collect::<Vec<_>>())
    }

    pub fn with_sites(verified: &Verified, sites: &[Site]) -> Self {
        let library = Native::library(verified, BLOCK, sites).unwrap();
        let (access, kind) =
            (libc::PROT_READ | libc::PROT_WRITE | libc::PROT_EXEC, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
        // SAFETY: the mapping is new, and as long as what is copied into it.
        let code = unsafe {
            let code = libc::mmap(std::ptr::null_mut(), library.code.len(), access, kind, -1, 0);
            assert_ne!(code, libc::MAP_FAILED);
            code.cast::<u8>().copy_from(library.code.as_ptr(), library.code.len());
            arch::publish(code as usize, library.code.len());
            code as usize
        };
        let region = zeroed(verified.layout().region_size);
        verified.layout().initialise(&verified.program().maps, Memory(&region));
        Self { code, library, area_size: verified.layout().area_size, region }
    }

    pub fn thread(&self) -> Thread<'_> {
        static IS_FILTERED: u8 = 0;
        let block = zeroed(BLOCK.area + self.area_size + BLOCK.tails * TAIL_SIZE);
        Memory(&block).set(BLOCK.area + offset_of!(Area, filter_flag), &raw const IS_FILTERED as u64);
        Memory(&block).set(BLOCK.own_address, block.as_ptr() as u64);
        Memory(&block).set(BLOCK.region, self.region.as_ptr() as u64);
        arch::adopt(Memory(&block));
        Thread { machine: self, block }
    }
}

impl Drop for Machine {
    fn drop(&mut self) {
        // SAFETY: no `Thread` outlives the machine, so none is running its code.
        unsafe { libc::munmap(self.code as *mut _, self.library.code.len()) };
    }
}

impl Thread<'_> {
    pub fn area(&self) -> Memory<'_> {
        Memory(&self.block[BLOCK.area / 8..])
    }

    pub fn block(&self) -> Memory<'_> {
        Memory(&self.block)
    }

    pub fn entry(&self, site: usize) -> usize {
        self.machine.code + self.machine.library.entries[site] as usize
    }

    /// Runs a site with these first arguments, and checks that it keeps the registers and the flags.
    pub fn run(&self, site: usize, first: u64, second: u64) {
        // SAFETY: the code is verified, and was written for this block.
        unsafe { arch::run(self.entry(site), self.block(), [first, second]) }
    }
}
