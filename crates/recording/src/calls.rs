//! One thread's calls, as a stream in which entries and exits nest.
//!
//! Events and the times between them are stored apart: the first repeat and the second are noise, and each
//! compresses better without the other.

use crate::chunk::{Chunk, ChunkKind};
use crate::error::Error;
use crate::leb128::{put, take};

/// The thread, the size of the events, and the time before the first.
const HEADER_SIZE: usize = 16;
/// The most bytes that a burst adds to the events, and to the times.
const BURST_SIZE: usize = 1024;
/// More than a call with all of its argument registers takes.
const BURST_MARGIN: usize = 64;

/// The number that starts an event.
mod code {
    pub const LAST_LEAVE: u64 = 4;
    pub const REOPEN: u64 = 5;
    pub const REPLACE: u64 = 6;
    pub const OUTPUT: u64 = 7;
    pub const SIGNAL: u64 = 8;
    pub const SWITCH: u64 = 9;
    pub const END: u64 = 10;
    pub const ARGUMENTS: u64 = 11;
    pub const RESULT: u64 = 12;
    pub const CLIPPED: u64 = 13;
    pub const FIRST_ENTER: u64 = 16;
}

/// How the innermost frame ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Leave {
    Returned,
    /// An exception or a `longjmp` passed over it.
    Unwound,
    /// Its end was not seen, and came at or before this time.
    Inferred,
    /// The thread went to another stack. The frame is reopened if it comes back.
    Suspended,
    /// Its thread or program ended first.
    Unfinished,
    /// It goes on after the span of time that a filter keeps.
    Clipped = code::CLIPPED as isize,
}

const LEAVES: [Leave; code::LAST_LEAVE as usize + 1] =
    [Leave::Returned, Leave::Unwound, Leave::Inferred, Leave::Suspended, Leave::Unfinished];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event<'a> {
    Enter(u32),
    Leave(Leave),
    /// A frame whose call was counted before: on a stack that is resumed, or in the parent of a forked child.
    Reopen(u32),
    /// The innermost function tail-calls this one and gives it its frame, so that a long chain stays shallow.
    Replace(u32),
    /// Those of the call that has just been entered, laid out as the `values` module says.
    Arguments(&'a [u8]),
    /// That of the innermost frame, which is left next.
    Result(&'a [u8]),
    /// Standard output is 1, standard errors 2, and a `Log` record names any other.
    Output {
        descriptor: u8,
        text: &'a [u8],
    },
    /// A signal is delivered.
    Signal(i32),
    /// Comes between the frames that are suspended and those that are reopened.
    Switch {
        inferred: bool,
    },
    /// The thread ends, by this signal unless it is 0. Its open frames are left next.
    End {
        signal: i32,
    },
}

/// Writes only streams that a reader accepts: an event that needs an open frame and has none is refused.
pub struct Encoder {
    thread: u32,
    depth: u64,
    refused: u64,
    events: Vec<u8>,
    gaps: Vec<u8>,
    start_ns: u64,
    time_ns: u64,
}

impl Encoder {
    pub fn new(thread: u32) -> Self {
        Self { thread, depth: 0, refused: 0, events: Vec::new(), gaps: Vec::new(), start_ns: 0, time_ns: 0 }
    }

    /// Gives back the memory of the chunks so far, for a thread that may be quiet for long.
    pub fn shrink(&mut self) {
        self.events.shrink_to_fit();
        self.gaps.shrink_to_fit();
    }

    pub fn refused(&self) -> u64 {
        self.refused
    }

    pub fn size(&self) -> usize {
        self.events.len() + self.gaps.len()
    }

    /// A time before the last event's counts as that time.
    #[inline(always)]
    pub fn push(&mut self, time_ns: u64, event: Event<'_>) {
        match event {
            Event::Enter(_) | Event::Reopen(_) => self.depth += 1,
            Event::Leave(_) | Event::Replace(_) | Event::Arguments(_) | Event::Result(_) if self.depth == 0 => {
                return self.refused += 1;
            }
            Event::Leave(_) => self.depth -= 1,
            _ => {}
        }
        let gap = time_ns.saturating_sub(self.time_ns);
        self.time_ns += gap;
        put(&mut self.gaps, gap);
        let (code, operand) = match event {
            Event::Enter(function) => return put(&mut self.events, code::FIRST_ENTER + u64::from(function)),
            Event::Leave(how) => return self.events.push(how as u8),
            Event::Reopen(function) => (code::REOPEN, function.into()),
            Event::Replace(function) => (code::REPLACE, function.into()),
            Event::Output { descriptor, text } => (code::OUTPUT, (text.len() as u64) << 8 | u64::from(descriptor)),
            Event::Arguments(values) => (code::ARGUMENTS, values.len() as u64),
            Event::Result(value) => (code::RESULT, value.len() as u64),
            Event::Signal(number) => (code::SIGNAL, number as u64),
            Event::Switch { inferred } => (code::SWITCH, inferred.into()),
            Event::End { signal } => (code::END, signal as u64),
        };
        put(&mut self.events, code);
        put(&mut self.events, operand);
        if let Event::Output { text: bytes, .. } | Event::Arguments(bytes) | Event::Result(bytes) = event {
            self.events.extend_from_slice(bytes);
        }
    }

    /// Adds many calls and returns, quicker than `push` does.
    #[inline(always)]
    pub fn burst(&mut self, fill: impl FnOnce(&mut Burst<'_>)) {
        let [events_before, gaps_before] = [self.events.len(), self.gaps.len()];
        let [events, gaps] = [&mut self.events, &mut self.gaps].map(|bytes| {
            bytes.extend_from_slice(&[0; BURST_SIZE]);
            Room { bytes: bytes.last_chunk_mut().expect("it was just extended"), used: 0 }
        });
        let mut burst = Burst { events, gaps, time_ns: self.time_ns, depth: self.depth };
        fill(&mut burst);
        let (events_used, gaps_used) = (burst.events.used, burst.gaps.used);
        (self.time_ns, self.depth) = (burst.time_ns, burst.depth);
        self.events.truncate(events_before + events_used);
        self.gaps.truncate(gaps_before + gaps_used);
    }

    /// Goes on after a chunk of another encoder, which has opened this many more frames than it has closed.
    pub fn pass_over(&mut self, opened: i64) {
        self.depth = self.depth.saturating_add_signed(opened);
    }

    /// The events since the last chunk.
    pub fn take_chunk(&mut self) -> Chunk {
        let sizes = [self.thread, self.events.len() as u32].map(u32::to_le_bytes);
        let bytes = [sizes.as_flattened(), &self.start_ns.to_le_bytes(), &self.events, &self.gaps].concat();
        self.start_ns = self.time_ns;
        self.events.clear();
        self.gaps.clear();
        Chunk { kind: ChunkKind::Calls, bytes }
    }
}

/// A method that may refuse an event says whether it took it. It takes none that is rare, and none once it is full.
pub struct Burst<'a> {
    events: Room<'a>,
    gaps: Room<'a>,
    time_ns: u64,
    depth: u64,
}

struct Room<'a> {
    bytes: &'a mut [u8; BURST_SIZE],
    used: usize,
}

impl Room<'_> {
    #[inline(always)]
    fn takes(&self, value: u64) -> bool {
        value < 1 << 14 && self.used < BURST_SIZE - BURST_MARGIN
    }

    /// One or two bytes of LEB128, without a branch.
    #[inline(always)]
    fn put(&mut self, value: u64) {
        let is_long = value >= 0x80;
        let both = (value + (value & !0x7f)) as u16 | u16::from(is_long) << 7;
        self.bytes[self.used..self.used + 2].copy_from_slice(&both.to_le_bytes());
        self.used += 1 + usize::from(is_long);
    }

    /// With their length.
    #[inline(always)]
    fn put_bytes(&mut self, bytes: &[u8]) {
        self.put(bytes.len() as u64);
        self.bytes[self.used..][..bytes.len()].copy_from_slice(bytes);
        self.used += bytes.len();
    }

    #[inline(always)]
    fn put_low_bytes(&mut self, word: [u8; 8], size: u8) {
        self.bytes[self.used..self.used + 8].copy_from_slice(&word);
        self.used += usize::from(size);
    }
}

impl Burst<'_> {
    #[inline(always)]
    pub fn enter(&mut self, time_ns: u64, function: u32) -> bool {
        let fits = self.push(time_ns, code::FIRST_ENTER + u64::from(function));
        self.depth += u64::from(fits);
        fits
    }

    #[inline(always)]
    pub fn returned(&mut self, time_ns: u64) -> bool {
        let fits = self.depth > 0 && self.push(time_ns, Leave::Returned as u64);
        self.depth -= u64::from(fits);
        fits
    }

    /// Follows an `enter` that was taken, with the low bytes of at most six words.
    #[inline(always)]
    pub fn arguments(&mut self, words: impl Iterator<Item = [u8; 8]>, sizes: &[u8]) {
        self.gaps.put(0);
        self.events.put(code::ARGUMENTS);
        self.events.put(sizes.iter().map(|&size| u64::from(size)).sum());
        words.zip(sizes).for_each(|(word, &size)| self.events.put_low_bytes(word, size));
    }

    #[inline(always)]
    pub fn has_room_for(&self, values: &[u8]) -> bool {
        self.events.used + values.len() < BURST_SIZE - BURST_MARGIN
    }

    /// As `arguments`, for values that it has room for.
    #[inline(always)]
    pub fn decoded_arguments(&mut self, values: &[u8]) {
        self.gaps.put(0);
        self.events.put(code::ARGUMENTS);
        self.events.put_bytes(values);
    }

    #[inline(always)]
    pub fn returned_with_decoded(&mut self, time_ns: u64, result: &[u8]) -> bool {
        self.has_room_for(result) && self.returned_after(time_ns, |events| events.put_bytes(result))
    }

    #[inline(always)]
    pub fn returned_with(&mut self, time_ns: u64, result: [u8; 8], size: u8) -> bool {
        self.returned_after(time_ns, |events| {
            events.put(size.into());
            events.put_low_bytes(result, size);
        })
    }

    #[inline(always)]
    fn returned_after(&mut self, time_ns: u64, put_result: impl FnOnce(&mut Room<'_>)) -> bool {
        let fits = self.depth > 0 && self.push(time_ns, code::RESULT);
        if fits {
            self.depth -= 1;
            put_result(&mut self.events);
            self.gaps.put(0);
            self.events.put(Leave::Returned as u64);
        }
        fits
    }

    #[inline(always)]
    fn push(&mut self, time_ns: u64, code: u64) -> bool {
        let gap = time_ns.wrapping_sub(self.time_ns);
        let fits = self.gaps.takes(gap) && self.events.takes(code);
        if fits {
            self.time_ns = time_ns;
            self.gaps.put(gap);
            self.events.put(code);
        }
        fits
    }
}

pub struct Decoder<'a> {
    pub thread: u32,
    events: &'a [u8],
    gaps: &'a [u8],
    time_ns: u64,
}

impl<'a> Decoder<'a> {
    pub fn new(chunk: &'a Chunk) -> Result<Self, Error> {
        let parse = || {
            let (header, body) = chunk.bytes.split_first_chunk::<HEADER_SIZE>()?;
            let header = u128::from_le_bytes(*header);
            let (events, gaps) = body.split_at_checked((header >> 32) as u32 as usize)?;
            Some(Self { thread: header as u32, events, gaps, time_ns: (header >> 64) as u64 })
        };
        parse().ok_or_else(Self::malformed)
    }

    /// Gives each event with its time. `visit` answers `None` to one that makes no sense.
    #[inline(always)]
    pub fn for_each(mut self, mut visit: impl FnMut(u64, Event<'a>) -> Option<()>) -> Result<(), Error> {
        while !self.events.is_empty() {
            self.next_event().and_then(|event| visit(self.time_ns, event)).ok_or_else(Self::malformed)?;
        }
        Ok(())
    }

    /// Whether every event passes a test. Without their times, that takes half as long.
    #[inline(always)]
    pub fn all(mut self, mut test: impl FnMut(Event<'a>) -> bool) -> bool {
        while !self.events.is_empty() {
            match self.next_untimed() {
                Some(event) if test(event) => {}
                _ => return false,
            }
        }
        true
    }

    #[inline(always)]
    fn next_event(&mut self) -> Option<Event<'a>> {
        self.time_ns = self.time_ns.checked_add(take(&mut self.gaps)?)?;
        self.next_untimed()
    }

    #[inline(always)]
    fn next_untimed(&mut self) -> Option<Event<'a>> {
        let code = match take(&mut self.events)? {
            code @ code::FIRST_ENTER.. => return Some(Event::Enter((code - code::FIRST_ENTER).try_into().ok()?)),
            code @ ..=code::LAST_LEAVE => return Some(Event::Leave(LEAVES[code as usize])),
            code::CLIPPED => return Some(Event::Leave(Leave::Clipped)),
            code => code,
        };
        let operand = take(&mut self.events)?;
        Some(match code {
            code::REOPEN => Event::Reopen(operand.try_into().ok()?),
            code::REPLACE => Event::Replace(operand.try_into().ok()?),
            code::OUTPUT => {
                Event::Output { descriptor: operand as u8, text: self.events.split_off(..(operand >> 8) as usize)? }
            }
            code::ARGUMENTS => Event::Arguments(self.events.split_off(..operand as usize)?),
            code::RESULT => Event::Result(self.events.split_off(..operand as usize)?),
            code::SIGNAL => Event::Signal(operand as i32),
            code::SWITCH => Event::Switch { inferred: operand != 0 },
            code::END => Event::End { signal: operand as i32 },
            _ => return None,
        })
    }

    fn malformed() -> Error {
        Error::Malformed("a chunk of calls makes no sense".into())
    }
}
