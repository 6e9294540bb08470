//! What the compiler is told of the probed files.

use routine::place::{Location, Probe};
use routine::types::{Records, Type};

/// One place that a request stands for.
#[derive(Clone, Debug)]
pub struct Point {
    pub request: usize,
    /// What `probe` and `func` give.
    pub name: String,
    pub function: String,
    /// The index of its file's load bias.
    pub file: Option<usize>,
    /// For a USDT probe: each argument's size, negative if it is signed, and its place.
    pub operands: Vec<(i8, Location)>,
    /// It starts an inlined call, whose arguments are not where the calling convention would have them.
    pub is_inlined: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Parameter {
    pub name: String,
    pub kind: Type,
    pub location: Location,
}

/// What a function gives back.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Returned {
    Unknown,
    /// Of this size, in the first vector register.
    Float(u8),
    /// Such as a `long double`, or a struct of floating-point numbers.
    Unreadable,
    Other,
}

/// In place of this file's load bias, a thread's area tells where `errno` is. An odd number is twice its offset from
/// the thread pointer, plus one. An even one is the address of a word that holds the offset, or zero if it is not known.
pub const ERRNO_BIAS: usize = routine::maps::FILES - 1;
/// In place of this one's, it tells where glibc keeps the address of its list of modules with thread-local variables,
/// or zero. The files have the places below.
pub const GENERATIONS_BIAS: usize = ERRNO_BIAS - 1;

/// What the probed files say of themselves.
pub trait Target {
    /// The parameters of the function at a point, by its index. The error says why they are not known.
    fn parameters(&self, point: usize, records: &mut Records) -> Result<Vec<Parameter>, String>;
    /// What a name such as `struct request` or `request_t` may mean at a point. Its own source file and then its own
    /// module come before the others.
    fn named_types(&self, point: Option<usize>, name: &str, records: &mut Records) -> Vec<Type>;
    /// The address and the size of what a name means at each of these points, which are in one file.
    fn symbol(&self, points: &[usize], name: &str) -> Result<Vec<(u64, u64)>, String>;
    /// The place and the size of the thread-local variable of this name in a point's file, if it has one.
    fn thread_local(&self, _point: usize, _name: &str) -> Option<(Location, u64)> {
        None
    }
    /// The type of the variable that a watchpoint names, if that is known, and its size.
    fn watched(&self, _point: usize, _records: &mut Records) -> Option<(Option<Type>, u64)> {
        None
    }
    fn returned(&self, _point: usize) -> Returned {
        Returned::Unknown
    }
}

/// Whether informer runs the probe's routine in its own process.
pub fn runs_in_informer(probe: &Probe) -> bool {
    matches!(probe, Probe::Begin | Probe::End | Probe::Signal | Probe::Test(_) | Probe::Interval(_) | Probe::Profile(_))
}
