//! Numbers the functions of any number of recordings, so that one function has one number in all.

use std::collections::BTreeSet;
use std::ops::{Deref, DerefMut};

use recording::{Measure, Measures};
use rustc_hash::FxHashMap;

use crate::gaps::Bound;
use crate::paths::{file_name, relative};

/// What tells two frames apart.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Detail {
    /// The name alone, which is all that two builds share.
    Names,
    Functions,
    /// Also the line from which a call was made, where a recording has it.
    Lines,
}

/// How far a frame is the user's own code. An allocation is charged to the innermost of those that are most so.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Ownership {
    /// That of a runtime or a standard library. So is every frame where that makes no difference.
    #[default]
    Standard,
    Installed,
    Own,
    OwnWithLines,
}

#[derive(Clone, Default)]
pub struct Frame {
    pub name: String,
    /// The list of a C++ function, if it is known.
    pub parameters: String,
    /// A path, or empty.
    pub module: String,
    pub address: u64,
    pub file: Option<String>,
    pub line: Option<u32>,
    /// The frame of the whole function, which is this one unless it is a line.
    pub function: u32,
    /// The end of some call of it was not seen.
    pub has_unseen_ends: bool,
    pub ownership: Ownership,
    /// How gaps put its figure of each measure off, once all recordings are read.
    pub bounds: Vec<Bound>,
}

impl Frame {
    pub fn named(name: &str) -> Self {
        Self { name: if name.is_empty() { "?" } else { name }.into(), ..Self::default() }
    }

    pub fn full_name(&self) -> text::FunctionName<'_> {
        text::FunctionName::new(&self.name, &self.parameters)
    }

    /// `file:line`, relative to `folder` if it is below it, or else the module unless the name has it.
    pub fn place(&self, folder: Option<&str>) -> String {
        match (self.file_from(folder), self.line) {
            (Some(file), Some(line)) => format!("{file}:{line}"),
            (Some(file), None) => file.into(),
            _ => Some(file_name(&self.module))
                .filter(|module| !self.name.starts_with(&format!("{module}+")))
                .unwrap_or_default()
                .into(),
        }
    }

    pub fn file_from(&self, folder: Option<&str>) -> Option<&str> {
        Some(relative(self.file.as_deref()?, folder))
    }

    pub fn bound(&self, measure: &Measure) -> Bound {
        self.bound_of_part(measure, self.has_unseen_ends)
    }

    /// For only some of its calls.
    pub fn bound_of_part(&self, measure: &Measure, has_unseen_ends: bool) -> Bound {
        let of_gaps = self.bounds.get(measure.index).copied().unwrap_or_default();
        of_gaps.and(Bound::AtMost.when(has_unseen_ends && self.has_unseen_ends && measure.index != Measures::CALLS))
    }
}

pub struct Frames {
    pub(crate) detail: Detail,
    /// A heap's frames get their `ownership`. A function's own figures then no longer add up with those of its callees.
    pub(crate) tells_owners: bool,
    /// The overloads of these count as one function.
    bare_names: BTreeSet<String>,
    frames: Vec<Frame>,
    functions: FxHashMap<(String, String, u64), u32>,
    lines: FxHashMap<(u32, u32), u32>,
}

impl Frames {
    /// The root of every tree.
    pub const ALL: u32 = 0;
    /// Stands for the middle of a stack that is too deep.
    pub const DEEPER: u32 = 1;
    /// Stands for the branches that a pruned tree has lost.
    pub const SMALL: u32 = 2;
    pub const FIRST_FUNCTION: u32 = 3;

    pub(crate) fn new(detail: Detail) -> Self {
        let marks = ["[all]", "[deeper frames]", "[small branches]"];
        let frames = (0..).zip(marks).map(|(function, name)| Frame { function, ..Frame::named(name) }).collect();
        Self {
            detail,
            tells_owners: false,
            bare_names: BTreeSet::new(),
            frames,
            functions: FxHashMap::default(),
            lines: FxHashMap::default(),
        }
    }

    pub(crate) fn by_bare_names(bare_names: BTreeSet<String>) -> Self {
        Self { bare_names, tells_owners: true, ..Self::new(Detail::Names) }
    }

    pub fn function(&mut self, mut frame: Frame) -> u32 {
        if !self.bare_names.is_empty()
            && let Some(name) = self.bare_names.get(text::split_parameters(&frame.name).0)
        {
            frame.name.clone_from(name);
        }
        let key = match self.detail {
            Detail::Names => (frame.name.clone(), String::new(), 0),
            _ => (frame.name.clone(), frame.module.clone(), frame.address),
        };
        let next = self.frames.len() as u32;
        let function = *self.functions.entry(key).or_insert(next);
        match self.frames.get_mut(function as usize) {
            // The first line of it that was met may be in a file that it includes.
            Some(known) if known.line.is_none() && frame.line.is_some() => {
                (known.file, known.line) = (frame.file, frame.line)
            }
            // It stands for several overloads.
            Some(known) if !text::are_same_parameters(&known.parameters, &frame.parameters) => known.parameters.clear(),
            Some(_) => {}
            None => self.frames.push(Frame { function, ..frame }),
        }
        function
    }

    /// A line of a function. One in another file, as from a function of the same name, counts for the whole function.
    pub fn line_in(&mut self, function: u32, file: Option<&str>, line: Option<u32>) -> u32 {
        let is_wanted = self.detail == Detail::Lines && self.frames[function as usize].file.as_deref() == file;
        let (Some(number), next) = (line.filter(|_| is_wanted), self.frames.len() as u32) else { return function };
        *self.lines.entry((function, number)).or_insert_with(|| {
            self.frames.push(Frame { line, ..self.frames[function as usize].clone() });
            next
        })
    }
}

impl Deref for Frames {
    type Target = [Frame];

    fn deref(&self) -> &[Frame] {
        &self.frames
    }
}

impl DerefMut for Frames {
    fn deref_mut(&mut self) -> &mut [Frame] {
        &mut self.frames
    }
}
