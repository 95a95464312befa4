//! Definitions files, in RabbitMQ's format.

mod export;
mod import;

use axum::http::header;
use export::export;
pub use import::{Import, Mode};

use super::call::{Call, Reply, done, json, json_bytes};
use crate::base::limits::MIB;

/// Enough for an export with two million bindings.
pub const DEFINITIONS_BYTES_MAX: usize = 256 * MIB;

pub async fn get(call: Call) -> Reply {
    json_bytes(export(&call.broker.topology(), call.part("vhost").as_ref()))
}

pub async fn post(call: Call) -> Reply {
    if call.headers.get(header::CONTENT_TYPE).is_some_and(|kind| kind.as_bytes().starts_with(b"multipart/")) {
        return Err("send the file itself as the body, as `curl --data-binary @FILE` does".to_owned().into());
    }
    let mode = if call.flag("dry_run") { Mode::DryRun } else { Mode::Apply };
    let import = Import { mode, vhost: call.part("vhost"), author: call.caller.user_name() };
    let report = import.run(&call.broker, call.body.clone()).await?;
    if mode == Mode::Apply {
        tracing::info!(by = ?call.caller.identity.name(), changes = report.changes.len(), "imported definitions");
    }
    if mode == Mode::DryRun || call.flag("report") { json(&serde_json::json!(report)) } else { done() }
}
