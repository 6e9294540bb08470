//! What marks the files of the architecture that informer runs on. Those of any other can be read, but not patched.

mod x86_64;

#[cfg(target_arch = "x86_64")]
pub type Native = x86_64::X86_64;

pub trait Platform {
    /// As users know it.
    const NAME: &str;
    const ELF_MACHINE: u16;
    /// The types of relocation that fill a slot of the global offset table.
    const BINDINGS: &[u32];
    /// How the names of Valgrind's tools end.
    const VALGRIND_SUFFIX: &str;
}
