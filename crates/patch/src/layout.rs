//! Which instructions move into stubs. The architecture chooses them, and how control gets from the module to each.
//!
//! A *run* is a row of instructions that move together. Control that falls or jumps unseen to its first
//! instruction meets a *landing*, written over the run's own bytes. Direct branches into it are redirected instead.
//! A jump that cannot reach the stubs goes to a *hop*: one that can, in bytes that the program never runs.

use std::ops::Range;

use model::ModuleAddress;

use crate::code::Code;
use crate::listing::{Index, Listing, NONE, Offset, mark};
use crate::site::Trigger;

/// The state of an instruction.
pub(crate) mod state {
    // The architecture may use 4.
    pub const MOVED: u8 = 1;
    /// It stays, but every way to it leads through a stub.
    pub const GUARDED: u8 = 2;
    /// It has a site that branches must get past.
    pub const FOR_FALL_THROUGH: u8 = 8;
    pub const HAS_LANDING: u8 = 16;
    /// It stays and runs before its sites, to which the landing of the next instruction that moves leads.
    pub const PASSED: u8 = 32;
    /// It is a call whose landing is one too. Stubs go by way of that, so that the processor predicts the return.
    pub const LANDS_BY_CALL: u8 = 64;
}

/// Where branches cannot cross a module, its upper part has stubs of its own.
pub(crate) struct Islands {
    /// The first instruction of that part.
    pub upper_from: Index,
    /// The addresses that the stubs of each part can branch to.
    pub reached: [Range<u64>; 2],
    /// The sites can have their quick forms.
    pub has_room_for_quick: bool,
}

impl Default for Islands {
    fn default() -> Self {
        Self { upper_from: NONE, reached: [0..u64::MAX, 0..0], has_room_for_quick: false }
    }
}

pub(crate) struct Layout<'a> {
    pub code: &'a Code<'a>,
    pub listing: &'a Listing,
    pub islands: Islands,
    pub states: Vec<u8>,
    /// The bytes of each run's instructions.
    pub runs: Vec<Range<Offset>>,
    /// Numbers the function that holds an instruction.
    function_of: &'a dyn Fn(Index) -> Option<usize>,
}

impl<'a> Layout<'a> {
    pub fn new(code: &'a Code<'a>, listing: &'a Listing, function_of: &'a dyn Fn(Index) -> Option<usize>) -> Self {
        Self {
            code,
            listing,
            islands: Islands::default(),
            states: vec![0; listing.len() as usize],
            runs: Vec::new(),
            function_of,
        }
    }

    pub fn is(&self, index: Index, state: u8) -> bool {
        self.states[index as usize] & state != 0
    }

    pub fn is_upper(&self, index: Index) -> bool {
        index >= self.islands.upper_from
    }

    /// Whether the stub of one instruction can lead straight to that of another.
    pub fn share_island(&self, one: Index, other: Index) -> bool {
        self.is_upper(one) == self.is_upper(other)
    }

    /// Whether a branch reaches from the stub of an instruction to `address`.
    #[allow(dead_code, reason = "where branches cross any module, there is no need to ask")]
    pub fn reaches(&self, index: Index, address: ModuleAddress) -> bool {
        self.islands.reached[usize::from(self.is_upper(index))].contains(&address.0)
    }

    /// Says how a site is triggered. This comes before any is covered, since one run may take in several.
    pub fn announce(&mut self, site: Index, trigger: Trigger) {
        if trigger == Trigger::FallThrough {
            self.states[site as usize] |= state::FOR_FALL_THROUGH;
        }
    }

    /// A jump back to a function's first byte is not a call, so it must get past the entry's sites.
    pub fn is_loop_to_entry(&self, source: Index, target: Index) -> bool {
        self.listing[target].has(mark::ENTRY)
            && !self.listing[source].is_call()
            && (self.function_of)(source) == (self.function_of)(target)
    }

    /// The first instruction whose sites the landing at `index` leads to.
    pub fn first_served_by(&self, index: Index) -> Index {
        let passed = |&later: &Index| self.listing.before(later).filter(|&earlier| self.is(earlier, state::PASSED));
        std::iter::successors(Some(index), passed).last().unwrap_or(index)
    }

    pub fn is_movable(&self, index: Index) -> bool {
        let instruction = &self.listing[index];
        !instruction.has(mark::FIXED | mark::SPARE) && !self.is(index, state::MOVED)
    }
}
