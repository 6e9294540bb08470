//! What a heap recording says of each stack.

use model::GapKind;
use recording::{Measure, Measures, Unit};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Figures {
    pub allocations: u64,
    pub bytes: u64,
    /// Allocations that their thread freed before it made another.
    pub temporary: u64,
    /// Live at the peak of the whole recording.
    pub peak_bytes: u64,
    pub leaked_blocks: u64,
    pub leaked_bytes: u64,
    /// These three are parts of what has leaked, and the rest is still reachable.
    pub lost_bytes: u64,
    pub suppressed_bytes: u64,
    pub unscanned_bytes: u64,
    pub lost_blocks: u64,
    pub mapped_bytes: u64,
}

impl Figures {
    /// In the order of `measures`. Readers work out the growth from the steps.
    pub fn weights(self) -> Vec<u64> {
        let Self { peak_bytes, allocations, bytes, temporary, leaked_bytes, lost_bytes, mapped_bytes, .. } = self;
        let details = [self.leaked_blocks, self.lost_blocks, self.suppressed_bytes, self.unscanned_bytes, 0];
        [&[peak_bytes, allocations, bytes, temporary, leaked_bytes, lost_bytes, mapped_bytes, 0][..], &details].concat()
    }
}

pub fn measures() -> Measures {
    let minor = |group: &str, name, key, title, unit| Measure {
        group: Some(group.into()),
        is_compared: false,
        is_headline: false,
        ..Measure::new(name, key, title, unit)
    };
    // A block whose release is missing stays live, and one seems temporary if the next allocation is missing.
    let holes = || vec![GapKind::Thread, GapKind::Module, GapKind::Function, GapKind::Events];
    // What was live when informer lost sight of a process may have been freed later.
    let left = |name, key, title| Measure {
        either_way: Measure::MISSING_EVENTS.into(),
        needs_end: true,
        ..minor("Leaks", name, key, title, Unit::Bytes)
    };
    let major = |measure| Measure { is_compared: true, is_headline: true, ..measure };
    let list = [
        major(Measure {
            either_way: holes(),
            merged_note: Some("The peak is the sum of each recording's own, whenever that came.".into()),
            ..minor("Peak", "peak", "peak_bytes", "bytes live at the peak", Unit::Bytes)
        }),
        major(minor("Allocations", "allocations", "allocations", "allocations", Unit::Count)),
        Measure { is_compared: true, ..minor("Allocations", "bytes", "bytes", "bytes allocated", Unit::Bytes) },
        Measure {
            either_way: holes(),
            needs_every_event: true,
            ..minor("Allocations", "temporary", "temporary_allocations", "temporary allocations", Unit::Count)
        },
        major(left("leaked", "leaked_bytes", "bytes leaked")),
        Measure {
            either_way: holes(),
            is_headline: true,
            needs_every_event: true,
            undecided: Some("unscanned_bytes".into()),
            ..left("lost", "lost_bytes", "bytes lost")
        },
        left("mapped", "mapped_bytes", "bytes still mapped"),
        major(Measure {
            either_way: holes(),
            stands_in_for: Some("leaked_bytes".into()),
            ..minor("Growth", "growth", Measures::GAINED_KEY, "bytes gained", Unit::Bytes)
        }),
    ];
    let details = ["leaked_blocks", "lost_blocks", "suppressed_bytes", "unscanned_bytes", Measures::SHRUNK_KEY];
    Measures { details: details.map(String::from).into(), ..Measures::of_stacks(list) }
}
