//! Which nodes a cluster has, and which of them replicate each group. The topology's log keeps it.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::types::Group;
use crate::base::{NodeId, Slot};
use crate::topology::Motion;

pub const REPLICAS: usize = 3;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Roster {
    /// By address.
    pub seats: BTreeMap<String, Seat>,
    /// These never come back.
    pub retired: BTreeSet<NodeId>,
    /// The first voters of each group that has been wanted.
    pub founders: BTreeMap<Slot, Vec<NodeId>>,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Seat {
    /// `None` until a node has come to the address.
    pub node: Option<NodeId>,
    /// The node whose place it will take.
    pub replaces: Option<NodeId>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Amendment {
    Add(String),
    Remove(String),
    Replace {
        old: String,
        new: String,
    },
    /// The first seats, and the founder in its own.
    Seed(Vec<String>, String, NodeId),
    /// An empty data directory has appeared at a seat's address.
    Admit(String, NodeId),
    Found(Slot),
}

impl Roster {
    pub fn nodes(&self) -> Vec<NodeId> {
        self.seats.values().filter_map(|seat| seat.node).collect()
    }

    /// Whether a group that starts now gets all its replicas.
    pub fn is_staffed(&self) -> bool {
        !self.seats.is_empty() && self.nodes().len() >= self.seats.len().min(REPLICAS)
    }

    /// The nodes that should replicate a group, the one that should lead it first.
    pub fn replicas(&self, group: Group) -> Vec<NodeId> {
        let nodes = self.nodes();
        match group {
            Group::Topology => nodes,
            Group::Data(slot) => {
                let ring = nodes.iter().cycle().skip(slot.index() % nodes.len().max(1));
                ring.take(REPLICAS.min(nodes.len())).copied().collect()
            }
        }
    }

    fn take_seat(&mut self, address: &str) -> Result<Option<NodeId>, String> {
        let seat = self.seats.get(address).ok_or_else(|| format!("the cluster has no node at {address}"))?;
        if seat.node.is_some() && self.nodes().len() == 1 {
            return Err(format!("{address} is the cluster's last node"));
        }
        Ok(self.seats.remove(address).and_then(|seat| seat.node.or(seat.replaces)))
    }

    fn retire(&mut self, node: Option<NodeId>, heir: Option<NodeId>) -> Option<Motion> {
        self.retired.extend(node);
        node.map(|node| Motion::Forget { node, heir })
    }

    /// Gives what follows from it for the topology.
    pub fn amend(&mut self, amendment: &Amendment) -> Result<Option<Motion>, String> {
        match amendment {
            Amendment::Add(address) => drop(self.seats.entry(address.clone()).or_default()),
            Amendment::Remove(address) => return self.take_seat(address).map(|node| self.retire(node, None)),
            Amendment::Replace { new, .. } if self.seats.contains_key(new) => {
                return Err(format!(
                    "the cluster has a node at {new} already; an empty data directory there replaces it by itself"
                ));
            }
            Amendment::Replace { old, new } => {
                let replaces = self.take_seat(old)?;
                self.seats.insert(new.clone(), Seat { node: None, replaces });
            }
            Amendment::Seed(addresses, own, node) if self.seats.is_empty() => {
                let seat = |address: &String| {
                    (address.clone(), Seat { node: (address == own).then_some(*node), replaces: None })
                };
                self.seats.extend(addresses.iter().map(seat));
            }
            Amendment::Admit(address, node) if !self.retired.contains(node) && !self.nodes().contains(node) => {
                let Some(seat) = self.seats.get_mut(address) else { return Ok(None) };
                let former = std::mem::replace(seat, Seat { node: Some(*node), replaces: None });
                return Ok(self.retire(former.node.or(former.replaces), Some(*node)));
            }
            Amendment::Found(slot) => {
                let voters = self.replicas(Group::Data(*slot));
                self.founders.entry(*slot).or_insert(voters);
            }
            Amendment::Seed(..) | Amendment::Admit(..) => {}
        }
        Ok(None)
    }
}
