//! Finds the addresses that a piece of code puts together.
//!
//! Most take two instructions, an `adrp` and then an `add` or a load, which the compiler may schedule far apart. Within a
//! straight line the pairs are certain. An `add` whose register comes from elsewhere is tried with each page that it could hold.

use std::ops::Range;

use model::ModuleAddress;

use super::memory::{Displacement, Memory};
use super::registers::{SCRATCH, Set, Uses, base, general};
use super::word::{Register, STACK, Word, located};
use super::{PAGE, WORD};
use crate::code::Code;
use crate::listing::{Flow, Index, LARGEST_MODULE, mark};
use crate::sweep::Sweep;

/// An address as `Instruction::operand` has it.
pub(super) fn operand(base: ModuleAddress, address: ModuleAddress) -> Option<i32> {
    i32::try_from((address - base) as i64).ok().filter(|operand| operand.unsigned_abs() < LARGEST_MODULE)
}

/// What the general registers hold, if control has come in a straight line.
#[derive(Default)]
struct Registers {
    /// Each with the place in the piece of the instruction that it started with.
    values: [(u64, u32); 32],
    /// Those that have a page from `adrp`.
    pages: Set,
    /// Those that have a whole address, or a page too.
    addresses: Set,
    /// Those that have been loaded from the address that is their value.
    loaded: Set,
    /// Those that the line has written at all.
    written: Set,
}

struct Follower<'a> {
    sweep: &'a mut Sweep,
    extent: &'a Range<ModuleAddress>,
    piece: Range<ModuleAddress>,
    first: Index,
    registers: Registers,
    /// The last page that each register had, in the order of the code.
    last_pages: [Option<u64>; 32],
    /// Each page of code that a register is given.
    code_pages: Vec<(Register, u64)>,
    /// The instructions that may add the rest of an address to a page which is not known.
    unpaired: Vec<(Index, Word)>,
    /// Bytes of the piece that it reads.
    read: Vec<Range<ModuleAddress>>,
}

/// Notes what the instructions from `first` on take and access. Gives the bytes among them that they read as data.
pub(super) fn follow(
    sweep: &mut Sweep,
    code: &Code<'_>,
    (bytes, start): (&[u8], ModuleAddress),
    first: Index,
    extent: &Range<ModuleAddress>,
) -> Vec<Range<ModuleAddress>> {
    let (taken, piece) = (sweep.taken.len(), start..start + bytes.len() as u64);
    let (registers, last_pages, code_pages, unpaired, read) = Default::default();
    let mut follower = Follower { sweep, extent, piece, first, registers, last_pages, code_pages, unpaired, read };
    let marked = &code.data[code.data.partition_point(|data| data.end <= start)..];
    let mut marked = marked.iter().peekable();
    let (mut slot_users, mut next_literal) = (Vec::new(), (0, u64::MAX));
    for ((address, word), index) in located(bytes, start).zip(first..) {
        // Data would give false addresses.
        while marked.next_if(|data| data.end <= address).is_some() {}
        if next_literal.0 != follower.read.len() || address.0 > next_literal.1 {
            let ahead = follower.read.iter().filter(|read| read.end > address).map(|read| read.start.max(address).0);
            next_literal = (follower.read.len(), ahead.min().unwrap_or(u64::MAX));
        }
        if address.0 != next_literal.1 && marked.peek().is_none_or(|data| data.start > address) {
            slot_users.extend(follower.step(index, address, word));
        }
    }
    follower.name_slots(&slot_users);
    follower.pair_the_rest(code);
    follower.sweep.taken[taken..].sort_unstable();
    follower.read
}

impl Follower<'_> {
    /// Gives a jump or a call through a slot: the instruction that its address starts with, itself and the slot.
    #[inline(always)]
    fn step(&mut self, index: Index, address: ModuleAddress, word: Word) -> Option<(Index, Index, u64)> {
        let (flow, source) = (self.sweep.instructions[index as usize].flow, base(word.rn()));
        let (value, since) = self.registers.values[usize::from(word.rn())];
        if flow != Flow::Next {
            let goes_through = matches!(flow, Flow::IndirectCall | Flow::IndirectJump) && !word.authenticates();
            let slot = (goes_through && self.registers.loaded & source != 0).then_some((since, index, value));
            match flow {
                Flow::Branch | Flow::Padding => {}
                Flow::Call | Flow::IndirectCall | Flow::SystemCall => self.registers.forget(SCRATCH),
                _ => self.registers.forget(Set::MAX),
            }
            return slot;
        }
        let (is_known, is_unknown) = (self.registers.addresses & source != 0, self.registers.written & source == 0);
        let (mut result, mut is_page, mut loaded) = (None, false, None);
        if let Some(formed) = word.address_formed(address.0) {
            // To avoid an erratum, linkers turn an `adrp` at the end of a page into an `adr` of its page.
            is_page = word.is_adrp() || (address.0 % PAGE >= PAGE - 2 * WORD && formed.is_multiple_of(PAGE));
            result = Some((formed, index));
            if is_page {
                self.note_page(word.rd(), formed);
            }
            if !word.is_adrp() {
                self.take(index, formed, true);
            }
        } else if let Some(added) = word.constant_added().filter(|_| word.rn() != STACK) {
            result = is_known.then_some((value.wrapping_add_signed(added), since));
            match result {
                Some((sum, _)) => self.take(index, sum, self.registers.pages & source != 0),
                None if (0..PAGE as i64).contains(&added) => self.note_unpaired(index, word, added, is_unknown),
                None => {}
            }
        } else if let Some(from) = word.copied_whole().filter(|&from| self.registers.addresses & general(from) != 0) {
            (result, is_page) =
                (Some(self.registers.values[usize::from(from)]), self.registers.pages & general(from) != 0);
            result.into_iter().filter(|_| is_page).for_each(|(page, _)| self.note_page(word.rd(), page));
        } else if let Some(literal) = word.literal(address.0) {
            self.access(index, literal, word);
        } else if is_known && let Some(memory) = Memory::of(word) {
            let offset = if let Displacement::Constant(offset) = memory.displacement { offset } else { 0 };
            self.access(index, value.wrapping_add_signed(offset), word);
            loaded = Memory::pointer_load(word).map(|offset| (value.wrapping_add_signed(offset), since));
        }
        let (written, target) = (Uses::of(word).writes, general(word.rd()));
        self.registers.forget(written);
        self.registers.written |= written;
        if let Some(value) = result.or(loaded) {
            self.registers.values[usize::from(word.rd())] = value;
            *if result.is_some() { &mut self.registers.addresses } else { &mut self.registers.loaded } |= target;
            self.registers.pages |= if is_page { target } else { 0 };
        }
        None
    }

    fn note_page(&mut self, register: Register, page: u64) {
        self.last_pages[usize::from(register)] = Some(page);
        if page < self.extent.end.0 && self.extent.start.0 < page.saturating_add(PAGE) {
            self.code_pages.push((register, page));
        }
    }

    /// `is_from_elsewhere`: nothing in the straight line has written the register.
    fn note_unpaired(&mut self, index: Index, word: Word, added: i64, is_from_elsewhere: bool) {
        let guess = self.last_pages[usize::from(word.rn())].map(|page| page.wrapping_add_signed(added));
        // A false address of code would pin it, so those are left to `pair_the_rest`.
        if let Some(address) = guess.filter(|&it| is_from_elsewhere && !self.extent.contains(&ModuleAddress(it))) {
            self.take(index, address, false);
        }
        if (added as u64).is_multiple_of(WORD) {
            self.unpaired.push((index, word));
        }
    }

    fn take(&mut self, index: Index, address: u64, is_certain: bool) {
        self.sweep.taken.push((index, ModuleAddress(address)));
        // A pointer to a place in the page is no sign of misread code if the page itself came by another way.
        if is_certain && self.piece.contains(&ModuleAddress(address)) {
            self.sweep.instructions[index as usize].marks |= mark::TAKES_ADDRESS;
        }
    }

    fn access(&mut self, index: Index, address: u64, word: Word) {
        let address = ModuleAddress(address);
        if self.extent.contains(&address)
            && let Some(memory) = Memory::of(word).filter(|memory| memory.reads || memory.writes)
        {
            let bytes = address..address + u64::from(memory.size);
            if self.piece.start < address && address < self.piece.end && !memory.writes {
                self.read.push(bytes.clone());
            }
            self.sweep.accessed.push((index, bytes));
        }
    }

    /// A branch into the line could bring another pointer.
    fn name_slots(&mut self, users: &[(Index, Index, u64)]) {
        if users.is_empty() {
            return;
        }
        let piece = &self.sweep.instructions[self.first as usize..];
        let mut targets: Vec<_> = piece.iter().filter(|it| it.is_direct()).map(|it| i64::from(it.operand)).collect();
        targets.sort_unstable();
        for &(since, user, slot) in users {
            let [from, to] = [since, user].map(|index| i64::from(self.sweep.instructions[index as usize].offset));
            let is_joined = targets.get(targets.partition_point(|&it| it <= from)).is_some_and(|&it| it <= to);
            if let Some(operand) = operand(self.sweep.base, ModuleAddress(slot)).filter(|_| !is_joined) {
                let user = &mut self.sweep.instructions[user as usize];
                (user.operand, user.displacement_at) = (operand, 1);
            }
        }
    }

    /// A page may also have come through another register or the stack, but only a function's address is worth that doubt.
    fn pair_the_rest(&mut self, code: &Code<'_>) {
        self.code_pages.sort_unstable();
        self.code_pages.dedup();
        let is_function = |address| code.functions.list.binary_search_by_key(&address, |it| it.range.start).is_ok();
        for &(register, page) in &self.code_pages {
            for &(index, word) in &self.unpaired {
                let address = ModuleAddress(page) + word.constant_added().unwrap_or_default() as u64;
                let is_label = register == word.rn() && self.piece.contains(&address);
                if is_label || is_function(address) {
                    self.sweep.taken.push((index, address));
                }
            }
        }
    }
}

impl Registers {
    fn forget(&mut self, registers: Set) {
        for set in [&mut self.pages, &mut self.addresses, &mut self.loaded, &mut self.written] {
            *set &= !registers;
        }
    }
}
