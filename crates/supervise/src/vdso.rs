//! Puts the finisher into a process's copy of the vDSO, with unwind information.
//!
//! The C library knows a module only as far as its segment goes. So the code takes the place of `.altinstructions`,
//! which the kernel needed only as it booted. A longer copy of `.eh_frame` goes after the end of the file, and the
//! headers are pointed at it. The old one stays valid for whoever is reading it.

use std::mem::offset_of;

use model::TargetAddress;
use object::LittleEndian as LE;
use object::elf::{FileHeader64, SectionHeader64};
use object::read::elf::{FileHeader, SectionHeader};

use crate::arch::{Kernel, Native};
use crate::{Mapping, Memory};

/// How `.eh_frame_hdr` starts: version 1, and the distance to `.eh_frame` in 32 bits.
const INDEX_START: [u8; 2] = [1, 0x1b];
/// `DW_EH_PE_omit`. The index has no room to grow, and without one an unwinder reads the few entries in turn.
const OMITTED: u8 = 0xff;

/// Offsets in the vDSO, and what to write there, in an order that is safe at each step.
struct Plan {
    code_at: usize,
    writes: Vec<(usize, Vec<u8>)>,
}

impl Memory {
    /// `None` if this kernel's vDSO has no room. The last `reserved` bytes are left alone.
    pub(crate) fn place_unwindable_finisher(&self, vdso: &Mapping, reserved: usize) -> Option<TargetAddress> {
        let start = vdso.range.start;
        let mut image = vec![0; ((vdso.range.end.0 - start.0) as usize).checked_sub(reserved)?];
        self.read(start, &mut image).ok()?;
        let Plan { code_at, writes } = plan(&image)?;
        writes.iter().try_for_each(|(at, bytes)| self.write(start + *at as u64, bytes)).ok()?;
        Some(start + code_at as u64)
    }
}

fn plan(image: &[u8]) -> Option<Plan> {
    type Section = SectionHeader64<LE>;
    let header = FileHeader64::<LE>::parse(image).ok()?;
    let sections = header.sections(LE, image).ok()?;
    let find = |name: &str| {
        let (number, section) = sections.section_by_name(LE, name.as_bytes())?;
        let (at, bytes) = (section.sh_offset(LE), section.data(LE, image).ok()?);
        (section.sh_addr(LE) == at).then_some((number.0, at as usize, bytes))
    };
    let (_, code_at, spare) = find(".altinstructions")?;
    let more = find(".altinstr_replacement").filter(|&(_, at, _)| at == code_at + spare.len());
    let room = image.get(code_at..code_at + spare.len() + more.map_or(0, |(.., bytes)| bytes.len()))?;
    if room.starts_with(Native::FINISHER) {
        return Some(Plan { code_at, writes: Vec::new() });
    }
    let ((number, old_at, old), (_, index_at, index)) = (find(".eh_frame")?, find(".eh_frame_hdr")?);
    let section_at = |number: usize| header.e_shoff(LE) as usize + number * size_of::<Section>();
    let new_at = section_at(sections.len()).next_multiple_of(8);
    let mut entries = moved(old, new_at as i32 - old_at as i32)?;
    entries.extend(Native::finisher_unwind_entries(code_at as i32 - (new_at + entries.len()) as i32)?);
    let is_free = image.get(new_at..new_at + entries.len())?.iter().all(|&byte| byte == 0);
    let distance = (new_at as i32 - (index_at as i32 + 4)).to_le_bytes();
    let place_and_size = [new_at, new_at, entries.len()].map(usize::to_le_bytes).concat();
    let writes = vec![
        (new_at, entries),
        (index_at + INDEX_START.len(), [&[OMITTED; 2][..], &distance].concat()),
        // Debuggers go by the section.
        (section_at(number) + offset_of!(Section, sh_addr), place_and_size),
        (code_at, Native::FINISHER.to_vec()),
    ];
    (is_free && room.len() >= Native::FINISHER.len() && index.starts_with(&INDEX_START))
        .then_some(Plan { code_at, writes })
}

/// The entries of an `.eh_frame`, for a place that is `distance` further on.
fn moved(mut section: &[u8], distance: i32) -> Option<Vec<u8>> {
    let word = |bytes: &[u8], at: usize| Some(i32::from_le_bytes(*bytes.get(at..)?.first_chunk()?));
    let mut entries = Vec::new();
    while let Some(length) = word(section, 0).filter(|&length| length != 0) {
        let (entry, rest) = section.split_at_checked(usize::try_from(length).ok()? + 4)?;
        if word(entry, 4)? != 0 {
            entries.extend([&entry[..8], &word(entry, 8)?.checked_sub(distance)?.to_le_bytes(), &entry[12..]].concat());
        } else if entry[8..].starts_with(Native::VDSO_COMMON_ENTRY?) {
            entries.extend(entry);
        } else {
            return None;
        }
        section = rest;
    }
    Some(entries)
}
