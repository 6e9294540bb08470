//! What only a recording of single calls has: how long they took, and which functions were traced.

use std::cmp::Reverse;

use recording::{Measures, Module, Shortfall};

use super::Profile;
use crate::gaps::Bound;
use crate::gather::Percentiles;
use crate::tree::Frame;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    Total,
    SelfTime,
    Calls,
    Median,
    P99,
    Longest,
    Name,
}

pub struct Called<'a> {
    pub function: &'a Frame,
    pub calls: u64,
    pub total_ns: u64,
    pub self_ns: u64,
    /// Those two less the cost of tracing, if the recording has that.
    pub net_total_ns: u64,
    pub net_self_ns: u64,
    /// Calls whose end was not seen, so that their time is an upper bound.
    pub inferred_ends: u64,
    /// Calls that were open when their thread or the recording ended.
    pub unfinished: u64,
    pub percentiles: Option<Percentiles>,
    pub calls_bound: Bound,
    /// Of a sum of times, and of the longest.
    pub time_bound: Bound,
}

impl Called<'_> {
    /// Of a median or a percentile, which the missing calls could move either way.
    pub fn typical_bound(&self) -> Bound {
        self.time_bound.and(Bound::Either.when(self.calls_bound != Bound::Exact))
    }
}

impl Profile {
    /// A function whose only call began before the events that are here has time and no calls.
    /// With `by_net`, the order of times is that without the cost of tracing.
    pub fn called(&self, order: Order, by_net: bool) -> Vec<Called<'_>> {
        let measures = &self.contents.start.measures.list;
        let rows = self.functions().filter_map(|(function, row)| {
            let durations = self.durations.get(function.function as usize)?;
            Some(Called {
                function,
                calls: row.own[Measures::CALLS],
                total_ns: row.total[Measures::TIME],
                self_ns: row.own[Measures::TIME],
                net_total_ns: row.total[Measures::NET],
                net_self_ns: row.own[Measures::NET],
                inferred_ends: row.own[Measures::INFERRED_ENDS],
                unfinished: durations.unfinished,
                percentiles: durations.percentiles(),
                calls_bound: function.bound(&measures[Measures::CALLS]),
                time_bound: function.bound(&measures[Measures::TIME]),
            })
        });
        let mut rows: Vec<_> = rows.filter(|row| row.calls > 0 || row.total_ns > 0).collect();
        rows.sort_by_key(|row| {
            let figure = match order {
                Order::Total if by_net => row.net_total_ns,
                Order::SelfTime if by_net => row.net_self_ns,
                Order::Total => row.total_ns,
                Order::SelfTime => row.self_ns,
                Order::Calls => row.calls,
                Order::Median => row.percentiles.map_or(0, |it| it.median_ns),
                Order::P99 => row.percentiles.map_or(0, |it| it.p99_ns),
                Order::Longest => row.percentiles.map_or(0, |it| it.max_ns),
                Order::Name => 0,
            };
            (
                Reverse((
                    figure,
                    if figure == 0 && by_net && matches!(order, Order::Total | Order::SelfTime) {
                        row.total_ns
                    } else {
                        0
                    },
                )),
                &row.function.name,
            )
        });
        rows
    }
}

/// The functions of the chosen modules.
#[derive(Default)]
pub struct Coverage<'a> {
    pub found: u64,
    pub traced: u64,
    /// Each with its module.
    pub skipped: Vec<(&'a Module, &'a Shortfall)>,
    pub partial: Vec<(&'a Module, &'a Shortfall)>,
}

impl<'a> Coverage<'a> {
    pub fn of(modules: impl IntoIterator<Item = &'a Module>) -> Self {
        let mut coverage = Self::default();
        for module in modules {
            coverage.found = coverage.found.saturating_add(module.functions);
            coverage.skipped.extend(module.skipped.iter().map(|function| (module, function)));
            coverage.partial.extend(module.partial.iter().map(|function| (module, function)));
        }
        Self { traced: coverage.found.saturating_sub(coverage.skipped.len() as u64), ..coverage }
    }
}
