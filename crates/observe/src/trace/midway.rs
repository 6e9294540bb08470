//! Finds the calls that are open on a thread as informer attaches, by the modules' unwind tables.

use std::sync::Arc;

use binary::{Elf, ModuleAddress};
use gimli::{
    BaseAddresses, CfaRule, EhFrame, EhFrameHdr, LittleEndian, Register, RegisterRule, UnwindContext, UnwindSection,
    X86_64,
};
use supervise::Snapshot;

use crate::engine::ModuleFile;

const MOST_FRAMES: usize = 4096;

/// By their DWARF numbers.
type Registers = [u64; 17];

pub(super) struct OpenCall<'a> {
    pub module: &'a Arc<ModuleFile>,
    pub function: ModuleAddress,
    /// The stack pointer at its entry, and what is there.
    pub stack: u64,
    pub return_address: u64,
}

/// Innermost first, as far as the tables lead.
pub(super) fn open_calls<'a>(snapshot: &Snapshot, modules: &'a [(Arc<ModuleFile>, u64)]) -> Vec<OpenCall<'a>> {
    let [stack, instruction] = [X86_64::RSP, X86_64::RA].map(|register| usize::from(register.0));
    let (mut registers, mut calls, mut context) =
        (snapshot.registers.by_dwarf_number(), Vec::new(), UnwindContext::new());
    for depth in 0..MOST_FRAMES {
        // A call may be the last instruction of its function.
        let inside = registers[instruction].wrapping_sub((depth > 0).into());
        let mut located = modules.iter().map(|(module, bias)| (module, ModuleAddress(inside.wrapping_sub(*bias))));
        let Some((module, address)) = located.find(|(module, address)| module.elf.extent().contains(address)) else {
            break;
        };
        let caller = caller_of(&registers, &module.elf, address, snapshot, &mut context);
        let Some(caller) = caller.filter(|caller| caller[stack] > registers[stack]) else { break };
        let list = &module.functions.list;
        // A thread on a function's first byte has its entry still to come.
        let function = list[..list.partition_point(|function| function.range.start < address)].last();
        calls.extend(function.filter(|function| function.range.contains(&address)).map(|function| OpenCall {
            module,
            function: function.range.start,
            stack: caller[stack] - 8,
            return_address: caller[instruction],
        }));
        registers = caller;
    }
    calls
}

fn caller_of(
    registers: &Registers,
    elf: &Elf,
    address: ModuleAddress,
    snapshot: &Snapshot,
    context: &mut UnwindContext<usize>,
) -> Option<Registers> {
    let (start, bytes) = elf.eh_frame()?;
    let (section, bases) = (EhFrame::new(bytes, LittleEndian), BaseAddresses::default().set_eh_frame(start.0));
    let row = match elf.eh_frame_header {
        Some(header) => {
            let bases = bases.set_eh_frame_hdr(header.0);
            let index = EhFrameHdr::new(elf.bytes_from(header)?, LittleEndian).parse(&bases, 8).ok()?;
            index.table()?.unwind_info_for_address(&section, &bases, context, address.0, EhFrame::cie_from_offset)
        }
        None => section.unwind_info_for_address(&bases, context, address.0, EhFrame::cie_from_offset),
    };
    let row = row.ok()?;
    let &CfaRule::RegisterAndOffset { register, offset } = row.cfa() else { return None };
    let frame = registers.get(usize::from(register.0))?.wrapping_add_signed(offset);
    let saved = |offset: i64| {
        let place = frame.wrapping_add_signed(offset).checked_sub(snapshot.registers.stack().0)?;
        Some(u64::from_ne_bytes(*snapshot.stack.get(place as usize..)?.first_chunk()?))
    };
    let mut caller = *registers;
    for (number, value) in (0..).map(Register).zip(&mut caller) {
        match (number, row.register(number)) {
            (X86_64::RSP, _) => *value = frame,
            // In an epilogue the table still names the place of a register that has been popped.
            (_, RegisterRule::Offset(offset)) => *value = saved(offset).unwrap_or(*value),
            (X86_64::RA, _) => return None,
            _ => {}
        }
    }
    Some(caller)
}
