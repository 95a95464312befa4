//! Founding a cluster or joining one, starting its groups, and noticing who has come and who is gone.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::mpsc::Sender;
use std::time::{Duration, Instant};

use openraft::EmptyNode;
use tokio::task::spawn_local;
use tokio::time::{sleep, timeout};

use super::host::Notes;
use super::node::Node;
use super::roster::Amendment;
use super::saved::Identity;
use super::types::{Group, IDENTITY_BOOK};
use crate::base::{CoreId, NodeId, Slot};
use crate::runtime::{fail, machine};
use crate::topology::{Motion, Request};

const PAUSE: Duration = Duration::from_millis(20);
const WATCH_PAUSE: Duration = Duration::from_millis(100);
/// How long a node that has been a member waits for the others before it serves what it can.
const REJOIN_TIMEOUT: Duration = Duration::from_secs(5);
/// How long no node may reach another before its exclusive and transient queues are deleted.
const ABSENT: Duration = Duration::from_secs(6);
/// How long the first founder of a group has to itself.
const HEAD_START: Duration = Duration::from_millis(500);

async fn until(mut is_so: impl FnMut() -> bool) {
    while !is_so() {
        sleep(PAUSE).await;
    }
}

pub async fn take_part(node: Rc<Node>, first: Request, ready: Sender<()>) {
    let was_member = node.identity.borrow().cluster.is_some();
    if !was_member {
        tracing::info!("waiting for the nodes {}", Vec::from_iter(node.peers.clone()).join(", "));
    }
    while node.identity.borrow().cluster.is_none() {
        match choose_cluster(&node) {
            Some((cluster, is_founder)) => enter(&node, cluster, is_founder).await,
            None => sleep(PAUSE).await,
        }
    }
    node.start_saved_replicas().await;
    spawn_local(watch_roster(node.clone()));
    let joining = node.clone();
    spawn_local(async move {
        let Identity { is_founder, .. } = joining.identity.borrow().clone();
        if is_founder {
            found(&joining, first).await;
        }
        until(|| joining.roster().nodes().contains(&joining.id)).await;
        joining.keep_writing_motions().await;
    });
    let has_joined = || node.is_current() && node.version.get() > 0;
    if was_member && node.version.get() > 0 {
        timeout(REJOIN_TIMEOUT, until(has_joined))
            .await
            .unwrap_or_else(|_| tracing::warn!("serving without a majority of the cluster"));
    } else {
        until(has_joined).await;
    }
    let is_whole = || node.claim(Group::Topology).is_some_and(|(_, it)| it.voters.len() >= node.roster().seats.len());
    timeout(if was_member { Duration::ZERO } else { REJOIN_TIMEOUT }, until(is_whole)).await.ok();
    let version = node.host.ask(CoreId::SEQUENCER, |shard| shard.enacted_version()).await;
    until(|| node.version.get() >= version).await;
    node.gossip();
    ready.send(()).ok();
}

/// A new cluster needs word from every node, since any one that is missing might belong to one already.
fn choose_cluster(node: &Node) -> Option<(u128, bool)> {
    let (links, has_data) = (node.all_links(), node.identity.borrow().has_data());
    for (link, status) in links.iter().map(|link| (link, link.status.borrow())) {
        let Some(cluster) = status.cluster else { continue };
        if has_data {
            fail("this node has data of its own, and the others are a cluster already; give it an empty --data-dir");
        }
        if status.addresses.contains(&node.address) {
            return Some((cluster, false));
        }
        node.warn_once(format!(
            "{} is in a cluster without this node; run `leveret ctl add_node {}` there",
            link.peer.address, node.address
        ));
    }
    let mut founder = (!has_data, &node.address);
    for address in node.peers.iter().filter(|address| **address != node.address) {
        let link = links.iter().find(|link| link.peer.address == *address)?;
        let status = Some(link.status.borrow()).filter(|it| it.cluster.is_none() && !it.addresses.is_empty())?;
        if status.addresses != node.peers {
            node.warn_once(format!("{address} has another list of --peers"));
            return None;
        }
        founder = founder.min((link.peer.node != NodeId::default(), address));
    }
    (*founder.1 == node.address).then(|| (u128::from_le_bytes(machine::entropy().unwrap_or_else(|it| fail(it))), true))
}

async fn enter(node: &Node, cluster: u128, is_founder: bool) {
    let (identity, (ticket, synced)) =
        (Identity { cluster: Some(cluster), is_founder, ..node.identity.borrow().clone() }, node.host.awaited_ticket());
    node.host.keep(IDENTITY_BOOK, Notes::of(&identity), None, ticket);
    synced.await;
    node.identity.replace(identity);
    node.gossip();
}

/// The founder leads alone, and puts what it has into the log. This picks up where a crash has cut it short.
async fn found(node: &Rc<Node>, first: Request) -> Option<()> {
    let replica = node.replica(Group::Topology).await?;
    replica.raft.initialize(BTreeMap::from([(node.id, EmptyNode {})])).await.ok();
    until(|| replica.tenure.get().is_some() || !node.roster().seats.is_empty()).await;
    if node.roster().seats.is_empty() {
        let (version, snapshot) = node.host.ask(CoreId::SEQUENCER, |shard| shard.topology_snapshot()).await?;
        let first = (!node.identity.borrow().has_data()).then_some((0, Motion::Request(first)));
        if version == 0 {
            node.write_motions([(0, Motion::Adopt(snapshot))].into_iter().chain(first).collect()).await;
        }
        node.amend(Amendment::Seed(node.peers.iter().cloned().collect(), node.address.clone(), node.id)).await.ok()?;
    }
    Some(())
}

/// Any of a group's first voters may start it, since they all give it the same members.
pub async fn found_group(node: Rc<Node>, slot: Slot) -> Option<()> {
    let founders = || node.roster().founders.remove(&slot);
    until(|| founders().is_some() || (node.is_current() && node.roster().is_staffed())).await;
    if founders().is_none() {
        node.amend(Amendment::Found(slot)).await.ok()?;
        while founders().is_none() {
            sleep(PAUSE / 10).await;
        }
    }
    let voters = founders()?;
    sleep(HEAD_START * voters.iter().position(|voter| *voter == node.id)? as u32).await;
    let is_leaderless = node.claim(Group::Data(slot)).is_none();
    let replica = node.replica(Group::Data(slot)).await.filter(|_| is_leaderless)?;
    replica.raft.initialize(BTreeMap::from_iter(voters.into_iter().map(|voter| (voter, EmptyNode {})))).await.ok()
}

async fn watch_roster(node: Rc<Node>) {
    let (mut last_seen, mut unneeded_since) = (BTreeMap::new(), None);
    loop {
        sleep(WATCH_PAUSE).await;
        let (roster, links) = (node.roster(), node.all_links());
        let is_retired =
            roster.retired.contains(&node.id) || links.iter().any(|it| it.status.borrow().retired.contains(&node.id));
        let is_needed = |group| node.claim(group).is_none_or(|(_, claim)| claim.lags.contains_key(&node.id));
        let groups = roster.founders.keys().map(|slot| Group::Data(*slot)).chain([Group::Topology]);
        unneeded_since =
            (is_retired && !groups.clone().any(is_needed)).then(|| unneeded_since.unwrap_or_else(Instant::now));
        if unneeded_since.is_some_and(|since| since.elapsed() > HEAD_START) {
            fail("this node has been removed from its cluster; to add it again, give it an empty --data-dir");
        }
        if node.claim(Group::Topology).is_none_or(|(leader, _)| leader != node.id) {
            last_seen.clear();
            continue;
        }
        for link in links.iter().filter(|link| link.status.borrow().cluster.is_some()) {
            let (address, id) = (&link.peer.address, link.peer.node);
            if roster.seats.get(address).is_some_and(|seat| seat.node != Some(id)) && !roster.retired.contains(&id) {
                node.amend(Amendment::Admit(address.clone(), id)).await.ok();
            }
        }
        for other in roster.nodes().into_iter().filter(|other| *other != node.id) {
            let is_reached =
                links.iter().any(|link| link.peer.node == other || link.status.borrow().links.contains(&other));
            let seen = last_seen.entry(other).or_insert(Some(Instant::now()));
            if is_reached {
                *seen = Some(Instant::now());
            } else if seen.take_if(|seen| seen.elapsed() > ABSENT).is_some() {
                node.queue_motion(0, Motion::Evict(other));
            }
        }
    }
}
