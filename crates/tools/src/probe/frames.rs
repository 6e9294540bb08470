//! Boils `.eh_frame` down to the rows that `ustack` searches.

use binary::Elf;
use gimli::{
    BaseAddresses, CfaRule, CieOrFde, EhFrame, RegisterRule, UnwindContext, UnwindSection, UnwindTableRow, X86_64,
};
use model::ModuleAddress;
use routine::arch::x86_64::{Frame, Row};

const UNKNOWN: Row = Row { start: 0, frame: Frame::Unknown, offset: 0, saved_bp: 0, saved_bx: 0 };

/// Rows count from the start of the module's extent. Damage ends the table early, and a stack that then finds no rule
/// says so.
pub(super) fn rows(elf: &Elf) -> Vec<Row> {
    let mut rows = vec![UNKNOWN];
    _ = read(elf, &mut rows);
    // Where one function ends and the next starts, the start comes last and is the one that is found.
    rows.sort_by_key(|row| (row.start, row.frame != Frame::Unknown));
    // The code that the kernel starts has no caller, and in a loader no rule that says so.
    let can_start = elf.entry.0 != 0 && (elf.has_interpreter || elf.dynamic.needed.is_empty());
    if can_start && row_at(elf, &rows, elf.entry).frame == Frame::Unknown {
        let start = (elf.entry - elf.extent().start) as u32;
        rows.insert(rows.partition_point(|row| row.start <= start), Row { start, frame: Frame::Outermost, ..UNKNOWN });
    }
    rows.dedup_by(|later, earlier| Row { start: 0, ..*later } == Row { start: 0, ..*earlier });
    rows
}

pub(super) fn row_at(elf: &Elf, rows: &[Row], address: ModuleAddress) -> Row {
    let offset = address - elf.extent().start;
    rows[..rows.partition_point(|row| u64::from(row.start) <= offset)].last().copied().unwrap_or(UNKNOWN)
}

fn read(elf: &Elf, rows: &mut Vec<Row>) -> gimli::Result<()> {
    let Some((address, bytes)) = elf.eh_frame() else { return Ok(()) };
    let (section, bases) = (EhFrame::new(bytes, gimli::LittleEndian), BaseAddresses::default().set_eh_frame(address.0));
    let (mut entries, mut context, origin) = (section.entries(&bases), UnwindContext::new(), elf.extent().start);
    let offset = |address: u64| (ModuleAddress(address) - origin) as u32;
    while let Some(entry) = entries.next()? {
        let CieOrFde::Fde(partial) = entry else { continue };
        let entry = partial.parse(EhFrame::cie_from_offset)?;
        let mut table = entry.rows(&section, &bases, &mut context)?;
        while let Ok(Some(row)) = table.next_row() {
            let rule = if entry.is_signal_trampoline() {
                Row { frame: Frame::Signal, ..UNKNOWN }
            } else {
                rule(row).unwrap_or(UNKNOWN)
            };
            rows.push(Row { start: offset(row.start_address()), ..rule });
        }
        rows.push(Row { start: offset(entry.end_address()), ..UNKNOWN });
    }
    Ok(())
}

fn rule(row: &UnwindTableRow<usize>) -> Option<Row> {
    if row.register(X86_64::RA) == RegisterRule::Undefined {
        return Some(Row { frame: Frame::Outermost, ..UNKNOWN });
    }
    let (&CfaRule::RegisterAndOffset { register, offset }, RegisterRule::Offset(-8)) =
        (row.cfa(), row.register(X86_64::RA))
    else {
        return None;
    };
    let (_, frame) = [(X86_64::RSP, Frame::FromSp), (X86_64::RBP, Frame::FromBp), (X86_64::RBX, Frame::FromBx)]
        .into_iter()
        .find(|base| base.0 == register)?;
    let saved = |register| {
        if let RegisterRule::Offset(offset) = row.register(register) { offset.try_into().ok() } else { Some(0) }
    };
    Some(Row {
        start: 0,
        frame,
        offset: offset.try_into().ok()?,
        saved_bp: saved(X86_64::RBP)?,
        saved_bx: saved(X86_64::RBX)?,
    })
}
