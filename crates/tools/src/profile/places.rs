//! Numbers the places and stacks of samples, and has the places named on the recorder's thread.

use std::sync::Arc;

use engine::outside::{CodeFile, Frame};
use engine::{ModuleFile, Sample};
use model::{InstructionPointer, ModuleAddress, Place};
use recording::{Module, Record, Stack, StackTable};
use rustc_hash::{FxHashMap, FxHashSet};
use supervise::Tracee;
use text::os_text;

use super::generated::{Generated, Named};
use crate::interpreters::Woven;
use crate::recorder::Recorder;

/// CPU time of a thread that no sample found running.
const UNSAMPLED: &str = "[between samples]";
const LINKAGE_TABLE: &str = "[linkage table]";

#[derive(PartialEq, Eq, Hash)]
enum Key {
    /// By the file's id, and an address within the instruction.
    Code(usize, ModuleAddress),
    /// By the function's id, and its line.
    Script(usize, Option<u32>),
    /// By its module and name.
    Other(Option<String>, String),
    CutShort,
}

pub(super) struct Places {
    recorder: Recorder,
    numbers: FxHashMap<Key, u32>,
    count: u32,
    files: FxHashSet<usize>,
    stacks: StackTable,
}

impl Places {
    pub fn new(recorder: Recorder) -> Self {
        let (numbers, files, stacks) = Default::default();
        Self { recorder, numbers, count: 0, files, stacks }
    }

    pub fn take_new_stacks(&mut self) -> Vec<Stack> {
        self.stacks.take_new()
    }

    /// `frames` has the innermost first.
    pub fn stack_of(&mut self, frames: &[Woven<'_>], sample: &Sample<'_>, generated: &mut Generated) -> u32 {
        let mut stack = 0;
        if !sample.stack.end.is_whole() {
            let place = self.known(Key::CutShort, Place::default);
            stack = self.stacks.extend(stack, place);
        }
        if frames.iter().any(|frame| matches!(frame, Woven::Native(Frame { file: None, .. }))) {
            generated.read_news(sample.thread, sample.code);
        }
        for frame in frames.iter().rev() {
            let place = match frame {
                Woven::Native(frame) => self.of_native(frame, generated),
                Woven::Script(function, line) => self.known(Key::Script(function.id, *line), || function.place(*line)),
            };
            stack = self.stacks.extend(stack, place);
        }
        stack
    }

    pub fn unsampled(&mut self, program: &str) -> u32 {
        let place = self.named(Some(program), UNSAMPLED);
        self.stacks.extend(0, place)
    }

    /// A stack of just this function, for its count of calls.
    pub fn of_function(&mut self, module: Arc<ModuleFile>, entry: ModuleAddress) -> u32 {
        self.recorder.record_later(move || {
            let (file, line) = module.debug.definition(entry).map(|source| (source.file, source.line)).unzip();
            let parameters = module.symbol_at(entry).map(|symbol| module.debug.parameters(symbol)).unwrap_or_default();
            let frames =
                vec![model::Frame { name: module.function_name(entry), parameters, file, line, defined: line }];
            let place = Place { module: Some(os_text(&module.elf.path)), address: entry.0 + 1, frames };
            (Record::Places(vec![place]), module.debug.take_gaps())
        });
        let place = self.next();
        self.stacks.extend(0, place)
    }

    /// Some programs write the names of their generated code only as they end.
    pub fn name_late(&mut self, generated: &mut Generated, thread: Tracee) {
        for (number, name) in generated.take_late_names(thread) {
            self.recorder.record(Record::Renamed(number, place_named(Some(Generated::MODULE), &name)));
        }
    }

    fn next(&mut self) -> u32 {
        self.count += 1;
        self.count - 1
    }

    fn known(&mut self, key: Key, make: impl FnOnce() -> Place) -> u32 {
        *self.numbers.entry(key).or_insert_with(|| {
            self.recorder.record(Record::Places(vec![make()]));
            self.count += 1;
            self.count - 1
        })
    }

    fn named(&mut self, module: Option<&str>, name: &str) -> u32 {
        self.known(Key::Other(module.map(String::from), name.into()), || place_named(module, name))
    }

    fn of_native(&mut self, frame: &Frame, generated: &mut Generated) -> u32 {
        let Some((file, address)) = frame.in_file() else {
            let Named { name, place } = generated.at(frame.address.for_lookup());
            return *place.get_or_insert_with(|| {
                self.recorder.record(Record::Places(vec![place_named(Some(Generated::MODULE), name)]));
                self.next()
            });
        };
        if frame.is_signal {
            return self.named(Some(&os_text(&file.elf.path)), Frame::SIGNAL);
        }
        let key = Key::Code(file.id, address.for_lookup());
        if let Some(&number) = self.numbers.get(&key) {
            return number;
        }
        let is_new_file = self.files.insert(file.id);
        if is_new_file {
            let (path, build_id) = (os_text(&file.elf.path), file.elf.build_id.as_ref().map(hex::encode));
            self.recorder.record(Record::Module(Module { path, build_id, ..Module::default() }));
        }
        let file = file.clone();
        self.recorder.record_later(move || {
            (Record::Places(vec![describe(&file, address.for_lookup())]), file.debug().take_gaps())
        });
        // Its debug data is then read while the program runs, and not after a short one has ended.
        is_new_file.then(|| self.recorder.hand_over());
        let number = self.next();
        *self.numbers.entry(key).or_insert(number)
    }
}

fn place_named(module: Option<&str>, name: &str) -> Place {
    Place { module: module.map(String::from), address: 0, frames: vec![model::Frame::named(name)] }
}

fn describe(file: &CodeFile, address: ModuleAddress) -> Place {
    let function = || file.function_at(address).map_or(address, |function| function.start);
    let frames = match file.elf.is_linkage(address) {
        true => vec![model::Frame::named(LINKAGE_TABLE)],
        false => file.frames(InstructionPointer(address).into(), function),
    };
    // Readers take the address of a place for a return address, and so look at the byte before it.
    Place { module: Some(os_text(&file.elf.path)), address: address.0 + 1, frames }
}
