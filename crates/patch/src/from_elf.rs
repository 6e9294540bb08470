//! Gathers what an ELF file says about its code.

use std::ops::Range;

use binary::{Elf, Functions, SymbolKind};
use model::ModuleAddress;

use crate::arch::{Decode, Native};
use crate::code::{Code, Region};
use crate::parallel::in_shares;
use crate::restartable;
use crate::sweep::{Notable, Sweep};

impl<'a> Code<'a> {
    pub fn of(elf: &'a Elf, functions: &'a Functions) -> Self {
        let local = elf.relocations().iter().filter(|relocation| relocation.symbol.is_none());
        let objects = elf.symbols.iter().filter(|symbol| symbol.kind == SymbolKind::Data);
        let rewritable = elf.segments.iter().filter(|segment| segment.writable && segment.executable);
        Self {
            regions: regions_of(elf),
            functions,
            position_independent: elf.position_independent,
            entry: Some(elf.entry).filter(|entry| entry.0 != 0),
            pointers: local.map(|relocation| ModuleAddress(relocation.addend as u64)).collect(),
            exports: elf.symbols.iter().filter(|symbol| symbol.exported).map(|symbol| symbol.address).collect(),
            frozen: objects
                .map(|symbol| symbol.address..symbol.address + symbol.size)
                .chain(rewritable.map(|segment| segment.address..segment.address + segment.memory_size))
                .collect(),
            sequences: restartable::find(elf, functions),
            focus: None,
            last_selection: None,
        }
    }
}

/// The places that may be a system call or a use of the block register. This takes a fraction of the time of an analysis,
/// and needs no list of functions.
pub fn kernel_suspects(elf: &Elf) -> Vec<ModuleAddress> {
    const STRETCH: usize = 1 << 20;
    let mut stretches = Vec::new();
    for section in elf.code_ranges() {
        let bytes = elf.bytes_from(section.start).unwrap_or_default();
        let bytes = &bytes[..bytes.len().min((section.end - section.start) as usize)];
        stretches.extend((0..bytes.len()).step_by(STRETCH).map(|start| (section.start, bytes, start)));
    }
    let search = |&(section, bytes, start): &(ModuleAddress, &[u8], usize)| {
        let function_start = |at: usize| {
            let function = elf.unwind_entry_at(section + at as u64).filter(|function| function.start >= section)?;
            Some((function.start - section) as usize)
        };
        let found = Native::kernel_suspects(bytes, start..bytes.len().min(start + STRETCH), function_start);
        found.into_iter().map(move |at| section + at as u64)
    };
    let mut suspects = in_shares(&stretches, 4, |share| share.iter().flat_map(search).collect::<Vec<_>>()).concat();
    // The search errs on the side of doubt, and one false find costs a list of all functions.
    let (mut last, code) = (None, Code { regions: regions_of(elf), ..Code::empty() });
    suspects.retain(|&suspect| {
        let Some(function) = elf.unwind_entry_at(suspect) else { return true };
        last.take_if(|(known, _)| *known != function);
        last.get_or_insert_with(|| (function.clone(), may_use_kernel(&code, function))).1
    });
    suspects
}

fn may_use_kernel(code: &Code<'_>, function: Range<ModuleAddress>) -> bool {
    let mut sweep = Sweep { base: function.start, ..Sweep::default() };
    Native::decode(&mut sweep, code, function.clone(), &function);
    let is_doubtful = |what| matches!(what, Notable::SystemCall | Notable::BlockRegisterUse | Notable::Data);
    sweep.instructions.is_empty() || sweep.notable.iter().any(|&(_, what)| is_doubtful(what))
}

fn regions_of(elf: &Elf) -> Vec<Region<'_>> {
    let regions = elf.segments.iter().map(|segment| Region {
        address: segment.address,
        bytes: &elf.data()[segment.file_range.clone()],
        writable: segment.writable,
    });
    regions.collect()
}
