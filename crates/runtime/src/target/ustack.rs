//! The walk of the stack that `probe`'s routines call. The verifier's cost for it rests on the bounds in `abi::probe`.

use abi::arch::{Abi, Native, PtRegs};
use abi::layout::{Block, SMALLEST_PAGE, STUB_FRAME};
use abi::probe::{Fetch, MODULES, PAGES_A_FRAME, StackWalk, end};
use abi::unwind::Registers;

use super::tables;

const ABSENT: (u64, *const u64) = (u64::MAX, core::ptr::null());

/// The thread's stack, a whole page at a time, since the next word is likely to be in the same.
struct Stack<'a> {
    pages: &'a mut [[u64; SMALLEST_PAGE / 8]; 2],
    /// The number of an even and of an odd page, each with where its words are.
    present: [(u64, *const u64); 2],
    fetch: Fetch,
    block: u64,
    fetches_left: u64,
}

impl Stack<'_> {
    #[inline(always)]
    fn read(&mut self, address: u64) -> Option<u64> {
        let (page, side) = (address / SMALLEST_PAGE as u64, address as usize / SMALLEST_PAGE % 2);
        if self.present[side].0 != page || !address.is_multiple_of(8) {
            self.copy(address)?;
        }
        // SAFETY: a page that is present is a copy, or the page of the stack that holds the site's own frame.
        Some(unsafe { self.present[side].1.add(address as usize % SMALLEST_PAGE / 8).read() })
    }

    #[cold]
    #[inline(never)]
    fn copy(&mut self, address: u64) -> Option<()> {
        let (page, side) = (address / SMALLEST_PAGE as u64, address as usize / SMALLEST_PAGE % 2);
        self.fetches_left = self.fetches_left.checked_sub(1).filter(|_| address.is_multiple_of(8))?;
        // SAFETY: the copy has room for a page.
        let is_whole = unsafe {
            (self.fetch)(self.pages[side].as_mut_ptr(), SMALLEST_PAGE, page * SMALLEST_PAGE as u64, self.block)
        } == SMALLEST_PAGE;
        self.present[side] = if is_whole { (page, self.pages[side].as_ptr()) } else { ABSENT };
        is_whole.then_some(())
    }
}

/// Fills `buffer` with the address of each frame, innermost first, and gives the bytes that it has filled.
///
/// # Safety
/// `buffer` has `size` bytes, and `walk` is the thread's own.
pub unsafe extern "C" fn walk_stack(
    context: &PtRegs,
    buffer: *mut u64,
    size: usize,
    walk: *mut StackWalk,
    fetch: Fetch,
    block: &Block,
) -> usize {
    // SAFETY: informer writes only whole words of the walk, and none of its pages.
    let (pages, count) = unsafe { (&mut (*walk).pages, (&raw const (*walk).module_count).read_volatile()) };
    // SAFETY: as above.
    let module = |index: usize| unsafe { (*walk).modules[index % MODULES] };
    let mut stack = Stack {
        pages,
        present: [ABSENT; 2],
        fetch,
        block: &raw const *block as u64,
        fetches_left: PAGES_A_FRAME * (size / 8) as u64,
    };
    let (mut frame, mut frames) =
        (Registers::of_thread(Native::IN_PT_REGS.map(|index| context[usize::from(index)])), 0);
    // SAFETY: as above.
    if unsafe { (*walk).has_private_data } == 0 {
        let page = (frame.pointers().stack - STUB_FRAME as u64) / SMALLEST_PAGE as u64;
        stack.present[page as usize % 2] = (page, (page * SMALLEST_PAGE as u64) as *const u64);
    }
    let why = loop {
        if frames == size / 8 {
            break end::NO_ROOM;
        }
        // SAFETY: the buffer has room for this word.
        unsafe { buffer.add(frames).write_unaligned(frame.pointers().instruction) };
        frames += 1;
        // The first is the vDSO there, which may lie between another's segments.
        let first = (Native::HAS_LINK_REGISTER && count > 0).then_some(0);
        let modules = first.into_iter().chain((0..MODULES.min(count as usize)).rev()).map(module);
        let (table, rule) = tables::rule_at(block, modules, frame.lookup_address());
        if let Err(end) = table.step(rule, &mut frame, |address| stack.read(address)) {
            break if end.is_whole() { end::WHOLE } else { end::BROKEN };
        }
    };
    // SAFETY: as above.
    unsafe { (*walk).end = why };
    8 * frames
}
