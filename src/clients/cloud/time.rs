//! Times as the services write them.

use jiff::Timestamp;
use jiff::fmt::temporal::Pieces;
use jiff::tz::Offset;

/// Several services leave the zone off, and mean UTC.
pub fn timestamp(text: &str) -> Option<Timestamp> {
    let pieces = Pieces::parse(text).ok()?;
    pieces.to_numeric_offset().unwrap_or(Offset::UTC).to_timestamp(pieces.date().to_datetime(pieces.time()?)).ok()
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_time_without_a_zone_is_utc() {
        for text in ["2026-01-02T03:00:00Z", "2026-01-02T03:00:00.000000", "2026-01-02 05:00:00+02:00"] {
            assert_eq!(super::timestamp(text), "2026-01-02T03:00:00Z".parse().ok(), "{text}");
        }
        assert_eq!(super::timestamp("2026-01-02"), None);
    }
}
