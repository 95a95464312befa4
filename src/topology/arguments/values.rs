//! The kinds of value that arguments take. Each reader says what is wrong with one that it refuses.

use std::ops::RangeInclusive;

use crate::base::Name;
use crate::wire::Value;

pub fn text(value: Value<'_>) -> Result<&[u8], String> {
    value.text().ok_or_else(|| format!("expected a string, got {}", value.type_name()))
}

pub fn name(value: Value<'_>) -> Result<Name, String> {
    let name = text(value)?;
    if name.len() > usize::from(u8::MAX) { Err("it is longer than 255 bytes".to_owned()) } else { Ok(name.into()) }
}

pub fn flag(value: Value<'_>) -> Result<bool, String> {
    if let Value::Bool(flag) = value { Ok(flag) } else { Err(format!("expected a bool, got {}", value.type_name())) }
}

pub fn integer(value: Value<'_>) -> Result<i64, String> {
    value.integer().ok_or_else(|| format!("expected an integer, got {}", value.type_name()))
}

pub fn within(value: Value<'_>, allowed: RangeInclusive<i64>) -> Result<u64, String> {
    match integer(value)? {
        number if number < *allowed.start() => Err(format!("{number} is less than {}", allowed.start())),
        number if number > *allowed.end() => Err(format!("{number} is more than {}", allowed.end())),
        number => Ok(number as u64),
    }
}

pub fn at_least(least: i64, value: Value<'_>) -> Result<u64, String> {
    within(value, least..=i64::MAX)
}

pub fn one_of<T: Copy>(value: Value<'_>, choices: &[(&str, T)]) -> Result<T, String> {
    let given = text(value)?;
    choices.iter().find(|(name, _)| name.as_bytes() == given).map(|(_, choice)| *choice).ok_or_else(|| {
        let names: Vec<_> = choices.iter().map(|(name, _)| *name).collect();
        format!("'{value}' is not one of {}", names.join(", "))
    })
}

/// A time such as `7D`, in milliseconds.
pub fn interval(value: Value<'_>) -> Result<u64, String> {
    const DAY: u64 = 86_400;
    const UNITS: [(u8, u64); 6] =
        [(b'Y', 365 * DAY), (b'M', 30 * DAY), (b'D', DAY), (b'h', 3600), (b'm', 60), (b's', 1)];
    let parsed = text(value)?.split_last().and_then(|(unit, digits)| {
        let (_, seconds) = UNITS.iter().find(|(letter, _)| letter == unit)?;
        str::from_utf8(digits).ok()?.parse::<u64>().ok()?.checked_mul(seconds * 1000)
    });
    parsed.ok_or_else(|| format!("'{value}' is not a number followed by one of Y, M, D, h, m, s"))
}
