//! A routine in Rust, with an index that is out of bounds once.

#![no_std]

use core::sync::atomic::{AtomicU64, Ordering};

#[repr(C)]
pub struct Order {
    name: [u8; 12],
    price: i32,
}

#[unsafe(no_mangle)]
pub static CALLS: AtomicU64 = AtomicU64::new(0);
#[unsafe(no_mangle)]
pub static mut BY_COUNT: [i32; 4] = [0; 4];

/// # Safety
/// Only informer calls it.
#[unsafe(no_mangle)]
#[unsafe(link_section = "uprobe/./orders:place")]
pub unsafe extern "C" fn enter(registers: &[u64; 21]) {
    let (order, count) = (registers[FIRST] as *const Order, registers[SECOND] as u32 as usize);
    CALLS.fetch_add(1, Ordering::Relaxed);
    if !order.is_null() {
        // SAFETY: informer checks each read, and one thread calls the probed function.
        unsafe { BY_COUNT[count] += (*order).price + i32::from((*order).name.starts_with(b"tea")) };
    }
}

// The places of the first two arguments in `struct pt_regs`.
const FIRST: usize = if cfg!(target_arch = "x86_64") { 14 } else { 0 };
const SECOND: usize = if cfg!(target_arch = "x86_64") { 13 } else { 1 };
