//! What may be running directly under a call, once tail calls are allowed for.

use std::ops::Range;

use binary::Elf;
use model::ModuleAddress;
use patch::arch::{Inspect, Native};

/// With more functions than this, it may as well be any.
const MOST_FUNCTIONS: usize = 32;

#[derive(Default)]
pub(super) struct Reach {
    /// The callee, and what it jumps to in its own file.
    pub code: Vec<Range<ModuleAddress>>,
    /// It jumps through the linkage table.
    pub leaves_file: bool,
    pub is_unknown: bool,
}

impl Reach {
    pub fn of(
        elf: &Elf,
        callee: ModuleAddress,
        function_at: impl Fn(ModuleAddress) -> Option<Range<ModuleAddress>>,
    ) -> Self {
        let (mut reach, mut pending) = (Self::default(), vec![Some(callee)]);
        while let Some(target) = pending.pop().filter(|_| !reach.is_unknown) {
            match target {
                Some(target) if reach.code.iter().any(|code| code.contains(&target)) => {}
                Some(target) if elf.is_linkage(target) => reach.leaves_file = true,
                _ => match target.and_then(&function_at).filter(|_| reach.code.len() < MOST_FUNCTIONS) {
                    Some(code) => {
                        pending.extend(Native::jumps_out_of(elf, code.clone()));
                        reach.code.push(code);
                    }
                    None => reach.is_unknown = true,
                },
            }
        }
        reach
    }
}
