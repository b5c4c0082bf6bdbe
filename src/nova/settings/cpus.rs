//! Nova's notation for a set of CPUs, such as `4-12,^8,15`.

use std::collections::BTreeSet;
use std::fmt;

/// The most CPUs that Linux can be built for.
const CPU_LIMIT: u16 = 8192;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct CpuSet(BTreeSet<u16>);

impl CpuSet {
    pub fn parse(text: &str) -> Option<Self> {
        let (mut included, mut excluded) = (BTreeSet::new(), BTreeSet::new());
        for rule in text.split(',').map(str::trim) {
            let (set, range) = match rule.strip_prefix('^') {
                Some(range) => (&mut excluded, range),
                None => (&mut included, rule),
            };
            let (first, last) = range.split_once('-').unwrap_or((range, range));
            let (first, last): (u16, u16) = (first.trim().parse().ok()?, last.trim().parse().ok()?);
            if first > last || last >= CPU_LIMIT {
                return None;
            }
            set.extend(first..=last);
        }
        Self::unless_empty(&included - &excluded)
    }

    pub fn overlap(&self, other: &Self) -> Option<Self> {
        Self::unless_empty(&self.0 & &other.0)
    }

    fn unless_empty(cpus: BTreeSet<u16>) -> Option<Self> {
        (!cpus.is_empty()).then_some(Self(cpus))
    }
}

/// Ranges without exclusions, which the kernel reads as well as Nova.
impl fmt::Display for CpuSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let cpus: Vec<u16> = self.0.iter().copied().collect();
        let ranges = cpus.chunk_by(|a, b| a + 1 == *b).filter_map(|run| match run {
            [only] => Some(only.to_string()),
            [first, .., last] => Some(format!("{first}-{last}")),
            [] => None,
        });
        f.write_str(&ranges.collect::<Vec<_>>().join(","))
    }
}

#[cfg(test)]
mod tests {
    use super::CpuSet;

    #[test]
    fn exclusions_are_resolved_for_the_kernel() {
        let normal = |text| CpuSet::parse(text).map(|set| set.to_string());
        assert_eq!(normal("4-12,^8,15").as_deref(), Some("4-7,9-12,15"));
        assert_eq!(normal("^2-3, 0 - 5").as_deref(), Some("0-1,4-5"));
        for bad in ["", "7-4", "a", "1,", "^1", "-1", "0-65535"] {
            assert_eq!(normal(bad), None, "{bad}");
        }
    }
}
