//! Where each thing lies in the region and in a thread's area.

use std::collections::BTreeMap;

use abi::arch::{ContextWord, Word};
use rustc_hash::FxHashMap;

use super::{Geometry, Home, Map, Memory, Shape, Table};
use crate::instruction::Fault;
use crate::{Diagnostic, FunctionId, MapId, Origin};

/// How many ranges of private data and probed files a thread's area can describe.
pub const PRIVATE_RANGES: usize = 64;
pub const FILES: usize = 256;
pub const LISTED_SITES: usize = 1 << 14;
/// How many system calls can be open on a thread, one for each nested signal handler.
pub(crate) const PENDING_CALLS: usize = 16;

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
    /// Walks of the stack that met a frame which cannot be unwound.
    pub broken_stacks: u64,
    /// Hits of watchpoints whose instruction was not seen to end.
    pub lost_hits: u64,
    /// The bits of `Step::Unwatched` that have run.
    pub unwatched: u64,
    _rest_of_line: [u64; 2],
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

/// The start of a thread's area. informer fills the public fields, and the rest start as zeros.
#[repr(C)]
pub struct Area {
    pub image: u64,
    pub random: u64,
    /// The address of a byte that is not zero once the thread may make no system call.
    pub filter_flag: u64,
    /// The address of the runtime's `read_plainly`, or 0.
    pub read_plainly: u64,
    /// The identity and name at the thread's start, for when it may make no system call.
    pub uid_gid: u64,
    pub name: [u8; 16],
    pub(crate) own_tid: u64,
    pub(crate) cookie: u64,
    pub(crate) context: [u64; Word::COUNT],
    /// A tracepoint's context.
    pub(crate) event: [u64; 8],
    pub(crate) vectors: [u64; 6],
    pub(crate) fetched: u64,
    /// The block's address at the time when the thread's tables of pointers were filled in.
    pub(crate) linked_for: u64,
    pub(crate) vector_registers: [[u64; 2]; 16],
    pub(crate) call_count: u64,
    /// The numbers of the system calls that are open.
    pub(crate) calls: [u64; PENDING_CALLS],
    /// The first argument and the address of each, where no register has them after the call.
    pub(crate) call_details: [[u64; 2]; PENDING_CALLS],
    /// The stack pointer at the last tail jump that may lead to a function with a return probe.
    pub(crate) tail_mark: u64,
    /// How many tail calls await their returns. informer only reads it.
    pub tail_count: u64,
    pub private_count: u64,
    /// Each has a start and an end.
    pub private: [[u64; 2]; PRIVATE_RANGES],
    pub biases: [u64; FILES],
    pub watching: crate::watch::Watching,
    pub walk: abi::probe::StackWalk,
}

/// The most bytes in one record.
pub const MAX_RECORD: u32 = 256 << 10;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Ring {
    pub start: usize,
    pub capacity: usize,
}

/// Bytes that are left free for programs that join later.
#[derive(Clone, Copy, Debug, Default)]
pub struct Spare {
    pub region: usize,
    pub area: usize,
    pub stack: usize,
}

/// The memory that a program is laid out in.
#[derive(Clone, Copy)]
pub enum Ground<'a> {
    New(Spare),
    /// That of a program which is running, and whose maps are the first of this one's.
    SharedWith(&'a Layout),
}

#[derive(Clone, Debug)]
pub struct Layout {
    maps: Vec<(Home, Geometry)>,
    pub(crate) ring: Ring,
    /// For each instruction that may have a fault, the word in the region that counts when it does.
    pub counters: BTreeMap<(FunctionId, usize), usize>,
    /// The offset in the area just past the routines' stack.
    pub(crate) stack_top: usize,
    /// Where the spare bytes start.
    region_used: u64,
    area_used: u64,
    pub region_size: usize,
    pub area_size: usize,
}

/// An instruction that may have a fault, and its source if that is known.
type Fallible = ((FunctionId, usize), Option<(Origin, Fault)>);

impl Layout {
    pub(crate) fn new(maps: &[Map], fallible: &[Fallible], stack: u32, ground: Ground) -> Result<Self, Diagnostic> {
        let stack_end = size_of::<Area>() + stack as usize;
        let mut layout = match ground {
            Ground::SharedWith(earlier) => Self { counters: BTreeMap::new(), ..earlier.clone() },
            Ground::New(spare) => {
                let stack_top = (stack_end + spare.stack).next_multiple_of(64);
                Self {
                    maps: Vec::new(),
                    ring: Ring { start: 0, capacity: 0 },
                    counters: BTreeMap::new(),
                    stack_top,
                    region_used: size_of::<Region>().next_multiple_of(64) as u64,
                    area_used: stack_top as u64,
                    region_size: 0,
                    area_size: 0,
                }
            }
        };
        maps.iter().skip(layout.maps.len()).try_for_each(|map| layout.add_map(map))?;
        layout.add_counters(fallible);
        layout.add_ring(maps);
        if let Ground::New(spare) = ground {
            layout.region_size = layout.region_used as usize + spare.region;
            layout.area_size = layout.area_used as usize + spare.area;
        }
        let fits = layout.region_used <= layout.region_size as u64 && layout.area_used <= layout.area_size as u64;
        if !fits || stack_end > layout.stack_top {
            let message = "the memory that was kept for further routines is too small for these";
            return Err(Diagnostic::new(Origin::UNKNOWN, message, "start informer again"));
        }
        Ok(layout)
    }

    fn add_map(&mut self, map: &Map) -> Result<(), Diagnostic> {
        let (end, limit, whose) = match map.home {
            Home::Shared => (&mut self.region_used, MAX_REGION, "in all"),
            Home::Thread => (&mut self.area_used, MAX_AREA, "for each thread"),
        };
        let geometry = Geometry::new(map, *end as usize);
        *end = end.saturating_add(geometry.size().min(u64::MAX / 2).next_multiple_of(64));
        if *end > limit {
            let message = format!("with `{}` the maps need more than {} MiB {whose}", map.name, limit >> 20);
            let help = "give it fewer entries, or smaller keys and values (in a script, lower max_strlen)";
            return Err(Diagnostic::new(Origin::UNKNOWN, message, help));
        }
        self.maps.push((map.home, geometry));
        Ok(())
    }

    /// The copies of one division, as in an unrolled loop, share a counter.
    fn add_counters(&mut self, fallible: &[Fallible]) {
        let mut counters = FxHashMap::default();
        for &(place, origin) in fallible {
            let next = self.region_used as usize + 8 * counters.len();
            self.counters.insert(place, *counters.entry(origin.ok_or(place)).or_insert(next));
        }
        self.region_used += (8 * counters.len() as u64).next_multiple_of(64);
    }

    fn add_ring(&mut self, maps: &[Map]) {
        let rings = maps.iter().filter(|map| map.shape == Shape::Ring && map.capacity != 0);
        let capacity = rings.map(|map| map.capacity.clamp(4096, 1 << 29).next_power_of_two()).max();
        if let Some(capacity) = capacity.filter(|_| self.ring.capacity == 0) {
            self.ring = Ring { start: self.region_used as usize, capacity: capacity as usize };
            self.region_used += u64::from(capacity + capacity.min(MAX_RECORD) + 64);
        }
    }

    pub(crate) fn geometry(&self, map: MapId) -> (Home, Geometry) {
        self.maps[map.0]
    }

    /// The offset of an array's first value, in the region or in an area.
    pub fn first_value(&self, array: MapId) -> usize {
        self.geometry(array).1.slots()
    }

    /// The map in `memory`, which is the region or an area as the map's home demands.
    pub fn table<'a>(&self, map: MapId, memory: Memory<'a>) -> Table<'a> {
        Table { memory, geometry: self.maps[map.0].1 }
    }

    /// Gives a zeroed region its initial values.
    pub fn initialise(&self, maps: &[Map], region: Memory) {
        self.initialise_after(&[], maps, region);
    }

    /// The same, but for what the `earlier` maps of a running program were given.
    pub fn initialise_after(&self, earlier: &[Map], maps: &[Map], region: Memory) {
        for (index, (map, (_, geometry))) in
            maps.iter().zip(&self.maps).enumerate().filter(|(_, (map, _))| !map.is_linked())
        {
            let given = earlier.get(index).map_or(0, |map| map.initial.len());
            region.write(geometry.slots() + given, map.initial.get(given..).unwrap_or_default());
        }
    }
}
