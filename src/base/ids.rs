//! Identifiers. Those that mail is addressed to say which core owns their object.

use serde::{Deserialize, Serialize};

use super::limits::{CORES_MAX, SLOTS};

/// A message's place in its lane.
pub type Seq = u64;

/// One of the ordered lists that a queue keeps its messages in.
pub type LaneNumber = u16;

/// One of the broker's pinned threads.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct CoreId(pub u16);

impl CoreId {
    /// The core that orders topology changes.
    pub const SEQUENCER: Self = Self(0);

    pub fn index(self) -> usize {
        usize::from(self.0)
    }

    pub fn all(cores: usize) -> impl Iterator<Item = Self> {
        (0..cores as u16).map(Self)
    }
}

/// A data directory in a cluster, below 2³¹. A lone node is 0, and stays so if it founds a cluster.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct NodeId(pub u32);

impl std::fmt::Display for NodeId {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.fmt(f)
    }
}

/// A set of cores.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct CoreSet([u64; CORES_MAX / 64]);

impl CoreSet {
    pub fn insert(&mut self, core: CoreId) {
        self.0[core.index() / 64] |= 1 << (core.index() % 64);
    }
}

impl Iterator for CoreSet {
    type Item = CoreId;

    fn next(&mut self) -> Option<CoreId> {
        let (at, word) = self.0.iter_mut().enumerate().find(|(_, word)| **word != 0)?;
        let bit = word.trailing_zeros() as usize;
        *word &= *word - 1;
        Some(CoreId((at * 64 + bit) as u16))
    }
}

/// One of a fixed number of partitions. A queue keeps its slot for life, whatever the core count.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Slot(u16);

impl std::fmt::Display for Slot {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.fmt(f)
    }
}

impl Slot {
    pub fn from_hash(hash: u64) -> Self {
        Self((hash % SLOTS) as u16)
    }

    /// A slot that `core` owns.
    pub fn on(core: CoreId) -> Self {
        Self(core.0)
    }

    pub fn index(self) -> usize {
        self.0.into()
    }

    pub fn core(self, cores: usize) -> CoreId {
        CoreId(self.0 % cores as u16)
    }
}

/// A serial number and a slot. A queue that is deleted and declared again gets a new one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct QueueId(pub u64);

impl QueueId {
    /// The log keeps topology changes as the messages of this queue, which lives on the sequencer's core.
    pub const TOPOLOGY: Self = Self(0);

    pub fn new(serial: u64, slot: Slot) -> Self {
        Self(serial * SLOTS + u64::from(slot.0))
    }

    pub fn serial(self) -> u64 {
        self.0 / SLOTS
    }

    pub fn slot(self) -> Slot {
        Slot::from_hash(self.0)
    }

    pub fn core(self, cores: usize) -> CoreId {
        self.slot().core(cores)
    }
}

/// A connection: its core, its place in that core's table, and a serial that tells reuses of the place apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ConnectionId {
    /// Its node, or the guest that stands for it on the node of a queue.
    pub origin: u32,
    pub core: CoreId,
    pub index: u32,
    pub serial: u32,
}

impl ConnectionId {
    /// Stands for the host, when it asks the sequencer for something itself.
    pub const HOST: Self = Self { origin: 0, core: CoreId::SEQUENCER, index: u32::MAX, serial: 0 };

    pub fn guest_origin(core: CoreId, serial: u32) -> u32 {
        1 << 31 | serial << 8 | u32::from(core.0)
    }

    /// The node of one that is no guest.
    pub fn node(self) -> NodeId {
        NodeId(self.origin)
    }

    pub fn is_guest(self) -> bool {
        self.origin >> 31 == 1
    }

    /// The core of this node that takes its mail.
    #[inline]
    pub fn local_core(self) -> CoreId {
        if self.is_guest() { CoreId((self.origin as u8).into()) } else { self.core }
    }
}

/// A channel. The serial tells reuses of its number apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ChannelId {
    pub connection: ConnectionId,
    pub number: u16,
    pub serial: u32,
}

/// A consumer. The serial is unique within its channel.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ConsumerId {
    pub channel: ChannelId,
    pub serial: u32,
}
