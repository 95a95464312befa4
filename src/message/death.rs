//! The headers that tell where, why and how often a message was dead-lettered.

use super::{CC, Envelope, routing_keys};
use crate::base::Time;
use crate::wire::{ArrayBuf, Properties, Table, TableBuf, Value};

pub const HISTORY: &[u8] = b"x-death";
const FIRST: [&str; 3] = ["x-first-death-queue", "x-first-death-reason", "x-first-death-exchange"];
const LAST: [&str; 3] = ["x-last-death-queue", "x-last-death-reason", "x-last-death-exchange"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    Rejected,
    Expired,
    MaxLength,
    DeliveryLimit,
}

impl Reason {
    pub fn name(self) -> &'static [u8] {
        match self {
            Self::Rejected => b"rejected",
            Self::Expired => b"expired",
            Self::MaxLength => b"maxlen",
            Self::DeliveryLimit => b"delivery_limit",
        }
    }
}

pub struct Death<'a> {
    pub queue: &'a [u8],
    pub reason: Reason,
    pub time: Time,
    /// The routing key is replaced, so the `CC` header no longer holds.
    pub rekeyed: bool,
}

/// The entries of `x-death`, newest first.
pub fn history(headers: Table<'_>) -> impl Iterator<Item = Table<'_>> {
    let entries = if let Some(Value::Array(entries)) = headers.get(HISTORY) { entries } else { Default::default() };
    entries.iter().filter_map(|entry| if let Value::Table(entry) = entry { Some(entry) } else { None })
}

pub fn field<'a>(entry: Table<'a>, name: &str) -> &'a [u8] {
    entry.get(name).and_then(Value::text).unwrap_or_default()
}

/// The queues that a message has died in since a consumer last turned it down. Entering one again would close a
/// cycle that nobody could stop.
pub fn unattended_queues(headers: Table<'_>) -> impl Iterator<Item = &[u8]> {
    let attended = [Reason::Rejected.name(), Reason::DeliveryLimit.name()];
    history(headers)
        .take_while(move |entry| !attended.contains(&field(*entry, "reason")))
        .map(|entry| field(entry, "queue"))
}

impl Death<'_> {
    /// The headers of a message that has died this death.
    pub fn headers(&self, envelope: &Envelope<'_>, properties: &Properties<'_>) -> TableBuf {
        let old = properties.headers.unwrap_or_default();
        let is_repeated =
            |entry: &Table<'_>| field(*entry, "queue") == self.queue && field(*entry, "reason") == self.reason.name();
        let newest =
            history(old).find(is_repeated).map_or_else(|| self.first_entry(envelope, properties), counted_again);
        let others = history(old).filter(|entry| !is_repeated(entry));
        let entries: ArrayBuf = [newest.as_table()].into_iter().chain(others).map(Value::Table).collect();

        let is_replaced = |name: &[u8]| {
            name == HISTORY || (name == CC && self.rekeyed) || LAST.iter().any(|last| last.as_bytes() == name)
        };
        let mut headers: TableBuf = old.iter().filter(|(name, _)| !is_replaced(name)).collect();
        headers.push(HISTORY, Value::Array(entries.as_array()));
        let summary = [self.queue, self.reason.name(), envelope.exchange];
        let first = FIRST.iter().zip(summary).filter(|(name, _)| old.get(name).is_none());
        first.chain(LAST.iter().zip(summary)).for_each(|(name, text)| headers.push(name, Value::Text(text)));
        headers
    }

    fn first_entry(&self, envelope: &Envelope<'_>, properties: &Properties<'_>) -> TableBuf {
        let keys: ArrayBuf =
            routing_keys(envelope.routing_key, properties.headers).into_iter().map(Value::Text).collect();
        let fields = [
            ("count", Value::I64(1)),
            ("reason", Value::Text(self.reason.name())),
            ("queue", Value::Text(self.queue)),
            ("time", Value::Timestamp(self.time.0 / 1000)),
            ("exchange", Value::Text(envelope.exchange)),
            ("routing-keys", Value::Array(keys.as_array())),
        ];
        fields.into_iter().chain(properties.expiration.map(|text| ("original-expiration", Value::Text(text)))).collect()
    }
}

fn counted_again(entry: Table<'_>) -> TableBuf {
    let count = entry.get("count").and_then(Value::integer).unwrap_or(1).saturating_add(1);
    let others = entry.iter().filter(|(name, _)| *name != b"count");
    [(&b"count"[..], Value::I64(count))].into_iter().chain(others).collect()
}
