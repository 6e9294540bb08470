//! The `adrp x16, page; ldr x17, [x16, offset]` by which a PLT entry reads its slot.

use core::arch::asm;

use super::getauxval;

/// Entries start at multiples of this.
pub const ALIGNMENT: usize = 4;
/// How much of an entry has to be readable.
pub const BYTES: usize = 12;
/// Moving the word that an entry reads by a multiple of this changes one byte of its operand.
pub const ONE_BYTE_STEP: usize = 1 << 25;
/// Whether the kernel is asked to write before a page is made writable. qemu-user would go on running the old code.
pub const FORCE_FIRST: bool = false;

const ADRP_X16: u32 = 0x9000_0010;

/// The address of the entry's four bytes that say which page it reads, and the address of the word that it reads.
pub fn decode(entry: &[u8; BYTES]) -> Option<(usize, usize)> {
    const LDR_X17_FROM_X16: u32 = 0xf940_0211;
    const ADD_TO_X16: u32 = 0x9100_0210;
    const OFFSET: u32 = 0xfff << 10;
    let [adrp, load, add] = core::array::from_fn(|index| u32::from_le_bytes(entry.as_chunks().0[index]));
    if adrp & 0x9f00_001f != ADRP_X16 || load & !OFFSET != LDR_X17_FROM_X16 || add & !OFFSET != ADD_TO_X16 {
        return None;
    }
    let pages = ((adrp << 8).cast_signed() >> 13 << 2) as isize | (adrp >> 29 & 3) as isize;
    let address = entry.as_ptr() as usize;
    Some((address, (address & !0xfff).wrapping_add_signed(pages << 12) + ((load & OFFSET) >> 7) as usize))
}

/// What the operand at this address must hold to name `word`, if that is within reach. The word's offset in its 4 kB
/// page stays as it is.
pub fn encode(operand: usize, word: usize) -> Option<u32> {
    let pages = (word >> 12).wrapping_sub(operand >> 12) as isize;
    let bits = pages as u32;
    (-(1 << 20)..1 << 20).contains(&pages).then_some(ADRP_X16 | (bits & 3) << 29 | (bits >> 2 & 0x7ffff) << 5)
}

/// # Safety
/// The operand came from [`decode`] and is writable, and the value from [`encode`].
pub unsafe fn store(operand: usize, value: u32) {
    // SAFETY: the caller's promise. The instruction cache does not follow stores by itself.
    unsafe {
        asm!("str {value:w}, [{at}]", "dc cvau, {at}", "dsb ish", "ic ivau, {at}", "dsb ish", "isb",
            at = in(reg) operand, value = in(reg) value, options(nostack, preserves_flags));
    }
}

/// What the loader adds to `PROT_READ | PROT_EXEC` for the object's code. `gnu_note` finds its note of a type.
pub fn extra_protection<'a>(gnu_note: impl Fn(u32) -> Option<&'a [u8]>) -> usize {
    const NT_GNU_PROPERTY_TYPE_0: u32 = 5;
    const FEATURE_1_AND: u32 = 0xc000_0000;
    const AT_HWCAP2: usize = 26;
    const HWCAP2_BTI: usize = 1 << 17;
    const PROT_BTI: usize = 0x10;
    // A property is a type, a size and that many bytes, padded to 8. The lowest feature bit is BTI.
    let properties = gnu_note(NT_GNU_PROPERTY_TYPE_0).unwrap_or_default();
    let marked = properties.windows(9).step_by(8).any(|at| at[..4] == FEATURE_1_AND.to_le_bytes() && at[8] & 1 != 0);
    if marked && getauxval(AT_HWCAP2) & HWCAP2_BTI != 0 { PROT_BTI } else { 0 }
}
