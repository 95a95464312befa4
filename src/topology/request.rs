//! What clients ask of the topology, and the rules that turn a request into a change or an error. A cluster
//! logs requests, so add variants at the end only.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::routing::Router;
use super::{
    Binding, Change, Destination, ExchangeDef, ExchangeKind, ExchangeOptions, QueueDef, QueueOptions, Resource,
};
use super::{Key, Limit, QueueType, Setting, Topology, Vhost, VhostDef};
use crate::base::{ConnectionId, Name, QueueId, Slot, stable_hash};
use crate::wire::{Code, Error, Value};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Request {
    /// Adds a virtual host, and leaves one that exists as it is.
    AddVhost(Name),
    Set(Setting),
    Clear(Key),
    /// Meets all of these, in order, or none.
    All(Vec<Request>),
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
    /// A queue that was leaving has passed all its messages on.
    Left(QueueId),
}

impl Topology {
    /// The changes that meet a request, which are none if things are as it asks already.
    pub fn decide(&self, request: &Request) -> Result<Vec<Change>, Error> {
        let change = match request {
            Request::AddVhost(name) => {
                let def = VhostDef { name: name.clone(), ..VhostDef::default() };
                self.vhost(name).is_err().then(|| Change::Set(Setting::Vhost(def.into())))
            }
            Request::Set(setting) => self.decide_set(setting)?,
            Request::Clear(key) => return self.decide_clear(key),
            Request::All(requests) => return self.rehearse(requests).map_err(|(_, error)| error),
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
            Request::Left(queue) => self.home(*queue).map(|_| Change::Place(*queue, None)),
            Request::Bind(binding) => self.vhost(&binding.vhost)?.decide_bind(binding)?,
            Request::Unbind(binding) => {
                check_ends_are_named(binding)?;
                self.vhost(&binding.vhost)?.has_binding(binding).then(|| Change::Unbind(binding.clone()))
            }
        };
        Ok(change.into_iter().collect())
    }

    /// The changes that meet all the requests, or the index of the first that cannot be met, and why.
    pub fn rehearse<'a>(&self, requests: impl IntoIterator<Item = &'a Request>) -> Result<Vec<Change>, (usize, Error)> {
        let (mut scratch, mut all) = (self.clone(), Vec::new());
        for (index, request) in requests.into_iter().enumerate() {
            for change in scratch.decide(request).map_err(|error| (index, error))? {
                scratch.apply(&change);
                all.push(change);
            }
        }
        Ok(all)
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
        let vhost = self.vhost(&def.vhost)?;
        let typed = vhost.with_default_type(def);
        if let Some(current) = vhost.find_queue(&def.name) {
            // The queue may be older than the default.
            let as_typed = typed.is_some_and(|typed| current.check_equivalent(&typed).is_ok());
            return if as_typed { Ok(None) } else { current.check_equivalent(def).map(|()| None) };
        }
        let def = typed.as_ref().unwrap_or(def);
        QueueOptions::of(def)?;
        if let Some(most) = self.limit(Limit::VhostQueues, &def.vhost).filter(|most| vhost.queues.len() as u64 >= *most)
        {
            return Err(Code::PreconditionFailed.because(format_args!(
                "cannot declare queue '{}': queue limit in vhost '{}' ({most}) is reached",
                def.name, def.vhost
            )));
        }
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
    /// The queue with this virtual host's default type, if it names none and can be of that type.
    fn with_default_type(&self, def: &QueueDef) -> Option<QueueDef> {
        let kind = self.def.default_queue_type;
        if kind == QueueType::Classic || def.arguments.as_table().get("x-queue-type").is_some() {
            return None;
        }
        let mut typed = def.clone();
        typed.arguments.push("x-queue-type", Value::Text(kind.to_string().as_bytes()));
        QueueOptions::of(&typed).is_ok().then_some(typed)
    }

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
        let destination = match &binding.destination {
            Destination::Queue(name) => {
                let def = self.find_queue(name).ok_or_else(|| Resource::queue(&self.name, name).not_found())?;
                Destination::Queue(def.name.clone())
            }
            Destination::Exchange(name) => Destination::Exchange(self.exchange(name)?.name.clone()),
        };
        let kind = source.options.routing_kind(&source.def);
        Router::check(kind, binding).map_err(|reason| Code::PreconditionFailed.because(reason))?;
        // There may be millions, so they share the names of their ends.
        let (vhost, source) = (self.name.clone(), source.def.name.clone());
        let kept = || Change::Bind(Arc::new(Binding { vhost, source, destination, ..Binding::clone(binding) }));
        Ok((!self.has_binding(binding)).then(kept))
    }
}
