//! What a routine asks informer about processes and cgroups.
//!
//! The answers are in files, which a routine in the target cannot open without taking a descriptor from the program.
//! So only informer's own routines may ask. The question is a record of a ring, which informer takes at once. It puts
//! the answer into a cell: a word that is 1 if there is one, and then a number or a string.

use routine::MapId;

/// The maps that carry the questions and the answer.
#[derive(Clone, Copy, Debug)]
pub struct Inquiries {
    pub ring: MapId,
    pub answer: MapId,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Inquiry {
    /// Of the process or the thread with this id.
    Name(u64),
    /// The id of this thread's cgroup.
    Cgroup(u64),
    /// Of a cgroup's id, in each hierarchy whose name fits the pattern.
    CgroupPaths(u64, String),
}

impl Inquiry {
    /// The bytes of the cell.
    pub const ANSWER_SIZE: u32 = 4096;
    pub(crate) const NAME: u64 = 0;
    pub(crate) const CGROUP: u64 = 1;
    pub(crate) const CGROUP_PATHS: u64 = 2;

    /// A record has the kind of question and its subject in a word each, and then any text.
    pub fn of_record(record: &[u8]) -> Option<Self> {
        let (kind, rest) = record.split_first_chunk()?;
        let (subject, text) = rest.split_first_chunk()?;
        let (subject, text) = (u64::from_le_bytes(*subject), text.split(|&byte| byte == 0).next()?);
        match u64::from_le_bytes(*kind) {
            Self::NAME => Some(Self::Name(subject)),
            Self::CGROUP => Some(Self::Cgroup(subject)),
            Self::CGROUP_PATHS => Some(Self::CgroupPaths(subject, String::from_utf8_lossy(text).into())),
            _ => None,
        }
    }
}
