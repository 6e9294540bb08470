//! The recipes by which `trace` copies arguments and results, and the snapshots that come of them.
//!
//! A recipe is a row of [`Step`]s in the tool's region. Each step appends whole words to the snapshot. Those of a
//! fixed size come first, so that a later step can name a pointer by its offset.

/// The most variadic arguments that are copied.
pub const MOST_VARIADIC: usize = 16;
/// In place of a tag: the variadic arguments are all there, or more follow that were not copied.
pub const ALL_COPIED: u64 = 0;
pub const MORE_FOLLOW: u64 = 0xff;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(u8)]
pub enum Operation {
    End,
    /// Comes first. The snapshot takes at most `amount` bytes.
    Begin,
    /// The general register that DWARF numbers `detail`.
    Register,
    /// Word `detail` of the vector registers, which have two each.
    Vector,
    /// The top of the x87 stack, in two words.
    Extended,
    /// `amount` bytes from `at` above the caller's stack pointer.
    Stack,
    /// A word that is 1 if they are readable, and `amount` bytes from the pointer at `at`.
    Object,
    /// A [`Text`], up to a zero byte, from the pointer at `at`.
    Text,
    /// The same, as long as the `detail` bytes at `amount` say.
    CountedText,
    /// The arguments that the last text asks for as a `printf` format, after `detail` others.
    /// Each is a tag and a word, and then a [`Text`] if it is a string.
    Variadic,
    /// Has the return that ends this call, wherever it is, follow the recipe `amount`.
    Await,
    /// Keeps the general register `detail` for the return that ends this call.
    Keep,
    /// That register, or 0 if it was not kept.
    Kept,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Step {
    pub operation: Operation,
    pub detail: u8,
    pub at: u16,
    pub amount: u32,
}

impl Step {
    pub fn to_word(self) -> u64 {
        self.operation as u64 | u64::from(self.detail) << 8 | u64::from(self.at) << 16 | u64::from(self.amount) << 32
    }

    #[inline(always)]
    pub fn from_word(word: u64) -> Self {
        use Operation::*;
        let all =
            [End, Begin, Register, Vector, Extended, Stack, Object, Text, CountedText, Variadic, Await, Keep, Kept];
        let operation = all.get(usize::from(word as u8)).copied().unwrap_or(End);
        Self { operation, detail: (word >> 8) as u8, at: (word >> 16) as u16, amount: (word >> 32) as u32 }
    }
}

/// Stands before the aligned words that hold some text.
#[derive(Clone, Copy, Debug, Default)]
pub struct Text {
    pub is_readable: bool,
    pub is_cut: bool,
    /// The bytes before it in its first word.
    pub lead: u8,
    pub length: u32,
}

impl Text {
    /// The most that a text of this length takes in a snapshot.
    pub const fn room(longest: usize) -> usize {
        (longest + 8).next_multiple_of(8) + 16
    }

    /// The bytes that follow this header.
    pub fn size(self) -> usize {
        (usize::from(self.lead) + self.length as usize).next_multiple_of(8)
    }

    pub fn to_word(self) -> u64 {
        u64::from(self.is_readable)
            | u64::from(self.is_cut) << 1
            | u64::from(self.lead) << 8
            | u64::from(self.length) << 32
    }

    pub fn from_word(word: u64) -> Self {
        Self { is_readable: word & 1 != 0, is_cut: word & 2 != 0, lead: (word >> 8) as u8, length: (word >> 32) as u32 }
    }
}
