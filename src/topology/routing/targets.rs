//! Where some bindings lead.

use std::collections::BTreeMap;

use smallvec::SmallVec;

use crate::base::{Name, QueueId};

/// Past this many, a sorted list would make each change slow.
const LISTED_MAX: usize = 256;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Target {
    Queue(QueueId),
    Exchange(Name),
}

/// A target stays until it has been removed as often as it was inserted.
#[derive(Clone, Default)]
pub struct Targets {
    listed: SmallVec<Target, 1>,
    #[expect(clippy::box_collection, reason = "nearly all have none, and there may be millions")]
    others: Option<Box<BTreeMap<Target, u32>>>,
}

impl Targets {
    pub fn insert(&mut self, target: Target) {
        if self.listed.len() < LISTED_MAX {
            self.listed.insert(self.listed.partition_point(|other| *other <= target), target);
        } else {
            *self.others.get_or_insert_default().entry(target).or_default() += 1;
        }
    }

    pub fn remove(&mut self, target: &Target) {
        if let Ok(at) = self.listed.binary_search(target) {
            self.listed.remove(at);
        } else if let Some(others) = &mut self.others {
            let is_last = |count: &mut u32| std::mem::replace(count, *count - 1) == 1;
            others.extract_if(target..=target, |_, count| is_last(count)).for_each(drop);
            self.others.take_if(|others| others.is_empty());
        }
    }

    pub fn is_empty(&self) -> bool {
        self.listed.is_empty() && self.others.is_none()
    }

    #[inline]
    pub fn iter(&self) -> impl Iterator<Item = &Target> {
        self.listed.iter().chain(self.others.iter().flat_map(|others| others.keys()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_target_bound_twice_stays_until_its_second_removal_however_many_there_are() {
        let (mut targets, all) = (Targets::default(), (0..3 * LISTED_MAX as u64).map(|id| Target::Queue(QueueId(id))));
        all.clone().chain(all.clone()).for_each(|target| targets.insert(target));
        all.clone().for_each(|target| targets.remove(&target));
        assert!(all.clone().all(|target| targets.iter().any(|other| *other == target)));
        all.for_each(|target| targets.remove(&target));
        assert!(targets.is_empty());
    }
}
