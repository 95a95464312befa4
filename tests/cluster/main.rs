//! Clusters of real processes, through forming, failures and changes of their members.

mod chaos;
mod classic;
#[path = "../support/client.rs"]
mod client;
mod failover;
mod features;
mod forming;
mod history;
#[path = "../support/http.rs"]
mod http;
mod members;
mod moves;
mod network;
mod nodes;
mod returning;
#[path = "../support/mod.rs"]
mod support;
mod timing;
mod workers;

use leveret::wire::{TableBuf, Value};

use self::client::Delivery;

const QUORUM: (&str, Value<'_>) = ("x-queue-type", Value::Text(b"quorum"));
const STREAM: (&str, Value<'_>) = ("x-queue-type", Value::Text(b"stream"));

fn table(entries: &[(&str, Value<'_>)]) -> TableBuf {
    entries.iter().copied().collect()
}

fn numbers(deliveries: &[Delivery]) -> Vec<u64> {
    deliveries.iter().map(|delivery| delivery.number).collect()
}
