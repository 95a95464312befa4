//! Queues. Their counts are fetched from their cores for each request.

use std::sync::Arc;

use serde_json::{Value, json};

use super::{connections, policy_fields};
use crate::admin::call::{Call, Failure, Reply, done, stored};
use crate::admin::convert::{self, joined};
use crate::admin::forms;
use crate::admin::link::check_fits;
use crate::admin::listing::{self, Listing};
use crate::admin::members::Members;
use crate::stats::QueueReport;
use crate::topology::{Home, QueueDef, QueueOptions, QueueType, Topology, Vhost};
use crate::wire::Method;

fn write(
    members: &Members<'_>,
    topology: &Topology,
    (def, report): &(Arc<QueueDef>, QueueReport),
    with_rates: bool,
) -> Value {
    let kind = QueueOptions::of(def).map_or(QueueType::Classic, |options| options.kind);
    let applied = topology.vhost(&def.vhost).map(|vhost| vhost.queue_policies(&def.name, kind)).unwrap_or_default();
    let node = &members.host_of(topology, def.id).map(|node| members.name_by_id(node));
    let mut queue = json!({
        "type": kind, "exclusive": def.owner.is_some(), "node": node, "replicas": 1,
        "state": if report.place.is_some() { "running" } else { "down" },
        "effective_policy_definition": convert::table(applied.definition().as_table()),
        "messages": report.ready + report.unacked, "messages_ready": report.ready,
        "messages_unacknowledged": report.unacked, "messages_scheduled": report.scheduled,
        "consumers": report.consumers, "core": report.place.map(|(_, core)| core.0),
        "oldest_message_age_ms": report.oldest_age_ms,
    });
    if topology.home(def.id) == Some(Home::Group) {
        queue = joined(queue, members.write_group(members.group_of(topology, def.id).unwrap_or(&Default::default())));
    } else if kind != QueueType::Classic {
        queue = joined(queue, json!({ "leader": node, "members": [node], "online": [node] }));
    }
    // A count of 0 would say that its messages are gone.
    if let Some(fields) = queue.as_object_mut().filter(|_| report.place.is_none()) {
        fields.retain(|field, _| !field.starts_with("messages") && field != "consumers");
    }
    if let Some(time) = report.idle_since {
        queue["idle_since"] = convert::moment(time);
    }
    if with_rates {
        queue["message_stats"] = convert::queue_message_stats(&report.flow);
    }
    joined(joined(queue, forms::write_queue(def)), policy_fields(applied))
}

pub fn find(call: &Call) -> Option<Arc<QueueDef>> {
    call.broker.topology().vhost(&call.name("vhost")).ok()?.find_queue(&call.name("name")).cloned()
}

pub async fn list(call: Call) -> Reply {
    let mut defs: Vec<_> = call.vhosts(&call.broker.topology()).into_iter().flat_map(Vhost::queues).cloned().collect();
    listing::order(&call, &mut defs, |a, b| (&a.vhost, &a.name).cmp(&(&b.vhost, &b.name)));
    let listing = Listing::narrow(&call, &mut defs, |def| &def.name)?;
    let members = Members::of(&call.broker).await;
    let queues = members.queues(defs, true).await?;
    let (topology, with_rates) =
        (call.broker.topology(), !call.flag("disable_stats") && listing.needs("message_stats"));
    listing.finish(&queues, |queue| write(&members, &topology, queue, with_rates))
}

pub async fn get(call: Call) -> Reply {
    let members = Members::of(&call.broker).await;
    let queue = members.queues(find(&call).into_iter().collect(), true).await?.pop().ok_or_else(Failure::not_found)?;
    let consumers = connections::consumers_of(&members, &queue).await?;
    let tag =
        |wanted: &str, value: Value| consumers.iter().find(|it| it[wanted] == value).map(|it| &it["consumer_tag"]);
    let details = json!({
        "exclusive_consumer_tag": tag("exclusive", true.into()),
        "single_active_consumer_tag": tag("activity_status", "single_active".into()),
        "consumer_details": consumers,
    });
    listing::one(&call, Some(joined(write(&members, &call.broker.topology(), &queue, true), details)))
}

pub async fn put(call: Call) -> Reply {
    let QueueDef { name, durable, auto_delete, arguments, .. } = forms::queue(&call.fields()?, false)?;
    let (queue, arguments, existed) = (&name, arguments.as_table(), find(&call).is_some());
    check_fits("arguments", arguments)?;
    let (passive, exclusive, no_wait) = (false, false, false);
    let declare = Method::QueueDeclare { queue, passive, durable, exclusive, auto_delete, no_wait, arguments };
    call.link().await?.call(&declare).await?;
    stored(existed)
}

pub async fn delete(call: Call) -> Reply {
    let queue = &find(&call).ok_or_else(Failure::not_found)?.name;
    let (if_unused, if_empty) = (call.flag("if-unused"), call.flag("if-empty"));
    call.link().await?.call(&Method::QueueDelete { queue, if_unused, if_empty, no_wait: false }).await?;
    done()
}

pub async fn purge(call: Call) -> Reply {
    call.link().await?.call(&Method::QueuePurge { queue: &call.name("name"), no_wait: false }).await?;
    done()
}
