//! Totals: of the broker, of its node and of each virtual host.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::admin::auth::Tag;
use crate::admin::broker::Broker;
use crate::admin::call::{Call, Failure, Reply, json};
use crate::admin::convert::{self, joined, text};
use crate::admin::members::Members;
use crate::admin::totals::{Backlog, Summary, Totals};
use crate::admin::{forms, host, listing};
use crate::base::{COMPATIBLE_VERSION, Name, NodeId};
use crate::cluster::NodeView;
use crate::stats::{Churn, ChurnReading};
use crate::topology::{ExchangeKind, Key};

/// How fast backlogs change, which takes two looks at them. Each viewer has their own, as they see their own totals.
#[derive(Default)]
pub struct Trends(BTreeMap<Name, [(Instant, [u64; 2]); 2]>);

impl Trends {
    const LOOK_APART: Duration = Duration::from_millis(2500);

    fn rates(&mut self, viewer: Name, counts: [u64; 2]) -> [f64; 2] {
        let now = Instant::now();
        let looks = self.0.entry(viewer).or_insert([(now, counts); 2]);
        if now - looks[1].0 >= Self::LOOK_APART {
            *looks = [looks[1], (now, counts)];
        }
        let (then, earlier) = looks[0];
        [0, 1].map(|at| (counts[at] as f64 - earlier[at] as f64) / (now - then).max(Self::LOOK_APART).as_secs_f64())
    }
}

fn write_backlog(backlog: &Backlog) -> Value {
    json!({
        "messages": backlog.ready + backlog.unacked, "messages_ready": backlog.ready,
        "messages_unacknowledged": backlog.unacked, "messages_scheduled": backlog.scheduled,
    })
}

fn write_churn(churn: &ChurnReading) -> Value {
    let figures: [(_, &[_]); 7] = [
        ("connection_created", &[Churn::ConnectionOpened]),
        ("connection_closed", &[Churn::ConnectionClosed]),
        ("channel_created", &[Churn::ChannelOpened]),
        ("channel_closed", &[Churn::ChannelClosed]),
        ("queue_declared", &[Churn::QueueDeclared]),
        ("queue_created", &[Churn::QueueCreated]),
        ("queue_deleted", &[Churn::QueueDeleted]),
    ];
    convert::counters(churn, &figures)
}

fn watchable(call: &Call) -> Vec<Name> {
    let topology = call.broker.topology();
    let names = topology.vhosts().map(|vhost| vhost.def().name.clone());
    names.filter(|name| call.caller.may_watch(&topology, name)).collect()
}

pub fn check_watchable(call: &Call, vhost: &Name) -> Result<(), Failure> {
    let topology = call.broker.topology();
    if !call.caller.may_watch(&topology, vhost) {
        return Err(Failure::refused("User not authorised to access virtual host"));
    }
    topology.vhost(vhost).map(drop).map_err(|_| Failure::not_found())
}

pub async fn get(call: Call) -> Reply {
    let (broker, vhosts) = (&call.broker, watchable(&call));
    let members = Members::of(broker).await;
    let backlog = Backlog::sum(Backlog::of_vhosts(&members, &vhosts).await?.values());
    let exchanges = |name: &Name| broker.topology().vhost(name).map_or(0, |vhost| vhost.exchanges().len());
    let exchanges: usize = vhosts.iter().map(exchanges).sum();
    let [ready, unacked] =
        crate::admin::lock(&broker.trends).rates(call.caller.identity.name(), [backlog.ready, backlog.unacked]);
    let trends = json!({
        "messages_details": convert::rate(ready + unacked), "messages_ready_details": convert::rate(ready),
        "messages_unacknowledged_details": convert::rate(unacked),
    });
    let mut overview = json!({
        "management_version": COMPATIBLE_VERSION, "rabbitmq_version": COMPATIBLE_VERSION,
        "product_name": env!("CARGO_PKG_NAME"), "product_version": env!("CARGO_PKG_VERSION"),
        "erlang_version": "", "erlang_full_version": "", "cluster_name": broker.cluster_name(),
        "cluster_tags": {}, "node_tags": {}, "rates_mode": "basic", "disable_stats": false,
        "enable_queue_totals": false, "default_queue_type": "classic", "is_op_policy_updating_enabled": true,
        "exchange_types": ExchangeKind::NAMES.map(|(_, name)| json!({ "name": name, "description": "", "enabled": true })),
        "queue_totals": joined(write_backlog(&backlog), trends),
    });
    let (connections, channels, flow) = if call.caller.has(Tag::Monitoring) {
        let (summaries, mut totals) = (members.summaries().await?, Totals::default());
        for (_, summary) in &summaries {
            totals.flow += &summary.flow;
            totals.churn += &summary.churn;
        }
        overview = joined(overview, write_node_parts(&members, &summaries, &totals));
        (totals.connections(), totals.channels(), totals.flow)
    } else {
        let mut own = members.connections().await?;
        own.retain(|it| call.caller.may_watch_user(&it.user));
        (own.len() as u64, own.iter().map(|it| it.channels.len() as u64).sum(), backlog.flow)
    };
    overview["message_stats"] = convert::message_stats(&flow);
    overview["object_totals"] = json!({
        "connections": connections, "channels": channels, "exchanges": exchanges, "queues": backlog.queues,
        "consumers": backlog.consumers,
    });
    listing::one(&call, Some(overview))
}

fn write_node_parts(members: &Members<'_>, summaries: &[(NodeId, Summary)], totals: &Totals) -> Value {
    let all =
        summaries.iter().flat_map(|(node, it)| it.listeners.iter().map(|it| (members.name_by_id(*node), &*it.0, it.1)));
    let listeners = all.clone().map(|(node, protocol, address)| {
        json!({
            "node": node, "protocol": protocol, "ip_address": address.ip().to_string(), "port": address.port(),
            "tls": matches!(protocol, "amqp/ssl" | "https"), "socket_opts": {},
        })
    });
    let contexts = all.filter(|it| matches!(it.1, "http" | "https")).map(|(node, _, address)| {
        let (ip, port) = (address.ip().to_string(), address.port().to_string());
        json!({ "node": node, "description": "leveret management", "path": "/", "ip": ip, "port": port })
    });
    json!({
        "node": members.broker.node, "statistics_db_event_queue": 0, "churn_rates": write_churn(&totals.churn),
        "listeners": listeners.collect::<Vec<_>>(), "contexts": contexts.collect::<Vec<_>>(),
    })
}

async fn write_vhosts(broker: &Broker, names: &[Name]) -> Result<Vec<Value>, Failure> {
    let members = Members::of(broker).await;
    let backlogs = Backlog::of_vhosts(&members, names).await?;
    let state = |node: &NodeView| (members.name(node), if node.is_reached { "running" } else { "nodedown" });
    let cluster_state: Value = members.view.nodes.iter().map(state).collect();
    let topology = broker.topology();
    let write = |(name, backlog): (&Name, &Backlog)| {
        let state = json!({
            "name": text(name), "tracing": topology.vhost(name).ok()?.def().tracing,
            "cluster_state": cluster_state, "message_stats": convert::queue_message_stats(&backlog.flow),
        });
        let settings = forms::write_setting(&topology, topology.setting(&Key::Vhost(name.clone()))?);
        Some(joined(joined(settings, state), write_backlog(backlog)))
    };
    Ok(backlogs.iter().filter_map(write).collect())
}

pub async fn list_vhosts(call: Call) -> Reply {
    listing::list(&call, write_vhosts(&call.broker, &watchable(&call)).await?)
}

pub async fn get_vhost(call: Call) -> Reply {
    check_watchable(&call, &call.name("name"))?;
    listing::one(&call, write_vhosts(&call.broker, &[call.name("name")]).await?.pop())
}

pub async fn write_node(broker: &Broker) -> Result<Value, Failure> {
    let (reports, vitals, files) = (broker.core_reports().await?, broker.vitals(), host::files());
    let totals = Totals::of(&reports);
    let cores = reports.iter().enumerate().map(|(core, it)| {
        let connections = Totals::of(std::slice::from_ref(it)).connections();
        json!({ "core": core, "load": it.load, "mailbox_depth": it.mail_waiting, "queues": it.queues, "connections": connections })
    });
    let node = json!({
        "name": broker.node, "type": "disc", "running": true, "being_drained": false, "partitions": [],
        "os_pid": std::process::id().to_string(), "uptime": broker.started.elapsed().as_millis() as u64,
        "processors": reports.len(), "cores": cores.collect::<Vec<_>>(), "db_dir": broker.data_dir.to_string_lossy(),
        "fd_used": files.open, "fd_total": files.most, "sockets_used": totals.connections(), "sockets_total": files.most,
        "mem_used": vitals.memory_bytes, "mem_limit": vitals.memory_limit_bytes, "mem_alarm": vitals.memory_alarm,
        "disk_free": vitals.disk_free_bytes, "disk_free_limit": vitals.disk_limit_bytes,
        "disk_free_alarm": vitals.disk_alarm, "mem_calculation_strategy": "rss", "rates_mode": "basic",
        "proc_used": 0, "proc_total": 0, "run_queue": 0, "enabled_plugins": [], "applications": [], "cluster_links": [],
        "rabbitmq_version": COMPATIBLE_VERSION, "erlang_version": "",
        "histograms": {
            "confirm_us": totals.stats.confirm_us.running_counts(), "sync_us": totals.stats.sync_us.running_counts(),
            "queued_ms": totals.stats.queued_ms.running_counts(),
        },
        "io_sync_count": totals.stats.sync_us.count(),
        "io_sync_avg_time": totals.stats.sync_us.sum as f64 / 1000.0 / totals.stats.sync_us.count().max(1) as f64,
    });
    Ok(joined(node, write_churn(&totals.churn)))
}

fn write_memory(broker: &Broker) -> Value {
    let used = broker.vitals().memory_bytes;
    json!({ "memory": { "strategy": "rss", "other_system": used, "total": { "rss": used, "allocated": used, "erlang": 0 } } })
}

fn write_stopped(name: &str) -> Value {
    json!({ "name": name, "type": "disc", "running": false })
}

fn find_node<'a>(call: &Call, members: &'a Members<'_>) -> Result<&'a NodeView, Failure> {
    members.view.nodes.iter().find(|node| members.name(node) == call.path["node"]).ok_or_else(Failure::not_found)
}

pub async fn list_nodes(call: Call) -> Reply {
    let members = Members::of(&call.broker).await;
    let mut running = members.descriptions().await?;
    let write = |node: &NodeView| {
        node.id.and_then(|id| running.remove(&id)).unwrap_or_else(|| write_stopped(&members.name(node)))
    };
    listing::list(&call, members.view.nodes.iter().map(write).collect())
}

pub async fn get_node(call: Call) -> Reply {
    let members = Members::of(&call.broker).await;
    let node = find_node(&call, &members)?;
    if let Some(reply) = members.relay(&call, node.id).await {
        return reply.or_else(|_| listing::one(&call, Some(write_stopped(&members.name(node)))));
    }
    let memory = if call.flag("memory") { write_memory(&call.broker) } else { Value::Null };
    listing::one(&call, Some(joined(write_node(&call.broker).await?, memory)))
}

pub async fn get_memory(call: Call) -> Reply {
    let members = Members::of(&call.broker).await;
    members.relay(&call, find_node(&call, &members)?.id).await.unwrap_or_else(|| json(&write_memory(&call.broker)))
}

/// Tools ask for these before they use the feature.
pub async fn feature_flags(call: Call) -> Reply {
    let flags = [
        ("quorum_queue", "Queues of type quorum"),
        ("stream_queue", "Queues of type stream"),
        ("user_limits", "Limits on a user's connections and channels"),
        ("virtual_host_metadata", "Descriptions and tags of virtual hosts"),
    ];
    let write = |(name, about)| json!({ "name": name, "desc": about, "doc_url": "", "state": "enabled", "stability": "required", "provided_by": "leveret" });
    listing::list(&call, flags.map(write).into())
}

pub async fn version(_: Call) -> Reply {
    json(&COMPATIBLE_VERSION.into())
}

pub async fn empty_list(_: Call) -> Reply {
    json(&json!([]))
}
