//! Reads CPython's frames. `profile` does so from outside, and `heap`'s routines in the thread that allocates.
//!
//! `read` gives the word at an address, which is always aligned.

/// A frame with this owner or a higher one only marks where the loop was entered.
const OWNED_BY_LOOP: u64 = 3;
/// Above real use. Memory that is being changed may hold any number, or a list that never ends.
const MOST_THREADS: usize = 100_000;
const LONGEST_TEXT: u64 = 1 << 14;
const LONGEST_TABLE: u64 = 1 << 24;
/// So much of a table of lines goes into a fingerprint.
const START_OF_TABLE: u64 = 16;

macro_rules! words {
    ($(#[$doc:meta])* $name:ident { $($(#[$field_doc:meta])* $field:ident,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Default)]
        #[repr(C)]
        pub struct $name {
            $($(#[$field_doc])* pub $field: u64,)*
        }

        impl $name {
            /// The fields in their order. Those for which there is no word are 0.
            pub fn from_words(mut words: impl Iterator<Item = u64>) -> Self {
                Self { $($field: words.next().unwrap_or(0),)* }
            }

            pub fn words(&self) -> impl Iterator<Item = u64> + use<> {
                [$(self.$field),*].into_iter()
            }
        }
    };
}

words! {
    /// Where one version keeps what a stack needs.
    Layout {
        first_interpreter,
        next_interpreter,
        first_thread,
        next_thread,
        thread_id,
        /// In a thread's state. In 3.11 and 3.12 it leads to a `_PyCFrame`, which has the frame.
        frame,
        previous,
        code,
        /// An index up to 3.10, and then a pointer.
        instruction,
        /// `is_entry` in 3.11, and then `owner`.
        kind,
        file,
        /// The qualified one from 3.11 on.
        name,
        lines,
        first_line,
        instructions,
        bytes_length,
        bytes_data,
        text_state,
        text_length,
        ascii_data,
        /// The version's second number.
        minor,
        is_free_threaded,
        /// A free-threaded 3.14 has a copy of the instructions for each thread: its index in a frame, and their list in the
        /// code. Both are 0 in others.
        copy_index,
        copies,
    }
}

#[derive(Clone, Copy)]
pub struct Frame {
    /// The address of its code object, and the offset of its instruction in bytes, which is negative before it has started.
    /// A frame that only marks the entry of the loop has none.
    pub place: Option<(u64, i64)>,
    /// The frames further out are run by another call of the loop.
    pub ends_group: bool,
    /// 0 after the outermost.
    pub previous: u64,
}

/// Bytes in the interpreter's memory.
#[derive(Clone, Copy)]
pub struct Extent {
    pub address: u64,
    pub length: u64,
    /// Of a letter.
    pub width: u64,
}

/// What a code object says of itself.
#[derive(Clone, Copy)]
pub struct Code {
    pub name: Extent,
    pub file: Extent,
    pub lines: Extent,
    pub first_line: u32,
}

/// The bytes from an address to the end of its word.
#[inline(always)]
fn part(address: u64, read: &impl Fn(u64) -> Option<u64>) -> Option<u64> {
    Some(read(address & !7)? >> (8 * (address & 7)))
}

impl Layout {
    /// Those of every thread in every interpreter. `runtime` is the address of `_PyRuntime`.
    pub fn states<'a>(&'a self, runtime: u64, read: &'a impl Fn(u64) -> Option<u64>) -> impl Iterator<Item = u64> + 'a {
        let list = move |head: u64, next: u64| {
            let node = move |slot| read(slot).filter(|&node| node != 0 && node.is_multiple_of(8));
            core::iter::successors(node(head), move |&last| node(last.wrapping_add(next))).take(MOST_THREADS)
        };
        let interpreters = list(runtime.wrapping_add(self.first_interpreter), self.next_interpreter);
        interpreters.flat_map(move |it| list(it.wrapping_add(self.first_thread), self.next_thread)).take(MOST_THREADS)
    }

    /// `None` unless the state has a `pthread_self()` that `is_own`, and runs a script.
    #[inline(always)]
    pub fn innermost_frame(
        &self,
        state: u64,
        is_own: impl Fn(u64) -> bool,
        read: &impl Fn(u64) -> Option<u64>,
    ) -> Option<u64> {
        read(state.wrapping_add(self.thread_id)).filter(|&found| is_own(found))?;
        let frame = read(state.wrapping_add(self.frame)).filter(|&frame| frame != 0)?;
        match self.minor {
            11 => read(frame.wrapping_add(8)),
            12 => read(frame),
            _ => Some(frame),
        }
        .filter(|&frame| frame != 0)
    }

    #[inline(always)]
    pub fn frame(&self, frame: u64, read: &impl Fn(u64) -> Option<u64>) -> Option<Frame> {
        let kind = if self.minor >= 11 { part(frame.wrapping_add(self.kind), read)? & 0xff } else { 1 };
        let is_mark = self.minor >= 12 && kind >= OWNED_BY_LOOP;
        Some(Frame {
            place: if is_mark { None } else { self.place(frame, read) },
            ends_group: is_mark || (self.minor <= 11 && kind != 0),
            previous: read(frame.wrapping_add(self.previous))?,
        })
    }

    #[inline(always)]
    fn place(&self, frame: u64, read: &impl Fn(u64) -> Option<u64>) -> Option<(u64, i64)> {
        // From 3.14 on, the lowest bits are a tag.
        let code = read(frame.wrapping_add(self.code)).map(|word| word & !7).filter(|&code| code != 0)?;
        let index = |offset| Some(i64::from(part(frame.wrapping_add(offset), read)? as i32));
        let offset = match self.minor {
            9 => index(self.instruction)?,
            10 => 2 * index(self.instruction)?,
            _ => {
                let copy = || {
                    let slot = 8 + 8 * index(self.copy_index)?;
                    read(read(code.wrapping_add(self.copies))?.wrapping_add_signed(slot))
                };
                let start = if self.copies == 0 { code.wrapping_add(self.instructions) } else { copy()? };
                read(frame.wrapping_add(self.instruction))?.wrapping_sub(start) as i64
            }
        };
        Some((code, offset))
    }

    /// Another code object that takes this one's address differs in this.
    #[inline(always)]
    pub fn fingerprint(&self, code: u64, read: &impl Fn(u64) -> Option<u64>) -> Option<u64> {
        let Code { name, file, lines, first_line } = self.code(code, read)?;
        let mix = |hash: u64, word: u64| (hash.rotate_left(23) ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        // Its parts may have taken the addresses of the other's too, and differ in just a letter.
        let lines = Extent { length: lines.length.min(START_OF_TABLE), width: lines.length, ..lines };
        [name, file, lines].into_iter().try_fold(first_line.into(), |hash, Extent { address, length, width }| {
            let word = |at: u64| Some(read(address.wrapping_add(at))? << (64 - 8 * (length - at).min(8)));
            (0..length).step_by(8).try_fold(mix(hash, address ^ width << 48), |hash, at| Some(mix(hash, word(at)?)))
        })
    }

    #[inline(always)]
    pub fn code(&self, code: u64, read: &impl Fn(u64) -> Option<u64>) -> Option<Code> {
        let field = |offset| read(code.wrapping_add(offset));
        let lines = field(self.lines)?;
        let length = read(lines.wrapping_add(self.bytes_length)).filter(|&length| length < LONGEST_TABLE)?;
        Some(Code {
            name: self.text(field(self.name)?, read)?,
            file: self.text(field(self.file)?, read)?,
            lines: Extent { address: lines.wrapping_add(self.bytes_data), length, width: 1 },
            first_line: part(code.wrapping_add(self.first_line), read)? as u32,
        })
    }

    /// The names in a code object are *compact* strings, whose letters follow the object.
    #[inline(always)]
    fn text(&self, object: u64, read: &impl Fn(u64) -> Option<u64>) -> Option<Extent> {
        let first_bit = if self.is_free_threaded != 0 && self.minor >= 14 { 8 } else { 2 };
        let state = part(object.wrapping_add(self.text_state), read)? >> first_bit;
        let (width, is_compact, is_ascii) = (state & 7, state & 8 != 0, state & 16 != 0);
        let letters = read(object.wrapping_add(self.text_length)).filter(|&it| is_compact && it < LONGEST_TEXT)?;
        let more_fields = match (is_ascii, self.minor) {
            (true, _) => 0,
            (false, ..12) => 24,
            (false, _) => 16,
        };
        let address = object.wrapping_add(self.ascii_data + more_fields);
        matches!(width, 1 | 2 | 4).then_some(Extent { address, length: letters * width, width })
    }
}
