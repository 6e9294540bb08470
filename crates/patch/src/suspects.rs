//! Finds the few places of a kind in a large file. That takes a fraction of the time of an analysis, and needs no list of
//! functions.

use std::ops::Range;

use binary::Elf;
use model::ModuleAddress;

use crate::arch::{Decode, Idioms, Native};
use crate::code::Code;
use crate::from_elf::regions_of;
use crate::listing::{Disassembly, Index, Listing};
use crate::parallel::in_shares;
use crate::sweep::{Notable, Sweep};

const STRETCH: usize = 1 << 20;

/// The places that may be a system call, a use of the block register or a write of the thread pointer.
pub fn kernel_suspects(elf: &Elf) -> Vec<ModuleAddress> {
    let search = |section: ModuleAddress, bytes: &[u8], part| {
        let function_start = |at: usize| {
            let function = elf.unwind_entry_at(section + at as u64).filter(|function| function.start >= section)?;
            Some((function.start - section) as usize)
        };
        Native::kernel_suspects(bytes, part, function_start)
    };
    find(elf, search, |_, _, what| {
        matches!(what, Notable::SystemCall | Notable::BlockRegisterUse | Notable::ThreadPointerWrite)
    })
}

/// The places that may switch stacks, as those that land an exception do.
pub fn stack_switch_suspects(elf: &Elf) -> Vec<ModuleAddress> {
    let is_switch = |function: Disassembly<'_>, index, what| match what {
        Notable::StackLoad => Native::stack_switch(function, index, 0..function.listing.len()).is_some(),
        _ => what == Notable::StackSave,
    };
    find(elf, |_, bytes, part| Native::stack_load_suspects(bytes, part), is_switch)
}

/// `search` gives offsets within a part of a section. It errs on the side of doubt, and one false find costs a list of all
/// functions, so `confirms` is then asked about the function's instructions.
fn find(
    elf: &Elf,
    search: impl Fn(ModuleAddress, &[u8], Range<usize>) -> Vec<usize> + Sync,
    confirms: impl Fn(Disassembly<'_>, Index, Notable) -> bool + Sync,
) -> Vec<ModuleAddress> {
    let mut stretches = Vec::new();
    for section in elf.code_ranges() {
        let bytes = elf.bytes_from(section.start).unwrap_or_default();
        let bytes = &bytes[..bytes.len().min((section.end - section.start) as usize)];
        stretches.extend((0..bytes.len()).step_by(STRETCH).map(|start| (section.start, bytes, start)));
    }
    let is_doubtful = |function: Range<ModuleAddress>| {
        let code = Code { regions: regions_of(elf), ..Code::empty() };
        let mut sweep = Sweep { base: function.start, ..Sweep::default() };
        Native::decode(&mut sweep, &code, function.clone(), &function);
        let listing = Listing::new(function.start, sweep.instructions);
        let decoded = Disassembly { code: &code, listing: &listing };
        listing.instructions.is_empty()
            || sweep.notable.iter().any(|&(index, what)| what == Notable::Data || confirms(decoded, index, what))
    };
    let search = |&(section, bytes, start): &(ModuleAddress, &[u8], usize)| {
        let (found, mut last) = (search(section, bytes, start..bytes.len().min(start + STRETCH)), None);
        found.into_iter().map(move |at| section + at as u64).filter(move |&suspect| {
            let Some(function) = elf.unwind_entry_at(suspect) else { return true };
            last.take_if(|(known, _)| *known != function);
            last.get_or_insert_with(|| (function.clone(), is_doubtful(function))).1
        })
    };
    in_shares(&stretches, 4, |share| share.iter().flat_map(search).collect::<Vec<_>>()).concat()
}
