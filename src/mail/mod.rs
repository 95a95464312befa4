//! What connections, queues and the sequencer say to each other, on one core as across cores. Mail is plain
//! data. That from one core to another arrives in order; there is no order between senders.

mod outbox;

use std::ops::Range;
use std::sync::Arc;

pub use outbox::Outbox;
use smallvec::SmallVec;

use crate::base::{ChannelId, ConnectionId, ConsumerId, LaneNumber, QueueId, Seq};
use crate::message::Batch;
use crate::topology::{Change, Request};
use crate::wire::Error;

#[derive(Debug)]
pub enum Mail {
    /// What follows was written against this version of the topology, and waits until the receiver has it.
    Version(u64),
    Publish(Publish),
    /// A transaction's publishes to one core, which are stored all or not at all, under one receipt.
    Commit(Vec<Publish>, Receipt),
    Command(QueueId, Command),
    Event(ChannelId, Event),
    /// Answered with [`Event::Passed`] once the mail before it has been handled, and synced if `durable`.
    Barrier {
        from: ChannelId,
        durable: bool,
    },
    /// Asks a core whether it keeps up with a connection's publishes. It answers [`Mail::Pong`] when it does.
    Ping(ConnectionId),
    Pong(ConnectionId),
    /// To the sequencer, which answers once every core has applied the outcome.
    Request(Box<Request>, Requester),
    /// From the sequencer: the changes that lead to the next version.
    Apply(Arc<[Change]>),
    /// To the sequencer: the sender has reached this version.
    Applied(u64),
}

/// Who hears the outcome of a [`Request`].
#[derive(Clone, Copy, Debug)]
pub enum Requester {
    Channel(ChannelId),
    /// A queue that asked for its own removal.
    Queue(QueueId),
}

/// Messages for some queues of one core.
#[derive(Debug)]
pub struct Publish {
    pub queues: SmallVec<[QueueId; 2]>,
    pub batch: Batch,
    pub persistent: bool,
    pub receipt: Option<Receipt>,
}

/// Where to say that messages are safe, and the number that the sender knows the first of them by.
#[derive(Clone, Copy, Debug)]
pub struct Receipt {
    pub to: Requester,
    pub first: u64,
}

/// Neighbouring messages of one queue.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Span {
    pub lane: LaneNumber,
    pub seqs: Range<Seq>,
}

impl Span {
    pub fn count(&self) -> u64 {
        self.seqs.end - self.seqs.start
    }
}

/// What becomes of delivered messages.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Acked,
    Rejected,
    Requeued,
    /// Their channel closed, or they never reached it.
    Returned,
}

/// To a queue.
#[derive(Debug)]
pub enum Command {
    Count(ChannelId),
    Get(ChannelId),
    Purge(ChannelId),
    Delete {
        from: ChannelId,
        if_unused: bool,
        if_empty: bool,
    },
    Consume(Box<Subscription>),
    Cancel {
        consumer: ConsumerId,
        reply: bool,
    },
    /// `consumer` is the one whose prefetch the messages count against.
    Settle {
        span: Span,
        outcome: Outcome,
        consumer: Option<ConsumerId>,
    },
    /// The consumer's socket has taken this many bytes.
    Credit {
        consumer: ConsumerId,
        bytes: u64,
    },
    /// Turns the need for permits, which a channel-wide prefetch brings, on or off.
    Gate {
        consumer: ConsumerId,
        gated: bool,
    },
    /// Answered with [`Event::PermitsSpent`], after any deliveries that they allow.
    Permit {
        consumer: ConsumerId,
        permits: u32,
    },
    /// The sequencer's answer to the queue.
    Decided(Result<(), Error>),
}

#[derive(Debug)]
pub struct Subscription {
    pub consumer: ConsumerId,
    /// 0 is no limit.
    pub prefetch: u16,
    pub gated: bool,
    pub exclusive: bool,
    pub no_ack: bool,
    pub priority: i64,
}

/// Messages on their way to a client. The queue keeps them until the channel settles them.
#[derive(Debug)]
pub struct Delivery {
    pub queue: QueueId,
    pub lane: LaneNumber,
    pub first: Seq,
    pub batch: Batch,
    pub redelivered: bool,
}

impl Delivery {
    pub fn span(&self) -> Span {
        Span { lane: self.lane, seqs: self.first..self.first + u64::from(self.batch.count) }
    }
}

/// To a channel.
#[derive(Debug)]
pub enum Event {
    Deliver {
        consumer: u32,
        delivery: Delivery,
    },
    /// A core has dealt with the publishes whose receipt starts at `first`.
    Confirmed {
        first: u64,
    },
    /// These publishes were not taken. It precedes their [`Event::Confirmed`].
    Refused(Range<u64>),
    /// The consumer's queue is gone.
    Cancelled {
        consumer: u32,
    },
    PermitsWanted {
        consumer: u32,
    },
    PermitsSpent(u32),
    Passed,
    /// The answer to what the channel is waiting for.
    Reply(Reply),
}

#[derive(Debug)]
pub enum Reply {
    Done,
    Counts {
        messages: u64,
        consumers: u32,
    },
    Got {
        delivery: Delivery,
        remaining: u64,
    },
    /// The queue does not exist any more.
    Gone,
    Failed(Error),
}

impl Command {
    /// Who must be told what, if the queue is gone.
    pub fn answer_when_gone(&self) -> Option<(ChannelId, Event)> {
        let gone = Event::Reply(Reply::Gone);
        match self {
            Self::Count(from) | Self::Get(from) | Self::Purge(from) | Self::Delete { from, .. } => Some((*from, gone)),
            Self::Consume(subscription) => Some((subscription.consumer.channel, gone)),
            Self::Cancel { consumer, reply: true } => Some((consumer.channel, gone)),
            Self::Permit { consumer, permits } => Some((consumer.channel, Event::PermitsSpent(*permits))),
            _ => None,
        }
    }
}
