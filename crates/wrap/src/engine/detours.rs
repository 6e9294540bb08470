//! Keeps lazy binding from overwriting a wrapper.
//!
//! A thread that found a slot unbound ends by storing the definition in it, any time later. The loader takes no lock
//! for that, and nothing shows whether such a thread exists: even a bound slot may have a second one. So where there
//! may be one, the PLT entry is made to read a word that the loader does not know:
//!
//! ```text
//!   PLT entry ─ ─ ─ ─► slot     ◄── the loader's late store
//!       └────────────► mirror   ──► wrapper
//! ```
//!
//! The mirror has the slot's offset in a page of its own. The entry is put back when the slot is. A mirror is never
//! cleared or unmapped, since a thread may be about to read it, and serves the next object at that address.

use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::Release;

use super::code::{Code, Jump};
use super::objects::Objects;
use crate::arch::plt::ONE_BYTE_STEP;
use crate::kernel;
use crate::list::List;

#[derive(Clone, Copy)]
struct Detour {
    slot: usize,
    entry: usize,
    mirror: usize,
}

/// These outlive the engine's record of an object, which may have to be read again while it stays loaded.
pub struct Detours {
    /// Sorted by slot.
    made: List<Detour>,
    /// Pages of slots, each with its mirror.
    pages: List<(usize, usize)>,
}

impl Detours {
    pub const fn new() -> Self {
        Self { made: List::new(), pages: List::new() }
    }

    fn position(&self, slot: usize) -> Result<usize, usize> {
        self.made.binary_search_by_key(&slot, |detour| detour.slot)
    }

    fn in_force(&self, slot: usize, code: &Code) -> Option<Jump> {
        let Detour { entry, mirror, .. } = self.made[self.position(slot).ok()?];
        code.jump_at(entry).filter(|jump| jump.word == mirror)
    }

    /// Passes a slot's new value on to its mirror, and tells whether it has one.
    pub fn update(&self, slot: usize, target: usize, code: &Code) -> bool {
        self.in_force(slot, code).inspect(|jump| set_mirror(jump.word, target)).is_some()
    }

    /// Has the slot's PLT entry lead to `target`, whatever the slot holds. The error says why it cannot.
    pub fn make(&mut self, slot: usize, target: usize, code: &mut Code, objects: &Objects) -> Result<(), &'static str> {
        const NO_MEMORY: &str = "there is no memory within reach of its PLT";
        let jump = code.jump_through(slot).ok_or("its PLT is of an unknown kind")?;
        let mirror = self.mirror_of(slot, jump, objects).ok_or(NO_MEMORY)?;
        let detour = Detour { slot, entry: jump.entry, mirror };
        match self.position(slot) {
            Ok(position) => self.made[position] = detour,
            Err(position) => {
                self.made.push(detour).or(Err(NO_MEMORY))?;
                self.made[position..].rotate_right(1);
            }
        }
        set_mirror(mirror, target);
        if code.aim(jump, mirror) { Ok(()) } else { Err("the system forbids changing its PLT") }
    }

    /// Has the PLT entry read the slot again. The mirror leads to `bound`, in case that is refused, or an emulator does
    /// not notice it.
    pub fn end(&self, slot: usize, bound: usize, code: &mut Code) {
        if let Some(jump) = self.in_force(slot, code) {
            set_mirror(jump.word, bound);
            code.aim(jump, slot);
        }
    }

    fn mirror_of(&mut self, slot: usize, jump: Jump, objects: &Objects) -> Option<usize> {
        let (size, offset) = (objects.page_size, slot % objects.page_size);
        let (page, in_reach) = (slot - offset, |mirror: &usize| jump.reaches(mirror + offset));
        if let Some((_, mirror)) = self.pages.iter().find(|(known, mirror)| *known == page && in_reach(mirror)) {
            return Some(mirror + offset);
        }
        // The heap grows upwards from the executable, and the stack downwards to the highest library.
        let executable = objects.first()?.image;
        let in_executable = executable.contains(slot);
        let ceiling = if in_executable { 0 } else { objects.iter().map(|object| object.image.base).max()? };
        let below = |from: usize, step: usize| (1..128).map_while(move |count| from.checked_sub(count * step));
        let above = (1..128).map(|count| page + count * ONE_BYTE_STEP).take_while(|&place| place < ceiling);
        // A position-dependent executable has less than one step below it.
        let low = below(executable.headers() / size * size, size);
        let mut places = below(page, ONE_BYTE_STEP).filter(|&place| place != 0).chain(above).chain(low);
        let mirror = places.find(|place| in_reach(place) && kernel::map_at(*place, size))?;
        self.pages.push((page, mirror)).ok()?;
        Some(mirror + offset)
    }
}

fn set_mirror(mirror: usize, target: usize) {
    // SAFETY: a mirror is an aligned word in a page that is never unmapped.
    unsafe { AtomicUsize::from_ptr(mirror as *mut usize) }.store(target, Release);
}
