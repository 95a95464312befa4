//! The `x-consistent-hash` exchange: each key goes to one destination, chosen by weight.

use std::collections::BTreeSet;
use std::sync::{Arc, OnceLock};

use super::Target;
use crate::base::stable_hash;
use crate::topology::arguments::HashedProperty;
use crate::topology::{Binding, ExchangeOptions};
use crate::wire::{Properties, Value};

pub fn weight(binding: &Binding) -> Result<u32, String> {
    let parsed = str::from_utf8(&binding.key).ok().and_then(|text| text.parse().ok());
    parsed
        .filter(|weight| *weight > 0)
        .ok_or_else(|| format!("The binding key must be a positive integer: {}", binding.key))
}

/// Destinations in the order of their identifiers, so that the choice is the same after a restart, and a new
/// queue takes keys from the others without moving any between them.
#[derive(Clone, Default)]
pub struct Ring {
    weights: BTreeSet<(Target, u32, Arc<Binding>)>,
    /// Where the buckets of each destination end. The first message after a change counts them.
    ends: OnceLock<Vec<(u64, Target)>>,
}

impl Ring {
    pub(super) fn insert(&mut self, binding: &Arc<Binding>, target: Target) {
        self.weights.insert((target, weight(binding).unwrap_or(1), binding.clone()));
        self.ends.take();
    }

    pub(super) fn remove(&mut self, binding: &Arc<Binding>, target: &Target) {
        self.weights.remove(&(target.clone(), weight(binding).unwrap_or(1), binding.clone()));
        self.ends.take();
    }

    /// A destination that is bound twice counts once.
    fn count_buckets(&self) -> Vec<(u64, Target)> {
        let mut ends: Vec<(u64, Target)> = Vec::new();
        for (target, weight, _) in &self.weights {
            if ends.last().is_none_or(|(_, previous)| previous != target) {
                ends.push((ends.last().map_or(0, |(end, _)| *end) + u64::from(*weight), target.clone()));
            }
        }
        ends
    }

    pub(super) fn pick(&self, options: &ExchangeOptions, key: &[u8], properties: &Properties<'_>) -> Option<&Target> {
        let value = match (&options.hash_header, options.hash_property) {
            (Some(header), _) => properties.headers.and_then(|headers| headers.get(&**header)),
            (_, Some(HashedProperty::CorrelationId)) => properties.correlation_id.map(Value::Text),
            (_, Some(HashedProperty::MessageId)) => properties.message_id.map(Value::Text),
            (_, Some(HashedProperty::Timestamp)) => properties.timestamp.map(Value::Timestamp),
            (None, None) => Some(Value::Text(key)),
        };
        let ends = self.ends.get_or_init(|| self.count_buckets());
        let bucket = jump_hash(stable_hash(&value.unwrap_or(Value::Void).identity()), ends.last()?.0);
        Some(&ends[ends.partition_point(|(end, _)| *end <= bucket)].1)
    }
}

/// Lamping and Veach's jump consistent hash.
fn jump_hash(mut key: u64, buckets: u64) -> u64 {
    let mut bucket = 0;
    loop {
        key = key.wrapping_mul(2_862_933_555_777_941_757).wrapping_add(1);
        let next = ((bucket + 1) as f64 * (f64::from(1u32 << 31) / ((key >> 33) + 1) as f64)) as u64;
        if next >= buckets {
            return bucket;
        }
        bucket = next;
    }
}
