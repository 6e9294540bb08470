//! What a process, or a group of them, has used.

use text::{duration, size};

/// A column to sort by. Figures go from the largest down.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    Runs,
    User,
    System,
    Cpu,
    Inclusive,
    Wall,
    SelfTime,
    Peak,
    Read,
    Written,
    Start,
    Name,
}

/// A figure that may be known only in part.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Amount {
    pub value: u64,
    pub is_partial: bool,
}

impl Amount {
    pub fn new(value: Option<u64>, is_whole: bool) -> Self {
        Self { value: value.unwrap_or(0), is_partial: value.is_none() || !is_whole }
    }

    pub fn plus(self, other: Self) -> Self {
        Self { value: self.value.saturating_add(other.value), is_partial: self.is_partial || other.is_partial }
    }

    fn larger(self, other: Self) -> Self {
        Self { value: self.value.max(other.value), is_partial: self.is_partial || other.is_partial }
    }

    fn shown(self, unit: fn(u64) -> String) -> String {
        match self {
            Self { value: 0, is_partial: true } => "?".into(),
            Self { value, is_partial: true } => format!("≥{}", unit(value)),
            Self { value: 0, .. } => "0".into(),
            Self { value, .. } => unit(value),
        }
    }

    pub fn time(self) -> String {
        self.shown(duration)
    }

    pub fn bytes(self) -> String {
        self.shown(size)
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Figures {
    pub runs: u64,
    pub start_ns: u64,
    pub user: Amount,
    pub system: Amount,
    /// CPU time with that of all descendants.
    pub inclusive: Amount,
    pub wall: Amount,
    /// Wall time that is not spent waiting for children.
    pub self_time: Amount,
    pub peak: Amount,
    pub read: Amount,
    pub written: Amount,
}

impl Figures {
    pub fn cpu(&self) -> Amount {
        self.user.plus(self.system)
    }

    pub fn plus(self, other: Self) -> Self {
        Self {
            runs: self.runs + other.runs,
            start_ns: if self.runs == 0 { other.start_ns } else { self.start_ns.min(other.start_ns) },
            user: self.user.plus(other.user),
            system: self.system.plus(other.system),
            inclusive: self.inclusive.plus(other.inclusive),
            wall: self.wall.plus(other.wall),
            self_time: self.self_time.plus(other.self_time),
            peak: self.peak.larger(other.peak),
            read: self.read.plus(other.read),
            written: self.written.plus(other.written),
        }
    }

    /// Rows go in ascending order of this, and then of their names.
    pub fn rank(&self, order: Order) -> u64 {
        let figure = match order {
            Order::Start => return self.start_ns,
            Order::Name => 0,
            Order::Runs => self.runs,
            Order::User => self.user.value,
            Order::System => self.system.value,
            Order::Cpu => self.cpu().value,
            Order::Inclusive => self.inclusive.value,
            Order::Wall => self.wall.value,
            Order::SelfTime => self.self_time.value,
            Order::Peak => self.peak.value,
            Order::Read => self.read.value,
            Order::Written => self.written.value,
        };
        u64::MAX - figure
    }
}
