//! Where each thing lies in the region and in a thread's area.

use super::{Geometry, Home, MAX_RECORD, Map, Memory, Ring, Shape, Table};
use crate::{Diagnostic, MapId, Origin};

/// How many ranges of private data, probed files and modules with unwind tables a thread's area can describe.
pub const PRIVATE_RANGES: usize = 64;
pub const FILES: usize = 256;
pub const MODULES: usize = 256;
pub const LISTED_SITES: usize = 1 << 14;
/// How many system calls can be open on a thread, one for each nested signal handler.
pub(crate) const PENDING_CALLS: usize = 16;
/// How many tail calls can await their returns on a thread.
pub(crate) const PENDING_TAILS: usize = 1 << 16;

const MAX_REGION: u64 = 1 << 30;
const MAX_AREA: u64 = 64 << 20;

/// The start of the region. Only its offsets are used.
#[repr(C)]
pub struct Region {
    /// Not zero once a routine has called `exit`.
    pub stopped: u64,
    /// Which of `clocks` is current.
    pub clock: u64,
    pub clocks: [Clock; 2],
    /// Reads of the target that a seccomp filter ruled out.
    pub filtered_reads: u64,
    pub private_reads: u64,
    /// Calls of functions that may end in others, whose return was never seen.
    pub lost_returns: u64,
    _rest_of_line: [u64; 5],
    /// Bytes of the ring that are taken, and that were ever taken.
    pub ring_used: u64,
    pub ring_head: u64,
    pub ring_lost: u64,
    /// The file and the address of each site that was found after the library was written.
    pub listed_sites: [[u64; 2]; LISTED_SITES],
}

/// The time is `nanoseconds + ((now - ticks) * rate >> 32)`.
#[repr(C)]
pub struct Clock {
    pub ticks: u64,
    pub nanoseconds: u64,
    pub rate: u64,
}

/// A module whose frames can be unwound.
#[repr(C)]
pub struct Module {
    pub start: u64,
    pub end: u64,
    /// The offset in the region of its sorted unwind rows, and their number.
    pub rows: u64,
    pub row_count: u64,
}

/// The start of a thread's area. informer fills the public fields, and the rest start as zeros.
#[repr(C)]
pub struct Area {
    pub image: u64,
    pub random: u64,
    /// The address of a byte that is not zero once the thread may make no system call.
    pub filter_flag: u64,
    /// The identity and name at the thread's start, for when it may make no system call.
    pub uid_gid: u64,
    pub name: [u8; 16],
    pub(crate) own_tid: u64,
    pub(crate) cookie: u64,
    pub(crate) context: [u64; 21],
    /// A tracepoint's context.
    pub(crate) event: [u64; 8],
    pub(crate) vectors: [u64; 6],
    pub(crate) call_count: u64,
    /// The numbers of the system calls that are open.
    pub(crate) calls: [u64; PENDING_CALLS],
    /// The stack pointer at the last tail jump that may lead to a function with a return probe.
    pub(crate) tail_mark: u64,
    /// How many of `tails` are in use. informer only reads it.
    pub tail_count: u64,
    pub private_count: u64,
    pub module_count: u64,
    /// Each has a start and an end.
    pub private: [[u64; 2]; PRIVATE_RANGES],
    pub biases: [u64; FILES],
    pub modules: [Module; MODULES],
    pub(crate) page_address: u64,
    /// The page of the stack that is being unwound.
    pub(crate) page: [u8; 4096],
    /// The stack pointer, the return address, the routine with its cookie, and how many returns it is owed.
    pub(crate) tails: [[u64; 4]; PENDING_TAILS],
}

#[derive(Clone, Debug)]
pub struct Layout {
    maps: Vec<(Home, Geometry)>,
    pub(crate) ring: Ring,
    /// The offset in the area just past the routines' stack.
    pub(crate) stack_top: usize,
    pub region_size: usize,
    pub area_size: usize,
}

impl Layout {
    pub(crate) fn new(maps: &[Map], stack: u32) -> Result<Self, Diagnostic> {
        let stack_top = (size_of::<Area>() + stack as usize).next_multiple_of(64);
        let (mut region, mut area) = (size_of::<Region>().next_multiple_of(64) as u64, stack_top as u64);
        let mut places = Vec::new();
        for map in maps {
            let (end, limit, whose) = match map.home {
                Home::Shared => (&mut region, MAX_REGION, "in all"),
                Home::Thread => (&mut area, MAX_AREA, "for each thread"),
            };
            let geometry = Geometry::new(map, *end as usize);
            *end = end.saturating_add(geometry.size().min(u64::MAX / 2).next_multiple_of(64));
            if *end > limit {
                let message = format!("with `{}` the maps need more than {} MiB {whose}", map.name, limit >> 20);
                let help = "give it fewer entries, or smaller keys and values (in a script, lower max_strlen)";
                return Err(Diagnostic::new(Origin::UNKNOWN, message, help));
            }
            places.push((map.home, geometry));
        }
        let rings = maps.iter().filter(|map| map.shape == Shape::Ring);
        let capacity = rings.map(|map| map.capacity.clamp(4096, 1 << 29).next_power_of_two()).max().unwrap_or(0);
        let ring = Ring { start: region as usize, capacity: capacity as usize };
        let region_size = ring.start + ring.capacity + MAX_RECORD as usize + 64;
        Ok(Self { maps: places, ring, stack_top, region_size, area_size: area as usize })
    }

    pub(crate) fn geometry(&self, map: MapId) -> (Home, Geometry) {
        self.maps[map.0]
    }

    /// The map in `memory`, which is the region or an area as the map's home demands.
    pub fn table<'a>(&self, map: MapId, memory: Memory<'a>) -> Table<'a> {
        Table { memory, geometry: self.maps[map.0].1 }
    }

    /// Gives a zeroed region its initial values.
    pub fn initialise(&self, maps: &[Map], region: Memory) {
        for (map, (_, geometry)) in maps.iter().zip(&self.maps) {
            region.write(geometry.slots(), &map.initial);
        }
    }
}
