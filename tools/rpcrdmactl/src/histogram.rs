// SPDX-License-Identifier: GPL-2.0

//! The key `latency_us`.

use crate::connections::Row;
use std::{collections::BTreeMap, fmt};

/// The bound of the last bucket that has one.
const LAST_BOUND: u64 = 1 << 26;

/// The calls in each bucket, by its bound in microseconds. The last one's is `u64::MAX`.
#[derive(Clone, Debug, Default)]
pub struct Histogram(BTreeMap<u64, u64>);

/// The bound of the bucket before this one. They go 8, 12, 16, 24, 32 and so on.
fn floor(bound: u64) -> u64 {
    match bound {
        ..=8 => 0,
        u64::MAX => LAST_BOUND,
        _ if bound.is_power_of_two() => bound / 4 * 3,
        _ => bound / 3 * 2,
    }
}

impl Histogram {
    pub fn of(row: &Row) -> Self {
        let bucket = |text: &str| {
            let (bound, count) = text.split_once(':')?;
            let bound = if bound == "inf" {
                u64::MAX
            } else {
                bound.parse().ok()?
            };
            Some((bound, count.parse().ok()?))
        };
        let text = row.get("latency_us").as_str().unwrap_or("");
        Self(text.split(',').filter_map(bucket).collect())
    }

    pub fn add(&mut self, other: &Self) {
        for (bound, count) in &other.0 {
            *self.0.entry(*bound).or_default() += count;
        }
    }

    pub fn subtract(&mut self, earlier: &Self) {
        self.0.retain(|bound, count| {
            *count = count.saturating_sub(earlier.0.get(bound).copied().unwrap_or(0));
            *count > 0
        });
    }

    /// The calls that took no longer than `bound`, if that is a bucket's.
    pub fn up_to(&self, bound: u64) -> u64 {
        self.0.range(..=bound).map(|(_, count)| count).sum()
    }

    pub fn calls(&self) -> u64 {
        self.up_to(u64::MAX)
    }

    /// The microseconds within which that fraction of the calls ended, taking those in a bucket to
    /// be spread evenly.
    pub fn quantile(&self, fraction: f64) -> Option<f64> {
        let mut left = fraction * self.calls() as f64;
        for (&bound, &count) in &self.0 {
            if left <= count as f64 {
                let (low, high) = (floor(bound) as f64, bound.min(LAST_BOUND) as f64);
                return Some(low + (high - low) * left / count as f64);
            }
            left -= count as f64;
        }
        None
    }
}

impl fmt::Display for Histogram {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let buckets = self.0.iter().map(|(&bound, count)| match bound {
            u64::MAX => format!("inf:{count}"),
            _ => format!("{bound}:{count}"),
        });
        f.write_str(&Vec::from_iter(buckets).join(","))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of(text: &str) -> Histogram {
        Histogram::of(&Row::parse(&format!("latency_us={text}")))
    }

    #[test]
    fn a_quantile_lies_in_its_bucket() {
        let histogram = of("128:80,192:18,inf:2");
        assert_eq!(histogram.quantile(0.5), Some(116.0));
        assert_eq!(histogram.quantile(0.89), Some(160.0));
        assert_eq!(histogram.quantile(0.99), Some(LAST_BOUND as f64));
        assert_eq!(of("8:4").quantile(0.5), Some(4.0));
        assert_eq!(of("-").quantile(0.5), None);
    }

    #[test]
    fn buckets_add_and_subtract() {
        let mut histogram = of("8:1,12:5");
        histogram.add(&of("12:1,inf:2"));
        histogram.subtract(&of("8:1,12:2"));
        assert_eq!(histogram.to_string(), "12:4,inf:2");
        assert_eq!((histogram.up_to(16), histogram.calls()), (4, 6));
    }
}
