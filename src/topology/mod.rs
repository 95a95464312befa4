//! Virtual hosts, exchanges, bindings and the directory of queues. Every core routes from a replica of
//! its own, which changes only by applying the sequencer's ordered [`Change`]s.

mod access;
mod arguments;
mod change;
mod definitions;
mod placement;
mod policy;
mod request;
mod routing;
mod settings;

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

pub use access::{Access, Identity, Right, Seat};
pub use arguments::{ExchangeOptions, Overflow, QueueOptions, QueueType, RetryKind, is_argument, values};
pub use change::{Change, is_predeclared};
pub use definitions::{Binding, Destination, ExchangeDef, ExchangeKind, QueueDef, Resource};
pub use placement::{Home, Motion, Origin};
pub use policy::{Applied, ApplyTo, Policy, PolicyKind, is_inert};
pub use request::Request;
pub use routing::{DELAY_HEADER, Routes, delay_ms};
use routing::{Router, Target};
pub use settings::{Component, Hashing, Key, Limit, Parameter, Password, Pattern, Permission, Setting};
pub use settings::{TopicPermission, User, VhostDef};

use crate::base::{ConnectionId, CoreId, Hasher, Map, Name, QueueId, Set};
use crate::wire::{Code, Error};

#[derive(Clone)]
pub struct Topology {
    vhosts: Map<Name, Vhost>,
    settings: BTreeMap<Key, Setting>,
    /// The highest serial of any queue so far.
    queue_serial: u64,
    /// How many queues each core owns.
    load: Vec<u32>,
    /// These two are a cluster's.
    homes: Map<QueueId, Home>,
    version: u64,
}

#[derive(Clone)]
pub struct Vhost {
    name: Name,
    def: Arc<VhostDef>,
    /// Highest priority first.
    policies: Vec<Arc<Policy>>,
    exchanges: Map<Name, Exchange>,
    queues: Map<Name, Queue>,
}

#[derive(Clone)]
struct Exchange {
    def: Arc<ExchangeDef>,
    options: ExchangeOptions,
    /// It is built for the first message, so the replicas that route nothing spend neither memory nor time on it.
    router: OnceLock<Router>,
    outbound: Set<Arc<Binding>>,
    inbound: Set<Arc<Binding>>,
}

#[derive(Clone)]
struct Queue {
    /// A copy of the definition's, which saves routing a cache miss.
    id: QueueId,
    def: Arc<QueueDef>,
    inbound: Set<Arc<Binding>>,
}

impl Topology {
    pub fn new(cores: usize, hasher: Hasher) -> Self {
        let (vhosts, homes) = (Map::with_hasher(hasher.clone()), Map::with_hasher(hasher));
        Self { vhosts, settings: BTreeMap::new(), queue_serial: 0, load: vec![0; cores], homes, version: 0 }
    }

    pub fn vhost(&self, name: &[u8]) -> Result<&Vhost, Error> {
        let missing = || Code::NotAllowed.because(format_args!("vhost {} not found", String::from_utf8_lossy(name)));
        self.vhosts.get(name).ok_or_else(missing)
    }

    pub fn vhosts(&self) -> impl Iterator<Item = &Vhost> {
        self.vhosts.values()
    }

    pub fn queues(&self) -> impl Iterator<Item = &Arc<QueueDef>> {
        self.vhosts().flat_map(Vhost::queues)
    }

    pub fn queue_count(&self, core: CoreId) -> u64 {
        self.load[core.index()].into()
    }

    pub fn exchanges(&self) -> impl Iterator<Item = &Arc<ExchangeDef>> {
        self.vhosts().flat_map(Vhost::exchanges)
    }
}

impl Vhost {
    pub fn def(&self) -> &Arc<VhostDef> {
        &self.def
    }

    pub fn queues(&self) -> impl ExactSizeIterator<Item = &Arc<QueueDef>> {
        self.queues.values().map(|queue| &queue.def)
    }

    pub fn exchanges(&self) -> impl ExactSizeIterator<Item = &Arc<ExchangeDef>> {
        self.exchanges.values().map(|exchange| &exchange.def)
    }

    pub fn bindings(&self) -> impl Iterator<Item = &Arc<Binding>> {
        self.exchanges.values().flat_map(|exchange| &exchange.outbound)
    }

    pub fn bindings_from(&self, exchange: &[u8]) -> impl Iterator<Item = &Arc<Binding>> {
        self.exchanges.get(exchange).into_iter().flat_map(|exchange| &exchange.outbound)
    }

    pub fn bindings_to(&self, destination: &Destination) -> impl Iterator<Item = &Arc<Binding>> {
        let inbound = match destination {
            Destination::Queue(name) => self.queues.get(name).map(|queue| &queue.inbound),
            Destination::Exchange(name) => self.exchanges.get(name).map(|exchange| &exchange.inbound),
        };
        inbound.into_iter().flatten()
    }

    pub fn find_queue(&self, name: &[u8]) -> Option<&Arc<QueueDef>> {
        self.queues.get(name).map(|queue| &queue.def)
    }

    /// The queue, if it exists and is not exclusive to another connection.
    pub fn queue(&self, name: &[u8], user: ConnectionId) -> Result<&Arc<QueueDef>, Error> {
        let def = self.find_queue(name).ok_or_else(|| Resource::queue(&self.name, name).not_found())?;
        def.check_access(user).map(|()| def)
    }

    pub fn exchange(&self, name: &[u8]) -> Result<&Arc<ExchangeDef>, Error> {
        self.exchange_entry(name).map(|exchange| &exchange.def)
    }

    fn exchange_entry(&self, name: &[u8]) -> Result<&Exchange, Error> {
        self.exchanges.get(name).ok_or_else(|| Resource::exchange(&self.name, name).not_found())
    }

    /// Where a binding leads and whether that end is durable, if it exists.
    fn resolve(&self, destination: &Destination) -> Option<(Target, bool)> {
        match destination {
            Destination::Queue(name) => self.find_queue(name).map(|def| (Target::Queue(def.id), def.is_stored())),
            Destination::Exchange(name) => {
                self.exchanges.get(name).map(|exchange| (Target::Exchange(name.clone()), exchange.def.durable))
            }
        }
    }
}
