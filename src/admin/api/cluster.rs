//! The cluster's nodes and groups, and adding, removing and replacing nodes.

use axum::http::StatusCode;
use serde_json::{Value, json};

use crate::admin::call::{Call, Failure, Reply, done, json, stored};
use crate::admin::convert::joined;
use crate::admin::fields::Fields;
use crate::admin::members::{Members, NAME_PREFIX};
use crate::base::{NodeId, suggestion};
use crate::cluster::{Amendment, Cluster, GroupView, NodeView, node_address};
use crate::topology::Topology;

/// How many queues a refusal names.
const NAMED_MAX: usize = 20;

/// The queues that have no copy on another node.
fn queues_on(topology: &Topology, node: NodeId) -> Vec<String> {
    let lives_there = |queue| topology.home(queue).and_then(|home| home.node()) == Some(node);
    let heirs = topology.homes().filter_map(|(_, home)| home.heir().filter(|_| home.node() == Some(node)));
    let heirs: std::collections::BTreeSet<_> = heirs.collect();
    let queues = topology.keepers_where(|queue| lives_there(queue) || heirs.contains(&queue));
    queues.iter().map(|(def, _)| def.resource().to_string()).collect()
}

fn write_node(members: &Members<'_>, node: &NodeView) -> Value {
    let state = match node.id {
        None => "awaited",
        Some(_) if node.is_reached => "running",
        Some(_) => "unreachable",
    };
    let groups = |has: fn(&GroupView, NodeId) -> bool| {
        members.view.groups.values().filter(|group| node.id.is_some_and(|id| has(group, id))).count()
    };
    json!({
        "name": members.name(node), "address": node.address, "state": state, "alarms": node.shortage.names(),
        "leads": groups(|group, id| group.leader == Some(id)),
        "replicates": groups(|group, id| group.members.contains_key(&id)),
    })
}

pub async fn status(call: Call) -> Reply {
    let members = Members::of(&call.broker).await;
    let nodes: Vec<_> = members.view.nodes.iter().map(|node| write_node(&members, node)).collect();
    let groups = members.view.all_groups();
    let groups: Vec<_> =
        groups.map(|(name, it)| joined(json!({ "name": name, "term": it.term }), members.write_group(it))).collect();
    json(&json!({ "name": call.broker.cluster_name(), "node": call.broker.node, "nodes": nodes, "groups": groups }))
}

fn cluster(call: &Call) -> Result<&Cluster, String> {
    call.broker.cluster.as_ref().ok_or_else(|| "this node is in no cluster; start it with --cluster".to_owned())
}

/// A node's name does as well as its address.
fn address(text: &str) -> Result<String, String> {
    node_address(text.strip_prefix(NAME_PREFIX).unwrap_or(text)).map_err(|reason| format!("'{text}': {reason}"))
}

/// Refuses to give up on a node that has the only copy of some queues, unless the caller insists.
async fn check_dispensable(call: &Call, address: &str, fate: &str) -> Result<(), Failure> {
    let view = cluster(call)?.view().await;
    let node = view.nodes.iter().find(|node| node.address == address);
    let node =
        node.ok_or_else(|| Failure::new(StatusCode::NOT_FOUND, format_args!("the cluster has no node at {address}")))?;
    let queues = node.id.or(node.replaces).map(|id| queues_on(&call.broker.topology(), id)).unwrap_or_default();
    if queues.is_empty() || call.flag("force") {
        return Ok(());
    }
    let mut named = queues[..queues.len().min(NAMED_MAX)].join(", ");
    if queues.len() > NAMED_MAX {
        named += &format!(" and {} more", queues.len() - NAMED_MAX);
    }
    Err(format!("{address} has the only copy of {named}; with --force (?force=true) they are {fate}").into())
}

async fn amend(call: &Call, amendment: Amendment) -> Result<(), Failure> {
    let outcome = cluster(call)?.amend(amendment.clone()).await;
    outcome.ok_or_else(|| {
        Failure::unavailable("this node reaches no majority of its cluster; the change may still be made")
    })??;
    tracing::info!(by = ?call.caller.identity.name(), what = ?amendment, "changed the cluster");
    Ok(())
}

/// Adds a node, which may take the place of another.
pub async fn put_node(call: Call) -> Reply {
    const REPLACES: &str = "replaces";
    let (cluster, new, fields) = (cluster(&call)?, address(&call.path["address"])?, Fields::from_body(&call.body)?);
    if let Some(unknown) = fields.keys().find(|key| *key != REPLACES) {
        return Err(format!("unknown field '{unknown}'{}", suggestion(unknown, [REPLACES])).into());
    }
    let existed = cluster.view().await.nodes.iter().any(|node| node.address == new);
    let amendment = match fields.optional_text(REPLACES)?.map(address).transpose()? {
        Some(old) => check_dispensable(&call, &old, "emptied").await.map(|()| Amendment::Replace { old, new })?,
        None => Amendment::Add(new),
    };
    amend(&call, amendment).await.and_then(|()| stored(existed))
}

pub async fn delete_node(call: Call) -> Reply {
    let address = address(&call.path["address"])?;
    check_dispensable(&call, &address, "deleted").await?;
    amend(&call, Amendment::Remove(address)).await.and_then(|()| done())
}
