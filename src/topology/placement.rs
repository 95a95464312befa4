//! Where a cluster's queues live. Every node enacts the same motions in the same order, so nothing here may depend on
//! a node's own state, its core count or the order of a hash map.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Change, Destination, ExchangeDef, QueueDef, QueueType, Request, Topology};
use crate::base::limits::{CORES_MAX, GROUPS};
use crate::base::{NodeId, QueueId, Slot};
use crate::wire::{Error, TableBuf};

const MIRRORING: &str = "ha-mode";
const LOCATORS: [&str; 2] = ["x-queue-leader-locator", "x-queue-master-locator"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Home {
    Node(NodeId),
    /// The queue is replicated by the group of its slot.
    Group,
    /// It has no name any more, and passes its messages on to the replicated queue that has.
    Leaving {
        node: NodeId,
        heir: QueueId,
    },
}

impl Home {
    pub fn node(self) -> Option<NodeId> {
        match self {
            Self::Node(node) | Self::Leaving { node, .. } => Some(node),
            Self::Group => None,
        }
    }

    pub fn heir(self) -> Option<QueueId> {
        if let Self::Leaving { heir, .. } = self { Some(heir) } else { None }
    }
}

/// What a node asks of the shared topology. Its encoding is part of the format on disk.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Motion {
    Request(Request),
    /// Makes the topology that of this snapshot. Queues without a home get the asking node.
    Adopt(Vec<Change>),
    /// The node has lost what it kept in memory, or may have.
    Evict(NodeId),
    /// The node is gone for good. Its queues start empty on the heir, or are deleted.
    Forget {
        node: NodeId,
        heir: Option<NodeId>,
    },
}

/// The node that a motion comes from, and the nodes that it could reach then, itself included.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Origin {
    pub node: NodeId,
    pub reached: Vec<NodeId>,
}

impl Topology {
    /// The index of the last entry of the cluster's log that changed anything. A lone node's is 0.
    pub fn version(&self) -> u64 {
        self.version
    }

    /// `None` on a lone node, and for a queue that is gone or still unknown.
    #[inline]
    pub fn home(&self, queue: QueueId) -> Option<Home> {
        self.homes.get(&queue).copied()
    }

    pub fn homes(&self) -> impl Iterator<Item = (QueueId, Home)> {
        self.homes.iter().map(|(queue, home)| (*queue, *home))
    }

    /// Whether the queue existed and does not any more.
    pub fn has_lost(&self, queue: QueueId) -> bool {
        queue.serial() <= self.queue_serial && self.home(queue).is_none()
    }

    /// The queues, and the holders of delayed exchanges, oldest first. `true` marks a holder.
    pub fn keepers(&self) -> Vec<(Arc<QueueDef>, bool)> {
        self.keepers_where(|_| true)
    }

    pub fn keepers_where(&self, is_wanted: impl Fn(QueueId) -> bool) -> Vec<(Arc<QueueDef>, bool)> {
        let holders = self.exchanges().filter(|def| def.holder.is_some_and(&is_wanted));
        let holders = holders.filter_map(|def| Some((Arc::new(def.holder_def()?), true)));
        let queues = self.queues().filter(|def| is_wanted(def.id)).map(|def| (def.clone(), false));
        let mut all: Vec<_> = queues.chain(holders).collect();
        all.sort_unstable_by_key(|(def, _)| def.id);
        all
    }

    /// The queue or the holder that a change is about to remove.
    pub fn removed_by(&self, change: &Change) -> Option<QueueId> {
        let vhost = self.vhosts.get(change.vhost()?)?;
        match change {
            Change::RemoveQueue { name, .. } => vhost.find_queue(name).map(|def| def.id),
            Change::RemoveExchange { name, .. } => vhost.exchange(name).ok()?.holder,
            _ => None,
        }
    }

    /// Whether a policy key has an effect because this is a cluster's topology.
    pub fn places_by_key(&self, key: &[u8]) -> bool {
        self.version > 0 && (key == MIRRORING.as_bytes() || LOCATORS.iter().any(|name| name.as_bytes()[2..] == *key))
    }

    /// The same of a queue's argument.
    pub fn places_by_argument(&self, key: &[u8]) -> bool {
        self.version > 0 && LOCATORS.iter().any(|name| name.as_bytes() == key)
    }

    fn classic_policy(&self, def: &QueueDef) -> TableBuf {
        let policies = self.vhosts.get(&def.vhost).map(|vhost| vhost.queue_policies(&def.name, QueueType::Classic));
        policies.unwrap_or_default().definition()
    }

    /// Whether a classic queue asks for any node rather than its client's.
    fn wants_balance(&self, def: &QueueDef) -> bool {
        let (policy, arguments) = (self.classic_policy(def), def.arguments.as_table());
        let by_policy = LOCATORS.into_iter().map(|name| policy.as_table().get(&name[2..]));
        let locator = LOCATORS.into_iter().map(|name| arguments.get(name)).chain(by_policy).flatten().next();
        def.owner.is_none() && locator.is_some_and(|locator| locator.text() != Some(b"client-local"))
    }

    fn wants_replicas(&self, def: &QueueDef, is_holder: bool) -> bool {
        let is_mirrored = || self.classic_policy(def).as_table().get(MIRRORING).is_some();
        def.is_stored() && (is_holder || self.queue_options(def).kind != QueueType::Classic || is_mirrored())
    }

    /// Applies a motion of `origin`, and adds its changes to `out`. A refused one changes nothing.
    pub fn enact(&mut self, motion: &Motion, origin: &Origin, out: &mut Vec<Change>) -> Result<(), Error> {
        let mut scribe = Scribe {
            topology: self,
            origin: origin.node,
            reached: &origin.reached,
            out,
            orphans: Vec::new(),
            may_replicate: false,
        };
        match motion {
            Motion::Request(request) => scribe.topology.decide(request)?.into_iter().for_each(|it| scribe.place(it)),
            Motion::Adopt(snapshot) => scribe.adopt(snapshot),
            Motion::Evict(node) => scribe.clear_out(*node, |def| !def.is_stored(), None),
            Motion::Forget { node, heir } => {
                scribe.clear_out(*node, |_| true, *heir);
                let leaving: Vec<_> = scribe.topology.homes().filter(|(_, home)| home.node() == Some(*node)).collect();
                leaving.into_iter().for_each(|(queue, _)| scribe.write(Change::Place(queue, None)));
            }
        }
        scribe.follow_up();
        Ok(())
    }

    /// Ends the changes of the log's entry at `version`.
    pub fn reach(&mut self, version: u64, out: &mut Vec<Change>) {
        out.push(Change::Reached { version, queue_serial: self.queue_serial });
        self.version = version;
    }
}

struct Scribe<'a> {
    topology: &'a mut Topology,
    origin: NodeId,
    reached: &'a [NodeId],
    out: &'a mut Vec<Change>,
    orphans: Vec<Change>,
    /// Queues that exist may have come to want replicas.
    may_replicate: bool,
}

fn removal(def: &QueueDef, is_holder: bool) -> Change {
    let (vhost, name) = (def.vhost.clone(), def.name.clone());
    if is_holder { Change::RemoveExchange { vhost, name } } else { Change::RemoveQueue { vhost, name } }
}

impl Scribe<'_> {
    fn write(&mut self, change: Change) {
        self.orphans.append(&mut self.topology.apply(&change));
        self.out.push(change);
    }

    /// Gives a new queue its home, and with that its id.
    fn house(&mut self, def: &QueueDef, is_holder: bool) -> QueueId {
        let (serial, is_replicated) = (def.id.serial(), self.topology.wants_replicas(def, is_holder));
        let spread = Slot::from_hash(serial % if is_replicated { GROUPS } else { CORES_MAX as u64 });
        let id = QueueId::new(serial, def.owner.map_or(spread, |owner| Slot::on(owner.core)));
        let any =
            self.reached.get(serial as usize % self.reached.len().max(1)).filter(|_| self.topology.wants_balance(def));
        let home = if is_replicated { Home::Group } else { Home::Node(*any.unwrap_or(&self.origin)) };
        self.write(Change::Place(id, Some(home)));
        id
    }

    /// Writes a change that a lone node would make, with what a cluster adds to it.
    fn place(&mut self, change: Change) {
        let removed = self.topology.removed_by(&change);
        self.may_replicate |=
            matches!(&change, Change::Set(super::Setting::Policy(_)) | Change::Clear(super::Key::Policy { .. }));
        let change = match change {
            Change::AddQueue(def) => {
                Change::AddQueue(QueueDef { id: self.house(&def, false), ..QueueDef::clone(&def) }.into())
            }
            Change::AddExchange(def) => {
                let holder = def.holder_def().map(|holder| self.house(&holder, true));
                Change::AddExchange(ExchangeDef { holder, ..ExchangeDef::clone(&def) }.into())
            }
            other => other,
        };
        self.write(change);
        removed.into_iter().for_each(|id| self.write(Change::Place(id, None)));
    }

    /// Replaces a queue or a holder by a new one with its name and bindings. With `node`, the old one stays there until
    /// it has passed its messages on.
    fn renew(&mut self, def: &QueueDef, is_holder: bool, node: Option<NodeId>) {
        let Some(vhost) = self.topology.vhosts.get(&def.vhost) else { return };
        let (name, exchange) = (def.name.clone(), vhost.exchange(&def.name).ok().filter(|_| is_holder).cloned());
        let itself = if is_holder { Destination::Exchange(name) } else { Destination::Queue(name) };
        let outbound = vhost.bindings_from(&def.name).filter(|_| is_holder);
        let bindings: Vec<_> = vhost.bindings_to(&itself).chain(outbound).cloned().collect();
        let numbered = QueueDef { id: QueueId::new(self.topology.queue_serial + 1, def.id.slot()), ..def.clone() };
        let heir = self.house(&numbered, is_holder);
        self.write(Change::Place(def.id, node.map(|node| Home::Leaving { node, heir })));
        self.write(removal(def, is_holder));
        self.write(match exchange {
            Some(old) => Change::AddExchange(ExchangeDef { holder: Some(heir), ..ExchangeDef::clone(&old) }.into()),
            None => Change::AddQueue(QueueDef { id: heir, ..numbered }.into()),
        });
        bindings.into_iter().for_each(|binding| self.write(Change::Bind(binding)));
    }

    fn clear_out(&mut self, node: NodeId, is_lost: impl Fn(&QueueDef) -> bool, heir: Option<NodeId>) {
        let survivor = std::mem::replace(&mut self.origin, heir.unwrap_or(node));
        for (def, is_holder) in self.topology.keepers() {
            if self.topology.home(def.id) == Some(Home::Node(node)) && is_lost(&def) {
                if heir.is_some() && def.is_stored() {
                    self.renew(&def, is_holder, None)
                } else {
                    self.place(removal(&def, is_holder))
                }
            }
        }
        self.origin = survivor;
    }

    fn adopt(&mut self, snapshot: &[Change]) {
        let fingerprint = |change: &Change| postcard::to_vec(change).expect("a vector takes any change");
        let (ours, theirs) = (self.topology.snapshot(), snapshot.iter().map(fingerprint).collect::<BTreeSet<_>>());
        let kept_keys: BTreeSet<_> = snapshot.iter().filter_map(Change::key).collect();
        let kept_homes: BTreeSet<_> =
            snapshot.iter().filter_map(|it| if let Change::Place(id, _) = it { Some(*id) } else { None }).collect();
        // A queue that has begun to leave must be known as such before it loses its name.
        let (places, others): (Vec<_>, Vec<_>) = snapshot.iter().partition(|it| matches!(it, Change::Place(..)));
        let known: BTreeSet<_> = ours.iter().map(fingerprint).collect();
        places.into_iter().filter(|it| !known.contains(&fingerprint(it))).for_each(|it| self.write(it.clone()));
        for change in ours.iter().rev().filter(|change| !theirs.contains(&fingerprint(change))) {
            match change {
                Change::Set(setting) if !kept_keys.contains(&setting.key()) => self.write(Change::Clear(setting.key())),
                Change::AddQueue(def) => self.write(removal(def, false)),
                Change::AddExchange(def) => {
                    self.write(Change::RemoveExchange { vhost: def.vhost.clone(), name: def.name.clone() })
                }
                Change::Bind(binding) => self.write(Change::Unbind(binding.clone())),
                Change::Place(id, _) if !kept_homes.contains(id) => self.write(Change::Place(*id, None)),
                _ => {}
            }
        }
        for change in others {
            match change {
                Change::Reset { queue_serial } => self.topology.queue_serial = *queue_serial,
                Change::Reached { .. } => {}
                // The removal of an end has taken a binding that is in both.
                change if matches!(change, Change::Bind(_)) || !known.contains(&fingerprint(change)) => {
                    self.write(change.clone())
                }
                _ => {}
            }
        }
        self.orphans.clear();
        for (def, _) in self.topology.keepers() {
            if self.topology.home(def.id).is_none() {
                self.write(Change::Place(def.id, Some(Home::Node(self.origin))));
                self.may_replicate = true;
            }
        }
    }

    fn follow_up(&mut self) {
        for (def, is_holder) in if self.may_replicate { self.topology.keepers() } else { Vec::new() } {
            if let Some(Home::Node(node)) =
                self.topology.home(def.id).filter(|_| self.topology.wants_replicas(&def, is_holder))
            {
                self.renew(&def, is_holder, Some(node));
            }
        }
        while let Some(orphan) = self.orphans.pop() {
            let Change::RemoveExchange { vhost, name } = orphan else { continue };
            let changes = self.topology.decide(&Request::DeleteExchange { vhost, name, if_unused: true });
            changes.into_iter().flatten().for_each(|change| self.place(change));
        }
    }
}
