//! A module's bytes, as the analysis needs them.

use std::ops::Range;

use binary::{Elf, Functions, SymbolKind};
use model::ModuleAddress;

use crate::{RestartableSequence, restartable};

#[derive(Clone, Copy)]
pub struct Region<'a> {
    pub address: ModuleAddress,
    pub bytes: &'a [u8],
    pub writable: bool,
}

pub struct Code<'a> {
    pub regions: Vec<Region<'a>>,
    pub functions: &'a Functions,
    /// If not, any constant may be an address.
    pub position_independent: bool,
    pub entry: Option<ModuleAddress>,
    /// Addresses that relocations put into data.
    pub pointers: Vec<ModuleAddress>,
    /// Addresses that other modules can look up.
    pub exports: Vec<ModuleAddress>,
    /// Bytes that must stay as and where they are.
    pub frozen: Vec<Range<ModuleAddress>>,
    pub sequences: Vec<RestartableSequence>,
}

impl<'a> Code<'a> {
    pub fn of(elf: &'a Elf, functions: &'a Functions) -> Self {
        let regions = elf.segments.iter().map(|segment| Region {
            address: segment.address,
            bytes: &elf.data()[segment.file_range.clone()],
            writable: segment.writable,
        });
        let local = elf.dynamic.relocations.iter().filter(|relocation| relocation.symbol.is_none());
        let objects = elf.symbols.iter().filter(|symbol| symbol.kind == SymbolKind::Data);
        let rewritable = elf.segments.iter().filter(|segment| segment.writable && segment.executable);
        Self {
            regions: regions.collect(),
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
        }
    }

    /// Whether an analysis might find a system call or a use of the block register. This takes a fraction of its time.
    pub fn may_concern_the_engine(&self) -> bool {
        crate::arch::native::survey::may_concern_the_engine(self)
    }

    /// Each function, and each gap between two.
    pub(crate) fn pieces(&self) -> Vec<Range<ModuleAddress>> {
        let mut edges: Vec<_> = self.functions.list.iter().flat_map(|f| [f.range.start, f.range.end]).collect();
        edges.dedup();
        let mut pieces = Vec::new();
        for section in &self.functions.code {
            let inner = &edges[edges.partition_point(|&edge| edge <= section.start)..];
            let mut start = section.start;
            for &end in inner.iter().take_while(|&&edge| edge < section.end).chain([&section.end]) {
                pieces.push(std::mem::replace(&mut start, end)..end);
            }
        }
        pieces
    }

    /// The bytes from `address` to the end of its region.
    pub(crate) fn bytes_from(&self, address: ModuleAddress) -> &'a [u8] {
        let region = self.regions.iter().find(|region| address - region.address < region.bytes.len() as u64);
        region.map_or(&[], |region| &region.bytes[(address - region.address) as usize..])
    }
}
