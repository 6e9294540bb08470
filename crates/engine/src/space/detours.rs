//! Keeps a signal handler from returning into the middle of a patch.
//!
//! That happens where a fault in a stub was shown at its original address, and where a handler began before the
//! attach, on whatever stack it is by now. Every handler returns through a *restorer*, the code that makes
//! `rt_sigreturn`. A site there looks the address up in its module's table of *detours*, and sends the thread to the
//! instruction's copy in the stubs. The site ignores the gate, so this holds after informer's death too.
//!
//! Unwinders know a restorer that has no unwind entry, as musl's, by its bytes. Such a *bare* one gets no site.

use std::io;
use std::mem::offset_of;

use abi::arch::{Abi, Native};
use abi::layout::Process;
use model::ModuleAddress;
use supervise::{Context, Mapping, Memory, Tracee};

use super::Space;
use super::install::Installed;
use super::journal::Entry;
use crate::restorers::Restorers;

/// For the stubs of an earlier informer.
pub(crate) fn empty_table(entry: &Entry, memory: &Memory) -> io::Result<()> {
    memory.write(entry.changes.end, &0u32.to_ne_bytes())
}

impl Installed {
    /// Most runs need no table, so it is written only for a reason.
    pub fn write_detours(&mut self, memory: &Memory) -> io::Result<()> {
        // A plan with several islands has no detours.
        let (Some(entry), Some(plan)) = (self.entries.first(), self.plan()) else { return Ok(()) };
        let patched = plan.origins.iter().filter(|it| !self.unpatched.iter().any(|range| range.contains(&it.address)));
        let row = |address: ModuleAddress| {
            Some([(self.bias.to_target(address) - entry.code.start) as u32, plan.detour(address)?])
        };
        let rows: Vec<_> = patched.filter_map(|origin| row(origin.address)).collect();
        empty_table(entry, memory)?;
        memory.write(
            entry.changes.end + 4,
            rows.iter().map(|row| row.map(u32::to_ne_bytes)).collect::<Vec<_>>().as_flattened().as_flattened(),
        )?;
        memory.write(entry.changes.end, &(rows.len() as u32).to_ne_bytes())?;
        self.has_detours = true;
        Ok(())
    }
}

impl Space {
    pub fn use_detours(&self) -> io::Result<()> {
        self.memory()?.write(self.process_page() + offset_of!(Process, has_detours) as u64, &1u32.to_ne_bytes())
    }
}

/// In a stripped C library, nothing may show the restorer to be code.
pub(crate) fn has_bare_restorer(modules: &[Installed]) -> bool {
    let has = |restorers| modules.iter().any(|module| module.module.own.restorers == restorers);
    Native::HAS_LONG_PATCHES && (has(Restorers::Bare) || !has(Restorers::Guarded))
}

/// Where no site will see a handler return, its frame must be found now, on whatever stack it is.
pub(crate) fn hidden_contexts(
    modules: &[Installed],
    thread: Tracee,
    mappings: &[Mapping],
    memory: &Memory,
) -> io::Result<Vec<Context>> {
    let is_needed =
        has_bare_restorer(modules) && thread.status().is_ok_and(|it| (1..=64).any(|signal| it.catches(signal)));
    if is_needed { Context::saved_anywhere(thread, mappings, memory) } else { Ok(Vec::new()) }
}
