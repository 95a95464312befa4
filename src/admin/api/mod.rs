//! The handlers of the management API, and what several of them share.

pub mod access;
pub mod browse;
pub mod cluster;
pub mod connections;
pub mod exchanges;
pub mod health;
pub mod messages;
pub mod overview;
pub mod policies;
pub mod queues;
pub mod shovels;

pub use policies::has_effect;
use serde_json::Value;

use super::call::{Call, Failure, Reply, done, stored};
use super::convert::text;
use super::{forms, listing};
use crate::topology::{Applied, Key, Request, Setting};

fn settings(call: &Call, pick: impl Fn(&Key) -> bool) -> Vec<Value> {
    let topology = call.broker.topology();
    topology.settings().filter(|(key, _)| pick(key)).map(|(_, it)| forms::write_setting(&topology, it)).collect()
}

fn get(call: &Call, key: &Key) -> Reply {
    let topology = call.broker.topology();
    listing::one(call, topology.setting(key).map(|setting| forms::write_setting(&topology, setting)))
}

async fn set(call: &Call, setting: Setting) -> Reply {
    let key = setting.key();
    let existed = call.broker.topology().setting(&key).is_some();
    // The path exists, so a user who is missing is a fault of the request.
    let outcome = call.request(Request::Set(setting)).await;
    outcome
        .map_err(|failure| if failure.status.is_client_error() { Failure::from(failure.reason) } else { failure })?;
    tracing::info!(by = ?call.caller.identity.name(), what = ?key.to_string(), "set");
    stored(existed)
}

async fn clear(call: &Call, key: Key) -> Reply {
    call.request(Request::Clear(key.clone())).await?;
    tracing::info!(by = ?call.caller.identity.name(), what = ?key.to_string(), "deleted");
    done()
}

/// The names of the policies that apply. A kind that does not apply has no field.
fn policy_fields(applied: Applied<'_>) -> Value {
    let both = [("policy", applied.regular), ("operator_policy", applied.operator)];
    both.into_iter().filter_map(|(field, policy)| Some((field, text(&policy?.name)))).collect()
}
