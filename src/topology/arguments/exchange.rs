//! The arguments of exchanges.

use super::values::{name, one_of, text};
use super::{Argument, ByPolicy, apply_policy, parse};
use crate::base::Name;
use crate::topology::{ExchangeDef, ExchangeKind};
use crate::wire::{Error, Table, Value};

/// What an exchange's arguments ask for.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ExchangeOptions {
    pub alternate: Option<Name>,
    pub hash_header: Option<Name>,
    pub hash_property: Option<HashedProperty>,
    /// How an exchange of delayed messages routes them.
    pub delayed_kind: Option<ExchangeKind>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HashedProperty {
    CorrelationId,
    MessageId,
    Timestamp,
}

const HASHED_PROPERTIES: &[(&str, HashedProperty)] = &[
    ("correlation_id", HashedProperty::CorrelationId),
    ("message_id", HashedProperty::MessageId),
    ("timestamp", HashedProperty::Timestamp),
];

type Set = fn(&mut ExchangeOptions, Value<'_>) -> Result<(), String>;

const fn argument(name: &'static str, set: Set) -> Argument<ExchangeOptions> {
    Argument { name, takers: &[], set, policy: ByPolicy::Supplied }
}

pub(super) const ARGUMENTS: &[Argument<ExchangeOptions>] = &[
    argument("alternate-exchange", |to, value| name(value).map(|it| to.alternate = Some(it))),
    argument("hash-header", |to, value| name(value).map(|it| to.hash_header = Some(it))),
    argument("hash-property", |to, value| one_of(value, HASHED_PROPERTIES).map(|it| to.hash_property = Some(it))),
    argument("x-delayed-type", |to, value| routing_kind(value).map(|it| to.delayed_kind = Some(it))).fixed(),
];

fn routing_kind(value: Value<'_>) -> Result<ExchangeKind, String> {
    let kind = ExchangeKind::parse(text(value)?).ok().filter(|kind| *kind != ExchangeKind::Delayed);
    kind.ok_or_else(|| format!("'{value}' is not a type of exchange that routes"))
}

impl ExchangeOptions {
    pub(in crate::topology) fn under(def: &ExchangeDef, policy: Table<'_>) -> Self {
        let mut options = Self::of(def).unwrap_or_default();
        // An exchange that says what to hash has said it for both arguments.
        let hashes = options.hash_header.is_some() || options.hash_property.is_some();
        let open = ARGUMENTS.iter().filter(|it| !(hashes && it.name.starts_with("hash-")));
        apply_policy(open, &mut options, def.arguments.as_table(), policy);
        options
    }

    /// The type that the exchange routes by.
    pub(in crate::topology) fn routing_kind(&self, def: &ExchangeDef) -> ExchangeKind {
        self.delayed_kind.filter(|_| def.kind == ExchangeKind::Delayed).unwrap_or(def.kind)
    }

    pub fn of(def: &ExchangeDef) -> Result<Self, Error> {
        let options = parse(ARGUMENTS, def.resource(), def.arguments.as_table())?;
        if options.hash_header.is_some() && options.hash_property.is_some() {
            return Err(def.resource().invalid_argument("hash-header", "it cannot be combined with hash-property"));
        }
        if def.kind == ExchangeKind::Delayed && options.delayed_kind.is_none() {
            return Err(def.resource().invalid_argument("x-delayed-type", "it must name the type to route by"));
        }
        Ok(options)
    }
}
