//! Health checks. One that fails answers 503.

use std::time::{Duration, SystemTime};

use axum::http::StatusCode;
use axum::response::IntoResponse;
use serde_json::{Value, json};

use crate::admin::call::{Call, Reply, json};
use crate::admin::convert::{joined, text};
use crate::admin::members::Members;

fn verdict(failure: Option<&str>, details: Value) -> Reply {
    let Some(reason) = failure else { return json(&joined(json!({ "status": "ok" }), details)) };
    let body = json(&joined(json!({ "status": "failed", "reason": reason }), details));
    Ok((StatusCode::SERVICE_UNAVAILABLE, body).into_response())
}

/// Passes if every core answers. Virtual hosts have nothing of their own that could be down.
pub async fn ok(call: Call) -> Reply {
    verdict(call.broker.core_reports().await.err().map(|_| "a core does not answer"), Value::Null)
}

pub async fn alarms(call: Call, is_local: bool) -> Reply {
    let (members, mut alarms) = (Members::of(&call.broker).await, Vec::new());
    for node in members.view.nodes.iter().filter(|node| !is_local || node.id == Some(members.view.own)) {
        alarms
            .extend(node.shortage.names().iter().map(|alarm| json!({ "node": members.name(node), "resource": alarm })));
    }
    match alarms.is_empty() {
        true => verdict(None, Value::Null),
        false => verdict(Some("There are alarms in effect in the cluster"), json!({ "alarms": alarms })),
    }
}

/// Fails if the topology or a replicated queue would have no majority without this node.
pub async fn quorum_critical(call: Call) -> Reply {
    let members = Members::of(&call.broker).await;
    let topology = call.broker.topology();
    let is_critical = |queue| members.group_of(&topology, queue).is_some_and(|group| members.depends_on_own(group));
    let queues = topology.keepers_where(is_critical);
    if members.view.nodes.len() == 1 || (queues.is_empty() && !members.depends_on_own(&members.view.topology)) {
        return verdict(None, Value::Null);
    }
    let visible = queues.iter().filter(|(def, _)| call.caller.may_enter(&topology, &def.vhost));
    let queues: Vec<_> =
        visible.map(|(def, _)| json!({ "name": text(&def.name), "virtual_host": text(&def.vhost) })).collect();
    let reason = "The topology or some queues would lose their majority if this node were shut down";
    verdict(Some(reason), json!({ "queues": queues }))
}

pub async fn port_listener(call: Call) -> Reply {
    let port: u16 = call.path["port"].parse().map_err(|_| "Invalid port".to_owned())?;
    let ports: Vec<_> = call.broker.listeners.iter().map(|it| it.address.port()).collect();
    match ports.contains(&port) {
        true => verdict(None, json!({ "port": port })),
        false => verdict(Some("No active listener"), json!({ "missing": port, "ports": ports })),
    }
}

pub async fn protocol_listener(call: Call) -> Reply {
    let protocols: Vec<_> = call.broker.listeners.iter().map(|it| it.protocol).collect();
    let wanted = call.path["protocol"].to_lowercase();
    let wanted = wanted.split(',').map(|protocol| match protocol {
        "amqp091" | "amqp0-9-1" | "amqp0_9_1" => "amqp",
        "amqps" => "amqp/ssl",
        "prometheus" => "http/prometheus",
        other => other,
    });
    let missing: Vec<_> = wanted.filter(|protocol| !protocols.contains(protocol)).collect();
    match missing.is_empty() {
        true => verdict(None, json!({ "protocols": protocols })),
        false => verdict(Some("No active listener"), json!({ "missing": missing, "protocols": protocols })),
    }
}

pub async fn certificate_expiration(call: Call) -> Reply {
    let units = [("days", 1), ("weeks", 7), ("months", 30), ("years", 365)];
    let days = units.iter().find(|(unit, _)| *unit == call.path["unit"]).zip(call.path["within"].parse::<u16>().ok());
    let days = days.map(|((_, days), count)| days * u64::from(count));
    let days = days.ok_or("give a number, and one of days, weeks, months and years".to_owned())?;
    let horizon = SystemTime::now() + Duration::from_secs(days * 86_400);
    let expires = call.broker.tls.as_ref().is_some_and(|tls| tls.expiry() < horizon);
    verdict(expires.then_some("Certificates expiring"), Value::Null)
}
