//! The arguments of queues and exchanges. Each is defined once, in a table that validation, equivalence,
//! policies and the options all read. Arguments that are not in a table are kept and have no effect.

mod exchange;
mod queue;
pub mod values;

pub use exchange::{ExchangeOptions, HashedProperty};
pub use queue::{Overflow, QueueOptions, QueueType, RetryKind};

use super::{ExchangeDef, QueueDef, Resource};
use crate::wire::{Error, Table, TableBuf, Value};

/// One argument: its name, and how its value gets into the options `T`, or why it cannot.
struct Argument<T> {
    name: &'static str,
    /// The types of queue that take it. All types of exchange take every exchange argument.
    takers: &'static [QueueType],
    set: fn(&mut T, Value<'_>) -> Result<(), String>,
    policy: ByPolicy,
}

/// What a policy can do about an argument.
#[derive(Clone, Copy, PartialEq, Eq)]
enum ByPolicy {
    /// Supply it where it is missing.
    Supplied,
    /// Supply it, or lower it.
    Capped,
    /// Nothing, because it shapes the object for life.
    Fixed,
}

impl<T> Argument<T> {
    const fn capped(self) -> Self {
        Self { policy: ByPolicy::Capped, ..self }
    }

    const fn fixed(self) -> Self {
        Self { policy: ByPolicy::Fixed, ..self }
    }

    fn policy_key(&self) -> &'static str {
        self.name.strip_prefix("x-").unwrap_or(self.name)
    }

    /// Whether `value` takes the place of one that comes first. A negative limit is no limit.
    fn overrides(&self, value: Value<'_>, first: Value<'_>) -> bool {
        let size = |value: Value<'_>| value.integer().map(|it| it as u64).or_else(|| values::interval(value).ok());
        self.policy == ByPolicy::Capped && size(value) < size(first)
    }
}

/// Whether queues or exchanges know an argument of this name.
pub fn is_argument(name: &[u8]) -> bool {
    let names = queue::ARGUMENTS.iter().map(|it| it.name).chain(exchange::ARGUMENTS.iter().map(|it| it.name));
    names.map(str::as_bytes).any(|known| known == name)
}

/// Whether a policy may give `value` for `key`.
pub(super) fn check_policy_entry(key: &[u8], value: Value<'_>) -> Result<(), String> {
    fn check<T: Default>(known: &[Argument<T>], key: &str, value: Value<'_>) -> Option<Result<(), String>> {
        known.iter().find(|it| it.policy_key() == key).map(|argument| match argument.policy {
            ByPolicy::Fixed => Err("it can be given only when declaring".to_owned()),
            _ => (argument.set)(&mut T::default(), value),
        })
    }
    let key = String::from_utf8_lossy(key);
    let verdict = check(queue::ARGUMENTS, &key, value).or_else(|| check(exchange::ARGUMENTS, &key, value));
    let unknown = || {
        let keys = queue::ARGUMENTS.iter().map(Argument::policy_key);
        let keys = keys.chain(exchange::ARGUMENTS.iter().map(Argument::policy_key));
        Err(format!("it is not a policy setting{}", crate::base::suggestion(&key, keys)))
    };
    verdict.unwrap_or_else(unknown).map_err(|reason| format!("invalid key '{key}': {reason}"))
}

/// The entries of both definitions. Where both have a key, `first` wins, unless `second` has a lower limit.
pub(super) fn merge_policies(first: Table<'_>, second: Table<'_>) -> TableBuf {
    let winner = |(key, value)| {
        let argument = queue::ARGUMENTS.iter().find(|it| it.policy_key().as_bytes() == key);
        (key, second.get(key).filter(|other| argument.is_some_and(|it| it.overrides(*other, value))).unwrap_or(value))
    };
    first.iter().map(winner).chain(second.iter().filter(|(key, _)| first.get(key).is_none())).collect()
}

/// Adds what a policy says to the `options` that the arguments `given` have made.
fn apply_policy<'a, T: 'a>(
    known: impl Iterator<Item = &'a Argument<T>>,
    options: &mut T,
    given: Table<'_>,
    policy: Table<'_>,
) {
    for argument in known {
        if let Some(value) = policy.get(argument.policy_key())
            && given.get(argument.name).is_none_or(|own| argument.overrides(value, own))
        {
            // The value was checked when the policy was set.
            (argument.set)(options, value).ok();
        }
    }
}

pub(super) fn check_queues_equivalent(asked: &QueueDef, current: &QueueDef) -> Result<(), Error> {
    check_equivalent(queue::ARGUMENTS, current.resource(), asked.arguments.as_table(), current.arguments.as_table())
}

pub(super) fn check_exchanges_equivalent(asked: &ExchangeDef, current: &ExchangeDef) -> Result<(), Error> {
    check_equivalent(exchange::ARGUMENTS, current.resource(), asked.arguments.as_table(), current.arguments.as_table())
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
    if asked == current {
        return Ok(());
    }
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
