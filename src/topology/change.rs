//! The steps by which a topology changes. Applying one cannot fail, and does the same on every replica and in
//! recovery. Their encoding is part of the format on disk: add variants at the end only.

use std::sync::{Arc, OnceLock};

use serde::{Deserialize, Serialize};

use super::{Binding, Destination, Exchange, ExchangeDef, ExchangeKind, Queue, QueueDef};
use super::{Home, Key, Setting, Target, Topology, Vhost, VhostDef};
use crate::base::{Hasher, Map, Name, QueueId, Set};
use crate::wire::TableBuf;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Change {
    /// Forgets everything. A snapshot starts with this.
    Reset {
        queue_serial: u64,
    },
    Set(Setting),
    Clear(Key),
    AddExchange(Arc<ExchangeDef>),
    RemoveExchange {
        vhost: Name,
        name: Name,
    },
    AddQueue(Arc<QueueDef>),
    RemoveQueue {
        vhost: Name,
        name: Name,
    },
    Bind(Arc<Binding>),
    Unbind(Arc<Binding>),
    /// Says where in a cluster a queue lives, before it is added, or that it is gone.
    Place(QueueId, Option<Home>),
    /// Ends the changes of one entry of a cluster's log.
    Reached {
        version: u64,
        queue_serial: u64,
    },
}

/// The name, the type and whether it is internal.
const PREDECLARED: [(&str, ExchangeKind, bool); 7] = [
    ("", ExchangeKind::Direct, false),
    ("amq.direct", ExchangeKind::Direct, false),
    ("amq.fanout", ExchangeKind::Fanout, false),
    ("amq.topic", ExchangeKind::Topic, false),
    ("amq.headers", ExchangeKind::Headers, false),
    ("amq.match", ExchangeKind::Headers, false),
    ("amq.rabbitmq.trace", ExchangeKind::Topic, true),
];

impl Change {
    pub fn is_removal(&self) -> bool {
        matches!(self, Self::Clear(_) | Self::RemoveExchange { .. } | Self::RemoveQueue { .. } | Self::Unbind(_))
    }

    /// The setting that it sets or clears.
    pub fn key(&self) -> Option<Key> {
        match self {
            Self::Set(setting) => Some(setting.key()),
            Self::Clear(key) => Some(key.clone()),
            _ => None,
        }
    }

    pub fn vhost(&self) -> Option<&Name> {
        match self {
            Self::Reset { .. } | Self::Set(_) | Self::Clear(_) | Self::Place(..) | Self::Reached { .. } => None,
            Self::AddExchange(def) => Some(&def.vhost),
            Self::AddQueue(def) => Some(&def.vhost),
            Self::RemoveExchange { vhost, .. } | Self::RemoveQueue { vhost, .. } => Some(vhost),
            Self::Bind(binding) | Self::Unbind(binding) => Some(&binding.vhost),
        }
    }
}

impl Topology {
    /// Applies a change, and returns the removals of the auto-delete exchanges whose last binding it took.
    /// Only the sequencer acts on those, because a replay lacks the transient bindings that decide them.
    pub fn apply(&mut self, change: &Change) -> Vec<Change> {
        let (cores, mut orphans) = (self.load.len(), Vec::new());
        let hasher = self.vhosts.hasher().clone();
        let vhost = change.vhost().and_then(|name| self.vhosts.get_mut(name));
        match (change, vhost) {
            (Change::Reset { queue_serial }, _) => {
                *self = Self { queue_serial: *queue_serial, ..Self::new(cores, hasher) }
            }
            (Change::Set(setting), _) => self.apply_setting(setting.key(), Some(setting)),
            (Change::Clear(key), _) => self.apply_setting(key.clone(), None),
            (Change::Place(queue, Some(home)), _) => drop(self.homes.insert(*queue, *home)),
            (Change::Place(queue, None), _) => drop(self.homes.remove(queue)),
            (Change::Reached { version, queue_serial }, _) => {
                (self.version, self.queue_serial) = (*version, *queue_serial)
            }
            (_, None) => {}
            (Change::AddExchange(def), Some(vhost)) => {
                vhost.add_exchange(def.clone());
                self.queue_serial = self.queue_serial.max(def.holder.map_or(0, QueueId::serial));
            }
            (Change::RemoveExchange { name, .. }, Some(vhost)) => vhost.remove_exchange(name, &mut orphans),
            (Change::AddQueue(def), Some(vhost)) => {
                vhost.queues.insert(
                    def.name.clone(),
                    Queue { id: def.id, def: def.clone(), inbound: Set::with_hasher(hasher) },
                );
                self.queue_serial = self.queue_serial.max(def.id.serial());
                self.load[def.id.core(cores).index()] += 1;
            }
            (Change::RemoveQueue { name, .. }, Some(vhost)) => {
                if let Some(def) = vhost.remove_queue(name, &mut orphans) {
                    self.load[def.id.core(cores).index()] -= 1;
                }
            }
            (Change::Bind(binding), Some(vhost)) => drop(vhost.bind(binding)),
            (Change::Unbind(binding), Some(vhost)) => _ = vhost.unbind(binding, &mut orphans),
        }
        orphans
    }

    /// Whether a change that is about to be applied must survive a restart.
    pub fn is_durable(&self, change: &Change) -> bool {
        let vhost = change.vhost().and_then(|name| self.vhosts.get(name));
        match (change, vhost) {
            // What a cluster has outlives the restart of any one node.
            _ if self.version > 0 => true,
            (Change::AddExchange(def), _) => def.durable,
            (Change::AddQueue(def), _) => def.is_stored(),
            (Change::RemoveExchange { name, .. }, Some(vhost)) => vhost.exchange(name).is_ok_and(|def| def.durable),
            (Change::RemoveQueue { name, .. }, Some(vhost)) => {
                vhost.find_queue(name).is_some_and(|def| def.is_stored())
            }
            (Change::Bind(binding) | Change::Unbind(binding), Some(vhost)) => {
                vhost.exchange(&binding.source).is_ok_and(|def| def.durable)
                    && vhost.resolve(&binding.destination).is_some_and(|(_, durable)| durable)
            }
            _ => true,
        }
    }

    /// The changes that build the durable part of this topology from any state.
    pub fn snapshot(&self) -> Vec<Change> {
        let mut changes = vec![Change::Reset { queue_serial: self.queue_serial }];
        changes.extend(self.homes().map(|(queue, home)| Change::Place(queue, Some(home))));
        changes.extend(self.settings.values().cloned().map(Change::Set));
        for vhost in self.vhosts.values() {
            let declared = vhost.exchanges.values().filter(|exchange| !is_predeclared(&exchange.def.name));
            changes.extend(declared.map(|exchange| Change::AddExchange(exchange.def.clone())));
            changes.extend(vhost.queues().cloned().map(Change::AddQueue));
            changes.extend(vhost.bindings().cloned().map(Change::Bind));
        }
        changes.retain(|change| self.is_durable(change));
        changes.extend(
            (self.version > 0).then_some(Change::Reached { version: self.version, queue_serial: self.queue_serial }),
        );
        changes
    }
}

/// Whether every virtual host has an exchange of this name.
pub fn is_predeclared(name: &[u8]) -> bool {
    PREDECLARED.iter().any(|(known, ..)| known.as_bytes() == name)
}

impl Vhost {
    pub(super) fn new(def: &Arc<VhostDef>, hasher: Hasher) -> Self {
        let (name, exchanges, queues) = (&def.name, Map::with_hasher(hasher.clone()), Map::with_hasher(hasher));
        let mut vhost = Self { name: name.clone(), def: def.clone(), policies: Vec::new(), exchanges, queues };
        for (exchange, kind, internal) in PREDECLARED {
            vhost.add_exchange(Arc::new(ExchangeDef {
                vhost: name.clone(),
                name: exchange.into(),
                kind,
                durable: true,
                auto_delete: false,
                internal,
                arguments: TableBuf::default(),
                holder: None,
            }));
        }
        vhost
    }

    fn add_exchange(&mut self, def: Arc<ExchangeDef>) {
        let hasher = self.exchanges.hasher();
        let exchange = Exchange {
            options: self.exchange_options(&def),
            router: OnceLock::new(),
            outbound: Set::with_hasher(hasher.clone()),
            inbound: Set::with_hasher(hasher.clone()),
            def,
        };
        self.exchanges.insert(exchange.def.name.clone(), exchange);
    }

    fn remove_exchange(&mut self, name: &Name, orphans: &mut Vec<Change>) {
        let Some(exchange) = self.exchanges.remove(name) else { return };
        for binding in &exchange.outbound {
            if let Some(inbound) = self.inbound(&binding.destination) {
                inbound.remove(binding);
            }
        }
        self.cut_off(&exchange.inbound, &Target::Exchange(name.clone()), orphans);
    }

    fn remove_queue(&mut self, name: &Name, orphans: &mut Vec<Change>) -> Option<Arc<QueueDef>> {
        let queue = self.queues.remove(name)?;
        self.cut_off(&queue.inbound, &Target::Queue(queue.id), orphans);
        Some(queue.def)
    }

    /// Takes bindings that lead to `target` out of their sources.
    fn cut_off<'a>(
        &mut self,
        bindings: impl IntoIterator<Item = &'a Arc<Binding>>,
        target: &Target,
        orphans: &mut Vec<Change>,
    ) {
        for binding in bindings {
            let Some(source) = self.exchanges.get_mut(&binding.source) else { continue };
            source.outbound.remove(binding);
            if let Some(router) = source.router.get_mut() {
                router.remove(binding, target);
            }
            if source.def.auto_delete && source.outbound.is_empty() {
                orphans.push(Change::RemoveExchange { vhost: self.name.clone(), name: binding.source.clone() });
            }
        }
    }

    fn inbound(&mut self, destination: &Destination) -> Option<&mut Set<Arc<Binding>>> {
        match destination {
            Destination::Queue(name) => self.queues.get_mut(name).map(|queue| &mut queue.inbound),
            Destination::Exchange(name) => self.exchanges.get_mut(name).map(|exchange| &mut exchange.inbound),
        }
    }

    fn bind(&mut self, binding: &Arc<Binding>) -> Option<bool> {
        let (target, _) = self.resolve(&binding.destination)?;
        let source = self.exchanges.get_mut(&binding.source)?;
        source.outbound.insert(binding.clone()).then_some(())?;
        if let Some(router) = source.router.get_mut() {
            router.insert(binding, target);
        }
        Some(self.inbound(&binding.destination)?.insert(binding.clone()))
    }

    fn unbind(&mut self, binding: &Arc<Binding>, orphans: &mut Vec<Change>) -> Option<()> {
        let (target, _) = self.resolve(&binding.destination)?;
        self.inbound(&binding.destination)?.remove(binding).then(|| self.cut_off([binding], &target, orphans))
    }
}
