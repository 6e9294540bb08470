//! Tells each thread's routines what they need to know of their process.

use std::hash::{BuildHasher, RandomState};
use std::mem::offset_of;
use std::ops::Range;
use std::os::unix::fs::MetadataExt;

use abi::probe::MODULES;
use abi::unwind::Module;
use model::Bias;
use routine::maps::{Area, Memory, PRIVATE_RANGES};
use routine::{Helper, Verified};
use rustc_hash::FxHashSet;
use supervise::Pid;

use super::thread_locals::Generations;
use super::watchpoints::Watchpoint;

/// A module in one process.
#[derive(Clone)]
pub(super) struct Mapped {
    pub id: usize,
    pub bias: Bias,
    pub extent: Range<u64>,
    /// The index of its bias in an area.
    pub file: Option<usize>,
    /// With its unwind table, if routines walk the stack.
    pub unwound: Option<Module>,
    pub private: Vec<Range<u64>>,
    /// What tells routines where `errno` is, if they ask and this is the C library.
    pub errno: Option<u64>,
    pub generations: Option<Generations>,
    /// For each watchpoint: its variable, if that is here, and whether it is a program's copy of a library's.
    pub watched: Vec<Option<(Range<u64>, bool)>>,
}

#[derive(Clone, Default)]
pub(super) struct Space {
    pub modules: Vec<Mapped>,
    pub vdso: Option<Module>,
    pub process: Pid,
    pub threads: FxHashSet<Pid>,
    /// A forked process shares its parent's image until it loads a module.
    pub image: usize,
    pub owns_image: bool,
    /// A library with thread-local variables has been unloaded, so another may get its number.
    pub has_freed_thread_block: bool,
    pub filter_flag: u64,
    /// The addresses of these two in the runtime.
    pub walk_stack: u64,
    pub read_plainly: u64,
}

impl Space {
    /// Other threads may be running, so each count is written after what it counts.
    pub fn describe(&self, area: Memory, watchpoints: &[Watchpoint]) {
        for (watch, range) in self.watched(watchpoints).into_iter().enumerate() {
            // On the way from or to an empty range, it must not cover anything else.
            let words = [(0, range.start), (8, range.end)];
            let words = if range.is_empty() { [words[1], words[0]] } else { words };
            words
                .into_iter()
                .for_each(|(at, word)| area.set(offset_of!(Area, watching.ranges) + 16 * watch + at, word));
        }
        area.set(offset_of!(Area, image), self.image as u64);
        area.set(offset_of!(Area, filter_flag), self.filter_flag);
        area.set(offset_of!(Area, read_plainly), self.read_plainly);
        for (file, module) in self.modules.iter().filter_map(|module| Some((module.file?, module))) {
            area.set(offset_of!(Area, biases) + 8 * file, module.bias.0);
        }
        self.describe_errno(area);
        area.set(offset_of!(Area, biases) + 8 * script::GENERATIONS_BIAS, self.generations().unwrap_or(0));
        let unwound =
            self.vdso.into_iter().chain(self.modules.iter().filter_map(|module| module.unwound)).take(MODULES);
        for (index, word) in unwound.clone().flat_map(|module| module.words()).enumerate() {
            area.set(offset_of!(Area, walk.modules) + 8 * index, word);
        }
        area.set(offset_of!(Area, walk.entry), self.walk_stack);
        area.set(offset_of!(Area, walk.module_count), unwound.count() as u64);
        let private = self.private();
        area.set(offset_of!(Area, walk.has_private_data), (!private.is_empty()).into());
        for (index, range) in private.iter().enumerate() {
            area.set(offset_of!(Area, private) + 16 * index, range.start);
            area.set(offset_of!(Area, private) + 16 * index + 8, range.end);
        }
        area.set(offset_of!(Area, private_count), private.len() as u64);
    }

    /// The bytes of each watchpoint, which are none until its file is loaded.
    pub fn watched(&self, watchpoints: &[Watchpoint]) -> Vec<Range<u64>> {
        let range = |(watch, watchpoint): (usize, &Watchpoint)| {
            let found = self.modules.iter().filter_map(|module| module.watched.get(watch)?.clone());
            let variable = found.min_by_key(|(_, is_copy)| !is_copy).map_or(0..0, |(range, _)| range);
            if watchpoint.file.is_some() { variable } else { watchpoint.range.clone() }
        };
        watchpoints.iter().enumerate().map(range).collect()
    }

    pub fn generations(&self) -> Option<u64> {
        Generations::word(self.modules.iter().filter_map(|module| module.generations))
    }

    pub fn describe_errno(&self, area: Memory) {
        let errno = self.modules.iter().find_map(|module| module.errno);
        area.set(offset_of!(Area, biases) + 8 * script::ERRNO_BIAS, errno.unwrap_or(0));
    }

    /// In the order of loading, so that a new module moves no range. Too many become one for each module, and then one.
    pub fn private(&self) -> Vec<Range<u64>> {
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
        area.write(offset_of!(Area, name), &[0; 16]);
        area.write(offset_of!(Area, name), &name[..name.len().saturating_sub(1).min(15)]);
    }
    if verified.uses(Helper::UidGid) {
        let owner = std::fs::metadata(format!("/proc/{tid}"))
            .map_or(0, |about| u64::from(about.gid()) << 32 | u64::from(about.uid()));
        area.set(offset_of!(Area, uid_gid), owner);
    }
}
