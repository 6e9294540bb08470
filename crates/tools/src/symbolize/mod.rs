//! Puts names in place of the code addresses in any text, and passes every other byte through.

mod formats;
mod modules;

use std::io::{self, Read, Write};
use std::ops::Range;

use debuginfo::{DebugInfo, Store};
use encoding_rs_io::DecodeReaderBytesBuilder;
use model::{Bias, CodeAddress, InstructionPointer, ModuleAddress, ReturnAddress, TargetAddress};
use rustc_hash::FxHashMap;
use text::escape;

use self::formats::{Number, StackFrame, is_file, numbers};
use self::modules::{GIVEN, Modules};

/// A longer line is dealt with in parts.
const BLOCK: usize = 1 << 16;
/// The cache starts afresh at this size.
const MOST_REMEMBERED: usize = 1 << 18;

#[derive(Clone, Copy)]
pub struct Options {
    /// That of the given file.
    pub bias: Bias,
    pub basenames: bool,
    pub inlines: bool,
}

#[derive(Clone, Copy, Default)]
pub struct Tally {
    pub replaced: u64,
    /// Addresses in the given file's code that have neither a name nor a line.
    pub nameless: u64,
    /// Numbers that are not in its code.
    pub elsewhere: u64,
}

pub struct Substitution {
    modules: Modules,
    options: Options,
    known: FxHashMap<(usize, CodeAddress<ModuleAddress>), Option<String>>,
    /// The frame before was the kernel's call of a signal handler, so the next was interrupted and has made no call.
    is_after_signal: bool,
    pub tally: Tally,
}

impl Substitution {
    /// An address belongs to `given` unless the log names another module for it.
    pub fn new(given: DebugInfo, store: Store, options: Options) -> Self {
        let (known, tally) = Default::default();
        Self { modules: Modules::new(given, store), options, known, is_after_signal: false, tally }
    }

    /// Writes each line as soon as it is read, so that it can follow a growing log. UTF-16 comes out as UTF-8.
    pub fn copy(&mut self, input: impl Read, out: &mut dyn Write) -> io::Result<()> {
        let mut input = DecodeReaderBytesBuilder::new().utf8_passthru(true).build(input);
        let (mut text, mut copied, mut block) = (Vec::new(), Vec::new(), vec![0; BLOCK]);
        let is_break = |byte: &u8| matches!(byte, b'\n' | b'\r');
        loop {
            let length = input.read(&mut block)?;
            text.extend(&block[..length]);
            let done = match text.iter().rposition(is_break) {
                _ if length == 0 => text.len(),
                Some(end) => end + 1,
                None if text.len() < BLOCK => 0,
                None => text.iter().rposition(|byte| !byte.is_ascii_alphanumeric()).map_or(text.len(), |end| end + 1),
            };
            let lines = text[..done].split_inclusive(is_break);
            if self.modules.may_guess() {
                let frames = lines.clone().flat_map(formats::frames);
                frames.for_each(|frame| self.modules.foresee(&frame.module, frame.build_id.as_deref()));
            }
            lines.for_each(|line| self.substitute(line, &mut copied));
            text.drain(..done);
            out.write_all(&copied)?;
            out.flush()?;
            copied.clear();
            if length == 0 {
                return Ok(());
            }
        }
    }

    /// What the user should know of the files that were read, or could not be.
    pub fn notices(&self) -> Vec<String> {
        self.modules.notices()
    }

    fn substitute(&mut self, line: &[u8], out: &mut Vec<u8>) {
        let frames = formats::frames(line);
        let mut places: Vec<_> = frames.iter().flat_map(|frame| self.locate(frame)).collect();
        // Beside a module's path, other numbers are offsets and sizes.
        if !frames.iter().any(|frame| is_file(&frame.module)) {
            let taken = || frames.iter().flat_map(|frame| frame.address.iter().chain(&frame.offset));
            let plain = numbers(line).filter(|number| taken().all(|other| other.span != number.span));
            let address = |number| InstructionPointer(self.options.bias.to_module(TargetAddress(number))).into();
            places.extend(plain.map(|Number { span, value }| (span, GIVEN, address(value))));
        }
        places.sort_by_key(|(span, ..)| span.start);
        let mut copied = 0;
        for (span, module, address) in places {
            if let Some(name) = self.name(module, address).filter(|_| span.start >= copied) {
                out.extend(&line[copied..span.start]);
                out.extend(name.as_bytes());
                copied = span.end;
            }
        }
        out.extend(&line[copied..]);
    }

    /// The frame's numbers that are to be replaced, each with its module and its address there.
    fn locate(&mut self, frame: &StackFrame) -> Vec<(Range<usize>, usize, CodeAddress<ModuleAddress>)> {
        let is_return = frame.has_called && !std::mem::replace(&mut self.is_after_signal, frame.is_signal);
        let Some(module) = self.modules.find(&frame.module, frame.build_id.as_deref()) else { return Vec::new() };
        let debug = self.modules.get(module);
        let bias = if module == GIVEN {
            Some(self.options.bias)
        } else {
            (!debug.elf().position_independent).then_some(Bias(0))
        };
        let loaded = frame.address.as_ref().zip(bias).map(|(number, bias)| bias.to_module(TargetAddress(number.value)));
        let start = match &*frame.symbol {
            "" => Some(ModuleAddress(0)),
            name => debug.symbols().find(|symbol| symbol.name == name).map(|symbol| symbol.address),
        };
        let Some(address) = frame.offset.as_ref().and_then(|offset| Some(start? + offset.value)).or(loaded) else {
            return Vec::new();
        };
        let address: CodeAddress<_> =
            if is_return { ReturnAddress(address).into() } else { InstructionPointer(address).into() };
        if is_return {
            let at = Some(address.for_lookup());
            debug.elf().frame_rows(|| None, at, |row| self.is_after_signal = row.is_signal_frame());
        }
        let offset = frame.offset.as_ref().filter(|_| frame.symbol.is_empty());
        let whole = frame.address.as_ref().filter(|_| offset.is_none() || loaded == Some(address.shown()));
        offset.into_iter().chain(whole).map(|number| (number.span.clone(), module, address)).collect()
    }

    fn name(&mut self, module: usize, address: CodeAddress<ModuleAddress>) -> Option<&str> {
        let debug = self.modules.get(module);
        if !debug.is_code(address.for_lookup()) {
            self.tally.elsewhere += 1;
            return None;
        }
        if self.known.len() >= MOST_REMEMBERED {
            self.known.clear();
        }
        let name = self.known.entry((module, address)).or_insert_with(|| describe(debug, address, self.options));
        if module == GIVEN {
            *if name.is_some() { &mut self.tally.replaced } else { &mut self.tally.nameless } += 1;
        }
        name.as_deref()
    }
}

/// What is not known is spelled as addr2line spells it.
fn describe(debug: &DebugInfo, address: CodeAddress<ModuleAddress>, options: Options) -> Option<String> {
    let frames = Some(debug.frames(address)).filter(|frames| frames[0].name.is_some() || frames[0].file.is_some())?;
    let shown = frames.iter().take(if options.inlines { usize::MAX } else { 1 }).map(|frame| {
        let file =
            frame.file.as_deref().and_then(|file| if options.basenames { file.rsplit('/').next() } else { Some(file) });
        let line = frame.line.map_or("?".into(), |line| line.to_string());
        format!("{} {}:{line}", escape(frame.name.as_deref().unwrap_or("??")), escape(file.unwrap_or("??")))
    });
    Some(shown.collect::<Vec<_>>().join(" (inlined by) "))
}
