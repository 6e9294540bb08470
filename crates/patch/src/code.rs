//! A module's bytes, as the analysis needs them.

use std::hash::{Hash, Hasher};
use std::ops::Range;
use std::sync::Mutex;

use binary::Functions;
use model::ModuleAddress;

#[derive(Clone, Copy, Hash)]
pub struct Region<'a> {
    pub address: ModuleAddress,
    pub bytes: &'a [u8],
    pub writable: bool,
}

#[derive(Clone, Debug, Hash)]
pub struct RestartableSequence {
    pub critical: Range<ModuleAddress>,
    /// Where the kernel sends a thread that it interrupts there. A signature comes just before.
    pub abort: ModuleAddress,
}

/// The pieces of a large module that must be decoded for a focus.
#[derive(Clone)]
pub(crate) struct Selection {
    /// Every way into these is known. Sorted, as the others are.
    pub movable: Vec<Range<ModuleAddress>>,
    /// The other pieces that may lead into them.
    pub surroundings: Vec<Range<ModuleAddress>>,
    /// The starts of functions that code which is not decoded may call or jump to.
    pub entered: Vec<ModuleAddress>,
}

/// Saves a second search of all the code for the same focus.
#[derive(Default)]
pub struct LastSelection(pub(crate) Mutex<Option<(Vec<ModuleAddress>, Option<Selection>)>>);

impl Hash for LastSelection {
    /// It changes no result.
    fn hash<H: Hasher>(&self, _: &mut H) {}
}

/// An analysis depends on nothing else.
#[derive(Hash)]
pub struct Code<'a> {
    pub regions: Vec<Region<'a>>,
    /// All that the loaded module spans.
    pub memory: Range<ModuleAddress>,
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
    /// What the file marks as data among its instructions. Sorted.
    pub data: Vec<Range<ModuleAddress>>,
    pub sequences: Vec<RestartableSequence>,
    /// Sites are wanted only in the functions that hold these addresses, and in those that they jump to.
    pub focus: Option<Vec<ModuleAddress>>,
    pub last_selection: Option<&'a LastSelection>,
}

impl<'a> Code<'a> {
    pub fn empty() -> Self {
        static NOTHING: Functions = Functions::NONE;
        let (regions, memory, pointers, exports, frozen, data, sequences) = Default::default();
        Self {
            regions,
            memory,
            functions: &NOTHING,
            position_independent: true,
            entry: None,
            pointers,
            exports,
            frozen,
            data,
            sequences,
            focus: None,
            last_selection: None,
        }
    }

    /// From the first byte of code to the last.
    pub fn extent(&self) -> Range<ModuleAddress> {
        let sections = &self.functions.code;
        sections.first().zip(sections.last()).map(|(first, last)| first.start..last.end).unwrap_or_default()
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
