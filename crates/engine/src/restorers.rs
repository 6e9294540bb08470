//! Finds a module's *restorers*: the code through which signal handlers return. `space::detours` says why they need sites.

use abi::arch::Abi;
use abi::system_call::SIGRETURN;
use model::{Address, ModuleAddress};
use patch::Analysis;
use patch::arch::{Isa, Native};

use crate::module_file::ModuleFile;

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Restorers {
    /// All have their sites.
    Guarded,
    Bare,
    #[default]
    None,
}

/// Each `rt_sigreturn` of a module, with whether it may have a site.
pub(crate) fn restorers(file: &ModuleFile, analysis: &Analysis<'_>) -> Vec<(ModuleAddress, bool)> {
    let may_have_site = |call: ModuleAddress| {
        let start = call.back(Native::BARE_RESTORER.len() as u64);
        file.function_holding(call).is_some_and(|function| function.is_part)
            || !file.elf.bytes_from(start).is_some_and(|bytes| bytes.starts_with(Native::BARE_RESTORER))
    };
    let calls = analysis.system_calls.iter().filter(|call| call.number == Some(SIGRETURN));
    let calls = calls.filter(|_| abi::arch::Native::HAS_LONG_PATCHES);
    calls.map(|call| (call.address, may_have_site(call.address))).collect()
}
