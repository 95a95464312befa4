//! What clients ask of the topology, and the rules that turn a request into a change or an error.

use std::sync::Arc;

use super::routing::Router;
use super::{
    Binding, Change, Destination, ExchangeDef, ExchangeKind, ExchangeOptions, QueueDef, QueueOptions, Resource,
};
use super::{Topology, Vhost};
use crate::base::{ConnectionId, Name, QueueId, Slot, stable_hash};
use crate::wire::{Code, Error};

#[derive(Clone, Debug)]
pub enum Request {
    AddVhost(Name),
    DeclareExchange(Arc<ExchangeDef>),
    DeleteExchange {
        vhost: Name,
        name: Name,
        if_unused: bool,
    },
    DeclareQueue(Arc<QueueDef>),
    /// Removes this very queue, and not a later one of its name.
    DeleteQueue(Arc<QueueDef>),
    /// Removes those of these queues, each named once, that are exclusive to a connection that has ended.
    ReleaseQueues {
        vhost: Name,
        names: Vec<Name>,
        owner: ConnectionId,
    },
    Bind(Arc<Binding>),
    Unbind(Arc<Binding>),
}

impl Topology {
    /// The changes that meet a request, which are none if things are as it asks already.
    pub fn decide(&self, request: &Request) -> Result<Vec<Change>, Error> {
        let change = match request {
            Request::AddVhost(name) => self.vhost(name).is_err().then(|| Change::AddVhost(name.clone())),
            Request::DeclareExchange(def) => self.declare_exchange(def)?,
            Request::DeleteExchange { vhost, name, if_unused } => {
                self.vhost(vhost)?.delete_exchange(name, *if_unused)?
            }
            Request::DeclareQueue(def) => self.declare_queue(def)?,
            Request::DeleteQueue(def) => self.remove_queue_if(&def.vhost, &def.name, |current| current.id == def.id),
            Request::ReleaseQueues { vhost, names, owner } => {
                let release = |name| self.remove_queue_if(vhost, name, |current| current.owner == Some(*owner));
                return Ok(names.iter().filter_map(release).collect());
            }
            Request::Bind(binding) => self.vhost(&binding.vhost)?.decide_bind(binding)?,
            Request::Unbind(binding) => {
                check_ends_are_named(binding)?;
                self.vhost(&binding.vhost)?.has_binding(binding).then(|| Change::Unbind(binding.clone()))
            }
        };
        Ok(change.into_iter().collect())
    }

    fn remove_queue_if(&self, vhost: &Name, name: &Name, is_meant: impl Fn(&QueueDef) -> bool) -> Option<Change> {
        let current = self.vhosts.get(vhost)?.find_queue(name)?;
        is_meant(current).then(|| Change::RemoveQueue { vhost: vhost.clone(), name: name.clone() })
    }

    fn declare_exchange(&self, def: &ExchangeDef) -> Result<Option<Change>, Error> {
        check_not_default(&def.name)?;
        if let Ok(current) = self.vhost(&def.vhost)?.exchange(&def.name) {
            return current.check_equivalent(def).map(|()| None);
        }
        def.resource().check_new_name()?;
        ExchangeOptions::of(def)?;
        let slot = Slot::from_hash(stable_hash(&def.name));
        let holder = (def.kind == ExchangeKind::Delayed).then(|| QueueId::new(self.queue_serial + 1, slot));
        Ok(Some(Change::AddExchange(Arc::new(ExchangeDef { holder, ..def.clone() }))))
    }

    fn declare_queue(&self, def: &QueueDef) -> Result<Option<Change>, Error> {
        if let Some(current) = self.vhost(&def.vhost)?.find_queue(&def.name) {
            return current.check_equivalent(def).map(|()| None);
        }
        QueueOptions::of(def)?;
        let id = QueueId::new(self.queue_serial + 1, self.place(def));
        Ok(Some(Change::AddQueue(Arc::new(QueueDef { id, ..def.clone() }))))
    }

    /// An exclusive queue joins its connection. Any other takes the less loaded of two hashed slots, since a
    /// single hash leaves a third of the cores idle when there are as many queues as cores.
    fn place(&self, def: &QueueDef) -> Slot {
        if let Some(owner) = def.owner {
            return Slot::on(owner.core);
        }
        let hash = stable_hash(&def.name);
        let load = |slot: Slot| self.load[slot.core(self.load.len()).index()];
        let (first, second) = (Slot::from_hash(hash), Slot::from_hash(hash >> 40));
        if load(second) < load(first) { second } else { first }
    }
}

fn check_not_default(exchange: &[u8]) -> Result<(), Error> {
    if exchange.is_empty() {
        return Err(Code::AccessRefused.because("operation not permitted on the default exchange"));
    }
    Ok(())
}

fn check_ends_are_named(binding: &Binding) -> Result<(), Error> {
    if let Destination::Exchange(name) = &binding.destination {
        check_not_default(name)?;
    }
    check_not_default(&binding.source)
}

impl Vhost {
    fn delete_exchange(&self, name: &Name, if_unused: bool) -> Result<Option<Change>, Error> {
        check_not_default(name)?;
        let resource = Resource::exchange(&self.name, name);
        if name.starts_with(b"amq.") {
            return Err(Code::AccessRefused.because(format_args!("deletion of system {resource} not allowed")));
        }
        match self.exchanges.get(name) {
            Some(exchange) if if_unused && !exchange.outbound.is_empty() => {
                Err(Code::PreconditionFailed.because(format_args!("{resource} in use")))
            }
            found => Ok(found.map(|_| Change::RemoveExchange { vhost: self.name.clone(), name: name.clone() })),
        }
    }

    fn has_binding(&self, binding: &Arc<Binding>) -> bool {
        self.exchanges.get(&binding.source).is_some_and(|source| source.outbound.contains(binding))
    }

    fn decide_bind(&self, binding: &Arc<Binding>) -> Result<Option<Change>, Error> {
        check_ends_are_named(binding)?;
        let source = self.exchange_entry(&binding.source)?;
        self.resolve(&binding.destination).ok_or_else(|| match &binding.destination {
            Destination::Queue(name) => Resource::queue(&self.name, name).not_found(),
            Destination::Exchange(name) => Resource::exchange(&self.name, name).not_found(),
        })?;
        Router::check(&source.router, binding).map_err(|reason| Code::PreconditionFailed.because(reason))?;
        Ok((!self.has_binding(binding)).then(|| Change::Bind(binding.clone())))
    }
}
