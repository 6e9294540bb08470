//! SystemTap's notes, which mark USDT probes.

use model::ModuleAddress;
use object::{Object, ObjectSection};

use crate::Elf;

const OWNER: &[u8] = b"stapsdt\0";
const NOTE_TYPE: u32 = 3;

#[derive(Clone, Debug)]
pub struct Usdt {
    pub provider: String,
    pub name: String,
    pub address: ModuleAddress,
    /// A 16-bit count of those who listen. The program prepares the arguments only while it is not zero.
    pub semaphore: Option<ModuleAddress>,
    /// As the assembler wrote them, such as `-4@%edi 8@16(%rbp)`.
    pub arguments: String,
}

impl Elf {
    /// Those of a 64-bit little-endian file. `None` if any note is damaged, since it may be that of any probe.
    pub fn usdt_probes(&self) -> Option<Vec<Usdt>> {
        let file = self.object();
        let section = file.as_ref().and_then(|file| file.section_by_name(".note.stapsdt"));
        let (mut notes, mut probes) = (section.map_or(Ok(&[][..]), |section| section.data()).ok()?, Vec::new());
        while !notes.is_empty() {
            if let (NOTE_TYPE, OWNER, description) = take_note(&mut notes)? {
                probes.push(self.usdt(description)?);
            }
        }
        Some(probes)
    }

    fn usdt(&self, description: &[u8]) -> Option<Usdt> {
        let (words, texts) = description.split_at_checked(24)?;
        let [address, base, semaphore] = std::array::from_fn(|index| u64::from_le_bytes(words.as_chunks().0[index]));
        // The note says where this section was when it was written, which shows how far prelinking has moved the file.
        let moved = self.section(".stapsdt.base").map_or(0, |section| section.range.start - ModuleAddress(base));
        let mut texts = texts.split(|&byte| byte == 0).map(|text| String::from_utf8_lossy(text).into_owned());
        Some(Usdt {
            provider: texts.next()?,
            name: texts.next()?,
            arguments: texts.next()?,
            address: ModuleAddress(address) + moved,
            semaphore: (semaphore != 0).then(|| ModuleAddress(semaphore) + moved),
        })
    }
}

fn take_note<'a>(notes: &mut &'a [u8]) -> Option<(u32, &'a [u8], &'a [u8])> {
    let header = notes.split_off(..12)?;
    let [owner, description, kind] = std::array::from_fn(|index| u32::from_le_bytes(header.as_chunks().0[index]));
    let mut padded = |size: u32| notes.split_off(..(size as usize).next_multiple_of(4))?.get(..size as usize);
    Some((kind, padded(owner)?, padded(description)?))
}
