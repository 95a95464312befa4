//! A histogram whose buckets end at the powers of a number, cheap enough for the message path.

use std::ops::AddAssign;

const BUCKETS: usize = 32;

#[derive(Clone, Debug, Default)]
pub struct Histogram<const BASE: u64 = 2> {
    /// The last one has no end.
    counts: [u64; BUCKETS],
    pub sum: u64,
}

impl<const BASE: u64> Histogram<BASE> {
    #[inline]
    fn bucket(value: u64) -> usize {
        value.saturating_sub(1).checked_ilog(BASE).map_or(0, |below| below as usize + 1).min(BUCKETS - 1)
    }

    /// Notes `count` observations of `value`.
    #[inline]
    pub fn add(&mut self, value: u64, count: u64) {
        self.counts[Self::bucket(value)] += count;
        self.sum = self.sum.wrapping_add(value.wrapping_mul(count));
    }

    pub fn count(&self) -> u64 {
        self.counts.iter().sum()
    }

    /// How many observations there were up to the end of the bucket that `value` falls in.
    pub fn count_up_to(&self, value: u64) -> u64 {
        self.counts[..=Self::bucket(value)].iter().sum()
    }

    /// How many observations were at most 1, 2, 4 and so on.
    pub fn running_counts(&self) -> [u64; BUCKETS] {
        std::array::from_fn(|power| self.count_up_to(BASE.saturating_pow(power as u32)))
    }
}

impl<const BASE: u64> AddAssign<&Self> for Histogram<BASE> {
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
        let mut histogram = Histogram::<2>::default();
        [0, 1, 2, 1024, 1025, u64::MAX].into_iter().for_each(|value| histogram.add(value, 1));
        assert_eq!([0, 1, 9, 10, 11, 30].map(|power| histogram.count_up_to(1 << power)), [2, 3, 3, 4, 5, 5]);
        assert_eq!(histogram.count(), 6);
    }
}
