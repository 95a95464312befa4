//! What a core of a cluster's node and that node's cluster thread say to each other, and through it to other nodes.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Command, Event, Verdict};
use crate::base::{ChannelId, CoreId, LaneNumber, NodeId, QueueId, Seq, Slot};
use crate::message::{Batch, Traits};
use crate::topology::{Motion, Origin};

/// Mail between the core that stands in for some queues and the core that runs them.
#[derive(Debug, Serialize, Deserialize)]
pub struct Letter {
    /// The queues are those of this slot that are replicated, or those that are not.
    pub slot: Slot,
    pub replicated: bool,
    /// Tells one session from the next. Letters of an ended one are ignored.
    pub epoch: u64,
    pub body: Body,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Body {
    /// It waits until the receiver has this version of the topology.
    Up(u64, Up),
    Down(Down),
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Up {
    Open,
    /// Numbers rise, so that one that is sent again is known.
    Publish(u64, Shipment),
    /// Answered once the letters before it have had their lasting effect.
    Barrier(u64),
    Command(QueueId, Command),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Shipment {
    pub parcels: Vec<(Vec<QueueId>, Batch, Traits)>,
    pub is_transaction: bool,
    pub is_from_queue: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Down {
    Event(ChannelId, Event),
    /// On the publish or the barrier with this number. Its messages count from 0.
    Verdict(u64, Verdict),
    /// The sender does not run these queues, or not any more.
    Closed,
}

/// The numbers of a node's last publish to a group, and of the last that was refused in part.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Seen {
    pub last: u64,
    pub refused: u64,
}

pub type SeenByNode = BTreeMap<NodeId, Seen>;

/// Which of a leader's proposals. A tenure is named by the index of the entry that began it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stamp {
    pub tenure: u64,
    pub number: u64,
}

/// A lane in which the cluster thread keeps notes of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Book(pub QueueId, pub LaneNumber);

/// To a core. Those up to `Abandon` are carried out in order, and wait while the disk is full.
#[derive(Debug)]
pub enum Order {
    /// Appends notes. With `keep_from` they vouch for the edits so far, and the notes before that are dropped. A ticket
    /// is answered once they are synced.
    Keep {
        book: Book,
        notes: Batch,
        keep_from: Option<Seq>,
        ticket: Option<u64>,
    },
    /// Committed edits, in their encoding. Those of a snapshot have no stamp, and a ticket.
    Apply {
        slot: Slot,
        edits: bytes::Bytes,
        stamp: Option<Stamp>,
        ticket: Option<u64>,
    },
    /// An entry of the topology's log, with the tickets that its origin knows the motions by.
    Enact {
        index: u64,
        origin: Origin,
        motions: Vec<(u64, Motion)>,
    },
    Lead {
        slot: Slot,
        tenure: u64,
        seen: SeenByNode,
    },
    Follow(Slot),
    /// Drops the messages of a group that this node has left.
    Abandon(Slot),
    Link {
        node: NodeId,
        is_up: bool,
    },
    /// Who leads a group, and in which tenure.
    Leader(Slot, Option<(NodeId, u64)>),
    Letter(NodeId, Letter),
    /// Every node that can be heard has this version of the topology.
    PeersReached(u64),
}

/// From a core.
#[derive(Debug)]
pub enum Dispatch {
    Letter(NodeId, Letter),
    Propose {
        slot: Slot,
        stamp: Stamp,
        edits: Vec<u8>,
        seen: SeenByNode,
    },
    Move(u64, Box<Motion>),
    Kept(u64),
    /// Whether the core's orders wait for room on the disk.
    Stalled(CoreId, bool),
    /// The slot has replicated queues, and so needs its group.
    Want(Slot),
    /// All cores have this version of the topology.
    Reached(u64),
}
