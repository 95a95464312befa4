//! Policies: arguments that an operator gives to every queue or exchange whose name matches a pattern.

use std::cmp::Reverse;
use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::arguments::{self, ExchangeOptions};
use super::{ExchangeDef, Pattern, QueueDef, QueueOptions, QueueType, Topology, Vhost};
use crate::base::Name;
use crate::wire::TableBuf;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Policy {
    pub vhost: Name,
    pub kind: PolicyKind,
    pub name: Name,
    pub pattern: Pattern,
    pub apply_to: ApplyTo,
    pub priority: i64,
    /// Arguments, each named without its `x-`.
    pub definition: TableBuf,
}

/// One policy of each kind can apply at a time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum PolicyKind {
    Regular,
    Operator,
}

impl fmt::Display for PolicyKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if *self == Self::Regular { "policy" } else { "operator policy" })
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ApplyTo {
    #[default]
    All,
    Exchanges,
    Queues,
    ClassicQueues,
    QuorumQueues,
    Streams,
}

/// Keys that RabbitMQ and its plugins know, and that change nothing on a lone node. A cluster places queues by
/// three of them.
const INERT_KEYS: [&str; 20] = [
    "dead-letter-strategy",
    "federation-upstream",
    "federation-upstream-pattern",
    "federation-upstream-set",
    "ha-mode",
    "ha-params",
    "ha-promote-on-failure",
    "ha-promote-on-shutdown",
    "ha-sync-batch-size",
    "ha-sync-mode",
    "initial-cluster-size",
    "max-in-memory-bytes",
    "max-in-memory-length",
    "queue-leader-locator",
    "queue-master-locator",
    "queue-mode",
    "queue-version",
    "stream-filter-size-bytes",
    "stream-max-segment-size-bytes",
    "target-group-size",
];

/// Whether a policy key, or an argument without its `x-`, is accepted and has no effect.
pub fn is_inert(key: &[u8]) -> bool {
    INERT_KEYS.iter().any(|inert| inert.as_bytes() == key)
}

impl Policy {
    pub fn check(&self, vhost: &Vhost) -> Result<(), String> {
        let definition = self.definition.as_table();
        if definition.iter().next().is_none() {
            return Err("the definition is empty".to_owned());
        }
        let mut effective = definition.iter().filter(|(key, _)| !is_inert(key));
        effective.try_for_each(|(key, value)| arguments::check_policy_entry(key, value))?;
        let mut names = vhost.queues().map(|def| &def.name).chain(vhost.exchanges().map(|def| &def.name));
        names.try_for_each(|name| self.pattern.try_match(name).map(drop))
    }
}

/// The policies that apply to a queue or an exchange.
#[derive(Clone, Copy, Default)]
pub struct Applied<'a> {
    pub regular: Option<&'a Policy>,
    pub operator: Option<&'a Policy>,
}

impl Applied<'_> {
    /// The two definitions as one. Of two limits the lower holds, and otherwise the operator's value.
    pub fn definition(self) -> TableBuf {
        let [regular, operator] = [self.regular, self.operator].map(|it| it.map(|it| it.definition.as_table()));
        arguments::merge_policies(operator.unwrap_or_default(), regular.unwrap_or_default())
    }
}

impl Vhost {
    /// `reach` is the narrowest kind of target that the object is.
    fn applied(&self, name: &[u8], reach: ApplyTo) -> Applied<'_> {
        let reaches = |to| to == ApplyTo::All || to == reach || (to == ApplyTo::Queues && reach != ApplyTo::Exchanges);
        let first = |kind| {
            let found =
                self.policies.iter().find(|it| it.kind == kind && reaches(it.apply_to) && it.pattern.matches(name));
            found.map(Arc::as_ref)
        };
        Applied { regular: first(PolicyKind::Regular), operator: first(PolicyKind::Operator) }
    }

    pub fn queue_policies(&self, name: &[u8], kind: QueueType) -> Applied<'_> {
        let reach = match kind {
            QueueType::Classic => ApplyTo::ClassicQueues,
            QueueType::Quorum => ApplyTo::QuorumQueues,
            QueueType::Stream => ApplyTo::Streams,
        };
        self.applied(name, reach)
    }

    pub fn exchange_policies(&self, name: &[u8]) -> Applied<'_> {
        if name.is_empty() { Applied::default() } else { self.applied(name, ApplyTo::Exchanges) }
    }

    pub(super) fn exchange_options(&self, def: &ExchangeDef) -> ExchangeOptions {
        ExchangeOptions::under(def, self.exchange_policies(&def.name).definition().as_table())
    }

    pub(super) fn replace_policy(&mut self, kind: PolicyKind, name: &Name, new: Option<&Arc<Policy>>) {
        let old = self.policies.iter().position(|it| it.kind == kind && it.name == *name);
        let old = old.map(|at| self.policies.remove(at));
        self.policies.extend(new.cloned());
        self.policies.sort_by_key(|it| (Reverse(it.priority), it.name.clone()));
        let changed = old.iter().chain(new).filter(|it| matches!(it.apply_to, ApplyTo::All | ApplyTo::Exchanges));
        let touched = changed.flat_map(|policy| self.exchanges().filter(|def| policy.pattern.matches(&def.name)));
        let fresh: Vec<_> = touched.map(|def| (def.name.clone(), self.exchange_options(def))).collect();
        for (name, options) in fresh {
            self.exchanges.entry(name).and_modify(|exchange| exchange.options = options);
        }
    }
}

impl Topology {
    /// The options that are in force on a queue: its arguments, and what its policies add.
    pub fn queue_options(&self, def: &QueueDef) -> QueueOptions {
        let own = QueueOptions::of(def).unwrap_or_default();
        let Some(vhost) = self.vhosts.get(&def.vhost).filter(|vhost| !vhost.policies.is_empty()) else { return own };
        // The holder of a delayed exchange is in no directory, and no policy is meant for it.
        if vhost.exchange(&def.name).is_ok_and(|exchange| exchange.holder == Some(def.id)) {
            return own;
        }
        let definition = vhost.queue_policies(&def.name, own.kind).definition();
        own.under(def, definition.as_table())
    }
}
