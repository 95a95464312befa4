//! What one connection may do. It holds its own copy of its permissions, so that a check looks nothing up, and is
//! told when they may have changed.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::settings::{Shared, Usage};
use super::{Binding, Destination, ExchangeDef, ExchangeKind, ExchangeOptions, QueueDef, QueueOptions, Resource};
use super::{Limit, Permission, TopicPermission, Topology, User, Vhost, VhostDef};
use crate::base::Name;
use crate::wire::{Code, Error};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Right {
    Configure,
    Write,
    Read,
}

impl Right {
    fn name(self) -> &'static str {
        ["configure", "write", "read"][self as usize]
    }
}

/// Who has logged in.
#[derive(Clone, Debug)]
pub enum Identity {
    User(Arc<User>),
    /// Whoever can open the data directory, and so could do anything anyway.
    Operator,
}

impl Identity {
    pub fn name(&self) -> Name {
        match self {
            Self::User(user) => user.name.clone(),
            Self::Operator => "(operator)".into(),
        }
    }
}

pub struct Access {
    identity: Identity,
    vhost: Arc<VhostDef>,
    permission: Arc<Permission>,
    topics: Vec<Arc<TopicPermission>>,
    /// Whether any publish is allowed, which is the usual case.
    writes_anywhere: bool,
    /// The last few exchanges that were found to be writable.
    writable: Vec<Name>,
    /// The connection's places in its user's and its virtual host's counts.
    seats: Option<[Seat; 2]>,
}

/// One connection or channel in a count, until it is dropped.
pub struct Seat {
    usage: Shared<Usage>,
    limit: Limit,
}

impl Seat {
    /// Fails with the limit, if that is reached.
    fn take(topology: &Topology, limit: Limit, on: &Name, usage: &Shared<Usage>) -> Result<Self, u64> {
        let seat = Self { usage: usage.clone(), limit };
        let taken = seat.count().fetch_add(1, Relaxed);
        topology.limit(limit, on).filter(|most| taken >= *most).map_or(Ok(seat), Err)
    }

    fn count(&self) -> &std::sync::atomic::AtomicU64 {
        if self.limit == Limit::UserChannels { &self.usage.channels } else { &self.usage.connections }
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.count().fetch_sub(1, Relaxed);
    }
}

const WRITABLE_MAX: usize = 16;

impl Access {
    /// For a connection that is not open yet. No virtual host has its empty name.
    pub fn none() -> Self {
        let (identity, permission) = (Identity::Operator, Permission::full(Name::default(), Name::default()).into());
        let (vhost, topics, writable) = Default::default();
        Self { identity, vhost, permission, topics, writes_anywhere: false, writable, seats: None }
    }

    /// Admits `identity` to a virtual host, without counting it against any limit.
    pub fn open(topology: &Topology, identity: &Identity, vhost: &[u8]) -> Result<Self, Error> {
        let vhost = topology.vhost(vhost)?.def.clone();
        let name = identity.name();
        let refused =
            || Code::NotAllowed.because(format_args!("access to vhost '{}' refused for user '{name}'", vhost.name));
        let (identity, permission, topics) = match identity {
            Identity::Operator => (Identity::Operator, Permission::full(vhost.name.clone(), name).into(), Vec::new()),
            Identity::User(known) => {
                // A user who was deleted and added again is somebody else.
                let user = topology.user(&name).filter(|user| user.usage.is(&known.usage));
                let deleted = || Code::ConnectionForced.because(format_args!("user '{name}' is deleted"));
                let user = Identity::User(user.ok_or_else(deleted)?.clone());
                let permission = topology.permission(&vhost.name, &name).ok_or_else(refused)?;
                (user, permission.clone(), topology.topic_permissions(&vhost.name, &name))
            }
        };
        let writes_anywhere = permission.write.matches_everything() && topics.is_empty();
        Ok(Self { identity, vhost, permission, topics, writes_anywhere, writable: Vec::new(), seats: None })
    }

    /// Counts the connection against the limits of its user and its virtual host.
    pub fn count_connection(&mut self, topology: &Topology) -> Result<(), Error> {
        let Identity::User(user) = &self.identity else { return Ok(()) };
        let (name, vhost) = (&user.name, &self.vhost.name);
        let in_vhost = Seat::take(topology, Limit::VhostConnections, vhost, &self.vhost.usage).map_err(|most| {
            Code::NotAllowed.because(format_args!(
                "access to vhost '{vhost}' refused for user '{name}': connection limit ({most}) is reached"
            ))
        })?;
        let of_user = Seat::take(topology, Limit::UserConnections, name, &user.usage).map_err(|most| {
            Code::NotAllowed.because(format_args!(
                "connection refused for user '{name}': user connection limit ({most}) is reached"
            ))
        })?;
        self.seats = Some([in_vhost, of_user]);
        Ok(())
    }

    pub fn leave_seats(&mut self) {
        self.seats = None;
    }

    /// Counts a channel against its user's limit, if its connection is counted.
    pub fn count_channel(&self, topology: &Topology) -> Result<Option<Seat>, Error> {
        let (Identity::User(user), Some(_)) = (&self.identity, &self.seats) else { return Ok(None) };
        Seat::take(topology, Limit::UserChannels, &user.name, &user.usage).map(Some).map_err(|most| {
            Code::NotAllowed.because(format_args!(
                "number of channels opened for user '{}' has reached the maximum allowed user limit of ({most})",
                user.name
            ))
        })
    }

    /// Reads the settings again. An error ends the connection.
    pub fn refresh(&mut self, topology: &Topology) -> Result<(), Error> {
        let name = &self.vhost.name;
        if !topology.vhost(name).is_ok_and(|vhost| vhost.def.usage.is(&self.vhost.usage)) {
            return Err(Code::ConnectionForced.because(format_args!("vhost '{name}' is deleted")));
        }
        let fresh = Self::open(topology, &self.identity, name)?;
        *self = Self { seats: self.seats.take(), ..fresh };
        Ok(())
    }

    pub fn user(&self) -> &Name {
        &self.permission.user
    }

    pub fn vhost(&self) -> &Name {
        &self.vhost.name
    }

    pub fn is_traced(&self) -> bool {
        self.vhost.tracing
    }

    pub fn check_queue(&self, right: Right, name: &[u8]) -> Result<(), Error> {
        self.check(right, name, Resource::queue(self.vhost(), name))
    }

    pub fn check_exchange(&self, right: Right, name: &[u8]) -> Result<(), Error> {
        let name = if name.is_empty() { b"amq.default" } else { name };
        self.check(right, name, Resource::exchange(self.vhost(), name))
    }

    fn check(&self, right: Right, name: &[u8], resource: Resource<'_>) -> Result<(), Error> {
        let Permission { configure, write, read, user, .. } = &*self.permission;
        if [configure, write, read][right as usize].matches(name) {
            return Ok(());
        }
        Err(Code::AccessRefused
            .because(format_args!("{} access to {resource} refused for user '{user}'", right.name())))
    }

    #[inline]
    pub fn check_publish(&mut self, vhost: &Vhost, exchange: &[u8], keys: &[&[u8]]) -> Result<(), Error> {
        if self.writes_anywhere { Ok(()) } else { self.check_restricted_publish(vhost, exchange, keys) }
    }

    fn check_restricted_publish(&mut self, vhost: &Vhost, exchange: &[u8], keys: &[&[u8]]) -> Result<(), Error> {
        if !self.writable.iter().any(|known| **known == *exchange) {
            self.check_exchange(Right::Write, exchange)?;
            self.writable.truncate(WRITABLE_MAX - 1);
            self.writable.insert(0, exchange.into());
        }
        keys.iter().try_for_each(|key| self.check_topic(vhost, Right::Write, exchange, key))
    }

    fn check_topic(&self, vhost: &Vhost, right: Right, exchange: &[u8], key: &[u8]) -> Result<(), Error> {
        let Some(topic) = self.topics.iter().find(|topic| *topic.exchange == *exchange) else { return Ok(()) };
        let pattern = if right == Right::Write { &topic.write } else { &topic.read };
        let is_topic = |it: &super::Exchange| it.options.routing_kind(&it.def) == ExchangeKind::Topic;
        if pattern.matches(key) || !vhost.exchanges.get(exchange).is_some_and(is_topic) {
            return Ok(());
        }
        Err(Code::AccessRefused.because(format_args!(
            "{} access to topic '{}' in {} refused for user '{}'",
            right.name(),
            String::from_utf8_lossy(key),
            Resource::exchange(self.vhost(), exchange),
            self.user()
        )))
    }

    /// A message may name only its true sender, unless that is an impersonator.
    pub fn check_user_id(&self, claimed: &[u8]) -> Result<(), Error> {
        match &self.identity {
            Identity::User(user) if *user.name != *claimed && !user.has_tag("impersonator") => {
                Err(Code::PreconditionFailed.because(format_args!(
                    "user_id property set to '{}' but authenticated user was '{}'",
                    String::from_utf8_lossy(claimed),
                    user.name
                )))
            }
            _ => Ok(()),
        }
    }

    /// Dead-lettering reads from the queue and writes to an exchange in its declarer's name.
    pub fn check_declare_queue(&self, def: &QueueDef) -> Result<(), Error> {
        self.check_queue(Right::Configure, &def.name)?;
        let Ok(QueueOptions { dead_letter_exchange: Some(exchange), .. }) = QueueOptions::of(def) else {
            return Ok(());
        };
        self.check_queue(Right::Read, &def.name)?;
        self.check_exchange(Right::Write, &exchange)
    }

    /// So does an alternate exchange.
    pub fn check_declare_exchange(&self, def: &ExchangeDef) -> Result<(), Error> {
        self.check_exchange(Right::Configure, &def.name)?;
        let Ok(ExchangeOptions { alternate: Some(alternate), .. }) = ExchangeOptions::of(def) else { return Ok(()) };
        self.check_exchange(Right::Read, &def.name)?;
        self.check_exchange(Right::Write, &alternate)
    }

    /// Whether the binding may be made or removed.
    pub fn check_binding(&self, vhost: &Vhost, binding: &Binding) -> Result<(), Error> {
        match &binding.destination {
            Destination::Queue(name) => self.check_queue(Right::Write, name)?,
            Destination::Exchange(name) => self.check_exchange(Right::Write, name)?,
        }
        self.check_exchange(Right::Read, &binding.source)?;
        self.check_topic(vhost, Right::Read, &binding.source, &binding.key)
    }
}
