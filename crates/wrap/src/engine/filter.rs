//! Which objects are patched.

use core::ffi::{CStr, c_int, c_void};

use super::objects::{Home, Object, Objects};
use crate::interface::Filter;
use crate::list::{List, OutOfMemory};

pub enum Chosen {
    All,
    Last,
    PathHolds(List<u8>),
    Function(unsafe extern "C" fn(*mut c_void) -> c_int, Option<Home>),
}

impl Chosen {
    /// # Safety
    /// The filter's string is valid, or its function can be called with any `link_map`.
    pub unsafe fn new(filter: Filter, objects: &Objects) -> Result<Self, OutOfMemory> {
        Ok(match filter {
            Filter::All => Self::All,
            Filter::Last => Self::Last,
            Filter::PathHolds(text) => {
                // SAFETY: the caller's promise.
                Self::PathHolds(List::collect(unsafe { CStr::from_ptr(text) }.to_bytes().iter().copied())?)
            }
            Filter::Function(function) => Self::Function(function, objects.home_of(function as usize)),
        })
    }

    pub fn is_off(&self) -> bool {
        matches!(self, Self::All)
    }

    pub fn admits(&self, object: &Object, objects: &Objects) -> bool {
        match self {
            Self::All => true,
            Self::Last => objects.last().is_some_and(|last| last.id == object.id),
            Self::PathHolds(text) => {
                text.is_empty() || object.image.path().to_bytes().windows(text.len()).any(|part| part == &text[..])
            }
            // SAFETY: promised to `new`.
            Self::Function(function, _) => unsafe { function(object.map.0 as *mut c_void) != 0 },
        }
    }

    pub fn forget_if_unloaded(&mut self, objects: &Objects) {
        if matches!(self, Self::Function(_, home) if objects.has_lost(*home)) {
            *self = Self::All;
        }
    }
}
