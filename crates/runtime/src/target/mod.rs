//! The routines, as they run in the target.

mod arch;
mod entry_points;
mod heap;
mod kernel;
mod logs;
mod output;
mod readable;
mod requests;
mod tables;
mod thread;
mod ustack;
mod values;
mod writer;

use self::arch::{Machine, Native};

#[panic_handler]
fn never(_: &core::panic::PanicInfo<'_>) -> ! {
    Native::trap()
}
