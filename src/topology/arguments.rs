//! The arguments of queues and exchanges. Each is defined once, in a table that validation, equivalence and
//! the options all read. Arguments that are not in a table are kept and have no effect.

use super::{ExchangeDef, QueueDef, Resource};
use crate::base::Name;
use crate::wire::{Error, Table, Value};

/// One argument: its name, and how its value gets into the options `T`, or why it cannot.
struct Argument<T> {
    name: &'static str,
    set: fn(&mut T, Value<'_>) -> Result<(), String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum QueueType {
    #[default]
    Classic,
}

/// What a queue's arguments ask for.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct QueueOptions {
    pub kind: QueueType,
}

const QUEUE: &[Argument<QueueOptions>] = &[Argument {
    name: "x-queue-type",
    set: |options, value| one_of(value, &[("classic", QueueType::Classic)]).map(|kind| options.kind = kind),
}];

/// What an exchange's arguments ask for.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ExchangeOptions {
    pub alternate: Option<Name>,
    pub hash_header: Option<Name>,
    pub hash_property: Option<HashedProperty>,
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

const EXCHANGE: &[Argument<ExchangeOptions>] = &[
    Argument { name: "alternate-exchange", set: |options, value| name(value).map(|it| options.alternate = Some(it)) },
    Argument { name: "hash-header", set: |options, value| name(value).map(|it| options.hash_header = Some(it)) },
    Argument {
        name: "hash-property",
        set: |options, value| one_of(value, HASHED_PROPERTIES).map(|it| options.hash_property = Some(it)),
    },
];

impl QueueOptions {
    pub fn of(def: &QueueDef) -> Result<Self, Error> {
        parse(QUEUE, def.resource(), def.arguments.as_table())
    }
}

impl ExchangeOptions {
    pub fn of(def: &ExchangeDef) -> Result<Self, Error> {
        let options = parse(EXCHANGE, def.resource(), def.arguments.as_table())?;
        if options.hash_header.is_some() && options.hash_property.is_some() {
            return Err(def.resource().invalid_argument("hash-header", "it cannot be combined with hash-property"));
        }
        Ok(options)
    }
}

pub(super) fn check_queues_equivalent(asked: &QueueDef, current: &QueueDef) -> Result<(), Error> {
    check_equivalent(QUEUE, current.resource(), asked.arguments.as_table(), current.arguments.as_table())
}

pub(super) fn check_exchanges_equivalent(asked: &ExchangeDef, current: &ExchangeDef) -> Result<(), Error> {
    check_equivalent(EXCHANGE, current.resource(), asked.arguments.as_table(), current.arguments.as_table())
}

fn parse<T: Default>(known: &[Argument<T>], resource: Resource<'_>, given: Table<'_>) -> Result<T, Error> {
    let mut options = T::default();
    for argument in known {
        if let Some(value) = given.get(argument.name) {
            (argument.set)(&mut options, value).map_err(|reason| resource.invalid_argument(argument.name, reason))?;
        }
    }
    Ok(options)
}

/// Two values of an argument are equivalent when they give the same options.
fn check_equivalent<T: Default + PartialEq>(
    known: &[Argument<T>],
    resource: Resource<'_>,
    asked: Table<'_>,
    current: Table<'_>,
) -> Result<(), Error> {
    for argument in known {
        let effect = |table| parse(std::slice::from_ref(argument), resource, table);
        if effect(asked)? == effect(current)? {
            continue;
        }
        let values = [asked.get(argument.name), current.get(argument.name)];
        let same_type = values[0].map(Value::type_name) == values[1].map(Value::type_name);
        let [asked, current] = values.map(|value| match value {
            None => "none".to_owned(),
            Some(value) if same_type => format!("'{value}'"),
            Some(value) => format!("the value '{value}' of type '{}'", value.type_name()),
        });
        return Err(resource.inequivalent(argument.name, &asked, &current));
    }
    Ok(())
}

fn text(value: Value<'_>) -> Result<&[u8], String> {
    value.text().ok_or_else(|| format!("expected a string, got {}", value.type_name()))
}

fn name(value: Value<'_>) -> Result<Name, String> {
    let name = text(value)?;
    if name.len() > usize::from(u8::MAX) { Err("it is longer than 255 bytes".to_owned()) } else { Ok(name.into()) }
}

fn one_of<T: Copy>(value: Value<'_>, choices: &[(&str, T)]) -> Result<T, String> {
    let given = text(value)?;
    choices.iter().find(|(name, _)| name.as_bytes() == given).map(|(_, choice)| *choice).ok_or_else(|| {
        let names: Vec<_> = choices.iter().map(|(name, _)| *name).collect();
        format!("'{value}' is not one of {}", names.join(", "))
    })
}
