//! This node's replica of one group, and its tenures as the leader.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use openraft::async_runtime::WatchReceiver;
use openraft::metrics::RaftServerMetrics;
use openraft::{Config, RaftMetrics, ServerState, SnapshotPolicy};
use tokio::task::spawn_local;

use super::log::Log;
use super::machine::Machine;
use super::network::Network;
use super::node::Node;
use super::steward;
use super::types::{Data, Group, Raft, Types};
use crate::mail::cluster::{Order, Stamp};

const RETRY: Duration = Duration::from_millis(20);

pub struct Replica {
    pub group: Group,
    pub raft: Raft,
    pub machine: Machine,
    /// Tells it from earlier replicas of the group on this node.
    pub instance: u64,
    /// The tenure in which this node's core runs the group's queues.
    pub tenure: Cell<Option<u64>>,
}

/// A follower waits out the lease, which is the longer timeout, and then a timeout: 1.3 to 1.6 s in all.
fn config() -> Config {
    Config {
        heartbeat_interval: 150,
        election_timeout_min: 500,
        election_timeout_max: 800,
        enable_pre_vote: Some(true),
        // A node that has left a group can drop its log just as it is taken back, and must then be sent it again.
        allow_log_reversion: Some(true),
        install_snapshot_timeout: 24 * 3600 * 1000,
        snapshot_policy: SnapshotPolicy::Never,
        max_in_snapshot_log_to_keep: 1 << 40,
        broadcast_submitted_on_append: Some(true),
        backoff: Some("20ms 40ms ...200ms".into()),
        ..Config::default()
    }
}

impl Replica {
    pub async fn start(node: &Rc<Node>, log: Log) -> Rc<Self> {
        let (group, machine) = (log.group, Machine::new(log.clone()));
        let raft = Raft::new(node.id, config().into(), Network(node.clone(), group), log, machine.clone()).await;
        let raft = raft
            .unwrap_or_else(|error| crate::runtime::fail(format_args!("cannot start the group {group:?}: {error}")));
        let replica = Rc::new(Self { group, raft, machine, instance: node.number(), tenure: None.into() });
        spawn_local(replica.clone().lead_when_elected(node.clone()));
        spawn_local(steward::tend(node.clone(), replica.clone()));
        replica
    }

    pub fn metrics(&self) -> RaftMetrics<Types> {
        self.raft.metrics().borrow_watched().clone()
    }

    /// A leader takes no entry while its followers are slow to answer, and one out of turn does not count. So it is
    /// offered until it counts or the tenure ends: a hiccup must not send every unacked message out again.
    pub async fn propose(self: Rc<Self>, stamp: Stamp, data: Data) {
        while self.tenure.get() == Some(stamp.tenure) && self.machine.state.borrow().stamp.number < stamp.number {
            if !self.raft.client_write(data.clone()).await.is_ok_and(|written| written.data.is_ok()) {
                tokio::time::sleep(RETRY).await;
            }
        }
    }

    /// Whether it may stand for election now.
    pub fn may_stand(&self, node: &Node) -> bool {
        node.is_willing() && self.machine.log.ledger.borrow().pace.is_calm()
    }

    /// A tenure begins with a blank entry. Once that is applied, so is all that earlier leaders committed.
    async fn lead_when_elected(self: Rc<Self>, node: Rc<Node>) -> Option<()> {
        let mut server = self.raft.server_metrics();
        loop {
            while server.borrow_watched().state != ServerState::Leader {
                server.changed().await.ok()?;
            }
            let vote = server.borrow_watched().vote;
            let blank = self.raft.write_blank().await.ok().map(|written| written.log_id.index);
            let state = self.machine.state.borrow().clone();
            let Some(tenure) = blank.filter(|index| *index == state.stamp.tenure) else {
                tokio::time::sleep(RETRY).await;
                continue;
            };
            if let Group::Data(slot) = self.group {
                self.machine.order(Order::Lead { slot, tenure, seen: state.seen });
            }
            tracing::debug!("leading {:?} in term {}", self.group, vote.leader_id.term);
            self.set_tenure(Some(tenure), &node);
            let leads = |now: &RaftServerMetrics<Types>| now.state == ServerState::Leader && now.vote == vote;
            while leads(&server.borrow_watched()) && server.changed().await.is_ok() {}
            self.machine.end_tenure();
            self.set_tenure(None, &node);
        }
    }

    fn set_tenure(&self, tenure: Option<u64>, node: &Rc<Node>) {
        self.tenure.set(tenure);
        node.gossip_soon();
    }
}
