//! What operators set: users, virtual hosts, permissions, limits, policies and parameters. Each setting has a key,
//! and is set or cleared whole. The encoding is part of the format on disk: add variants at the end only.

mod password;
mod pattern;
mod rules;

use std::fmt;
use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

pub use password::{Hashing, Password};
pub use pattern::Pattern;
use serde::{Deserialize, Serialize};

use super::{Policy, PolicyKind, QueueType};
use crate::base::Name;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Setting {
    User(Arc<User>),
    Vhost(Arc<VhostDef>),
    Permission(Arc<Permission>),
    TopicPermission(Arc<TopicPermission>),
    /// The limit, the user or virtual host that it is on, and its value.
    Limit(Limit, Name, u64),
    Policy(Arc<Policy>),
    Parameter(Arc<Parameter>),
}

/// Keys sort so that a setting comes after those that it needs.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Key {
    User(Name),
    Vhost(Name),
    Permission { vhost: Name, user: Name },
    TopicPermission { vhost: Name, user: Name, exchange: Name },
    Limit(Limit, Name),
    Policy { vhost: Name, kind: PolicyKind, name: Name },
    Parameter { scope: Option<Component>, name: Name },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct User {
    pub name: Name,
    pub password: Password,
    pub tags: Vec<String>,
    #[serde(skip)]
    pub usage: Shared<Usage>,
}

impl User {
    pub fn has_tag(&self, tag: &str) -> bool {
        self.tags.iter().any(|own| own == tag)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct VhostDef {
    pub name: Name,
    pub description: String,
    pub tags: Vec<String>,
    pub default_queue_type: QueueType,
    /// Whether the firehose is on.
    pub tracing: bool,
    pub protected_from_deletion: bool,
    #[serde(skip)]
    pub usage: Shared<Usage>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Permission {
    pub vhost: Name,
    pub user: Name,
    pub configure: Pattern,
    pub write: Pattern,
    pub read: Pattern,
}

impl Permission {
    pub fn full(vhost: Name, user: Name) -> Self {
        let all = Pattern::everything();
        Self { vhost, user, configure: all.clone(), write: all.clone(), read: all }
    }
}

/// The routing keys that a user may publish and bind with on one topic exchange.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TopicPermission {
    pub vhost: Name,
    pub user: Name,
    pub exchange: Name,
    pub write: Pattern,
    pub read: Pattern,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Limit {
    UserConnections,
    UserChannels,
    VhostConnections,
    VhostQueues,
}

impl Limit {
    pub const OF_USERS: [Self; 2] = [Self::UserConnections, Self::UserChannels];
    pub const OF_VHOSTS: [Self; 2] = [Self::VhostConnections, Self::VhostQueues];

    pub fn name(self) -> &'static str {
        match self {
            Self::UserConnections | Self::VhostConnections => "max-connections",
            Self::UserChannels => "max-channels",
            Self::VhostQueues => "max-queues",
        }
    }
}

/// The virtual host and the feature that a parameter is for.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Component {
    pub vhost: Name,
    pub name: Name,
}

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Parameter {
    /// A global parameter has none.
    pub scope: Option<Component>,
    pub name: Name,
    pub json: String,
    /// Who set it, unless that was the operator on the broker's host.
    pub author: Option<Name>,
}

impl fmt::Debug for Parameter {
    /// The value may hold a password.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (&self.scope, &self.name).fmt(f)
    }
}

/// How much a user or a virtual host has open, on all cores together.
#[derive(Default)]
pub struct Usage {
    pub(super) connections: AtomicU64,
    pub(super) channels: AtomicU64,
}

/// Something in memory that all replicas of a setting share, and that is no part of its value.
#[derive(Default)]
pub struct Shared<T>(Arc<T>);

impl<T> Shared<T> {
    pub(super) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl<T> Clone for Shared<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T> Deref for Shared<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T> PartialEq for Shared<T> {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl<T> Eq for Shared<T> {}

impl<T> fmt::Debug for Shared<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("..")
    }
}

impl Setting {
    pub fn key(&self) -> Key {
        match self {
            Self::User(user) => Key::User(user.name.clone()),
            Self::Vhost(def) => Key::Vhost(def.name.clone()),
            Self::Permission(it) => Key::Permission { vhost: it.vhost.clone(), user: it.user.clone() },
            Self::TopicPermission(it) => {
                Key::TopicPermission { vhost: it.vhost.clone(), user: it.user.clone(), exchange: it.exchange.clone() }
            }
            Self::Limit(limit, name, _) => Key::Limit(*limit, name.clone()),
            Self::Policy(it) => Key::Policy { vhost: it.vhost.clone(), kind: it.kind, name: it.name.clone() },
            Self::Parameter(it) => Key::Parameter { scope: it.scope.clone(), name: it.name.clone() },
        }
    }
}

impl Key {
    /// The user that the setting is or belongs to.
    pub fn user(&self) -> Option<&Name> {
        match self {
            Self::User(user) | Self::Permission { user, .. } | Self::TopicPermission { user, .. } => Some(user),
            Self::Limit(limit, user) if Limit::OF_USERS.contains(limit) => Some(user),
            _ => None,
        }
    }

    /// The virtual host that the setting is or belongs to.
    pub fn vhost(&self) -> Option<&Name> {
        match self {
            Self::Vhost(vhost)
            | Self::Permission { vhost, .. }
            | Self::TopicPermission { vhost, .. }
            | Self::Policy { vhost, .. }
            | Self::Parameter { scope: Some(Component { vhost, .. }), .. } => Some(vhost),
            Self::Limit(limit, vhost) if Limit::OF_VHOSTS.contains(limit) => Some(vhost),
            _ => None,
        }
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::User(name) => write!(f, "user '{name}'"),
            Self::Vhost(name) => write!(f, "vhost '{name}'"),
            Self::Permission { vhost, user } => write!(f, "permissions of '{user}' in vhost '{vhost}'"),
            Self::TopicPermission { vhost, user, exchange } => {
                write!(f, "topic permissions of '{user}' on exchange '{exchange}' in vhost '{vhost}'")
            }
            Self::Limit(limit, name) if self.user().is_some() => write!(f, "{} of user '{name}'", limit.name()),
            Self::Limit(limit, name) => write!(f, "{} of vhost '{name}'", limit.name()),
            Self::Policy { vhost, kind, name } => write!(f, "{kind} '{name}' in vhost '{vhost}'"),
            Self::Parameter { scope: None, name } => write!(f, "global parameter '{name}'"),
            Self::Parameter { scope: Some(Component { vhost, name: component }), name } => {
                write!(f, "{component} parameter '{name}' in vhost '{vhost}'")
            }
        }
    }
}
