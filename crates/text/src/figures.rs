//! Counts, sizes and durations.

/// Three significant digits and a unit.
fn scaled(value: u64, units: [&str; 4]) -> String {
    let power = (1..units.len()).take_while(|&power| value as f64 >= 0.9995 * 1000f64.powi(power as i32)).count();
    let figure = value as f64 / 1000f64.powi(power as i32);
    let decimals = if power == 0 { 0 } else { usize::from(figure < 9.995) + usize::from(figure < 99.95) };
    format!("{figure:.decimals$} {}", units[power])
}

pub fn duration(nanoseconds: u64) -> String {
    scaled(nanoseconds, ["ns", "µs", "ms", "s"])
}

pub fn size(bytes: u64) -> String {
    scaled(bytes, ["B", "kB", "MB", "GB"])
}

pub fn signed_size(bytes: i64) -> String {
    format!("{}{}", ["-", "", "+"][(bytes.signum() + 1) as usize], size(bytes.unsigned_abs()))
}

/// With commas between the thousands.
pub fn count(number: u64) -> String {
    match number {
        ..1000 => number.to_string(),
        _ => format!("{},{:03}", count(number / 1000), number % 1000),
    }
}

/// A count and its noun.
pub fn counted(number: u64, noun: &str) -> String {
    let ending = if number == 1 {
        ""
    } else if noun.ends_with('s') {
        "es"
    } else {
        "s"
    };
    format!("{} {noun}{ending}", count(number))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn figures_keep_three_digits_across_units() {
        let shown = [0, 999, 1000, 9_996, 99_949, 999_499, 999_500, 61_000_000_000, 7_200_000_000_000].map(duration);
        assert_eq!(shown, ["0 ns", "999 ns", "1.00 µs", "10.0 µs", "99.9 µs", "999 µs", "1.00 ms", "61.0 s", "7200 s"]);
        assert_eq!([counted(1, "process"), counted(1_002_003, "process")], ["1 process", "1,002,003 processes"]);
    }
}
