//! The rows of `hist` and `lhist`.

use super::Summary;
use super::value::joined;

const BAR: usize = 52;

/// A bucket's bound: its value, and how it is written.
type Edge = Option<(i128, String)>;

pub(super) struct Histogram {
    /// From the first bucket that is not empty to the last.
    rows: Vec<(Edge, Edge, u64)>,
}

/// The least value of bucket `index + 1`, which is where bucket `index` ends.
fn edge(summary: &Summary, index: usize) -> Edge {
    match *summary {
        Summary::Linear { min, max, step } => {
            let value = i128::from(min) + index as i128 * i128::from(step);
            let units = [(1 << 20, "M"), (1 << 10, "K")];
            let unit = units.into_iter().find(|(size, _)| step % 1024 == 0 && value != 0 && value % size == 0);
            (value <= max.into())
                .then(|| (value, unit.map_or(value.to_string(), |(size, name)| format!("{}{name}", value / size))))
        }
        Summary::Histogram { bits } if index > 2 << bits => {
            let (power, steps) = ((index >> bits) - 1, (1 << bits) + index as i128 % (1 << bits));
            Some((
                steps << power,
                format!("{}{}", steps << (power % 10), ["", "K", "M", "G", "T", "P", "E"][power / 10]),
            ))
        }
        _ => Some((index as i128, index.to_string())),
    }
}

impl Histogram {
    pub fn new(summary: &Summary, counts: &[u64], divisor: u64) -> Self {
        let first = counts.iter().position(|&count| count != 0).unwrap_or(0);
        let end = counts.iter().rposition(|&count| count != 0).map_or(0, |last| last + 1);
        let divisor = if matches!(summary, Summary::Linear { .. }) { 1 } else { divisor };
        let row = |index: usize| {
            (index.checked_sub(1).and_then(|below| edge(summary, below)), edge(summary, index), counts[index] / divisor)
        };
        Self { rows: (first..end).map(row).collect() }
    }

    pub fn text(&self, linear: bool) -> String {
        let most = self.rows.iter().map(|row| row.2).max().unwrap_or(0).max(1);
        joined(&self.rows, "", |(low, high, count)| {
            let range = match (low, high) {
                (Some(low), Some(high)) if low.0 + 1 == high.0 && !linear => format!("[{}]", low.1),
                (Some(low), Some(high)) => format!("[{}, {})", low.1, high.1),
                (Some(low), None) => format!("[{}, ...)", low.1),
                (None, high) => format!("(..., {})", high.as_ref().map_or("...", |high| &high.1)),
            };
            let bar = "@".repeat((*count as f32 / most as f32 * BAR as f32) as usize);
            format!("{range:<16}{count:>8} |{bar:<BAR$}|\n")
        })
    }

    pub fn json(&self) -> String {
        let rows = joined(&self.rows, ", ", |(low, high, count)| {
            let low = low.as_ref().map_or(String::new(), |low| format!("\"min\": {}, ", low.0));
            let high = high.as_ref().map_or(String::new(), |high| format!("\"max\": {}, ", high.0 - 1));
            format!("{{{low}{high}\"count\": {count}}}")
        });
        format!("[{rows}]")
    }
}
