//! An instruction's use of memory, which a watchpoint must look at.

/// What an address is counted from, before registers are added.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Origin {
    Zero,
    /// The load bias of the instruction's module.
    Module,
    ThreadPointer,
}

/// How much of an access takes place.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Extent {
    Whole,
    /// It is made once for each element of a string, whose count is in a register.
    Repeated,
    /// A mask may leave out any of its bytes, or a condition all of them.
    Masked,
    /// It is the aligned block that holds the address. The processor tells the size of the blocks that it zeroes.
    ZeroedBlock,
    /// It is made for each `lane` bytes of a vector register, whose length the processor tells, if the `predicate`
    /// register allows that. The first starts as many whole `vectors` further on.
    Scalable {
        lane: u8,
        vectors: i16,
        predicate: Option<u8>,
    },
}

/// How much of an index register counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum IndexWidth {
    Whole,
    UnsignedHalf,
    SignedHalf,
}

/// Of `size` bytes at `origin + base + index * scale + offset`. Registers go by their DWARF numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Access {
    pub origin: Origin,
    pub base: Option<u8>,
    pub index: Option<(u8, u8)>,
    pub index_width: IndexWidth,
    pub offset: i64,
    pub size: u32,
    pub extent: Extent,
    pub reads: bool,
    pub writes: bool,
}
