//! What the Raft groups agree on. These encodings are part of the format on disk, and of the links.

use std::fmt;

use bytes::Bytes;
use openraft::type_config::alias::{EntryOf, LogIdOf, SnapshotMetaOf, SnapshotOf, StoredMembershipOf, VoteOf};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::roster::{Amendment, Roster};
use crate::base::{CoreId, NodeId, QueueId, Slot};
use crate::mail::cluster::{Book, SeenByNode, Stamp};
use crate::topology::{Motion, Origin};

openraft::declare_raft_types!(pub Types: D = Data, R = Result<(), String>, NodeId = NodeId, Node = openraft::EmptyNode);

pub type Raft = openraft::Raft<Types, super::machine::Machine>;
pub type Entry = EntryOf<Types>;
pub type LogId = LogIdOf<Types>;
pub type Vote = VoteOf<Types>;
pub type Snapshot = SnapshotOf<Types, State>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Group {
    Topology,
    Data(Slot),
}

/// Where a node notes who it is.
pub const IDENTITY_BOOK: Book = Book(QueueId::TOPOLOGY, 302);

impl Group {
    /// No queue has the serial 0, so these lanes are free, and follow their slot when the core count changes.
    pub fn book(self) -> Book {
        match self {
            Self::Data(slot) => Book(QueueId::new(0, slot), 300),
            Self::Topology => Book(QueueId::TOPOLOGY, 301),
        }
    }

    pub fn core(self, cores: usize) -> CoreId {
        self.book().0.core(cores)
    }
}

/// Bytes that are passed on unread.
#[derive(Clone)]
pub struct Blob(pub Bytes);

impl fmt::Debug for Blob {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} bytes", self.0.len())
    }
}

impl Serialize for Blob {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(&self.0)
    }
}

impl<'de> Deserialize<'de> for Blob {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        <&[u8]>::deserialize(deserializer).map(|bytes| Self(Bytes::copy_from_slice(bytes)))
    }
}

pub fn encode(value: &impl Serialize) -> Vec<u8> {
    postcard::to_vec(value).expect("a vector takes any value")
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Data {
    /// It counts only if it directly follows the last one of the current tenure.
    Edits {
        stamp: Stamp,
        edits: Blob,
        seen: SeenByNode,
    },
    /// It counts only if its number is higher than its origin's last.
    Motions {
        origin: Origin,
        number: u64,
        motions: Vec<(u64, Motion)>,
    },
    Roster(Amendment),
}

impl fmt::Display for Data {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Edits { .. } => "edits",
            Self::Motions { .. } => "motions",
            Self::Roster(_) => "an amendment",
        })
    }
}

/// What a group has applied, apart from what its core keeps.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct State {
    pub applied: Option<LogId>,
    pub membership: StoredMembershipOf<Types>,
    pub stamp: Stamp,
    pub seen: SeenByNode,
    pub roster: Roster,
}

impl State {
    pub fn into_snapshot(self) -> Snapshot {
        let meta = SnapshotMetaOf::<Types> { last_log_id: self.applied, last_membership: self.membership.clone() };
        Snapshot { meta, snapshot: self }
    }
}
