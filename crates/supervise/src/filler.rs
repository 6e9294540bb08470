//! Puts informer's few bytes of code into the unused end of a page, where no mapping can be made for them.

use std::io;

use model::TargetAddress;

use crate::arch::{Kernel, Machine, Native};
use crate::{Mapping, Memory, Tracee};

/// Code does not end in zeros, so a row of this many at the end of a page is filler. All but its start may be written.
const FILLER: usize = (Native::TRAMPOLINE.len() + Native::FINISHER.len() + 8).next_multiple_of(16);
const TRAMPOLINE_AT: usize = FILLER - Native::TRAMPOLINE.len();
const FINISHER_AT: usize = TRAMPOLINE_AT - Native::FINISHER.len();

#[derive(Clone, Copy)]
pub(crate) struct Finisher {
    pub at: TargetAddress,
    /// `pthread_cancel` and debuggers find their way from it to the program's frames.
    pub can_unwind: bool,
}

impl Memory {
    /// Writes `TRAMPOLINE` into the unused end of the vDSO or of a module's code, for calls before the runtime is there.
    pub fn place_trampoline(&self, mappings: &[Mapping]) -> io::Result<TargetAddress> {
        self.place_in_filler(mappings, TRAMPOLINE_AT, Native::TRAMPOLINE)
    }

    /// It stays for good, so it goes only into the vDSO, which no file on disk describes.
    pub(crate) fn place_finisher(&self, thread: Tracee, earlier: Option<Finisher>) -> io::Result<Finisher> {
        let mut found = [0; Native::FINISHER.len()];
        if let Some(earlier) = earlier.filter(|it| self.read(it.at, &mut found).is_ok() && found == Native::FINISHER) {
            return Ok(earlier);
        }
        let mut mappings = thread.mappings()?;
        mappings.retain(|mapping| mapping.name.as_os_str() == "[vdso]");
        match mappings.first().and_then(|vdso| self.place_unwindable_finisher(vdso, FILLER)) {
            Some(at) => Ok(Finisher { at, can_unwind: true }),
            None => {
                Ok(Finisher { at: self.place_in_filler(&mappings, FINISHER_AT, Native::FINISHER)?, can_unwind: false })
            }
        }
    }

    fn place_in_filler(&self, mappings: &[Mapping], at: usize, code: &[u8]) -> io::Result<TargetAddress> {
        let mut candidates: Vec<_> =
            mappings.iter().rev().filter(|mapping| mapping.executable && !mapping.shared).collect();
        // Other anonymous code is a compiler's, or informer's own.
        candidates.retain(|mapping| !mapping.name.as_os_str().is_empty());
        candidates.sort_by_key(|mapping| mapping.file.inode != 0);
        for mapping in candidates {
            let (start, mut filler) = (TargetAddress(mapping.range.end.0 - FILLER as u64), [0; FILLER]);
            let is_read = self.read(start, &mut filler).is_ok();
            for (at, earlier) in [(FINISHER_AT, Native::FINISHER), (TRAMPOLINE_AT, Native::TRAMPOLINE)] {
                if filler[at..].starts_with(earlier) {
                    filler[at..][..earlier.len()].fill(0);
                }
            }
            if is_read && filler == [0; FILLER] && self.write(start + at as u64, code).is_ok() {
                return Ok(start + at as u64);
            }
        }
        Err(io::Error::other("its code has no spare bytes, or cannot be written"))
    }
}
