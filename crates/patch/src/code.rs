//! A module's bytes, as the analysis needs them.

use std::ops::Range;

use binary::Functions;
use model::ModuleAddress;

#[derive(Clone, Copy)]
pub struct Region<'a> {
    pub address: ModuleAddress,
    pub bytes: &'a [u8],
    pub writable: bool,
}

#[derive(Clone, Debug)]
pub struct RestartableSequence {
    pub critical: Range<ModuleAddress>,
    /// Where the kernel sends a thread that it interrupts there. A signature comes just before.
    pub abort: ModuleAddress,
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
