//! Turns maps and records into bpftrace's text or JSON.

mod emptying;
mod format;
mod histogram;
mod namesakes;
mod printer;
mod series;
mod stack;
mod succession;
mod summary;
mod value;
mod warnings;

use routine::object::{Content, Object};
use routine::types::{Records, Type};
use routine::{MapId, Origin, Source};

use crate::{Inquiries, Warnings};

pub use format::{Conversion, Format};
pub use printer::{Printer, Style, gap_as_json};
pub use series::{Merge, Series};
pub use stack::TRUNCATED;
pub use succession::fits;
pub use summary::{Summary, Tally};
pub use value::quoted;
pub use warnings::{Mishap, Warning};

/// Exclusive or with this makes the least or the greatest of some numbers the greatest word.
pub(crate) fn extreme_mask(least: bool, signed: bool) -> u64 {
    (if least { u64::MAX } else { 0 }) ^ u64::from(signed) << 63
}

/// What a program's maps and records mean.
#[derive(Clone, Debug, Default)]
pub struct Outputs {
    pub records: Records,
    pub views: Vec<View>,
    pub channels: Vec<(MapId, Channel)>,
    /// A cell that counts the updates of `min` and `max` that lost too many races.
    pub contended: Option<MapId>,
    /// A cell of each thread that is not zero while the thread holds the address of a value that may be cleared.
    pub updating: Option<MapId>,
    pub warnings: Vec<Warning>,
    /// What is doubtful in the script, as it is written.
    pub cautions: Vec<(Origin, String)>,
    pub wanted_warnings: Warnings,
    /// A cell in which informer puts the [`Session`].
    pub session: Option<MapId>,
    pub inquiries: Option<Inquiries>,
    /// A cell that a `test` probe sets when it fails.
    pub failure: Option<MapId>,
    /// A string that fills this many bytes was cut short, and is printed with the trailer.
    pub truncation: Option<(u32, String)>,
    pub skips_maps_at_end: bool,
    pub naming: Naming,
}

/// How addresses are named.
#[derive(Clone, Copy, Debug, Default)]
pub struct Naming {
    pub is_mangled: bool,
    /// With source lines and inlined functions.
    pub has_source: bool,
}

/// What routines are told of the run.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct Session {
    /// In nanoseconds since boot.
    pub start: u64,
    pub command: u64,
    /// What turns the time since boot into that of each other clock.
    pub to_monotonic: u64,
    pub to_atomic: u64,
    pub to_calendar: u64,
}

impl Session {
    pub fn words(self) -> [u64; 5] {
        [self.start, self.command, self.to_monotonic, self.to_atomic, self.to_calendar]
    }
}

impl Outputs {
    /// The warnings of the compiler, one to a line.
    pub fn caution_lines(&self, sources: &[Source]) -> Vec<String> {
        let line = |(origin, text): &(Origin, String)| {
            format!("{}WARNING: {}", warnings::place_of(*origin, sources).unwrap_or_default(), text::hex_escape(text))
        };
        self.cautions.iter().filter(|_| self.wanted_warnings != Warnings::None).map(line).collect()
    }

    /// An object's maps and variables are printed as a script's maps are.
    pub fn of_object(object: &Object) -> Self {
        let mut outputs = Self { records: object.records.clone(), ..Self::default() };
        for (name, map, content) in object.contents.iter().cloned() {
            let name = format!("@{name}");
            let view = |name, storage, kind| View {
                name,
                map,
                storage,
                summary: Summary::Plain(kind),
                cache: None,
                accumulates: false,
            };
            match content {
                Content::Table { key, value } => outputs.views.push(view(name, Storage::Keyed(key), value)),
                Content::Variable(offset, kind) => outputs.views.push(view(name, Storage::Global(offset), kind)),
                Content::Structs(kinds) => outputs.channels.push((map, Channel::Structs(name, kinds))),
                Content::Printk => outputs.channels.push((map, Channel::Printk)),
            }
        }
        outputs
    }
}

/// A map as its author sees it.
#[derive(Clone, Debug)]
pub struct View {
    pub name: String,
    pub map: MapId,
    pub storage: Storage,
    pub summary: Summary,
    /// Where each thread gathers its updates until informer adds them to `map`.
    pub cache: Option<MapId>,
    /// The target only ever adds to its values, so that what was printed can be subtracted from them.
    pub accumulates: bool,
}

#[derive(Clone, Debug)]
pub enum Storage {
    Keyed(Type),
    /// A script's map without keys. A plain value follows a word that says whether there is one.
    Cell,
    /// A C variable, at this offset in its section.
    Global(u32),
}

/// What the records of one ring hold.
#[derive(Clone, Debug)]
pub enum Channel {
    /// The index of an event in a word, and then the event's values.
    Events(Vec<Event>),
    /// Whichever of these types has the record's size, or else bytes.
    Structs(String, Vec<Type>),
    /// `bpf_printk`. See `routine::object::printk`.
    Printk,
}

#[derive(Clone, Debug)]
pub enum Event {
    Printf(Format, Vec<Type>),
    /// `warnf` or `errorf`, by the word that heads the message, with its place and those of the macros that lead to it.
    Complain(&'static str, Vec<Origin>, Format, Vec<Type>),
    Cat(Format, Vec<Type>),
    /// With each value that is a constant string. Those are not taken from the record, which the target could write.
    System(Format, Vec<Type>, Vec<Option<String>>),
    Print(Type),
    /// With how many of its last entries to print, and a divisor.
    PrintMap(usize),
    /// With the value that a map without keys had.
    PrintCell(usize),
    /// Each with whether to spare what has come since the map was last printed.
    Clear(usize),
    Zero(usize),
    Time(String),
    /// With a count, and that many strings of this type.
    Join(String, Type),
    /// With the time, the value and the key of an update of a time series that its thread has no room for.
    Sample(usize),
    /// With the status.
    Exit,
}

/// An address by name.
pub struct Name {
    pub function: String,
    pub offset: u64,
    pub module: String,
    /// `FILE:LINE`
    pub line: Option<String>,
    /// The functions that are inlined there, the innermost first, each with its line.
    pub inlined: Vec<(String, Option<String>)>,
}

/// What printing needs to know of the system.
pub trait World {
    /// If `returns_there`, the address may lie just past the function that it belongs to.
    fn name(&self, image: u64, address: u64, returns_there: bool, naming: Naming) -> Option<Name>;
    /// The build id of the file that is mapped at an address, and the address's offset in that file.
    fn build_id(&self, image: u64, address: u64) -> Option<(Vec<u8>, u64)>;
    /// The name of a symbol or of a C++ type, as its source has it.
    fn demangled(&self, linked: &str) -> String;
    /// Formats a time in nanoseconds since 1970.
    fn date(&self, format: &str, nanoseconds: u64) -> String;
    /// Formats a time in nanoseconds since boot, or the present.
    fn time(&self, format: &str, nanoseconds: Option<u64>) -> String;
    fn user(&self, uid: u32) -> String;
    /// Runs a line of the shell to its end. Gives what it has printed, and where that is cut, if it is.
    fn run(&self, _line: &str) -> Result<(Vec<u8>, Option<String>), String> {
        Err("there is no shell".into())
    }
    /// A file's first bytes, and where they are cut, if it has more.
    fn file(&self, path: &str) -> Result<(Vec<u8>, Option<String>), String>;
}
