//! Puts names in place of the code addresses in any text, and passes every other byte through.

use std::io::{self, Read, Write};

use debuginfo::DebugInfo;
use model::{InstructionPointer, ModuleAddress};
use rustc_hash::FxHashMap;
use text::escape;

use crate::contents::file_name;

const BLOCK: usize = 1 << 16;
const MOST_DIGITS: usize = 16;
/// The cache starts afresh at this size.
const MOST_REMEMBERED: usize = 1 << 18;

#[derive(Clone, Copy)]
pub struct Options {
    /// What the loader added to the file's addresses.
    pub bias: u64,
    pub basenames: bool,
    pub inlines: bool,
}

#[derive(Clone, Copy, Default)]
pub struct Tally {
    pub replaced: u64,
    /// Addresses in the code that have neither a name nor a line.
    pub nameless: u64,
    /// Numbers that are not in the code.
    pub elsewhere: u64,
    pub is_utf16: bool,
}

pub struct Substitution {
    symbolizer: DebugInfo,
    options: Options,
    known: FxHashMap<ModuleAddress, Option<String>>,
    pub tally: Tally,
}

impl Substitution {
    pub fn new(symbolizer: DebugInfo, options: Options) -> Self {
        Self { symbolizer, options, known: FxHashMap::default(), tally: Tally::default() }
    }

    /// Writes as it reads, so that it can follow a growing log. Lines may be of any length.
    pub fn copy(&mut self, mut input: impl Read, out: &mut dyn Write) -> io::Result<()> {
        // The first byte is the last one that was dealt with.
        let (mut text, mut copied, mut block) = (vec![b'\n'], Vec::new(), vec![0; BLOCK]);
        let mut is_first = true;
        loop {
            let length = input.read(&mut block)?;
            self.tally.is_utf16 |=
                std::mem::take(&mut is_first) && matches!(block[..], [0xff, 0xfe, ..] | [0xfe, 0xff, ..]);
            text.extend(&block[..length]);
            let done = self.substitute(&text, length == 0, &mut copied);
            text.drain(..done - 1);
            out.write_all(&copied)?;
            out.flush()?;
            copied.clear();
            if length == 0 {
                return Ok(());
            }
        }
    }

    /// Deals with `text` from its second byte on, and gives how far it got. An address may go on in the next block.
    fn substitute(&mut self, text: &[u8], is_last: bool, out: &mut Vec<u8>) -> usize {
        let (mut copied, mut from) = (1, 1);
        let mut end = text.len() - usize::from(!is_last && text[1..].ends_with(b"0"));
        while let Some(found) = text[from..].iter().position(|&byte| byte | 0x20 == b'x') {
            from += found + 1;
            // A letter may come before an address, as in `E0x1110c`, but a digit makes it a size, as in `1920x1080`.
            let Some(start) = from.checked_sub(2).filter(|&start| start > 0 && text[start] == b'0') else { continue };
            let digits = text[from..].iter().take(MOST_DIGITS + 1).take_while(|byte| byte.is_ascii_hexdigit()).count();
            let next = text.get(from + digits);
            if text[start - 1].is_ascii_digit() || digits > MOST_DIGITS {
                continue;
            } else if next.is_none() && !is_last {
                end = start;
                break;
            } else if digits == 0 || next.is_some_and(u8::is_ascii_alphanumeric) {
                continue;
            }
            let digit = |byte: &u8| u64::from(char::from(*byte).to_digit(16).unwrap_or(0));
            if let Some(name) =
                self.name(text[from..][..digits].iter().fold(0, |number, byte| number << 4 | digit(byte)))
            {
                out.extend(&text[copied..start]);
                out.extend(name.as_bytes());
                copied = from + digits;
            }
        }
        out.extend(&text[copied..end]);
        end
    }

    fn name(&mut self, number: u64) -> Option<&str> {
        let address = ModuleAddress(number.wrapping_sub(self.options.bias));
        if !self.symbolizer.is_code(address) {
            self.tally.elsewhere += 1;
            return None;
        }
        if self.known.len() >= MOST_REMEMBERED {
            self.known.clear();
        }
        let name = self.known.entry(address).or_insert_with(|| describe(&self.symbolizer, address, self.options));
        *if name.is_some() { &mut self.tally.replaced } else { &mut self.tally.nameless } += 1;
        name.as_deref()
    }
}

/// What is not known is spelled as addr2line spells it.
fn describe(symbolizer: &DebugInfo, address: ModuleAddress, options: Options) -> Option<String> {
    let frames = Some(symbolizer.frames(InstructionPointer(address).into()))
        .filter(|frames| frames[0].name.is_some() || frames[0].file.is_some())?;
    let shown = frames.iter().take(if options.inlines { usize::MAX } else { 1 }).map(|frame| {
        let file = frame.file.as_deref().map_or("??", |file| if options.basenames { file_name(file) } else { file });
        let line = frame.line.map_or("?".into(), |line| line.to_string());
        format!("{} {}:{line}", escape(frame.name.as_deref().unwrap_or("??")), escape(file))
    });
    Some(shown.collect::<Vec<_>>().join(" (inlined by) "))
}
