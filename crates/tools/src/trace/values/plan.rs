//! Turns the places of a function's values into a recipe for the runtime, and its snapshots into values.

use abi::ring::SEGMENT;
use abi::values::{ALL_COPIED, MOST_VARIADIC, Operation, Step, Text};
use debuginfo::arch::{Architecture, Native};
use debuginfo::location::{Source, Storage};
use model::{Bias, ModuleAddress};
use recording::values::{Followed, Type};

use super::shown::{LARGEST_VALUE, Value};

/// Further strings in one call show as addresses.
const MOST_TEXTS: usize = 12;
/// Every snapshot of a result starts with these, so that it serves each function that its return ends.
const RESULT_WORDS: [Storage; 4] = [
    Storage::General(Native::RESULT_REGISTERS[0]),
    Storage::General(Native::RESULT_REGISTERS[1]),
    Storage::Vector(0),
    Storage::Vector(1),
];
pub(super) const LONGEST_TEXT: usize = 1024;
/// With at most this many values, a snapshot fits a segment of the ring.
pub(super) const MOST_VALUES: usize = 64;

const _: () = assert!(
    (MOST_TEXTS + MOST_VARIADIC) * (Text::room(LONGEST_TEXT) + 16) + MOST_VALUES * 3 * (LARGEST_VALUE as usize)
        < SEGMENT * 3 / 4
);

/// What adds the next bytes to an event.
#[derive(Clone, Copy)]
enum Item {
    Copy {
        at: usize,
        size: usize,
    },
    Constant {
        value: u64,
        size: usize,
    },
    Address(ModuleAddress),
    /// A part of `Plan::fixed_texts`.
    Fixed {
        at: usize,
        end: usize,
    },
    /// With how many of the items after it follow its pointers.
    Object {
        at: usize,
        size: usize,
        nested: usize,
    },
    Text,
    NotRead,
    Variadic,
}

/// What the runtime has copied for the next entry or return.
#[derive(Default)]
pub(in crate::trace) struct Snapshot {
    /// 0 for plain registers.
    pub recipe: u32,
    pub bytes: Vec<u8>,
}

impl Snapshot {
    /// The bytes of a `SNAPSHOT` record, from those after its unit. With their size, they take 8 more.
    #[inline(always)]
    pub fn body(rest: &[u8]) -> &[u8] {
        let (size, rest) = rest.split_first_chunk().map_or((0, rest), |(size, rest)| (u64::from_le_bytes(*size), rest));
        rest.get(..size as usize).unwrap_or(rest)
    }

    pub fn clear(&mut self) {
        self.recipe = 0;
        self.bytes.clear();
    }
}

#[derive(Default)]
pub(in crate::trace) struct Plan {
    /// With 0, the runtime copies `words` plain registers.
    pub recipe: u32,
    pub words: u32,
    items: Vec<Item>,
    fixed_texts: Vec<u8>,
    /// Where the texts start in a snapshot.
    fixed_size: usize,
    /// If the values are just the low bytes of the plain registers in turn, how many of each.
    pub register_sizes: Option<Box<[u8]>>,
}

#[derive(Default)]
pub(super) struct Planning {
    plan: Plan,
    longest_text: usize,
    fixed: Vec<Step>,
    texts: Vec<Step>,
    /// Where each register is in a snapshot.
    copied: Vec<(Source, usize)>,
}

fn step(operation: Operation, detail: u8, at: usize, amount: usize) -> Step {
    Step { operation, detail, at: at as u16, amount: amount as u32 }
}

impl Planning {
    pub fn of_arguments(values: &[Value], has_format: bool, longest_text: usize) -> Self {
        let mut planning = Self { longest_text, ..Self::default() };
        let sources = values.iter().flat_map(|value| &value.place);
        let position = |storage| Native::ARGUMENT_REGISTERS.iter().position(|&it| storage == Storage::General(it));
        let last = sources.filter_map(|piece| position(piece.0.storage)).max();
        let registers = &Native::ARGUMENT_REGISTERS[..=last.unwrap_or(0)];
        registers.iter().for_each(|&register| _ = planning.fetch(Storage::General(register).at(0), 8));
        planning.plan.words = registers.len() as u32;
        planning.add(values);
        if has_format && matches!(planning.plan.items.last(), Some(Item::Text)) {
            planning.texts.push(step(Operation::Variadic, registers.len() as u8, 0, 0));
            planning.plan.items.push(Item::Variadic);
        }
        planning
    }

    pub fn of_result(value: &Value, longest_text: usize) -> Self {
        let mut planning = Self { longest_text, ..Self::default() };
        RESULT_WORDS.into_iter().for_each(|register| _ = planning.fetch(register.at(0), 8));
        planning.add(std::slice::from_ref(value));
        if planning.fixed.len() == RESULT_WORDS.len()
            && value.place.iter().all(|piece| piece.0.storage == RESULT_WORDS[0])
        {
            planning.plan.words = if planning.texts.is_empty() { RESULT_WORDS.len() as u32 } else { 0 };
        }
        planning
    }

    pub fn await_result(&mut self, recipe: u32) {
        self.texts.push(step(Operation::Await, 0, 0, recipe as usize));
    }

    /// Keeps what a result needs of the registers at the entry, and says whether there is any.
    pub fn keep_for(&mut self, result: &Value) -> bool {
        let register = result.place.iter().find_map(|piece| match piece.0.storage {
            Storage::AtEntry(number) => Some(number),
            _ => None,
        });
        self.texts.extend(register.map(|number| step(Operation::Keep, number, 0, 0)));
        register.is_some()
    }

    /// `store` gives a recipe its number, if there is room.
    pub fn finish(mut self, store: impl FnOnce(Vec<Step>) -> Option<u32>) -> Option<Plan> {
        if self.fixed.len() != self.plan.words as usize || !self.texts.is_empty() {
            let longest_text = self.longest_text;
            let room = |step: &Step| match step.operation {
                Operation::Await | Operation::Keep => 0,
                Operation::Variadic => MOST_VARIADIC * (16 + Text::room(longest_text)) + 8,
                _ => Text::room(longest_text),
            };
            let begin = step(Operation::Begin, 0, 0, self.plan.fixed_size + self.texts.iter().map(room).sum::<usize>());
            self.plan.recipe =
                store([vec![begin], self.fixed, self.texts, vec![step(Operation::End, 0, 0, 0)]].concat())?;
        } else {
            let size = |(place, item): (usize, &Item)| match *item {
                Item::Copy { at, size } if at == 8 * place && size <= 8 => Some(size as u8),
                _ => None,
            };
            self.plan.register_sizes = self.plan.items.iter().enumerate().map(size).collect();
        }
        Some(self.plan)
    }

    fn add(&mut self, values: &[Value]) {
        for value in values {
            let mut pieces = Vec::new();
            for &(source, size) in &value.place {
                let (at, size) = (self.fetch(source, size), size as usize);
                pieces.push((at, size));
                self.plan.items.push(match (source.storage, at) {
                    (Storage::Constant(value), _) => Item::Constant { value, size },
                    (Storage::Address(address), _) if size == 8 => Item::Address(address),
                    (_, at) => Item::Copy { at: at.unwrap_or(0), size },
                });
            }
            if let Some(text) = &value.fixed_text {
                let (at, length) = (self.plan.fixed_texts.len(), text.len().min(self.longest_text));
                Followed::Bytes { bytes: &text[..length], is_cut: length < text.len() }
                    .write(&mut self.plan.fixed_texts);
                self.plan.items.push(Item::Fixed { at, end: self.plan.fixed_texts.len() });
                continue;
            }
            let count = value.counted_by.and_then(|other| values.get(other)?.place.first());
            let count = count.and_then(|&(source, size)| Some((self.fetch(source, size)?, size as u8)));
            self.follow(&value.kind, 0, &pieces, count);
        }
    }

    /// Gives the place in a snapshot of what is not a constant.
    fn fetch(&mut self, source: Source, size: u32) -> Option<usize> {
        // A register is copied by whole words.
        let skipped = if source.storage.is_register() { source.offset % 8 } else { 0 };
        let Source { storage, offset } = source.storage.at(source.offset - skipped);
        if let Some(&(_, at)) = self.copied.iter().find(|copied| copied.0 == storage.at(offset)) {
            return Some(at + skipped as usize);
        }
        let at = match storage {
            Storage::General(number) => self.append(step(Operation::Register, number, 0, 0), 8),
            Storage::Vector(number) => self.append(step(Operation::Vector, 2 * number + offset as u8 / 8, 0, 0), 8),
            Storage::AtEntry(_) => self.append(step(Operation::Kept, 0, 0, 0), 8),
            Storage::Extended => self.append(step(Operation::Extended, 0, 0, 0), 16),
            Storage::Memory(_) => {
                self.append(step(Operation::Stack, 0, (offset - Native::FRAME_ADDRESS) as usize, size as usize), size)
            }
            Storage::Static(_) | Storage::ThreadLocal(_) | Storage::Constant(_) | Storage::Address(_) => return None,
        };
        self.copied.push((storage.at(offset), at));
        Some(at + skipped as usize)
    }

    fn append(&mut self, step: Step, size: u32) -> usize {
        self.fixed.push(step);
        let end = self.plan.fixed_size + size.next_multiple_of(8) as usize;
        std::mem::replace(&mut self.plan.fixed_size, end)
    }

    /// Follows the pointers in the part at `offset` of a value whose pieces are at these places in a snapshot.
    fn follow(&mut self, kind: &Type, offset: usize, pieces: &[(Option<usize>, usize)], count: Option<(usize, u8)>) {
        let word_at = |within: u32| {
            let mut left = offset + within as usize;
            let (at, size) =
                pieces.iter().find(|piece| left.checked_sub(piece.1).inspect(|&rest| left = rest).is_none())?;
            Some((*at)? + left).filter(|at| at % 8 == 0 && left + 8 <= *size)
        };
        match kind {
            &Type::Text { pointer_at, length_at, .. } => {
                let text = word_at(pointer_at).filter(|_| self.texts.len() < MOST_TEXTS).and_then(|pointer| {
                    Some(match length_at.map_or(Some(count), |at| Some(Some((word_at(at)?, 8))))? {
                        Some((length, size)) => step(Operation::CountedText, size, pointer, length),
                        None => step(Operation::Text, 0, pointer, 0),
                    })
                });
                self.plan.items.push(if text.is_some() { Item::Text } else { Item::NotRead });
                self.texts.extend(text);
            }
            Type::Reference(target) => {
                let Some(pointer) = word_at(0) else { return self.plan.items.push(Item::NotRead) };
                let (size, first) = (target.size() as usize, self.plan.items.len());
                let at = self.append(step(Operation::Object, 0, pointer, size), 8 + target.size());
                self.follow(target, 0, &[(Some(at + 8), size)], None);
                self.plan.items.insert(first, Item::Object { at, size, nested: self.plan.items.len() - first });
            }
            Type::Array { element, length } => (0..*length)
                .for_each(|place| self.follow(element, offset + (place * element.size()) as usize, pieces, None)),
            Type::Struct { fields, .. } => {
                fields.iter().for_each(|field| self.follow(&field.kind, offset + field.offset as usize, pieces, None))
            }
            _ => {}
        }
    }
}

fn take_word(bytes: &mut &[u8]) -> Option<u64> {
    Some(u64::from_le_bytes(*bytes.split_off(..8)?.first_chunk()?))
}

#[inline(always)]
fn take_text<'a>(bytes: &mut &'a [u8]) -> Option<Followed<'a>> {
    let text = Text::from_word(take_word(bytes)?);
    let bytes = bytes.split_off(..text.size())?.get(text.lead.into()..)?.get(..text.length as usize)?;
    // Half of a character would show as bytes that the text does not hold.
    let whole = text.is_cut.then(|| std::str::from_utf8(bytes).err()).flatten().filter(|it| it.error_len().is_none());
    let bytes = &bytes[..whole.map_or(bytes.len(), |error| error.valid_up_to())];
    Some(if text.is_readable { Followed::Bytes { bytes, is_cut: text.is_cut } } else { Followed::Unreadable })
}

impl Plan {
    /// `None` if the snapshot is not of this call, as after events were dropped. `bias` is that of the module.
    #[inline]
    pub fn arguments(
        &self,
        recipe: u32,
        snapshot: &[u8],
        bias: impl Fn() -> Option<Bias>,
        out: &mut Vec<u8>,
    ) -> Option<()> {
        let is_own = recipe == self.recipe && (self.recipe != 0 || snapshot.len() == self.fixed_size);
        is_own.then(|| self.decode(snapshot, true, bias, out))?
    }

    /// After a tail call the snapshot may follow another function's recipe, and then only its registers serve.
    #[inline]
    pub fn result(&self, recipe: u32, snapshot: &[u8], out: &mut Vec<u8>) -> Option<()> {
        let is_own = recipe == self.recipe;
        let shared = snapshot.get(..8 * RESULT_WORDS.len()).filter(|_| !is_own);
        self.decode(shared.unwrap_or(snapshot), is_own, || None, out)
    }

    #[inline(always)]
    fn decode(&self, bytes: &[u8], is_own: bool, bias: impl Fn() -> Option<Bias>, out: &mut Vec<u8>) -> Option<()> {
        out.clear();
        let (mut texts, mut muted) = (bytes.get(self.fixed_size..).unwrap_or_default(), 0);
        for &item in &self.items {
            if muted > 0 {
                muted -= 1;
                (is_own && matches!(item, Item::Text)).then(|| take_text(&mut texts));
                continue;
            }
            match item {
                // A copy of a known size needs no call.
                Item::Copy { at, size: size @ ..=8 } if at % 8 == 0 => {
                    out.extend_from_slice(bytes.get(at..)?.first_chunk::<8>()?);
                    out.truncate(out.len() - 8 + size);
                }
                Item::Copy { at, size } => out.extend_from_slice(bytes.get(at..at + size)?),
                Item::Constant { value, size } => out.extend(value.to_le_bytes().into_iter().chain([0; 64]).take(size)),
                Item::Address(address) => out.extend(bias()?.to_target(address).0.to_le_bytes()),
                Item::Fixed { at, end } => out.extend_from_slice(&self.fixed_texts[at..end]),
                Item::Object { at, size, nested } => match bytes.get(at..at + 8 + size) {
                    Some([1, _, _, _, _, _, _, _, bytes @ ..]) => Followed::Bytes { bytes, is_cut: false }.write(out),
                    object => {
                        object.map_or(Followed::NotRead, |_| Followed::Unreadable).write(out);
                        muted = nested;
                    }
                },
                Item::Text if is_own => take_text(&mut texts)?.write(out),
                Item::Text | Item::NotRead => Followed::NotRead.write(out),
                Item::Variadic => decode_variadic(&mut texts, out)?,
            }
        }
        Some(())
    }
}

fn decode_variadic(bytes: &mut &[u8], out: &mut Vec<u8>) -> Option<()> {
    loop {
        let tag = take_word(bytes)?;
        let Some(kind) = Type::of_tag(tag as u8) else {
            out.extend((tag == ALL_COPIED).then_some(0));
            return Some(());
        };
        out.push(tag as u8);
        out.extend_from_slice(bytes.split_off(..8)?);
        if kind == Type::STRING {
            take_text(bytes)?.write(out);
        }
    }
}
