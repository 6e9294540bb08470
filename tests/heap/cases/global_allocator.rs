/* Rust's default allocator, and one of the program's own that never calls malloc.
 * build: rustc -g -O global_allocator.rs -o system && rustc -g --cfg bump global_allocator.rs -o bump
 * run: ./system
 * run: ./bump
 * allocations: global_allocator::leak=3 global_allocator::tidy=100
 * leaked_bytes: global_allocator::leak=3500 global_allocator::tidy=0
 * unknown_frees: all=0
 */

use std::hint::black_box;

#[cfg(bump)]
mod bump {
    use std::alloc::{GlobalAlloc, Layout};
    use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

    static mut ARENA: [u8; 1 << 20] = [0; 1 << 20];
    static USED: AtomicUsize = AtomicUsize::new(0);

    struct Bump;

    #[global_allocator]
    static BUMP: Bump = Bump;

    // SAFETY: no byte is handed out twice, and the program needs less than the arena.
    unsafe impl GlobalAlloc for Bump {
        unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
            let start = &raw mut ARENA as usize + USED.fetch_add(layout.size() + layout.align(), Relaxed);
            start.next_multiple_of(layout.align()) as *mut u8
        }

        unsafe fn dealloc(&self, _: *mut u8, _: Layout) {}
    }
}

#[inline(never)]
fn leak() {
    let mut grown = black_box(Vec::<u8>::with_capacity(10));
    grown.reserve_exact(3000);
    std::mem::forget(black_box((grown, vec![0u8; 500])));
}

#[inline(never)]
fn tidy() {
    (0..100u64).for_each(|number| drop(black_box(Box::new(number))));
}

fn main() {
    leak();
    tidy();
}
