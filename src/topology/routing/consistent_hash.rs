//! The `x-consistent-hash` exchange: each key goes to one destination, chosen by weight.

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
    weights: Vec<(Target, u32)>,
    /// Where the buckets of each destination end.
    ends: Vec<u64>,
}

impl Ring {
    pub(super) fn insert(&mut self, binding: &Binding, target: Target) {
        let entry = (target, weight(binding).unwrap_or(1));
        self.weights.insert(self.weights.partition_point(|other| *other < entry), entry);
        self.count_buckets();
    }

    pub(super) fn remove(&mut self, binding: &Binding, target: &Target) {
        if let Ok(at) = self.weights.binary_search(&(target.clone(), weight(binding).unwrap_or(1))) {
            self.weights.remove(at);
        }
        self.count_buckets();
    }

    /// A destination that is bound twice counts once.
    fn count_buckets(&mut self) {
        self.ends.clear();
        let (mut end, mut previous) = (0, None);
        for (target, weight) in &self.weights {
            end += if previous.replace(target) == Some(target) { 0 } else { u64::from(*weight) };
            self.ends.push(end);
        }
    }

    pub(super) fn pick(&self, options: &ExchangeOptions, key: &[u8], properties: &Properties<'_>) -> Option<&Target> {
        let value = match (&options.hash_header, options.hash_property) {
            (Some(header), _) => properties.headers.and_then(|headers| headers.get(&**header)),
            (_, Some(HashedProperty::CorrelationId)) => properties.correlation_id.map(Value::Text),
            (_, Some(HashedProperty::MessageId)) => properties.message_id.map(Value::Text),
            (_, Some(HashedProperty::Timestamp)) => properties.timestamp.map(Value::Timestamp),
            (None, None) => Some(Value::Text(key)),
        };
        let bucket = jump_hash(stable_hash(&value.unwrap_or(Value::Void).identity()), *self.ends.last()?);
        Some(&self.weights[self.ends.partition_point(|end| *end <= bucket)].0)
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
