//! Runs a library's code in this process, as a stub would in a target.

use std::arch::asm;
use std::sync::atomic::AtomicU64;

use routine::Verified;
use routine::arch::{Backend, Native};
use routine::library::{Block, Library, Position, Run, Site, Step};
use routine::maps::Memory;

const BLOCK: Block = Block {
    own_address: 0,
    region: 8,
    pid: 16,
    tid: 20,
    system_call: 24,
    area: 64,
    frame: 16,
    tails: 0,
    asks_kernel_for_time: false,
    asks_kernel_for_thread_pointer: true,
};
const ARCH_SET_GS: libc::c_long = 0x1001;

pub fn zeroed(bytes: usize) -> Vec<AtomicU64> {
    // SAFETY: zeros are a valid `AtomicU64`.
    unsafe { Box::new_zeroed_slice(bytes.div_ceil(8)).assume_init() }.into_vec()
}

pub struct Machine {
    code: usize,
    library: Library,
    area_size: usize,
    pub region: Vec<AtomicU64>,
}

/// The calling thread's block.
pub struct Thread<'a> {
    machine: &'a Machine,
    block: Vec<AtomicU64>,
}

impl Machine {
    pub fn new(verified: &Verified) -> Self {
        let site = |routine| Site { position: Position::Anywhere, step: Step::Run(vec![Run { routine, cookie: 0 }]) };
        let library =
            Native::library(verified, BLOCK, &(0..verified.program().routines.len()).map(site).collect::<Vec<_>>())
                .unwrap();
        let (access, kind) =
            (libc::PROT_READ | libc::PROT_WRITE | libc::PROT_EXEC, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
        // SAFETY: the mapping is new, and as long as what is copied into it.
        let code = unsafe {
            let code = libc::mmap(std::ptr::null_mut(), library.code.len(), access, kind, -1, 0);
            assert_ne!(code, libc::MAP_FAILED);
            code.cast::<u8>().copy_from(library.code.as_ptr(), library.code.len());
            code as usize
        };
        let region = zeroed(verified.layout().region_size);
        verified.layout().initialise(&verified.program().maps, Memory(&region));
        Self { code, library, area_size: verified.layout().area_size, region }
    }

    pub fn thread(&self) -> Thread<'_> {
        let block = zeroed(BLOCK.area + self.area_size);
        Memory(&block).set(BLOCK.own_address, block.as_ptr() as u64);
        Memory(&block).set(BLOCK.region, self.region.as_ptr() as u64);
        // SAFETY: nothing else in this process uses the GS base.
        assert_eq!(unsafe { libc::syscall(libc::SYS_arch_prctl, ARCH_SET_GS, block.as_ptr()) }, 0);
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

    /// Runs a routine with these in rdi and rsi, and checks that it keeps the registers and the flags.
    pub fn run(&self, routine: usize, first: u64, second: u64) {
        let entry = self.machine.code + self.machine.library.entries[routine] as usize;
        let before: [u64; 12] = [first, second, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12];
        let (mut after, flags_before, flags_after): (_, u64, u64);
        after = before;
        // SAFETY: the code is verified, and this thread's GS base points at its block.
        unsafe {
            asm!(
                "cmp rdi, rsi", "pushfq", "push rcx", "call rcx", "pop rcx", "pushfq", "pop rcx", "movq xmm0, rcx", "pop rcx",
                inout("rcx") entry => flags_before, out("xmm0") flags_after,
                inout("rdi") after[0], inout("rsi") after[1], inout("rax") after[2], inout("rdx") after[3],
                inout("r8") after[4], inout("r9") after[5], inout("r10") after[6], inout("r11") after[7],
                inout("r12") after[8], inout("r13") after[9], inout("r14") after[10], inout("r15") after[11],
            );
        }
        assert_eq!((before, flags_before), (after, flags_after));
    }
}
