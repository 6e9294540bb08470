//! Sums up several runs of one side, and says how large a difference between two sides chance alone would make.
//!
//! This is Yuen's test: the mean leaves out the highest and the lowest fifth, so one disturbed run in five decides nothing.

use std::io;

use recording::{Measure, Measures};

use crate::contents::Contents;
use crate::graph::{Graph, Row};
use crate::sink::Sink;
use crate::tree::{Frames, Tree};

/// What Student's t stays below 19 times in 20, from one degree of freedom on.
const T_BOUNDS: [f64; 8] = [6.31, 2.92, 2.35, 2.13, 2.02, 1.94, 1.89, 1.86];
const NORMAL_BOUND: f64 = 1.645;

/// One figure on one side.
#[derive(Clone, Copy, Default)]
pub(super) struct Estimate {
    pub value: u64,
    /// Of `value`. `None` if nothing says how it varies.
    variance: Option<f64>,
    freedom: f64,
}

impl Estimate {
    /// `sampling_variance` is that of one run's figure.
    pub fn of(mut figures: Vec<u64>, sampling_variance: Option<f64>) -> Self {
        figures.sort_unstable();
        let (count, cut) = (figures.len(), figures.len() / 5);
        let kept = &figures[cut..count - cut];
        let (Some(&lowest), Some(&highest)) = (kept.first(), kept.last()) else { return Self::default() };
        let value = (kept.iter().map(|&figure| u128::from(figure)).sum::<u128>() / kept.len() as u128) as u64;
        let clamped = || figures.iter().map(|&figure| figure.clamp(lowest, highest) as f64);
        let mean = clamped().sum::<f64>() / count as f64;
        let squares: f64 = clamped().map(|figure| (figure - mean).powi(2)).sum();
        let of_runs = (count > 1).then(|| squares / (kept.len() * (kept.len() - 1)) as f64);
        // A few runs may happen to agree better than their samples allow.
        match sampling_variance.map(|variance| variance / count as f64).filter(|&variance| Some(variance) > of_runs) {
            Some(variance) => Self { value, variance: Some(variance), freedom: f64::INFINITY },
            None => Self { value, variance: of_runs, freedom: kept.len() as f64 - 1.0 },
        }
    }

    /// Chance makes the one this much larger than the other once in 20 times. If only one side tells how it varies, the
    /// other's single run is taken to vary as each of its runs does.
    pub fn noise(sides: [Self; 2]) -> Option<u64> {
        let known = sides.into_iter().find(|side| side.variance.is_some())?;
        let parts = sides.map(|side| match side.variance {
            Some(variance) => (variance, side.freedom),
            None => (known.variance.unwrap_or(0.0) * (known.freedom + 1.0).min(100.0), known.freedom),
        });
        let variance = parts[0].0 + parts[1].0;
        let freedom =
            variance.powi(2) / parts.iter().map(|(variance, freedom)| variance.powi(2) / freedom).sum::<f64>();
        let bound =
            T_BOUNDS.get((freedom.round() as usize).max(1) - 1).copied().unwrap_or(NORMAL_BOUND + 1.7 / freedom);
        Some((bound * variance.sqrt()).ceil() as u64)
    }
}

/// The figures of each run of one side.
#[derive(Default)]
pub(super) struct Runs {
    current: Graph,
    pub graphs: Vec<Graph>,
}

impl Runs {
    /// By run. They are empty where the frame has no figures.
    pub fn rows(&self, frame: u32) -> Vec<Row> {
        self.graphs.iter().map(|graph| graph.rows.get(frame as usize).cloned().unwrap_or_default()).collect()
    }
}

impl Sink for Runs {
    fn stacks(&mut self, frames: &Frames, tree: &Tree) -> io::Result<()> {
        self.current.stacks(frames, tree)
    }

    fn recording_ended(&mut self, _: &Contents) {
        self.graphs.push(std::mem::take(&mut self.current));
    }
}

/// Where the weights have the variance of a measure.
pub(super) fn place_of_variance(measures: &Measures, measure: &Measure) -> Option<usize> {
    measures.keys().position(|key| Some(key) == measure.variance.as_deref())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn noise(old: &[u64], new: &[u64]) -> Option<u64> {
        Estimate::noise([old, new].map(|figures| Estimate::of(figures.into(), None)))
    }

    #[test]
    fn one_disturbed_run_in_five_changes_neither_the_figure_nor_the_noise() {
        assert_eq!(Estimate::of(vec![101, 99, 100, 5000, 98], None).value, 100);
        assert_eq!(noise(&[101, 99, 100, 5000, 98], &[120; 5]), noise(&[101, 99, 100, 102, 98], &[120; 5]));
    }

    #[test]
    fn two_runs_a_side_give_students_bound_and_one_gives_none() {
        // Each mean has the variance 100, and Welch's formula gives two degrees of freedom.
        assert_eq!(noise(&[90, 110], &[190, 210]), Some((2.92 * 200f64.sqrt()).ceil() as u64));
        assert_eq!((noise(&[7], &[9]), noise(&[7, 7], &[9, 9])), (None, Some(0)));
    }
}
