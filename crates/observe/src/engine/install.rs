//! Finds the modules that a process has mapped, and writes their plans into it.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use binary::{Elf, ModuleAddress};
use patch::{Edit, Placement, Plan};
use runtime::layout::PAGE;
use supervise::{Borrowed, FileIdentity, Mapping, Memory, TargetAddress, Tracee};

use super::modules::Module;
use super::space::CodeArea;

const PAGE_SIZE: u64 = PAGE as u64;
/// How far stubs may be from any part of their module.
const REACH: u64 = (1 << 31) - (1 << 20);
/// The usual `vm.mmap_min_addr`, and the end of the lower half of the address space.
const USER_SPACE: Range<u64> = 1 << 16..(1 << 47) - PAGE_SIZE;
/// Left free above the heap and below the stack, for them to grow into.
const ROOM_TO_GROW: u64 = 1 << 30;
/// Edits this close are written in one call.
const SAME_WRITE: u64 = 2 * PAGE_SIZE;

/// A module in one address space.
#[derive(Clone)]
pub(super) struct Installed {
    pub module: Rc<Module>,
    pub identity: FileIdentity,
    pub bias: u64,
    /// `None` if nothing was written.
    pub stubs: Option<CodeArea>,
    pub is_patched: bool,
}

impl Installed {
    pub fn extent(&self) -> Range<TargetAddress> {
        let extent = self.module.file.elf.extent();
        TargetAddress((extent.start + self.bias).0 & !(PAGE_SIZE - 1))..TargetAddress((extent.end + self.bias).0)
    }

    pub fn holds(&self, mapping: &Mapping) -> bool {
        mapping.file == self.identity && self.extent().contains(&mapping.range.start)
    }

    pub fn plan(&self) -> Option<&Plan> {
        self.module.plan.as_ref().ok()
    }

    pub fn is_patched_within(&self, range: &Range<TargetAddress>) -> bool {
        let pages = range.start.0..range.end.0.saturating_add(PAGE_SIZE - 1) & !(PAGE_SIZE - 1);
        let has_edit = |plan: &Plan| plan.edits.iter().any(|edit| pages.contains(&(edit.address + self.bias).0));
        self.is_patched && self.extent().contains(&range.start) && self.plan().is_some_and(has_edit)
    }

    /// Puts the code back as it is in the file. The stubs stay, since a thread may be in one.
    pub fn restore(&mut self, memory: &Memory) -> io::Result<()> {
        self.is_patched = false;
        for edit in self.plan().into_iter().flat_map(|plan| plan.edits.iter().rev()) {
            let original = self.module.file.elf.bytes_from(edit.address).and_then(|bytes| bytes.get(..edit.length()));
            memory.write(TargetAddress((edit.address + self.bias).0), original.unwrap_or_default())?;
        }
        Ok(())
    }

    /// Maps the stubs and patches the code, which no thread may be running.
    pub fn write(
        &mut self,
        thread: Tracee,
        routines: TargetAddress,
        memory: &Memory,
        borrowed: &mut Borrowed<'_>,
    ) -> io::Result<()> {
        let module = self.module.clone();
        let Some(plan) = module.plan.as_ref().ok().filter(|plan| !plan.edits.is_empty()) else { return Ok(()) };
        let mut spans = read_spans(plan, &module.file.elf, self.bias, memory)?;
        let code_size = plan.stubs_size() as u64;
        let size = (code_size + (4 * code_size).clamp(PAGE_SIZE, 1 << 20)).next_multiple_of(PAGE_SIZE);
        // Another thread may take the gap first.
        let mut map = || {
            borrowed.map(
                Some(find_gap(&thread.mappings()?, &self.extent(), size)?),
                size,
                libc::PROT_READ | libc::PROT_EXEC,
            )
        };
        let start = map().or_else(|_| map()).or_else(|_| map())?;
        let placement = Placement { bias: self.bias, stubs: start.0, routines: routines.0 };
        memory.write(start, &plan.stubs(placement))?;
        (self.stubs, self.is_patched) = (Some(CodeArea::new(start, code_size, size)), true);

        for stage in plan.edits.chunk_by(|earlier, later| earlier.stage == later.stage) {
            for edits in stage.chunk_by(is_same_write) {
                let changed = extent_of(edits);
                let place = spans.partition_point(|(start, _)| *start <= changed.start) - 1;
                let (span_start, bytes) = &mut spans[place];
                let offset = |address: ModuleAddress| (address - *span_start) as usize;
                edits.iter().for_each(|edit| edit.apply(placement, &mut bytes[offset(edit.address)..]));
                write_by_pages(
                    memory,
                    TargetAddress((changed.start + self.bias).0),
                    &bytes[offset(changed.start)..offset(changed.end)],
                )?;
            }
        }
        Ok(())
    }
}

/// The kernel copies a page's worth at a time and may stop between copies, so they must not split an edit.
fn write_by_pages(memory: &Memory, start: TargetAddress, bytes: &[u8]) -> io::Result<()> {
    let (head, rest) = bytes.split_at(((start.0.next_multiple_of(PAGE_SIZE) - start.0) as usize).min(bytes.len()));
    memory.write(start, head)?;
    memory.write(start + head.len() as u64, rest)
}

fn is_same_write(earlier: &Edit, later: &Edit) -> bool {
    later.address - earlier.address < SAME_WRITE
}

fn extent_of(edits: &[Edit]) -> Range<ModuleAddress> {
    let end = edits.iter().map(|edit| edit.address + edit.length() as u64).max().unwrap_or_default();
    edits.first().map_or(end, |edit| edit.address)..end
}

/// The code around the edits, which must be as it is in the file.
fn read_spans(plan: &Plan, elf: &Elf, bias: u64, memory: &Memory) -> io::Result<Vec<(ModuleAddress, Vec<u8>)>> {
    let mut edits = plan.edits.clone();
    edits.sort_by_key(|edit| edit.address);
    let read = |edits: &[Edit]| {
        let span = extent_of(edits);
        let mut bytes = vec![0; (span.end - span.start) as usize];
        memory.read(TargetAddress((span.start + bias).0), &mut bytes)?;
        let expected = elf.bytes_from(span.start).unwrap_or_default();
        if expected.starts_with(&bytes) {
            Ok((span.start, bytes))
        } else {
            Err(io::Error::other("its code in memory differs from the file"))
        }
    };
    edits.chunk_by(is_same_write).map(read).collect()
}

/// The highest free place below the module or, failing that, above it.
fn find_gap(mappings: &[Mapping], module: &Range<TargetAddress>, size: u64) -> io::Result<TargetAddress> {
    let lowest = module.end.0.saturating_sub(REACH).max(USER_SPACE.start);
    let highest = module.start.0.saturating_add(REACH).min(USER_SPACE.end);
    let starts = [0].into_iter().chain(mappings.iter().map(|mapping| mapping.range.end.0));
    let floor = |mapping: &Mapping| {
        mapping.range.start.0.saturating_sub(if mapping.name == Path::new("[stack]") { ROOM_TO_GROW } else { 0 })
    };
    let gaps = starts.zip(mappings.iter().map(floor).chain([u64::MAX]));
    let places = gaps.filter_map(|(start, end)| {
        // A fixed-address program has its heap just above, and AddressSanitizer's shadow from just under 2 GiB.
        let end = if start < ROOM_TO_GROW { end.min(ROOM_TO_GROW + ROOM_TO_GROW * 3 / 4) } else { end };
        Some(end.min(highest).checked_sub(size)? & !(PAGE_SIZE - 1)).filter(|&place| place >= start.max(lowest))
    });
    let best = places.max_by_key(|&place| (place < module.start.0, place));
    best.map(TargetAddress).ok_or_else(|| io::Error::other("there is no free memory near it"))
}

/// What the loader added to the file's addresses, if `mapping` is the code of a whole loaded module.
pub(super) fn bias(elf: &Elf, mapping: &Mapping, mappings: &[Mapping]) -> Option<u64> {
    let page_of = |offset: usize| offset as u64 & !(PAGE_SIZE - 1);
    let code = elf
        .segments
        .iter()
        .find(|segment| segment.executable && page_of(segment.file_range.start) == mapping.offset)?;
    let bias = mapping.range.start.0.wrapping_sub(code.address.0 & !(PAGE_SIZE - 1));
    let is_mapped = |segment: &binary::Segment| {
        let address = TargetAddress((segment.address + bias).0);
        let is_it =
            |other: &Mapping| other.offset.wrapping_add(address - other.range.start) == segment.file_range.start as u64;
        segment.file_range.is_empty()
            || mappings.iter().any(|other| other.file == mapping.file && other.range.contains(&address) && is_it(other))
    };
    elf.segments.iter().all(is_mapped).then_some(bias)
}

/// Opens a mapped file, which may be in another mount namespace, or have no name any more.
pub(super) fn open(thread: Tracee, mapping: &Mapping) -> io::Result<File> {
    let process = PathBuf::from(format!("/proc/{}", thread.tid));
    let in_its_root = process.join("root").join(mapping.name.strip_prefix("/").unwrap_or(&mapping.name));
    let descriptors =
        std::iter::once_with(|| process.join("fd").read_dir()).flatten().flatten().flatten().map(|entry| entry.path());
    let mut places =
        [in_its_root.clone(), mapping.name.clone(), thread.executable_link()].into_iter().chain(descriptors);
    let is_it = |path: &PathBuf| path.metadata().is_ok_and(|file| file.is_file() && file.ino() == mapping.file.inode);
    // An overlay file system may show another inode. The code is compared before it is patched.
    File::open(places.find(is_it).unwrap_or(in_its_root))
}
