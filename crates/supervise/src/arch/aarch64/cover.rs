//! Finds a way to make the finisher's call so that an unwinder gets from there to the program.
//!
//! The vDSO has no unwind information, and the C library notes that as it starts. So the thread borrows two places in
//! the file that made the program's own call, and changes neither. It waits at the `svc` of a function that only makes a
//! call, and returns from that to a `blr`, which leads back to the finisher. An unwinder takes the `blr` for a return
//! address, and leaves that function's frame through a slot that points at the finisher's `rt_sigreturn`. It knows those
//! two instructions, and reads the program's registers from the signal frame above.

use std::cell::RefCell;
use std::fs::File;
use std::io;
use std::ops::RangeInclusive;
use std::os::unix::fs::MetadataExt;

use gimli::{AArch64, BaseAddresses, CfaRule, CieOrFde, EhFrame, RegisterRule, UnwindContext, UnwindSection, Vendor};
use model::TargetAddress;
use object::read::elf::ElfFile64;
use object::{NativeEndian, Object, ObjectSection, ReadCache};
use rustc_hash::FxHashMap;

use super::INSTRUCTION_LENGTH;
use crate::arch::Stopped;

/// `svc; ret`
const GATE: [u32; 2] = [0xd400_0001, 0xd65f_03c0];
const BLR: u32 = 0xd63f_0000;
/// The `blr` goes by one of these registers.
pub(super) const LEADING_BACK: RangeInclusive<usize> = 21..=27;
pub(super) const MOST_FRAME_BYTES: u64 = 160;

#[derive(Clone, Copy)]
pub(super) struct Cover {
    pub gate: u64,
    pub branch: u64,
    /// That of the function with the `blr`.
    pub frame_bytes: u64,
    /// How far below the top of that frame the return address is, if it must be signed.
    pub signed_slot: Option<u64>,
}

/// With offsets in the file, and the `blr` itself.
type Found = Option<(Cover, u32)>;

thread_local! {
    /// By device and inode. Each thread of a process asks in its turn.
    static KNOWN: RefCell<FxHashMap<(u64, u64), Found>> = RefCell::default();
}

impl Cover {
    /// In the file of the code at `address`, which stays loaded for as long as the thread has to return there.
    pub fn beside(thread: impl Stopped, address: TargetAddress) -> io::Result<Self> {
        let (file, bias) = thread.file_at(address).ok_or(io::ErrorKind::Unsupported)?;
        let identity = file.metadata().map(|about| (about.dev(), about.ino()))?;
        let found = KNOWN.with_borrow_mut(|known| *known.entry(identity).or_insert_with(|| search(file)));
        let (cover, branch) = found.ok_or(io::ErrorKind::Unsupported)?;
        let cover = Self { gate: cover.gate.wrapping_add(bias), branch: cover.branch.wrapping_add(bias), ..cover };
        for (at, wanted) in [(cover.gate, GATE[0]), (cover.gate + INSTRUCTION_LENGTH, GATE[1]), (cover.branch, branch)]
        {
            if (thread.word_at(TargetAddress(at & !7))? >> (8 * (at & 7))) as u32 != wanted {
                return Err(io::ErrorKind::Unsupported.into());
            }
        }
        Ok(cover)
    }
}

fn search(file: File) -> Found {
    let cache = ReadCache::new(file);
    let file = ElfFile64::<NativeEndian, _>::parse(&cache).ok()?;
    let (text, section) = (file.section_by_name(".text")?, file.section_by_name(".eh_frame")?);
    let (code, text_at) = (text.data().ok()?.as_chunks::<4>().0, text.address());
    let instruction = |at: u64| Some(u32::from_le_bytes(*code.get((at.checked_sub(text_at)? / 4) as usize)?));
    let in_file = |at: u64| Some(text.file_range()?.0.wrapping_add(at - text_at));
    let leads_back = |word: u32| LEADING_BACK.map(|register| BLR | (register as u32) << 5).any(|blr| blr == word);

    let mut frames = EhFrame::new(section.data().ok()?, gimli::LittleEndian);
    frames.set_vendor(Vendor::AArch64);
    let bases = BaseAddresses::default().set_eh_frame(section.address());
    let (mut entries, mut context) = (frames.entries(&bases), UnwindContext::new());
    let (mut gate, mut branch) = (None, None);
    while gate.is_none() || branch.is_none() {
        let CieOrFde::Fde(entry) = entries.next().ok()?? else { continue };
        // A personality would run the cleanups of a function that the thread is not in.
        let Ok(entry) = entry.parse(EhFrame::cie_from_offset) else { continue };
        if entry.personality().is_some() || entry.is_signal_trampoline() {
            continue;
        }
        let Ok(mut rows) = entry.rows(&frames, &bases, &mut context) else { continue };
        while let Ok(Some(row)) = rows.next_row() {
            let &CfaRule::RegisterAndOffset { register: AArch64::SP, offset } = row.cfa() else { continue };
            // Both instructions of each pair have this row's rules.
            let mut pairs = (row.start_address()..row.end_address().saturating_sub(INSTRUCTION_LENGTH))
                .step_by(INSTRUCTION_LENGTH as usize)
                .map_while(|at| Some((at, [instruction(at)?, instruction(at + INSTRUCTION_LENGTH)?])));
            match (offset as u64, row.register(AArch64::X30)) {
                (0, _) if row.registers().next().is_none() => gate = gate.or(pairs.find(|&(_, pair)| pair == GATE)),
                (size @ ..=MOST_FRAME_BYTES, RegisterRule::Offset(slot)) if (-offset..0).contains(&slot) => {
                    let is_signed = row.register(AArch64::RA_SIGN_STATE) == RegisterRule::Constant(1);
                    let found = pairs.find(|&(_, [_, second])| leads_back(second));
                    branch = branch.or(found.map(|found| (found, size, is_signed.then_some(slot.unsigned_abs()))));
                }
                _ => {}
            }
        }
    }
    let ((before, [_, blr]), frame_bytes, signed_slot) = branch?;
    let (gate, branch) = (in_file(gate?.0)?, in_file(before + INSTRUCTION_LENGTH)?);
    Some((Cover { gate, branch, frame_bytes, signed_slot }, blr))
}
