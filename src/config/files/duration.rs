use std::time::Duration;

/// Keeps every deadline far from where adding it to the clock would overflow.
const MAX_SECONDS: u64 = 3650 * 86_400;

/// Reads `90m`, `1h30m`, `45s`, `2d`, or a bare number of seconds.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    let invalid = || format!("{text:?} is not a duration; write it like 45s, 90m, 1h30m or 2d");
    let mut rest = text.trim();
    if rest.is_empty() {
        return Err(invalid());
    }
    let mut seconds: u64 = 0;
    while !rest.is_empty() {
        let (digits, tail) = rest.split_at(rest.find(|c: char| !c.is_ascii_digit()).unwrap_or(rest.len()));
        let mut tail = tail.chars();
        let unit = match tail.next() {
            // `1h30` could mean minutes as well, so only a lone number goes without its unit.
            None if digits == text.trim() => 1,
            Some('s') => 1,
            Some('m') => 60,
            Some('h') => 3600,
            Some('d') => 86_400,
            _ => return Err(invalid()),
        };
        let number: u64 = digits.parse().map_err(|_| invalid())?;
        seconds = seconds.saturating_add(number.saturating_mul(unit));
        rest = tail.as_str().trim_start();
    }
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
            [("90m", 5400), ("1h30m", 5400), ("1h 30m", 5400), ("45s", 45), ("2d", 172_800), ("7", 7)]
        {
            assert_eq!(parse_duration(text), Ok(Duration::from_secs(seconds)), "{text}");
        }
    }

    #[test]
    fn refuses_what_is_unclear_or_endless() {
        for text in ["", "m", "1h30", "-5s", "1.5h", "5ms", "5é", "99999999999999999999s", "9999999999999999d"] {
            assert!(parse_duration(text).is_err(), "{text}");
        }
    }
}
