//! Gathers what an ELF file says about its code.

use binary::{Elf, Functions, SymbolKind};
use model::ModuleAddress;

use crate::code::{Code, Region};
use crate::restartable;

impl<'a> Code<'a> {
    pub fn of(elf: &'a Elf, functions: &'a Functions) -> Self {
        let local = elf.relocations().iter().filter(|relocation| relocation.symbol.is_none());
        let objects = elf.symbols.iter().filter(|symbol| symbol.kind == SymbolKind::Data);
        let rewritable = elf.segments.iter().filter(|segment| segment.writable && segment.executable);
        Self {
            regions: regions_of(elf),
            memory: elf.extent(),
            functions,
            position_independent: elf.position_independent,
            entry: Some(elf.entry).filter(|entry| entry.0 != 0),
            pointers: local.map(|relocation| ModuleAddress(relocation.addend as u64)).collect(),
            exports: elf.symbols.iter().filter(|symbol| symbol.exported).map(|symbol| symbol.address).collect(),
            frozen: objects
                .map(|symbol| symbol.address..symbol.address + symbol.size)
                .chain(rewritable.map(|segment| segment.address..segment.address + segment.memory_size))
                .collect(),
            data: elf.data_in_code.clone(),
            sequences: restartable::find(elf, functions),
            focus: None,
            last_selection: None,
        }
    }
}

pub(crate) fn regions_of(elf: &Elf) -> Vec<Region<'_>> {
    let regions = elf.segments.iter().map(|segment| Region {
        address: segment.address,
        bytes: &elf.data()[segment.file_range.clone()],
        writable: segment.writable,
    });
    regions.collect()
}
