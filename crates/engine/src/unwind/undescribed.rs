//! Rules for the code that some platforms give no call-frame information: the vDSO and the procedure linkage table.

use std::ops::Range;

use abi::arch::{Abi, Native};
use abi::unwind::{Base, Rule, Slots};
use binary::{Elf, SymbolKind};
use debuginfo::arch::{Architecture, FrameShape};
use model::ModuleAddress;

fn rule(shape: &FrameShape) -> Rule {
    let slot = |register: usize| shape.saved.get(&(register as u8)).copied().unwrap_or(0);
    let slots = Slots { return_address: slot(Native::RETURN_ADDRESS), kept: Native::CALLEE_SAVED.map(slot) };
    let base = if slots.return_address == 0 { Base::Leaf } else { Base::StackPointer };
    Rule::new(base, shape.size, slots).unwrap_or(Rule::UNKNOWN)
}

pub(super) fn rules(elf: &Elf) -> Vec<(Range<ModuleAddress>, Rule)> {
    let is_vdso = elf.dynamic.soname.as_deref() == Some("linux-vdso.so.1");
    let functions = elf.symbols.iter().take_while(|_| is_vdso).filter(|symbol| symbol.kind == SymbolKind::Function);
    let tables = || elf.sections.iter().filter(|section| section.is_linkage()).map(|section| &section.range);
    let entries: Vec<_> = functions.map(|symbol| symbol.address).chain(tables().map(|table| table.start)).collect();
    let frames = debuginfo::arch::Native::frames(elf, &entries).into_iter();
    let mut rules: Vec<_> = frames.map(|(start, size, shape)| (start..start + size, rule(&shape))).collect();
    // Only the first stub of a table, which calls the loader, touches the stack.
    for table in tables() {
        let first_end = rules.iter().map(|(code, _)| code.end).filter(|end| table.contains(end)).max();
        rules.extend(first_end.map(|end| (end..table.end, Rule::AT_ENTRY)));
    }
    rules.dedup_by(|later, earlier| {
        let goes_on = (later.0.start, later.1) == (earlier.0.end, earlier.1);
        earlier.0.end = if goes_on { later.0.end } else { earlier.0.end };
        goes_on
    });
    rules
}
