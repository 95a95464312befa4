//! The nodes of the cluster by name, and where each queue runs. A lone node is a cluster of one without groups.

use serde_json::{Value, json};

use super::broker::Broker;
use crate::base::{NodeId, QueueId};
use crate::cluster::{GroupView, NodeView, View};
use crate::topology::{Home, Topology};

pub const NAME_PREFIX: &str = "leveret@";

/// A lone node is named after its host, and a cluster's after its address.
pub fn name_of(address: &str) -> String {
    format!("{NAME_PREFIX}{address}")
}

pub struct Members<'a> {
    pub broker: &'a Broker,
    pub view: View,
}

impl<'a> Members<'a> {
    pub async fn of(broker: &'a Broker) -> Self {
        let view = match &broker.cluster {
            Some(cluster) => cluster.view().await,
            None => {
                let (id, shortage) = (Some(NodeId::default()), broker.vitals().shortage());
                let own = NodeView { address: String::new(), id, replaces: None, is_reached: true, shortage };
                View { nodes: vec![own], ..View::default() }
            }
        };
        Self { broker, view }
    }

    pub fn name(&self, node: &NodeView) -> String {
        if node.id == Some(self.view.own) { self.broker.node.clone() } else { name_of(&node.address) }
    }

    fn find(&self, id: NodeId) -> Option<&NodeView> {
        self.view.nodes.iter().find(|node| node.id == Some(id))
    }

    /// A node that has been removed has only its number, until its replicas have moved.
    pub fn name_by_id(&self, id: NodeId) -> String {
        self.find(id).map_or_else(|| name_of(&format!("removed-{id}")), |node| self.name(node))
    }

    pub fn is_reached(&self, id: NodeId) -> bool {
        self.find(id).is_some_and(|node| node.is_reached)
    }

    /// The group that replicates a queue, once that has been started.
    pub fn group_of(&self, topology: &Topology, queue: QueueId) -> Option<&GroupView> {
        self.view.groups.get(&queue.slot()).filter(|_| topology.home(queue) == Some(Home::Group))
    }

    /// The node that should run a queue. `None` if its group has no leader.
    pub fn host_of(&self, topology: &Topology, queue: QueueId) -> Option<NodeId> {
        let Some(home) = topology.home(queue) else { return Some(self.view.own) };
        home.node().or_else(|| self.group_of(topology, queue)?.leader)
    }

    /// The node that runs the shovels.
    pub fn foreman(&self) -> Option<NodeId> {
        if self.broker.cluster.is_some() { self.view.topology.leader } else { Some(self.view.own) }
    }

    /// Whether a group needs this node for its majority. A member counts once its leader has heard from it.
    pub fn depends_on_own(&self, group: &GroupView) -> bool {
        let stays =
            |(id, lag): &(&NodeId, &Option<u64>)| **id != self.view.own && self.is_reached(**id) && lag.is_some();
        group.members.contains_key(&self.view.own)
            && 2 * group.members.iter().filter(stays).count() <= group.members.len()
    }

    /// The fields of a group, and of each queue in it.
    pub fn write_group(&self, group: &GroupView) -> Value {
        let mut members: Vec<_> = group.members.iter().map(|(id, lag)| (self.name_by_id(*id), *id, lag)).collect();
        members.sort_unstable();
        let online = members.iter().filter(|(_, id, _)| self.is_reached(*id));
        json!({
            "leader": group.leader.map(|id| self.name_by_id(id)), "replicas": members.len(),
            "members": members.iter().map(|it| &it.0).collect::<Vec<_>>(),
            "online": online.map(|it| &it.0).collect::<Vec<_>>(),
            "replica_lag": members.iter().filter_map(|(name, _, lag)| Some((name, (**lag)?))).collect::<Value>(),
        })
    }
}
