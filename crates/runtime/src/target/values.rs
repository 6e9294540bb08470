//! Follows a recipe, and so copies a call's arguments or its result into the ring.
//!
//! The kernel is asked whether a page can be read before any pointer into it is followed. If another thread unmaps
//! it just then, informer takes the fault.

use core::sync::atomic::Ordering::Relaxed;

use abi::arch::Abi;
use abi::layout::{Block, Process, SMALLEST_PAGE};
use abi::ring::Unit;
use abi::trace::{RETURN, SNAPSHOT, Settings, State};
use abi::values::{ALL_COPIED, MORE_FOLLOW, MOST_VARIADIC, Operation, Step, Text};

use super::arch::{Machine, Native};
use super::kernel;
use super::thread::Thread;
use super::writer::LONGEST_BODY;

const ONES: u64 = u64::MAX / 0xff;

/// At the entry of a function.
pub extern "C" fn take_arguments(state: &mut State, block: &Block, process: &Process, recipe: u32) {
    follow(state, Thread { block, process }, recipe);
}

/// At a return. Without a recipe of its own, it follows the one that awaits it.
pub extern "C" fn take_result(state: &mut State, block: &Block, process: &Process, recipe: u32) {
    let (thread, ticks) = (Thread { block, process }, kernel::ticks());
    let awaited = await_result(state, 0);
    follow(state, thread, if recipe == 0 { awaited } else { recipe });
    thread.reserve(Unit::new(RETURN, stack_pointer(state), ticks), 0).0.commit();
}

fn stack_pointer(state: &State) -> u64 {
    state.registers[abi::arch::Native::STACK_POINTER]
}

fn stack_arguments(state: &State) -> u64 {
    stack_pointer(state) + abi::arch::Native::RETURN_ADDRESS_SLOT
}

fn register(state: &State, number: usize) -> u64 {
    state.registers[number % state.registers.len()]
}

fn kept(state: &mut State) -> &mut [u64; 2] {
    let place = stack_pointer(state) as usize / 16 % state.kept.len();
    &mut state.kept[place]
}

/// A pointer may have a tag.
fn address_in(pointer: u64) -> u64 {
    pointer & abi::arch::Native::ADDRESS_MASK
}

/// Gives the recipe that was there.
fn await_result(state: &mut State, recipe: u32) -> u32 {
    let place = usize::from(stack_pointer(state) as u16);
    let slot = state.awaited_results[place..].first_chunk_mut();
    slot.map_or(0, |slot| u32::from_ne_bytes(core::mem::replace(slot, recipe.to_ne_bytes())))
}

#[inline(always)]
fn follow(state: &mut State, thread: Thread<'_>, recipe: u32) {
    let settings = thread.settings();
    let mut steps = settings.steps.get(recipe as usize..).unwrap_or_default().iter().map(|&word| Step::from_word(word));
    let Some(Step { operation: Operation::Begin, amount, .. }) = steps.next() else { return };
    let room = (8 + amount as usize).min(LONGEST_BODY);
    let (draft, body) = thread.reserve(Unit::new(SNAPSHOT, recipe.into(), 0), room);
    // SAFETY: the ring has that much room at an aligned place, and nobody else looks at it before the commit.
    let body = unsafe { core::slice::from_raw_parts_mut(body.cast::<u64>(), room / 8) };
    let Some((size, words)) = body.split_first_mut() else { return };
    let mut snapshot = Snapshot { words, used: 0, last_text: 0, state, thread, settings };
    for step in steps.take_while(|step| step.operation != Operation::End) {
        snapshot.take(step);
    }
    *size = 8 * snapshot.used.min(snapshot.words.len()) as u64;
    draft.shortened(room, 8 + *size as usize).commit();
}

struct Snapshot<'a> {
    words: &'a mut [u64],
    used: usize,
    /// The place of the header of the last text.
    last_text: usize,
    state: &'a mut State,
    thread: Thread<'a>,
    settings: &'a Settings,
}

impl Snapshot<'_> {
    #[inline(always)]
    fn take(&mut self, Step { operation, detail, at, amount }: Step) {
        match operation {
            Operation::Register => self.push(register(self.state, detail.into())),
            Operation::Vector => self.push(self.state.vectors[usize::from(detail) % 32]),
            Operation::Extended => Native::extended_result(self.state).into_iter().for_each(|word| self.push(word)),
            Operation::Stack => _ = self.copy(stack_arguments(self.state) + u64::from(at), amount),
            Operation::Object => {
                let (pointer, header) = (self.word_at(at.into()), self.used);
                self.push(0);
                let is_readable = self.copy(address_in(pointer), amount);
                self.set(header, is_readable.into());
            }
            Operation::Text => self.text(self.word_at(at.into()), u64::MAX, true),
            Operation::CountedText => {
                let length = self.word_at(amount as usize) & u64::MAX >> (64 - 8 * detail.clamp(1, 8));
                self.text(self.word_at(at.into()), length, false);
            }
            Operation::Variadic => {
                let end = if self.variadic(detail.into()).is_some() { ALL_COPIED } else { MORE_FOLLOW };
                self.push(end);
            }
            Operation::Await => _ = await_result(self.state, amount),
            Operation::Keep => *kept(self.state) = [stack_pointer(self.state), register(self.state, detail.into())],
            Operation::Kept => {
                let [stack, value] = core::mem::take(kept(self.state));
                self.push(if stack == stack_pointer(self.state) { value } else { 0 });
            }
            Operation::Begin | Operation::End => {}
        }
    }

    #[inline(always)]
    fn push(&mut self, word: u64) {
        self.set(self.used, word);
        self.used += 1;
    }

    #[inline(always)]
    fn set(&mut self, place: usize, word: u64) {
        self.words.get_mut(place).into_iter().for_each(|slot| *slot = word);
    }

    /// Pointers and lengths are aligned, or are not followed.
    fn word_at(&self, offset: usize) -> u64 {
        self.words.get(offset / 8).copied().unwrap_or(0)
    }

    #[inline(always)]
    fn is_readable(&mut self, address: u64) -> bool {
        let known = [address / SMALLEST_PAGE as u64, self.settings.memory_changes.load(Relaxed)];
        let slot = &mut self.state.readable[known[0] as usize % 64];
        let is_readable = known[0] != 0
            && ((slot[0], slot[1]) == (known[0], known[1])
                || self.thread.is_sandboxed()
                || kernel::can_read(address & !7));
        if is_readable {
            *slot = known;
        }
        is_readable
    }

    /// Appends zeros for what cannot be read, and says whether all could be. `size` is less than a page.
    fn copy(&mut self, source: u64, size: u32) -> bool {
        let (start, end) = (self.used, source.wrapping_add(size.into()));
        let mut is_readable = size == 0 || (self.is_readable(source) && self.is_readable(end.wrapping_sub(1)));
        // Only aligned words are read, since they stay within the pages that were checked.
        let (shift, mut next) = (source % 8 * 8, source & !7);
        let mut read = || {
            let word = (is_readable && next < end).then(|| Native::peek(next));
            (is_readable, next) = (is_readable && word != Some(None), next.wrapping_add(8));
            u128::from(word.flatten().unwrap_or(0))
        };
        let mut low = read();
        for _ in 0..size.div_ceil(8) {
            let high = read();
            self.push(((high << 64 | low) >> shift) as u64);
            low = high;
        }
        if !is_readable {
            (start..self.used).for_each(|place| self.set(place, 0));
        }
        is_readable
    }

    /// At most `length` bytes.
    #[inline(always)]
    fn text(&mut self, source: u64, length: u64, ends_at_zero: bool) {
        let (longest, source, lead) = (self.settings.longest_text, address_in(source), source % 8);
        // One byte past the limit tells whether the text goes on.
        let wanted = length.min(longest + 1);
        let (mut address, mut found, mut is_whole) = (source - lead, 0u64.wrapping_sub(lead), wanted == 0);
        self.last_text = self.used;
        self.push(0);
        let mut before = (1 << (8 * lead)) - 1;
        while !is_whole {
            let is_new_page = address.is_multiple_of(SMALLEST_PAGE as u64) || self.used == self.last_text + 1;
            let Some(word) = (!is_new_page || self.is_readable(address)).then(|| Native::peek(address)).flatten()
            else {
                break;
            };
            self.push(word);
            let zeros = (word | before).wrapping_sub(ONES) & !(word | before) & ONES << 7;
            let bytes = if ends_at_zero { u64::from(zeros.trailing_zeros() / 8) } else { 8 };
            found = found.wrapping_add(bytes).min(wanted);
            (address, before, is_whole) = (address.wrapping_add(8), 0, bytes < 8 || found == wanted);
        }
        let is_readable = source != 0 && (is_whole || self.used > self.last_text + 1);
        let text = match is_readable && wanted > 0 {
            true => Text {
                is_readable,
                is_cut: !is_whole || found > longest,
                lead: lead as u8,
                length: found.min(longest) as u32,
            },
            false => Text { is_readable, ..Text::default() },
        };
        self.set(self.last_text, text.to_word());
        self.used = self.last_text + 1 + text.size() / 8;
    }

    /// `None` if it gives up before the last argument.
    #[inline(never)]
    fn variadic(&mut self, named: usize) -> Option<()> {
        let format = Text::from_word(*self.words.get(self.last_text)?);
        let start = 8 * (self.last_text + 1) + usize::from(format.lead);
        let mut format_bytes = start..start + format.length as usize;
        let mut next = |this: &Self| format_bytes.next().map(|at| (this.word_at(at) >> (at % 8 * 8)) as u8);
        let mut list = Variadic { integers: named, ..Variadic::default() };
        while let Some(byte) = next(self) {
            if byte != b'%' {
                continue;
            }
            let (mut is_wide, mut precision) = (false, None::<u64>);
            let tag = loop {
                match next(self)? {
                    b'.' => precision = Some(0),
                    digit @ b'0'..=b'9' => {
                        precision = precision.map(|tens| tens.saturating_mul(10).saturating_add((digit & 0xf).into()))
                    }
                    b'*' => {
                        let given = self.argument(&mut list, b'd')? as i32;
                        precision = precision.and(u64::try_from(given).ok());
                    }
                    b'-' | b'+' | b' ' | b'#' | b'\'' | b'I' | b'h' => {}
                    b'l' | b'q' | b'j' | b'z' | b't' => is_wide = true,
                    b'%' | b'm' => break None,
                    b'd' | b'i' => break Some(if is_wide { b'D' } else { b'd' }),
                    b'u' | b'o' | b'x' | b'X' => break Some(if is_wide { b'U' } else { b'u' }),
                    b'c' => break Some(if is_wide { b'u' } else { b'c' }),
                    b's' => break Some(if is_wide { b'p' } else { b's' }),
                    b'p' | b'n' => break Some(b'p'),
                    b'a' | b'e' | b'f' | b'g' | b'A' | b'E' | b'F' | b'G' => break Some(b'f'),
                    _ => return None,
                }
            };
            if let Some(tag) = tag {
                let word = self.argument(&mut list, tag)?;
                if tag == b's' {
                    self.text(word, precision.unwrap_or(u64::MAX), true);
                }
            }
        }
        (format.is_readable && !format.is_cut).then_some(())
    }

    fn argument(&mut self, list: &mut Variadic, tag: u8) -> Option<u64> {
        let (used, registers) = match tag {
            b'f' => (list.vectors, (list.vectors < 8).then(|| self.state.vectors[2 * list.vectors])),
            _ => (list.integers, Native::ARGUMENTS.get(list.integers).map(|&number| register(self.state, number))),
        };
        *if tag == b'f' { &mut list.vectors } else { &mut list.integers } = used + 1;
        list.on_stack += u64::from(registers.is_none());
        let slot = (stack_arguments(self.state) + 8 * list.on_stack).wrapping_sub(8);
        let word = registers.or_else(|| self.is_readable(slot).then(|| Native::peek(slot))?)?;
        list.copied = Some(list.copied + 1).filter(|&copied| copied <= MOST_VARIADIC)?;
        self.push(tag.into());
        self.push(word);
        Some(word)
    }
}

/// How far the arguments of a variadic call have been read.
#[derive(Default)]
struct Variadic {
    integers: usize,
    vectors: usize,
    on_stack: u64,
    copied: usize,
}
