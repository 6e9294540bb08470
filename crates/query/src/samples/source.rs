//! The source of a function, with the figures of each line.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::{Duration, SystemTime};

use rustc_hash::FxHashSet;

use crate::contents::Contents;
use crate::graph::Row;
use crate::tree::Frame;

/// A stretch with no figures is left out if it is longer than this.
const LONGEST_STRETCH: u32 = 12;
/// The lines that stay on each side of one with figures.
const CONTEXT: u32 = 3;
const LARGEST_FILE: u64 = 64 << 20;

pub struct SourceLine {
    pub number: u32,
    /// `None` if the file could not be read, or is too short.
    pub text: Option<String>,
    pub row: Row,
}

/// The part of a function that is in one file.
pub struct Listing<'a> {
    pub file: &'a str,
    /// In their order, and with gaps.
    pub lines: Vec<SourceLine>,
    /// Why the text is missing, or may be wrong.
    pub doubt: Option<String>,
}

impl<'a> Listing<'a> {
    /// None if the function has no lines.
    pub fn of(contents: &'a Contents, function: &Frame) -> Vec<Self> {
        let mut files = BTreeMap::<&str, BTreeMap<u32, Row>>::new();
        for (stack, weights) in contents.stacks.weighed() {
            let mut seen = FxHashSet::default();
            for (depth, line) in contents.stacks.lines(stack).enumerate() {
                let is_its = line.name() == function.name && line.module.unwrap_or_default() == function.module;
                if let (true, (Some(file), Some(number))) = (is_its, line.source()) {
                    let row = files.entry(file).or_default().entry(number).or_default();
                    row.own.add(if depth == 0 { weights } else { &[] });
                    row.total.add(if seen.insert((file, number)) { weights } else { &[] });
                }
            }
        }
        let listing = |(file, mut rows): (&'a str, BTreeMap<u32, Row>)| {
            rows.extend(
                function
                    .line
                    .filter(|line| function.file.as_deref() == Some(file) && !rows.contains_key(line))
                    .map(|line| (line, Row::default())),
            );
            Self::with_text(contents, file, rows)
        };
        files.into_iter().map(listing).collect()
    }

    fn with_text(contents: &Contents, file: &'a str, mut rows: BTreeMap<u32, Row>) -> Self {
        let path = Path::new(contents.start.cwd.as_deref().unwrap_or_default()).join(file);
        let about = std::fs::metadata(&path).and_then(|about| match about.is_file() && about.len() <= LARGEST_FILE {
            true => Ok((text::decode(&std::fs::read(&path)?), about.modified()?)),
            false => Err(std::io::Error::other("it is no source file")),
        });
        let started = SystemTime::UNIX_EPOCH + Duration::from_nanos(contents.start.unix_time_ns);
        let doubt = match &about {
            Err(error) => Some(format!("cannot be read: {error}")),
            Ok((_, modified)) => {
                (*modified > started).then(|| "has changed since the run, so the text may not match".into())
            }
        };
        let texts: Vec<_> = about.iter().flat_map(|(source, _)| source.lines()).collect();
        let numbers: Vec<_> = rows.keys().copied().collect();
        for (place, &number) in numbers.iter().enumerate() {
            let next = numbers.get(place + 1).copied().unwrap_or(number.saturating_add(2));
            let is_shown =
                |other: &u32| next - number <= LONGEST_STRETCH || other - number <= CONTEXT || next - other <= CONTEXT;
            (number..next.min(texts.len() as u32 + 1))
                .filter(is_shown)
                .for_each(|other| _ = rows.entry(other).or_default());
        }
        let line = |(number, row): (u32, Row)| SourceLine {
            number,
            text: texts.get((number as usize).wrapping_sub(1)).map(|&text| text.into()),
            row,
        };
        Self { file, lines: rows.into_iter().map(line).collect(), doubt }
    }
}
