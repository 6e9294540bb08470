//! Keeps the table in which a process's threads find their blocks. `abi::threads` has the protocol.

use std::io;
use std::mem::offset_of;
use std::rc::Rc;
use std::sync::atomic::Ordering::SeqCst;

use abi::threads::{PLACES, Table, place_of};
use model::TargetAddress;
use rustc_hash::FxHashMap;
use supervise::Memory;

use crate::shared::Block;

pub(crate) struct Member {
    pub block: Rc<Block>,
    /// In the thread's own PID namespace.
    pub id: u32,
}

impl Member {
    fn address(&self) -> u64 {
        self.block.header().this.load(SeqCst)
    }

    fn thread_pointer(&self) -> u64 {
        self.block.header().link.thread_pointer.load(SeqCst)
    }
}

pub(crate) struct ThreadTable {
    start: TargetAddress,
    /// The chain at each place, from its end to its head.
    places: FxHashMap<usize, Vec<Member>>,
    removals: u64,
    is_closed: bool,
}

impl ThreadTable {
    /// For a table that is all zeros.
    pub fn at(start: TargetAddress) -> Self {
        Self { start, places: FxHashMap::default(), removals: 0, is_closed: false }
    }

    /// Makes every stub call the runtime from now on, which tests the gate.
    pub fn close(&mut self, memory: &Memory) -> io::Result<()> {
        self.keep_closed();
        memory.write_words(self.start + offset_of!(Table, alone) as u64, &[0; PLACES])
    }

    /// For a table that its journal closes.
    pub fn keep_closed(&mut self) {
        self.is_closed = true;
    }

    /// Whether some threads need a system call to tell themselves apart.
    pub fn has_sharers(&self) -> bool {
        self.places.values().flatten().any(|member| member.block.header().link.sharer.load(SeqCst) != 0)
    }

    /// The thread must be stopped.
    pub fn add(&mut self, member: Member, thread_pointer: u64, memory: &Memory) -> io::Result<()> {
        let (place, link) = (place_of(thread_pointer), &member.block.header().link);
        let chain = self.places.entry(place).or_default();
        link.thread_pointer.store(thread_pointer, SeqCst);
        link.next.store(chain.last().map_or(0, Member::address), SeqCst);
        chain.push(member);
        self.publish(place, memory)
    }

    /// The thread must be stopped or gone. Its block can then go to another.
    pub fn remove(&mut self, block: &Rc<Block>, memory: &Memory) -> io::Result<Option<Member>> {
        let link = &block.header().link;
        let place = place_of(link.thread_pointer.load(SeqCst));
        let Some(chain) = self.places.get_mut(&place) else { return Ok(None) };
        let Some(index) = chain.iter().position(|member| Rc::ptr_eq(&member.block, block)) else { return Ok(None) };
        let (member, has_passers) = (chain.remove(index), !chain.is_empty());
        if let Some(before) = chain.get(index) {
            before.block.header().link.next.store(link.next.load(SeqCst), SeqCst);
        }
        self.publish(place, memory)?;
        if has_passers {
            self.removals += 1;
            memory.write_words(self.start + offset_of!(Table, removals) as u64, &[self.removals])?;
        }
        Ok(Some(member))
    }

    fn publish(&self, place: usize, memory: &Memory) -> io::Result<()> {
        let chain = &self.places[&place];
        let mut users: FxHashMap<u64, usize> = FxHashMap::default();
        chain.iter().for_each(|member| *users.entry(member.thread_pointer()).or_default() += 1);
        let mark = |is_shared: bool| {
            for member in chain.iter().filter(|member| (users[&member.thread_pointer()] > 1) == is_shared) {
                member.block.header().link.sharer.store(if is_shared { member.id } else { 0 }, SeqCst);
            }
        };
        let head = chain.last().map_or(0, Member::address);
        let write = |table: usize, word| memory.write_words(self.start + (table + 8 * place) as u64, &[word]);
        mark(true);
        write(offset_of!(Table, chains), head)?;
        mark(false);
        write(offset_of!(Table, alone), if chain.len() == 1 && !self.is_closed { head } else { 0 })
    }
}
