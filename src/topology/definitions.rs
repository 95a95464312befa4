//! The immutable descriptions of exchanges, queues and bindings, which the replicas share.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::arguments;
use crate::base::{ConnectionId, Name, QueueId};
use crate::wire::{Code, Error, TableBuf};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ExchangeKind {
    Direct,
    Fanout,
    Topic,
    Headers,
    ConsistentHash,
    Delayed,
}

impl ExchangeKind {
    pub const NAMES: [(Self, &'static str); 6] = [
        (Self::Direct, "direct"),
        (Self::Fanout, "fanout"),
        (Self::Topic, "topic"),
        (Self::Headers, "headers"),
        (Self::ConsistentHash, "x-consistent-hash"),
        (Self::Delayed, "x-delayed-message"),
    ];

    pub fn parse(name: &[u8]) -> Result<Self, Error> {
        let unknown = || format!("unknown exchange type '{}'", String::from_utf8_lossy(name));
        let found = Self::NAMES.iter().find(|(_, known)| known.as_bytes() == name);
        found.map(|(kind, _)| *kind).ok_or_else(|| Code::PreconditionFailed.because(unknown()))
    }
}

impl fmt::Display for ExchangeKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Self::NAMES[*self as usize].1.fmt(f)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ExchangeDef {
    pub vhost: Name,
    pub name: Name,
    pub kind: ExchangeKind,
    pub durable: bool,
    pub auto_delete: bool,
    pub internal: bool,
    pub arguments: TableBuf,
    /// The nameless queue that delayed messages wait in. The sequencer fills this in.
    pub holder: Option<QueueId>,
}

impl ExchangeDef {
    pub fn resource(&self) -> Resource<'_> {
        Resource::exchange(&self.vhost, &self.name)
    }

    /// The holder as a queue, which has the exchange's name and is in no directory.
    pub fn holder_def(&self) -> Option<QueueDef> {
        let Self { vhost, name, durable, .. } = self.clone();
        let arguments = TableBuf::default();
        Some(QueueDef { id: self.holder?, vhost, name, durable, auto_delete: false, owner: None, arguments })
    }

    pub(super) fn check_equivalent(&self, asked: &Self) -> Result<(), Error> {
        let resource = self.resource();
        resource.check_same("type", asked.kind, self.kind)?;
        resource.check_same("durable", asked.durable, self.durable)?;
        resource.check_same("auto_delete", asked.auto_delete, self.auto_delete)?;
        resource.check_same("internal", asked.internal, self.internal)?;
        arguments::check_exchanges_equivalent(asked, self)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct QueueDef {
    /// The sequencer fills this in.
    pub id: QueueId,
    pub vhost: Name,
    pub name: Name,
    pub durable: bool,
    pub auto_delete: bool,
    /// The connection that an exclusive queue belongs to.
    pub owner: Option<ConnectionId>,
    pub arguments: TableBuf,
}

impl QueueDef {
    pub fn resource(&self) -> Resource<'_> {
        Resource::queue(&self.vhost, &self.name)
    }

    /// Whether the queue outlives a restart. An exclusive one ends with its connection.
    pub fn is_stored(&self) -> bool {
        self.durable && self.owner.is_none()
    }

    pub fn check_access(&self, user: ConnectionId) -> Result<(), Error> {
        if self.owner.is_some_and(|owner| owner != user) { Err(self.locked()) } else { Ok(()) }
    }

    fn locked(&self) -> Error {
        Code::ResourceLocked.because(format_args!(
            "cannot obtain exclusive access to locked {}. It could be originally declared on another connection or \
             the exclusive property value does not match that of the original declaration.",
            self.resource()
        ))
    }

    pub(super) fn check_equivalent(&self, asked: &Self) -> Result<(), Error> {
        if self.owner != asked.owner {
            return Err(self.locked());
        }
        if self.owner.is_none() {
            self.resource().check_same("durable", asked.durable, self.durable)?;
        }
        self.resource().check_same("auto_delete", asked.auto_delete, self.auto_delete)?;
        arguments::check_queues_equivalent(asked, self)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Destination {
    Queue(Name),
    Exchange(Name),
}

impl Destination {
    /// What it is, and its name.
    pub fn parts(&self) -> (&'static str, &[u8]) {
        match self {
            Self::Queue(name) => ("queue", name),
            Self::Exchange(name) => ("exchange", name),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Binding {
    pub vhost: Name,
    pub source: Name,
    pub destination: Destination,
    pub key: Name,
    /// Sorted, so that equal bindings compare equal.
    pub arguments: TableBuf,
}

/// A queue or an exchange as reply texts name it.
#[derive(Clone, Copy)]
pub struct Resource<'a> {
    kind: &'static str,
    vhost: &'a [u8],
    name: &'a [u8],
}

impl<'a> Resource<'a> {
    pub fn queue(vhost: &'a [u8], name: &'a [u8]) -> Self {
        Self { kind: "queue", vhost, name }
    }

    pub fn exchange(vhost: &'a [u8], name: &'a [u8]) -> Self {
        Self { kind: "exchange", vhost, name }
    }

    pub fn not_found(self) -> Error {
        Code::NotFound.because(format_args!("no {self}"))
    }

    /// Refuses a new name that is not text, or that only the broker may give.
    pub fn check_new_name(self) -> Result<(), Error> {
        let (kind, name) = (self.kind, String::from_utf8_lossy(self.name));
        if name.as_bytes() != self.name {
            return Err(Code::PreconditionFailed.because(format_args!("{kind} name '{name}' is not valid UTF-8")));
        }
        if name.starts_with("amq.") {
            return Err(
                Code::AccessRefused.because(format_args!("{kind} name '{name}' contains reserved prefix 'amq.*'"))
            );
        }
        Ok(())
    }

    pub fn invalid_argument(self, argument: &str, reason: impl fmt::Display) -> Error {
        Code::PreconditionFailed.because(format_args!("invalid arg '{argument}' for {self}: {reason}"))
    }

    pub(super) fn inequivalent(self, argument: &str, asked: &str, current: &str) -> Error {
        Code::PreconditionFailed.because(format_args!(
            "inequivalent arg '{argument}' for {self}: received {asked} but current is {current}"
        ))
    }

    fn check_same<T: PartialEq + fmt::Display>(self, argument: &str, asked: T, current: T) -> Result<(), Error> {
        if asked == current {
            return Ok(());
        }
        Err(self.inequivalent(argument, &format!("'{asked}'"), &format!("'{current}'")))
    }
}

impl fmt::Display for Resource<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (name, vhost) = (String::from_utf8_lossy(self.name), String::from_utf8_lossy(self.vhost));
        write!(f, "{} '{name}' in vhost '{vhost}'", self.kind)
    }
}
