//! The upkeep of a group: a short log, the right members, and the right leader.

use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::{Duration, Instant};

use openraft::{ChangeMembers, EmptyNode, RaftMetrics};
use tokio::task::spawn_local;
use tokio::time::{sleep, timeout};

use super::node::Node;
use super::replica::Replica;
use super::types::{Group, Types};
use crate::base::NodeId;
use crate::base::limits::MIB;
use crate::mail::cluster::Order;

const BUSY_PAUSE: Duration = Duration::from_millis(50);
const IDLE_PAUSE: Duration = Duration::from_millis(250);
/// After this long without an entry, the whole log is purged.
const IDLE: Duration = Duration::from_secs(3);
/// The log that a purge leaves, the log that calls for one, and the most that a leader keeps for a follower that it
/// can reach.
const LOG_BYTES: usize = MIB;
const PURGE_BYTES: usize = 6 * MIB;
const LAGGING_LOG_BYTES: usize = 32 * MIB;
/// A follower this few entries behind can vote or lead.
const LAG_MAX: u64 = 64;
/// How long a node must have been linked before it is given its groups back.
const SETTLED: Duration = Duration::from_secs(3);
const STEP_TIMEOUT: Duration = Duration::from_secs(3);

/// How many entries a follower lacks.
pub fn lag(metrics: &RaftMetrics<Types>, follower: NodeId) -> Option<u64> {
    let matched = (*metrics.replication.as_ref()?.get(&follower)?)?;
    Some(metrics.last_log_index?.saturating_sub(matched.index))
}

pub async fn tend(node: Rc<Node>, replica: Rc<Replica>) {
    let (mut last_index, mut last_entry, mut is_arranging) = (None, Instant::now(), None::<tokio::task::JoinHandle<_>>);
    let mut may_stand = true;
    loop {
        let metrics = replica.metrics();
        if let Err(error) = &metrics.running_state {
            crate::runtime::fail(format_args!("the group {:?} has failed: {error}", replica.group));
        }
        if std::mem::replace(&mut last_index, metrics.last_log_index) != last_index {
            last_entry = Instant::now();
        }
        if has_left(&node, &replica, &metrics) {
            return abandon(&node, &replica).await;
        }
        shorten_log(&node, &replica, &metrics, last_entry.elapsed() > IDLE).await;
        if std::mem::replace(&mut may_stand, replica.may_stand(&node)) != may_stand {
            replica.raft.runtime_config().elect(may_stand);
        }
        if replica.tenure.get().is_some() && is_arranging.as_ref().is_none_or(|task| task.is_finished()) {
            is_arranging = Some(spawn_local(timeout(STEP_TIMEOUT, arrange(node.clone(), replica.clone(), metrics))));
        }
        sleep(if last_entry.elapsed() < IDLE_PAUSE { BUSY_PAUSE } else { IDLE_PAUSE }).await;
    }
}

/// A purge reaches only as far as the last snapshot.
async fn shorten_log(node: &Node, replica: &Replica, metrics: &RaftMetrics<Types>, is_idle: bool) -> Option<()> {
    let (surplus, excess) = {
        let ledger = replica.machine.log.ledger.borrow();
        ledger.index_beyond(if is_idle { 0 } else { PURGE_BYTES })?;
        (ledger.index_beyond(if is_idle { 0 } else { LOG_BYTES })?, ledger.index_beyond(LAGGING_LOG_BYTES))
    };
    let followers = metrics.replication.iter().flatten().filter(|(follower, _)| node.link(**follower).is_some());
    let everywhere = followers.map(|(_, matched)| matched.map(|it| it.index)).min().unwrap_or(Some(surplus));
    let upto = everywhere.max(excess)?.min(surplus);
    let upto = upto.min(metrics.last_applied?.index);
    if metrics.snapshot.is_none_or(|it| it.index < upto) {
        replica.raft.trigger().snapshot().await.ok()?;
        let is_built = |now: &RaftMetrics<Types>| now.snapshot.is_some_and(|it| it.index >= upto);
        replica.raft.wait(Some(STEP_TIMEOUT)).metrics(is_built, "a snapshot").await.ok()?;
    }
    replica.raft.trigger().purge_log(upto).await.ok()
}

/// Takes one step towards the members and the leader that the roster names.
async fn arrange(node: Rc<Node>, replica: Rc<Replica>, metrics: RaftMetrics<Types>) -> Option<()> {
    if !node.is_willing() {
        return resign(node, replica).await;
    }
    let (roster, membership) = (node.roster(), metrics.membership_config.membership());
    let awaits_heir = roster.seats.values().any(|seat| seat.replaces.is_some());
    let wanted =
        Some(roster.replicas(replica.group)).filter(|it| !it.is_empty() && !awaits_heir && node.is_current())?;
    let is_ready = |other: NodeId| {
        other == node.id || (node.link(other).is_some() && lag(&metrics, other).is_some_and(|lag| lag <= LAG_MAX))
    };
    let (voters, raft) = (BTreeSet::from_iter(wanted.iter().copied()), &replica.raft);
    if let Some(new) = wanted.iter().find(|it| membership.get_node(it).is_none() && node.link(**it).is_some()) {
        raft.add_learner(*new, EmptyNode {}, false).await.ok()?;
    } else if *membership.get_joint_config() != [voters.clone()] {
        let are_ready = wanted.iter().all(|it| is_ready(*it) || membership.voter_ids().any(|voter| voter == *it));
        if are_ready && wanted.iter().filter(|it| is_ready(**it)).count() > wanted.len() / 2 {
            raft.change_membership(voters, false).await.ok()?;
        }
    } else if membership.non_write_voter_ids().next().is_some() {
        raft.change_membership(ChangeMembers::RemoveNodes(membership.non_write_voter_ids().collect()), false)
            .await
            .ok()?;
    } else if replica.group != Group::Topology && is_ready(wanted[0]) {
        let link = node.link(wanted[0]).filter(|link| link.since.elapsed() > SETTLED && link.is_able())?;
        // The clients of a node that it does not reach would lose the group.
        let is_reached = |other: &NodeId| *other == wanted[0] || link.status.borrow().links.contains(other);
        node.links.borrow().keys().all(is_reached).then_some(())?;
        raft.trigger().transfer_leader(link.peer.node).await.ok()?;
        sleep(STEP_TIMEOUT).await;
    }
    Some(())
}

/// Whether the roster wants the group elsewhere, and its leader has committed members that exclude this node. A node
/// that is still joining knows only the roster and the members from before it came.
fn has_left(node: &Node, replica: &Replica, metrics: &RaftMetrics<Types>) -> bool {
    let known = metrics.membership_config.log_id().map(|it| it.index);
    let is_out = |claim: super::gossip::Claim| {
        known.is_some() && claim.members_since >= known && !claim.lags.contains_key(&node.id)
    };
    replica.group != Group::Topology
        && node.is_current()
        && node.claim(replica.group).is_some_and(|(_, claim)| is_out(claim))
        && !node.roster().replicas(replica.group).contains(&node.id)
}

async fn abandon(node: &Node, replica: &Replica) {
    replica.raft.shutdown().await.ok();
    replica.machine.log.wipe();
    if let Group::Data(slot) = replica.group {
        replica.machine.order(Order::Abandon(slot));
    }
    node.retire_replica(replica);
}

/// Passes the lead on, if this node has it and another can take it.
async fn resign(node: Rc<Node>, replica: Rc<Replica>) -> Option<()> {
    let metrics = Some(replica.metrics()).filter(|it| it.current_leader == Some(node.id))?;
    let able = replica.raft.voter_ids().filter(|it| node.link(*it).is_some_and(|link| link.is_able()));
    let turn = |other: NodeId| (other.0 as usize ^ replica.group.book().0.slot().index()) % 2;
    let heir = able.min_by_key(|other| (lag(&metrics, *other).map_or(u64::MAX, |lag| lag / LAG_MAX), turn(*other)))?;
    replica.raft.trigger().transfer_leader(heir).await.ok()?;
    // This node's own clients need the new leader, for their last acks and confirms.
    while node.claim(replica.group).is_none_or(|(leader, _)| leader == node.id) {
        sleep(BUSY_PAUSE / 10).await;
    }
    Some(())
}

pub async fn hand_over(node: Rc<Node>) {
    node.is_draining.set(true);
    node.gossip();
    let start = |replica| spawn_local(timeout(STEP_TIMEOUT, resign(node.clone(), replica)));
    for task in node.all_replicas().into_iter().map(start).collect::<Vec<_>>() {
        task.await.ok();
    }
}
