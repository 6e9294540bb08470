//! The `jmp [rip + displacement]` by which a PLT entry reads its slot.

use core::arch::asm;

/// Entries start at multiples of this.
pub const ALIGNMENT: usize = 16;
/// How much of an entry has to be readable.
pub const BYTES: usize = 16;
/// Moving the word that an entry reads by a multiple of this changes one byte of its operand.
pub const ONE_BYTE_STEP: usize = 1 << 24;
/// Whether the kernel is asked to write before a page is made writable, which would open all of it to change.
pub const FORCE_FIRST: bool = true;

/// The address of the entry's four bytes that say which word it reads, and the address of that word.
pub fn decode(entry: &[u8; BYTES]) -> Option<(usize, usize)> {
    const ENDBR64: [u8; 4] = [0xf3, 0x0f, 0x1e, 0xfa];
    let operand = match entry.strip_prefix(&ENDBR64).unwrap_or(entry) {
        // Plain; with `bnd`; mold's, after `mov r11d, index`; and lld's retpoline, which starts by loading `r11`.
        [0xff, 0x25, rest @ ..]
        | [0xf2, 0xff, 0x25, rest @ ..]
        | [0x41, 0xbb, _, _, _, _, 0xff, 0x25, rest @ ..]
        | [0x4c, 0x8b, 0x1d, rest @ ..] => rest.first_chunk::<4>()?,
        _ => return None,
    };
    let address = operand.as_ptr() as usize;
    Some((address, (address + 4).wrapping_add_signed(i32::from_ne_bytes(*operand) as isize)))
}

/// What the operand at this address must hold to name `word`, if that is within reach.
pub fn encode(operand: usize, word: usize) -> Option<u32> {
    i32::try_from(word.wrapping_sub(operand + 4) as isize).ok().map(i32::cast_unsigned)
}

/// # Safety
/// The operand came from [`decode`] and is writable, and the value from [`encode`].
pub unsafe fn store(operand: usize, value: u32) {
    // SAFETY: the caller's promise. It may be unaligned, but lies within one cache line, so the store is atomic.
    unsafe { asm!("mov [{}], {:e}", in(reg) operand, in(reg) value, options(nostack, preserves_flags)) };
}

/// What the loader adds to `PROT_READ | PROT_EXEC` for the object's code.
pub fn extra_protection<'a>(_gnu_note: impl Fn(u32) -> Option<&'a [u8]>) -> usize {
    0
}
