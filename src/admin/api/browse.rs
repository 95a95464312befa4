//! Looking inside: a queue's messages, where a key would go, and sending dead letters back.

use std::sync::Arc;
use std::time::Duration;

use axum::http::StatusCode;
use serde_json::{Value, json};

use super::messages::Payloads;
use super::queues;
use crate::admin::call::{Call, Failure, Reply, json, json_bytes};
use crate::admin::convert::{joined, moment, text};
use crate::admin::fields::Fields;
use crate::admin::members::Members;
use crate::base::limits::MIB;
use crate::base::{Name, QueueId, hasher, suggestion};
use crate::message::death::Reason;
use crate::message::routing_keys;
use crate::queue::{Browse, Glimpse, Progress, Redrive, Selection, State};
use crate::shard::Shard;
use crate::topology::{Access, DELAY_HEADER, QueueDef, Resource, Right, Routes};
use crate::wire::{self, Properties, TableBuf};

const COUNT_DEFAULT: u64 = 20;
const COUNT_MAX: u64 = 1000;
/// A page ends with the message that takes it past this.
const PAGE_BYTES_MAX: usize = 64 * MIB;
const PAUSE: Duration = Duration::from_millis(1);

/// The path's queue, if the caller could consume from it.
fn readable_queue(call: &Call) -> Result<Arc<QueueDef>, Failure> {
    let access = Access::open(&call.broker.topology(), &call.caller.identity, &call.name("vhost"))?;
    access.check_queue(Right::Read, &call.name("name"))?;
    let def = queues::find(call).ok_or_else(|| Resource::queue(&call.name("vhost"), &call.name("name")).not_found())?;
    if def.owner.is_some() {
        return Err(Failure::refused(format_args!("{} is exclusive to its connection", def.resource())));
    }
    Ok(def)
}

/// The answer of the node that runs the queue, if that is another one.
async fn relay(call: &Call, queue: QueueId) -> Option<Reply> {
    let members = Members::of(&call.broker).await;
    let host = members.host_of(&call.broker.topology(), queue);
    members.relay(call, host).await
}

/// Gives a job one turn on its queue's core, and says whether it is done.
async fn take_turn<J: Send + 'static>(
    call: &Call,
    queue: QueueId,
    mut job: J,
    turn: fn(&mut Shard, QueueId, &mut J) -> Option<Result<Progress, wire::Error>>,
) -> Result<(J, bool), Failure> {
    let core = queue.core(call.broker.cores());
    let (progress, job) = call.broker.ask(core, move |shard| (turn(shard, queue, &mut job), job)).await?;
    let progress = progress.ok_or_else(|| match call.broker.topology().home(queue) {
        Some(_) => Failure::unavailable("the queue is changing its leader"),
        None => Failure::not_found(),
    })??;
    if progress == Progress::Waiting {
        tokio::time::sleep(PAUSE).await;
    }
    Ok((job, progress == Progress::Done))
}

fn number(fields: &Fields, field: &str) -> Result<Option<u64>, String> {
    fields.integer(field)?.map(|it| it.try_into().map_err(|_| format!("'{field}' may not be negative"))).transpose()
}

fn write(glimpse: &Glimpse, payloads: &Payloads) -> Value {
    let (message, envelope) = (glimpse.batch.first(), glimpse.batch.first().envelope());
    let state = match glimpse.state {
        State::Ready => json!({ "state": "ready" }),
        State::Unacked => json!({ "state": "unacked" }),
        State::Scheduled(due) => json!({ "state": "scheduled", "due_at": moment(due) }),
    };
    let about = json!({
        "exchange": text(envelope.exchange), "routing_key": text(envelope.routing_key),
        "redelivered": glimpse.redelivered, "message_count": glimpse.followers, "age_ms": glimpse.age_ms,
    });
    joined(joined(about, state), payloads.write(envelope.properties, message.body()))
}

pub async fn messages(call: Call) -> Reply {
    let options = Fields::of(json!(call.query))?;
    let (offset, count) = (number(&options, "offset")?, number(&options, "count")?.unwrap_or(COUNT_DEFAULT));
    if count > COUNT_MAX {
        return Err(format!("'count' may be at most {COUNT_MAX}").into());
    }
    let (queue, payloads) = (readable_queue(&call)?.id, Payloads::new(&options)?);
    if let Some(reply) = relay(&call, queue).await {
        return reply;
    }
    let (mut browse, mut is_done) = (Browse::new(offset.unwrap_or(0), count), false);
    let (mut page, mut bytes) = (Vec::new(), 0);
    while !is_done && bytes < PAGE_BYTES_MAX {
        (browse, is_done) = take_turn(&call, queue, browse, |shard, id, it| shard.browse(id, it).map(Ok)).await?;
        let written = browse.found.drain(..).map(|glimpse| write(&glimpse, &payloads).to_string());
        page.extend(written.inspect(|message| bytes += message.len()));
    }
    json_bytes(format!("[{}]", page.join(",")).into())
}

fn selection(fields: &Fields) -> Result<Selection, String> {
    // A filter that is misspelt must not select everything.
    const KNOWN: [&str; 4] = ["count", "reason", "origin", "destination"];
    if let Some(unknown) = fields.keys().find(|key| !KNOWN.contains(key)) {
        return Err(format!("unknown field '{unknown}'{}", suggestion(unknown, KNOWN)));
    }
    let name = |field| fields.get(field).map(|_| fields.name(field)).transpose();
    let reasons = [Reason::Rejected, Reason::Expired, Reason::MaxLength, Reason::DeliveryLimit].map(Reason::name);
    let reason: Option<Name> = name("reason")?;
    if reason.as_deref().is_some_and(|reason| !reasons.contains(&reason)) {
        return Err("'reason' must be rejected, expired, maxlen or delivery_limit".to_owned());
    }
    Ok(Selection {
        count: number(fields, "count")?,
        reason,
        origin: name("origin")?,
        destination: name("destination")?,
    })
}

pub async fn redrive(call: Call) -> Reply {
    if !call.query.is_empty() {
        return Err(Failure::new(StatusCode::BAD_REQUEST, "the options of a redrive go in a JSON body"));
    }
    let (selection, def) = (selection(&Fields::from_body(&call.body)?)?, readable_queue(&call)?);
    if let Some(reply) = relay(&call, def.id).await {
        return reply;
    }
    let (mut redrive, mut is_done) = (Redrive::new(call.caller.identity.clone(), selection), false);
    while !is_done {
        (redrive, is_done) = take_turn(&call, def.id, redrive, Shard::redrive).await?;
    }
    let (by, outcome) = (call.caller.identity.name(), redrive.outcome());
    tracing::info!(?by, queue = ?def.name, vhost = ?def.vhost, moved = outcome.moved, "redriven");
    json(&json!(outcome))
}

/// The queues that a message would reach, after any delay that it asks for.
pub async fn route(call: Call) -> Reply {
    let (fields, topology, exchange) = (call.fields()?, call.broker.topology(), call.exchange("name"));
    let (key, headers) = (fields.key("routing_key")?, fields.table("headers")?);
    let headers: TableBuf = headers.as_table().iter().filter(|(name, _)| *name != DELAY_HEADER).collect();
    let (vhost, mut routes) = (topology.vhost(&call.name("vhost"))?, Routes::new(hasher(fastrand::u64(..))));
    vhost.exchange(&exchange)?;
    let properties = Properties { headers: Some(headers.as_table()), ..Properties::default() };
    vhost.route(&exchange, &routing_keys(&key, properties.headers), &properties, &mut routes);
    let mut names: Vec<_> = vhost.queues().filter(|def| routes.queues.binary_search(&def.id).is_ok()).collect();
    names.sort_unstable_by_key(|def| &def.name);
    json(&json!({ "queues": names.iter().map(|def| text(&def.name)).collect::<Vec<_>>() }))
}
