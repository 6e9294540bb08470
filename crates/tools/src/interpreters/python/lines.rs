//! Finds the line of an instruction in a code object's table. The formats are in CPython's `lnotab_notes.txt`, and from
//! 3.11 on in its `InternalDocs/code_objects.md`.

/// `offset` is in bytes. `None` for an instruction that belongs to no line.
pub(super) fn line_at(minor: u8, table: &[u8], first_line: u32, offset: u64) -> Option<u32> {
    let (mut end, mut line) = (0, first_line);
    if minor <= 10 {
        for &[length, change] in table.as_chunks().0 {
            end += u64::from(length);
            // In 3.9 a row's change comes after its bytes, and in 3.10 before them.
            if minor == 9 && offset < end {
                break;
            }
            let has_line = minor == 9 || change as i8 != i8::MIN;
            line = line.wrapping_add_signed(if has_line { (change as i8).into() } else { 0 });
            if offset < end {
                return has_line.then_some(line);
            }
        }
        return Some(line);
    }
    // Only the first byte of an entry has its top bit set.
    for entry in table.chunk_by(|_, next| next & 0x80 == 0) {
        let form = entry[0] >> 3 & 0xf;
        line = line.wrapping_add_signed(match form {
            10..=12 => i32::from(form) - 10,
            13 | 14 => signed_varint(&entry[1..]),
            _ => 0,
        });
        end += 2 * (u64::from(entry[0] & 7) + 1);
        if offset < end {
            return (form != 15).then_some(line);
        }
    }
    None
}

fn signed_varint(bytes: &[u8]) -> i32 {
    let length = bytes.iter().take(5).take_while(|&&byte| byte & 0x40 != 0).count() + 1;
    let value = bytes.iter().take(length).rev().fold(0u32, |value, &byte| value << 6 | u32::from(byte & 0x3f));
    if value & 1 == 1 { -((value >> 1) as i32) } else { (value >> 1) as i32 }
}
