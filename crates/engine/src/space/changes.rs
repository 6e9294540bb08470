//! The edits of one module in one process, as a log from which any informer can undo them.

use std::borrow::Cow;
use std::io;
use std::ops::Range;

use binary::Elf;
use model::{Bias, ModuleAddress, TargetAddress};
use patch::arch::{Isa, Native};
use patch::{Edit, Placement, Plan};
use supervise::{Context, Memory, page_size};

use super::journal::Entry;

/// Edits this close are written in one call.
const SAME_WRITE: u64 = 8 << 10;
/// The distance from the stubs, the stage, whether it is a hop, and the length. The old and the new bytes follow.
const HEADER: usize = 7;

/// A module's edits, ready to be written.
#[derive(Default)]
pub(crate) struct Changes {
    writes: Vec<(TargetAddress, Vec<u8>)>,
}

struct Change<'a> {
    address: TargetAddress,
    stage: u8,
    is_hop: bool,
    before: &'a [u8],
    after: &'a [u8],
}

impl Changes {
    pub fn log_size(plan: &Plan, island: usize) -> u64 {
        edits_of(plan, island).iter().map(|edit| (HEADER + 2 * edit.length()) as u64).sum()
    }

    /// Adds the edits of one island, and gives their log. The code in memory must be as it is in the file.
    pub fn prepare(&mut self, plan: &Plan, elf: &Elf, placement: Placement, memory: &Memory) -> io::Result<Vec<u8>> {
        let edits = edits_of(plan, placement.island);
        let mut spans = read_spans(&edits, elf, placement.bias, memory)?;
        let mut log = Vec::with_capacity(Self::log_size(plan, placement.island) as usize);
        for stage in edits.chunk_by(|earlier, later| earlier.stage == later.stage) {
            for edits in stage.chunk_by(is_same_write) {
                let changed = extent_of(edits);
                let place = spans.partition_point(|(start, _)| *start <= changed.start) - 1;
                let (span_start, bytes) = &mut spans[place];
                let offset = |address: ModuleAddress| (address - *span_start) as usize;
                for edit in edits {
                    let code = &mut bytes[offset(edit.address)..][..edit.length()];
                    log.extend(((placement.bias.to_target(edit.address) - placement.stubs) as i32).to_le_bytes());
                    log.extend([edit.stage, edit.is_hop.into(), edit.length() as u8]);
                    log.extend_from_slice(code);
                    edit.apply(placement, code);
                    log.extend_from_slice(code);
                    let (before, after) = log[log.len() - 2 * code.len()..].split_at(code.len());
                    log::trace!("{}+{}: {before:02x?} becomes {after:02x?}", elf.name(), edit.address);
                }
                self.writes.push((
                    placement.bias.to_target(changed.start),
                    bytes[offset(changed.start)..offset(changed.end)].into(),
                ));
            }
        }
        Ok(log)
    }

    /// No thread may be running the code, or stand where an edit goes. Each stage goes upwards, as `Edit::stage` asks.
    pub fn write(&self, memory: &Memory) -> io::Result<()> {
        self.writes.iter().try_for_each(|(start, bytes)| write_by_pages(memory, *start, bytes))
    }
}

fn edits_of(plan: &Plan, island: usize) -> Cow<'_, [Edit]> {
    match plan.islands.len() {
        1 => Cow::Borrowed(&plan.edits),
        _ => plan.edits.iter().filter(|edit| usize::from(edit.island) == island).copied().collect(),
    }
}

fn parse(mut log: &[u8], stubs: TargetAddress) -> impl Iterator<Item = Change<'_>> {
    std::iter::from_fn(move || {
        let &[distance @ .., stage, is_hop, length] = log.split_off(..HEADER)?.first_chunk::<HEADER>()?;
        let address = TargetAddress(stubs.0.wrapping_add_signed(i32::from_le_bytes(distance).into()));
        let (before, after) = log.split_off(..2 * usize::from(length))?.split_at(length.into());
        Some(Change { address, stage, is_hop: is_hop != 0, before, after })
    })
}

/// Takes back the edits that `is_chosen` accepts by their place in the plan, latest stage and highest page first, so
/// that the code runs after each write. An edit that is not there is passed over: it was never written, or its module has gone.
pub(crate) fn undo(
    entry: &Entry,
    is_chosen: impl Fn(usize) -> bool,
    contexts: &mut [Context],
    memory: &Memory,
) -> io::Result<()> {
    let mut log = vec![0; (entry.changes.end - entry.changes.start).min(entry.range.end - entry.range.start) as usize];
    memory.read(entry.changes.start, &mut log)?;
    let chosen = parse(&log, entry.range.start).enumerate().filter(|&(place, _)| is_chosen(place));
    let changes: Vec<_> = chosen.map(|(_, change)| change).collect();
    for stage in changes.chunk_by(|earlier, later| earlier.stage == later.stage).rev() {
        for near in stage.chunk_by(|earlier, later| page_of(earlier.address) == page_of(later.address)).rev() {
            let (start, last) = (near[0].address, &near[near.len() - 1]);
            let mut bytes = vec![0; (last.address - start) as usize + last.after.len()];
            match memory.read(start, &mut bytes) {
                // The page is not mapped any more.
                Err(error) if error.raw_os_error() == Some(libc::EIO) => continue,
                read => read?,
            }
            let mut is_changed = false;
            for change in near {
                let code = bytes[(change.address - start) as usize..].get_mut(..change.after.len());
                let Some(code) = code.filter(|code| *code == change.after) else { continue };
                if let Some(target) = Native::hop_target(code, change.address).filter(|_| change.is_hop) {
                    let mut on_it = contexts.iter_mut().filter(|context| context.instruction == change.address);
                    on_it.try_for_each(|context| context.move_to(target, memory))?;
                }
                code.copy_from_slice(change.before);
                is_changed = true;
            }
            if is_changed {
                memory.write(start, &bytes)?;
            }
        }
    }
    Ok(())
}

fn page_of(address: TargetAddress) -> u64 {
    address.0 / page_size()
}

/// The kernel copies a page's worth at a time and may stop between copies, so they must not split an edit.
fn write_by_pages(memory: &Memory, start: TargetAddress, bytes: &[u8]) -> io::Result<()> {
    let (head, rest) = bytes.split_at(((start.0.next_multiple_of(page_size()) - start.0) as usize).min(bytes.len()));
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

fn read_spans(edits: &[Edit], elf: &Elf, bias: Bias, memory: &Memory) -> io::Result<Vec<(ModuleAddress, Vec<u8>)>> {
    let mut spans: Vec<_> =
        edits.chunk_by(|one, next| one.stage == next.stage && is_same_write(one, next)).map(extent_of).collect();
    spans.sort_by_key(|span| span.start);
    spans.dedup_by(|later, earlier| {
        (later.start < earlier.end).then(|| earlier.end = earlier.end.max(later.end)).is_some()
    });
    let read = |span: Range<ModuleAddress>| {
        let mut bytes = vec![0; (span.end - span.start) as usize];
        memory.read(bias.to_target(span.start), &mut bytes)?;
        let expected = elf.bytes_from(span.start).unwrap_or_default();
        if expected.starts_with(&bytes) {
            Ok((span.start, bytes))
        } else {
            Err(io::Error::other("its code in memory differs from the file"))
        }
    };
    spans.into_iter().map(read).collect()
}
