//! Checks the rings' protocol with loom, which tries the orders and the stale values that weak memory allows.
//!
//! The ring has two segments of four units, so that a few records fill it, pad it and use a segment again.

use std::cell::Cell;
use std::panic::catch_unwind;
use std::rc::Rc;
use std::sync::atomic::Ordering::{self, Relaxed, SeqCst};

use abi::ring::protocol::{Reader, Ring, Word, Words, Writer};
use abi::ring::{UNIT, Unit, kind};
use loom::cell::UnsafeCell;
use loom::sync::atomic::AtomicUsize;

const UNITS: usize = 8;
/// The number of units in each record. The third does not fit after the second.
const RECORDS: [usize; 4] = [3, 2, 2, 1];

#[derive(Clone, Copy, Debug, PartialEq)]
enum Access {
    Load,
    Store,
}

#[derive(Clone, Copy)]
struct Setting {
    /// Otherwise a record that finds no room is dropped.
    may_wait: bool,
    /// These accesses to the word of this name become `Relaxed`.
    weakened: Option<(&'static str, Access)>,
}

struct Modelled {
    atomic: AtomicUsize,
    latest: Cell<usize>,
    weakened: Option<Access>,
}

loom::thread_local!(static HAS_STORED_IN_ORDER: Cell<bool> = Cell::new(false));

impl Modelled {
    /// loom takes a `SeqCst` access for one that only acquires or releases. So a fence stands for the rest: that such
    /// a load does not pass such a store.
    fn ordering(&self, access: Access, asked: Ordering) -> Ordering {
        if self.weakened == Some(access) {
            return Relaxed;
        }
        if asked == SeqCst
            && HAS_STORED_IN_ORDER.with(|it| it.replace(access == Access::Store))
            && access == Access::Load
        {
            loom::sync::atomic::fence(SeqCst);
        }
        asked
    }
}

impl Word for Modelled {
    fn load(&self, ordering: Ordering) -> usize {
        self.atomic.load(self.ordering(Access::Load, ordering))
    }

    fn store(&self, value: usize, ordering: Ordering) {
        self.atomic.store(value, self.ordering(Access::Store, ordering));
        self.latest.set(value);
    }

    fn add(&self, value: usize, ordering: Ordering) {
        self.atomic.fetch_add(value, self.ordering(Access::Store, ordering));
    }
}

struct Model {
    may_wait: bool,
    cursor: Modelled,
    opened: Modelled,
    consumed: Modelled,
    waiting: Modelled,
    segments: [Modelled; 2],
    /// loom fails if one thread's access to a unit is not ordered with the other's.
    units: [UnsafeCell<Unit>; UNITS],
    /// The futex, which orders nothing here.
    is_asleep: Cell<bool>,
    has_slept: Cell<bool>,
}

impl Ring for Model {
    const SEGMENT: usize = UNITS / 2 * UNIT;

    fn words(&self) -> Words<'_, impl Word, impl Word, impl Word> {
        let Self { cursor, opened, consumed, waiting, segments, .. } = self;
        Words { cursor, opened, consumed, waiting, segments }
    }

    fn bounds(&self) -> (usize, usize) {
        (0, UNITS * UNIT)
    }
}

impl Writer for Model {
    fn put(&self, offset: usize, unit: Unit) {
        // SAFETY: loom checks that.
        self.units[offset / UNIT].with_mut(|place| unsafe { *place = unit });
    }

    fn note_backlog(&self, _: usize) {}

    fn is_read(&self) -> bool {
        !self.has_slept.get()
    }

    fn when_full(&self) -> Option<()> {
        self.may_wait.then(|| self.await_room()).filter(|()| !self.has_slept.get())
    }

    /// Like the kernel, it sees the latest value. A writer that sleeps writes no more, so that no thread spins.
    fn sleep(&self) {
        let sleeps = self.waiting.latest.get() == 1;
        self.is_asleep.set(sleeps);
        self.has_slept.set(sleeps);
    }
}

impl Reader for Model {
    fn wake_writer(&self) {
        self.is_asleep.set(false);
    }
}

impl Model {
    fn new(Setting { may_wait, weakened }: Setting) -> Self {
        let word = |name| Modelled {
            atomic: AtomicUsize::new(0),
            latest: Cell::new(0),
            weakened: weakened.filter(|(word, _)| *word == name).map(|(_, access)| access),
        };
        Self {
            may_wait,
            cursor: word("cursor"),
            opened: word("opened"),
            consumed: word("consumed"),
            waiting: word("waiting"),
            segments: ["segments"; 2].map(word),
            units: std::array::from_fn(|_| UnsafeCell::new(Unit::new(kind::PADDING, u64::MAX, 0))),
            is_asleep: Cell::new(false),
            has_slept: Cell::new(false),
        }
    }

    /// Each unit of a record has the record's number. Gives those of the units that were kept.
    fn write_all(&self) -> Vec<u64> {
        let mut kept = Vec::new();
        for (number, units) in (0..).zip(RECORDS).take_while(|_| !self.has_slept.get()) {
            let unit = Unit::new(kind::FIRST_TOOL_KIND, number, 0);
            let Some(start) = self.begin_record(unit, units * UNIT) else { continue };
            (1..units).for_each(|place| self.put(start + place * UNIT, unit));
            self.commit(start + units * UNIT);
            kept.extend(std::iter::repeat_n(number, units));
        }
        kept
    }

    /// Says whether there was anything.
    fn read_some(&self, seen: &mut Vec<u64>) -> bool {
        let range = self.unread_range();
        let mut offset = range.start;
        while offset < range.end {
            // SAFETY: loom checks that.
            let unit = self.units[offset / UNIT].with(|unit| unsafe { *unit });
            offset += UNIT + if unit.kind() == kind::PADDING { unit.value() as usize } else { 0 };
            seen.extend((unit.kind() == kind::FIRST_TOOL_KIND).then(|| unit.value()));
        }
        assert_eq!(offset, range.end);
        (!range.is_empty()).then(|| self.free(range.len())).is_some()
    }
}

fn check(setting: Setting) {
    let mut checker = loom::model::Builder::new();
    checker.preemption_bound.get_or_insert(2);
    checker.check(move || {
        let ring = Rc::new(Model::new(setting));
        let writer = loom::thread::spawn({
            let ring = ring.clone();
            move || ring.write_all()
        });
        let mut seen = Vec::new();
        (0..2).for_each(|_| _ = ring.read_some(&mut seen));
        let kept = writer.join().unwrap();
        while ring.read_some(&mut seen) {}
        assert_eq!(seen, kept);
        assert!(!ring.is_asleep.get(), "the writer sleeps on an empty ring");
    });
}

#[test]
fn a_writer_that_waits_is_woken() {
    check(Setting { may_wait: true, weakened: None });
}

#[test]
fn a_writer_that_never_waits_drops_only_whole_records() {
    check(Setting { may_wait: false, weakened: None });
}

#[test]
fn the_check_fails_if_any_ordering_is_weakened() {
    for (word, may_wait) in [("cursor", false), ("opened", false), ("consumed", false), ("waiting", true)] {
        for access in [Access::Load, Access::Store] {
            let checked = catch_unwind(|| check(Setting { may_wait, weakened: Some((word, access)) }));
            assert!(checked.is_err(), "a relaxed {access:?} of {word} passes");
        }
    }
}
