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
    /// Where a binding's rule is in each list that has it. `None` stands for `unconditional`.
    places: Map<(Option<u64>, Arc<Binding>), usize>,
}

impl HeaderIndex {
    pub fn new(hasher: Hasher) -> Self {
        let (by_condition, places) = (Map::with_hasher(hasher.clone()), Map::with_hasher(hasher));
        Self { by_condition, unconditional: Vec::new(), places }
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

    /// The lists that a binding's rule may be in.
    fn lists(&self, mode: Mode, binding: &Binding) -> Vec<Option<u64>> {
        let hashes: Vec<_> = mode.conditions(binding).map(|(name, value)| Some(self.hash(name, value))).collect();
        if mode.all && hashes.is_empty() { vec![None] } else { hashes }
    }

    pub(super) fn insert(&mut self, binding: &Arc<Binding>, target: &Target) {
        let Ok(mode) = Mode::of(binding) else { return };
        let mut lists = self.lists(mode, binding);
        if mode.all {
            lists.sort_by_key(|list| list.and_then(|hash| self.by_condition.get(&hash)).map_or(0, Vec::len));
            lists.truncate(1);
        }
        for list in lists {
            let rules = list.map_or(&mut self.unconditional, |hash| self.by_condition.entry(hash).or_default());
            self.places.entry((list, binding.clone())).or_insert_with(|| {
                rules.push(Rule { binding: binding.clone(), mode, target: target.clone() });
                rules.len() - 1
            });
        }
    }

    pub(super) fn remove(&mut self, binding: &Arc<Binding>) {
        let Ok(mode) = Mode::of(binding) else { return };
        for list in self.lists(mode, binding) {
            let Some(at) = self.places.remove(&(list, binding.clone())) else { continue };
            let rules = list.map_or(&mut self.unconditional, |hash| self.by_condition.entry(hash).or_default());
            rules.swap_remove(at);
            self.places.extend(rules.get(at).map(|moved| ((list, moved.binding.clone()), at)));
            if let Some(hash) = list.filter(|_| rules.is_empty()) {
                self.by_condition.remove(&hash);
            }
        }
    }

    pub(super) fn matches(&self, headers: Table<'_>, found: impl FnMut(&Target)) {
        let hashes = headers.iter().flat_map(|(name, value)| [self.hash(name, value), self.hash(name, Value::Void)]);
        let mut hit: smallvec::SmallVec<u64, 8> = hashes.filter(|hash| self.by_condition.contains_key(hash)).collect();
        // A header that is repeated must not have its rules tried again.
        hit.sort_unstable();
        hit.dedup();
        let likely = hit.iter().flat_map(|hash| &self.by_condition[hash]).filter(|rule| rule.matches(headers));
        likely.chain(&self.unconditional).map(|rule| &rule.target).for_each(found);
    }
}
