//! The arguments of queues and exchanges. Each is defined once, in a table that validation, equivalence and
//! the options all read. Arguments that are not in a table are kept and have no effect.

mod exchange;
mod queue;
pub mod values;

pub use exchange::{ExchangeOptions, HashedProperty};
pub use queue::{Overflow, QueueOptions, QueueType, RetryKind};

use super::{ExchangeDef, QueueDef, Resource};
use crate::wire::{Error, Table, Value};

/// One argument: its name, and how its value gets into the options `T`, or why it cannot.
struct Argument<T> {
    name: &'static str,
    /// The types of queue that take it. All types of exchange take every exchange argument.
    takers: &'static [QueueType],
    set: fn(&mut T, Value<'_>) -> Result<(), String>,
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
