//! The cluster as one node sees it now.

use std::collections::BTreeMap;

use super::gossip::Status;
use super::node::Node;
use super::types::Group;
use crate::base::{NodeId, Slot};
use crate::shard::Shortage;

#[derive(Clone, Debug, Default)]
pub struct View {
    /// Random, and the same on every node.
    pub cluster: u128,
    pub own: NodeId,
    pub own_address: String,
    /// In the order of their addresses.
    pub nodes: Vec<NodeView>,
    pub topology: GroupView,
    /// Those that have been started.
    pub groups: BTreeMap<Slot, GroupView>,
}

#[derive(Clone, Debug)]
pub struct NodeView {
    pub address: String,
    /// `None` until a node has come to the address.
    pub id: Option<NodeId>,
    /// The node whose place the one that comes will take.
    pub replaces: Option<NodeId>,
    /// It is this node, or linked with it.
    pub is_reached: bool,
    pub shortage: Shortage,
}

#[derive(Clone, Debug, Default)]
pub struct GroupView {
    pub leader: Option<NodeId>,
    /// It rises with each election.
    pub term: u64,
    /// The voters, and how many entries each lacks, if that is known.
    pub members: BTreeMap<NodeId, Option<u64>>,
}

impl View {
    /// By the names that operators see.
    pub fn all_groups(&self) -> impl Iterator<Item = (String, &GroupView)> {
        let topology = (!self.topology.members.is_empty()).then(|| ("topology".to_owned(), &self.topology));
        topology.into_iter().chain(self.groups.iter().map(|(slot, group)| (slot.to_string(), group)))
    }
}

impl Node {
    pub(super) fn view(&self) -> View {
        let roster = self.roster();
        let status = |id| -> Option<Status> {
            if id == self.id {
                Some(self.status.borrow().clone())
            } else {
                Some(self.link(id)?.status.borrow().clone())
            }
        };
        let node = |(address, seat): (&String, &super::roster::Seat)| {
            let shortage = seat.node.and_then(status).map(|status| status.shortage);
            NodeView {
                address: address.clone(),
                id: seat.node,
                replaces: seat.replaces,
                is_reached: shortage.is_some(),
                shortage: shortage.unwrap_or_default(),
            }
        };
        let group = |group| match self.claim(group) {
            Some((leader, mut claim)) => {
                claim.lags.retain(|member, _| claim.voters.contains(member));
                GroupView { leader: Some(leader), term: claim.term, members: claim.lags }
            }
            None => GroupView {
                members: roster.replicas(group).into_iter().map(|it| (it, None)).collect(),
                ..GroupView::default()
            },
        };
        let groups = roster.founders.keys().map(|slot| (*slot, group(Group::Data(*slot)))).collect();
        View {
            cluster: self.identity.borrow().cluster.unwrap_or_default(),
            own: self.id,
            own_address: self.address.clone(),
            nodes: roster.seats.iter().map(node).collect(),
            topology: group(Group::Topology),
            groups,
        }
    }
}
