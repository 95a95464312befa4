//! The arguments of queues, and the rules of each type of queue.

use std::fmt;

use serde::{Deserialize, Serialize};

use self::QueueType::{Classic, Quorum, Stream};
use super::values::{at_least, flag, integer, interval, name, one_of, within};
use super::{Argument, ByPolicy, apply_policy, parse};
use crate::base::Name;
use crate::base::limits::QUORUM_DELIVERY_LIMIT;
use crate::topology::QueueDef;
use crate::wire::{Code, Error, Table, Value};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum QueueType {
    #[default]
    Classic,
    Quorum,
    Stream,
}

const TYPES: &[(&str, QueueType)] = &[("classic", Classic), ("quorum", Quorum), ("stream", Stream)];

impl fmt::Display for QueueType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        TYPES[*self as usize].0.fmt(f)
    }
}

/// What a full queue does with a new message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Overflow {
    DropHead,
    RejectPublish,
    RejectPublishDlx,
}

const OVERFLOWS: &[(&str, Overflow)] = &[
    ("drop-head", Overflow::DropHead),
    ("reject-publish", Overflow::RejectPublish),
    ("reject-publish-dlx", Overflow::RejectPublishDlx),
];

/// Which requeued messages wait before they are delivered again.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum RetryKind {
    #[default]
    Disabled,
    All,
    Failed,
    Returned,
}

const RETRY_KINDS: &[(&str, RetryKind)] = &[
    ("disabled", RetryKind::Disabled),
    ("all", RetryKind::All),
    ("failed", RetryKind::Failed),
    ("returned", RetryKind::Returned),
];

/// What a queue's arguments ask for.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct QueueOptions {
    pub kind: QueueType,
    pub message_ttl_ms: Option<u64>,
    pub expires_ms: Option<u64>,
    pub max_length: Option<u64>,
    pub max_length_bytes: Option<u64>,
    pub max_age_ms: Option<u64>,
    pub overflow: Option<Overflow>,
    pub dead_letter_exchange: Option<Name>,
    pub dead_letter_key: Option<Name>,
    pub max_priority: Option<u8>,
    pub single_active_consumer: Option<bool>,
    pub consumer_timeout_ms: Option<u64>,
    /// A negative one is no limit.
    pub delivery_limit: Option<i64>,
    pub retry: RetryKind,
    pub retry_min_ms: Option<u64>,
    pub retry_max_ms: Option<u64>,
    pub retry_multiplier: Option<f64>,
    pub deduplicate: bool,
    pub cache_ttl_ms: Option<u64>,
    pub cache_size: Option<u64>,
    pub group_header: Option<Name>,
}

type Set = fn(&mut QueueOptions, Value<'_>) -> Result<(), String>;

const fn argument(name: &'static str, takers: &'static [QueueType], set: Set) -> Argument<QueueOptions> {
    Argument { name, takers, set, policy: ByPolicy::Supplied }
}

const ALL: &[QueueType] = &[Classic, Quorum, Stream];
const QUEUES: &[QueueType] = &[Classic, Quorum];

pub(super) const ARGUMENTS: &[Argument<QueueOptions>] = &[
    argument("x-queue-type", ALL, |to, value| one_of(value, TYPES).map(|it| to.kind = it)).fixed(),
    argument("x-message-ttl", QUEUES, |to, value| at_least(0, value).map(|it| to.message_ttl_ms = Some(it))).capped(),
    argument("x-expires", QUEUES, |to, value| at_least(1, value).map(|it| to.expires_ms = Some(it))).capped(),
    argument("x-max-length", QUEUES, |to, value| at_least(0, value).map(|it| to.max_length = Some(it))).capped(),
    argument("x-max-length-bytes", ALL, |to, value| at_least(0, value).map(|it| to.max_length_bytes = Some(it)))
        .capped(),
    argument("x-max-age", ALL, |to, value| interval(value).map(|it| to.max_age_ms = Some(it))).capped(),
    argument("x-overflow", QUEUES, |to, value| one_of(value, OVERFLOWS).map(|it| to.overflow = Some(it))),
    argument("x-dead-letter-exchange", QUEUES, |to, value| name(value).map(|it| to.dead_letter_exchange = Some(it))),
    argument("x-dead-letter-routing-key", QUEUES, |to, value| name(value).map(|it| to.dead_letter_key = Some(it))),
    argument("x-max-priority", &[Classic], |to, value| {
        within(value, 0..=255).map(|it| to.max_priority = Some(it as u8))
    })
    .fixed(),
    argument("x-queue-mode", &[Classic], |_, value| one_of(value, &[("default", ()), ("lazy", ())])),
    argument("x-single-active-consumer", QUEUES, |to, value| {
        flag(value).map(|it| to.single_active_consumer = Some(it))
    }),
    argument("x-consumer-timeout", ALL, |to, value| at_least(1, value).map(|it| to.consumer_timeout_ms = Some(it)))
        .capped(),
    argument("x-delivery-limit", QUEUES, |to, value| integer(value).map(|it| to.delivery_limit = Some(it))).capped(),
    argument("x-delayed-retry-type", QUEUES, |to, value| one_of(value, RETRY_KINDS).map(|it| to.retry = it)),
    argument("x-delayed-retry-min", QUEUES, |to, value| at_least(0, value).map(|it| to.retry_min_ms = Some(it))),
    argument("x-delayed-retry-max", QUEUES, |to, value| at_least(0, value).map(|it| to.retry_max_ms = Some(it))),
    argument("x-delayed-retry-multiplier", QUEUES, |to, value| factor(value).map(|it| to.retry_multiplier = Some(it))),
    argument("x-message-deduplication", QUEUES, |to, value| flag(value).map(|it| to.deduplicate = it)),
    argument("x-cache-ttl", QUEUES, |to, value| at_least(1, value).map(|it| to.cache_ttl_ms = Some(it))).capped(),
    argument("x-cache-size", QUEUES, |to, value| at_least(1, value).map(|it| to.cache_size = Some(it))).capped(),
    argument("x-group-header", QUEUES, |to, value| name(value).map(|it| to.group_header = Some(it))),
];

fn factor(value: Value<'_>) -> Result<f64, String> {
    match value.widened() {
        Value::I64(factor @ 1..) => Ok(factor as f64),
        Value::F64(factor) if factor >= 1.0 && factor.is_finite() => Ok(factor),
        _ => Err(format!("expected a number of at least 1, got the {} '{value}'", value.type_name())),
    }
}

impl QueueOptions {
    pub fn of(def: &QueueDef) -> Result<Self, Error> {
        let (resource, given) = (def.resource(), def.arguments.as_table());
        let options = parse(ARGUMENTS, resource, given)?;
        let kind = options.kind;
        if let Some(alien) = ARGUMENTS.iter().find(|it| !it.takers.contains(&kind) && given.get(it.name).is_some()) {
            return Err(resource.invalid_argument(alien.name, format_args!("a {kind} queue does not take it")));
        }
        if let Some((argument, reason)) = options.contradiction() {
            return Err(resource.invalid_argument(argument, reason));
        }
        let flags = [
            (def.owner.is_some(), "exclusive-owner"),
            (def.auto_delete, "auto-delete"),
            (!def.durable, "non-durable"),
            (def.name.starts_with(b"amq."), "server-named"),
        ];
        match flags.iter().find(|(set, _)| *set && kind != Classic) {
            Some((_, flag)) => {
                Err(Code::PreconditionFailed.because(format_args!("invalid property '{flag}' for {resource}")))
            }
            None => Ok(options),
        }
    }

    /// These options, which are those of `def`, with what a policy adds for this type of queue.
    pub(in crate::topology) fn under(mut self, def: &QueueDef, policy: Table<'_>) -> Self {
        let kind = self.kind;
        apply_policy(
            ARGUMENTS.iter().filter(|it| it.takers.contains(&kind)),
            &mut self,
            def.arguments.as_table(),
            policy,
        );
        self.group_header.take_if(|_| self.max_priority.is_some_and(|max| max > 0));
        self
    }

    fn contradiction(&self) -> Option<(&'static str, &'static str)> {
        if self.dead_letter_key.is_some() && self.dead_letter_exchange.is_none() {
            Some(("x-dead-letter-routing-key", "it needs x-dead-letter-exchange"))
        } else if self.retry != RetryKind::Disabled && self.retry_min_ms.is_none() {
            Some(("x-delayed-retry-type", "it needs x-delayed-retry-min"))
        } else if self.retry_max_ms.is_some() && self.retry_max_ms < self.retry_min_ms {
            Some(("x-delayed-retry-max", "it is less than x-delayed-retry-min"))
        } else if self.group_header.is_some() && self.max_priority.is_some_and(|max| max > 0) {
            Some(("x-group-header", "it cannot be combined with x-max-priority, which changes the order"))
        } else {
            None
        }
    }

    /// How often a message may come back before it is dead.
    pub fn returns_max(&self) -> Option<u64> {
        let default = (self.kind == Quorum).then_some(QUORUM_DELIVERY_LIMIT);
        self.delivery_limit.map_or(default, |limit| limit.try_into().ok())
    }

    /// How long a message waits after its `returns`th return, which is a failure or a plain requeue.
    pub fn retry_wait_ms(&self, returns: u64, failed: bool) -> u64 {
        let waits =
            [RetryKind::All, if failed { RetryKind::Failed } else { RetryKind::Returned }].contains(&self.retry);
        let factor = self.retry_multiplier.map_or(returns as f64, |base| base.powf(returns as f64 - 1.0));
        let wait_ms = self.retry_min_ms.filter(|_| waits).map_or(0, |min_ms| (min_ms as f64 * factor) as u64);
        wait_ms.min(self.retry_max_ms.unwrap_or(u64::MAX))
    }
}
