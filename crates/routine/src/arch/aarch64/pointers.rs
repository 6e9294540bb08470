//! Constants that hold pointers. Each thread writes its own copy, since processes map the region at different addresses.

use std::mem::offset_of;

use super::assembler::Assembler;
use super::{BLOCK, Callee, Linker, RESULT, X6};
use crate::MapId;
use crate::maps::{Area, Home, Map};

impl Linker<'_> {
    /// Comes before a routine.
    pub(super) fn link(&mut self, a: &mut Assembler) {
        if self.verified.program().maps.iter().any(Map::is_linked) {
            let (fill, linked) = (self.label(a, Callee::Link), a.label());
            let linked_for = self.block.area_word(offset_of!(Area, linked_for));
            asm! { a;
                ldr(X6, linked_for); eor(X6, X6, BLOCK); cbz(X6, linked);
                str(BLOCK, linked_for); bl(fill); changes(RESULT.bit()); bind(linked);
            }
        }
    }

    /// Changes only x6 and the result's register.
    pub(super) fn fill_tables(&mut self, a: &mut Assembler) {
        let layout = self.verified.layout();
        for (id, map) in self.verified.program().maps.iter().enumerate().filter(|(_, map)| map.is_linked()) {
            self.block.address(a, X6, Home::Thread, layout.first_value(MapId(id)));
            for (at, bytes) in (0usize..).step_by(8).zip(map.initial.chunks(8)) {
                let word = bytes.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte));
                if word != 0 {
                    asm! { a; mov(RESULT, word); str(RESULT, X6 + at); }
                }
            }
            for (&at, &(to, offset)) in &map.pointers {
                self.block.address(a, RESULT, layout.geometry(to).0, layout.first_value(to));
                asm! { a; add(RESULT, RESULT, offset); str(RESULT, X6 + at); }
            }
        }
    }
}
