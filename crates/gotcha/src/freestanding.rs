//! What a shared library needs in place of `std`.

unsafe extern "C" {
    safe fn abort() -> !;
}

/// A panic would be a fault in this library. It must not unwind into C.
#[panic_handler]
fn panic(panic: &core::panic::PanicInfo) -> ! {
    wrap::raw::complain(format_args!("internal error: {panic}"));
    abort()
}

// The precompiled `core` names a personality routine. This one, which is not exported, lets other languages'
// unwinding pass: no frame here has anything to clean up.
extern "C" fn continue_unwinding() -> core::ffi::c_int {
    const URC_CONTINUE_UNWIND: core::ffi::c_int = 8;
    URC_CONTINUE_UNWIND
}

core::arch::global_asm!(
    ".globl rust_eh_personality",
    ".hidden rust_eh_personality",
    ".set rust_eh_personality, {}",
    sym continue_unwinding,
);
