//! A figure over time: one recording's, or the most, mean and least of several.

use serde::Serialize;

/// Several recordings are brought to this many common steps.
const STEPS: usize = 500;

pub(super) struct Series {
    pub step_ns: f64,
    pub values: Vec<f64>,
}

impl Series {
    /// The most in any step that overlaps a span of time.
    fn most(&self, from_ns: f64, to_ns: f64) -> f64 {
        let (first, end) = ((from_ns / self.step_ns) as usize, (to_ns / self.step_ns).ceil() as usize);
        self.values.iter().take(end).skip(first).copied().fold(0.0, f64::max)
    }
}

#[derive(Serialize)]
pub(super) struct Chart {
    step_ns: f64,
    lines: Vec<(&'static str, Vec<f64>)>,
}

impl Chart {
    pub fn of(series: &[Series], delays: &[u64]) -> Self {
        if let [only] = series {
            return Self { step_ns: only.step_ns, lines: vec![("", only.values.clone())] };
        }
        let placed = || series.iter().zip(delays.iter().map(|&delay_ns| delay_ns as f64));
        let ends = placed().map(|(series, delay_ns)| delay_ns + series.step_ns * series.values.len() as f64);
        let step_ns = ends.fold(1.0, f64::max) / STEPS as f64;
        let at = |step: usize| {
            let from_ns = step as f64 * step_ns;
            placed().map(move |(series, delay_ns)| series.most(from_ns - delay_ns, from_ns + step_ns - delay_ns))
        };
        let steps = 0..STEPS;
        let lines = vec![
            ("most", steps.clone().map(|step| at(step).fold(0.0, f64::max)).collect()),
            ("mean", steps.clone().map(|step| at(step).sum::<f64>() / series.len() as f64).collect()),
            ("least", steps.map(|step| at(step).fold(f64::MAX, f64::min)).collect()),
        ];
        Self { step_ns, lines }
    }
}
