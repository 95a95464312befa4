//! The state of the cluster thread, and what it does with the cores' dispatches.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::Duration;

use tokio::sync::{Notify, OnceCell, mpsc};
use tokio::task::spawn_local;

use super::gossip::{Status, Told};
use super::greeting::Credentials;
use super::host::Host;
use super::link::{Frame, Lane, Link};
use super::log::{Ledger, Log};
use super::network::Call;
use super::replica::Replica;
use super::roster::{Amendment, Roster};
use super::saved::{Identity, Saved};
use super::types::{Blob, Data, Group};
use super::{Setup, forming};
use crate::base::{CoreId, NodeId};
use crate::mail::cluster::Dispatch;
use crate::runtime::{Monitor, fail};
use crate::topology::{Motion, Origin};

const WRITE_RETRY: Duration = Duration::from_millis(10);
/// A write is sent again after this long, in case its leader has been replaced unheard.
const WRITE_TIMEOUT: Duration = Duration::from_secs(2);
const WARNINGS_MAX: usize = 64;

pub struct Node {
    pub id: NodeId,
    pub address: String,
    pub peers: BTreeSet<String>,
    pub identity: RefCell<Identity>,
    pub credentials: Credentials,
    pub host: Rc<Host>,
    pub monitor: Monitor,
    pub links: RefCell<BTreeMap<NodeId, Rc<Link>>>,
    /// The logs of the groups that do not run.
    ledgers: RefCell<BTreeMap<Group, Ledger>>,
    replicas: RefCell<BTreeMap<Group, Rc<OnceCell<Rc<Replica>>>>>,
    /// For the topology's log, with their tickets.
    motions: RefCell<Vec<(u64, Motion)>>,
    has_motions: Notify,
    /// The number of this incarnation's first write to it.
    first_number: u64,
    last_number: Cell<u64>,
    pub version: Cell<u64>,
    pub status: RefCell<Status>,
    pub told: RefCell<Told>,
    pub has_news: Notify,
    pub is_draining: Cell<bool>,
    pub inquiries: OnceCell<mpsc::UnboundedSender<super::Inquiry>>,
    /// The cores that have no room for what their groups have sent them.
    pub stalled: RefCell<BTreeSet<CoreId>>,
    warnings: RefCell<BTreeSet<String>>,
}

impl Node {
    pub(super) fn start(setup: Setup, ready: std::sync::mpsc::Sender<()>) -> Rc<Self> {
        let first_number = setup.saved.membership().first_number();
        let Setup { peers, listener, credentials, saved: Saved { identity, ledgers }, cores, monitor, first } = setup;
        let node = Rc::new(Self {
            id: identity.node,
            address: identity.address.clone(),
            peers: peers.into_iter().collect(),
            motions: vec![(0, Motion::Evict(identity.node))].into(),
            identity: identity.into(),
            credentials,
            host: Host::new(cores).into(),
            monitor,
            links: RefCell::default(),
            ledgers: ledgers.into(),
            replicas: RefCell::default(),
            has_motions: Notify::new(),
            first_number,
            last_number: first_number.into(),
            version: Cell::new(0),
            status: RefCell::default(),
            told: RefCell::default(),
            has_news: Notify::new(),
            is_draining: Cell::new(false),
            inquiries: OnceCell::new(),
            stalled: RefCell::default(),
            warnings: RefCell::default(),
        });
        let listener = listener.set_nonblocking(true).and_then(|()| listener.try_into());
        spawn_local(node.clone().accept(listener.unwrap_or_else(|error| fail(error))));
        spawn_local(node.clone().dial_all());
        spawn_local(node.clone().keep_gossiping());
        spawn_local(forming::take_part(node.clone(), first, ready));
        node
    }

    pub(super) fn hear(self: &Rc<Self>, dispatch: Dispatch) {
        match dispatch {
            Dispatch::Letter(to, letter) => {
                if let Some(link) = self.link(to) {
                    link.send(Lane::Bulk, &Frame::Letter(letter));
                }
            }
            Dispatch::Propose { slot, stamp, edits, seen } => {
                if let Some(replica) = self.running_replica(Group::Data(slot)) {
                    spawn_local(replica.propose(stamp, Data::Edits { stamp, edits: Blob(edits.into()), seen }));
                }
            }
            Dispatch::Move(ticket, motion) => self.queue_motion(ticket, *motion),
            Dispatch::Kept(ticket) => self.host.kept(ticket),
            Dispatch::Stalled(core, true) => {
                tracing::warn!("the disk is full; the replicas of core {} stand still until it has room", core.0);
                self.stalled.borrow_mut().insert(core);
            }
            Dispatch::Stalled(core, false) => drop(self.stalled.borrow_mut().remove(&core)),
            Dispatch::Want(slot) => drop(spawn_local(forming::found_group(self.clone(), slot))),
            Dispatch::Reached(version) if self.version.replace(version) != version => self.gossip_soon(),
            Dispatch::Reached(_) => {}
        }
    }

    /// Whether it may be elected.
    pub fn is_willing(&self) -> bool {
        !self.is_draining.get() && self.stalled.borrow().is_empty()
    }

    /// No number is used twice, in any incarnation.
    pub fn number(&self) -> u64 {
        self.last_number.update(|last| last + 1);
        self.last_number.get()
    }

    pub fn warn_once(&self, text: String) {
        let mut warnings = self.warnings.borrow_mut();
        if warnings.len() < WARNINGS_MAX && warnings.insert(text.clone()) {
            tracing::warn!("{text}");
        }
    }

    pub fn link(&self, node: NodeId) -> Option<Rc<Link>> {
        self.links.borrow().get(&node).cloned()
    }

    pub fn all_links(&self) -> Vec<Rc<Link>> {
        self.links.borrow().values().cloned().collect()
    }

    /// Those that this node has been given, or that it or a node of its cluster has in the roster.
    pub fn known_addresses(&self) -> BTreeSet<String> {
        let heard =
            self.all_links().into_iter().map(|link| link.status.borrow().clone()).filter(|it| it.cluster.is_some());
        heard
            .flat_map(|status| status.addresses)
            .chain(self.roster().seats.into_keys())
            .chain(self.peers.clone())
            .collect()
    }

    pub fn roster(&self) -> Roster {
        self.running_replica(Group::Topology).map(|it| it.machine.state.borrow().roster.clone()).unwrap_or_default()
    }

    /// Whether this node has applied a write of its own since it started, and so all that came before.
    pub fn is_current(&self) -> bool {
        let last = |replica: Rc<Replica>| Some(replica.machine.state.borrow().seen.get(&self.id)?.last);
        self.running_replica(Group::Topology).and_then(last) > Some(self.first_number)
    }

    pub fn running_replica(&self, group: Group) -> Option<Rc<Replica>> {
        self.replicas.borrow().get(&group)?.get().cloned()
    }

    pub fn all_replicas(&self) -> Vec<Rc<Replica>> {
        self.replicas.borrow().values().filter_map(|cell| cell.get().cloned()).collect()
    }

    /// Starts it if need be, once the node belongs to a cluster.
    pub async fn replica(self: &Rc<Self>, group: Group) -> Option<Rc<Replica>> {
        self.identity.borrow().cluster?;
        let cell = self.replicas.borrow_mut().entry(group).or_default().clone();
        let start = || {
            let ledger = Rc::new(self.ledgers.borrow_mut().remove(&group).unwrap_or_default().into());
            Replica::start(self, Log { group, host: self.host.clone(), ledger })
        };
        Some(cell.get_or_init(start).await.clone())
    }

    pub async fn start_saved_replicas(self: &Rc<Self>) {
        let groups: Vec<_> = self.ledgers.borrow().keys().copied().collect();
        for group in groups {
            self.replica(group).await;
        }
    }

    pub fn retire_replica(&self, replica: &Replica) {
        self.replicas.borrow_mut().remove(&replica.group);
        self.ledgers.borrow_mut().insert(replica.group, replica.machine.log.ledger.take());
    }

    /// The outer error is that this node does not lead the topology.
    pub async fn write_here(&self, data: Data) -> Result<Result<(), String>, String> {
        let replica = self.running_replica(Group::Topology).ok_or("the node has not joined yet")?;
        replica.raft.client_write(data).await.map(|written| written.data).map_err(|error| error.to_string())
    }

    /// Writes to the topology's log, however long that takes. It may get there twice.
    pub async fn write(&self, data: Data) -> Result<(), String> {
        loop {
            let attempt = async {
                match self.claim(Group::Topology)?.0 {
                    leader if leader == self.id => self.write_here(data.clone()).await.ok(),
                    leader => self.link(leader)?.call(Lane::Bulk, Call::Write(data.clone())).await.ok(),
                }
            };
            match tokio::time::timeout(WRITE_TIMEOUT, attempt).await {
                Ok(Some(outcome)) => return outcome,
                _ => tokio::time::sleep(WRITE_RETRY).await,
            }
        }
    }

    pub async fn amend(&self, amendment: Amendment) -> Result<(), String> {
        self.write(Data::Roster(amendment)).await
    }

    pub async fn write_motions(&self, motions: Vec<(u64, Motion)>) {
        let serves =
            |node: &NodeId| *node == self.id || self.link(*node).is_some_and(|link| link.status.borrow().can_lead);
        let origin = Origin { node: self.id, reached: self.roster().nodes().into_iter().filter(serves).collect() };
        self.write(Data::Motions { origin, number: self.number(), motions }).await.ok();
    }

    pub fn queue_motion(&self, ticket: u64, motion: Motion) {
        self.motions.borrow_mut().push((ticket, motion));
        self.has_motions.notify_one();
    }

    /// One write is open at a time, so that they keep their order and a repeated one is known.
    pub async fn keep_writing_motions(self: Rc<Self>) {
        loop {
            match self.motions.take() {
                motions if motions.is_empty() => self.has_motions.notified().await,
                motions => self.write_motions(motions).await,
            }
        }
    }
}
