//! The functions that `.eh_frame` describes, and where exceptions land in them.

use std::ops::Range;

use gimli::{CallFrameInstruction, DwEhPe, Pointer, Reader};
use model::ModuleAddress;

use crate::call_frames::{Bytes, Section};
use crate::elf::{Elf, Error};

/// One frame description entry.
pub(crate) struct UnwindEntry {
    pub range: Range<ModuleAddress>,
    /// At its first byte the stack is not as a call leaves it.
    pub starts_mid_frame: bool,
}

#[derive(Default)]
pub(crate) struct UnwindTable {
    /// In the order of the section, which keeps a function's parts together.
    pub entries: Vec<UnwindEntry>,
    pub landing_pads: Vec<ModuleAddress>,
}

impl UnwindTable {
    pub fn read(elf: &Elf) -> Result<Self, Error> {
        Self::parse(elf).map_err(|error| Error::Damaged(format!("its unwind tables cannot be read ({error})")))
    }

    fn parse(elf: &Elf) -> gimli::Result<Self> {
        let mut table = Self::default();
        let Some(section) = Section::eh_frame(elf) else {
            let is_announced =
                elf.section(".eh_frame").map_or(elf.eh_frame_header.is_some(), |it| !it.range.is_empty());
            return if is_announced { Err(gimli::Error::OffsetOutOfBounds) } else { Ok(table) };
        };
        let pushed = elf.pushed_by_call;
        section.entries(|entry| {
            let entry = entry?;
            let start = ModuleAddress(entry.initial_address());
            if let Some(data @ 1..) = entry.lsda().map(Pointer::direct).transpose()? {
                read_landing_pads(elf, ModuleAddress(data), start, &mut table.landing_pads)?;
            }
            let mut starts_mid_frame = entry.is_signal_trampoline();
            let mut instructions = entry.instructions(&section.kind, &section.bases);
            while let Ok(Some(instruction)) = instructions.next() {
                match instruction {
                    CallFrameInstruction::AdvanceLoc { delta: 1.. } => break,
                    CallFrameInstruction::DefCfaOffset { offset } | CallFrameInstruction::DefCfa { offset, .. } => {
                        starts_mid_frame |= offset != pushed;
                    }
                    CallFrameInstruction::DefCfaExpression { .. } => starts_mid_frame = true,
                    _ => {}
                }
            }
            // Unwinders look up the byte before a return address, so a signal trampoline's entry starts one early.
            // Where calls push nothing, instructions are words, and an entry starts at a whole one.
            let first_instruction = start + u64::from(entry.is_signal_trampoline() && pushed != 0);
            table.entries.push(UnwindEntry { range: first_instruction..start + entry.len(), starts_mid_frame });
            Ok(())
        })?;
        Ok(table)
    }
}

/// Reads the call-site table of a language-specific data area, as the Itanium C++ ABI lays it out.
fn read_landing_pads(
    elf: &Elf,
    area: ModuleAddress,
    function: ModuleAddress,
    pads: &mut Vec<ModuleAddress>,
) -> gimli::Result<()> {
    let mut bytes = Bytes::new(elf.bytes_from(area).ok_or(gimli::Error::OffsetOutOfBounds)?, gimli::LittleEndian);
    let base = match DwEhPe(bytes.read_u8()?) {
        gimli::DW_EH_PE_omit => function,
        encoding if encoding.application() == gimli::DW_EH_PE_pcrel => area + 1 + read_value(&mut bytes, encoding)?,
        encoding => ModuleAddress(read_value(&mut bytes, encoding)?),
    };
    if DwEhPe(bytes.read_u8()?) != gimli::DW_EH_PE_omit {
        bytes.read_uleb128()?;
    }
    let encoding = DwEhPe(bytes.read_u8()?);
    let length = bytes.read_uleb128()?;
    let mut call_sites = bytes.split(length as usize)?;
    while !call_sites.is_empty() {
        let (_start, _length) = (read_value(&mut call_sites, encoding)?, read_value(&mut call_sites, encoding)?);
        let pad = read_value(&mut call_sites, encoding)?;
        let _action = call_sites.read_uleb128()?;
        if pad != 0 {
            pads.push(base + pad);
        }
    }
    Ok(())
}

fn read_value(bytes: &mut Bytes<'_>, encoding: DwEhPe) -> gimli::Result<u64> {
    match encoding.format() {
        gimli::DW_EH_PE_uleb128 => bytes.read_uleb128(),
        gimli::DW_EH_PE_sleb128 => bytes.read_sleb128().map(|value| value as u64),
        gimli::DW_EH_PE_udata2 => bytes.read_u16().map(u64::from),
        gimli::DW_EH_PE_sdata2 => bytes.read_i16().map(|value| value as u64),
        gimli::DW_EH_PE_udata4 => bytes.read_u32().map(u64::from),
        gimli::DW_EH_PE_sdata4 => bytes.read_i32().map(|value| value as u64),
        gimli::DW_EH_PE_absptr | gimli::DW_EH_PE_udata8 | gimli::DW_EH_PE_sdata8 => bytes.read_u64(),
        _ => Err(gimli::Error::UnknownPointerEncoding(encoding)),
    }
}
