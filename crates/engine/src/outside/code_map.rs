//! The code that one process has mapped. Nothing tells of a change, so the map is read again when it does not fit.

use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use model::{Bias, ModuleAddress, TargetAddress};
use supervise::{Mapping, Tracee};

use super::code_file::{CodeFile, Files, VDSO};
use super::reader::Reader;

/// A file's headers and its build id lie within so many of its first bytes.
const SIGNATURE: usize = 1024;
/// The pause after a reading that may not have been needed, in units of the time that it took.
const PAUSE: u32 = 200;

type Loaded = Option<(Arc<CodeFile>, Bias)>;

struct Region {
    mapping: Mapping,
    /// It is opened when a stack first leads through it.
    file: Option<Loaded>,
    /// The last walk in which the file was seen to be there still, or `u64::MAX` if it is never unloaded.
    checked: u64,
}

#[derive(Default)]
pub struct CodeMap {
    /// In the order of their addresses.
    regions: Vec<Region>,
    walks: u64,
    /// The last walk in which the map was read.
    read_in: u64,
    next_doubt: Option<Instant>,
    /// The last reading did not find the address that it was for.
    was_in_vain: bool,
}

impl CodeMap {
    /// Those that are executable.
    pub fn mappings(&self) -> impl Iterator<Item = &Mapping> {
        self.regions.iter().map(|region| &region.mapping)
    }

    /// For an address of code or data, among the files that stacks have led through.
    pub fn locate(&self, address: TargetAddress) -> Option<(&Arc<CodeFile>, ModuleAddress)> {
        let files = self.regions.iter().filter_map(|region| region.file.as_ref()?.as_ref());
        files.map(|(file, bias)| (file, bias.to_module(address))).find(|(file, at)| file.elf.extent().contains(at))
    }

    pub(crate) fn is_in_vdso(&self, address: TargetAddress) -> bool {
        self.place_of(address).is_some_and(|place| self.regions[place].mapping.name == Path::new(VDSO))
    }

    pub(super) fn is_code(&self, address: TargetAddress) -> bool {
        self.place_of(address).is_some()
    }

    pub(super) fn begin_walk(&mut self) {
        self.walks += 1;
    }

    fn place_of(&self, address: TargetAddress) -> Option<usize> {
        let place = self.regions.partition_point(|region| region.mapping.range.end <= address);
        self.regions.get(place)?.mapping.range.contains(&address).then_some(place)
    }

    /// `None` if there is no code at the address. With `is_code`, there must be.
    pub(super) fn find(
        &mut self,
        address: TargetAddress,
        is_code: bool,
        thread: Tracee,
        files: &mut Files,
        memory: &Reader<'_>,
    ) -> Option<Loaded> {
        let is_due = |map: &Self| map.next_doubt.is_none_or(|due| due <= Instant::now());
        let mut place = self.place_of(address);
        let is_stale = self.read_in != self.walks
            && match place.map(|place| &mut self.regions[place]) {
                None => is_code || !self.was_in_vain || is_due(self),
                // A file may have come in the place of generated code.
                Some(Region { file: Some(None), .. }) => is_due(self),
                Some(region) => region.has_changed(self.walks, memory),
            };
        if is_stale {
            self.read(thread);
            place = self.place_of(address);
            self.was_in_vain = place.is_none();
        }
        let region = &mut self.regions[place?];
        if region.file.is_none() {
            let file = files.mapped_by(thread, &region.mapping, memory.uncached());
            region.file = Some(file.and_then(|file| bias_of(&file, &region.mapping, address).map(|bias| (file, bias))));
            region.checked = if region.stays(thread) { u64::MAX } else { 0 };
            if self.read_in != self.walks {
                return self.find(address, is_code, thread, files, memory);
            }
        }
        region.file.clone()
    }

    fn read(&mut self, thread: Tracee) {
        let (start, mut earlier) = (Instant::now(), std::mem::take(&mut self.regions).into_iter().peekable());
        for mapping in thread.mappings().unwrap_or_default().into_iter().filter(|mapping| mapping.executable) {
            while earlier.next_if(|old| old.mapping.range.start < mapping.range.start).is_some() {}
            let is_same = |Region { mapping: old, file, .. }: &Region| {
                (&old.range, old.file, old.offset) == (&mapping.range, mapping.file, mapping.offset) && file.is_some()
            };
            self.regions.push(earlier.next_if(is_same).unwrap_or(Region { mapping, file: None, checked: 0 }));
        }
        (self.read_in, self.next_doubt) = (self.walks, Some(start + PAUSE * start.elapsed()));
    }
}

impl Region {
    fn stays(&self, thread: Tracee) -> bool {
        let Some(Some((file, _))) = &self.file else { return false };
        file.elf.is_glibc_loader()
            || file.elf.dynamic.soname.as_deref() == Some("libc.so.6")
            || self.mapping.name == Path::new(VDSO)
            || thread.executable().is_ok_and(|program| program == self.mapping.name)
    }

    /// A library that is loaded after another was unloaded often gets its addresses.
    fn has_changed(&mut self, walk: u64, memory: &Reader<'_>) -> bool {
        let Some(Some((file, bias))) = self.file.as_ref().filter(|_| self.checked < walk) else { return false };
        let Some(first) = file.elf.segments.first().filter(|segment| !segment.writable) else { return false };
        let expected = &file.elf.data()[first.file_range.clone()];
        let expected = &expected[..expected.len().min(SIGNATURE)];
        self.checked = walk;
        let has_changed = memory.bytes(bias.to_target(first.address), expected.len()).as_deref() != Some(expected);
        // It may have been rebuilt in place.
        self.file.take_if(|_| has_changed).is_some()
    }
}

/// `address` is one of the mapping's that holds code.
fn bias_of(file: &CodeFile, mapping: &Mapping, address: TargetAddress) -> Option<Bias> {
    let offset = mapping.offset_of(address).0 as usize;
    let segment =
        file.elf.segments.iter().find(|segment| segment.executable && segment.file_range.contains(&offset))?;
    Some(Bias::between(segment.address + (offset - segment.file_range.start) as u64, address))
}
