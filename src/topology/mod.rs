//! Virtual hosts, exchanges, bindings and the directory of queues. Every core routes from a replica of
//! its own, which changes only by applying the sequencer's ordered [`Change`]s.

mod arguments;
mod change;
mod definitions;
mod request;
mod routing;

use std::sync::Arc;

pub use arguments::{ExchangeOptions, Overflow, QueueOptions, QueueType, RetryKind, values};
pub use change::Change;
pub use definitions::{Binding, Destination, ExchangeDef, ExchangeKind, QueueDef, Resource};
pub use request::Request;
pub use routing::{DELAY_HEADER, Routes, delay_ms};
use routing::{Router, Target};

use crate::base::{ConnectionId, Hasher, Map, Name, QueueId, Set};
use crate::wire::{Code, Error};

#[derive(Clone)]
pub struct Topology {
    vhosts: Map<Name, Vhost>,
    /// The highest serial of any queue so far.
    queue_serial: u64,
    /// How many queues each core owns.
    load: Vec<u32>,
}

#[derive(Clone)]
pub struct Vhost {
    name: Name,
    exchanges: Map<Name, Exchange>,
    queues: Map<Name, Queue>,
}

#[derive(Clone)]
struct Exchange {
    def: Arc<ExchangeDef>,
    options: ExchangeOptions,
    router: Router,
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
        Self { vhosts: Map::with_hasher(hasher), queue_serial: 0, load: vec![0; cores] }
    }

    pub fn vhost(&self, name: &[u8]) -> Result<&Vhost, Error> {
        let missing = || Code::NotAllowed.because(format_args!("vhost {} not found", String::from_utf8_lossy(name)));
        self.vhosts.get(name).ok_or_else(missing)
    }

    pub fn queues(&self) -> impl Iterator<Item = &Arc<QueueDef>> {
        self.vhosts.values().flat_map(|vhost| vhost.queues.values().map(|queue| &queue.def))
    }

    pub fn exchanges(&self) -> impl Iterator<Item = &Arc<ExchangeDef>> {
        self.vhosts.values().flat_map(|vhost| vhost.exchanges.values().map(|exchange| &exchange.def))
    }

    /// The options that are in force on a queue.
    pub fn queue_options(&self, def: &QueueDef) -> QueueOptions {
        QueueOptions::of(def).unwrap_or_default()
    }
}

impl Vhost {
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
