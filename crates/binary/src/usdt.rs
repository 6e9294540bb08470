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
    /// Those of a 64-bit little-endian file. `has_damaged_usdt_notes` tells whether they are all.
    pub fn usdt_probes(&self) -> Vec<Usdt> {
        self.usdt_notes().into_iter().flatten().collect()
    }

    pub fn has_damaged_usdt_notes(&self) -> bool {
        self.usdt_notes().iter().any(Option::is_none)
    }

    /// `None` stands for a damaged note, or for all that follow one.
    fn usdt_notes(&self) -> Vec<Option<Usdt>> {
        let file = self.object();
        let Some(section) = file.as_ref().and_then(|file| file.section_by_name(".note.stapsdt")) else {
            return Vec::new();
        };
        let (Ok(mut notes), mut probes) = (section.data(), Vec::new()) else { return vec![None] };
        while !notes.is_empty() {
            let Some((kind, owner, description)) = take_note(&mut notes) else {
                probes.push(None);
                break;
            };
            probes.extend((kind == NOTE_TYPE && owner == OWNER).then(|| self.usdt(description)));
        }
        probes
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
