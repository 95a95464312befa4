//! Definitions files, in RabbitMQ's format.

mod export;
mod import;

pub use export::export;
pub use import::{Import, Mode};

use super::call::{Call, Reply, done, json};

pub async fn get(call: Call) -> Reply {
    json(&export(&call.broker.topology(), call.part("vhost").as_ref()))
}

pub async fn post(call: Call) -> Reply {
    let mode = if call.flag("dry_run") { Mode::DryRun } else { Mode::Apply };
    let import = Import { mode, vhost: call.part("vhost"), author: call.caller.user_name() };
    let report = import.run(&call.broker, call.body.clone()).await?;
    if mode == Mode::DryRun || call.flag("report") { json(&serde_json::json!(report)) } else { done() }
}
