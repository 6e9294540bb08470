//! Reads what the user wrote.

use std::time::Duration;

/// The text of a file in UTF-8, or in UTF-16 as Windows saves it. Bytes that are neither become U+FFFD.
pub fn decode(file: &[u8]) -> String {
    encoding_rs::UTF_8.decode(file).0.into_owned()
}

/// In nanoseconds. The error is the remedy.
pub fn parse_duration(text: &str) -> Result<u64, &'static str> {
    // The Greek letter looks just like the micro sign.
    let text = text.trim().replace('\u{3bc}', "µ");
    let text = if text.strip_prefix('.').is_some_and(|rest| rest.starts_with(char::is_numeric)) {
        format!("0{text}")
    } else {
        text
    };
    // `humantime` reads `1M` as a month, where informer's users mean a megabyte.
    // It also refuses a fraction of a nanosecond, and an exponent.
    let rounded = || {
        let number = text.trim_end_matches(char::is_alphabetic);
        let unit = humantime::parse_duration(&format!("1{}", &text[number.len()..])).ok()?;
        Duration::try_from_secs_f64(number.trim_end().parse::<f64>().ok()? * unit.as_secs_f64()).ok()
    };
    let duration = humantime::parse_duration(&text).ok().or_else(rounded).filter(|_| !text.contains('M'));
    let nanoseconds = duration.and_then(|duration| duration.as_nanos().try_into().ok());
    nanoseconds.ok_or("give a number and a unit, such as 500ns, 10us, 1.5ms or 2s")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_reads_the_same_however_it_was_saved() {
        for file in [&b"a\xc2\xb5"[..], b"\xef\xbb\xbfa\xc2\xb5", b"\xff\xfea\0\xb5\0", b"\xfe\xff\0a\0\xb5"] {
            assert_eq!(decode(file), "aµ");
        }
    }

    #[test]
    fn a_duration_needs_a_unit() {
        for text in [
            "1500000ns",
            "1500us",
            "1500\u{b5}s",
            "1500\u{3bc}s",
            " 1.5 ms ",
            ".0015s",
            "1ms 500us",
            "1.5e3us",
            "0.00150000000000000004s",
        ] {
            assert_eq!(parse_duration(text), Ok(1_500_000), "{text}");
        }
        assert_eq!(["0", "90m", "1.5h"].map(parse_duration), [0, 5_400_000_000_000, 5_400_000_000_000].map(Ok));
        assert_eq!(["0.001h", "0.1234us"].map(parse_duration), [3_600_000_000, 123].map(Ok));
        for text in ["", "10", "ms", ".s", "-1s", "1M", "1MB", "1,5s", "9999999h"] {
            assert!(parse_duration(text).is_err(), "{text}");
        }
    }
}
