//! Finding the queues that a message goes to.

mod consistent_hash;
mod headers;
mod targets;
mod topic;

use std::sync::Arc;

use self::consistent_hash::Ring;
use self::headers::HeaderIndex;
pub(super) use self::targets::Target;
use self::targets::Targets;
use self::topic::{Trie, Walk};
use super::{Binding, Exchange, ExchangeKind, Resource, Vhost};
use crate::base::{Hasher, Map, Name, QueueId, Set};
use crate::wire::{Code, Error, Properties, Value};

/// The index over one exchange's bindings.
#[derive(Clone)]
pub(super) enum Router {
    Direct(Map<Name, Targets>),
    Fanout(Targets),
    Topic(Trie),
    Headers(HeaderIndex),
    ConsistentHash(Ring),
}

impl Router {
    fn new(kind: ExchangeKind, hasher: Hasher) -> Self {
        match kind {
            ExchangeKind::Direct | ExchangeKind::Delayed => Self::Direct(Map::with_hasher(hasher)),
            ExchangeKind::Fanout => Self::Fanout(Targets::default()),
            ExchangeKind::Topic => Self::Topic(Trie::new(hasher)),
            ExchangeKind::Headers => Self::Headers(HeaderIndex::new(hasher)),
            ExchangeKind::ConsistentHash => Self::ConsistentHash(Ring::default()),
        }
    }

    /// Whether the binding makes sense for this type of exchange.
    pub fn check(kind: ExchangeKind, binding: &Binding) -> Result<(), String> {
        match kind {
            ExchangeKind::Headers => headers::Mode::of(binding).map(drop),
            ExchangeKind::ConsistentHash => consistent_hash::weight(binding).map(drop),
            _ => Ok(()),
        }
    }

    pub fn insert(&mut self, binding: &Arc<Binding>, target: Target) {
        match self {
            Self::Direct(keys) => keys.entry(binding.key.clone()).or_default().insert(target),
            Self::Fanout(targets) => targets.insert(target),
            Self::Topic(trie) => trie.insert(&binding.key, target),
            Self::Headers(index) => index.insert(binding, &target),
            Self::ConsistentHash(ring) => ring.insert(binding, target),
        }
    }

    pub fn remove(&mut self, binding: &Arc<Binding>, target: &Target) {
        match self {
            Self::Direct(keys) => {
                if let Some(targets) = keys.get_mut(&binding.key) {
                    targets.remove(target);
                    if targets.is_empty() {
                        keys.remove(&binding.key);
                    }
                }
            }
            Self::Fanout(targets) => targets.remove(target),
            Self::Topic(trie) => trie.remove(&binding.key, target),
            Self::Headers(index) => index.remove(binding),
            Self::ConsistentHash(ring) => ring.remove(binding, target),
        }
    }
}

pub const DELAY_HEADER: &[u8] = b"x-delay";

/// How long a message asks to be delayed, if at all. Clients write the number in any type, text included.
pub fn delay_ms(properties: &Properties<'_>) -> Option<i64> {
    let delay_ms = match properties.headers?.get(DELAY_HEADER)?.widened() {
        Value::I64(number) => number,
        Value::F64(number) => number.ceil() as i64,
        other => str::from_utf8(other.text()?).ok()?.parse().ok()?,
    };
    (delay_ms > 0).then_some(delay_ms)
}

/// The outcome of routing, and the buffers that it reuses.
pub struct Routes {
    /// Sorted, and each once.
    pub queues: Vec<QueueId>,
    /// Whether any message with the same exchange and keys would go the same way.
    pub by_key_alone: bool,
    /// Whether any that also has the same headers would.
    pub by_headers_alone: bool,
    exchanges: Vec<Name>,
    visited: Set<Name>,
    walk: Walk,
}

impl Routes {
    pub fn new(hasher: Hasher) -> Self {
        let visited = Set::with_hasher(hasher);
        Self {
            queues: Vec::new(),
            by_key_alone: true,
            by_headers_alone: true,
            exchanges: Vec::new(),
            visited,
            walk: Walk::default(),
        }
    }
}

impl Vhost {
    /// Routes a client's message, which may not enter by an internal exchange.
    pub fn route_published(
        &self,
        exchange: &[u8],
        keys: &[&[u8]],
        properties: &Properties<'_>,
        routes: &mut Routes,
    ) -> Result<(), Error> {
        if exchange.is_empty() {
            self.route_from(None, keys, properties, routes);
            return Ok(());
        }
        let entry = self.exchange_entry(exchange)?;
        if entry.def.internal {
            let resource = Resource::exchange(&self.name, exchange);
            return Err(Code::AccessRefused.because(format_args!("cannot publish to internal {resource}")));
        }
        self.route_from(Some(entry), keys, properties, routes);
        Ok(())
    }

    /// Routes a message that the broker itself sends. A missing exchange routes it nowhere.
    pub fn route(&self, exchange: &[u8], keys: &[&[u8]], properties: &Properties<'_>, routes: &mut Routes) {
        match self.exchanges.get(exchange) {
            Some(entry) => self.route_from((!exchange.is_empty()).then_some(entry), keys, properties, routes),
            None => self.route_from(None, &[], properties, routes),
        }
    }

    /// `None` stands for the default exchange.
    fn route_from(&self, first: Option<&Exchange>, keys: &[&[u8]], properties: &Properties<'_>, routes: &mut Routes) {
        routes.queues.clear();
        (routes.by_key_alone, routes.by_headers_alone) = (true, true);
        self.visit(first, keys, properties, routes);
        if !routes.exchanges.is_empty() {
            routes.visited.clear();
            routes.visited.extend(first.map(|exchange| exchange.def.name.clone()));
            while let Some(name) = routes.exchanges.pop() {
                if let Some(exchange) = self.exchanges.get(&name).filter(|_| routes.visited.insert(name.clone())) {
                    self.visit((!name.is_empty()).then_some(exchange), keys, properties, routes);
                }
            }
        }
        if routes.queues.len() > 1 {
            routes.queues.sort_unstable();
            routes.queues.dedup();
        }
    }

    #[cold]
    fn index(&self, exchange: &Exchange) -> Router {
        let mut router = Router::new(exchange.options.routing_kind(&exchange.def), self.exchanges.hasher().clone());
        for binding in &exchange.outbound {
            if let Some((target, _)) = self.resolve(&binding.destination) {
                router.insert(binding, target);
            }
        }
        router
    }

    fn visit(&self, exchange: Option<&Exchange>, keys: &[&[u8]], properties: &Properties<'_>, routes: &mut Routes) {
        let Routes { queues, by_key_alone, by_headers_alone, exchanges, walk, .. } = routes;
        let Some(exchange) = exchange else {
            queues.extend(keys.iter().filter_map(|key| self.queues.get(*key)).map(|queue| queue.id));
            return;
        };
        if let Some(holder) = exchange.def.holder {
            *by_key_alone = false;
            if delay_ms(properties).is_some() {
                return queues.push(holder);
            }
        }
        let mut matched = false;
        let mut found = |target: &Target| {
            matched = true;
            match target {
                Target::Queue(queue) => queues.push(*queue),
                Target::Exchange(name) => exchanges.push(name.clone()),
            }
        };
        match exchange.router.get_or_init(|| self.index(exchange)) {
            Router::Direct(bound) => {
                keys.iter().filter_map(|key| bound.get(*key)).flat_map(Targets::iter).for_each(found)
            }
            Router::Fanout(targets) => targets.iter().for_each(found),
            Router::Topic(trie) => keys.iter().for_each(|key| trie.matches(key, walk, &mut found)),
            Router::Headers(index) => {
                *by_key_alone = false;
                index.matches(properties.headers.unwrap_or_default(), found);
            }
            Router::ConsistentHash(ring) => {
                *by_key_alone &= exchange.options.hash_header.is_none() && exchange.options.hash_property.is_none();
                *by_headers_alone &= exchange.options.hash_property.is_none();
                ring.pick(&exchange.options, keys[0], properties).into_iter().for_each(found);
            }
        }
        if !matched {
            exchanges.extend(exchange.options.alternate.clone());
        }
    }
}
