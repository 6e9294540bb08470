//! The files that get no sites, and why.

use binary::arch::{Native, Platform};
use binary::{Elf, Machine};
use supervise::arch::Machine as _;

/// Sections that show a Go runtime, whose small stacks and stack walks a stub would upset.
const GO_SECTIONS: [&str; 4] = [".go.buildinfo", ".gopclntab", ".note.go.buildid", ".data.rel.ro.gopclntab"];

/// Exports of virtual machines that copy, rewrite or jump into the middle of their own code.
const JIT_EXPORTS: [(&str, &str); 6] = [
    ("JNI_CreateJavaVM", "a Java virtual machine"),
    ("_ZN2v87Isolate5EnterEv", "the V8 JIT compiler"),
    ("luaJIT_setmode", "LuaJIT"),
    ("coreclr_initialize", "the .NET runtime"),
    ("mono_jit_init", "the Mono runtime"),
    ("pypy_main_startup", "PyPy"),
];

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub(crate) enum Refusal {
    #[error("it is a 32-bit program")]
    Narrow,
    #[error("it is not {} code", Native::NAME)]
    OtherMachine,
    #[error("it holds a Go runtime")]
    Go,
    #[error("it holds {0}")]
    Jit(&'static str),
    #[error("it {}", supervise::arch::Native::HIDING_BLOCK)]
    HidesBlock,
    #[error("the loader rewrites its code")]
    TextRelocations,
    #[error("{0}")]
    Unusable(String),
}

pub(super) fn judge(elf: &Elf) -> Result<(), Refusal> {
    let jit = || JIT_EXPORTS.iter().find(|(name, _)| elf.symbol(name).is_some());
    match elf.machine {
        Machine::Narrow => Err(Refusal::Narrow),
        Machine::Other => Err(Refusal::OtherMachine),
        Machine::Native if GO_SECTIONS.iter().any(|name| elf.section(name).is_some()) => Err(Refusal::Go),
        // Its tools are static and stripped, and lend the program that they translate some of their own code.
        Machine::Native if elf.name().ends_with(Native::VALGRIND_SUFFIX) => Err(Refusal::Jit("Valgrind's translator")),
        Machine::Native if elf.dynamic.text_relocations => Err(Refusal::TextRelocations),
        Machine::Native => jit().map_or(Ok(()), |&(_, what)| Err(Refusal::Jit(what))),
    }
}
