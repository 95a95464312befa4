//! A set of numbers kept as ranges, for sets that are mostly one run with a few holes.

use std::collections::BTreeMap;
use std::ops::Range;

use serde::{Deserialize, Serialize};

/// The highest range is held inline, so a set without holes touches no heap.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(from = "Vec<Range<u64>>", into = "Vec<Range<u64>>")]
pub struct RangeSet {
    /// Start by end, so that taking from the front of a range changes no key.
    earlier: BTreeMap<u64, u64>,
    /// Empty only when the whole set is.
    last: Range<u64>,
    len: u64,
}

impl RangeSet {
    pub fn len(&self) -> u64 {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub fn iter(&self) -> impl Iterator<Item = Range<u64>> + '_ {
        self.earlier.iter().map(|(&end, &start)| start..end).chain((!self.is_empty()).then(|| self.last.clone()))
    }

    pub fn first(&self) -> Option<Range<u64>> {
        self.first_within(0..u64::MAX)
    }

    pub fn contains(&self, number: u64) -> bool {
        self.first_ending_after(number).contains(&number)
    }

    /// The lowest stretch of members inside `bounds`.
    pub fn first_within(&self, bounds: Range<u64>) -> Option<Range<u64>> {
        let found = self.first_ending_after(bounds.start);
        Some(found.start.max(bounds.start)..found.end.min(bounds.end)).filter(|common| !common.is_empty())
    }

    /// The stretches of members inside `bounds`, in order.
    pub fn within(&self, mut bounds: Range<u64>) -> impl Iterator<Item = Range<u64>> + '_ {
        std::iter::from_fn(move || self.first_within(bounds.clone()).inspect(|found| bounds.start = found.end))
    }

    /// Falls back on the last range, which may end too early or be empty.
    fn first_ending_after(&self, at: u64) -> Range<u64> {
        if self.earlier.is_empty() || at >= self.last.start {
            return self.last.clone();
        }
        self.earlier.range(at + 1..).next().map_or_else(|| self.last.clone(), |(&end, &start)| start..end)
    }

    /// Adds numbers of which none is a member yet.
    pub fn insert(&mut self, mut range: Range<u64>) {
        debug_assert!(self.first_within(range.clone()).is_none());
        if range.is_empty() {
            return;
        }
        self.len += range.end - range.start;
        if self.last.is_empty() {
            self.last = range;
        } else if range.start == self.last.end {
            self.last.end = range.end;
        } else if range.start > self.last.end {
            let before = std::mem::replace(&mut self.last, range);
            self.earlier.insert(before.end, before.start);
        } else {
            range.start = self.earlier.remove(&range.start).unwrap_or(range.start);
            match self.earlier.range_mut(range.end..).next() {
                Some((_, start)) if *start == range.end => *start = range.start,
                None if self.last.start == range.end => self.last.start = range.start,
                _ => drop(self.earlier.insert(range.end, range.start)),
            }
        }
    }

    /// Adds numbers of which some may be members already.
    pub fn include(&mut self, range: Range<u64>) {
        self.remove(range.clone());
        self.insert(range);
    }

    /// Takes out the lowest stretch of members inside `bounds`.
    pub fn take_within(&mut self, bounds: Range<u64>) -> Option<Range<u64>> {
        let found = self.first_ending_after(bounds.start);
        let taken = found.start.max(bounds.start)..found.end.min(bounds.end);
        if taken.is_empty() {
            return None;
        }
        self.len -= taken.end - taken.start;
        if found.start < taken.start {
            self.earlier.insert(taken.start, found.start);
        }
        match (found.end == self.last.end, taken.end < found.end) {
            (true, true) => self.last.start = taken.end,
            (true, false) => self.last = self.earlier.pop_last().map_or(0..0, |(end, start)| start..end),
            (false, true) => drop(self.earlier.insert(found.end, taken.end)),
            (false, false) => drop(self.earlier.remove(&found.end)),
        }
        Some(taken)
    }

    /// Takes out every member inside `bounds`.
    pub fn remove(&mut self, bounds: Range<u64>) {
        while self.take_within(bounds.clone()).is_some_and(|taken| taken.end < bounds.end) {}
    }
}

impl FromIterator<Range<u64>> for RangeSet {
    fn from_iter<I: IntoIterator<Item = Range<u64>>>(disjoint: I) -> Self {
        let mut set = Self::default();
        disjoint.into_iter().for_each(|range| set.insert(range));
        set
    }
}

impl From<Vec<Range<u64>>> for RangeSet {
    fn from(disjoint: Vec<Range<u64>>) -> Self {
        disjoint.into_iter().collect()
    }
}

impl From<RangeSet> for Vec<Range<u64>> {
    fn from(set: RangeSet) -> Self {
        set.iter().collect()
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn agrees_with_a_plain_set_and_keeps_ranges_maximal() {
        for seed in 0..200 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let (mut set, mut model) = (RangeSet::default(), BTreeSet::new());
            for _ in 0..200 {
                let start = rng.u64(0..60);
                let range = start..start + rng.u64(0..8);
                if rng.u8(0..3) == 0 {
                    set.remove(range.clone());
                    model.retain(|n| !range.contains(n));
                } else if model.range(range.clone()).next().is_none() {
                    set.insert(range.clone());
                    model.extend(range);
                }
                assert!(set.iter().flatten().eq(model.iter().copied()), "seed {seed}");
                assert!(set.within(10..30).flatten().eq(model.range(10..30).copied()), "seed {seed}");
                assert_eq!(set.len(), model.len() as u64);
                assert_eq!(set.iter().count(), model.iter().filter(|&&n| !model.contains(&(n + 1))).count());
            }
        }
    }
}
