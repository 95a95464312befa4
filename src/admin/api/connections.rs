//! Connections, channels and consumers. Without the monitoring tag, a user sees only their own connections.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::{Value, json};

use crate::admin::auth::Tag;
use crate::admin::call::{Call, Failure, Reply, done};
use crate::admin::convert::{self, joined, text};
use crate::admin::listing::{self, Listing};
use crate::admin::members::Members;
use crate::base::{ChannelId, ConsumerId, Name};
use crate::stats::{ChannelReport, ConnectionReport, ConsumerReport, QueueReport};
use crate::topology::QueueDef;

/// The connections that the caller may see, of those that the path names.
async fn find(call: &Call, members: &Members<'_>) -> Result<Vec<(String, ConnectionReport)>, Failure> {
    let (user, vhost, wanted) = (call.part("user"), call.part("name"), call.path.get("connection"));
    if let Some(vhost) = &vhost {
        super::overview::check_watchable(call, vhost)?;
    }
    let found = members.connections().await?.into_iter().filter(|it| {
        call.caller.may_watch_user(&it.user)
            && user.as_ref().is_none_or(|user| *user == it.user)
            && vhost.as_ref().is_none_or(|vhost| *vhost == it.vhost)
    });
    let mut found: Vec<_> =
        found.map(|it| (it.name(), it)).filter(|it| wanted.is_none_or(|name| *name == it.0)).collect();
    found.sort_unstable_by(|a, b| (&a.1.vhost, &a.0).cmp(&(&b.1.vhost, &b.0)));
    if wanted.is_some() && found.is_empty() { Err(Failure::not_found()) } else { Ok(found) }
}

fn peer(connection: &ConnectionReport) -> Value {
    json!({ "peer_host": connection.endpoints.peer.ip().to_string(), "peer_port": connection.endpoints.peer.port() })
}

fn write(members: &Members<'_>, (name, it): &(String, ConnectionReport)) -> Value {
    let (local, tls) = (it.endpoints.local, it.endpoints.tls.as_ref());
    let properties = convert::table(it.client_properties.as_table());
    let mut connection = json!({
        "name": name, "node": members.name_by_id(it.id.node()), "core": it.id.core.0,
        "type": "network", "protocol": "AMQP 0-9-1",
        "state": it.state, "user": text(&it.user), "vhost": text(&it.vhost), "auth_mechanism": it.mechanism,
        "host": local.ip().to_string(), "port": local.port(), "connected_at": it.connected_at.0,
        "channels": it.channels.len(), "channel_max": it.channel_max, "frame_max": it.frame_max,
        "timeout": it.heartbeat_seconds, "client_properties": properties,
        "ssl": tls.is_some(), "ssl_protocol": tls.map(|tls| &tls.protocol), "ssl_cipher": tls.map(|tls| &tls.cipher),
        "peer_cert_subject": tls.map(|tls| &tls.subject), "peer_cert_issuer": tls.map(|tls| &tls.issuer),
    });
    if let Some(given) = properties.get("connection_name").filter(|name| name.is_string()) {
        connection["user_provided_name"] = given.clone();
    }
    joined(joined(connection, peer(it)), convert::counters(&it.traffic, &[("recv_oct", &[0usize]), ("send_oct", &[1])]))
}

pub async fn list(call: Call) -> Reply {
    let members = Members::of(&call.broker).await;
    let mut found = find(&call, &members).await?;
    Listing::narrow(&call, &mut found, |it| it.0.as_bytes())?.finish(&found, |it| write(&members, it))
}

pub async fn get(call: Call) -> Reply {
    let members = Members::of(&call.broker).await;
    listing::one(&call, find(&call, &members).await?.first().map(|it| write(&members, it)))
}

pub async fn close(call: Call) -> Reply {
    let members = Members::of(&call.broker).await;
    let found = find(&call, &members).await?;
    if found.iter().any(|(_, it)| it.user != call.caller.identity.name()) {
        call.caller.require(Tag::Administrator)?;
    }
    let reason = call.headers.get("x-reason").map_or(&b"Closed via management plugin"[..], |reason| reason.as_bytes());
    members.close(found.iter().map(|(_, it)| it.id).collect(), reason.into()).await?;
    done()
}

fn channel_name(connection: &ConnectionReport, channel: &ChannelReport) -> String {
    format!("{} ({})", connection.name(), channel.number)
}

fn write_channel(members: &Members<'_>, connection: &ConnectionReport, it: &ChannelReport) -> Value {
    json!({
        "name": channel_name(connection, it), "number": it.number, "node": members.name_by_id(connection.id.node()),
        "state": "running", "user": text(&connection.user), "vhost": text(&connection.vhost),
        "connection_details": joined(json!({ "name": connection.name() }), peer(connection)),
        "confirm": it.confirm, "transactional": it.transactional, "consumer_count": it.consumers.len(),
        "prefetch_count": it.prefetch, "global_prefetch_count": it.global_prefetch,
        "messages_unacknowledged": it.unacked, "messages_unconfirmed": it.unconfirmed,
        "message_stats": convert::message_stats(&it.flow),
    })
}

fn channels(found: &[(String, ConnectionReport)]) -> impl Iterator<Item = (String, &ConnectionReport, &ChannelReport)> {
    found.iter().flat_map(|(_, it)| it.channels.iter().map(move |channel| (channel_name(it, channel), it, channel)))
}

pub async fn list_channels(call: Call) -> Reply {
    let members = Members::of(&call.broker).await;
    let found = find(&call, &members).await?;
    let mut all: Vec<_> = channels(&found).collect();
    Listing::narrow(&call, &mut all, |it| it.0.as_bytes())?.finish(&all, |it| write_channel(&members, it.1, it.2))
}

pub async fn get_channel(call: Call) -> Reply {
    let members = Members::of(&call.broker).await;
    let found = find(&call, &members).await?;
    let (_, connection, channel) =
        channels(&found).find(|it| it.0 == call.path["channel"]).ok_or_else(Failure::not_found)?;
    let consumers = channel.consumers.iter().map(|consumer| (connection, channel, consumer));
    let details = json!({ "consumer_details": write_consumers(&members, consumers.collect()).await? });
    listing::one(&call, Some(joined(write_channel(&members, connection, channel), details)))
}

type Consumer<'a> = (&'a ConnectionReport, &'a ChannelReport, &'a ConsumerReport);

fn consumers(connections: &[ConnectionReport]) -> impl Iterator<Item = Consumer<'_>> {
    let channels = connections.iter().flat_map(|it| it.channels.iter().map(move |channel| (it, channel)));
    channels.flat_map(|(it, channel)| channel.consumers.iter().map(move |consumer| (it, channel, consumer)))
}

fn write_consumer(
    members: &Members<'_>,
    (connection, channel, it): Consumer<'_>,
    queue: Option<&QueueReport>,
) -> Value {
    let channel_id = ChannelId { connection: connection.id, number: channel.number, serial: channel.serial };
    let status = match queue.and_then(|queue| queue.single_active) {
        None => "up",
        Some(active) if active == Some(ConsumerId { channel: channel_id, serial: it.serial }) => "single_active",
        Some(_) => "waiting",
    };
    let details = json!({
        "name": channel_name(connection, channel), "number": channel.number, "connection_name": connection.name(),
        "node": members.name_by_id(connection.id.node()), "user": text(&connection.user),
    });
    json!({
        "consumer_tag": text(&it.tag), "queue": { "name": text(&it.queue), "vhost": text(&connection.vhost) },
        "ack_required": !it.no_ack, "exclusive": it.exclusive, "prefetch_count": it.prefetch,
        "active": status != "waiting", "activity_status": status,
        "arguments": convert::table(it.arguments.as_table()), "channel_details": joined(details, peer(connection)),
    })
}

/// Only a queue knows which of its consumers is the active one.
async fn write_consumers(members: &Members<'_>, consumers: Vec<Consumer<'_>>) -> Result<Vec<Value>, Failure> {
    let place = |(connection, _, consumer): &Consumer<'_>| -> (Name, Name) {
        (connection.vhost.clone(), consumer.queue.clone())
    };
    let places: std::collections::BTreeSet<_> = consumers.iter().map(place).collect();
    let defs = places
        .iter()
        .filter_map(|(vhost, name)| members.broker.topology().vhost(vhost).ok()?.find_queue(name).cloned());
    let queues = members.queues(defs.collect(), false).await?;
    let queues: BTreeMap<_, _> =
        queues.iter().map(|(def, report)| ((def.vhost.clone(), def.name.clone()), report)).collect();
    Ok(consumers.iter().map(|it| write_consumer(members, *it, queues.get(&place(it)).copied())).collect())
}

/// Consumers belong to their queue, so whoever may see that may see them.
pub async fn list_consumers(call: Call) -> Reply {
    let members = Members::of(&call.broker).await;
    let vhosts = call.vhost_names();
    let mut connections = members.connections().await?;
    connections.retain(|it| vhosts.binary_search(&it.vhost).is_ok());
    listing::list(&call, write_consumers(&members, consumers(&connections).collect()).await?)
}

pub async fn consumers_of(
    members: &Members<'_>,
    (def, report): &(Arc<QueueDef>, QueueReport),
) -> Result<Vec<Value>, Failure> {
    let connections = match report.place {
        Some((node, _)) if report.consumers > 0 => members.consuming_from(def.id, node).await?,
        _ => Vec::new(),
    };
    let own =
        consumers(&connections).filter(|(connection, _, it)| it.queue == def.name && connection.vhost == def.vhost);
    Ok(own.map(|consumer| write_consumer(members, consumer, Some(report))).collect())
}
