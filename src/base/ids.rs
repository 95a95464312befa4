//! Identifiers. Those that mail is addressed to say which core owns their object.

use serde::{Deserialize, Serialize};

use super::limits::{CORES_MAX, SLOTS};

/// A message's place in its lane.
pub type Seq = u64;

/// One of the ordered lists that a queue keeps its messages in.
pub type LaneNumber = u16;

/// One of the broker's pinned threads.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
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
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Slot(u16);

impl Slot {
    pub fn from_hash(hash: u64) -> Self {
        Self((hash % SLOTS) as u16)
    }

    /// A slot that `core` owns.
    pub fn on(core: CoreId) -> Self {
        Self(core.0)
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

    pub fn core(self, cores: usize) -> CoreId {
        Slot::from_hash(self.0).core(cores)
    }
}

/// A connection: its core, its place in that core's table, and a serial that tells reuses of the place apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ConnectionId {
    pub core: CoreId,
    pub index: u32,
    pub serial: u32,
}

impl ConnectionId {
    /// Stands for the host, when it asks the sequencer for something itself.
    pub const HOST: Self = Self { core: CoreId::SEQUENCER, index: u32::MAX, serial: 0 };
}

/// A channel. The serial tells reuses of its number apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ChannelId {
    pub connection: ConnectionId,
    pub number: u16,
    pub serial: u32,
}

/// A consumer. The serial is unique within its channel.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ConsumerId {
    pub channel: ChannelId,
    pub serial: u32,
}
