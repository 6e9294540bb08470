//! Constants that hold pointers. Each thread writes its own copy, since processes map the region at different addresses.

use std::mem::offset_of;

use iced_x86::code_asm::*;

use super::{Block, Callee, Emitted, Labels, Linker};
use crate::MapId;
use crate::maps::{Area, Home, Map};

impl Linker<'_> {
    /// Comes before a routine. Changes rax and rcx.
    pub(super) fn link(&mut self, a: &mut CodeAssembler) -> Emitted {
        if self.verified.program().maps.iter().any(Map::is_linked) {
            let (fill, [linked]) = (self.label(a, Callee::Link), a.labels());
            let linked_for = self.block.area_word(offset_of!(Area, linked_for));
            asm! { a; mov(rax, Block::word(self.block.own_address)); cmp(linked_for, rax); je(linked); mov(linked_for, rax); call(fill); bind(linked); }
        }
        Ok(())
    }

    pub(super) fn fill_tables(&mut self, a: &mut CodeAssembler) -> Emitted {
        let layout = self.verified.layout();
        for (id, map) in self.verified.program().maps.iter().enumerate().filter(|(_, map)| map.is_linked()) {
            self.block.address(a, rcx, Home::Thread, layout.first_value(MapId(id)))?;
            for (at, bytes) in (0..).step_by(8).zip(map.initial.chunks(8)) {
                let word = bytes.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte));
                if word != 0 {
                    asm! { a; mov(rax, word); mov(ptr(rcx + at), rax); }
                }
            }
            for (&at, &(to, offset)) in &map.pointers {
                self.block.address(a, rax, layout.geometry(to).0, layout.first_value(to))?;
                asm! { a; add(rax, offset); mov(ptr(rcx + at), rax); }
            }
        }
        a.ret()
    }
}
