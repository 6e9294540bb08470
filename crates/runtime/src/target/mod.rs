//! The routines, as they run in the target.

mod arch;
mod heap;
mod output;
mod requests;
mod thread;
mod writer;

#[panic_handler]
fn never(_: &core::panic::PanicInfo<'_>) -> ! {
    arch::trap()
}
