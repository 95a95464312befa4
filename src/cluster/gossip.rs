//! What each node tells the others a few times a second, and what it concludes from theirs: who leads each group, how
//! far the topology has spread, and whether any node is short of memory or disk.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::link::{Frame, Lane, Link};
use super::node::Node;
use super::steward::lag;
use super::types::Group;
use crate::base::{CoreId, NodeId, Slot};
use crate::mail::cluster::Order;
use crate::shard::Shortage;

const PERIOD: Duration = Duration::from_millis(200);
/// After this much silence, nobody waits for a node's topology; after the next, its link ends.
const QUIET: Duration = Duration::from_millis(700);
const SILENT: Duration = Duration::from_secs(4);

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Status {
    pub cluster: Option<u128>,
    /// Those of the roster, or before there is one, those that the node was given.
    pub addresses: BTreeSet<String>,
    pub retired: BTreeSet<NodeId>,
    pub links: BTreeSet<NodeId>,
    pub claims: BTreeMap<Group, Claim>,
    /// The version of the topology on all its cores, once it has any.
    pub version: u64,
    pub shortage: Shortage,
    /// It serves clients, and is neither stopping nor out of disk.
    pub can_lead: bool,
}

/// A leader's word about its group.
#[derive(Clone, Serialize, Deserialize)]
pub struct Claim {
    pub tenure: u64,
    pub term: u64,
    /// For each member, how many entries it lacks, if that is known.
    pub lags: BTreeMap<NodeId, Option<u64>>,
    pub voters: BTreeSet<NodeId>,
    /// The entry that named these members, if it is committed.
    pub members_since: Option<u64>,
}

/// What the cores have been told.
#[derive(Default)]
pub struct Told {
    leaders: BTreeMap<Slot, (NodeId, u64)>,
    version: u64,
    shortage: Shortage,
}

impl Link {
    /// Whether the other node can lead, and has said so just now.
    pub fn is_able(&self) -> bool {
        self.status.borrow().can_lead && self.heard.get().elapsed() < QUIET
    }
}

impl Node {
    pub(super) async fn keep_gossiping(self: Rc<Self>) {
        let mut last_round = Instant::now();
        loop {
            tokio::time::timeout(PERIOD, self.has_news.notified()).await.ok();
            // A node that was itself held up has not had the chance to listen.
            let was_listening = std::mem::replace(&mut last_round, Instant::now()).elapsed() < QUIET;
            for link in self.all_links() {
                if !was_listening {
                    link.heard.set(last_round);
                } else if link.heard.get().elapsed() > SILENT {
                    self.drop_link(&link, "it is silent");
                }
            }
            self.gossip();
        }
    }

    pub(super) fn gossip_soon(&self) {
        self.has_news.notify_one();
    }

    pub(super) fn gossip(&self) {
        let claim = |replica: Rc<super::replica::Replica>| {
            let (tenure, metrics) = (replica.tenure.get()?, replica.metrics());
            let members = &metrics.membership_config;
            let lags = members.nodes().map(|(member, _)| (*member, lag(&metrics, *member))).collect();
            let members_since =
                members.log_id().filter(|_| *members == metrics.committed_membership_config).map(|it| it.index);
            Some((
                replica.group,
                Claim {
                    tenure,
                    term: metrics.current_term,
                    lags,
                    voters: members.voter_ids().collect(),
                    members_since,
                },
            ))
        };
        let roster = self.roster();
        let status = Status {
            cluster: self.identity.borrow().cluster,
            addresses: if roster.seats.is_empty() { self.peers.clone() } else { roster.seats.into_keys().collect() },
            retired: roster.retired,
            links: self.links.borrow().keys().copied().collect(),
            claims: self.all_replicas().into_iter().filter_map(claim).collect(),
            version: self.version.get(),
            shortage: self.monitor.vitals().shortage(),
            can_lead: self.is_current() && self.is_willing(),
        };
        let frame = Frame::Status(status.clone());
        self.links.borrow().values().for_each(|link| link.send(Lane::Control, &frame));
        self.status.replace(status);
        self.digest();
    }

    pub(super) fn hear_status(self: &Rc<Self>, link: &Link, status: Status) {
        let own = self.identity.borrow().cluster;
        if own.zip(status.cluster).is_some_and(|(own, theirs)| own != theirs) {
            return self.drop_link(link, "it belongs to another cluster");
        }
        link.heard.set(Instant::now());
        link.status.replace(status);
        self.digest();
    }

    /// The latest tenure that this node or a linked one claims.
    pub(super) fn claim(&self, group: Group) -> Option<(NodeId, Claim)> {
        let of = |node, status: &Status| Some((node, status.claims.get(&group)?.clone()));
        let links = self.links.borrow();
        let others = links.values().filter_map(|link| of(link.peer.node, &link.status.borrow()));
        others.chain(of(self.id, &self.status.borrow())).max_by_key(|(_, claim)| claim.tenure)
    }

    /// Tells the cores what has changed.
    pub(super) fn digest(&self) {
        let (links, mut told, cores) = (self.all_links(), self.told.borrow_mut(), self.host.cores.count());
        let (mut leaders, mut version, mut shortage) = (BTreeMap::new(), u64::MAX, Shortage::default());
        let mut note_claims = |node: NodeId, status: &Status| {
            for (group, claim) in &status.claims {
                let Group::Data(slot) = group else { continue };
                let known: &mut (NodeId, u64) = leaders.entry(*slot).or_default();
                *known = if claim.tenure > known.1 { (node, claim.tenure) } else { *known };
            }
        };
        note_claims(self.id, &self.status.borrow());
        for (link, status) in links.iter().map(|link| (link, link.status.borrow())) {
            note_claims(link.peer.node, &status);
            shortage = shortage.union(status.shortage);
            if link.is_able() {
                version = version.min(status.version);
            }
        }
        for slot in leaders.keys().chain(told.leaders.keys()).collect::<BTreeSet<_>>() {
            if leaders.get(slot) != told.leaders.get(slot) {
                self.host.order(slot.core(cores), Order::Leader(*slot, leaders.get(slot).copied()));
            }
        }
        if version != told.version {
            self.host.order(CoreId::SEQUENCER, Order::PeersReached(version));
        }
        if shortage != told.shortage {
            CoreId::all(cores)
                .for_each(|core| self.host.cores.run(core, move |shard| shard.set_peers_shortage(shortage)));
        }
        *told = Told { leaders, version, shortage };
    }
}
