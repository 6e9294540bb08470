//! What scripts and objects alike say of where a routine runs and where its arguments are.

use abi::arch::Word;
use model::ThreadLocal;

use crate::Origin;
use crate::instruction::Operation;
use crate::system_calls::system_calls;
use crate::watch::{Detail, Mode};

/// A probe as it is written. Names may hold the wildcards `*` and `?`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Probe {
    Begin,
    End,
    /// informer has got SIGUSR1.
    Signal,
    /// With its name.
    Test(String),
    /// A period in nanoseconds.
    Interval(u64),
    /// The same, in each thread's CPU time.
    Profile(u64),
    Code {
        file: String,
        place: Code,
        on_return: bool,
    },
    Usdt {
        file: String,
        provider: String,
        name: String,
    },
    Watch {
        watched: Watched,
        mode: Mode,
    },
    /// With no name, every call, as in `raw_syscalls`.
    SystemCall {
        name: Option<String>,
        on_return: bool,
    },
    /// A tracepoint that is no system call. The script says whether that is an error.
    Absent {
        message: String,
        help: &'static str,
    },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Code {
    Function(String),
    Offset(String, u64),
    EveryInstruction(String),
    Address(u64),
    Line(String, u32),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Watched {
    /// In each process.
    Bytes {
        address: u64,
        length: u64,
    },
    Variable {
        file: String,
        name: String,
    },
}

/// A probe, and where it was written.
#[derive(Clone, Debug)]
pub struct Request {
    pub probe: Probe,
    pub text: String,
    pub origin: Origin,
}

/// Where a value is when a site is reached.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Location {
    Register(Word),
    /// A value that is split up. What lies between the pieces is padding.
    Pieces(Vec<Piece>),
    /// In memory, at the address that is there.
    Behind(Box<Location>),
    Constant(i64),
    /// At `base + index * scale + offset`, plus the file's load bias if `in_file`.
    Memory {
        base: Option<Word>,
        index: Option<(Word, u8)>,
        offset: i64,
        in_file: bool,
    },
    /// The vector register of this number.
    Vector(u8),
    ThreadLocal(ThreadLocal),
    /// Not a place, but the word that is computed from two others.
    Computed(Operation, Box<[Location; 2]>),
    /// The same: this address of the file, as it is loaded.
    InFile(u64),
    /// The same: a word that is extended from so many bytes at an address.
    Loaded(u8, Box<Location>),
    /// The same, for a watchpoint.
    OfHit(Detail),
    /// The copy of the watched bytes that is made before a hit.
    BeforeHit,
    /// It is taken as 0, with a warning, since the probe's other places may have it.
    Lacking,
    /// With the reason.
    Unknown(String),
}

/// The bytes `start..start + size` of a value.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Piece {
    pub start: u32,
    pub size: u32,
    pub location: Location,
    /// How many bytes come before them in a register.
    pub skipped: u8,
}

impl Location {
    pub fn at(base: Word, offset: i64) -> Self {
        Self::Memory { base: Some(base), index: None, offset, in_file: false }
    }
}

impl Code {
    /// Reads `name`, `name+offset`, `name+*` or an address.
    pub fn parse(text: &str) -> Self {
        let number = |text: &str| match text.strip_prefix("0x") {
            Some(digits) => u64::from_str_radix(digits, 16).ok(),
            None => text.parse().ok().filter(|_| !text.starts_with('+')),
        };
        match (number(text), text.rsplit_once('+')) {
            (Some(address), _) => Self::Address(address),
            (_, Some((name, "*"))) => Self::EveryInstruction(name.into()),
            (_, Some((name, offset))) => {
                number(offset).map_or(Self::Function(text.into()), |by| Self::Offset(name.into(), by))
            }
            _ => Self::Function(text.into()),
        }
    }
}

impl Probe {
    /// The first part of its name, in full.
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Begin => "begin",
            Self::End => "end",
            Self::Signal => "self",
            Self::Test(_) => "test",
            Self::Interval(_) => "interval",
            Self::Profile(_) => "profile",
            Self::Code { on_return: false, .. } => "uprobe",
            Self::Code { on_return: true, .. } => "uretprobe",
            Self::Usdt { .. } => "usdt",
            Self::Watch { .. } => "watchpoint",
            Self::SystemCall { .. } | Self::Absent { .. } => "tracepoint",
        }
    }

    /// The file as it is written, if it names one.
    pub fn file(&self) -> Option<&str> {
        match self {
            Self::Code { file, .. } | Self::Usdt { file, .. } => Some(file),
            Self::Watch { watched: Watched::Variable { file, .. }, .. } => Some(file),
            _ => None,
        }
    }

    /// From what follows `watchpoint:`. The error says what to write.
    pub fn watchpoint(parts: &[&str]) -> Result<Self, &'static str> {
        let (&[place, size_or_name, mode] | &["", place, size_or_name, mode]) = parts else {
            return Err("write watchpoint:ADDRESS:LENGTH:MODE or watchpoint:FILE:VARIABLE:MODE");
        };
        let mode = Mode::parse(mode).ok_or("the mode is w for writes, r for reads, rw for both, or x for execution")?;
        let watched = match (Code::parse(place), Code::parse(size_or_name)) {
            (Code::Address(address), Code::Address(length @ 1..)) if address.checked_add(length).is_some() => {
                Watched::Bytes { address, length }
            }
            (Code::Address(_), _) | (_, Code::Address(_)) => {
                return Err("give an address and a length of at least 1, or a file and the name of a variable");
            }
            (_, code) if mode.executes => return Ok(Self::Code { file: place.into(), place: code, on_return: false }),
            _ => Watched::Variable { file: place.into(), name: size_or_name.into() },
        };
        Ok(Self::Watch { watched, mode })
    }

    /// The probes for `tracepoint:CATEGORY:EVENT`, where either may be a pattern. None if it is not a system call.
    pub fn tracepoints(category: &str, event: &str) -> Vec<Self> {
        let (category, event) = (text::Wildcard::new(category), text::Wildcard::new(event));
        let mut probes = Vec::new();
        for (prefix, on_return) in [("sys_enter", false), ("sys_exit", true)] {
            if category.matches("raw_syscalls") && event.matches(prefix) {
                probes.push(Self::SystemCall { name: None, on_return });
            }
            let calls = system_calls().iter().filter(|_| category.matches("syscalls"));
            let named = calls.filter(|call| call.names().any(|name| event.matches(&format!("{prefix}_{name}"))));
            probes.extend(named.map(|call| Self::SystemCall { name: Some(call.name.into()), on_return }));
        }
        probes
    }
}
