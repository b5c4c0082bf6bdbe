use std::time::Duration;

use jiff::{Span, SpanRelativeTo, Unit};

/// Keeps every deadline far from where adding it to the clock would overflow.
const MAX_SECONDS: u64 = 3650 * 86_400;

/// Reads `90m`, `1h30m`, `45s`, `2d`, or a bare number of seconds.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    let invalid = || format!("{text:?} is not a duration; write it like 45s, 90m, 1h30m or 2d");
    let whole = |span: Span| span.total((Unit::Second, SpanRelativeTo::days_are_24_hours())).ok();
    let spelt = || text.trim().parse().ok().and_then(whole).filter(|seconds| *seconds >= 0.0 && seconds.fract() == 0.0);
    let seconds = text.trim().parse().ok().or_else(|| Some(spelt()? as u64)).ok_or_else(invalid)?;
    if seconds > MAX_SECONDS {
        return Err(format!("{text:?} is too long a duration; the most is 3650d"));
    }
    Ok(Duration::from_secs(seconds))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_every_unit_and_sums_them() {
        for (text, seconds) in
            [("90m", 5400), ("1h30m", 5400), ("1h 30m", 5400), ("45s", 45), ("2d", 172_800), ("7", 7), ("1.5h", 5400)]
        {
            assert_eq!(parse_duration(text), Ok(Duration::from_secs(seconds)), "{text}");
        }
    }

    #[test]
    fn refuses_what_is_unclear_or_endless() {
        for text in ["", "m", "1h30", "-5s", "5ms", "5é", "99999999999999999999s", "9999999999999999d"] {
            assert!(parse_duration(text).is_err(), "{text}");
        }
    }
}
