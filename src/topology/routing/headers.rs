//! The bindings of a headers exchange, indexed by their conditions so that a message meets only likely ones.

use std::hash::{BuildHasher, Hash, Hasher as _};
use std::sync::Arc;

use super::Target;
use crate::base::{Hasher, Map};
use crate::topology::Binding;
use crate::wire::{Table, Value};

/// The value of `x-match`.
#[derive(Clone, Copy)]
pub struct Mode {
    all: bool,
    with_x: bool,
}

impl Mode {
    pub fn of(binding: &Binding) -> Result<Self, String> {
        let value = binding.arguments.as_table().get("x-match").unwrap_or(Value::Text(b"all"));
        match value.text() {
            Some(b"all") => Ok(Self { all: true, with_x: false }),
            Some(b"any") => Ok(Self { all: false, with_x: false }),
            Some(b"all-with-x") => Ok(Self { all: true, with_x: true }),
            Some(b"any-with-x") => Ok(Self { all: false, with_x: true }),
            _ => Err(format!("Invalid x-match field value {value}; expected all, any, all-with-x, or any-with-x")),
        }
    }

    fn conditions(self, binding: &Binding) -> impl Iterator<Item = (&[u8], Value<'_>)> {
        let counts = move |name: &[u8]| name != b"x-match" && (self.with_x || !name.starts_with(b"x-"));
        binding.arguments.as_table().iter().filter(move |(name, _)| counts(name))
    }
}

#[derive(Clone)]
struct Rule {
    binding: Arc<Binding>,
    mode: Mode,
    target: Target,
}

impl Rule {
    fn matches(&self, headers: Table<'_>) -> bool {
        let holds = |(name, wanted): (&[u8], Value<'_>)| {
            headers.get(name).is_some_and(|given| wanted == Value::Void || wanted.widened() == given.widened())
        };
        let mut conditions = self.mode.conditions(&self.binding);
        if self.mode.all { conditions.all(holds) } else { conditions.any(holds) }
    }
}

#[derive(Clone)]
pub struct HeaderIndex {
    /// An `any` rule is under each of its conditions, and an `all` rule under its rarest.
    by_condition: Map<u64, Vec<Rule>>,
    /// The `all` rules that have no conditions.
    unconditional: Vec<Rule>,
}

impl HeaderIndex {
    pub fn new(hasher: Hasher) -> Self {
        Self { by_condition: Map::with_hasher(hasher), unconditional: Vec::new() }
    }

    fn hash(&self, name: &[u8], value: Value<'_>) -> u64 {
        let mut state = self.by_condition.hasher().build_hasher();
        name.hash(&mut state);
        match value.widened() {
            Value::Text(text) => text.hash(&mut state),
            Value::I64(number) => number.hash(&mut state),
            other => std::mem::discriminant(&other).hash(&mut state),
        }
        state.finish()
    }

    fn hashes(&self, mode: Mode, binding: &Binding) -> Vec<u64> {
        mode.conditions(binding).map(|(name, value)| self.hash(name, value)).collect()
    }

    pub(super) fn insert(&mut self, binding: &Arc<Binding>, target: &Target) {
        let Ok(mode) = Mode::of(binding) else { return };
        let rule = Rule { binding: binding.clone(), mode, target: target.clone() };
        let mut hashes = self.hashes(mode, binding);
        if mode.all {
            hashes.sort_by_key(|hash| self.by_condition.get(hash).map_or(0, Vec::len));
            hashes.truncate(1);
            self.unconditional.extend(hashes.is_empty().then(|| rule.clone()));
        }
        hashes.into_iter().for_each(|hash| self.by_condition.entry(hash).or_default().push(rule.clone()));
    }

    pub(super) fn remove(&mut self, binding: &Arc<Binding>) {
        let Ok(mode) = Mode::of(binding) else { return };
        self.unconditional.retain(|rule| rule.binding != *binding);
        for hash in self.hashes(mode, binding) {
            let rules = self.by_condition.entry(hash).or_default();
            rules.retain(|rule| rule.binding != *binding);
            if rules.is_empty() {
                self.by_condition.remove(&hash);
            }
        }
    }

    pub(super) fn matches(&self, headers: Table<'_>, found: impl FnMut(&Target)) {
        let hashes = headers.iter().flat_map(|(name, value)| [self.hash(name, value), self.hash(name, Value::Void)]);
        let mut hit: smallvec::SmallVec<[u64; 8]> =
            hashes.filter(|hash| self.by_condition.contains_key(hash)).collect();
        // A header that is repeated must not have its rules tried again.
        hit.sort_unstable();
        hit.dedup();
        let likely = hit.iter().flat_map(|hash| &self.by_condition[hash]).filter(|rule| rule.matches(headers));
        likely.chain(&self.unconditional).map(|rule| &rule.target).for_each(found);
    }
}
