//! Tells each thread's routines what they need to know of their process.

use std::hash::{BuildHasher, RandomState};
use std::mem::offset_of;
use std::ops::Range;
use std::os::unix::fs::MetadataExt;

use model::Bias;
use routine::maps::{Area, MODULES, Memory, Module, PRIVATE_RANGES};
use routine::{Helper, Verified};
use supervise::Pid;

/// A module in one process.
#[derive(Clone)]
pub(super) struct Mapped {
    pub id: usize,
    pub bias: Bias,
    pub extent: Range<u64>,
    /// The index of its bias in an area.
    pub file: Option<usize>,
    /// The offset of its unwind rows in the region, and their number.
    pub rows: Option<(u64, u64)>,
    pub private: Vec<Range<u64>>,
}

#[derive(Clone, Default)]
pub(super) struct Space {
    pub modules: Vec<Mapped>,
    pub process: Pid,
    pub threads: Vec<Pid>,
    /// A forked process shares its parent's image until it loads a module.
    pub image: usize,
    pub owns_image: bool,
    pub filter_flag: u64,
}

impl Space {
    /// Other threads may be running, so each count is written after what it counts.
    pub fn describe(&self, area: Memory) {
        area.set(offset_of!(Area, image), self.image as u64);
        area.set(offset_of!(Area, filter_flag), self.filter_flag);
        for (file, module) in self.modules.iter().filter_map(|module| Some((module.file?, module))) {
            area.set(offset_of!(Area, biases) + 8 * file, module.bias.0);
        }
        let mut unwound = 0;
        for ((rows, count), module) in
            self.modules.iter().filter_map(|module| Some((module.rows?, module))).take(MODULES)
        {
            let fields = [
                offset_of!(Module, rows),
                offset_of!(Module, row_count),
                offset_of!(Module, start),
                offset_of!(Module, end),
            ];
            for (field, value) in fields.into_iter().zip([rows, count, module.extent.start, module.extent.end]) {
                area.set(offset_of!(Area, modules) + unwound * size_of::<Module>() + field, value);
            }
            unwound += 1;
        }
        area.set(offset_of!(Area, module_count), unwound as u64);
        let private = self.private();
        for (index, range) in private.iter().enumerate() {
            area.set(offset_of!(Area, private) + 16 * index, range.start);
            area.set(offset_of!(Area, private) + 16 * index + 8, range.end);
        }
        area.set(offset_of!(Area, private_count), private.len() as u64);
    }

    /// In the order of loading, so that a new module moves no range. Too many become one for each module, and then one.
    fn private(&self) -> Vec<Range<u64>> {
        let span = |ranges: &[Range<u64>]| {
            ranges.iter().cloned().reduce(|all, next| all.start.min(next.start)..all.end.max(next.end))
        };
        let mut ranges = Vec::new();
        for module in &self.modules {
            if ranges.len() + module.private.len() <= PRIVATE_RANGES * 3 / 4 {
                ranges.extend_from_slice(&module.private);
            } else {
                ranges.extend(span(&module.private));
            }
        }
        let rest = ranges.split_off(ranges.len().min(PRIVATE_RANGES - 1));
        ranges.extend(span(&rest));
        ranges
    }
}

/// Fills in what belongs to the thread itself.
pub(super) fn describe_thread(area: Memory, tid: Pid, verified: &Verified) {
    area.set(offset_of!(Area, random), RandomState::new().hash_one(tid));
    if verified.uses(Helper::Name) {
        let name = std::fs::read(format!("/proc/{tid}/comm")).unwrap_or_default();
        area.write(offset_of!(Area, name), &name[..name.len().saturating_sub(1).min(15)]);
    }
    if verified.uses(Helper::UidGid) {
        let owner = std::fs::metadata(format!("/proc/{tid}"))
            .map_or(0, |about| u64::from(about.gid()) << 32 | u64::from(about.uid()));
        area.set(offset_of!(Area, uid_gid), owner);
    }
}
