//! How a heap has changed over time, step by step.

use serde::{Deserialize, Serialize};

/// In milliseconds. Each divides the next, so the steps of one length end where those of all shorter ones do.
const LENGTHS: [u64; 13] =
    [10, 50, 100, 500, 1000, 5000, 10_000, 30_000, 60_000, 300_000, 600_000, 1_800_000, 3_600_000];
pub const SHORTEST_STEP_NS: u64 = LENGTHS[0] * 1_000_000;

/// The next length of a step.
pub fn coarser(length_ns: u64) -> u64 {
    LENGTHS
        .iter()
        .map(|length| length * 1_000_000)
        .find(|&next| next > length_ns)
        .unwrap_or(length_ns.saturating_mul(2))
}

/// What has happened from its start to just before its end. Most steps in which nothing has are left out.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Step {
    pub start_ns: u64,
    pub end_ns: u64,
    /// In the order of their stacks.
    #[serde(with = "columns")]
    pub changes: Vec<Change>,
    /// The bytes of each stack that have gone with a process. They are not in `changes`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub exits: Vec<(u32, u64)>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub turnover: Vec<(u32, Turnover)>,
    /// The start and end of each time since the last step for which informer has held the program for a scan.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub pauses: Vec<(u64, u64)>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Change {
    pub stack: u32,
    pub allocations: i64,
    pub bytes: i64,
    pub temporary: i64,
    /// What is live at the end of the step, less what was at its start.
    pub live_bytes: i64,
    pub live_blocks: i64,
}

/// The bytes of one stack that have gone with a process.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Exit {
    /// It lies in the step that has them in its `exits`.
    pub time_ns: u64,
    pub stack: u32,
    pub bytes: u64,
}

/// What a stack has had to do with blocks from before an attach.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Turnover {
    /// It is the stack of the call that has freed them.
    pub frees: u64,
    /// It has been given their addresses.
    pub reuses: u64,
}

/// In a copy that has only a part of the run.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Span {
    pub start_ns: u64,
    pub end_ns: u64,
    /// No step of the whole recording comes after it.
    pub is_last: bool,
    /// The bytes of each stack that were live at its start.
    pub live: Vec<(u32, i64)>,
}

/// What the processes have had in RAM at one moment, in bytes, without informer's own buffers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Resident {
    pub time_ns: u64,
    /// Live blocks.
    pub heap: u64,
    /// The rest of the allocator's memory. After an attach, that has the older blocks and anonymous mappings too.
    pub free: u64,
    pub mappings: u64,
    pub stacks: u64,
    /// With the variables of programs and libraries.
    pub files: u64,
    /// The part of live blocks that is not resident.
    pub untouched: u64,
}

impl Change {
    fn figures(&self) -> [i64; 5] {
        [self.allocations, self.bytes, self.temporary, self.live_bytes, self.live_blocks]
    }

    fn of(stack: u32, [allocations, bytes, temporary, live_bytes, live_blocks]: [i64; 5]) -> Self {
        Self { stack, allocations, bytes, temporary, live_bytes, live_blocks }
    }

    pub fn is_empty(&self) -> bool {
        self.figures() == [0; 5]
    }

    pub fn add(&mut self, other: &Self) {
        let (own, more) = (self.figures(), other.figures());
        *self = Self::of(self.stack, std::array::from_fn(|place| own[place].saturating_add(more[place])));
    }

    pub fn since(&self, earlier: &Self) -> Self {
        let (own, before) = (self.figures(), earlier.figures());
        Self::of(self.stack, std::array::from_fn(|place| own[place].wrapping_sub(before[place])))
    }
}

impl Turnover {
    pub fn add(&mut self, other: Self) {
        *self =
            Self { frees: self.frees.saturating_add(other.frees), reuses: self.reuses.saturating_add(other.reuses) };
    }
}

impl Resident {
    pub fn total(&self) -> u64 {
        [self.heap, self.free, self.mappings, self.stacks, self.files].into_iter().fold(0, u64::saturating_add)
    }
}

/// A list for each field, with each stack as its distance from the last. That compresses to a fraction of what rows do.
mod columns {
    use serde::de::Error;
    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    use super::Change;

    pub fn serialize<S: Serializer>(changes: &[Change], serializer: S) -> Result<S::Ok, S::Error> {
        let distance = |last: &mut u32, it: &Change| Some(it.stack.wrapping_sub(std::mem::replace(last, it.stack)));
        let stacks: Vec<_> = changes.iter().scan(0, distance).collect();
        let column = |place: usize| changes.iter().map(|change| change.figures()[place]).collect();
        (stacks, std::array::from_fn::<Vec<_>, 5, _>(column)).serialize(serializer)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<Change>, D::Error> {
        let (distances, columns) = <(Vec<u32>, [Vec<i64>; 5])>::deserialize(deserializer)?;
        if columns.iter().any(|column| column.len() != distances.len()) {
            return Err(D::Error::custom("the columns of a step differ in length"));
        }
        let change = |stack: &mut u32, (row, distance): (usize, &u32)| {
            *stack = stack.wrapping_add(*distance);
            Some(Change::of(*stack, columns.each_ref().map(|column| column[row])))
        };
        Ok(distances.iter().enumerate().scan(0, change).collect())
    }
}
