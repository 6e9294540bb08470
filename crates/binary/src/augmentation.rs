//! Hides the letters of a common entry's augmentation that gimli refuses: `B`, for return addresses that are signed with the
//! second key, and `G`, for a tagged stack. Neither has any data, and neither changes where a frame is.

/// A common entry has its length, a zero and its version before the letters.
const LETTERS_AT: usize = 9;

/// A copy of `.eh_frame` with everything in its place, if it has such a letter.
pub(crate) fn without_unknown_letters(section: &[u8]) -> Option<Vec<u8>> {
    let (mut copy, mut start) = (None, 0);
    while let Some(length) = section.get(start..).and_then(<[u8]>::first_chunk).map(|it| u32::from_le_bytes(*it)) {
        let Some(entry) = section[start..].get(..4 + length as usize).filter(|_| length != 0) else { break };
        if let [_, _, _, _, 0, 0, 0, 0, _, rest @ ..] = entry
            && let Some(rewritten) = rewritten(rest)
        {
            let copy: &mut Vec<u8> = copy.get_or_insert_with(|| section.to_vec());
            copy[start + LETTERS_AT..][..rewritten.len()].copy_from_slice(&rewritten);
        }
        start += entry.len();
    }
    copy
}

/// The number after the letters, which is of variable length, takes up the room.
fn rewritten(rest: &[u8]) -> Option<Vec<u8>> {
    let (letters, after) = rest.split_at(memchr::memchr(0, rest)?);
    let mut bytes: Vec<u8> = letters.iter().copied().filter(|letter| !b"BG".contains(letter)).collect();
    let number = *after.get(1).filter(|&&number| number < 0x80 && bytes.len() < letters.len())?;
    bytes.extend([0, number | 0x80]);
    bytes.resize(letters.len() + 1, 0x80);
    bytes.push(0);
    Some(bytes)
}

#[cfg(test)]
mod tests {
    use gimli::{BaseAddresses, EhFrame, EhFrameOffset, LittleEndian, UnwindSection};

    use super::without_unknown_letters;

    fn common_entry(letters: &str) -> Vec<u8> {
        let body = [&[0, 0, 0, 0, 1], letters.as_bytes(), &[0, 4, 0x78, 30, 1, 0x1b]].concat();
        [&(body.len() as u32).to_le_bytes()[..], &body].concat()
    }

    #[test]
    fn an_entry_reads_the_same_without_its_letters() {
        let plain = common_entry("zR");
        assert_eq!(without_unknown_letters(&plain), None);
        for letters in ["zRB", "zRG", "zRBG"] {
            let section = [plain.clone(), common_entry(letters), vec![9, 9]].concat();
            let copy = without_unknown_letters(&section).unwrap();
            let entry = EhFrame::new(&copy, LittleEndian)
                .cie_from_offset(&BaseAddresses::default(), EhFrameOffset(plain.len()))
                .unwrap();
            let read =
                (entry.code_alignment_factor(), entry.data_alignment_factor(), entry.return_address_register().0);
            assert_eq!((read, copy.len()), ((4, -8, 30), section.len()));
        }
    }
}
