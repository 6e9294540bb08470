//! Where the bytes of a value are when a thread reaches some instruction.

use model::ModuleAddress;

/// What holds some bytes. General registers have their DWARF numbers, and vector registers count from 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Storage {
    General(u8),
    Vector(u8),
    /// The register in which a `long double` is returned, where it has one of its own.
    Extended,
    /// As a function returns, what this general register held at its entry.
    AtEntry(u8),
    /// The memory that this general register points to.
    Memory(u8),
    /// The module's own memory, from this address on.
    Static(ModuleAddress),
    /// The thread's block of the module's thread-local variables, from this offset on.
    ThreadLocal(u64),
    Constant(u64),
    /// A constant pointer into the module.
    Address(ModuleAddress),
}

/// A byte of some storage.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Source {
    pub storage: Storage,
    pub offset: i64,
}

/// The bytes `start..start + size` of a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Piece {
    pub start: u32,
    pub size: u32,
    pub source: Source,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Location {
    /// In order. A byte that is in no piece is padding, or is optimised out.
    Direct(Vec<Piece>),
    /// The value is in memory, and its address is here.
    Indirect(Source),
    OptimisedOut,
    /// It may be somewhere, but nothing tells for certain.
    Unknown,
}

impl Storage {
    pub fn at(self, offset: i64) -> Source {
        Source { storage: self, offset }
    }

    pub fn is_register(self) -> bool {
        matches!(self, Self::General(_) | Self::Vector(_))
    }
}

impl Source {
    pub fn advanced(self, bytes: u32) -> Self {
        self.storage.at(self.offset.wrapping_add(bytes.into()))
    }

    pub(crate) fn is_constant(self) -> bool {
        matches!(self.storage, Storage::Constant(_) | Storage::Address(_))
    }
}

impl Piece {
    pub fn end(&self) -> u32 {
        self.start.saturating_add(self.size)
    }

    /// The part that lies within these bytes of the value, counted from the first of them.
    pub fn within(&self, start: u32, size: u32) -> Option<Self> {
        let (first, end) = (self.start.max(start), self.end().min(start.saturating_add(size)));
        let source = self.source.advanced(first - self.start);
        (first < end).then(|| Self { start: first - start, size: end - first, source })
    }
}

/// How many of these bytes of a value its pieces hold.
pub fn held(pieces: &[Piece], start: u32, size: u32) -> u32 {
    pieces.iter().filter_map(|piece| piece.within(start, size)).map(|piece| piece.size).sum()
}

impl Location {
    pub(crate) fn whole(source: Source, size: u32) -> Self {
        Self::Direct(vec![Piece { start: 0, size, source }])
    }

    /// The pieces of the value, or of its address.
    pub fn pieces(&self) -> Vec<Piece> {
        match *self {
            Self::Direct(ref pieces) => pieces.clone(),
            Self::Indirect(source) => vec![Piece { start: 0, size: 8, source }],
            Self::OptimisedOut | Self::Unknown => Vec::new(),
        }
    }

    /// Whether the two put some byte in different places. A constant says nothing of where a value is passed.
    pub(crate) fn contradicts(&self, other: &Self) -> bool {
        let differs = |ours: &Piece, theirs: &Piece| {
            let shared = ours.within(theirs.start, theirs.size).filter(|_| !ours.source.is_constant());
            shared.is_some_and(|shared| shared.source != theirs.source.advanced(shared.start))
        };
        match (self, other) {
            (Self::Direct(ours), Self::Direct(theirs)) => ours.iter().any(|a| theirs.iter().any(|b| differs(a, b))),
            (Self::Direct(_) | Self::Indirect(_), Self::Direct(_) | Self::Indirect(_)) => self != other,
            _ => false,
        }
    }
}
