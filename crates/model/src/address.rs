//! The kinds of address. Each is a type of its own, so that one cannot stand in for another.
//!
//! ```text
//! FileOffset ── the file's segments ──▶ ModuleAddress ── Bias ──▶ TargetAddress
//! ```
//!
//! An address in a stack trace is also either an [`InstructionPointer`] or a [`ReturnAddress`]. Arithmetic wraps,
//! since the numbers come from files and processes that may be damaged.

use std::fmt;
use std::ops::{Add, Sub};

use serde::{Deserialize, Serialize};

/// A place in one of the spaces of addresses.
pub trait Address: Copy + Ord + Add<u64, Output = Self> {
    fn back(self, bytes: u64) -> Self;
}

macro_rules! address {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        pub struct $name(pub u64);

        impl Address for $name {
            #[inline]
            fn back(self, bytes: u64) -> Self {
                Self(self.0.wrapping_sub(bytes))
            }
        }

        impl Add<u64> for $name {
            type Output = Self;

            #[inline]
            fn add(self, bytes: u64) -> Self {
                Self(self.0.wrapping_add(bytes))
            }
        }

        impl Sub for $name {
            type Output = u64;

            #[inline]
            fn sub(self, earlier: Self) -> u64 {
                self.0.wrapping_sub(earlier.0)
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
                write!(formatter, "{:#x}", self.0)
            }
        }

        impl fmt::Debug for $name {
            fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
                fmt::Display::fmt(self, formatter)
            }
        }
    };
}

address! {
    /// How far into a file a byte is.
    FileOffset
}

address! {
    /// The address of a byte as its ELF file counts, which is the same in every process.
    ModuleAddress
}

address! {
    /// An address in a target's memory, which informer must never follow itself.
    TargetAddress
}

/// What the loader has added to a module's addresses in one process.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Bias(pub u64);

impl Bias {
    /// The bias under which `address` is loaded at `loaded`.
    pub fn between(address: ModuleAddress, loaded: TargetAddress) -> Self {
        Self(loaded.0.wrapping_sub(address.0))
    }

    #[inline]
    pub fn to_target(self, address: ModuleAddress) -> TargetAddress {
        TargetAddress(address.0.wrapping_add(self.0))
    }

    #[inline]
    pub fn to_module(self, address: TargetAddress) -> ModuleAddress {
        ModuleAddress(address.0.wrapping_sub(self.0))
    }
}

/// The instruction that a thread is about to run, or that a signal has interrupted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct InstructionPointer<A>(pub A);

/// Where a call will return to. That may be another line, or another function if the call never returns.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ReturnAddress<A>(pub A);

impl<A: Address> ReturnAddress<A> {
    /// The last byte of the call.
    pub fn within_call(self) -> A {
        self.0.back(1)
    }
}

/// Where one frame of a stack stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum CodeAddress<A> {
    Instruction(InstructionPointer<A>),
    Return(ReturnAddress<A>),
}

impl<A: Address> CodeAddress<A> {
    /// The address as a debugger prints it.
    pub fn shown(self) -> A {
        match self {
            Self::Instruction(InstructionPointer(address)) | Self::Return(ReturnAddress(address)) => address,
        }
    }

    /// A byte of the frame's current instruction, by which to look up its function, line and unwind rule.
    pub fn for_lookup(self) -> A {
        match self {
            Self::Instruction(InstructionPointer(address)) => address,
            Self::Return(address) => address.within_call(),
        }
    }

    /// The same place in another space of addresses.
    pub fn map<B>(self, convert: impl FnOnce(A) -> B) -> CodeAddress<B> {
        match self {
            Self::Instruction(address) => InstructionPointer(convert(address.0)).into(),
            Self::Return(address) => ReturnAddress(convert(address.0)).into(),
        }
    }
}

impl<A> From<InstructionPointer<A>> for CodeAddress<A> {
    fn from(address: InstructionPointer<A>) -> Self {
        Self::Instruction(address)
    }
}

impl<A> From<ReturnAddress<A>> for CodeAddress<A> {
    fn from(address: ReturnAddress<A>) -> Self {
        Self::Return(address)
    }
}
