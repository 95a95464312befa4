//! A histogram whose buckets end at the powers of two, cheap enough for the message path.

use std::ops::AddAssign;

const BUCKETS: usize = 32;

#[derive(Clone, Debug, Default)]
pub struct Histogram {
    /// The last one has no end.
    counts: [u64; BUCKETS],
    pub sum: u64,
}

impl Histogram {
    /// Notes `count` observations of `value`.
    #[inline]
    pub fn add(&mut self, value: u64, count: u64) {
        let bucket = (u64::BITS - value.saturating_sub(1).leading_zeros()) as usize;
        self.counts[bucket.min(BUCKETS - 1)] += count;
        self.sum = self.sum.wrapping_add(value.wrapping_mul(count));
    }

    pub fn count(&self) -> u64 {
        self.counts.iter().sum()
    }

    /// How many observations were at most 1, 2, 4 and so on.
    pub fn running_counts(&self) -> [u64; BUCKETS] {
        std::array::from_fn(|power| self.count_up_to(power))
    }

    /// How many observations were at most 2 to this power.
    pub fn count_up_to(&self, power: usize) -> u64 {
        self.counts[..=power].iter().sum()
    }
}

impl AddAssign<&Self> for Histogram {
    fn add_assign(&mut self, other: &Self) {
        self.counts.iter_mut().zip(other.counts).for_each(|(count, more)| *count += more);
        self.sum = self.sum.wrapping_add(other.sum);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bucket_includes_its_end() {
        let mut histogram = Histogram::default();
        [0, 1, 2, 1024, 1025, u64::MAX].into_iter().for_each(|value| histogram.add(value, 1));
        assert_eq!([0, 1, 9, 10, 11, 30].map(|power| histogram.count_up_to(power)), [2, 3, 3, 4, 5, 5]);
        assert_eq!(histogram.count(), 6);
    }
}
