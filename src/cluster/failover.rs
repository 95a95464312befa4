//! Hurries elections when a leader's link has closed, which a killed process brings about at once. Left alone, the
//! followers would wait out its lease. Nothing here reads on the strength of a lease, so ending one early is safe, and
//! a node that suspects wrongly fails the pre-vote of those that still hear the leader.

use std::rc::Rc;
use std::time::Duration;

use openraft::raft::TransferLeaderRequest;
use tokio::task::spawn_local;
use tokio::time::sleep;

use super::node::Node;
use super::replica::Replica;
use crate::base::NodeId;

/// The survivors take turns, since the first may lack the newest entries.
const TURN: Duration = Duration::from_millis(30);
const ROUNDS: u32 = 8;

pub fn suspect(node: &Rc<Node>, lost: NodeId) {
    for replica in node.all_replicas().into_iter().filter(|it| it.metrics().current_leader == Some(lost)) {
        spawn_local(replace_leader(node.clone(), replica, lost));
    }
}

async fn replace_leader(node: Rc<Node>, replica: Rc<Replica>, lost: NodeId) -> Option<()> {
    let survivors: Vec<_> = replica.raft.voter_ids().filter(|voter| *voter != lost).collect();
    let rank = survivors.iter().position(|voter| *voter == node.id)? + replica.group.book().0.slot().index();
    // A transfer to another node ends the lease, and does nothing else.
    replica
        .raft
        .handle_transfer_leader(TransferLeaderRequest::new(replica.metrics().vote, lost, None))
        .await
        .ok()?
        .ok()?;
    sleep(TURN / 6 + TURN * (rank % survivors.len()) as u32).await;
    for _ in 0..ROUNDS {
        if replica.metrics().current_leader.is_some_and(|leader| leader != lost) {
            break;
        }
        if replica.may_stand(&node) {
            replica.raft.trigger().elect(true).await.ok()?;
        }
        sleep(TURN * survivors.len() as u32).await;
    }
    Some(())
}
