//! The routines, as they run in the target.

mod arch;
mod heap;
mod logs;
mod output;
mod requests;
mod thread;
mod values;
mod writer;

#[panic_handler]
fn never(_: &core::panic::PanicInfo<'_>) -> ! {
    arch::trap()
}
