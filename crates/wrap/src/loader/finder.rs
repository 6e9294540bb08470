//! Tells whether a listed object is relocated, and finds its `link_map`. The list also has the objects that another
//! thread is still relocating.

use core::ffi::c_int;

use super::scope::{Layout, word};
use super::{LinkMap, first_definition};
use crate::elf::Image;

type FindObject = unsafe extern "C" fn(usize, &mut [usize; 16]) -> c_int;

#[derive(Clone, Copy)]
pub enum Finder {
    /// `_dl_find_object`, which glibc has from 2.35 on. It knows an object once that is relocated.
    Asking(FindObject),
    /// An older loader does not tell, so its own flags are read.
    Reading { executable: LinkMap, layout: Layout },
}

impl Finder {
    pub fn new() -> Option<Self> {
        if let Some(function) = first_definition(c"_dl_find_object") {
            // SAFETY: this is its signature in <dlfcn.h>, where the result is smaller than the array.
            return Some(Self::Asking(unsafe { core::mem::transmute::<usize, FindObject>(function.address()) }));
        }
        const R_MAP: usize = size_of::<usize>();
        let executable = LinkMap(word(first_definition(c"_r_debug")?.location() + R_MAP));
        let layout = Layout::recognise(executable).filter(|layout| layout.has_flags(executable))?;
        Some(Self::Reading { executable, layout })
    }

    /// The caller holds the loader's lock.
    pub fn relocated(self, image: &Image) -> Option<LinkMap> {
        let dynamic = image.dynamic_section()?;
        match self {
            Self::Asking(find_object) => {
                const DLFO_LINK_MAP: usize = 3;
                let mut found = [0; _];
                // SAFETY: it takes any address, and no lock.
                (unsafe { find_object(dynamic, &mut found) } == 0).then_some(LinkMap(found[DLFO_LINK_MAP]))
            }
            Self::Reading { executable, layout } => {
                executable.onward().find(|map| map.dynamic_section() == dynamic).filter(|&map| is_ready(layout, map))
            }
        }
    }
}

/// The loader marks an object as relocated before it makes its RELRO pages read-only, so that mark alone is too early.
/// But a `dlopen` finishes that for all of its objects before it starts the constructors of any.
fn is_ready(layout: Layout, map: LinkMap) -> bool {
    let flags = layout.flags(map);
    let is_group_begun = || {
        let opened = map.backward().find(|&earlier| layout.loader(earlier).is_none()).unwrap_or(map);
        opened.onward().any(|later| layout.flags(later).has_begun_constructors())
    };
    flags.is_relocated() && (!flags.is_opened_later() || flags.has_begun_constructors() || is_group_begun())
}
