//! Everything that knows an instruction set. The two modules mirror each other.

#[cfg(target_arch = "aarch64")]
mod aarch64;
#[cfg(target_arch = "x86_64")]
mod x86_64;

#[cfg(target_arch = "aarch64")]
pub(crate) use aarch64::*;
#[cfg(target_arch = "x86_64")]
pub(crate) use x86_64::*;

/// The integer argument registers of a call that a `stub!` has stopped. The stub passes changes on.
pub type Arguments = [usize; 8];

/// A way to return through another object's code, so that a callee takes that object for its caller.
#[derive(Clone, Copy)]
pub struct Landing {
    /// The epilogue of the object's `_fini`. It has no unwind entry, so an unwinder stops there and is not misled.
    address: usize,
    /// The epilogue checks a signature on its return address.
    authenticates: bool,
}

pub const SMALLEST_PAGE: usize = 4096;

/// How much of `_fini` is searched for its epilogue.
pub const FINI_BYTES: usize = 32;

/// Assembles the ELF note by which copies of this crate find each other, and the word that it points at.
macro_rules! anchor_note {
    () => {
        concat!(
            ".pushsection .bss.informer_wrap_anchor, \"aw\", %nobits\n",
            ".balign 8\n",
            ".Linformer_wrap_anchor: .zero 8\n",
            ".popsection\n",
            ".pushsection .note.informer.wrap, \"a\", %note\n",
            ".balign 4\n",
            ".long 9, 4, {version}\n",
            ".asciz \"informer\"\n",
            ".balign 4\n",
            ".long .Linformer_wrap_anchor - .\n",
            ".popsection\n",
        )
    };
}
use anchor_note;

/// Assembles one zeroed thread-local byte.
macro_rules! thread_byte_storage {
    () => {
        ".pushsection .tbss.informer_wrap_byte, \"awT\", %nobits\n.Linformer_wrap_byte: .zero 1\n.popsection"
    };
}
use thread_byte_storage;

/// Assembles the entry stubs, which name the layout of the ring of calls by these operands.
macro_rules! entry_asm {
    ($($line:literal),*; $($own:tt)*) => {{
        use core::mem::offset_of;
        use crate::call_ring as ring;
        core::arch::naked_asm!(
            $($line,)*
            orders = sym ring::ORDERS,
            count = const ring::STUBS,
            spread = const ring::SPREAD,
            hash_shift = const ring::HASH_SHIFT,
            probes = const ring::PROBES,
            same_stack = const ring::SAME_STACK,
            ring_mask = const ring::RING * size_of::<ring::Call>() - 1,
            thread_bytes = const size_of::<ring::Thread>(),
            call_bytes = const size_of::<ring::Call>(),
            outermost = const offset_of!(ring::Order, outermost),
            threads = const offset_of!(ring::Order, threads),
            crowded = const offset_of!(ring::Threads, crowded),
            owner = const offset_of!(ring::Thread, owner),
            newest = const offset_of!(ring::Thread, newest),
            call_stack = const offset_of!(ring::Thread, calls) + offset_of!(ring::Call, stack),
            call_return = const offset_of!(ring::Thread, calls) + offset_of!(ring::Call, return_address),
            call_turn = const offset_of!(ring::Thread, calls) + offset_of!(ring::Call, turn),
            call_order = const offset_of!(ring::Thread, calls) + offset_of!(ring::Call, order),
            $($own)*
        )
    }};
}
use entry_asm;
