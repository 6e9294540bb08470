//! The DWARF of an object that has not been linked, whose addresses and offsets are still relocations.

use model::ModuleAddress;
use object::{Object, ObjectSection, ObjectSymbol, RelocationKind, RelocationTarget, SectionFlags, elf};

/// The address that its DWARF is made to give to an offset in a section.
pub fn address_in_object(section: usize, offset: u64) -> ModuleAddress {
    ModuleAddress(((section as u64) << 32).wrapping_add(offset))
}

/// Does a linker's work on the bytes of one debug section.
pub(crate) fn relocate(file: &object::File, section: &object::Section, bytes: &mut [u8]) {
    let is_loaded = |index: &object::SectionIndex| {
        let flags = file.section_by_index(*index).map(|section| section.flags());
        matches!(flags, Ok(SectionFlags::Elf { sh_flags }) if sh_flags & u64::from(elf::SHF_ALLOC) != 0)
    };
    for (at, relocation) in section.relocations().filter(|it| it.1.kind() == RelocationKind::Absolute) {
        let RelocationTarget::Symbol(symbol) = relocation.target() else { continue };
        let size = usize::from(relocation.size() / 8).min(8);
        let field = bytes.get_mut(at as usize..).and_then(|rest| rest.get_mut(..size));
        if let (Ok(symbol), Some(field)) = (file.symbol_by_index(symbol), field) {
            let section = symbol.section_index().filter(is_loaded).map_or(0, |index| index.0);
            let value = address_in_object(section, symbol.address().wrapping_add_signed(relocation.addend()));
            field.copy_from_slice(&value.0.to_le_bytes()[..size]);
        }
    }
}
