//! The runtime as built for targets, with the tool's library after it.

use std::io;
use std::mem::offset_of;
use std::ops::Range;
use std::path::Path;

use abi::entry_points::{CONDITION_STRIDE, EntryPoint, Landmark};
use abi::layout::{PAGE, THREADS_BELOW};
use abi::threads::Table;
use binary::Elf;
use model::TargetAddress;
use supervise::arch::{Machine, Native};

use crate::clock::Source;

const WITH_COUNTER: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/runtime"));
const WITH_KERNEL_CLOCK: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/runtime-kernel-clock"));

const _: () = assert!(abi::layout::STUB_FRAME as u64 == <patch::arch::Native as patch::arch::Isa>::STUB_FRAME);

pub(crate) struct Image {
    bytes: Vec<u8>,
    /// Words that hold an address in the image, as (offset, addend).
    pointers: Vec<(usize, u64)>,
    /// The offset of each, by its number.
    entry_points: Vec<u32>,
    landmarks: Vec<u32>,
    /// By the number of each entry point.
    templates: Vec<Option<&'static [u8]>>,
    trampoline: u64,
    pub library: u64,
    /// After the bytes, for code that the tool adds later.
    room: usize,
}

impl Image {
    pub fn new(library: &[u8], room: usize) -> io::Result<Self> {
        let program = if Source::chosen() == Source::Counter { WITH_COUNTER } else { WITH_KERNEL_CLOCK };
        let elf = Elf::parse(Path::new("runtime"), program.to_vec()).map_err(io::Error::other)?;
        let mut bytes = vec![0; elf.extent().end.0 as usize];
        for segment in &elf.segments {
            bytes[segment.address.0 as usize..][..segment.file_range.len()]
                .copy_from_slice(&program[segment.file_range.clone()]);
        }
        bytes.resize(bytes.len().next_multiple_of(8), 0);
        let trampoline = bytes.len() as u64;
        bytes.extend(Native::TRAMPOLINE);
        bytes.resize(bytes.len().next_multiple_of(PAGE), 0);
        let library_start = bytes.len() as u64;
        bytes.extend(library);
        let pointers =
            elf.relocations().iter().map(|relocation| (relocation.slot.0 as usize, relocation.addend as u64));
        let offset_of = |label: &&str| match elf.symbol(label) {
            Some(symbol) => Ok(symbol.address.0 as u32),
            None => Err(io::Error::other(format!("the runtime was built without the label {label}"))),
        };
        let template = |label: &&str| {
            let [start, end] = ["quick", "quick_end"].map(|suffix| elf.symbol(&format!("{label}_{suffix}")));
            let (start, end) = (start?.address, end?.address);
            let segment = elf.segments.iter().find(|segment| start - segment.address < segment.memory_size)?;
            program[segment.file_range.clone()]
                .get((start - segment.address) as usize..(end - segment.address) as usize)
        };
        Ok(Self {
            templates: EntryPoint::LABELS.iter().map(template).collect(),
            bytes,
            pointers: pointers.collect(),
            entry_points: EntryPoint::LABELS.iter().map(offset_of).collect::<io::Result<_>>()?,
            landmarks: Landmark::LABELS.iter().map(offset_of).collect::<io::Result<_>>()?,
            trampoline,
            library: library_start,
            room,
        })
    }

    pub fn size(&self) -> u64 {
        (self.bytes.len() + self.room) as u64
    }

    pub fn trampoline_in(&self, start: TargetAddress) -> TargetAddress {
        start + self.trampoline
    }

    pub fn bytes_for(&self, start: TargetAddress) -> Vec<u8> {
        let mut bytes = self.bytes.clone();
        for &(offset, addend) in &self.pointers {
            bytes[offset..][..8].copy_from_slice(&(start + addend).0.to_le_bytes());
        }
        bytes
    }

    pub fn entry_point(&self, entry_point: EntryPoint) -> u32 {
        let condition = if let EntryPoint::LibraryJumpIf(condition) = entry_point { condition.into() } else { 0 };
        self.entry_points[entry_point.number()] + condition * CONDITION_STRIDE
    }

    /// What a stub may run in place of the call.
    pub fn quick(&self, entry_point: EntryPoint) -> Option<patch::Quick> {
        let base = offset_of!(Table, alone) as i32 - (PAGE + THREADS_BELOW) as i32;
        self.templates[entry_point.number()].map(|code| patch::Quick { code, base })
    }

    pub fn landmark(&self, landmark: Landmark) -> u64 {
        self.landmarks[landmark.number()].into()
    }

    pub fn between(&self, start: Landmark, end: Landmark) -> Range<u64> {
        self.landmark(start)..self.landmark(end)
    }
}
